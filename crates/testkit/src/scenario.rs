//! The kinds of test, each a function of a seed.

use clap::ValueEnum;
use widerow::vfs::sim::Fault;

use crate::history::{Action, Crash, OpenFailure, Stop};
use crate::{Choices, Failure, Hazards, History, Tally, runner};

/// A kind of test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// A long history in which nothing goes wrong.
    Model,
    /// A long history with kills and power cuts at random.
    Crashes,
    /// A short history, crashed at each of its file calls in turn.
    EveryCrash,
    /// A long history with failing file calls at random.
    Faults,
    /// A short history in which each file call fails in turn.
    EveryFault,
    /// A history whose files are copied and damaged at random.
    Damage,
}

impl Scenario {
    /// Runs the test that `seed` stands for, and adds what it did to `tally`.
    pub fn run(self, seed: u64, tally: &mut Tally) -> Result<(), Failure> {
        let choices = &mut Choices::seeded(seed);
        let mut long = |hazards, lengths: &[usize]| {
            let length = choices.pick(lengths);
            History::generate(choices, hazards, length).check(tally)
        };
        let result = match self {
            Self::Model => long(Hazards::None, &[60, 150, 400]),
            Self::Crashes => long(Hazards::Crashes, &[60, 200]),
            Self::Faults => long(Hazards::Faults, &[60, 200]),
            Self::Damage => long(Hazards::Damage, &[40, 100]),
            Self::EveryCrash => at_every_call(choices, tally, crash_at),
            Self::EveryFault => at_every_call(choices, tally, fail_at),
        };
        result.map_err(|mut failure| {
            failure.replay = self.to_possible_value().map(|name| {
                format!("simulate --scenario {} --seed {seed} --seeds 1", name.get_name())
            });
            failure
        })
    }
}

/// Runs a short history once for each of its file calls, with a crash or a fault at that call.
fn at_every_call(
    choices: &mut Choices<'_>,
    tally: &mut Tally,
    add_failure: fn(&mut Choices<'_>, &mut Vec<Action>, u64),
) -> Result<(), Failure> {
    let length = choices.within(6..=20);
    let history = History::generate(choices, Hazards::None, length);
    let calls_by_action = runner::run(&history, tally).map_err(|_| Failure::shrunk(&history))?;
    for (index, calls) in calls_by_action.into_iter().enumerate() {
        for call in 1..=calls {
            let mut actions = history.actions[..=index].to_vec();
            add_failure(choices, &mut actions, call);
            History { setup: history.setup.clone(), actions }.check(tally)?;
        }
    }
    Ok(())
}

fn crash_at(choices: &mut Choices<'_>, actions: &mut Vec<Action>, call: u64) {
    let stop = choices.pick(&[Stop::PowerCut, Stop::Kill]);
    let open_failures = vec![OpenFailure::Stop(stop, choices.within(1..=40) as u64)];
    let crash = Crash { at_call: call, stop: Stop::Kill, variants: 4, open_failures };
    actions.insert(actions.len() - 1, Action::Crash(crash));
}

fn fail_at(choices: &mut Choices<'_>, actions: &mut Vec<Action>, call: u64) {
    let fault = choices.pick(&[Fault::io, Fault::no_space, Fault::no_descriptors])().nth(call);
    let last = actions.split_off(actions.len() - 1);
    let crash = Crash { at_call: 0, stop: Stop::Kill, variants: 1, open_failures: Vec::new() };
    actions.push(Action::Inject(fault));
    actions.extend(last.clone());
    actions.push(Action::ReadAll);
    if !choices.one_in(3) {
        actions.push(Action::Heal);
        actions.extend(last);
    }
    actions.push(Action::Crash(crash));
}
