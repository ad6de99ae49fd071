//! Opening a directory.
//!
//! Nothing is changed in place: the log is replayed into memtables, which are then flushed like any
//! others. So a recovery can be cut short anywhere, and what it replays is written and synced anew.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use widerow_memtable::Memtable;
use widerow_model::errors;
use widerow_sstable::FileStore;
use widerow_vfs::Vfs;
use widerow_wal::Log;

use super::clock::Clock;
use super::directory::{self, LOCK, MANIFEST, NEW_MANIFEST, log_path, log_paths, number_of};
use super::manifest::{self, Manifest};
use super::{Engine, Time};
use crate::write::payload::Payload;
use crate::{ErrorKind, Options, Result};

impl Engine {
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        let mut options = options.validated()?;
        let vfs = options.vfs.clone();
        // The host may change its working directory later.
        let dir = vfs.resolve(dir)?;
        if options.create_if_missing && !options.read_only {
            vfs.create_dir(&dir)?;
        } else {
            directory::require_database(&*vfs, &dir)?;
        }
        let vfs = vfs.hold(&dir)?;
        options.vfs = vfs.clone();
        if options.read_only {
            return Self::open_read_only(dir, options);
        }
        let directory_lock = vfs.lock(&dir.join(LOCK))?;
        let store = FileStore::new(vfs.clone(), dir.clone(), options.for_store())?;

        let names = vfs.list(&dir)?;
        let is_new = !directory::holds_database(&dir, &names)?;
        let mut manifest = if is_new {
            Manifest::new(vfs.now())
        } else {
            let path = dir.join(MANIFEST);
            manifest::decode(&vfs.read(&path).map_err(errors::missing_is_damage)?, &path, &store)?
        };
        let logs = log_paths(&dir, &manifest.state);
        let torn_tail = widerow_wal::replay(&*vfs, &logs, |payload| manifest.replay(payload))?;
        if let Some(tail) = &torn_tail {
            tracing::warn!(%tail, "dropped the unsynced end of the log");
        }
        let highest_on_disk = names.iter().filter_map(|name| number_of(name)).max().unwrap_or(0);
        manifest.next_number = manifest.next_number.max(highest_on_disk + 1);

        let engine = Self {
            torn_tail,
            directory_lock: Some(directory_lock).into(),
            manifest_in_doubt: is_new.into(),
            ..Self::assemble(dir, options, vfs, store, manifest)
        };
        engine.finish_recovery(&names)?;
        tracing::info!(dir = ?engine.dir, is_new, replayed_segments = logs.len(), "opened");
        Ok(engine)
    }

    /// An engine with no log, whose memtables are those that were replayed into `manifest`.
    pub(super) fn assemble(
        dir: PathBuf,
        options: Options,
        vfs: Arc<dyn Vfs>,
        store: Arc<FileStore>,
        manifest: Manifest,
    ) -> Self {
        let Manifest { mut state, clock, boot, next_number, .. } = manifest;
        let clock = Clock::new(vfs.clone(), Time { trusted: clock, leap: state.leap }, boot);
        state.raise_horizons();
        state.tables.iter_mut().for_each(|table| Arc::make_mut(table).tree.seal_memtable());
        let memtable_bytes = state.tables.iter().map(|table| table.memtable_bytes() as isize).sum();
        let engine = Self {
            dir,
            options,
            torn_tail: None,
            writer: None,
            directory_lock: Default::default(),
            state: ArcSwap::from_pointee(state),
            log: Log::new(0),
            store,
            clock,
            vfs,
            row_locks: Default::default(),
            readers: Default::default(),
            memory: Default::default(),
            throttle: Default::default(),
            claims: Default::default(),
            counters: Default::default(),
            reserve: Default::default(),
            edits: Default::default(),
            flusher: Default::default(),
            compactor: Default::default(),
            timer: Default::default(),
            flush_worker: Default::default(),
            compaction_worker: Default::default(),
            timer_worker: Default::default(),
            alarm: Default::default(),
            paused_tasks: Default::default(),
            next_number: AtomicU64::new(next_number),
            most_runs: AtomicUsize::new(0),
            discarded: Default::default(),
            deadline_needs_check: AtomicBool::new(false),
            is_changing: AtomicBool::new(false),
            flush_is_wanted: AtomicBool::new(false),
            log_needs_repair: AtomicBool::new(false),
            directory_checked_at: Default::default(),
            write_is_waiting: AtomicBool::new(false),
            manifest_in_doubt: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        };
        engine.note_growth(memtable_bytes, 0);
        engine
    }

    fn finish_recovery(&self, names: &[String]) -> Result<()> {
        let state = self.state.load_full();
        let mut missing: HashSet<_> = state.files().map(|file| file.metadata().number).collect();
        let is_stray = |name: &&String| match number_of(name) {
            Some(number) => !missing.remove(&number) && !state.logs.contains(&number),
            None => *name == NEW_MANIFEST,
        };
        let strays = Vec::from_iter(names.iter().filter(is_stray));
        if let Some(&number) = missing.iter().min() {
            tracing::warn!(path = ?self.store.path(number), "a data file is missing");
        }

        // The last process may have died before its manifest was durable.
        self.vfs.sync_dir(&self.dir)?;
        if self.manifest_in_doubt.load(Ordering::Relaxed) {
            self.rewrite_manifest()?;
        }
        strays.into_iter().for_each(|name| self.store.remove(self.dir.join(name)));
        self.edit().publish();
        self.keep_reserve();
        match self.flush_all(&mut self.flusher.lock(), false) {
            // Reads can go on. The first write will finish the flush, once there is room.
            Err(error) if error.kind() == ErrorKind::NoSpace => state
                .logs
                .iter()
                .try_for_each(|&number| self.vfs.open(&log_path(&self.dir, number))?.sync()),
            result => result,
        }
    }
}

impl Manifest {
    /// Applies one log record. `None` if it is malformed.
    pub fn replay(&mut self, payload: &[u8]) -> Option<()> {
        let mut payload = Payload::decode(payload)?;
        if payload.clock_resets == self.state.clock_resets {
            self.clock = self.clock.max(payload.clock);
        }
        while payload.has_more() {
            let (id, epoch, record) = payload.next_delta()?;
            let Some(table) = self.state.get_mut(id) else { continue };
            let tree = &mut table.tree;
            match tree.memtables.first().map(|active| active.epoch()) {
                Some(active) if active == epoch => {}
                active if active < Some(epoch) && epoch <= tree.epoch => {
                    tree.memtables.insert(0, Arc::new(Memtable::new(epoch)))
                }
                _ => return None,
            }
            tree.insert_unsequenced(record.bytes());
        }
        Some(())
    }
}
