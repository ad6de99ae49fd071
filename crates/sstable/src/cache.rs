//! The cache of partition indexes and blocks.
//!
//! It has no hash table. Each file has a [`Shelf`] for each partition, and a loaded shelf has a
//! slot for each block, so a lookup is two cache misses; a general-purpose cache took six. Eviction
//! is CLOCK: a hand goes round the loaded shelves, and takes what has not been used since it last
//! passed.
//!
//! The ring is locked before a shelf, never after.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::block::Block;
use crate::shelf::{Loaded, Shelf, weight};

pub(crate) type Shelves = Arc<[Shelf]>;

#[derive(Default)]
pub(crate) struct Cache {
    capacity_bytes: AtomicUsize,
    size_bytes: AtomicUsize,
    /// The loaded shelves, in the order that the hand will reach them.
    ring: Mutex<VecDeque<(Weak<[Shelf]>, usize)>>,
}

impl Cache {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Relaxed)
    }

    /// Whether a little more can go in without pushing anything out.
    pub fn has_room(&self) -> bool {
        self.size_bytes() < self.capacity_bytes.load(Relaxed) / 16 * 15
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.capacity_bytes.store(bytes, Relaxed);
        self.make_room();
    }

    pub fn insert_partition(&self, shelves: &Shelves, at: usize, partition: Loaded) {
        let (bytes, mut ring) = (partition.size_bytes(), self.ring.lock());
        shelves[at].load(partition, || {
            self.size_bytes.fetch_add(bytes, Relaxed);
            ring.push_back((Arc::downgrade(shelves), at));
        });
        drop(ring);
        self.make_room();
    }

    /// Once the cache is full, a block must be wanted twice in one round of the hand. So a long scan
    /// cannot push out what is read often, and most of its blocks never leave the processor's cache.
    pub fn insert_block(&self, shelf: &Shelf, slot: usize, block: &Block) {
        let is_wanted = self.has_room() || shelf.note_use(slot);
        if is_wanted && weight(block) <= self.capacity_bytes.load(Relaxed) / 4 {
            shelf.load_block(slot, block, || _ = self.size_bytes.fetch_add(weight(block), Relaxed));
            self.make_room();
        }
    }

    /// Takes out all of a file that nobody reads any more.
    pub fn forget(&self, shelves: &Shelves) {
        self.ring
            .lock()
            .retain(|(other, _)| !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(shelves)));
        shelves
            .iter()
            .for_each(|shelf| _ = self.size_bytes.fetch_sub(shelf.sweep(true).0, Relaxed));
    }

    fn make_room(&self) {
        while self.size_bytes() > self.capacity_bytes.load(Relaxed) {
            // The ring stays free while the sweep waits for readers.
            let Some((file, at)) = self.ring.lock().pop_front() else { return };
            let (freed, is_loaded) =
                file.upgrade().map_or((0, false), |shelves| shelves[at].sweep(false));
            self.size_bytes.fetch_sub(freed, Relaxed);
            if is_loaded {
                self.ring.lock().push_back((file, at));
            }
        }
    }
}
