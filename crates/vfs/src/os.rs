//! The operating system's files.

use std::any::Any;
use std::fs::{self, TryLockError};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{self as at, AtFlags, Mode, OFlags};
use widerow_base::{Error, Result, errors};

use crate::dir_handle::DirHandle;
use crate::map::WriteMapping;
use crate::{File, Vfs, already_locked, ends_early, writable_map};

/// The operating system's files and clocks.
#[derive(Clone, Debug, Default)]
pub struct OsVfs {
    /// The directories that this view is bound to. Paths in them go through their descriptors.
    dirs: Vec<Arc<DirHandle>>,
}

/// A directory's descriptor and a path relative to it, as `openat` and its kin take them.
type At<'a> = (BorrowedFd<'a>, &'a Path);

impl OsVfs {
    fn handle_for(&self, path: &Path) -> Option<&DirHandle> {
        self.dirs.iter().rev().map(Arc::as_ref).find(|dir| dir.locate(path).is_some())
    }

    fn locate<'a>(&'a self, path: &'a Path) -> At<'a> {
        self.handle_for(path).and_then(|dir| dir.locate(path)).unwrap_or((at::CWD, path))
    }

    /// As [`Self::locate`], but fails if the directory's lock file is gone.
    fn locate_for_change<'a>(&'a self, path: &'a Path) -> Result<At<'a>> {
        self.handle_for(path).map_or(Ok(()), DirHandle::check_lock_is_in_place)?;
        Ok(self.locate(path))
    }
}

impl Vfs for OsVfs {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        std::path::absolute(path).map_err(failed("resolve", path))
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        let dir = self.resolve(dir)?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&dir).map_err(failed("create the directory", &dir))?;
        // Even an existing directory may be left from a crash before its parent was synced.
        for parent in dir.ancestors().skip(1).take(missing.max(1)) {
            match sync_dir((at::CWD, parent)) {
                // A service often may enter the parent of its directory, but not read it.
                Err(cause) if missing == 0 && cannot_be_synced(&cause) => {}
                outcome => outcome.map_err(failed("sync the directory", parent))?,
            }
        }
        Ok(())
    }

    fn bind_dir(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Vfs>> {
        let mut dirs = self.dirs.clone();
        dirs.push(DirHandle::open(dir).map_err(failed("open", dir))?.into());
        Ok(Arc::new(Self { dirs }))
    }

    fn check_dir_lock(&self, dir: &Path) -> Result<()> {
        self.handle_for(dir).map_or(Ok(()), DirHandle::check_lock)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        let disk = at::fstatvfs(open(self.locate(dir), OFlags::RDONLY).ok()?).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let read = || -> io::Result<Vec<String>> {
            let entries =
                at::Dir::new(open(self.locate(dir), OFlags::RDONLY | OFlags::DIRECTORY)?)?;
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        };
        let mut names = read().map_err(failed("list", dir))?;
        names.retain(|name| name != "." && name != "..");
        names.sort_unstable();
        Ok(names)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        let location = self.locate_for_change(path)?;
        let create_new = || open(location, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        let file = match create_new() {
            // Truncating the old file instead would pull the pages from under its mappings.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                unlink(location).and_then(|()| create_new())
            }
            outcome => outcome,
        };
        let file = file.map_err(failed("create", path))?;
        Ok(Box::new(OsFile { file, path: path.into(), is_writable: true, mapping: None }))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        let file = open(self.locate(path), OFlags::RDONLY).map_err(failed("open", path))?;
        Ok(Box::new(OsFile { file, path: path.into(), is_writable: false, mapping: None }))
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        let (old, new) = (self.locate(from), self.locate_for_change(to)?);
        at::linkat(old.0, old.1, new.0, new.1, AtFlags::empty())
            .map_err(|cause| errors::io(&format!("link to {}", to.display()), from, cause.into()))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let (old, new) = (self.locate(from), self.locate_for_change(to)?);
        at::renameat(old.0, old.1, new.0, new.1)
            .map_err(|cause| errors::io(&format!("rename to {}", to.display()), from, cause.into()))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        unlink(self.locate_for_change(path)?).map_err(failed("remove", path))
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        sync_dir(self.locate(dir)).map_err(failed("sync the directory", dir))
    }

    fn sync_dir_unless_read_only(&self, dir: &Path) -> Result<()> {
        match sync_dir(self.locate(dir)) {
            Err(cause) if has_nothing_to_sync(&cause) => Ok(()),
            outcome => outcome.map_err(failed("sync the directory", dir)),
        }
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        let location = self.locate(path);
        let file = open(location, OFlags::WRONLY | OFlags::CREATE).map_err(failed("open", path))?;
        let lock = match file.try_lock() {
            Ok(()) => OsLock(file),
            Err(TryLockError::WouldBlock) => return Err(already_locked(path)),
            Err(TryLockError::Error(cause)) => return Err(errors::io("lock", path, cause)),
        };
        if let Some(dir) = self.handle_for(path) {
            dir.record_lock(location.1, &lock.0).map_err(failed("lock", path))?;
        }
        Ok(Box::new(lock))
    }
}

struct OsFile {
    file: fs::File,
    path: PathBuf,
    is_writable: bool,
    mapping: Option<Mutex<WriteMapping>>,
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
            // `InvalidInput` means an offset that no file can reach.
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
                ends_early(&self.path, offset, buf.len())
            }
            _ => errors::io("read", &self.path, cause),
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
        self.mapping = WriteMapping::new(&self.file, max_bytes).map(Mutex::new);
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, bytes: std::ops::Range<u64>) {
        crate::map::start_writeback(&self.file, bytes);
    }

    fn sync(&self) -> Result<()> {
        // `fdatasync`, or `F_FULLFSYNC` on Apple's systems.
        match self.file.sync_data() {
            Err(cause) if !self.is_writable && has_nothing_to_sync(&cause) => Ok(()),
            Ok(()) if self.is_writable && is_unlinked(&self.file) => {
                Err(errors::io("sync", &self.path, io::Error::other("the file has been removed")))
            }
            outcome => outcome.map_err(failed("sync", &self.path)),
        }
    }

    fn map(&self) -> Result<Bytes> {
        if self.is_writable {
            return Err(writable_map(&self.path));
        }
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

fn open((dir, path): At<'_>, flags: OFlags) -> io::Result<fs::File> {
    let open = || at::openat(dir, path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    Ok(rustix::io::retry_on_intr(open)?.into())
}

/// Whether the file has been removed. This asks only for the link count: once a file's times have
/// been read, Linux gives the next write a fine-grained time, and the next sync may then have to
/// write the inode too. That halves the rate of commits.
#[cfg(target_os = "linux")]
fn is_unlinked(file: &fs::File) -> bool {
    let links = at::StatxFlags::NLINK;
    at::statx(file, "", AtFlags::EMPTY_PATH, links)
        .is_ok_and(|found| found.stx_mask & links.bits() != 0 && found.stx_nlink == 0)
}

#[cfg(not(target_os = "linux"))]
fn is_unlinked(file: &fs::File) -> bool {
    at::fstat(file).is_ok_and(|found| found.st_nlink == 0)
}

fn unlink((dir, path): At<'_>) -> io::Result<()> {
    Ok(at::unlinkat(dir, path, AtFlags::empty())?)
}

fn sync_dir(dir: At<'_>) -> io::Result<()> {
    open(dir, OFlags::RDONLY)?.sync_all()
}

/// Whether a directory is unreadable, or on a file system that has nothing to sync.
fn cannot_be_synced(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied || has_nothing_to_sync(cause)
}

fn has_nothing_to_sync(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::InvalidInput)
}

fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| errors::io(action, path, cause)
}
