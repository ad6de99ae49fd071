//! Replacing the state: first in the manifest on disk, and then in memory.
//!
//! A new manifest is written beside the old one and renamed over it. If the rename or the sync of
//! the directory fails, a crash could leave either: the manifest is then *in doubt*, and commits
//! wait until one has been written successfully.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};
use widerow_compaction::CompactionContext;
use widerow_model::errors;
use widerow_sstable::SsTable;

use super::manifest::{self, Manifest};
use super::{State, TableId};
use crate::engine::directory::{MANIFEST, NEW_MANIFEST, log_path};
use crate::engine::pipeline::CommitPipeline;
use crate::engine::{Activity, Env};
use crate::{Result, Timestamp};

/// The current [`State`] and its manifest: what LevelDB calls the version set.
pub(crate) struct StateStore {
    pub env: Arc<Env>,
    pub pipeline: Arc<CommitPipeline>,
    /// For a read-only handle, the writer's activity and the time at which the manifest recorded it.
    pub writer_activity: Option<(Timestamp, Activity)>,
    current: ArcSwap<State>,
    /// Held by each [`StateEdit`].
    editing: Mutex<Editing>,
    /// Set while writes are paused, if the edit that failed would change answers.
    manifest_in_doubt: AtomicBool,
    /// Files, runs and tables all take their numbers from here.
    next_number: AtomicU64,
    /// The most runs that any table has.
    max_runs: AtomicUsize,
    /// Replaced states that the compactor will drop, since freeing their files and memtables is slow.
    replaced: Mutex<Vec<Arc<State>>>,
}

#[derive(Default)]
struct Editing {
    /// The table that a compaction step is rewriting, and its epoch when the step was planned.
    compacting: Option<(TableId, u64)>,
    /// Files that only a manifest in doubt names. They are removed once another is durable.
    files_in_doubt: Vec<PathBuf>,
}

impl StateStore {
    pub(in crate::engine) fn new(pipeline: Arc<CommitPipeline>, manifest: Manifest) -> Self {
        let Manifest { mut state, clock, next_number, activity, .. } = manifest;
        state.note_future_cells();
        state.tables.iter_mut().for_each(|table| Arc::make_mut(table).tree.seal_memtable());
        let memtable_bytes: usize = state.tables.iter().map(|table| table.memtable_bytes()).sum();
        pipeline.record_growth(memtable_bytes as isize, 0);
        Self {
            env: pipeline.env.clone(),
            writer_activity: pipeline.env.options.read_only.then_some((clock, activity)),
            pipeline,
            current: ArcSwap::from_pointee(state),
            editing: Mutex::default(),
            manifest_in_doubt: false.into(),
            next_number: next_number.into(),
            max_runs: 0.into(),
            replaced: Mutex::default(),
        }
    }

    /// The current state, for a brief look.
    #[inline]
    pub fn load(&self) -> Guard<Arc<State>> {
        self.current.load()
    }

    /// The current state, to keep.
    pub fn load_full(&self) -> Arc<State> {
        self.current.load_full()
    }

    /// The current state, and a trusted time such that it holds every commit dated before then.
    pub fn load_with_time(&self) -> (Arc<State>, Timestamp) {
        let _pause = self.pipeline.pause_writes();
        (self.load_full(), self.env.clock.now())
    }

    /// Whether `state` has not been replaced, so that what was read since belongs with it.
    #[inline]
    pub fn is_current(&self, state: &Arc<State>) -> bool {
        Arc::ptr_eq(state, &self.load())
    }

    /// Whether a commit could be logged now. If not, the flush thread has work to do first.
    #[inline]
    pub fn accepts_commits(&self) -> bool {
        self.pipeline.is_log_writable()
            && !self.manifest_in_doubt.load(Relaxed)
            && !self.env.clock.needs_reconciling()
    }

    #[inline]
    pub fn max_runs(&self) -> usize {
        self.max_runs.load(Relaxed)
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Relaxed)
    }

    /// The context for writing files. The work fails early once `cancelled` is set.
    pub fn compaction_context<'a>(&'a self, cancelled: &'a AtomicBool) -> CompactionContext<'a> {
        let (store, tuning) = (&self.env.files, self.env.reserve.tuning());
        CompactionContext { store, tuning, next_number: &self.next_number, cancelled }
    }

    /// The context for writing files until the database closes.
    pub fn context_until_close(&self) -> CompactionContext<'_> {
        self.compaction_context(&self.env.closed)
    }

    /// This process's figures or, for a read-only handle, the writer's.
    pub fn activity(&self) -> Activity {
        let Env { counters, files, options, .. } = &*self.env;
        let own = || counters.activity(files, options, self.pipeline.log.segment_bytes());
        self.writer_activity.map_or_else(own, |(_, activity)| activity)
    }

    /// The manifest for `state` at the trusted time `clock`.
    pub fn manifest(&self, state: State, clock: Timestamp) -> Manifest {
        let (boot, next_number) = (self.env.clock.boot(), self.next_number.load(Relaxed));
        Manifest { state, clock, boot, next_number, activity: self.activity() }
    }

    /// Starts an edit of a copy of the current state.
    pub(in crate::engine) fn edit(&self) -> StateEdit<'_> {
        let editing = self.editing.lock();
        let state = State::clone(&self.load());
        StateEdit { store: self, editing, state, to_remove: Vec::new(), replaced: None }
    }

    /// Writes the manifest of the current state again, which also records the clock.
    pub(in crate::engine) fn rewrite_manifest(&self) -> Result<()> {
        self.edit().commit()
    }

    /// Rewrites the manifest if it is in doubt, and returns whether it was.
    pub(in crate::engine) fn repair_manifest(&self) -> Result<bool> {
        let is_in_doubt = self.manifest_in_doubt.load(Relaxed);
        if is_in_doubt {
            self.rewrite_manifest()?;
        }
        Ok(is_in_doubt)
    }

    /// Fits the disk reserve to the data that there is now.
    pub(in crate::engine) fn replenish_reserve(&self) {
        self.env.reserve.replenish(|| {
            let sizes = self.load().files().map(|file| file.metadata().size_bytes).collect();
            (sizes, self.pipeline.log_bytes())
        });
    }

    /// Keeps the current state alive until [`Self::drop_replaced`].
    pub(in crate::engine) fn defer_drop(&self) {
        self.replaced.lock().push(self.load_full());
    }

    pub(in crate::engine) fn drop_replaced(&self) {
        let states = std::mem::take(&mut *self.replaced.lock());
        drop(states);
    }

    /// Empties the state, and lets go of every file that no reader holds.
    pub(in crate::engine) fn close(&self) {
        let _editing = self.editing.lock();
        self.current.store(Arc::new(State::new(Timestamp::ZERO)));
        self.env.files.retry_removals();
        self.env.files.release();
    }
}

/// The next state, while it is being made. There is one edit at a time.
pub(in crate::engine) struct StateEdit<'a> {
    store: &'a StateStore,
    editing: MutexGuard<'a, Editing>,
    pub state: State,
    /// Files to remove when the edit ends: new ones that it has not come to name, and dropped logs.
    to_remove: Vec<PathBuf>,
    replaced: Option<Arc<State>>,
}

impl StateEdit<'_> {
    /// Takes charge of new files, which are removed unless a durable manifest comes to name them.
    /// Returns their size.
    pub fn adopt<'f>(&mut self, files: impl Iterator<Item = &'f Arc<SsTable>>) -> u64 {
        let adopt = |file: &Arc<SsTable>| {
            self.to_remove.push(self.store.env.files.path(file.metadata().number));
            file.metadata().size_bytes
        };
        files.map(adopt).sum()
    }

    /// Adds a new log segment to the state, on the same terms.
    pub fn adopt_log(&mut self, number: u64) {
        self.to_remove.push(log_path(&self.store.env.dir, number));
        self.state.logs.push(number);
    }

    /// Records the table and epoch of the compaction step under way. Later range tombstones are kept
    /// until it ends, since they must be applied to its output.
    pub fn set_compacting(&mut self, step: Option<(TableId, u64)>) {
        self.editing.compacting = step;
    }

    /// Writes and publishes an edit that changes no answer, so that a failure leaves nothing unknown.
    pub fn commit(mut self) -> Result<()> {
        self.write(self.store.env.clock.now())?;
        self.publish();
        Ok(())
    }

    /// Makes the new state durable. After an error, the manifest may be in doubt.
    pub fn write(&mut self, clock: Timestamp) -> Result<()> {
        let Env { vfs, dir, files, reserve, .. } = &*self.store.env;
        self.prune_history();
        if !self.to_remove.is_empty() {
            vfs.sync_dir(dir)?;
        }
        let temporary = dir.join(NEW_MANIFEST);
        let bytes = manifest::encode(&self.store.manifest(self.state.clone(), clock));
        let written = reserve.retry_manifest_if_full(|| {
            let file = vfs.create(&temporary)?;
            file.write_at(0, &bytes).and_then(|()| file.sync())
        });
        let renamed = written.map(|()| {
            vfs.rename(&temporary, &dir.join(MANIFEST))?;
            vfs.sync_dir(dir)
        });
        if renamed.is_err() {
            let _ = vfs.remove(&temporary);
        }
        reserve.replenish_for_manifest(bytes.len() as u64);
        let renamed = renamed?;
        self.store.manifest_in_doubt.store(renamed.is_err(), Relaxed);
        if renamed.is_err() {
            self.editing.files_in_doubt.append(&mut self.to_remove);
            return renamed;
        }
        self.editing.files_in_doubt.drain(..).for_each(|path| files.remove(path));
        if !self.to_remove.is_empty() {
            // The state need not name every new file: a range delete may have left nothing of one.
            let data_files = self.state.files().map(|file| files.path(file.metadata().number));
            let logs = self.state.logs.iter().map(|&number| log_path(dir, number));
            let named: HashSet<_> = data_files.chain(logs).collect();
            self.to_remove.retain(|path| !named.contains(path));
        }
        Ok(())
    }

    /// As [`Self::write`], for an edit that changes answers. If that leaves the manifest in doubt,
    /// the old one is written back. If that fails too, the outcome is unknown.
    pub fn write_or_undo(&mut self, clock: Timestamp, old_clock: Timestamp) -> Result<()> {
        let Err(error) = self.write(clock) else { return Ok(()) };
        self.state = State::clone(&self.store.load());
        if self.store.manifest_in_doubt.load(Relaxed) && self.write(old_clock).is_err() {
            return Err(errors::outcome_unknown(&error));
        }
        Err(error)
    }

    /// Drops the barriers and range tombstones that no longer apply to any data.
    fn prune_history(&mut self) {
        for table in &mut self.state.tables {
            if !table.tree.barriers.is_empty() || !table.tree.range_tombstones.is_empty() {
                let compacting = self.editing.compacting.filter(|(id, _)| *id == table.id);
                Arc::make_mut(table).tree.prune_history(compacting.map(|(_, epoch)| epoch));
            }
        }
    }

    /// Shows the new state to readers. Files that it no longer names go with their last reader.
    pub fn publish(&mut self) {
        let old = self.store.current.swap(Arc::new(self.state.clone()));
        let runs = self.state.tables.iter().map(|table| table.tree.runs.len());
        self.store.max_runs.store(runs.max().unwrap_or(0), Relaxed);
        for before in &old.tables {
            let after = self.state.get(before.id);
            if after.is_none_or(|after| !Arc::ptr_eq(before, after)) {
                let slices = after.into_iter().flat_map(|after| after.tree.slices());
                let kept: HashSet<_> = slices.map(|slice| slice.file.metadata().number).collect();
                let files = before.tree.slices().map(|slice| &slice.file);
                files
                    .filter(|file| !kept.contains(&file.metadata().number))
                    .for_each(|file| file.mark_obsolete());
            }
        }
        let dropped_logs = old.logs.iter().filter(|number| !self.state.logs.contains(number));
        self.to_remove.extend(dropped_logs.map(|&number| log_path(&self.store.env.dir, number)));
        self.replaced = Some(old);
    }
}

impl Drop for StateEdit<'_> {
    /// Deleting files and freeing memtables is slow, so it is done with the lock released.
    fn drop(&mut self) {
        let (paths, replaced) = (std::mem::take(&mut self.to_remove), self.replaced.take());
        if !paths.is_empty() || replaced.is_some() {
            MutexGuard::unlocked(&mut self.editing, || {
                paths.into_iter().for_each(|path| self.store.env.files.remove(path));
                drop(replaced);
            });
        }
    }
}
