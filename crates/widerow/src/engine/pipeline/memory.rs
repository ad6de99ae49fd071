//! The memory budget: the cache gets what the memtables leave.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use crossbeam::utils::CachePadded;
use widerow_sstable::FileStore;

/// Memtables take memory from the cache in this many equal steps.
const STEPS: usize = 64;
/// The least that a delta counts towards a flush. A recovery has work to do for each delta, however
/// small, so this bounds its time.
const MIN_DELTA_BYTES: usize = 256;

pub(crate) struct MemoryBudget {
    budget_bytes: usize,
    files: Arc<FileStore>,
    /// The growth of the memtables since the last seal, and the size of those sealed.
    active_bytes: CachePadded<AtomicIsize>,
    sealed_bytes: AtomicUsize,
    /// The same two, as numbers of deltas logged.
    active_deltas: CachePadded<AtomicUsize>,
    sealed_deltas: AtomicUsize,
    /// The part of the budget that the cache may not use.
    reserved_bytes: AtomicUsize,
}

impl MemoryBudget {
    pub(super) fn new(budget_bytes: usize, files: Arc<FileStore>) -> Self {
        let (active_bytes, sealed_bytes, active_deltas, sealed_deltas, reserved_bytes) =
            Default::default();
        Self {
            budget_bytes,
            files,
            active_bytes,
            sealed_bytes,
            active_deltas,
            sealed_deltas,
            reserved_bytes,
        }
    }

    #[inline]
    pub fn active_bytes(&self) -> usize {
        self.active_bytes.load(Relaxed).max(0) as usize
    }

    #[inline]
    pub fn memtable_bytes(&self) -> usize {
        self.active_bytes() + self.sealed_bytes.load(Relaxed)
    }

    /// The size of all memtables, or what their deltas count for if that is more.
    #[inline]
    pub fn unflushed_weight(&self) -> usize {
        let deltas = self.active_deltas.load(Relaxed) + self.sealed_deltas.load(Relaxed);
        self.memtable_bytes().max(deltas * MIN_DELTA_BYTES)
    }

    /// Adds to the active memtables, and returns what they then count towards a flush.
    #[inline]
    pub(super) fn grow(&self, bytes: isize, deltas: usize) -> usize {
        self.active_bytes.fetch_add(bytes, Relaxed);
        let deltas = self.active_deltas.fetch_add(deltas, Relaxed) + deltas;
        if self.memtable_bytes() > self.reserved_bytes.load(Relaxed) {
            self.resize_cache();
        }
        self.active_bytes().max(deltas * MIN_DELTA_BYTES)
    }

    pub(super) fn seal(&self) {
        self.sealed_bytes.store(self.memtable_bytes(), Relaxed);
        self.active_bytes.store(0, Relaxed);
        self.sealed_deltas.fetch_add(self.active_deltas.swap(0, Relaxed), Relaxed);
    }

    pub(super) fn release_sealed(&self) {
        self.sealed_bytes.store(0, Relaxed);
        self.sealed_deltas.store(0, Relaxed);
        self.resize_cache();
    }

    #[cold]
    pub fn resize_cache(&self) {
        let reserved = self.memtable_bytes() + self.budget_bytes / STEPS;
        self.reserved_bytes.store(reserved, Relaxed);
        self.files.set_cache_bytes(self.budget_bytes.saturating_sub(reserved));
    }
}
