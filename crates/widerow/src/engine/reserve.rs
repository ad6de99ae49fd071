//! Disk space that is set aside, so that a full disk can be cured from inside.
//!
//! Freeing space takes some: a manifest, a log record, or a file without its dead cells. When that
//! fails, the files here are removed and it is tried again. Commits that add cells are then refused
//! until there is room for the reserve again, so they never use it up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Engine;
use super::directory::{MANIFEST_RESERVE, RESERVE};
use crate::{Error, ErrorKind, Result};

/// The reserve also makes room to rewrite the largest file or the log, once no more than this many would fit.
const LOW_SPACE_FILES: u64 = 8;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Reserve {
    /// The size of the main file. This lock is taken after any other.
    held_bytes: Mutex<u64>,
    /// The size that it had, while it is spent.
    owed_bytes: AtomicU64,
}

impl Engine {
    /// Tries `work` once more, with the reserve spent, if it finds the disk full.
    pub fn with_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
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
        tracing::warn!(dir = ?self.dir, "the disk is full; until there is room, only deletes are taken");
        self.reserve.owed_bytes.store(std::mem::take(&mut *held), Relaxed);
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
                Err(Error::in_file(ErrorKind::NoSpace, &self.dir, problem))
            }
        }
    }

    /// Makes the main file, or fits its size to the data. Without it, nothing is worse for now.
    pub(super) fn keep_reserve(&self) {
        let Some(free) = self.vfs.free_bytes(&self.dir).filter(|_| self.keeps_reserve()) else {
            return;
        };
        let (state, least) = (self.state.load_full(), self.options.tuning.reserve_bytes);
        let slices = state.tables.iter().flat_map(|table| table.tree.slices());
        let sizes = slices.map(|slice| slice.file.summary().size_bytes);
        let largest = sizes.fold(self.log.segment_bytes(), u64::max);
        let mut held = self.reserve.held_bytes.lock();
        let is_low = free.saturating_add((*held).min(largest)) < LOW_SPACE_FILES * largest;
        let wanted = if is_low { least + largest } else { least };
        let owed = self.reserve.owed_bytes.load(Relaxed).min(wanted);
        self.reserve.owed_bytes.store(owed, Relaxed);
        if *held == 0 && owed == 0 {
            *held = self.size_of(RESERVE);
        }
        // It takes no more than half of the room, and is rewritten only for a large difference.
        let target = if owed > 0 { owed } else { wanted.min(*held + free / 2) };
        if (target > *held + *held / 4 || target < *held / 2) && self.check_room().is_ok() {
            *held = self.fill(RESERVE, target);
            if *held > 0 {
                self.reserve.owed_bytes.store(0, Relaxed);
            }
        }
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
