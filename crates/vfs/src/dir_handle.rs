//! An open directory. Its files are reached through its descriptor, so a rename does not affect
//! them.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use rustix::fs::{AtFlags, fstat, statat};
use widerow_base::{ErrorKind, Result, errors};

#[derive(Debug)]
pub(crate) struct DirHandle {
    /// The name that it had when it was opened.
    path: PathBuf,
    dir: fs::File,
    /// The name and a descriptor of the lock file, once it has been locked.
    lock: OnceLock<(PathBuf, fs::File)>,
}

impl DirHandle {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), dir: fs::File::open(path)?, lock: OnceLock::new() })
    }

    /// The descriptor and the name by which to reach `path`, if that is this directory or is in it.
    pub fn locate<'a>(&'a self, path: &'a Path) -> Option<(BorrowedFd<'a>, &'a Path)> {
        let name = match path == self.path {
            true => ".".as_ref(),
            false => path.file_name().filter(|_| path.parent() == Some(&self.path))?,
        };
        Some((self.dir.as_fd(), name.as_ref()))
    }

    pub fn record_lock(&self, name: &Path, file: &fs::File) -> io::Result<()> {
        let file = file.try_clone()?;
        self.lock.get_or_init(|| (name.into(), file));
        Ok(())
    }

    /// Fails if the lock file has been removed. It looks up no name, so it is quick enough for
    /// commits.
    pub fn check_lock(&self) -> Result<()> {
        let Some((name, file)) = self.lock.get() else { return Ok(()) };
        self.check_is_ours(name, fstat(file).map(|locked| locked.st_nlink > 0))
    }

    /// As [`Self::check_lock`], but also fails if the lock file has been renamed or replaced.
    pub fn check_lock_is_in_place(&self) -> Result<()> {
        let Some((name, file)) = self.lock.get() else { return Ok(()) };
        let found = statat(&self.dir, name, AtFlags::empty());
        self.check_is_ours(name, found.and_then(|found| Ok(found.st_ino == fstat(file)?.st_ino)))
    }

    fn check_is_ours(&self, name: &Path, is_ours: rustix::io::Result<bool>) -> Result<()> {
        match is_ours {
            Ok(true) => Ok(()),
            Ok(false) | Err(rustix::io::Errno::NOENT) => {
                let problem = "the directory, or its lock, was removed while the database was \
                               open, so nothing more can be written to it";
                Err(errors::in_file(ErrorKind::Corrupt, &self.path, problem))
            }
            Err(cause) => Err(errors::io("find", &self.path.join(name), cause.into())),
        }
    }
}
