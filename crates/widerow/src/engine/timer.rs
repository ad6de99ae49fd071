//! What is done about once a second, so that nothing waits on a further call or write.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use widerow_wal::Frame;

use super::Engine;
use crate::Result;
use crate::write::payload;

/// Memtables are flushed after this long without a write, which frees the log.
const IDLE: Duration = Duration::from_secs(5);
/// And after this long in any case.
const MAX_MEMTABLE_AGE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Timer {
    /// The last commit seen, and the uptime at which it was first seen.
    last_write: (u64, Duration),
    /// The active log segment, and the uptime at which it was first seen with a record.
    first_write: Option<(u64, Duration)>,
}

impl Engine {
    pub fn tick(&self) -> Result<()> {
        let timer = &mut *self.timer.lock();
        let uptime = self.vfs.uptime();
        self.clock.verify();
        // Commits notice by themselves, unless the clock stands still.
        self.vfs
            .check_held(&self.dir)
            .inspect_err(|_| self.directory_checked_at.store(-1 << 62, Relaxed))?;
        self.store.remove_leftovers();
        self.keep_reserve();
        self.resize_cache();
        self.flush_worker.wake();
        self.deadline_needs_check.store(true, Relaxed);
        self.compaction_worker.wake();
        let logged = self.watch_log(timer, uptime);
        let recorded = if self.clock.take_use() { self.record_clock(timer) } else { Ok(()) };
        logged.and(recorded)
    }

    fn watch_log(&self, timer: &mut Timer, uptime: Duration) -> Result<()> {
        let tail = self.log.tail().sequence();
        let is_idle = timer.last_write.0 == tail;
        if !is_idle {
            timer.last_write = (tail, uptime);
        }
        let segment =
            self.state.load().logs.last().copied().filter(|_| self.log.segment_bytes() > 0);
        timer.first_write = segment.map(|number| {
            timer.first_write.filter(|seen| seen.0 == number).unwrap_or((number, uptime))
        });
        let Some((_, first_write)) = timer.first_write else { return Ok(()) };
        let is_stale = uptime - timer.last_write.1 >= IDLE && self.memory.active_bytes() > 0;
        if is_stale || uptime - first_write >= MAX_MEMTABLE_AGE || !self.log.is_writable() {
            self.request_flush();
        }
        if is_idle && self.log.is_writable() { self.log.seal() } else { Ok(()) }
    }

    /// Makes the clock durable, so that a crash and a step back cannot undo what reads have seen.
    fn record_clock(&self, timer: &mut Timer) -> Result<()> {
        let mut frame = Frame::new();
        let ticket = {
            let _rows = self.row_locks.lock_all();
            self.check_open()?;
            payload::start(&mut frame, self.state.load().clock_resets);
            payload::finish(&mut frame, self.clock.now());
            self.is_writable().then(|| self.append(&mut frame, false, |_, _| {}))
        };
        let result = match ticket {
            Some(Ok(Some(ticket))) => {
                // This record is no sign of activity.
                timer.last_write.0 += u64::from(timer.last_write.0 + 1 == ticket.sequence());
                self.log.seal()
            }
            _ => {
                self.write_is_waiting.store(true, Relaxed);
                self.rewrite_manifest()
            }
        };
        result.inspect_err(|_| self.clock.note_use())
    }
}
