//! A view of another file system that refuses changes, or that has a manual clock.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use widerow_base::{Error, ErrorKind, Result, Timestamp};

use crate::{File, ManualClock, Vfs};

/// Wraps `inner` so that every change fails with [`ErrorKind::ReadOnly`]. Syncs go through, since
/// they change nothing that a reader sees.
pub fn read_only(inner: Arc<dyn Vfs>) -> Arc<dyn Vfs> {
    Arc::new(Overlay { inner, is_read_only: true, clock: None })
}

/// Wraps `inner`, and replaces its clock with a manual one.
pub fn with_clock(inner: Arc<dyn Vfs>, clock: ManualClock) -> Arc<dyn Vfs> {
    Arc::new(Overlay { inner, is_read_only: false, clock: Some(clock) })
}

#[derive(Debug)]
struct Overlay {
    inner: Arc<dyn Vfs>,
    is_read_only: bool,
    clock: Option<ManualClock>,
}

impl Overlay {
    fn writable(&self) -> Result<&dyn Vfs> {
        match self.is_read_only {
            true => Err(Error::new(ErrorKind::ReadOnly, "the database is open read-only")),
            false => Ok(&*self.inner),
        }
    }
}

impl Vfs for Overlay {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.inner.resolve(path)
    }

    fn bind_dir(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>> {
        let inner = self.inner.clone().bind_dir(dir)?;
        Ok(Arc::new(Self { inner, clock: self.clock.clone(), ..*self }))
    }

    fn check_dir_lock(&self, dir: &Path) -> Result<()> {
        self.inner.check_dir_lock(dir)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.writable().ok()?.free_bytes(dir)
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.writable()?.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.inner.list(dir)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        self.writable()?.create(path)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        self.inner.open(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.writable()?.link(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.writable()?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.writable()?.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        match self.is_read_only {
            true => self.inner.sync_dir_unless_read_only(dir),
            false => self.inner.sync_dir(dir),
        }
    }

    fn sync_dir_unless_read_only(&self, dir: &Path) -> Result<()> {
        self.inner.sync_dir_unless_read_only(dir)
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        self.writable()?.lock(path)
    }

    fn now(&self) -> Timestamp {
        self.clock.as_ref().map_or_else(|| self.inner.now(), ManualClock::now)
    }

    fn uptime(&self) -> Duration {
        let skipped = self.clock.as_ref().map_or(Duration::ZERO, ManualClock::skipped);
        self.inner.uptime().saturating_add(skipped)
    }

    fn boot_id(&self) -> u64 {
        self.clock.as_ref().map_or_else(|| self.inner.boot_id(), |clock| clock.boot_id)
    }

    fn random(&self) -> u64 {
        self.inner.random()
    }
}
