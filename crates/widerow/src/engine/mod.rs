//! What lies behind the handles.
//!
//! An [`Engine`] is four layers. Each owns its locks, and calls only the layers listed before it:
//!
//! | Type | Owns |
//! |---|---|
//! | [`Env`] | The directory, the options, the clock, the file cache and the disk reserve |
//! | [`CommitPipeline`] | The log, the row locks, the snapshot list and the memory budget |
//! | [`StateStore`] | The current [`State`], and the manifest that records it |
//! | [`Background`] | The flusher, the compactor and the timer |
//!
//! Work that spans them all is a function of `&Engine`: see [`catalog`], [`recovery`] and
//! [`reconcile`], and `crate::write` for commits.
//!
//! Readers take no lock that is held through I/O. Everything else takes locks from the last layer to
//! the first:
//!
//! 1. The flusher's or the compactor's, for one step of its work.
//! 2. The state store's, to write the manifest or to replace the state.
//! 3. The row locks. A commit holds those of its rows from loading the state until its deltas are in
//!    the memtables. A [`WritePause`](pipeline::WritePause) holds them all.
//! 4. The log's append lock.
//!
//! Atomics in this module are hints or counters and need no ordering, except where stated.

mod activity;
pub(crate) mod background;
pub(crate) mod catalog;
pub(crate) mod clock;
pub(crate) mod directory;
mod env;
pub(crate) mod pipeline;
pub(crate) mod read_only;
pub(crate) mod reconcile;
pub(crate) mod recovery;
mod reserve;
pub(crate) mod state;
mod threads;
mod wakeup;

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use widerow_wal::TornTail;

pub(crate) use self::activity::Activity;
use self::background::Background;
pub(crate) use self::clock::ClockReading;
pub(crate) use self::env::Env;
pub(crate) use self::pipeline::CommitPipeline;
pub(crate) use self::pipeline::log_record::LogRecord;
use self::state::StateStore;
pub(crate) use self::state::manifest::Manifest;
pub(crate) use self::state::{State, TableId, TableState};
pub(crate) use self::threads::RunningEngine;
pub(crate) use self::wakeup::Worker;
use crate::{Result, Table};

pub(crate) struct Engine {
    pub env: Arc<Env>,
    pub pipeline: Arc<CommitPipeline>,
    pub states: Arc<StateStore>,
    pub background: Background,
    /// The unsynced end of the log that recovery dropped.
    pub torn_tail: Option<TornTail>,
    directory_lock: Mutex<Option<Box<dyn Any + Send + Sync>>>,
}

impl Engine {
    /// An engine with no active log segment, whose memtables are those replayed into `manifest`.
    fn new(env: Env, manifest: Manifest) -> Self {
        let env = Arc::new(env);
        let pipeline = Arc::new(CommitPipeline::new(env.clone()));
        let states = Arc::new(StateStore::new(pipeline.clone(), manifest));
        let background = Background::new(states.clone());
        Self {
            env,
            pipeline,
            states,
            background,
            torn_tail: None,
            directory_lock: Mutex::default(),
        }
    }

    /// The entry for `table` in `state`, unless the table has been dropped.
    #[inline]
    pub fn find<'a>(&self, state: &'a State, table: &Table) -> Result<&'a Arc<TableState>> {
        state.get(table.id).ok_or_else(|| self.env.no_table(table.name()))
    }

    /// Makes every commit so far durable, by a flush if the log has failed. Once this has succeeded,
    /// no earlier change has an unknown outcome.
    pub fn sync(&self) -> Result<()> {
        self.env.check_open()?;
        self.states.repair_manifest()?;
        self.pipeline.log.sync().or_else(|_| self.background.flusher.flush())
    }

    /// Leaves the directory with no log to replay, and unlocks it. The threads must have stopped.
    fn shut_down(&self) -> Result<()> {
        let result = self.background.shut_down();
        if self.env.reserve.is_spent() {
            // Otherwise the next process would take the reserve's room for free space.
            self.states.replenish_reserve();
        }
        self.states.close();
        drop(self.directory_lock.lock().take());
        result
    }
}
