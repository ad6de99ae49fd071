//! The cache of partition indexes and blocks.
//!
//! It has no hash table. Each file has a [`Shelf`] for each partition, and a loaded shelf has a
//! slot for each block, so a lookup is one lock and two cache misses; a general-purpose cache took
//! six. Eviction is CLOCK: a hand goes round the loaded shelves, and takes what has not been used
//! since it last passed.
//!
//! The ring is locked before a shelf, never after. The marks of use are only hints.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::block::Block;
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::row_table::RowTable;

const SLOTS: usize = BLOCKS_PER_PARTITION as usize;
/// The allocator's and the reference count's share of a block.
const BLOCK_OVERHEAD_BYTES: usize = 32;

pub(crate) type Shelves = Arc<[Shelf]>;

/// One partition's place in the cache, in one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Shelf {
    loaded: RwLock<Option<Loaded>>,
    used_blocks: [AtomicU64; SLOTS / 64],
    is_used: AtomicBool,
}

pub(crate) struct Loaded {
    pub rows: RowTable,
    pub partition: Arc<Partition>,
    pub blocks: Box<[Option<Block>; SLOTS]>,
}

impl Loaded {
    pub fn new(partition: Partition, rows: RowTable) -> Self {
        Self { rows, partition: partition.into(), blocks: Box::new([const { None }; SLOTS]) }
    }

    fn size_bytes(&self) -> usize {
        let blocks: usize = self.blocks.iter().flatten().map(weight).sum();
        self.rows.size_bytes() + self.partition.size_bytes() + size_of_val(&*self.blocks) + blocks
    }
}

fn weight(block: &Block) -> usize {
    block.len() + BLOCK_OVERHEAD_BYTES
}

impl Shelf {
    /// Looks at the partition, if it is loaded.
    #[inline]
    pub fn read<T>(&self, look: impl FnOnce(&Loaded) -> T) -> Option<T> {
        let found = look(self.loaded.read().as_ref()?);
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        Some(found)
    }

    #[inline]
    pub fn note_use(&self, slot: usize) {
        let (word, bit) = (&self.used_blocks[slot / 64], 1 << (slot % 64));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    /// Evicts what has not been used since the last call. Gives the bytes freed, and whether the
    /// shelf is still loaded.
    fn sweep(&self) -> (usize, bool) {
        let mut loaded = self.loaded.write();
        let used = self.used_blocks.each_ref().map(|word| word.swap(0, Relaxed));
        let Some(kept) = loaded.as_mut().filter(|_| self.is_used.swap(false, Relaxed)) else {
            return (loaded.take().map_or(0, |evicted| evicted.size_bytes()), false);
        };
        let unused = kept
            .blocks
            .iter_mut()
            .enumerate()
            .filter(|(slot, _)| used[slot / 64] >> (slot % 64) & 1 == 0);
        (unused.filter_map(|(_, block)| block.take()).map(|block| weight(&block)).sum(), true)
    }
}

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
        let (mut ring, mut loaded) = (self.ring.lock(), shelves[at].loaded.write());
        if loaded.is_none() {
            self.size_bytes.fetch_add(loaded.insert(partition).size_bytes(), Relaxed);
            ring.push_back((Arc::downgrade(shelves), at));
        }
        drop((loaded, ring));
        self.make_room();
    }

    /// A block starts out unused, so that a long scan cannot push out what is read often.
    pub fn insert_block(&self, shelf: &Shelf, slot: usize, block: &Block) {
        if weight(block) > self.capacity_bytes.load(Relaxed) / 4 {
            return;
        }
        if let Some(loaded) =
            shelf.loaded.write().as_mut().filter(|loaded| loaded.blocks[slot].is_none())
        {
            loaded.blocks[slot] = Some(block.clone());
            self.size_bytes.fetch_add(weight(block), Relaxed);
        }
        self.make_room();
    }

    /// Takes out all of a file that nobody reads any more.
    pub fn forget(&self, shelves: &Shelves) {
        self.ring
            .lock()
            .retain(|(other, _)| !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(shelves)));
        let evicted = shelves.iter().filter_map(|shelf| shelf.loaded.write().take());
        evicted.for_each(|loaded| _ = self.size_bytes.fetch_sub(loaded.size_bytes(), Relaxed));
    }

    fn make_room(&self) {
        while self.size_bytes() > self.capacity_bytes.load(Relaxed) {
            let mut ring = self.ring.lock();
            let Some((file, at)) = ring.pop_front() else { return };
            let (freed, is_loaded) =
                file.upgrade().map_or((0, false), |shelves| shelves[at].sweep());
            self.size_bytes.fetch_sub(freed, Relaxed);
            if is_loaded {
                ring.push_back((file, at));
            }
        }
    }
}
