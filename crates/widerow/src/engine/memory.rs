//! The one memory budget: the cache gets what the memtables leave.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use crossbeam::utils::CachePadded;

use super::Engine;

/// Memtables take memory from the cache in steps of this share of the budget.
const STEPS: usize = 64;

#[derive(Default)]
pub(crate) struct Memory {
    /// The growth of the memtables since the last seal.
    active_bytes: CachePadded<AtomicIsize>,
    sealed_bytes: AtomicUsize,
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

    /// Counts all memtables so far as being flushed. The caller holds every row lock.
    pub(super) fn seal(&self) {
        self.sealed_bytes.store(self.memtable_bytes(), Relaxed);
        self.active_bytes.store(0, Relaxed);
    }
}

impl Engine {
    /// Accounts for a commit, and asks for a flush if it is time.
    #[inline]
    pub fn note_growth(&self, bytes: isize) {
        let memory = &self.memory;
        memory.active_bytes.fetch_add(bytes, Relaxed);
        if memory.memtable_bytes() > memory.reserved_bytes.load(Relaxed) {
            self.resize_cache();
        }
        if memory.active_bytes().max(self.log.segment_bytes() as usize)
            >= self.options.tuning.memtable_bytes
        {
            self.request_flush();
        }
    }

    pub(super) fn release_sealed_memory(&self) {
        self.memory.sealed_bytes.store(0, Relaxed);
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
