//! The one door to files and the clock: the real ones, and a simulated disk.
//!
//! Nothing is durable until it is synced: a file's bytes and size by [`File::sync`], and its name
//! by [`Vfs::sync_dir`]. Every error names its file.

#[cfg(not(unix))]
compile_error!("widerow runs on Unix systems, such as Linux and macOS");

mod held_dir;
mod manual_clock;
mod map;
mod memory;
mod os;
mod read_only;
#[cfg(feature = "sim")]
pub mod sim;

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widerow_base::{Error, ErrorKind, Result, Timestamp, errors};

pub use manual_clock::{ManualClock, WithClock};
pub use memory::MemoryVfs;
pub use os::OsVfs;
pub use read_only::ReadOnly;

/// A file system, with the clocks and the randomness that go with it.
pub trait Vfs: Send + Sync + Debug + 'static {
    /// A form of `path` that does not depend on the working directory, where there is one.
    fn resolve(&self, path: &Path) -> Result<std::path::PathBuf> {
        Ok(path.into())
    }

    /// Makes `dir` and its parents, durably. It may exist already.
    fn create_dir(&self, dir: &Path) -> Result<()>;

    /// This file system, on which `dir` and the files in it mean the directory that has that name
    /// now, wherever it is moved and whatever takes its place.
    fn hold(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>>;

    /// Fails if `dir` is held, and the file [locked](Self::lock) in it has been removed. The
    /// directory is then gone or another's, and every change in it fails in the same way.
    fn check_held(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// The room left on the disk of `dir`, or `None` if there is no disk to fill.
    fn free_bytes(&self, dir: &Path) -> Option<u64>;

    /// The names in `dir`, sorted.
    fn list(&self, dir: &Path) -> Result<Vec<String>>;

    /// Makes a new, empty file for reading and writing. Whoever still has an earlier file of that
    /// name open or mapped keeps its bytes.
    fn create(&self, path: &Path) -> Result<Box<dyn File>>;

    /// Opens a file for reading.
    fn open(&self, path: &Path) -> Result<Box<dyn File>>;

    /// Gives a finished file a second name, where there is none. Fails across file systems.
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
    fn now(&self) -> Timestamp;

    /// A clock that never steps. Only differences mean anything.
    fn uptime(&self) -> Duration;

    /// A number that two processes share only if their uptimes can be compared.
    fn boot_id(&self) -> u64;

    /// A random number, not fit for cryptography.
    fn random(&self) -> u64;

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

    /// Fills `buf`. Reading past the end is damage, since callers know what should be there.
    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()>;

    /// Writes all of `data`. After an error, a strict prefix of it may have landed.
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// As [`Self::write_at`], over bytes that have been written before. After
    /// [`Self::map_for_overwrites`] it may be a plain copy, of which a kill can leave any part,
    /// and which raises SIGBUS past the end of the file.
    fn overwrite(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// Spares overwrites in the first `max_bytes` their system call, if a full disk cannot fail them.
    fn map_for_overwrites(&mut self, max_bytes: usize);

    /// Cuts the file short, or extends it with zeros.
    fn set_size(&self, size: u64) -> Result<()>;

    /// Has the disk start on these bytes, so that a later sync waits less. It promises nothing.
    fn start_writeback(&self, _bytes: Range<u64>) {}

    /// Makes the bytes and the size durable. After an error the unsynced bytes may be lost for
    /// good, even though reads return them and later syncs succeed. A file that was made here and
    /// has lost its name cannot be made durable.
    fn sync(&self) -> Result<()>;

    /// Maps a finished file, which nobody may write again. The bytes outlive this handle.
    fn map(&self) -> Result<Bytes>;
}

fn ends_early(path: &Path, offset: u64, bytes: usize) -> Error {
    errors::corrupt(path, offset, format_args!("the file ends within the next {bytes} bytes"))
}

fn already_locked(path: &Path) -> Error {
    errors::in_file(ErrorKind::Locked, path, "locked by another handle, in this process or another")
}
