//! The end of an open database.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::flusher::Flusher;
use super::{Engine, State, TableState};
use crate::{ErrorKind, Result, Timestamp};

impl Engine {
    /// Leaves the directory with no log to replay, and unlocks it. The threads have stopped.
    pub(super) fn shut_down(&self) -> Result<()> {
        let mut flusher = self.flusher.lock();
        let result =
            if self.options.read_only { Ok(()) } else { self.finish_writing(&mut flusher) };
        *flusher = Default::default();
        *self.compactor.lock() = Default::default();
        self.free_discarded();
        if self.is_reserve_spent() {
            // The next process would take what is left of its room for free space.
            self.keep_reserve();
        }
        let edits = self.edits.lock();
        self.state.store(Arc::new(State::new(Timestamp::ZERO)));
        self.store.remove_leftovers();
        self.store.release();
        drop((edits, self.directory_lock.lock().take()));
        result
    }

    fn finish_writing(&self, flusher: &mut Flusher) -> Result<()> {
        let had_log = !self.state.load().logs.is_empty();
        let mut result = self.flush_all(flusher, false);
        if let Err(error) = &result {
            // The commits are safe all the same if the log can be sealed, and waiters are answered.
            // A full disk is then no failure: the caller might repeat what has been done.
            if self.log.seal().and_then(|()| self.log.sync()).is_ok()
                && error.kind() == ErrorKind::NoSpace
            {
                tracing::warn!(%error, "the log is kept, since there is no room to flush it");
                result = self.rewrite_manifest();
            }
        } else if had_log {
            if let Err(error) = self.compact_before_closing() {
                tracing::warn!(%error, "a compaction at close failed");
            }
        } else if self.clock.was_shown() || self.state.load().tables.iter().any(can_expire) {
            result = self.rewrite_manifest();
        }
        if result.is_ok() && self.manifest_in_doubt.load(Relaxed) {
            result = self.rewrite_manifest();
        }
        result
    }
}

fn can_expire(table: &Arc<TableState>) -> bool {
    table.tree.rules.expires() && !table.tree.runs.is_empty()
}
