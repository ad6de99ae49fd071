//! Real files under a clock that a test moves.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use widerow_model::{Result, Timestamp};

use crate::{File, OsVfs, Vfs};

/// Real files, with a system clock that moves only when told to. Clones share the clock.
///
/// The uptime runs on in real time, so that timers still fire.
#[derive(Clone, Debug)]
pub struct WithClock(Arc<Mutex<Clock>>);

#[derive(Debug)]
struct Clock {
    now: Timestamp,
    skipped: Duration,
}

impl WithClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(Clock { now, skipped: Duration::ZERO })))
    }

    /// Steps the system clock, either way.
    pub fn set_time(&self, now: Timestamp) {
        self.0.lock().now = now;
    }

    /// Moves both clocks on.
    pub fn advance(&self, duration: Duration) {
        let mut clock = self.0.lock();
        clock.now = clock.now.saturating_add(duration);
        clock.skipped = clock.skipped.saturating_add(duration);
    }
}

impl Vfs for WithClock {
    fn create_dir(&self, dir: &Path) -> Result<()> {
        OsVfs.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        OsVfs.list(dir)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        OsVfs.create(path)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        OsVfs.open(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        OsVfs.link(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        OsVfs.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        OsVfs.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        OsVfs.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        OsVfs.lock(path)
    }

    fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    fn uptime(&self) -> Duration {
        OsVfs.uptime().saturating_add(self.0.lock().skipped)
    }

    fn random(&self) -> u64 {
        OsVfs.random()
    }
}
