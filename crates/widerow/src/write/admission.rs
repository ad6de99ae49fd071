//! Admission control: how long a commit must wait before it may start.
//!
//! *Pressure* runs from 0, while flushes and compactions keep up, to 1, where writes stop. Between
//! the two, the rate limiter delays commits by an amount that grows smoothly with it. A commit also
//! waits here for a writable log, and is refused here when the disk is full.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Write, only_deletes};
use crate::engine::pipeline::MIN_SLEEP;
use crate::engine::{Engine, Worker, reconcile};
use crate::{Error, ErrorKind, Result};

/// A waiting commit looks at the pressure again at least this often.
const MAX_SLEEP: Duration = Duration::from_millis(5);
/// Writes slow down, and then stop, when a table has these multiples of the merge width in runs.
const RUN_LIMITS: (usize, usize) = (3, 8);

/// One commit's wait.
pub(super) struct Admission<'a> {
    engine: &'a Engine,
    writes: &'a [Write<'a>],
    size_bytes: usize,
    timeout: Option<Duration>,
    stalled_since: Option<Instant>,
    /// The time that the rate limiter has given this commit.
    slot: Option<Instant>,
    /// How often the flush and the compaction thread had failed when the wait began.
    failures_before: Option<[u64; 2]>,
}

#[derive(Clone, Copy)]
enum Backlog {
    Flush,
    Compaction,
}

impl<'a> Admission<'a> {
    #[inline]
    pub fn new(
        engine: &'a Engine,
        writes: &'a [Write<'a>],
        size_bytes: usize,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let (stalled_since, slot, failures_before) = (None, None, None);
        let admission =
            Self { engine, writes, size_bytes, timeout, stalled_since, slot, failures_before };
        admission.check_room().map(|()| admission)
    }

    /// How long to wait before asking again, or `None` to proceed.
    #[inline]
    pub fn next_delay(&mut self) -> Result<Option<Duration>> {
        let is_clear = self.engine.states.accepts_commits() && self.pressure() == 0.0;
        if is_clear && self.stalled_since.is_none() {
            return Ok(None);
        }
        let delay = self.delay_unless_making_room();
        if !matches!(delay, Ok(Some(_)))
            && let Some(since) = self.stalled_since.take()
        {
            let counters = &self.engine.env.counters;
            counters.delayed_writes.fetch_add(1, Relaxed);
            counters.write_delay_micros.fetch_add(since.elapsed().as_micros() as u64, Relaxed);
        }
        delay
    }

    /// Deletes are admitted on a full disk, since they make room.
    #[inline]
    fn check_room(&self) -> Result<()> {
        let reserve = &self.engine.env.reserve;
        if reserve.is_spent() && !only_deletes(self.writes) { reserve.check_room() } else { Ok(()) }
    }

    /// Flushes that fail for lack of room must not hold back the deletes that would make it.
    #[cold]
    fn delay_unless_making_room(&mut self) -> Result<Option<Duration>> {
        let (Engine { env, states, .. }, writes) = (self.engine, self.writes);
        env.check_open()?;
        let makes_room =
            || env.reserve.is_spent() && states.accepts_commits() && only_deletes(writes);
        if makes_room() {
            return Ok(None);
        }
        let delay = if env.options.threads { self.delay() } else { self.catch_up().map(|()| None) };
        let delay = delay.or_else(|error| if makes_room() { Ok(None) } else { Err(error) })?;
        // The log segment that it has waited for may have taken the reserve.
        self.check_room().map(|()| delay)
    }

    /// With no background threads, the commit does their work itself.
    fn catch_up(&self) -> Result<()> {
        let Engine { pipeline, states, background, .. } = self.engine;
        while !states.accepts_commits() {
            pipeline.request_log();
            if !reconcile::step(self.engine)? {
                background.flusher.step()?;
            }
        }
        while self.pressure_of(Backlog::Flush) >= 1.0 && background.flusher.step()? {}
        while self.pressure_of(Backlog::Compaction) >= 1.0 && background.compactor.step()? {}
        Ok(())
    }

    fn delay(&mut self) -> Result<Option<Duration>> {
        let Engine { pipeline, states, .. } = self.engine;
        if !states.accepts_commits() {
            // Starting a log is not back-pressure, so it is neither counted nor timed out.
            pipeline.request_log();
            return self.wait_for(Backlog::Flush).map(Some);
        }
        let (now, pressure) = (Instant::now(), self.pressure());
        let since = self.stalled_since.unwrap_or(now);
        let deadline = self.timeout.and_then(|timeout| since.checked_add(timeout));
        let delay = if pressure == 0.0 {
            pipeline.rate_limiter.reset();
            return Ok(None);
        } else if pressure < 1.0 {
            let acquire = || pipeline.rate_limiter.acquire(self.size_bytes, pressure, deadline);
            self.slot = self.slot.or_else(acquire);
            let Some(slot) = self.slot.filter(|slot| *slot > now) else { return Ok(None) };
            slot - now
        } else if self.pressure_of(Backlog::Flush) >= 1.0 {
            self.wait_for(Backlog::Flush)?
        } else {
            self.wait_for(Backlog::Compaction)?
        };
        self.stalled_since = Some(since);
        if deadline.is_some_and(|deadline| now + delay > deadline) {
            let message = "writes are being held back until flushes and compactions catch up";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(Some(delay.min(MAX_SLEEP)))
    }

    /// Wakes the thread that is behind. If that has failed since the wait began, returns its error.
    fn wait_for(&mut self, backlog: Backlog) -> Result<Duration> {
        let workers = &self.engine.env.workers;
        let workers = [&workers.flush, &workers.compaction];
        let before = self.failures_before.get_or_insert_with(|| workers.map(Worker::failures));
        let (worker, before) = (workers[backlog as usize], before[backlog as usize]);
        if let Some(error) = worker.last_error().filter(|_| worker.failures() > before) {
            return Err(error);
        }
        worker.wake();
        Ok(MIN_SLEEP)
    }

    #[inline]
    fn pressure(&self) -> f64 {
        self.pressure_of(Backlog::Flush).max(self.pressure_of(Backlog::Compaction))
    }

    #[inline]
    fn pressure_of(&self, backlog: Backlog) -> f64 {
        let Engine { env, pipeline, states, .. } = self.engine;
        let tuning = env.reserve.tuning();
        let (value, slow_at, stop_at) = match backlog {
            Backlog::Flush => {
                let unflushed =
                    pipeline.memory.unflushed_weight().max(pipeline.log_bytes() as usize);
                (unflushed, tuning.memtable_bytes * 7 / 4, tuning.memtable_bytes * 5 / 2 + 1)
            }
            Backlog::Compaction => {
                let width = tuning.merge_width.max(2);
                (states.max_runs(), RUN_LIMITS.0 * width, RUN_LIMITS.1 * width)
            }
        };
        if value <= slow_at { 0.0 } else { (value - slow_at) as f64 / (stop_at - slow_at) as f64 }
    }
}
