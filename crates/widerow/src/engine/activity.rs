//! The figures that only the writing process knows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use widerow_sstable::FileStore;

use crate::Options;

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

/// The part of the [`Activity`] that the engine counts itself.
#[derive(Default)]
pub(crate) struct Counters {
    /// The size of all log segments so far but the active one.
    pub logged_bytes: AtomicU64,
    pub flushed_bytes: AtomicU64,
    pub compacted_bytes: AtomicU64,
    pub delayed_writes: AtomicU64,
    pub write_delay_micros: AtomicU64,
}

impl Counters {
    pub fn activity(&self, files: &FileStore, options: &Options, segment_bytes: u64) -> Activity {
        let (cache_hits, cache_misses) = files.hits_and_misses();
        Activity {
            logged_bytes: self.logged_bytes.load(Relaxed) + segment_bytes,
            flushed_bytes: self.flushed_bytes.load(Relaxed),
            compacted_bytes: self.compacted_bytes.load(Relaxed),
            delayed_writes: self.delayed_writes.load(Relaxed),
            write_delay_micros: self.write_delay_micros.load(Relaxed),
            cache_hits,
            cache_misses,
            cache_bytes: files.cached_bytes() as u64,
            memory_budget_bytes: options.memory_budget_bytes as u64,
            mapped_bytes: files.mapped_bytes(),
            pinned_bytes: files.pinned_bytes(),
        }
    }
}
