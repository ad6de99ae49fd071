//! Hooks for the simulation and for tests, behind the `testing` feature.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use widerow_compaction::Tuning;
use widerow_vfs::Vfs;

use crate::engine::reconcile;
use crate::{Database, KeyRange, Options, Result, Timestamp};

/// A background thread's job, for [`Database::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    /// Seals memtables, writes them, and installs the files.
    Flusher,
    /// Records a leap of the clock, or undoes a false one. The flusher's thread does this too.
    Reviewer,
    /// Plans a step of compaction, writes it, and installs it.
    Compactor,
    /// The tick of once a second.
    Timer,
    /// Syncs the log for async commits, and preallocates it.
    Syncer,
}

impl Options {
    /// Replaces the file system and the clock.
    pub fn vfs(self, vfs: Arc<dyn Vfs>) -> Self {
        Self { vfs, ..self }
    }

    /// Starts no threads. Work is done by [`Database::step`], or by a call that needs it done.
    pub fn manual_background(self) -> Self {
        Self { threads: false, ..self }
    }

    /// Replaces the sizes of memtables, blocks and files.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }
}

impl Database {
    /// Does one step of a worker's job. False if it had nothing to do.
    pub fn step(&self, worker: Worker) -> Result<bool> {
        let engine = self.engine();
        engine.env.check_open()?;
        match worker {
            Worker::Flusher => engine.background.flusher.step(),
            Worker::Reviewer => reconcile::step(engine),
            Worker::Compactor => engine.background.compactor.step(),
            Worker::Timer => engine.background.tick().map(|()| true),
            Worker::Syncer => {
                let visible = engine.pipeline.log.visible();
                engine.pipeline.log.sync_pending();
                Ok(engine.pipeline.log.visible() > visible)
            }
        }
    }

    /// Steps every worker until nothing is due.
    pub fn run_background_work(&self) -> Result<()> {
        self.step(Worker::Syncer)?;
        self.step(Worker::Timer)?;
        self.engine().background.run_until_idle()
    }

    /// The start and the length of the leap that is in doubt, by the manifest and by the clock.
    pub fn leaps(&self) -> [Option<(Timestamp, Duration)>; 2] {
        let leaps = [self.engine().states.load().leap, self.engine().env.clock.read().leap];
        leaps.map(|leap| leap.map(|leap| (leap.since, leap.lead)))
    }

    /// Queues a merge of `keys` in a table's `runs`, counted from the newest. False if there are no
    /// such runs or they are busy.
    pub fn start_merge(&self, table: &str, runs: Range<usize>, keys: KeyRange) -> bool {
        let state = self.engine().states.load_full();
        let Some(id) = state.named(table).map(|table| table.id) else { return false };
        self.engine()
            .background
            .compactor
            .with_planner(id, |planner, tree| planner.merge(tree, runs, keys))
            == Some(true)
    }
}
