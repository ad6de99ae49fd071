//! The operating system's files and clocks.

use std::any::Any;
use std::fs::{self, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use widerow_model::{Error, Result, Timestamp};

use crate::map::Overwriter;
use crate::{File, Vfs, already_locked, ends_early};

/// The operating system's files and clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsVfs;

impl Vfs for OsVfs {
    fn resolve(&self, path: &Path) -> Result<std::path::PathBuf> {
        std::path::absolute(path).map_err(failed("resolve", path))
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        let dir = self.resolve(dir)?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&dir).map_err(failed("create the directory", &dir))?;
        // A directory that exists may be left from a crash between making it and syncing its parent.
        for parent in dir.ancestors().skip(1).take(missing.max(1)) {
            match sync_dir(parent) {
                // A service often may enter the parent of its directory, but not read it.
                Err(cause) if missing == 0 && is_out_of_bounds(&cause) => {}
                outcome => outcome.map_err(failed("sync the directory", parent))?,
            }
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
        let names = fs::read_dir(dir).and_then(|entries| entries.map(name).collect());
        let mut names: Vec<String> = names.map_err(failed("list", dir))?;
        names.sort_unstable();
        Ok(names)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        let file = match fs::File::create_new(path) {
            // Truncating the old file instead would pull the pages from under its mappings.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                fs::remove_file(path).and_then(|()| fs::File::create_new(path))
            }
            outcome => outcome,
        };
        let file = file.map_err(failed("create", path))?;
        Ok(Box::new(OsFile { file, path: path.into(), is_writable: true, mapping: None }))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        let file = fs::File::open(path).map_err(failed("open", path))?;
        Ok(Box::new(OsFile { file, path: path.into(), is_writable: false, mapping: None }))
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        fs::hard_link(from, to)
            .map_err(|cause| Error::io(&format!("link to {}", to.display()), from, cause))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to)
            .map_err(|cause| Error::io(&format!("rename to {}", to.display()), from, cause))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path).map_err(failed("remove", path))
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        sync_dir(dir).map_err(failed("sync the directory", dir))
    }

    fn sync_dir_unless_read_only(&self, dir: &Path) -> Result<()> {
        match sync_dir(dir) {
            Err(cause) if has_nothing_to_sync(&cause) => Ok(()),
            outcome => outcome.map_err(failed("sync the directory", dir)),
        }
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        let file = fs::File::options().write(true).create(true).truncate(false).open(path);
        let file = file.map_err(failed("open", path))?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(OsLock(file))),
            Err(TryLockError::WouldBlock) => Err(already_locked(path)),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
        }
    }

    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn uptime(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn random(&self) -> u64 {
        // Each `RandomState` has its own key, seeded by the operating system.
        RandomState::new().hash_one(())
    }
}

struct OsFile {
    file: fs::File,
    path: PathBuf,
    is_writable: bool,
    mapping: Option<Mutex<Overwriter>>,
}

impl File for OsFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(failed("measure", &self.path))?.len())
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buf, offset).map_err(|cause| match cause.kind() {
            // The second is an offset that no file can reach.
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
                ends_early(&self.path, offset, buf.len())
            }
            _ => Error::io("read", &self.path, cause),
        })
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.file.write_all_at(data, offset).map_err(failed("write", &self.path))
    }

    fn overwrite(&self, offset: u64, data: &[u8]) -> Result<()> {
        let copied = self.mapping.as_ref().and_then(|mapping| mapping.lock().copy(offset, data));
        copied.map_or_else(|| self.write_at(offset, data), Ok)
    }

    fn map_for_overwrites(&mut self, max_bytes: usize) {
        self.mapping = Overwriter::new(&self.file, max_bytes).map(Mutex::new);
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_len(size).map_err(failed("resize", &self.path))
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, bytes: std::ops::Range<u64>) {
        crate::map::start_writeback(&self.file, bytes);
    }

    fn sync(&self) -> Result<()> {
        // `fdatasync`, or `F_FULLFSYNC` on Apple's systems.
        match self.file.sync_data() {
            Err(cause) if !self.is_writable && has_nothing_to_sync(&cause) => Ok(()),
            outcome => outcome.map_err(failed("sync", &self.path)),
        }
    }

    fn map(&self) -> Result<Bytes> {
        crate::map::map(&self.file, &self.path)
    }
}

struct OsLock(fs::File);

impl Drop for OsLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child shares the descriptor.
        let _ = self.0.unlock();
    }
}

fn sync_dir(dir: &Path) -> io::Result<()> {
    fs::File::open(dir)?.sync_all()
}

/// Whether a directory is unreadable, or on a file system that has nothing to sync.
fn is_out_of_bounds(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied || has_nothing_to_sync(cause)
}

fn has_nothing_to_sync(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::InvalidInput)
}

fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::io(action, path, cause)
}
