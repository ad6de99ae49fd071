//! Files that live in memory, under the operating system's clocks.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use widerow_base::{Error, Result, errors};

use crate::{File, Vfs, ends_early, not_writable, writable_map};

type Contents = Arc<RwLock<Vec<u8>>>;

/// The files of one in-memory database. Every directory exists, and locks always succeed.
#[derive(Default)]
pub struct MemoryVfs {
    files: Mutex<BTreeMap<PathBuf, Contents>>,
}

fn missing(path: &Path) -> Error {
    errors::io("find", path, io::ErrorKind::NotFound.into())
}

impl MemoryVfs {
    fn find(&self, path: &Path) -> Result<Contents> {
        self.files.lock().get(path).cloned().ok_or_else(|| missing(path))
    }
}

impl Vfs for MemoryVfs {
    fn create_dir(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn bind_dir(self: Arc<Self>, _: &Path) -> Result<Arc<dyn Vfs>> {
        Ok(self)
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        None
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let files = self.files.lock();
        let names = files.keys().filter_map(|path| path.strip_prefix(dir).ok());
        Ok(names.map(|name| name.display().to_string()).collect())
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        let contents = Contents::default();
        self.files.lock().insert(path.into(), contents.clone());
        Ok(Box::new(MemoryFile { path: path.into(), contents, is_writable: true }))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        let contents = self.find(path)?;
        Ok(Box::new(MemoryFile { path: path.into(), contents, is_writable: false }))
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.find(from).map(|contents| drop(self.files.lock().insert(to.into(), contents)))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.link(from, to).and_then(|()| self.remove(from))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.files.lock().remove(path).map(drop).ok_or_else(|| missing(path))
    }

    fn sync_dir(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }
}

impl std::fmt::Debug for MemoryVfs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryVfs").finish_non_exhaustive()
    }
}

struct MemoryFile {
    path: PathBuf,
    contents: Contents,
    is_writable: bool,
}

impl File for MemoryFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(self.contents.read().len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()> {
        let contents = self.contents.read();
        let found = contents.get(offset as usize..).and_then(|rest| rest.get(..buf.len()));
        buf.copy_from_slice(found.ok_or_else(|| ends_early(&self.path, offset, buf.len()))?);
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        if !self.is_writable {
            return Err(not_writable(&self.path));
        }
        let (mut contents, end) = (self.contents.write(), offset as usize + data.len());
        if contents.len() < end {
            contents.resize(end, 0);
        }
        contents[offset as usize..end].copy_from_slice(data);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn map(&self) -> Result<Bytes> {
        if self.is_writable {
            return Err(writable_map(&self.path));
        }
        Ok(Bytes::copy_from_slice(&self.contents.read()))
    }
}
