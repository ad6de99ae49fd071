//! Disk space that is set aside, so that a full disk can be cured from inside.
//!
//! Freeing space takes some: a manifest, a log record, or a file without its dead cells. When that
//! fails, the files here are removed and it is tried again. Commits that add cells are then refused
//! until there is room for the reserve again, so they never use it up.
//!
//! A file is freed only as a whole, once its live cells are in another. So on a disk that is low on
//! space, flushes and files are kept small, and the reserve is made large enough for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::{Mutex, RwLock};
use widerow_compaction::Tuning;
use widerow_model::errors;

use super::Engine;
use super::directory::{MANIFEST_RESERVE, RESERVE};
use crate::{Error, ErrorKind, Result};

/// A disk is low on space if fewer than this many full memtables would fit.
const LOW_SPACE_FLUSHES: u64 = 8;
/// A flush or a file may then take this share of all the room that the database has.
const LOW_SPACE_SHARES: u64 = 16;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Reserve {
    /// The size of the main file. This lock is taken after any other.
    held_bytes: Mutex<u64>,
    /// What it lacks of the size that it had before it was spent. It is changed under that lock.
    owed_bytes: AtomicU64,
    /// Held, shared, by work that may run in the room of the spent reserve.
    in_use: RwLock<()>,
    /// The size for flushes and files, or 0 while there is plenty of space.
    step_bytes: AtomicUsize,
}

impl Engine {
    /// The sizes that suit the space which is left.
    #[inline]
    pub fn tuning(&self) -> Tuning {
        let usual = self.options.tuning;
        match self.reserve.step_bytes.load(Relaxed) {
            0 => usual,
            step => Tuning {
                memtable_bytes: usual.memtable_bytes.min(step),
                file_bytes: usual.file_bytes.min(step),
                ..usual
            },
        }
    }

    /// Tries `work` once more, with the reserve spent, if it finds the disk full.
    pub fn with_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let _in_use = self.reserve.in_use.read_recursive();
        work().or_else(|error| if self.spend_reserve(&error) { work() } else { Err(error) })
    }

    /// Frees the main file if `error` is a full disk. False if that made no room.
    pub fn spend_reserve(&self, error: &Error) -> bool {
        if error.kind() != ErrorKind::NoSpace {
            return false;
        }
        let mut held = self.reserve.held_bytes.lock();
        if *held == 0 || self.vfs.remove(&self.dir.join(RESERVE)).is_err() {
            return false;
        }
        if !self.is_reserve_spent() {
            tracing::warn!(dir = ?self.dir, "the disk is full, so the reserve is in use");
        }
        self.reserve.owed_bytes.fetch_add(std::mem::take(&mut *held), Relaxed);
        true
    }

    /// Writes a manifest, if need be in the room that is kept for that alone. Deletes and failed
    /// flushes may have used up the main reserve. The caller holds the lock on edits.
    pub(super) fn with_manifest_reserve(
        &self,
        mut write: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        self.with_reserve(&mut write).or_else(|error| {
            let path = self.dir.join(MANIFEST_RESERVE);
            let has_room = error.kind() == ErrorKind::NoSpace && self.vfs.remove(&path).is_ok();
            if has_room { write() } else { Err(error) }
        })
    }

    /// Sets aside room for a manifest that is larger than this one, as far as there is any. The
    /// caller holds the lock on edits.
    pub(super) fn keep_manifest_reserve(&self, manifest_bytes: u64) {
        let least = manifest_bytes + self.options.tuning.reserve_bytes / 16;
        if self.keeps_reserve() && self.size_of(MANIFEST_RESERVE) < least {
            self.fill(MANIFEST_RESERVE, manifest_bytes + least);
        }
    }

    #[inline]
    pub fn is_reserve_spent(&self) -> bool {
        self.reserve.owed_bytes.load(Relaxed) > 0
    }

    /// Refuses to add to a disk whose only room is that of the spent reserve.
    pub fn check_room(&self) -> Result<()> {
        let owed = self.reserve.owed_bytes.load(Relaxed);
        let needed = owed + self.options.tuning.reserve_bytes;
        match self.vfs.free_bytes(&self.dir).filter(|free| owed > 0 && *free < needed) {
            None => Ok(()),
            Some(free) => {
                let problem = format_args!(
                    "the disk is full, so only deletes are taken until {} more bytes are free",
                    needed - free
                );
                Err(errors::in_file(ErrorKind::NoSpace, &self.dir, problem))
            }
        }
    }

    /// Makes the main file, or fits its size to the data. Without it, nothing is worse for now.
    pub(super) fn keep_reserve(&self) {
        let Some(free) = self.vfs.free_bytes(&self.dir).filter(|_| self.keeps_reserve()) else {
            return;
        };
        let mut held = self.reserve.held_bytes.lock();
        if *held == 0 && !self.is_reserve_spent() {
            *held = self.size_of(RESERVE);
        }
        let room = free.saturating_add(*held);
        let wanted = self.options.tuning.reserve_bytes + self.fit_steps_to(room);
        let owed = self.reserve.owed_bytes.load(Relaxed);
        if owed == 0 {
            // It takes no more than half of the room, and is rewritten only for a large difference.
            let target = wanted.min((room / 2).max(*held));
            if target > *held + *held / 4 || target < *held / 2 {
                *held = self.fill(RESERVE, target);
            }
        } else if let Some(_unused) = self.reserve.in_use.try_write() {
            // What it cannot take back yet, another program could.
            let target = wanted.min(*held + owed);
            if target.min(room) != *held {
                *held = self.fill(RESERVE, target.min(room));
            }
            self.reserve.owed_bytes.store(target.saturating_sub(*held), Relaxed);
        }
    }

    /// Chooses the size of flushes and files, and gives the room that rewriting data may then need.
    fn fit_steps_to(&self, room: u64) -> u64 {
        let Tuning { memtable_bytes, reserve_bytes, .. } = self.options.tuning;
        if room >= LOW_SPACE_FLUSHES * memtable_bytes as u64 {
            self.reserve.step_bytes.store(0, Relaxed);
            return 0;
        }
        let sizes =
            Vec::from_iter(self.state.load().files().map(|file| file.metadata().size_bytes));
        let logged = self.log.segment_bytes() + self.counters.sealed_log_bytes.load(Relaxed);
        let stored = sizes.iter().sum::<u64>() + logged;
        let step =
            ((room + stored) / LOW_SPACE_SHARES).max(reserve_bytes).min(memtable_bytes as u64);
        self.reserve.step_bytes.store(step as usize, Relaxed);
        // One log may fill while the one before it is flushed.
        sizes.into_iter().fold(2 * step, u64::max).min(stored)
    }

    fn keeps_reserve(&self) -> bool {
        self.options.tuning.reserve_bytes > 0 && !self.options.is_in_memory
    }

    fn size_of(&self, name: &str) -> u64 {
        self.vfs.open(&self.dir.join(name)).and_then(|file| file.size()).unwrap_or(0)
    }

    /// Writes as much of a file as fits, and gives its size. The bytes are random, since zeros take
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
