//! The new directory that a backup or a salvage fills.
//!
//! Its first file marks it as unfinished, and its last step renames that file to the manifest. So
//! wherever the work is cut short, what is left does not open.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use widerow_compaction::{CompactionContext, FlushOutput, Tuning};
use widerow_memtable::Memtable;
use widerow_model::errors;
use widerow_sstable::FileStore;
use widerow_tree::ReadView;
use widerow_vfs::{File, Vfs};

use super::unmapped_file_store;
use crate::engine::Manifest;
use crate::engine::directory::{LOCK, MANIFEST, UNFINISHED, number_of};
use crate::engine::state::manifest;
use crate::{ErrorKind, Result};

/// Dropped unfinished, it removes what it has written.
pub(super) struct Destination {
    vfs: Arc<dyn Vfs>,
    pub dir: PathBuf,
    pub store: Arc<FileStore>,
    /// `None` once it has become the manifest.
    marker: Option<Box<dyn File>>,
    _lock: Box<dyn Any + Send + Sync>,
}

impl Destination {
    /// Takes `dir`, which must be missing or empty, for a copy of `source`.
    pub fn claim(vfs: Arc<dyn Vfs>, dir: &Path, source: &Path) -> Result<Self> {
        let dir = vfs.resolve(dir)?;
        let relative = dir.strip_prefix(source);
        if relative.is_ok_and(|path| !path.iter().any(|step| step == "..")) {
            let problem = "the copy must lie outside the database's directory";
            return Err(errors::in_file(ErrorKind::InvalidInput, &dir, problem));
        }
        vfs.create_dir(&dir)?;
        let vfs = vfs.bind_dir(&dir)?;
        // The first check avoids leaving a lock file among other files; the second closes a race.
        require_empty(&*vfs, &dir)?;
        let _lock = vfs.lock(&dir.join(LOCK))?;
        require_empty(&*vfs, &dir)?;
        let store = unmapped_file_store(vfs.clone(), &dir)?;
        let marker = Some(vfs.create(&dir.join(UNFINISHED))?);
        let claimed = Self { vfs, dir, store, marker, _lock };
        claimed.vfs.sync_dir(&claimed.dir).map(|()| claimed)
    }

    /// Turns what `view` sees of the memtables into files here, as a flush would.
    pub fn flush(
        &self,
        manifest: &mut Manifest,
        view: &impl ReadView,
        tuning: &Tuning,
    ) -> Result<()> {
        let (next_number, cancelled) =
            (AtomicU64::new(manifest.next_number), AtomicBool::new(false));
        let context = CompactionContext {
            store: &self.store,
            tuning: *tuning,
            next_number: &next_number,
            cancelled: &cancelled,
        };
        let now = manifest.clock;
        for table in &mut manifest.state.tables {
            let tree = &mut Arc::make_mut(table).tree;
            // Nobody reads the new files, so they need no place in a cache.
            tree.reads = Arc::default();
            tree.memtables.insert(0, Arc::new(Memtable::new(tree.epoch)));
            let mut flushed = FlushOutput::default();
            flushed.write((tree, tree.memtables.len() - 1), view, (now, now), context)?;
            flushed.install(tree);
            tree.prune_history(None);
        }
        manifest.state.logs.clear();
        manifest.next_number = next_number.into_inner();
        Ok(())
    }

    /// Makes the directory a database. Every file that `manifest` names must be here, and synced.
    pub fn finish(mut self, manifest: &Manifest) -> Result<()> {
        if let Some(marker) = &self.marker {
            marker.write_at(0, &manifest::encode(manifest))?;
            marker.sync()?;
        }
        self.vfs.sync_dir(&self.dir)?;
        self.vfs.rename(&self.dir.join(UNFINISHED), &self.dir.join(MANIFEST))?;
        self.marker = None;
        self.vfs.sync_dir(&self.dir)
    }

    fn clear(&self) -> Result<()> {
        let names = self.vfs.list(&self.dir)?;
        let mut ours = names.iter().filter(|name| number_of(name).is_some());
        ours.try_for_each(|name| self.vfs.remove(&self.dir.join(name)))?;
        self.vfs.sync_dir(&self.dir)?;
        self.vfs.remove(&self.dir.join(UNFINISHED))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.marker.take().is_some() {
            // Whatever stays is still marked as unfinished.
            let _ = self.clear();
        }
    }
}

fn require_empty(vfs: &dyn Vfs, dir: &Path) -> Result<()> {
    let names = vfs.list(dir)?;
    let problem = if names.iter().any(|name| name == UNFINISHED) {
        "a backup or a salvage is running here or was cut short; remove it, or choose another place"
    } else if names.iter().any(|name| ![LOCK, "lost+found"].contains(&&**name)) {
        "the directory is not empty"
    } else {
        return Ok(());
    };
    Err(errors::in_file(ErrorKind::AlreadyExists, dir, problem))
}
