//! The one memory budget: the cache gets what the memtables leave.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use crossbeam::utils::CachePadded;

use super::Engine;

/// Memtables take memory from the cache in steps of this share of the budget.
const STEPS: usize = 64;
/// What a delta weighs towards a flush, however small it is. This bounds the time of a recovery,
/// which has work to do for each.
const MIN_DELTA_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Memory {
    /// The growth of the memtables since the last seal.
    active_bytes: CachePadded<AtomicIsize>,
    sealed_bytes: AtomicUsize,
    /// The deltas logged since the last seal, and those before it that are not in files yet.
    active_deltas: CachePadded<AtomicUsize>,
    sealed_deltas: AtomicUsize,
    /// What the cache has been told to leave.
    reserved_bytes: AtomicUsize,
}

impl Memory {
    #[inline]
    pub fn active_bytes(&self) -> usize {
        self.active_bytes.load(Relaxed).max(0) as usize
    }

    #[inline]
    pub fn memtable_bytes(&self) -> usize {
        self.active_bytes() + self.sealed_bytes.load(Relaxed)
    }

    /// The weight of all that a recovery would replay, as far as the log's size does not show it.
    #[inline]
    pub fn unflushed_bytes(&self) -> usize {
        let deltas = self.active_deltas.load(Relaxed) + self.sealed_deltas.load(Relaxed);
        self.memtable_bytes().max(deltas * MIN_DELTA_BYTES)
    }

    /// Counts all memtables so far as being flushed. The caller holds every row lock.
    pub(super) fn seal(&self) {
        self.sealed_bytes.store(self.memtable_bytes(), Relaxed);
        self.active_bytes.store(0, Relaxed);
        self.sealed_deltas.fetch_add(self.active_deltas.swap(0, Relaxed), Relaxed);
    }
}

impl Engine {
    /// Accounts for a commit, and asks for a flush if it is time.
    #[inline]
    pub fn note_growth(&self, bytes: isize, deltas: usize) {
        let memory = &self.memory;
        // A counter's new delta is often just as large as the one that it drops.
        if bytes != 0 {
            memory.active_bytes.fetch_add(bytes, Relaxed);
        }
        let deltas = memory.active_deltas.fetch_add(deltas, Relaxed) + deltas;
        if memory.memtable_bytes() > memory.reserved_bytes.load(Relaxed) {
            self.resize_cache();
        }
        if memory
            .active_bytes()
            .max(self.log.segment_bytes() as usize)
            .max(deltas * MIN_DELTA_BYTES)
            >= self.tuning().memtable_bytes
        {
            self.request_flush();
        }
    }

    pub(super) fn release_sealed_memory(&self) {
        self.memory.sealed_bytes.store(0, Relaxed);
        self.memory.sealed_deltas.store(0, Relaxed);
        self.resize_cache();
    }

    #[cold]
    pub(super) fn resize_cache(&self) {
        let budget = self.options.memory_budget_bytes;
        let reserved = self.memory.memtable_bytes() + budget / STEPS;
        self.memory.reserved_bytes.store(reserved, Relaxed);
        self.store.set_cache_bytes(budget.saturating_sub(reserved));
    }
}
