//! The figures that only the writing process knows.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;

/// Each manifest records these, so that another process can report them. See [`crate::Stats`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    pub logged_bytes: u64,
    pub flushed_bytes: u64,
    pub compacted_bytes: u64,
    pub delayed_writes: u64,
    pub write_delay_micros: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub cache_bytes: u64,
    pub memory_budget_bytes: u64,
    pub mapped_bytes: u64,
    pub pinned_bytes: u64,
}

impl Activity {
    /// In the manifest's order. New ones go last.
    pub fn fields(&mut self) -> [&mut u64; 11] {
        [
            &mut self.logged_bytes,
            &mut self.flushed_bytes,
            &mut self.compacted_bytes,
            &mut self.delayed_writes,
            &mut self.write_delay_micros,
            &mut self.cache_hits,
            &mut self.cache_misses,
            &mut self.cache_bytes,
            &mut self.memory_budget_bytes,
            &mut self.mapped_bytes,
            &mut self.pinned_bytes,
        ]
    }
}

impl Engine {
    /// This process's own, unless it only reads.
    pub fn activity(&self) -> Activity {
        if let Some((_, recorded)) = self.writer {
            return recorded;
        }
        let (counters, (cache_hits, cache_misses)) = (&self.counters, self.store.hits_and_misses());
        Activity {
            logged_bytes: counters.logged_bytes.load(Relaxed) + self.log.segment_bytes(),
            flushed_bytes: counters.flushed_bytes.load(Relaxed),
            compacted_bytes: counters.compacted_bytes.load(Relaxed),
            delayed_writes: counters.delayed_writes.load(Relaxed),
            write_delay_micros: counters.write_delay_micros.load(Relaxed),
            cache_hits,
            cache_misses,
            cache_bytes: self.store.cached_bytes() as u64,
            memory_budget_bytes: self.options.memory_budget_bytes as u64,
            mapped_bytes: self.store.mapped_bytes(),
            pinned_bytes: self.store.pinned_bytes(),
        }
    }
}
