//! The state that commits share: the log, the locks on rows, and the accounting of memtables.
//!
//! `crate::write` takes each commit through it. Flushes and changes of the catalog stop it with a
//! [`WritePause`].

mod claims;
pub(crate) mod log_record;
mod memory;
mod rate_limiter;
mod row_locks;
mod snapshots;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use widerow_wal::{Frame, Log, Segment, Ticket};

use self::claims::Claims;
pub(crate) use self::claims::{ClaimedKeys, Priority};
use self::memory::MemoryBudget;
pub(crate) use self::rate_limiter::{MIN_SLEEP, RateLimiter};
pub(crate) use self::row_locks::StripeSet;
use self::row_locks::{RowGuards, RowLocks};
pub(crate) use self::snapshots::Pin;
use self::snapshots::SnapshotList;
use super::Env;
use crate::{Result, Timestamp};

/// How often, at most, commits check that the directory still exists.
const DIRECTORY_CHECK_MICROS: u64 = 100;

pub(crate) struct CommitPipeline {
    pub env: Arc<Env>,
    pub log: Log,
    pub row_locks: RowLocks,
    pub snapshots: SnapshotList,
    pub memory: MemoryBudget,
    pub rate_limiter: RateLimiter,
    pub claims: Claims,
    /// The size of the log segments that the flush under way will drop.
    pub(super) sealed_log_bytes: AtomicU64,
    /// Whether a [`WritePause`] exists.
    is_paused: AtomicBool,
    /// Whether a write to the log has failed and left bytes to erase. Set under the append lock.
    log_needs_repair: AtomicBool,
    /// Whether the memtables are full, or otherwise due to be sealed.
    flush_is_requested: AtomicBool,
    /// Whether a commit is waiting for a writable log segment.
    log_is_requested: AtomicBool,
    /// The trusted time, in microseconds, of the last successful check of the directory.
    directory_checked_at: AtomicI64,
}

/// While this guard lives, every earlier commit is in its memtable and no other can start.
pub(crate) struct WritePause<'a> {
    pipeline: &'a CommitPipeline,
    _rows: RowGuards<'a>,
}

impl CommitPipeline {
    pub(super) fn new(env: Arc<Env>) -> Self {
        Self {
            log: Log::new(0),
            row_locks: RowLocks::default(),
            snapshots: SnapshotList::default(),
            memory: MemoryBudget::new(env.options.memory_budget_bytes, env.files.clone()),
            rate_limiter: RateLimiter::default(),
            claims: Claims::default(),
            sealed_log_bytes: 0.into(),
            is_paused: false.into(),
            log_needs_repair: false.into(),
            flush_is_requested: false.into(),
            log_is_requested: false.into(),
            directory_checked_at: 0.into(),
            env,
        }
    }

    pub fn pause_writes(&self) -> WritePause<'_> {
        let _rows = self.row_locks.lock_all();
        self.is_paused.store(true, Relaxed);
        WritePause { pipeline: self, _rows }
    }

    /// Async commits ask this rather than block on a row lock, since a pause can last several syncs.
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_log_writable(&self) -> bool {
        self.log.is_writable() && !self.log_needs_repair.load(Relaxed)
    }

    /// Appends a record, as [`widerow_wal::Writer::append`] does. `None` if the log is not writable.
    #[inline]
    pub fn append(
        &self,
        frame: &mut Frame,
        synced: bool,
        apply: impl FnOnce(u64, &[u8]),
    ) -> Result<Option<Ticket>> {
        let mut writer = self.log.writer();
        if self.log_needs_repair.load(Relaxed) {
            return Ok(None);
        }
        let appended = writer.append(frame, synced, apply);
        appended.inspect_err(|_| self.log_needs_repair.store(true, Relaxed))
    }

    /// Erases what a failed append has left, and returns false if none had failed. The flusher does
    /// this because it takes a sync, which no commit should make under the append lock.
    pub(super) fn repair_log(&self) -> Result<bool> {
        if !self.log_needs_repair.load(Relaxed) {
            return Ok(false);
        }
        let mut writer = self.log.writer();
        writer.erase_partial_write()?;
        self.log_needs_repair.store(false, Relaxed);
        Ok(true)
    }

    /// The size of the log that a recovery would replay.
    #[inline]
    pub fn log_bytes(&self) -> u64 {
        self.log.segment_bytes() + self.sealed_log_bytes.load(Relaxed)
    }

    /// Accounts for a change in the memtables' size, and requests a flush if they or the log are full.
    #[inline]
    pub fn record_growth(&self, bytes: isize, deltas: usize) {
        let weight = self.memory.grow(bytes, deltas).max(self.log.segment_bytes() as usize);
        if weight >= self.env.reserve.tuning().memtable_bytes {
            self.request_flush();
        }
    }

    pub(super) fn request_flush(&self) {
        if !self.flush_is_requested.load(Relaxed) {
            self.flush_is_requested.store(true, Relaxed);
            self.env.workers.flush.wake();
        }
    }

    /// Has the flusher's next step start a log segment, if there is no writable one.
    pub fn request_log(&self) {
        self.log_is_requested.store(true, Relaxed);
    }

    /// Whether either of those requests is open. Sealing answers both.
    pub(super) fn needs_seal(&self) -> bool {
        self.flush_is_requested.load(Relaxed)
            || self.log_is_requested.load(Relaxed) && !self.log.is_writable()
    }

    /// Stops counting the sealed memtables and log segments, once they have been flushed.
    pub(super) fn release_sealed(&self) {
        self.sealed_log_bytes.store(0, Relaxed);
        self.memory.release_sealed();
    }

    /// Fails if the directory has been removed, which would lose a commit. A buffered commit makes
    /// no system call that could tell, and one for each would cost a third of its speed.
    #[inline]
    pub fn check_directory_if_due(&self, now: Timestamp) -> Result<()> {
        let checked_at = &self.directory_checked_at;
        if now.as_micros().abs_diff(checked_at.load(Relaxed)) >= DIRECTORY_CHECK_MICROS {
            self.check_directory()?;
            checked_at.store(now.as_micros(), Relaxed);
        }
        Ok(())
    }

    /// After a failure every commit checks for itself, even if the clock stands still.
    pub(super) fn check_directory(&self) -> Result<()> {
        let checked = self.env.vfs.check_dir_lock(&self.env.dir);
        checked.inspect_err(|_| self.directory_checked_at.store(-1 << 62, Relaxed))
    }
}

impl WritePause<'_> {
    /// Seals the active log segment, continues in `next` if there is one, and counts all memtables as
    /// sealed. Returns the last sequence number of the sealed part.
    pub(super) fn seal(&self, next: Option<Segment>) -> u64 {
        let pipeline = self.pipeline;
        let log_bytes = pipeline.log.segment_bytes();
        let last_sequence = pipeline.log.writer().rotate(next);
        pipeline.env.counters.logged_bytes.fetch_add(log_bytes, Relaxed);
        pipeline.sealed_log_bytes.fetch_add(log_bytes, Relaxed);
        pipeline.memory.seal();
        pipeline.flush_is_requested.store(false, Relaxed);
        pipeline.log_is_requested.store(false, Relaxed);
        last_sequence
    }
}

impl Drop for WritePause<'_> {
    fn drop(&mut self) {
        self.pipeline.is_paused.store(false, Relaxed);
    }
}
