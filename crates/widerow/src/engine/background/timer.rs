//! What is done about once a second, so that none of it waits for a further call or write.

use std::sync::Arc;
use std::time::Duration;

use widerow_wal::Frame;

use crate::Result;
use crate::engine::pipeline::log_record;
use crate::engine::state::StateStore;

/// Memtables are flushed after this long without a write, which frees the log.
const IDLE_FLUSH_DELAY: Duration = Duration::from_secs(5);
/// Memtables are flushed at this age in any case.
const MAX_MEMTABLE_AGE: Duration = Duration::from_mins(10);

pub(super) struct Timer {
    states: Arc<StateStore>,
    /// The last sequence number seen, and the uptime at which it was first seen.
    last_write: (u64, Duration),
    /// The active log segment's number, and the uptime at which it was first seen with a record.
    first_write: Option<(u64, Duration)>,
}

impl Timer {
    pub fn new(states: Arc<StateStore>) -> Self {
        Self { states, last_write: Default::default(), first_write: None }
    }

    /// Looks after the clock, the directory, the disk reserve and the cache's share of memory.
    pub fn check_resources(&self) -> Result<()> {
        let StateStore { env, pipeline, .. } = &*self.states;
        env.clock.check_for_leap();
        pipeline.check_directory()?;
        env.files.retry_removals();
        self.states.replenish_reserve();
        pipeline.memory.resize_cache();
        Ok(())
    }

    /// Has old memtables flushed, syncs an idle log, and records the clock if reads have used it.
    pub fn tend_log(&mut self) -> Result<()> {
        let synced = self.flush_or_sync_if_due();
        let recorded = if self.states.env.clock.take_used() { self.record_clock() } else { Ok(()) };
        synced.and(recorded)
    }

    fn flush_or_sync_if_due(&mut self) -> Result<()> {
        let StateStore { env, pipeline, .. } = &*self.states;
        let (log, uptime) = (&pipeline.log, env.vfs.uptime());
        let last_sequence = log.last_ticket().sequence();
        let is_idle = self.last_write.0 == last_sequence;
        if !is_idle {
            self.last_write = (last_sequence, uptime);
        }
        let segment = self.states.load().logs.last().copied().filter(|_| log.segment_bytes() > 0);
        self.first_write = segment.map(|number| {
            self.first_write.filter(|seen| seen.0 == number).unwrap_or((number, uptime))
        });
        let Some((_, first_write)) = self.first_write else { return Ok(()) };
        let is_long_idle =
            uptime - self.last_write.1 >= IDLE_FLUSH_DELAY && pipeline.memory.active_bytes() > 0;
        if is_long_idle || uptime - first_write >= MAX_MEMTABLE_AGE || !log.is_writable() {
            pipeline.request_flush();
        }
        if is_idle && log.is_writable() { log.sync_and_mark() } else { Ok(()) }
    }

    /// Makes the clock durable, in the log or else in the manifest. Otherwise a crash, with a step
    /// back of the system's clock, could bring back cells that reads have seen expire.
    fn record_clock(&mut self) -> Result<()> {
        let StateStore { env, pipeline, .. } = &*self.states;
        let mut frame = Frame::default();
        let ticket = {
            let _pause = pipeline.pause_writes();
            env.check_open()?;
            log_record::start(&mut frame, self.states.load().clock_resets);
            log_record::finish(&mut frame, env.clock.now());
            self.states.accepts_commits().then(|| pipeline.append(&mut frame, false, |_, _| {}))
        };
        let result = match ticket {
            Some(Ok(Some(ticket))) => {
                // This record must not count as a write, or the log would never seem idle.
                self.last_write.0 += u64::from(self.last_write.0 + 1 == ticket.sequence());
                pipeline.log.sync_and_mark()
            }
            _ => {
                pipeline.request_log();
                self.states.rewrite_manifest()
            }
        };
        result.inspect_err(|_| env.clock.mark_used())
    }
}
