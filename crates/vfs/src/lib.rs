//! The interface through which widerow reaches files, clocks and randomness.
//!
//! [`OsVfs`] is the real file system, [`MemoryVfs`] keeps files in memory, and `sim::SimVfs`
//! simulates a disk that crashes and fails. [`read_only`] and [`with_clock`] wrap any of them.
//!
//! Nothing is durable until it is synced: a file's bytes and size by [`File::sync`], and its name
//! by [`Vfs::sync_dir`]. Every error names its file.

#[cfg(not(unix))]
compile_error!("widerow runs on Unix systems, such as Linux and macOS");

mod dir_handle;
mod manual_clock;
mod map;
mod memory;
mod os;
mod overlay;
#[cfg(feature = "sim")]
pub mod sim;

use std::any::Any;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustix::time::{ClockId, clock_gettime};
use widerow_base::{Error, ErrorKind, Result, Timestamp, errors};

pub use manual_clock::ManualClock;
pub use map::will_need;
pub use memory::MemoryVfs;
pub use os::OsVfs;
pub use overlay::{read_only, with_clock};

/// Linux's boot clock counts time spent suspended, so waking up does not look like a leap of the
/// system clock. It is read without the C library, where tools that fake the time would move it.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::Monotonic;

/// A file system, with the clocks and the randomness that go with it. Those are the operating
/// system's, unless an implementation replaces them.
pub trait Vfs: Send + Sync + Debug + 'static {
    /// Makes `path` absolute, on a file system that has a working directory.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.into())
    }

    /// Makes `dir` and its parents, durably. It may exist already.
    fn create_dir(&self, dir: &Path) -> Result<()>;

    /// Opens `dir`, and returns a view of this file system that is bound to it. In that view `dir`
    /// and the files in it stay the same if the directory is renamed or another takes its name.
    fn bind_dir(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>>;

    /// Fails if this view is [bound](Self::bind_dir) to `dir` and the file [locked](Self::lock) in it
    /// has been removed. The directory is then gone, or another process may own it, so every change
    /// to it fails in the same way.
    fn check_dir_lock(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// The room left on the disk of `dir`, or `None` if there is no disk to fill.
    fn free_bytes(&self, dir: &Path) -> Option<u64>;

    /// The names in `dir`, sorted.
    fn list(&self, dir: &Path) -> Result<Vec<String>>;

    /// Makes a new, empty file for reading and writing. Open handles and mappings of an earlier
    /// file of that name keep the old bytes.
    fn create(&self, path: &Path) -> Result<Box<dyn File>>;

    /// Opens a file for reading.
    fn open(&self, path: &Path) -> Result<Box<dyn File>>;

    /// Makes a hard link to a finished file. Fails if `to` exists or is on another file system.
    fn link(&self, from: &Path, to: &Path) -> Result<()>;

    /// Atomically moves a file, replacing any at `to`.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Removes a file's name. Open handles and mappings stay usable.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Makes every earlier creation, renaming and removal in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> Result<()>;

    /// As [`Self::sync_dir`], for a reader: a file system that cannot be written is no error.
    fn sync_dir_unless_read_only(&self, dir: &Path) -> Result<()> {
        self.sync_dir(dir)
    }

    /// Locks `path`, creating it if need be, until the result is dropped. Fails with
    /// [`ErrorKind::Locked`] if this process or another holds the lock.
    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>>;

    /// The system clock, which may step either way.
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    /// A clock that never steps. Only differences mean anything.
    fn uptime(&self) -> Duration {
        clock_gettime(UPTIME).try_into().unwrap_or_default()
    }

    /// Identifies the boot. Two processes' uptimes can be compared only if they have the same one.
    fn boot_id(&self) -> u64 {
        static ID: OnceLock<u64> = OnceLock::new();
        *ID.get_or_init(|| kernel_boot_id().unwrap_or_else(|| self.random()))
    }

    /// A random number, not fit for cryptography.
    fn random(&self) -> u64 {
        // Each `RandomState` has its own key, seeded by the operating system.
        RandomState::new().hash_one(())
    }

    /// The whole of a file.
    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let file = self.open(path)?;
        let size = usize::try_from(file.size()?).unwrap_or(usize::MAX);
        let mut contents = Vec::new();
        contents.try_reserve_exact(size).map_err(|_| {
            errors::in_file(ErrorKind::Io, path, format_args!("no memory to read {size} bytes"))
        })?;
        contents.resize(size, 0);
        file.read_at(0, &mut contents)?;
        Ok(contents)
    }
}

/// An open file. It has no cursor, so threads can share it.
pub trait File: Send + Sync {
    /// The name under which the file was opened.
    fn path(&self) -> &Path;

    /// The size in bytes.
    fn size(&self) -> Result<u64>;

    /// Fills `buf`. Reading past the end is [`ErrorKind::Corrupt`], since callers know what should
    /// be there.
    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()>;

    /// Writes all of `data`. After an error, a strict prefix of it may have landed.
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// As [`Self::write_at`], over bytes that have been written before. After
    /// [`Self::map_for_overwrites`] it may be a copy into the mapping. A kill can then leave any
    /// part of `data`, and writing past the end of the file raises SIGBUS.
    fn overwrite(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.write_at(offset, data)
    }

    /// Maps the first `max_bytes`, so that [`Self::overwrite`] needs no system call there. Does
    /// nothing on a file system where an overwrite may need new space.
    fn map_for_overwrites(&mut self, _max_bytes: usize) {}

    /// Starts writing these bytes to the disk, so that a later sync waits less. Only a hint.
    fn start_writeback(&self, _bytes: Range<u64>) {}

    /// Makes the bytes and the size durable. After an error the unsynced bytes may be lost for
    /// good, even though reads return them and later syncs succeed. On a real disk, it fails if the
    /// file is writable and has been removed.
    fn sync(&self) -> Result<()>;

    /// Maps a finished file, which nobody may write again. The bytes outlive this handle.
    ///
    /// A handle from [`Vfs::create`] is refused with [`ErrorKind::InvalidInput`], because a write
    /// through it would change bytes that are shared as immutable.
    fn map(&self) -> Result<Bytes>;
}

fn kernel_boot_id() -> Option<u64> {
    let uuid = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u64::from_str_radix(uuid.replace('-', "").get(..16)?, 16).ok()
}

fn ends_early(path: &Path, offset: u64, bytes: usize) -> Error {
    errors::corrupt(path, offset, format_args!("the file ends within the next {bytes} bytes"))
}

fn not_writable(path: &Path) -> Error {
    errors::io("write", path, std::io::Error::other("opened for reading only"))
}

fn writable_map(path: &Path) -> Error {
    errors::in_file(ErrorKind::InvalidInput, path, "cannot map a file that is open for writing")
}

fn already_locked(path: &Path) -> Error {
    errors::in_file(ErrorKind::Locked, path, "locked by another handle, in this process or another")
}
