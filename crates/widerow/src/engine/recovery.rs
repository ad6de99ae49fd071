//! Opening a directory.
//!
//! Nothing is changed in place: the log is replayed into memtables, which are then flushed like any
//! others. So a recovery can be cut short anywhere, and what it replays is written and synced anew.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use widerow_memtable::Memtable;
use widerow_model::HashedKey;
use widerow_sstable::{Store, StoreOptions};
use widerow_wal::Log;

use super::clock::Clock;
use super::edit::{LOG_EXTENSION, MANIFEST, NEW_MANIFEST, log_path};
use super::manifest::{self, Manifest};
use super::{Engine, NoReaders, State};
use crate::write::payload::Payload;
use crate::{Error, ErrorKind, Options, Result};

const LOCK: &str = "LOCK";

impl Engine {
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        let options = options.validated()?;
        let vfs = options.vfs.clone();
        // The host may change its working directory later.
        let dir = vfs.resolve(dir)?;
        if options.create_if_missing {
            vfs.create_dir(&dir)?;
        } else if !vfs
            .list(&dir)
            .or_else(none_if_missing)?
            .iter()
            .any(|name| name == MANIFEST || number_of(name).is_some())
        {
            return Err(Error::in_file(ErrorKind::NotFound, &dir, "there is no database here"));
        }
        let directory_lock = vfs.lock(&dir.join(LOCK))?;
        let Options { memory_budget_bytes: cache_bytes, memory_map, max_open_files, .. } = options;
        let store = Store::new(
            vfs.clone(),
            dir.clone(),
            StoreOptions { cache_bytes, memory_map, max_open_files },
        )?;

        let names = vfs.list(&dir)?;
        let is_new = !names.iter().any(|name| name == MANIFEST || number_of(name).is_some());
        let mut manifest = if is_new {
            Manifest { state: State::new(vfs.now()), clock: vfs.now(), next_number: 1 }
        } else {
            let path = dir.join(MANIFEST);
            manifest::decode(&vfs.read(&path).map_err(Error::missing_is_damage)?, &path, &store)?
        };
        let logs = Vec::from_iter(manifest.state.logs.iter().map(|&number| log_path(&dir, number)));
        let torn_tail =
            widerow_wal::replay(&*vfs, &logs, |payload| replay(&mut manifest, payload))?;
        if let Some(tail) = &torn_tail {
            tracing::warn!(?tail, "dropped the unsynced end of the log");
        }
        let Manifest { mut state, clock, next_number } = manifest;
        state.tables.iter_mut().for_each(|table| Arc::make_mut(table).tree.seal_memtable());
        let highest_on_disk = names.iter().filter_map(|name| number_of(name)).max().unwrap_or(0);

        let engine = Self {
            dir,
            options,
            torn_tail,
            directory_lock: Mutex::new(Some(directory_lock)),
            state: ArcSwap::from_pointee(state),
            log: Log::new(0),
            store,
            clock: Clock::new(vfs.clone(), clock),
            vfs,
            row_locks: Default::default(),
            readers: Default::default(),
            memory: Default::default(),
            throttle: Default::default(),
            counters: Default::default(),
            edits: Default::default(),
            flusher: Default::default(),
            compactor: Default::default(),
            timer: Default::default(),
            flush_worker: Default::default(),
            compaction_worker: Default::default(),
            timer_worker: Default::default(),
            alarm: Default::default(),
            paused_tasks: Default::default(),
            next_number: AtomicU64::new(next_number.max(highest_on_disk + 1)),
            most_runs: AtomicUsize::new(0),
            discarded: Default::default(),
            deadline_needs_check: AtomicBool::new(false),
            is_changing: AtomicBool::new(false),
            flush_is_wanted: AtomicBool::new(false),
            write_is_waiting: AtomicBool::new(false),
            manifest_in_doubt: AtomicBool::new(is_new),
            closed: AtomicBool::new(false),
        };
        engine.finish_recovery(&names)?;
        Ok(engine)
    }

    fn finish_recovery(&self, names: &[String]) -> Result<()> {
        let state = self.state.load_full();
        let files = state.tables.iter().flat_map(|table| table.tree.slices());
        let mut missing: HashSet<_> = files.map(|slice| slice.file.summary().number).collect();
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
        self.note_growth(state.tables.iter().map(|table| table.memtable_bytes() as isize).sum(), 0);
        self.edit().publish();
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

fn none_if_missing(error: Error) -> Result<Vec<String>> {
    if error.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) }
}

/// The number in the name of a log segment or a data file.
fn number_of(name: &str) -> Option<u64> {
    let (digits, extension) = name.split_once('.')?;
    let number = digits
        .parse()
        .ok()
        .filter(|number| *number < 1 << 56 && format!("{number:06}") == digits)?;
    [LOG_EXTENSION, widerow_sstable::EXTENSION].contains(&extension).then_some(number)
}

/// Applies one log record. `None` if it is malformed.
fn replay(manifest: &mut Manifest, payload: &[u8]) -> Option<()> {
    let mut payload = Payload::decode(payload)?;
    if payload.clock_resets == manifest.state.clock_resets {
        manifest.clock = manifest.clock.max(payload.clock);
    }
    while payload.has_more() {
        let (id, epoch, record) = payload.next_delta()?;
        let Some(table) = manifest.state.get_mut(id) else { continue };
        let tree = &mut table.tree;
        match tree.memtables.first().map(|active| active.epoch()) {
            Some(active) if active == epoch => {}
            active if active < Some(epoch) && epoch <= tree.epoch => {
                tree.memtables.insert(0, Arc::new(Memtable::new(epoch)))
            }
            _ => return None,
        }
        if let Some(row) =
            tree.memtables[0].insert(HashedKey::new(record.key()), 0, &record).foldable
        {
            tree.fold(row, &NoReaders);
        }
    }
    Some(())
}
