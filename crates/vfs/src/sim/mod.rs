//! A deterministic disk and clock in memory, which can crash and fail on demand.
//!
//! One mutex guards all the state, so every call is atomic. Only a blocked sync releases it, to
//! wait on `blocking_changed`.
//!
//! ```
//! use std::path::Path;
//! use widerow_vfs::{Vfs, sim::SimVfs};
//!
//! let vfs = SimVfs::new(7);
//! let file = vfs.create(Path::new("/greeting"))?;
//! file.write_at(0, b"hello")?;
//! file.sync()?;
//! vfs.sync_dir(Path::new("/"))?;
//! assert_eq!(vfs.power_cut().contents("/greeting")?, b"hello");
//! # Ok::<(), widerow_base::Error>(())
//! ```

mod calls;
mod disk;
mod fault;
mod inode;
mod state;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use disk::Disk;
use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use state::{Host, Process, State};
use widerow_base::{Result, Timestamp, errors};

pub use fault::{Call, Fault};

/// Where simulated clocks start: the first moment of 2027.
pub const START: Timestamp = Timestamp::from_secs(1_798_761_600);

/// One process's view of a simulated disk. Clones share it. Its clocks move only when told to.
#[derive(Clone)]
pub struct SimVfs(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    blocking_changed: Condvar,
}

/// Starting and crashing. The new process keeps the clocks and the disk's capacity, but no faults
/// or counts.
impl SimVfs {
    /// An empty disk. The same seed and the same calls give the same outcome.
    pub fn new(seed: u64) -> Self {
        Self::boot(Host {
            disk: Disk::default(),
            rng: Rng::with_seed(seed),
            now: START,
            uptime: Duration::ZERO,
            boot_id: 0,
            capacity_bytes: None,
        })
    }

    /// Stops this process, and returns a new one with the disk as a power cut could leave it.
    ///
    /// Each 512-byte sector holds any state that it has had since its file's last sync, and so does
    /// each size. Unsynced creations, renamings and removals are kept or lost one by one. Calling
    /// this again on the stopped process draws another outcome of the same cut.
    pub fn power_cut(&self) -> Self {
        let host = &mut self.stop().host;
        let disk = host.disk.after_power_cut(&mut host.rng);
        Self::boot(Host { disk, rng: host.rng.fork(), boot_id: host.boot_id + 1, ..*host })
    }

    /// Stops this process, and returns a new one on the same disk and page cache.
    pub fn kill(&self) -> Self {
        Self::boot(self.stop().host.clone())
    }

    /// Returns what [`Self::kill`] would, but leaves this process running.
    pub fn fork(&self) -> Self {
        Self::boot(self.state().host.clone())
    }

    /// Restarts the random numbers, so that forks can differ.
    pub fn reseed(&self, seed: u64) {
        self.state().host.rng.seed(seed);
    }

    /// Fails the `n`th file call from now, counting from 1, and all later ones. If that call is a
    /// write, part of it may land.
    pub fn stop_after(&self, n: u64) {
        let process = &mut self.state().process;
        process.stop_at = Some(process.calls.saturating_add(n));
    }

    /// Whether this process has been stopped by a power cut, a kill or [`Self::stop_after`].
    pub fn is_stopped(&self) -> bool {
        self.state().process.stopped
    }

    fn boot(host: Host) -> Self {
        let state = Mutex::new(State { host, process: Process::default() });
        Self(Arc::new(Shared { state, blocking_changed: Condvar::new() }))
    }

    fn stop(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        state.process.stopped = true;
        self.0.blocking_changed.notify_all();
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

/// The clocks.
impl SimVfs {
    /// Steps the system clock, either way. The uptime stays.
    pub fn set_time(&self, now: Timestamp) {
        self.state().host.now = now;
    }

    /// Moves both clocks on.
    pub fn advance(&self, duration: Duration) {
        let host = &mut self.state().host;
        host.now = host.now.saturating_add(duration);
        host.uptime = host.uptime.saturating_add(duration);
    }
}

/// Faults and limits.
impl SimVfs {
    /// Adds a fault, which stays until [`Self::clear_faults`].
    pub fn inject(&self, fault: Fault) {
        self.state().process.faults.push(fault);
    }

    /// Removes every injected fault.
    pub fn clear_faults(&self) {
        self.state().process.faults.clear();
    }

    /// Limits [`Self::bytes_stored`]. A write that does not fit lands as far as it can.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state().host.capacity_bytes = bytes;
    }

    /// Blocks the syncs of files whose paths contain `text`; the empty text matches all. A fault
    /// injected meanwhile still hits them.
    pub fn block_syncs(&self, text: &str) {
        self.state().process.blocked_paths = Some(text.into());
        self.0.blocking_changed.notify_all();
    }

    /// Waits until a sync is blocked.
    pub fn wait_for_blocked_sync(&self) {
        let none_blocked = |state: &mut State| state.process.blocked_syncs == 0;
        self.0.blocking_changed.wait_while(&mut self.state(), none_blocked);
    }

    /// Lets blocked syncs, and later ones, go on.
    pub fn unblock_syncs(&self) {
        self.state().process.blocked_paths = None;
        self.0.blocking_changed.notify_all();
    }
}

/// Counts.
impl SimVfs {
    /// File calls so far, failed ones included.
    pub fn calls(&self) -> u64 {
        self.state().process.calls
    }

    /// Calls that an injected fault has failed.
    pub fn faults_hit(&self) -> u64 {
        self.state().process.faults_hit
    }

    /// Syncs that are blocked now.
    pub fn blocked_syncs(&self) -> usize {
        self.state().process.blocked_syncs
    }

    /// Open files and locks. A mapping needs no descriptor.
    pub fn open_descriptors(&self) -> usize {
        self.state().process.open.len()
    }

    /// The size of every file that has a name or is open.
    pub fn bytes_stored(&self) -> u64 {
        let state = self.state();
        state.host.disk.bytes_stored(&state.process.open)
    }

    /// Bytes read from files whose paths contain `text`. Mapping a file reads all of it.
    pub fn bytes_read(&self, text: &str) -> u64 {
        let state = self.state();
        let files = state.process.bytes_read.iter();
        files.filter(|(path, _)| path.to_string_lossy().contains(text)).map(|file| file.1).sum()
    }
}

/// Inspecting and damaging the disk from outside. These are not counted as calls and meet no
/// faults. A change is durable at once, with all of its file, and existing mappings do not see it.
impl SimVfs {
    /// The path of every file, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        self.state().host.disk.paths().map(PathBuf::from).collect()
    }

    /// The bytes of a file.
    pub fn contents(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let disk = &mut self.state().host.disk;
        let id = disk.find(path.as_ref()).map_err(|e| errors::io("open", path.as_ref(), e))?;
        Ok(disk.inode(id).contents().to_vec())
    }

    /// Replaces the bytes of a file, or makes it.
    pub fn set_contents(&self, path: impl AsRef<Path>, contents: impl Into<Vec<u8>>) {
        self.state().host.disk.overwrite(path.as_ref(), Some(contents.into()));
    }

    /// Inverts one bit, from 0 to 7, of the byte at `offset`.
    pub fn flip_bit(&self, path: impl AsRef<Path>, offset: u64, bit: u8) -> Result<()> {
        let mut contents = self.contents(&path)?;
        let byte = contents.get_mut(offset as usize);
        *byte.ok_or_else(|| crate::ends_early(path.as_ref(), offset, 1))? ^= 1 << (bit % 8);
        self.set_contents(path, contents);
        Ok(())
    }

    /// Cuts a file to at most `size` bytes.
    pub fn truncate(&self, path: impl AsRef<Path>, size: u64) -> Result<()> {
        let mut contents = self.contents(&path)?;
        contents.truncate(size as usize);
        self.set_contents(path, contents);
        Ok(())
    }

    /// Removes a file.
    pub fn delete(&self, path: impl AsRef<Path>) -> Result<()> {
        let disk = &mut self.state().host.disk;
        disk.find(path.as_ref()).map_err(|cause| errors::io("remove", path.as_ref(), cause))?;
        disk.overwrite(path.as_ref(), None);
        Ok(())
    }
}

impl fmt::Debug for SimVfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimVfs").finish_non_exhaustive()
    }
}
