//! What all parts of the engine share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use widerow_sstable::FileStore;
use widerow_vfs::Vfs;

use super::activity::Counters;
use super::clock::Clock;
use super::reserve::DiskReserve;
use super::wakeup::Workers;
use crate::{Error, ErrorKind, Options, Result};

pub(crate) struct Env {
    pub dir: PathBuf,
    pub options: Options,
    /// The file system of `options` or, for a read-only handle, a wrapper that refuses changes.
    pub vfs: Arc<dyn Vfs>,
    pub files: Arc<FileStore>,
    pub clock: Clock,
    pub reserve: DiskReserve,
    pub counters: Counters,
    pub workers: Workers,
    /// Set while writes are paused, so that no commit is under way.
    pub closed: AtomicBool,
}

impl Env {
    pub(super) fn new(
        dir: PathBuf,
        options: Options,
        vfs: Arc<dyn Vfs>,
        files: Arc<FileStore>,
        clock: Clock,
    ) -> Self {
        let reserve = DiskReserve::new(vfs.clone(), dir.clone(), &options);
        let (counters, workers, closed) = Default::default();
        Self { dir, options, vfs, files, clock, reserve, counters, workers, closed }
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Relaxed) {
            return Err(Error::new(ErrorKind::Closed, "the database is closed"));
        }
        Ok(())
    }

    /// The error for a table that the state lacks. The state of a closed database lacks them all.
    #[cold]
    pub fn no_table(&self, name: &str) -> Error {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no table {name:?}"));
        self.check_open().err().unwrap_or_else(missing)
    }
}
