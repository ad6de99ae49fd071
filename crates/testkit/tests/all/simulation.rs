//! Each scenario with a fixed set of seeds. The `simulate` program runs them for as long as asked.

use widerow_testkit::{Scenario, Tally};

fn run(scenario: Scenario, seeds: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in 0..seeds {
        if let Err(failure) = scenario.run(seed, &mut tally) {
            panic!("{failure}");
        }
    }
    tally
}

#[test]
fn random_histories_give_the_answers_of_the_model() {
    let tally = run(Scenario::Model, 1500);
    assert!(tally.commits > tally.refusals && tally.refusals > 0 && tally.reads > 0, "{tally:?}");
    let rarer = [tally.transactions, tally.conflicts, tally.repeats, tally.reviews, tally.backups];
    assert!(rarer.iter().all(|&count| count > 100), "{tally:?}");
}

#[test]
fn random_crashes_leave_a_prefix_with_every_durable_commit() {
    let tally = run(Scenario::Crashes, 600);
    assert!(tally.cycles > 1000 && tally.recovery_crashes > 100, "{tally:?}");
    assert!(tally.backups > 20, "{tally:?}");
}

#[test]
fn a_crash_at_any_file_call_leaves_such_a_prefix() {
    let tally = run(Scenario::EveryCrash, 30);
    assert!(tally.cycles > 1000, "{tally:?}");
}

#[test]
fn random_faults_give_clear_errors_and_writes_resume() {
    let tally = run(Scenario::Faults, 600);
    assert!(tally.failed_calls > 1000, "{tally:?}");
}

#[test]
fn a_fault_at_any_file_call_gives_a_clear_error() {
    let tally = run(Scenario::EveryFault, 40);
    assert!(tally.failed_calls > 500, "{tally:?}");
}

#[test]
fn damage_gives_the_right_answer_or_names_the_file() {
    let tally = run(Scenario::Damage, 400);
    assert!(tally.damage_reports > 500 && tally.damaged_files > tally.damage_reports, "{tally:?}");
}
