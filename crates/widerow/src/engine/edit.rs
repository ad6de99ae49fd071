//! Replacing the state, on disk and then in memory.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use widerow_model::errors;
use widerow_sstable::SsTable;

use super::directory::{MANIFEST, NEW_MANIFEST, log_path};
use super::manifest::{self, Manifest};
use super::{Engine, State, TableId};
use crate::{Result, Timestamp};

/// What the lock on edits guards.
#[derive(Default)]
pub(super) struct Edits {
    /// The table that a compaction is writing, and its epoch when that was planned.
    pub merging: Option<(TableId, u64)>,
    /// Files that a manifest in doubt may name. The next durable one settles that it does not.
    doomed: Vec<PathBuf>,
}

/// The state as it is to become. Nothing else can replace it meanwhile.
pub(super) struct Edit<'a> {
    engine: &'a Engine,
    pub edits: MutexGuard<'a, Edits>,
    pub state: State,
    /// Files that no manifest names, unless this edit comes to. They are removed at its end.
    unnamed: Vec<PathBuf>,
    replaced: Option<Arc<State>>,
}

impl Engine {
    pub(super) fn edit(&self) -> Edit<'_> {
        let edits = self.edits.lock();
        Edit {
            engine: self,
            edits,
            state: State::clone(&self.state.load()),
            unnamed: Vec::new(),
            replaced: None,
        }
    }

    /// The manifest for `state` at a trusted time.
    pub fn manifest(&self, state: State, clock: Timestamp) -> Manifest {
        let (boot, next_number) = (self.clock.boot(), self.next_number.load(Relaxed));
        Manifest { state, clock, boot, next_number, activity: self.activity() }
    }

    /// Writes the manifest again as it should be, which also records the clock.
    pub(super) fn rewrite_manifest(&self) -> Result<()> {
        self.edit().commit()
    }
}

impl Edit<'_> {
    /// Takes charge of new files: they are removed unless the edit comes to name them.
    pub fn adopt<'f>(&mut self, files: impl Iterator<Item = &'f Arc<SsTable>>) -> u64 {
        let adopt = |file: &Arc<SsTable>| {
            self.unnamed.push(self.engine.store.path(file.metadata().number));
            file.metadata().size_bytes
        };
        files.map(adopt).sum()
    }

    pub fn adopt_log(&mut self, number: u64) {
        self.unnamed.push(log_path(&self.engine.dir, number));
        self.state.logs.push(number);
    }

    /// For edits that change no answer, and so leave nothing unknown if they fail.
    pub fn commit(mut self) -> Result<()> {
        self.write(self.engine.clock.now())?;
        self.publish();
        Ok(())
    }

    /// Makes the new state durable. After an error, the manifest may be in doubt.
    pub fn write(&mut self, clock: Timestamp) -> Result<()> {
        let (engine, vfs) = (self.engine, &self.engine.vfs);
        self.prune_history();
        let temporary = engine.dir.join(NEW_MANIFEST);
        if !self.unnamed.is_empty() {
            vfs.sync_dir(&engine.dir)?;
        }
        let bytes = manifest::encode(&engine.manifest(self.state.clone(), clock));
        let written = engine.with_manifest_reserve(|| {
            let file = vfs.create(&temporary)?;
            file.write_at(0, &bytes).and_then(|()| file.sync())
        });
        let replaced = written.map(|()| {
            vfs.rename(&temporary, &engine.dir.join(MANIFEST))?;
            vfs.sync_dir(&engine.dir)
        });
        if replaced.is_err() {
            let _ = vfs.remove(&temporary);
        }
        engine.keep_manifest_reserve(bytes.len() as u64);
        let replaced = replaced?;
        engine.manifest_in_doubt.store(replaced.is_err(), Relaxed);
        if replaced.is_err() {
            self.edits.doomed.append(&mut self.unnamed);
            return replaced;
        }
        self.edits.doomed.drain(..).for_each(|path| engine.store.remove(path));
        if !self.unnamed.is_empty() {
            // A range delete may have left nothing of a new file.
            let slices = self.state.tables.iter().flat_map(|table| table.tree.slices());
            let numbers = slices.map(|slice| slice.file.metadata().number);
            let logs = self.state.logs.iter().map(|&number| log_path(&engine.dir, number));
            let named: HashSet<_> =
                numbers.map(|number| engine.store.path(number)).chain(logs).collect();
            self.unnamed.retain(|path| !named.contains(path));
        }
        Ok(())
    }

    /// As [`Self::write`], for an edit that changes answers. If that leaves the manifest in doubt,
    /// the old one is written back; failing that, the outcome is unknown and writes wait.
    pub fn write_or_undo(&mut self, clock: Timestamp, old_clock: Timestamp) -> Result<()> {
        let Err(error) = self.write(clock) else { return Ok(()) };
        self.state = State::clone(&self.engine.state.load());
        if self.engine.manifest_in_doubt.load(Relaxed) && self.write(old_clock).is_err() {
            return Err(errors::outcome_unknown(&error));
        }
        Err(error)
    }

    fn prune_history(&mut self) {
        for table in &mut self.state.tables {
            if !table.tree.barriers.is_empty() || !table.tree.range_tombstones.is_empty() {
                let merging = self.edits.merging.filter(|(id, _)| *id == table.id);
                Arc::make_mut(table).tree.prune_history(merging.map(|(_, epoch)| epoch));
            }
        }
    }

    /// Shows the new state to readers, and has the files that it no longer names deleted.
    pub fn publish(&mut self) {
        let engine = self.engine;
        let old = engine.state.swap(Arc::new(self.state.clone()));
        let runs = self.state.tables.iter().map(|table| table.tree.runs.len());
        engine.most_runs.store(runs.max().unwrap_or(0), Relaxed);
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
        self.unnamed.extend(dropped_logs.map(|&number| log_path(&engine.dir, number)));
        self.replaced = Some(old);
    }
}

impl Drop for Edit<'_> {
    /// Deleting files and freeing memtables is slow, so it is done with the lock released.
    fn drop(&mut self) {
        let (files, replaced) = (std::mem::take(&mut self.unnamed), self.replaced.take());
        if !files.is_empty() || replaced.is_some() {
            MutexGuard::unlocked(&mut self.edits, || {
                files.into_iter().for_each(|path| self.engine.store.remove(path));
                drop(replaced);
            });
        }
    }
}
