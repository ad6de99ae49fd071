//! The cache of partition indexes and blocks.
//!
//! The cache has no hash table. Each file has a [`CacheEntry`] for each partition, and a loaded
//! entry has a slot for each block, so a lookup misses the CPU cache about half as often as in a
//! general-purpose cache. Eviction is CLOCK: a hand goes round the loaded entries, and evicts what
//! has not been used since it last passed.
//!
//! Lock order: the ring, then an entry.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::block::Block;
use crate::cache_entry::{CacheEntry, LoadedPartition, block_size_bytes};

/// One file's entries, by partition number.
pub(crate) type CacheEntries = Arc<[CacheEntry]>;

#[derive(Default)]
pub(crate) struct Cache {
    capacity_bytes: AtomicUsize,
    /// Codebooks add to this themselves.
    pub size_bytes: Arc<AtomicUsize>,
    /// The loaded entries, as a file and a partition number, in the order that the hand reaches
    /// them.
    ring: Mutex<VecDeque<(Weak<[CacheEntry]>, usize)>>,
}

impl Cache {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Relaxed)
    }

    /// Whether a little more can be inserted without an eviction.
    pub fn has_room(&self) -> bool {
        self.size_bytes() < self.capacity_bytes.load(Relaxed) / 16 * 15
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.capacity_bytes.store(bytes, Relaxed);
        self.make_room();
    }

    pub fn insert_partition(
        &self,
        entries: &CacheEntries,
        at: usize,
        loaded: Box<LoadedPartition>,
    ) {
        let (bytes, mut ring) = (loaded.size_bytes(), self.ring.lock());
        entries[at].load(loaded, || {
            self.size_bytes.fetch_add(bytes, Relaxed);
            ring.push_back((Arc::downgrade(entries), at));
        });
        drop(ring);
        self.make_room();
    }

    /// Offers a block to the cache. A full cache admits it only on its second use in one round of
    /// the hand. So a long scan cannot evict what is read often, and most of the scan's blocks
    /// never leave the CPU cache.
    pub fn insert_block(&self, entry: &CacheEntry, slot: usize, block: &Block) {
        let is_wanted = self.has_room() || entry.mark_used(slot);
        if is_wanted && block_size_bytes(block) <= self.capacity_bytes.load(Relaxed) / 4 {
            entry.load_block(slot, block, || {
                _ = self.size_bytes.fetch_add(block_size_bytes(block), Relaxed)
            });
            self.make_room();
        }
    }

    /// Evicts everything of a file that is being dropped.
    pub fn remove_file(&self, entries: &CacheEntries) {
        self.ring
            .lock()
            .retain(|(other, _)| !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(entries)));
        for entry in entries.iter() {
            self.size_bytes.fetch_sub(entry.evict(true).0, Relaxed);
        }
    }

    fn make_room(&self) {
        while self.size_bytes() > self.capacity_bytes.load(Relaxed) {
            // The ring is unlocked during the eviction, which may wait for readers.
            let Some((file, at)) = self.ring.lock().pop_front() else { return };
            let (freed, is_loaded) =
                file.upgrade().map_or((0, false), |entries| entries[at].evict(false));
            self.size_bytes.fetch_sub(freed, Relaxed);
            if is_loaded {
                self.ring.lock().push_back((file, at));
            }
        }
    }
}
