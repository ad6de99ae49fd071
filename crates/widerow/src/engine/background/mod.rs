//! The work that no caller waits for: flushes, compactions and the periodic timer.
//!
//! Each job advances by small steps. Threads call those in a loop; a database without threads, as in
//! the simulation, calls them itself.

mod compactor;
mod flusher;
mod timer;

use std::sync::Arc;

use parking_lot::Mutex;

use self::compactor::Compactor;
use self::flusher::Flusher;
pub(super) use self::flusher::{FlushLock, NextLog};
use self::timer::Timer;
use super::state::{StateStore, TableState};
use crate::{ErrorKind, Result};

pub(crate) struct Background {
    states: Arc<StateStore>,
    pub flusher: Arc<Flusher>,
    pub compactor: Compactor,
    timer: Mutex<Timer>,
}

impl Background {
    pub(super) fn new(states: Arc<StateStore>) -> Self {
        let flusher = Arc::new(Flusher::new(states.clone()));
        let compactor = Compactor::new(states.clone(), flusher.clone());
        Self { timer: Timer::new(states.clone()).into(), states, flusher, compactor }
    }

    /// The periodic work, about once a second. It also has failed steps tried again.
    pub fn tick(&self) -> Result<()> {
        let mut timer = self.timer.lock();
        timer.check_resources()?;
        self.states.env.workers.flush.wake();
        self.compactor.request_deadline_check();
        timer.tend_log()
    }

    /// Flushes and compacts on this thread until neither is due.
    pub fn run_until_idle(&self) -> Result<()> {
        while self.flusher.step()? || self.compactor.step()? {}
        Ok(())
    }

    /// Does the last work of a database that is closing, and drops what is unfinished.
    pub(super) fn shut_down(&self) -> Result<()> {
        let mut flush = self.flusher.lock();
        let is_read_only = self.states.env.options.read_only;
        let result = if is_read_only { Ok(()) } else { self.finish_writing(&mut flush) };
        flush.abandon();
        self.compactor.clear();
        self.states.drop_replaced();
        result
    }

    fn finish_writing(&self, flush: &mut FlushLock<'_>) -> Result<()> {
        let (states, log) = (&self.states, &self.states.pipeline.log);
        let had_log = !states.load().logs.is_empty();
        match flush.flush_all(NextLog::None) {
            Err(error) => {
                // A synced log keeps the commits safe, and answers those who wait for them. A full
                // disk is then not reported, since the caller might repeat what has been done.
                let is_synced = log.sync_and_mark().and_then(|()| log.sync()).is_ok();
                if !is_synced || error.kind() != ErrorKind::NoSpace {
                    return Err(error);
                }
                tracing::warn!(%error, "the log is kept, since there is no room to flush it");
                states.rewrite_manifest()?;
            }
            Ok(()) if had_log => {
                if let Err(error) = self.compactor.compact_before_closing() {
                    tracing::warn!(%error, "a compaction at close failed");
                }
            }
            // Nothing was written, but answers may have depended on the clock, so record it.
            Ok(())
                if states.env.clock.was_reported()
                    || states.load().tables.iter().any(can_expire) =>
            {
                states.rewrite_manifest()?;
            }
            Ok(()) => {}
        }
        states.repair_manifest().map(drop)
    }
}

fn can_expire(table: &Arc<TableState>) -> bool {
    table.tree.rules.expires() && !table.tree.runs.is_empty()
}
