//! The simulation's implementation of [`Vfs`] and [`File`].

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widerow_base::{Error, Result, Timestamp, errors};

use super::SimVfs;
use super::disk::InodeId;
use super::fault::{Call, Failure};
use super::state::{Host, State};
use crate::{File, Vfs, already_locked, ends_early, not_writable, writable_map};

impl SimVfs {
    /// Counts a call, and runs `body` unless a fault hits it.
    fn call<T>(
        &self,
        call: Call,
        path: &Path,
        body: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> Result<T> {
        let mut state = self.state();
        state.begin_call(call, path).map_err(|failure| failed(call, path, failure))?;
        body(&mut state).map_err(|cause| failed(call, path, cause))
    }

    fn descriptor(&self, state: &mut State, id: InodeId, path: &Path, mode: Mode) -> SimFile {
        state.process.open.push(id);
        SimFile { vfs: self.clone(), id, path: path.into(), mode, is_mapped: false }
    }
}

impl Vfs for SimVfs {
    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.call(Call::CreateDir, dir, |state| state.host.disk.create_dir(dir))
    }

    /// Simulated directories are never renamed, so there is nothing to bind to.
    fn bind_dir(self: Arc<Self>, _: &Path) -> Result<Arc<dyn Vfs>> {
        Ok(self)
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        let capacity = self.state().host.capacity_bytes;
        Some(capacity.map_or(u64::MAX, |bytes| bytes.saturating_sub(self.bytes_stored())))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.call(Call::List, dir, |state| state.host.disk.list(dir))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        self.call(Call::Create, path, |state| {
            let id = state.host.disk.create(path)?;
            Ok(Box::new(self.descriptor(state, id, path, Mode::Write)) as _)
        })
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        self.call(Call::Open, path, |state| {
            let id = state.host.disk.find(path)?;
            Ok(Box::new(self.descriptor(state, id, path, Mode::Read)) as _)
        })
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Call::Link, from, |state| state.host.disk.link(from, to))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Call::Rename, from, |state| state.host.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.call(Call::Remove, path, |state| state.host.disk.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.call(Call::SyncDir, dir, |State { host, process }| {
            host.disk.sync_dir(dir)?;
            host.disk.collect_garbage(&process.open);
            Ok(())
        })
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        let lock = self.call(Call::Lock, path, |state| {
            let disk = &mut state.host.disk;
            let id = disk.find(path).or_else(|_| disk.create(path))?;
            if state.process.locked.contains(&id) {
                return Ok(None);
            }
            state.process.locked.push(id);
            Ok(Some(self.descriptor(state, id, path, Mode::Lock)))
        })?;
        Ok(Box::new(lock.ok_or_else(|| already_locked(path))?))
    }

    fn now(&self) -> Timestamp {
        self.state().host.now
    }

    fn uptime(&self) -> Duration {
        self.state().host.uptime
    }

    fn boot_id(&self) -> u64 {
        self.state().host.boot_id
    }

    fn random(&self) -> u64 {
        self.state().host.rng.u64(..)
    }
}

#[derive(PartialEq)]
enum Mode {
    Read,
    Write,
    Lock,
}

struct SimFile {
    vfs: SimVfs,
    id: InodeId,
    path: PathBuf,
    mode: Mode,
    is_mapped: bool,
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        let size = |state: &mut State| Ok(state.host.disk.inode(self.id).size() as u64);
        self.vfs.call(Call::Size, &self.path, size)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()> {
        let found = self.vfs.call(Call::Read, &self.path, |state| {
            state.count_read(&self.path, buf.len());
            let rest = state.host.disk.inode(self.id).contents().get(offset as usize..);
            let found = rest.unwrap_or_default().get(..buf.len());
            Ok(found.map(|found| buf.copy_from_slice(found)))
        })?;
        found.ok_or_else(|| ends_early(&self.path, offset, buf.len()))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.mode != Mode::Write {
            return Err(not_writable(&self.path));
        }
        let mut state = self.vfs.state();
        let was_stopped = state.process.stopped;
        let injected = state.begin_call(Call::Write, &self.path);
        let fitting = state.max_size_of(self.id).saturating_sub(offset) as usize;
        let (landed, outcome) = match injected {
            Ok(()) if fitting >= data.len() => (data.len(), Ok(())),
            Ok(()) => (fitting, Err(Failure::NoSpace)),
            Err(_) if was_stopped || data.is_empty() => (0, injected),
            Err(_) => (state.host.rng.usize(..data.len()).min(fitting), injected),
        };
        state.host.disk.inode(self.id).write(offset as usize, &data[..landed]);
        outcome.map_err(|failure| failed(Call::Write, &self.path, failure))
    }

    fn overwrite(&self, offset: u64, data: &[u8]) -> Result<()> {
        let size = self.vfs.state().host.disk.inode(self.id).size();
        assert!(offset as usize + data.len() <= size, "SIGBUS: an overwrite passes the file's end");
        let was_stopped = self.vfs.is_stopped();
        let written = self.write_at(offset, data);
        let state = &mut *self.vfs.state();
        if self.is_mapped && state.process.stopped && !was_stopped && written.is_err() {
            // The process died during a copy into the mapping, which need not run from front to
            // back, so any piece may have landed. Never land all of `data`: a kill at the next call covers that case.
            let Host { disk, rng, .. } = &mut state.host;
            let (inode, start) = (disk.inode(self.id), rng.usize(..=data.len()));
            let piece = start..rng.usize(start..=data.len());
            let mut landed = inode.contents()[offset as usize..][..data.len()].to_vec();
            landed[piece.clone()].copy_from_slice(&data[piece]);
            if landed != data {
                inode.write(offset as usize, &landed);
            }
        }
        written
    }

    fn map_for_overwrites(&mut self, _: usize) {
        self.is_mapped = true;
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.vfs.state();
        // A sync promises nothing about what is written while it runs.
        let version = state.host.disk.inode(self.id).version();
        if state.blocks_sync_of(&self.path) {
            let changed = &self.vfs.0.blocking_changed;
            state.process.blocked_syncs += 1;
            changed.notify_all();
            changed.wait_while(&mut state, |state| state.blocks_sync_of(&self.path));
            state.process.blocked_syncs -= 1;
        }
        let injected = state.begin_call(Call::Sync, &self.path);
        let host = &mut state.host;
        let inode = host.disk.inode(self.id);
        match injected {
            Ok(()) => inode.sync(version),
            Err(Failure::Stopped) => {}
            Err(Failure::LostPages) => inode.lose_dirty_pages(),
            Err(_) if host.rng.bool() => inode.lose_some_dirty_pages(&mut host.rng),
            Err(_) => {}
        }
        injected.map_err(|failure| failed(Call::Sync, &self.path, failure))
    }

    fn map(&self) -> Result<Bytes> {
        if self.mode == Mode::Write {
            return Err(writable_map(&self.path));
        }
        self.vfs.call(Call::Map, &self.path, |state| {
            let contents = Bytes::copy_from_slice(state.host.disk.inode(self.id).contents());
            state.count_read(&self.path, contents.len());
            Ok(contents)
        })
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let process = &mut self.vfs.state().process;
        if let Some(index) = process.open.iter().position(|id| *id == self.id) {
            process.open.swap_remove(index);
        }
        if self.mode == Mode::Lock {
            process.locked.retain(|id| *id != self.id);
        }
    }
}

fn failed(call: Call, path: &Path, cause: impl Into<io::Error>) -> Error {
    errors::io(call.action(), path, cause.into())
}
