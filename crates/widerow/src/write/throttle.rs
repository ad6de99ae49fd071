//! Back-pressure.
//!
//! Pressure runs from 0, while flushes and compactions keep up, to 1, where writes stop. Between
//! the two, each byte written costs a pause that grows without a jump. The pauses are real time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Commit;
use crate::engine::{Engine, Worker};
use crate::{Error, ErrorKind, Result};

/// The pause for each byte at a pressure of one half.
const NANOS_PER_BYTE: f64 = 4.0;
/// What a commit costs besides its bytes.
const COMMIT_BYTES: usize = 128;
/// Shorter pauses are saved up, for a sleep is not that precise.
const MIN_PAUSE: Duration = Duration::from_micros(200);
/// No single commit is paced for longer: by then the pressure has changed.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// A commit looks at the pressure again at least this often.
const MAX_SLEEP: Duration = Duration::from_millis(5);
/// A table's writes slow down from the first many runs, and stop at the second, times the number
/// of runs in a merge.
const RUN_LIMITS: (usize, usize) = (3, 8);

/// Spaces commits out.
#[derive(Default)]
pub(crate) struct Throttle {
    /// When the commits admitted so far will have been paid for.
    paid_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// When a commit may go ahead, if not at once.
    fn reserve(&self, bytes: usize, pressure: f64, deadline: Option<Instant>) -> Option<Instant> {
        let nanos = (bytes + COMMIT_BYTES) as f64 * NANOS_PER_BYTE * pressure / (1.0 - pressure);
        let (now, mut paid_until) = (Instant::now(), self.paid_until.lock());
        let turn = paid_until.map_or(now, |until| until.max(now));
        if deadline.is_none_or(|deadline| turn <= deadline.max(now + MIN_PAUSE)) {
            *paid_until = Some(turn + Duration::from_nanos(nanos as u64).min(MAX_PAUSE));
        }
        (turn > now + MIN_PAUSE).then_some(turn)
    }
}

/// One commit's wait to be let in.
pub(super) struct Admission<'a> {
    commit: &'a Commit<'a>,
    waiting_since: Option<Instant>,
    turn: Option<Instant>,
    /// How often the flusher and the compactor had failed when the wait began.
    failures: Option<[u64; 2]>,
}

impl<'a> Admission<'a> {
    #[inline]
    pub fn new(engine: &Engine, commit: &'a Commit<'a>) -> Result<Self> {
        let admission = Self { commit, waiting_since: None, turn: None, failures: None };
        admission.check_room(engine).map(|()| admission)
    }

    #[inline]
    fn check_room(&self, engine: &Engine) -> Result<()> {
        let needs_room = engine.is_reserve_spent() && !self.commit.only_deletes();
        if needs_room { engine.check_room() } else { Ok(()) }
    }

    /// How long to wait before asking again, or `None` to go ahead.
    #[inline]
    pub fn next_pause(&mut self, engine: &Engine) -> Result<Option<Duration>> {
        if self.waiting_since.is_none() && engine.is_writable() && engine.pressures() == [0.0; 2] {
            return Ok(None);
        }
        let pause = self.hold_back(engine);
        if !matches!(pause, Ok(Some(_)))
            && let Some(since) = self.waiting_since.take()
        {
            engine.counters.delayed_writes.fetch_add(1, Relaxed);
            engine
                .counters
                .write_delay_micros
                .fetch_add(since.elapsed().as_micros() as u64, Relaxed);
        }
        pause
    }

    #[cold]
    fn hold_back(&mut self, engine: &Engine) -> Result<Option<Duration>> {
        engine.check_open()?;
        // Flushes that fail for lack of room must not hold back the deletes that would make it.
        let commit = self.commit;
        let may_pass =
            || engine.is_reserve_spent() && engine.is_writable() && commit.only_deletes();
        if may_pass() {
            return Ok(None);
        }
        let pause =
            self.pace(engine).or_else(|error| if may_pass() { Ok(None) } else { Err(error) })?;
        // The log that it has waited for may have taken the reserve.
        self.check_room(engine).map(|()| pause)
    }

    fn pace(&mut self, engine: &Engine) -> Result<Option<Duration>> {
        if !engine.options.threads {
            engine.make_writable()?;
            while engine.pressures()[0] >= 1.0 && engine.flush_step()? {}
            while engine.pressures()[1] >= 1.0 && engine.compaction_step()? {}
            return Ok(None);
        }
        let [of_memory, of_runs] = engine.pressures();
        let workers = [&engine.flush_worker, &engine.compaction_worker];
        if !engine.is_writable() {
            // Starting a log is not back-pressure, so it is neither counted nor timed out.
            engine.write_is_waiting.store(true, Relaxed);
            return self.wait_for(workers, 0).map(Some);
        }
        let now = Instant::now();
        let deadline = self
            .commit
            .settings
            .timeout
            .and_then(|timeout| self.waiting_since.unwrap_or(now).checked_add(timeout));
        let pause = if of_memory.max(of_runs) >= 1.0 {
            self.wait_for(workers, usize::from(of_memory < 1.0))?
        } else {
            let pressure = of_memory.max(of_runs);
            if pressure == 0.0 {
                // The debt of those still waiting goes with the pressure that it was for.
                *engine.throttle.paid_until.lock() = None;
                return Ok(None);
            }
            self.turn = self
                .turn
                .or_else(|| engine.throttle.reserve(self.commit.size_bytes, pressure, deadline));
            match self.turn.filter(|turn| *turn > now) {
                Some(turn) => turn - now,
                None => return Ok(None),
            }
        };
        self.waiting_since.get_or_insert(now);
        if deadline.is_some_and(|deadline| now + pause > deadline) {
            let message = "writes are being held back until flushes and compactions catch up";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(Some(pause.min(MAX_SLEEP)))
    }

    /// Asks a worker to get on, and fails if it has tried in vain since the wait began.
    fn wait_for(&mut self, workers: [&Worker; 2], which: usize) -> Result<Duration> {
        let before = self.failures.get_or_insert_with(|| workers.map(Worker::failures))[which];
        let worker = workers[which];
        match worker.last_error().filter(|_| worker.failures() > before) {
            Some(error) => Err(error),
            None => {
                worker.wake();
                Ok(MIN_PAUSE)
            }
        }
    }
}

impl Engine {
    /// The pressure from unflushed writes, and that from unmerged runs.
    #[inline]
    fn pressures(&self) -> [f64; 2] {
        let between = |value: usize, (low, high): (usize, usize)| {
            if value <= low { 0.0 } else { (value - low) as f64 / (high - low) as f64 }
        };
        let tuning = self.tuning();
        let (flush_bytes, width) = (tuning.memtable_bytes, tuning.merge_width.max(2));
        let log_bytes = self.log.segment_bytes() + self.counters.sealed_log_bytes.load(Relaxed);
        let unflushed = self.memory.unflushed_bytes().max(log_bytes as usize);
        [
            between(unflushed, (flush_bytes * 7 / 4, flush_bytes * 5 / 2 + 1)),
            between(self.most_runs.load(Relaxed), (RUN_LIMITS.0 * width, RUN_LIMITS.1 * width)),
        ]
    }
}
