//! Reading a directory without its lock, while the writer may be at work.
//!
//! The reader takes the manifest, opens the files that it names, finds the end of the log, and reads
//! the manifest again. If that is unchanged, no file was deleted meanwhile and no change of the
//! catalog falls among the records: together they are one moment. If not, it starts over with the
//! files and the records that it has, so each attempt is shorter than the first.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use widerow_model::errors;
use widerow_sstable::FileStore;
use widerow_vfs::Vfs;
use widerow_wal::{LogItem, LogReader, malformed_record};

use super::directory::{MANIFEST, log_paths};
use super::state::manifest::{self, Manifest};
use super::{Engine, Env};
use crate::{ErrorKind, Options, Result};

/// A writer needs several syncs to replace the manifest, and an attempt needs none.
const MAX_ATTEMPTS: usize = 1000;

/// Returns a manifest, with as much of the log as belongs to it. `read` returns the manifest's bytes.
pub(crate) fn capture(
    vfs: &dyn Vfs,
    dir: &Path,
    mut read: impl FnMut() -> Result<Vec<u8>>,
    mut decode: impl FnMut(&[u8]) -> Result<Manifest>,
) -> Result<(Manifest, LogReader)> {
    let (mut bytes, mut log) = (read()?, LogReader::default());
    for _ in 0..MAX_ATTEMPTS {
        let manifest = decode(&bytes)?;
        log.catch_up(vfs, &log_paths(dir, &manifest.state.logs));
        let before = std::mem::replace(&mut bytes, read()?);
        if before == bytes {
            return Ok((manifest, log));
        }
    }
    Err(errors::in_file(ErrorKind::Busy, dir, "the writer changes its files too often to follow"))
}

pub(super) fn open(dir: PathBuf, options: Options) -> Result<Engine> {
    // Every change must first create a file, so nothing else needs to know about read-only.
    let vfs = widerow_vfs::read_only(options.vfs.clone());
    let files = FileStore::new(vfs.clone(), dir.clone(), options.for_store())?;
    let path = dir.join(MANIFEST);
    let read = || vfs.read(&path).map_err(errors::missing_is_damage);
    let (mut manifest, mut log) = capture(&*vfs, &dir, read, |bytes| {
        let manifest = manifest::decode(bytes, &path, &files)?;
        files.keep_open(manifest.state.files().map(|file| file.metadata()))?;
        Ok(manifest)
    })?;

    // The writer's own syncs may still be under way, and the log cannot say so until later.
    log.sync()?;
    vfs.sync_dir(&dir)?;
    let recorded_at = manifest.clock;
    log.read(|found| match found {
        LogItem::Payload { path, offset, bytes } => {
            manifest.replay(bytes).ok_or_else(|| malformed_record(path, offset))
        }
        LogItem::Damage(error) => Err(error),
    })?;
    let clock = manifest.start_clock(vfs.clone());
    let env = Env::new(dir, options, vfs, files, clock);
    let engine = Engine::new(env, Manifest { clock: recorded_at, ..manifest });
    engine.pipeline.sealed_log_bytes.store(log.record_bytes(), Relaxed);
    Ok(engine)
}
