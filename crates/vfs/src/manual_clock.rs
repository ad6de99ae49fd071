//! A clock that a test moves, over any file system.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use widerow_base::{Result, Timestamp};

use crate::{File, OsVfs, Vfs};

/// A clock that moves only when it is told to, for tests. Clones share it.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    now: Timestamp,
    /// Added to the real uptime, which runs on so that timers still fire.
    skipped: Duration,
    boot_id: u64,
}

impl ManualClock {
    /// A clock that shows `start`, which may be a `SystemTime`.
    pub fn new(start: impl Into<Timestamp>) -> Self {
        let boot_id = OsVfs::default().random();
        Self(Arc::new(Mutex::new(State { now: start.into(), skipped: Duration::ZERO, boot_id })))
    }

    /// The time that it shows.
    pub fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    /// Lets time pass.
    pub fn advance(&self, duration: Duration) {
        let mut state = self.0.lock();
        state.now = state.now.saturating_add(duration);
        state.skipped = state.skipped.saturating_add(duration);
    }

    /// Sets the clock forward or back with no time passing, as an operator or a fault would. A
    /// database distrusts a long step forward and ignores a step back, so to age cells use
    /// [`Self::advance`].
    pub fn step_to(&self, time: impl Into<Timestamp>) {
        self.0.lock().now = time.into();
    }
}

/// Wraps a [`Vfs`], and replaces its clock with a manual one.
#[derive(Debug)]
pub struct WithClock {
    /// The file system.
    pub files: Arc<dyn Vfs>,
    /// The clock.
    pub clock: ManualClock,
}

impl Vfs for WithClock {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.files.resolve(path)
    }

    fn bind_dir(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>> {
        Ok(Arc::new(Self { files: self.files.clone().bind_dir(dir)?, clock: self.clock.clone() }))
    }

    fn check_dir_lock(&self, dir: &Path) -> Result<()> {
        self.files.check_dir_lock(dir)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.files.free_bytes(dir)
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.files.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.files.list(dir)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        self.files.create(path)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        self.files.open(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.files.link(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.files.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.files.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.files.sync_dir(dir)
    }

    fn sync_dir_unless_read_only(&self, dir: &Path) -> Result<()> {
        self.files.sync_dir_unless_read_only(dir)
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        self.files.lock(path)
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn uptime(&self) -> Duration {
        self.files.uptime().saturating_add(self.clock.0.lock().skipped)
    }

    fn boot_id(&self) -> u64 {
        self.clock.0.lock().boot_id
    }

    fn random(&self) -> u64 {
        self.files.random()
    }
}
