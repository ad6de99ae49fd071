//! Runs the simulation for as long as asked.

use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Parser, ValueEnum};
use widerow_testkit::{Failure, Scenario, Tally};

/// Runs random histories, crashes and faults against widerow, and compares it with a naive model.
#[derive(Parser)]
#[command(group = ArgGroup::new("length").required(true).multiple(true))]
struct Arguments {
    /// Stop after this long.
    #[arg(long, group = "length")]
    seconds: Option<u64>,
    /// Stop after this many crash-and-recover cycles.
    #[arg(long, group = "length")]
    cycles: Option<u64>,
    /// Stop after this many seeds.
    #[arg(long, group = "length")]
    seeds: Option<u64>,
    /// The first seed; the others follow it. [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// What to run with each seed. May be repeated. [default: all]
    #[arg(long, value_enum)]
    scenario: Vec<Scenario>,
}

#[derive(Default)]
struct Progress {
    seeds: u64,
    tally: Tally,
    failure: Option<Failure>,
}

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if arguments.scenario.is_empty() {
        arguments.scenario = Scenario::value_variants().into();
    }
    let first_seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    println!("first seed: {first_seed}");

    let start = Instant::now();
    let progress = Mutex::default();
    thread::scope(|scope| {
        for _ in 0..arguments.threads.unwrap_or_else(cores) {
            scope.spawn(|| work(&arguments, first_seed, start, &progress));
        }
    });

    let Progress { seeds, tally, failure } = progress.into_inner().expect("no worker panics");
    let seconds = start.elapsed().as_secs_f64();
    println!("{seeds} seeds in {seconds:.1} s: {tally:#?}");
    let rate = tally.cycles as f64 / seconds;
    println!("{} crash-and-recover cycles, {rate:.0} a second", tally.cycles);
    failure.map_or(ExitCode::SUCCESS, |failure| {
        eprintln!("FAILED\n{failure}");
        ExitCode::FAILURE
    })
}

fn work(arguments: &Arguments, first_seed: u64, start: Instant, progress: &Mutex<Progress>) {
    let lock = || progress.lock().expect("no worker panics");
    loop {
        let seed = {
            let mut progress = lock();
            if progress.failure.is_some() || is_done(arguments, start.elapsed(), &progress) {
                return;
            }
            progress.seeds += 1;
            first_seed.wrapping_add(progress.seeds - 1)
        };
        let mut tally = Tally::default();
        let result = arguments.scenario.iter().try_for_each(|it| it.run(seed, &mut tally));
        let mut progress = lock();
        progress.tally += tally;
        progress.failure = progress.failure.take().or(result.err());
    }
}

fn is_done(arguments: &Arguments, elapsed: Duration, progress: &Progress) -> bool {
    arguments.seconds.is_some_and(|seconds| elapsed.as_secs() >= seconds)
        || arguments.cycles.is_some_and(|cycles| progress.tally.cycles >= cycles)
        || arguments.seeds.is_some_and(|seeds| progress.seeds >= seeds)
}
