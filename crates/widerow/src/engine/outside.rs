//! Reading a directory without its lock, while the writer may be at work.
//!
//! The reader takes the manifest, opens the files that it names, finds the end of the log, and reads
//! the manifest again. If that is unchanged, no file was deleted meanwhile and no change of the
//! catalog falls among the records: together they are one moment. If not, it starts over with the
//! files and the records that it has, so each attempt is shorter than the first.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use widerow_model::errors;
use widerow_sstable::FileStore;
use widerow_vfs::{ReadOnly, Vfs};
use widerow_wal::{Follower, Found, malformed_record};

use super::Engine;
use super::directory::{MANIFEST, log_paths};
use super::manifest::{self, Manifest};
use crate::{ErrorKind, Options, Result};

/// A writer needs several syncs to replace the manifest, and an attempt needs none.
const MAX_ATTEMPTS: usize = 1000;

/// A manifest, with as much of the log as belongs to it. `read` gives the manifest's bytes.
pub(crate) fn capture(
    vfs: &dyn Vfs,
    dir: &Path,
    mut read: impl FnMut() -> Result<Vec<u8>>,
    mut decode: impl FnMut(&[u8]) -> Result<Manifest>,
) -> Result<(Manifest, Follower)> {
    let (mut bytes, mut log) = (read()?, Follower::default());
    for _ in 0..MAX_ATTEMPTS {
        let manifest = decode(&bytes)?;
        log.catch_up(vfs, &log_paths(dir, &manifest.state));
        let before = std::mem::replace(&mut bytes, read()?);
        if before == bytes {
            return Ok((manifest, log));
        }
    }
    Err(errors::in_file(ErrorKind::Busy, dir, "the writer changes its files too often to follow"))
}

impl Engine {
    pub(super) fn open_read_only(dir: PathBuf, options: Options) -> Result<Self> {
        // Every change must first create a file, so nothing else needs to know about read-only.
        let vfs = Arc::new(ReadOnly(options.vfs.clone()));
        let store = FileStore::new(vfs.clone(), dir.clone(), options.for_store())?;
        let path = dir.join(MANIFEST);
        let read = || vfs.read(&path).map_err(errors::missing_is_damage);
        let (mut manifest, mut log) = capture(&*vfs, &dir, read, |bytes| {
            let manifest = manifest::decode(bytes, &path, &store)?;
            store.hold(manifest.state.files().map(|file| file.metadata()))?;
            Ok(manifest)
        })?;

        // The writer's own syncs may still be under way, and the log cannot say so until later.
        log.sync()?;
        vfs.sync_dir(&dir)?;
        let writer = Some((manifest.clock, manifest.activity));
        log.read(|found| match found {
            Found::Payload { path, offset, bytes } => {
                manifest.replay(bytes).ok_or_else(|| malformed_record(path, offset))
            }
            Found::Damage(error) => Err(error),
        })?;
        let engine = Self { writer, ..Self::assemble(dir, options, vfs, store, manifest) };
        engine.counters.sealed_log_bytes.store(log.record_bytes(), Relaxed);
        Ok(engine)
    }
}
