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
pub(crate) mod manifest;
mod memory;
pub(crate) mod outside;
mod readers;
mod recovery;
mod row_locks;
mod state;
mod timer;
mod workers;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use widerow_compaction::Workshop;
use widerow_sstable::Store;
use widerow_vfs::Vfs;
use widerow_wal::{Log, TornTail};

pub(crate) use self::activity::Activity;
pub(crate) use self::readers::{NoReaders, Pin};
pub(crate) use self::state::{State, TOKEN_FAMILY, TOKENS, TableId, TableState};
pub(crate) use self::workers::{Running, Worker};
use crate::write::Throttle;
use crate::{Error, ErrorKind, Options, Result, Table, Timestamp};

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
    pub store: Arc<Store>,
    pub clock: clock::Clock,
    pub row_locks: row_locks::RowLocks,
    pub readers: readers::Readers,
    pub memory: memory::Memory,
    pub throttle: Throttle,
    pub counters: Counters,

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
        self.log.is_writable() && !self.manifest_in_doubt.load(Ordering::Relaxed)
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

    fn free_discarded(&self) {
        let states = std::mem::take(&mut *self.discarded.lock());
        drop(states);
    }

    fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// For a caller's own work, which a close cuts short.
    pub fn foreground_workshop(&self) -> Workshop<'_> {
        self.workshop(&self.closed)
    }

    fn workshop<'a>(&'a self, cancelled: &'a AtomicBool) -> Workshop<'a> {
        Workshop {
            store: &self.store,
            tuning: &self.options.tuning,
            next_number: &self.next_number,
            cancelled,
        }
    }
}
