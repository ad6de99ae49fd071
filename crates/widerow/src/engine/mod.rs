//! What lies behind the handles.
//!
//! Readers load [`Engine::state`] and take no lock that is held through I/O. Everything else takes
//! these locks, in this order:
//!
//! 1. `flusher` or `compactor`, for a step of that work.
//! 2. `edits`, to write the manifest or to replace the state.
//! 3. `row_locks`. A commit holds its rows' from loading the state until it is in the memtables.
//!    So whoever holds them all may seal memtables or change a schema.
//! 4. The log's append lock.
//!
//! Beyond those, atomics here are hints or counts and need no ordering, except where stated.

mod activity;
mod catalog;
mod clock;
mod close;
mod compactor;
pub(crate) mod directory;
mod edit;
mod flusher;
mod leap;
pub(crate) mod manifest;
mod memory;
pub(crate) mod outside;
mod readers;
mod recovery;
mod reserve;
mod review;
mod row_locks;
mod state;
mod timer;
mod workers;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use widerow_compaction::CompactionContext;
use widerow_sstable::FileStore;
use widerow_vfs::Vfs;
use widerow_wal::{Frame, Log, Ticket, TornTail};

pub(crate) use self::activity::Activity;
pub(crate) use self::clock::Boot;
pub(crate) use self::leap::{Leap, Time};
pub(crate) use self::readers::Pin;
pub(crate) use self::row_locks::Stripes;
pub(crate) use self::state::{State, TOKEN_FAMILY, TOKENS, TableId, TableState};
pub(crate) use self::workers::{Running, Worker};
use crate::write::{Claims, Throttle};
use crate::{Error, ErrorKind, Options, Result, Table, Timestamp};

const DIRECTORY_CHECK_MICROS: u64 = 100;

pub(crate) struct Engine {
    pub dir: PathBuf,
    pub options: Options,
    pub vfs: Arc<dyn Vfs>,
    pub torn_tail: Option<TornTail>,
    /// Only if the database is open read-only: when the writer last recorded its activity, and that.
    pub writer: Option<(Timestamp, Activity)>,
    directory_lock: Mutex<Option<Box<dyn Any + Send + Sync>>>,

    pub state: ArcSwap<State>,
    pub log: Log,
    pub store: Arc<FileStore>,
    pub clock: clock::Clock,
    pub row_locks: row_locks::RowLocks,
    pub readers: readers::Readers,
    pub memory: memory::Memory,
    pub throttle: Throttle,
    pub claims: Claims,
    pub counters: Counters,
    reserve: reserve::Reserve,

    edits: Mutex<edit::Edits>,
    flusher: Mutex<flusher::Flusher>,
    compactor: Mutex<compactor::Compactor>,
    timer: Mutex<timer::Timer>,
    pub flush_worker: Worker,
    pub compaction_worker: Worker,
    pub timer_worker: Worker,
    alarm: Worker,
    /// States whose files and memtables the compactor is to free, so that a caller need not.
    discarded: Mutex<Vec<Arc<State>>>,
    /// Async commits that are held back.
    paused_tasks: Mutex<Vec<Waker>>,

    /// Numbers files, runs and tables alike.
    pub next_number: AtomicU64,
    /// The most runs that any table has.
    pub most_runs: AtomicUsize,
    flush_is_wanted: AtomicBool,
    deadline_needs_check: AtomicBool,
    /// A change of the catalog holds every row lock, and will through several syncs.
    pub is_changing: AtomicBool,
    /// A write to the log has failed, and the next would have to sync. Set under the append lock.
    pub log_needs_repair: AtomicBool,
    /// The trusted time, in microseconds, at which the directory was last found to be ours.
    directory_checked_at: AtomicI64,
    /// A commit waits for the log to become writable.
    pub write_is_waiting: AtomicBool,
    /// The manifest on disk may differ from the state. Set under the row locks where that matters.
    manifest_in_doubt: AtomicBool,
    /// Set under the row locks.
    closed: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Counters {
    /// Of the segments that a flush is about to drop.
    pub sealed_log_bytes: AtomicU64,
    /// Of all segments but the active one.
    pub logged_bytes: AtomicU64,
    pub flushed_bytes: AtomicU64,
    pub compacted_bytes: AtomicU64,
    pub delayed_writes: AtomicU64,
    pub write_delay_micros: AtomicU64,
}

impl Engine {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match self.closed.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Closed, "the database is closed")),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.log.is_writable()
            && !self.manifest_in_doubt.load(Ordering::Relaxed)
            && !self.log_needs_repair.load(Ordering::Relaxed)
            && !self.clock.needs_review()
    }

    /// See [`widerow_wal::Writer::append`].
    #[inline]
    pub fn append(
        &self,
        frame: &mut Frame,
        synced: bool,
        apply: impl FnOnce(u64, &[u8]),
    ) -> Result<Option<Ticket>> {
        let (mut writer, needs_repair) = (self.log.writer(), &self.log_needs_repair);
        if needs_repair.load(Ordering::Relaxed) {
            return Ok(None);
        }
        writer
            .append(frame, synced, apply)
            .inspect_err(|_| needs_repair.store(true, Ordering::Relaxed))
    }

    /// Fails if the directory has been removed, so that a commit would be lost. A buffered one makes
    /// no system call that could tell, and one for each would cost it a third of its speed.
    #[inline]
    pub fn check_directory(&self, now: Timestamp) -> Result<()> {
        let checked_at = &self.directory_checked_at;
        if now.as_micros().abs_diff(checked_at.load(Ordering::Relaxed)) >= DIRECTORY_CHECK_MICROS {
            self.vfs.check_held(&self.dir)?;
            checked_at.store(now.as_micros(), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Whether `state` has not been replaced, so that what was read since belongs with it.
    #[inline]
    pub fn is_current(&self, state: &Arc<State>) -> bool {
        Arc::ptr_eq(state, &self.state.load())
    }

    #[inline]
    pub fn find<'a>(&self, state: &'a State, table: &Table) -> Result<&'a Arc<TableState>> {
        state.get(table.id).ok_or_else(|| self.no_table(table.name()))
    }

    #[cold]
    pub fn no_table(&self, name: &str) -> Error {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no table {name:?}"));
        self.check_open().err().unwrap_or_else(missing)
    }

    /// Makes every commit so far durable, by a flush if the log cannot. No outcome stays unknown.
    pub fn sync(&self) -> Result<()> {
        self.check_open()?;
        if self.manifest_in_doubt.load(Ordering::Relaxed) {
            self.rewrite_manifest()?;
        }
        self.log.sync().or_else(|_| self.flush())
    }

    /// The state, and a trusted time such that every commit resolved before it is in that state.
    fn settled_state(&self) -> (Arc<State>, Timestamp) {
        let _rows = self.row_locks.lock_all();
        (self.state.load_full(), self.clock.now())
    }

    fn free_discarded(&self) {
        let states = std::mem::take(&mut *self.discarded.lock());
        drop(states);
    }

    fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// For a caller's own work, which a close cuts short.
    pub fn foreground_context(&self) -> CompactionContext<'_> {
        self.context(&self.closed)
    }

    fn context<'a>(&'a self, cancelled: &'a AtomicBool) -> CompactionContext<'a> {
        CompactionContext {
            store: &self.store,
            tuning: self.tuning(),
            next_number: &self.next_number,
            cancelled,
        }
    }
}
