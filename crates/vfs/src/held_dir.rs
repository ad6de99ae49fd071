//! A directory that is reached through its descriptor, so that renaming it misleads nobody.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, statat};
use widerow_model::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(crate) struct HeldDir {
    /// The name that it had when it was opened.
    pub path: PathBuf,
    dir: fs::File,
    /// The name and the inode of the file that is locked in it. While that file is open, no other
    /// can have its inode.
    lock: OnceLock<(PathBuf, u64)>,
}

impl HeldDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), dir: fs::File::open(path)?, lock: OnceLock::new() })
    }

    /// The descriptor and the name by which to reach `path`, if that is this directory or is in it.
    pub fn locate<'a>(&'a self, path: &'a Path) -> Option<(BorrowedFd<'a>, &'a Path)> {
        let name = match path.parent() {
            _ if path == self.path => ".".as_ref(),
            Some(parent) if parent == self.path => path.file_name()?,
            _ => return None,
        };
        Some((self.dir.as_fd(), name.as_ref()))
    }

    pub fn note_lock(&self, name: &Path, file: &fs::File) -> io::Result<()> {
        let inode = file.metadata()?.ino();
        self.lock.get_or_init(|| (name.into(), inode));
        Ok(())
    }

    /// See [`Vfs::check_held`](crate::Vfs::check_held).
    pub fn check_lock(&self) -> Result<()> {
        let Some((name, inode)) = self.lock.get() else { return Ok(()) };
        match statat(&self.dir, name, AtFlags::empty()) {
            Ok(found) if found.st_ino == *inode => Ok(()),
            Ok(_) | Err(rustix::io::Errno::NOENT) => {
                let problem = "the directory, or its lock, was removed while the database was \
                               open, so nothing more can be written to it";
                Err(Error::in_file(ErrorKind::Corrupt, &self.path, problem))
            }
            Err(cause) => Err(Error::io("find", &self.path.join(name), cause.into())),
        }
    }
}
