//! The timed loop.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::digest::Digest;

/// How to run numbered operations. Of `t` threads, each takes every `t`th number.
#[derive(Clone, Copy)]
pub struct Plan {
    pub threads: u64,
    /// The run ends after this many operations or at `time`, whichever comes first.
    pub operations: u64,
    pub time: Duration,
    /// One operation in this many is timed on its own. Reading the clock would slow fast ones.
    pub stride: u64,
}

/// The result of running a [`Plan`].
pub struct Run {
    pub elapsed: Duration,
    /// Sorted.
    pub latencies: Vec<Duration>,
    /// The rows that one operation stands for.
    pub weight: u64,
    /// Whether the engine was stopped before it had done what the others were asked to.
    pub cut_off: bool,
    thread_runs: Vec<ThreadRun>,
}

/// One thread's part of a run.
struct ThreadRun {
    start: Instant,
    end: Instant,
    done: u64,
    answers: Digest,
    latencies: Vec<Duration>,
}

impl Plan {
    /// One thread, for this long.
    pub fn lasting(time: Duration) -> Self {
        Self { threads: 1, operations: u64::MAX, time, stride: 1 }
    }

    pub fn run(self, operation: impl Fn(u64, &mut Digest) -> Result<()> + Sync) -> Result<Run> {
        let (barrier, operation) = (&Barrier::new(self.threads as usize), &operation);
        let mut thread_runs = thread::scope(|scope| {
            let spawn = |thread| {
                scope.spawn(move || {
                    barrier.wait();
                    self.run_share(thread, operation)
                })
            };
            let threads = Vec::from_iter((0..self.threads).map(spawn));
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|r| r.map_err(|_| anyhow!("a thread panicked"))?)
                .collect::<Result<Vec<_>>>()
        })?;
        let start = thread_runs.iter().map(|thread_run| thread_run.start).min();
        let end = thread_runs.iter().map(|thread_run| thread_run.end).max();
        let elapsed = end.zip(start).map_or(Duration::ZERO, |(end, start)| end - start);
        let mut latencies = Vec::new();
        thread_runs.iter_mut().for_each(|thread_run| latencies.append(&mut thread_run.latencies));
        latencies.sort_unstable();
        Ok(Run { elapsed, latencies, weight: 1, cut_off: false, thread_runs })
    }

    fn run_share(
        self,
        thread: u64,
        operation: impl Fn(u64, &mut Digest) -> Result<()>,
    ) -> Result<ThreadRun> {
        let (mut answers, mut latencies) = (Digest::default(), Vec::with_capacity(1 << 16));
        let (start, mut done) = (Instant::now(), 0);
        let mut numbers = (thread..self.operations).step_by(self.threads as usize);
        let mut before = start;
        while let Some(n) = numbers.next() {
            operation(n, &mut answers)?;
            let after = Instant::now();
            latencies.push(after - before);
            done += 1;
            if after - start >= self.time {
                break;
            }
            for n in numbers.by_ref().take(self.stride as usize - 1) {
                operation(n, &mut answers)?;
                done += 1;
            }
            before = if self.stride == 1 { after } else { Instant::now() };
        }
        Ok(ThreadRun { start, end: Instant::now(), done, answers, latencies })
    }
}

impl Run {
    pub fn done(&self) -> u64 {
        self.thread_runs.iter().map(|thread_run| thread_run.done).sum()
    }

    pub fn per_second(&self) -> f64 {
        (self.done() * self.weight) as f64 / self.elapsed.as_secs_f64()
    }

    /// The latency that this fraction of the timed operations stayed within.
    pub fn percentile_micros(&self, fraction: f64) -> f64 {
        let place = (self.latencies.len().saturating_sub(1) as f64 * fraction).round() as usize;
        self.latencies.get(place).map_or(0.0, |latency| latency.as_secs_f64() * 1e6)
    }

    /// The numbers of the operations that ran.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        (0..self.thread_runs.len()).flat_map(|thread| self.numbers_of(thread))
    }

    /// Fails unless the answers were those that `expect` gives for the same operations.
    pub fn check(self, expect: impl Fn(u64, &mut Digest)) -> Result<Self> {
        self.compare(expect, |digest| digest)
    }

    /// As [`Run::check`], for reads that may or may not have seen a cell's odd generation.
    pub fn check_unordered(self, expect: impl Fn(u64, &mut Digest)) -> Result<Self> {
        self.compare(expect, Digest::unordered)
    }

    fn compare(
        self,
        expect: impl Fn(u64, &mut Digest),
        view: fn(Digest) -> Digest,
    ) -> Result<Self> {
        for (thread, thread_run) in self.thread_runs.iter().enumerate() {
            let mut expected = Digest::default();
            self.numbers_of(thread).for_each(|n| expect(n, &mut expected));
            let (got, expected) = (view(thread_run.answers), view(expected));
            ensure!(got == expected, "wrong answers: got {got:?}, expected {expected:?}");
        }
        Ok(self)
    }

    fn numbers_of(&self, thread: usize) -> impl Iterator<Item = u64> {
        (thread as u64..)
            .step_by(self.thread_runs.len())
            .take(self.thread_runs[thread].done as usize)
    }
}
