//! Opening a directory.
//!
//! Nothing is changed in place: the log is replayed into memtables, which are then flushed like any
//! others. So a recovery can be cut short anywhere, and what it replays is written and synced anew.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use widerow_memtable::Memtable;
use widerow_model::errors;
use widerow_sstable::FileStore;

use super::background::NextLog;
use super::directory::{self, LOCK, MANIFEST, NEW_MANIFEST, log_path, log_paths, number_of};
use super::pipeline::log_record::LogRecord;
use super::state::manifest::{self, Manifest};
use super::{Engine, Env, read_only};
use crate::{ErrorKind, Options, Result};

pub(crate) fn open(dir: &Path, options: Options) -> Result<Engine> {
    let mut options = options.validated()?;
    let vfs = options.vfs.clone();
    // The host may change its working directory later.
    let dir = vfs.resolve(dir)?;
    if options.create_if_missing && !options.read_only {
        vfs.create_dir(&dir)?;
    } else {
        directory::require_database(&*vfs, &dir)?;
    }
    let vfs = vfs.bind_dir(&dir)?;
    options.vfs = vfs.clone();
    if options.read_only {
        return read_only::open(dir, options);
    }
    let directory_lock = vfs.lock(&dir.join(LOCK))?;
    let files = FileStore::new(vfs.clone(), dir.clone(), options.for_store())?;

    let names = vfs.list(&dir)?;
    let is_new = !directory::holds_database(&dir, &names)?;
    let mut manifest = if is_new {
        Manifest::new(vfs.now())
    } else {
        let path = dir.join(MANIFEST);
        manifest::decode(&vfs.read(&path).map_err(errors::missing_is_damage)?, &path, &files)?
    };
    let logs = log_paths(&dir, &manifest.state.logs);
    let torn_tail = widerow_wal::replay(&*vfs, &logs, |record| manifest.replay(record))?;
    if let Some(tail) = &torn_tail {
        tracing::warn!(%tail, "dropped the unsynced end of the log");
    }
    let highest_on_disk = names.iter().filter_map(|name| number_of(name)).max().unwrap_or(0);
    manifest.next_number = manifest.next_number.max(highest_on_disk + 1);

    let clock = manifest.start_clock(vfs.clone());
    let engine = Engine {
        torn_tail,
        directory_lock: Some(directory_lock).into(),
        ..Engine::new(Env::new(dir, options, vfs, files, clock), manifest)
    };
    finish(&engine, &names, is_new)?;
    tracing::info!(dir = ?engine.env.dir, is_new, replayed_segments = logs.len(), "opened");
    Ok(engine)
}

/// Removes the files among `names` that the manifest does not know, and flushes the replayed log.
fn finish(engine: &Engine, names: &[String], is_new: bool) -> Result<()> {
    let (Env { vfs, dir, files, .. }, state) = (&*engine.env, engine.states.load_full());
    let mut missing: HashSet<_> = state.files().map(|file| file.metadata().number).collect();
    let is_stray = |name: &&String| match number_of(name) {
        Some(number) => !missing.remove(&number) && !state.logs.contains(&number),
        None => *name == NEW_MANIFEST,
    };
    let strays = Vec::from_iter(names.iter().filter(is_stray));
    if let Some(&number) = missing.iter().min() {
        tracing::warn!(path = ?files.path(number), "a data file is missing");
    }

    // The last process may have died before its manifest was durable.
    vfs.sync_dir(dir)?;
    if is_new {
        engine.states.rewrite_manifest()?;
    }
    strays.into_iter().for_each(|name| files.remove(dir.join(name)));
    engine.states.edit().publish();
    engine.states.replenish_reserve();
    match engine.background.flusher.lock().flush_all(NextLog::None) {
        // Reads can go on. The first write will finish the flush, once there is room.
        Err(error) if error.kind() == ErrorKind::NoSpace => {
            state.logs.iter().try_for_each(|&number| vfs.open(&log_path(dir, number))?.sync())
        }
        result => result,
    }
}

impl Manifest {
    /// Applies one log record to the state's memtables. `None` if it is malformed.
    pub fn replay(&mut self, bytes: &[u8]) -> Option<()> {
        let mut logged = LogRecord::decode(bytes)?;
        if logged.clock_resets == self.state.clock_resets {
            self.clock = self.clock.max(logged.clock);
        }
        while logged.has_more() {
            let (id, epoch, record) = logged.next_delta()?;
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
