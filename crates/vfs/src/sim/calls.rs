//! The file calls of the simulation.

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
use super::machine::{Host, Machine};
use crate::{File, Vfs, already_locked, ends_early};

impl SimVfs {
    /// Makes a call that changes nothing if a fault hits it.
    fn call<T>(
        &self,
        call: Call,
        path: &Path,
        body: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        let mut machine = self.machine();
        machine.admit(call, path).map_err(|failure| failed(call, path, failure))?;
        body(&mut machine).map_err(|cause| failed(call, path, cause))
    }

    fn descriptor(&self, machine: &mut Machine, id: InodeId, path: &Path, mode: Mode) -> SimFile {
        machine.process.open.push(id);
        SimFile { vfs: self.clone(), id, path: path.into(), mode, is_mapped: false }
    }
}

impl Vfs for SimVfs {
    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.call(Call::CreateDir, dir, |machine| machine.host.disk.create_dir(dir))
    }

    /// No directory is ever moved here.
    fn hold(self: Arc<Self>, _: &Path) -> Result<Arc<dyn Vfs>> {
        Ok(self)
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        let capacity = self.machine().host.capacity_bytes;
        Some(capacity.map_or(u64::MAX, |bytes| bytes.saturating_sub(self.bytes_stored())))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.call(Call::List, dir, |machine| machine.host.disk.list(dir))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        self.call(Call::Create, path, |machine| {
            let id = machine.host.disk.create(path)?;
            Ok(Box::new(self.descriptor(machine, id, path, Mode::Write)) as _)
        })
    }

    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        self.call(Call::Open, path, |machine| {
            let id = machine.host.disk.find(path)?;
            Ok(Box::new(self.descriptor(machine, id, path, Mode::Read)) as _)
        })
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Call::Link, from, |machine| machine.host.disk.link(from, to))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Call::Rename, from, |machine| machine.host.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.call(Call::Remove, path, |machine| machine.host.disk.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.call(Call::SyncDir, dir, |Machine { host, process }| {
            host.disk.sync_dir(dir)?;
            host.disk.collect_garbage(&process.open);
            Ok(())
        })
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Any + Send + Sync>> {
        let lock = self.call(Call::Lock, path, |machine| {
            let disk = &mut machine.host.disk;
            let id = disk.find(path).or_else(|_| disk.create(path))?;
            if machine.process.locked.contains(&id) {
                return Ok(None);
            }
            machine.process.locked.push(id);
            Ok(Some(self.descriptor(machine, id, path, Mode::Lock)))
        })?;
        Ok(Box::new(lock.ok_or_else(|| already_locked(path))?))
    }

    fn now(&self) -> Timestamp {
        self.machine().host.now
    }

    fn uptime(&self) -> Duration {
        self.machine().host.uptime
    }

    fn boot_id(&self) -> u64 {
        self.machine().host.boot_id
    }

    fn random(&self) -> u64 {
        self.machine().host.rng.u64(..)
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

impl SimFile {
    fn require_writable(&self, call: Call) -> Result<()> {
        match self.mode {
            Mode::Write => Ok(()),
            _ => Err(failed(call, &self.path, io::Error::other("opened for reading only"))),
        }
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        let size = |machine: &mut Machine| Ok(machine.host.disk.inode(self.id).size() as u64);
        self.vfs.call(Call::Size, &self.path, size)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> Result<()> {
        let found = self.vfs.call(Call::Read, &self.path, |machine| {
            machine.count_read(&self.path, buf.len());
            let rest = machine.host.disk.inode(self.id).contents().get(offset as usize..);
            let found = rest.unwrap_or_default().get(..buf.len());
            Ok(found.map(|found| buf.copy_from_slice(found)))
        })?;
        found.ok_or_else(|| ends_early(&self.path, offset, buf.len()))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.require_writable(Call::Write)?;
        let mut machine = self.vfs.machine();
        let was_stopped = machine.process.stopped;
        let admitted = machine.admit(Call::Write, &self.path);
        let fitting = machine.room_for(self.id).saturating_sub(offset) as usize;
        let (landed, outcome) = match admitted {
            Ok(()) if fitting >= data.len() => (data.len(), Ok(())),
            Ok(()) => (fitting, Err(Failure::NoSpace)),
            Err(_) if was_stopped || data.is_empty() => (0, admitted),
            Err(_) => (machine.host.rng.usize(..data.len()).min(fitting), admitted),
        };
        machine.host.disk.inode(self.id).write(offset as usize, &data[..landed]);
        outcome.map_err(|failure| failed(Call::Write, &self.path, failure))
    }

    fn overwrite(&self, offset: u64, data: &[u8]) -> Result<()> {
        let size = self.vfs.machine().host.disk.inode(self.id).size();
        assert!(offset as usize + data.len() <= size, "SIGBUS: an overwrite passes the file's end");
        let was_stopped = self.vfs.is_stopped();
        let written = self.write_at(offset, data);
        let machine = &mut *self.vfs.machine();
        if self.is_mapped && machine.process.stopped && !was_stopped && written.is_err() {
            // A copy need not run from front to back. A whole one is a stop at the next call.
            let Host { disk, rng, .. } = &mut machine.host;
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

    fn set_size(&self, size: u64) -> Result<()> {
        self.require_writable(Call::SetSize)?;
        self.vfs.call(Call::SetSize, &self.path, |machine| {
            if size > machine.room_for(self.id) {
                return Err(Failure::NoSpace.into());
            }
            machine.host.disk.inode(self.id).resize(size as usize);
            Ok(())
        })
    }

    fn sync(&self) -> Result<()> {
        let mut machine = self.vfs.machine();
        // A sync promises nothing about what is written while it runs.
        let version = machine.host.disk.inode(self.id).version();
        if machine.holds_sync_of(&self.path) {
            let changed = &self.vfs.0.hold_changed;
            machine.process.held_syncs += 1;
            changed.notify_all();
            changed.wait_while(&mut machine, |machine| machine.holds_sync_of(&self.path));
            machine.process.held_syncs -= 1;
        }
        let admitted = machine.admit(Call::Sync, &self.path);
        let host = &mut machine.host;
        let inode = host.disk.inode(self.id);
        match admitted {
            Ok(()) => inode.sync(version),
            Err(Failure::Stopped) => {}
            Err(Failure::LostPages) => inode.lose_dirty_pages(),
            Err(_) if host.rng.bool() => inode.lose_some_dirty_pages(&mut host.rng),
            Err(_) => {}
        }
        admitted.map_err(|failure| failed(Call::Sync, &self.path, failure))
    }

    fn map(&self) -> Result<Bytes> {
        self.vfs.call(Call::Map, &self.path, |machine| {
            let contents = machine.host.disk.inode(self.id).contents().clone();
            machine.count_read(&self.path, contents.len());
            Ok(Bytes::from_owner(Mapping(contents)))
        })
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let process = &mut self.vfs.machine().process;
        if let Some(index) = process.open.iter().position(|id| *id == self.id) {
            process.open.swap_remove(index);
        }
        if self.mode == Mode::Lock {
            process.locked.retain(|id| *id != self.id);
        }
    }
}

struct Mapping(Arc<Vec<u8>>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn failed(call: Call, path: &Path, cause: impl Into<io::Error>) -> Error {
    errors::io(call.action(), path, cause.into())
}
