//! A file system that refuses every change.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use widerow_base::{Error, ErrorKind, Result, Timestamp};

use crate::{File, Vfs};

/// Wraps a [`Vfs`] so that every change fails with [`ErrorKind::ReadOnly`]. Syncs go through, since
/// they change nothing that a reader sees.
#[derive(Debug)]
pub struct ReadOnly(pub Arc<dyn Vfs>);

fn refuse<T>() -> Result<T> {
    Err(Error::new(ErrorKind::ReadOnly, "the database is open read-only"))
}

impl Vfs for ReadOnly {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.0.resolve(path)
    }

    fn create_dir(&self, _: &Path) -> Result<()> {
        refuse()
    }

    fn bind_dir(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>> {
        Ok(Arc::new(Self(self.0.clone().bind_dir(dir)?)))
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        None
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.0.list(dir)
    }

    fn create(&self, _: &Path) -> Result<Box<dyn File>> {
        refuse()
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        self.0.open(path)
    }

    fn link(&self, _: &Path, _: &Path) -> Result<()> {
        refuse()
    }

    fn rename(&self, _: &Path, _: &Path) -> Result<()> {
        refuse()
    }

    fn remove(&self, _: &Path) -> Result<()> {
        refuse()
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.0.sync_dir_unless_read_only(dir)
    }

    fn lock(&self, _: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        refuse()
    }

    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn uptime(&self) -> Duration {
        self.0.uptime()
    }

    fn boot_id(&self) -> u64 {
        self.0.boot_id()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }
}
