//! Disk space that is set aside, so that deletes can still free a full disk.
//!
//! Freeing space takes some: for a manifest, a log record, or a file without its dead cells. When
//! such a write finds the disk full, a reserve file is removed and the write is tried again. Commits
//! that add cells are then refused until the reserve is restored, so they never use up its room.
//!
//! A data file is freed only as a whole, once its live cells are in another. So on a disk that is low
//! on space, flushes and files are kept small, and the reserve is made large enough for them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::{Mutex, RwLock};
use widerow_compaction::Tuning;
use widerow_model::errors;
use widerow_vfs::Vfs;

use super::directory::{MANIFEST_RESERVE, RESERVE};
use crate::{Error, ErrorKind, Options, Result};

/// A disk is low on space if fewer than this many full memtables would fit.
const LOW_SPACE_FLUSHES: u64 = 8;
/// A flush or a file may then take one part in this many of all the room that the database has.
const LOW_SPACE_PARTS: u64 = 16;
const CHUNK_BYTES: u64 = 1 << 20;

/// Two files: the main reserve, and a small one for manifests alone.
pub(crate) struct DiskReserve {
    vfs: Arc<dyn Vfs>,
    dir: PathBuf,
    /// The sizes for a disk with plenty of space.
    tuning: Tuning,
    is_enabled: bool,
    /// The size of the main file. This lock is taken after any other.
    held_bytes: Mutex<u64>,
    /// How much of the main file has been spent and not restored. It is changed under that lock.
    spent_bytes: AtomicU64,
    /// Held, shared, by work that may be using the spent room. That is not taken back meanwhile.
    in_use: RwLock<()>,
    /// The limit on flushes and files while the disk is low on space, or else 0.
    max_file_bytes: AtomicUsize,
}

impl DiskReserve {
    pub(super) fn new(vfs: Arc<dyn Vfs>, dir: PathBuf, options: &Options) -> Self {
        let tuning = options.tuning;
        let is_enabled = tuning.reserve_bytes > 0 && !options.is_in_memory;
        let (held_bytes, spent_bytes, in_use, max_file_bytes) = Default::default();
        Self { vfs, dir, tuning, is_enabled, held_bytes, spent_bytes, in_use, max_file_bytes }
    }

    /// The sizes of memtables and files that suit the space which is left.
    #[inline]
    pub fn tuning(&self) -> Tuning {
        match self.max_file_bytes.load(Relaxed) {
            0 => self.tuning,
            limit => Tuning {
                memtable_bytes: self.tuning.memtable_bytes.min(limit),
                file_bytes: self.tuning.file_bytes.min(limit),
                ..self.tuning
            },
        }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.spent_bytes.load(Relaxed) > 0
    }

    /// Runs `work`. If it finds the disk full, spends the reserve and runs it once more.
    pub(super) fn retry_if_full<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let _in_use = self.in_use.read_recursive();
        work().or_else(|error| if self.spend_if_full(&error) { work() } else { Err(error) })
    }

    /// As [`Self::retry_if_full`], with the manifest's own reserve as a last resort, since deletes
    /// and failed flushes may have used up the main one. Only a state edit calls this.
    pub(super) fn retry_manifest_if_full(
        &self,
        mut write: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        self.retry_if_full(&mut write).or_else(|error| {
            let path = self.dir.join(MANIFEST_RESERVE);
            let has_room = error.kind() == ErrorKind::NoSpace && self.vfs.remove(&path).is_ok();
            if has_room { write() } else { Err(error) }
        })
    }

    /// Removes the main file if `error` is a full disk. Returns whether that made room.
    pub fn spend_if_full(&self, error: &Error) -> bool {
        if error.kind() != ErrorKind::NoSpace {
            return false;
        }
        let mut held = self.held_bytes.lock();
        if *held == 0 || self.vfs.remove(&self.dir.join(RESERVE)).is_err() {
            return false;
        }
        if !self.is_spent() {
            tracing::warn!(dir = ?self.dir, "the disk is full, so the reserve is in use");
        }
        self.spent_bytes.fetch_add(std::mem::take(&mut *held), Relaxed);
        true
    }

    /// Fails if the disk's only free room is that of the spent reserve.
    pub fn check_room(&self) -> Result<()> {
        let spent = self.spent_bytes.load(Relaxed);
        let needed = spent + self.tuning.reserve_bytes;
        let Some(free) = self.vfs.free_bytes(&self.dir).filter(|free| spent > 0 && *free < needed)
        else {
            return Ok(());
        };
        let missing = needed - free;
        let problem = format!(
            "the disk is full, so only deletes are taken until {missing} more bytes are free"
        );
        Err(errors::in_file(ErrorKind::NoSpace, &self.dir, problem))
    }

    /// Sets aside room for a manifest larger than the one just written, as far as there is any.
    /// Only a state edit calls this.
    pub(super) fn replenish_for_manifest(&self, manifest_bytes: u64) {
        let least = manifest_bytes + self.tuning.reserve_bytes / 16;
        if self.is_enabled && self.size_of(MANIFEST_RESERVE) < least {
            self.fill(MANIFEST_RESERVE, manifest_bytes + least);
        }
    }

    /// Makes the main file, or resizes it to suit the data, as far as there is room. `stored` returns
    /// the size of each data file, and that of the log.
    pub(super) fn replenish(&self, stored: impl FnOnce() -> (Vec<u64>, u64)) {
        let Some(free) = self.vfs.free_bytes(&self.dir).filter(|_| self.is_enabled) else { return };
        let mut held = self.held_bytes.lock();
        if *held == 0 && !self.is_spent() {
            *held = self.size_of(RESERVE);
        }
        let room = free.saturating_add(*held);
        let wanted = self.tuning.reserve_bytes + self.limit_file_sizes(room, stored);
        let spent = self.spent_bytes.load(Relaxed);
        if spent == 0 {
            // It takes no more than half of the room, and is rewritten only for a large difference.
            let target = wanted.min((room / 2).max(*held));
            if target > *held + *held / 4 || target < *held / 2 {
                *held = self.fill(RESERVE, target);
            }
        } else if let Some(_unused) = self.in_use.try_write() {
            // Take back whatever is free, before another program does.
            let target = wanted.min(*held + spent);
            if target.min(room) != *held {
                *held = self.fill(RESERVE, target.min(room));
            }
            self.spent_bytes.store(target.saturating_sub(*held), Relaxed);
        }
    }

    /// Chooses the size of flushes and files, and returns the room that rewriting data may then need.
    fn limit_file_sizes(&self, room: u64, stored: impl FnOnce() -> (Vec<u64>, u64)) -> u64 {
        let (memtable_bytes, least) =
            (self.tuning.memtable_bytes as u64, self.tuning.reserve_bytes);
        if room >= LOW_SPACE_FLUSHES * memtable_bytes {
            self.max_file_bytes.store(0, Relaxed);
            return 0;
        }
        let (file_sizes, log_bytes) = stored();
        let total = file_sizes.iter().sum::<u64>() + log_bytes;
        let limit = ((room + total) / LOW_SPACE_PARTS).max(least).min(memtable_bytes);
        self.max_file_bytes.store(limit as usize, Relaxed);
        // One log segment may fill while the one before it is flushed.
        file_sizes.into_iter().fold(2 * limit, u64::max).min(total)
    }

    fn size_of(&self, name: &str) -> u64 {
        self.vfs.open(&self.dir.join(name)).and_then(|file| file.size()).unwrap_or(0)
    }

    /// Writes as much of a file as fits, and returns its size. The bytes are random, since zeros take
    /// no space on a file system that compresses.
    fn fill(&self, name: &str, size_bytes: u64) -> u64 {
        let mut chunk = vec![0; size_bytes.min(CHUNK_BYTES) as usize];
        fastrand::Rng::with_seed(size_bytes).fill(&mut chunk);
        let _ = self.vfs.create(&self.dir.join(name)).and_then(|file| {
            (0..size_bytes).step_by(CHUNK_BYTES as usize).try_for_each(|offset| {
                file.write_at(offset, &chunk[..(size_bytes - offset).min(CHUNK_BYTES) as usize])
            })
        });
        self.size_of(name)
    }
}
