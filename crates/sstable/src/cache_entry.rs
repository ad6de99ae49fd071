//! One partition's entry in the cache, which threads read without taking its lock.
//!
//! Flags say what is published to readers. A writer holds the entry's lock. It fills a cell before
//! it publishes it. To empty a cell, it first unpublishes it and waits for the live
//! [`CacheGuard`]s.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::block::Block;
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::per_thread::CacheGuard;
use crate::row_table::RowTable;

const SLOTS: usize = BLOCKS_PER_PARTITION as usize;

/// A bit for each block.
type Bits = [AtomicU64; SLOTS / 64];

/// A partition's index and blocks, as far as they are cached. It fills one CPU cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct CacheEntry {
    loaded: UnsafeCell<Option<LoadedPartition>>,
    is_published: AtomicBool,
    published_blocks: Bits,
    /// CLOCK's reference bits, for the partition and for each block. They are only hints.
    is_used: AtomicBool,
    used_blocks: Bits,
    lock: Mutex<()>,
}

// SAFETY: the cells are written only under the lock, while no reader can reach them.
unsafe impl Sync for CacheEntry {}

/// A partition's index and row table, and a slot for each of its blocks.
pub(crate) struct LoadedPartition {
    pub rows: RowTable,
    contents: Box<Contents>,
}

struct Contents {
    partition: Arc<Partition>,
    blocks: [UnsafeCell<Option<Block>>; SLOTS],
}

impl LoadedPartition {
    pub fn new(partition: Partition, rows: RowTable) -> Self {
        let (partition, blocks) = (partition.into(), [const { UnsafeCell::new(None) }; SLOTS]);
        Self { rows, contents: Box::new(Contents { partition, blocks }) }
    }

    #[inline]
    pub fn partition(&self) -> &Arc<Partition> {
        &self.contents.partition
    }

    /// The memory that the partition takes, not counting its blocks.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.partition().size_bytes() + size_of::<Contents>()
    }
}

/// The memory that a cached block takes.
pub(crate) fn block_size_bytes(block: &Block) -> usize {
    block.len() + Block::OVERHEAD_BYTES
}

impl CacheEntry {
    /// The partition, if it is loaded.
    #[inline(always)]
    pub fn loaded<'a>(&'a self, _: &'a CacheGuard) -> Option<&'a LoadedPartition> {
        self.is_published.load(Acquire).then_some(())?;
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        // SAFETY: it was published while the guard lived, so it stays until the guard ends.
        unsafe { (*self.loaded.get()).as_ref() }
    }

    /// The block in `slot`, if it is cached. A slot out of range holds none.
    #[inline(always)]
    pub fn block<'a>(&'a self, slot: usize, guard: &'a CacheGuard) -> Option<&'a Block> {
        let cell = self.loaded(guard)?.contents.blocks.get(slot)?;
        let is_published = self.published_blocks[slot / 64].load(Acquire) >> (slot % 64) & 1 != 0;
        // SAFETY: as in `loaded`.
        is_published.then(|| unsafe { (*cell.get()).as_ref() })?
    }

    /// Marks a block as used. Returns whether it was already marked.
    #[inline]
    pub fn mark_used(&self, slot: usize) -> bool {
        let (word, bit) = (&self.used_blocks[slot / 64], 1 << (slot % 64));
        word.load(Relaxed) & bit != 0 || word.fetch_or(bit, Relaxed) & bit != 0
    }

    /// Stores the partition, unless it is loaded already. Calls `before` first if it does store it.
    pub fn load(&self, loaded: LoadedPartition, before: impl FnOnce()) {
        let _lock = self.lock.lock();
        if !self.is_published.load(Relaxed) {
            before();
            // SAFETY: it is unpublished, and the last eviction waited for its readers under the
            // lock.
            unsafe { *self.loaded.get() = Some(loaded) };
            self.is_published.store(true, Release);
        }
    }

    /// As [`Self::load`], for a block of a partition that is loaded.
    pub fn load_block(&self, slot: usize, block: &Block, before: impl FnOnce()) {
        let (_lock, bit) = (self.lock.lock(), 1 << (slot % 64));
        // SAFETY: only a holder of the lock writes the cell.
        if let Some(loaded) = unsafe { &*self.loaded.get() }
            && self.published_blocks[slot / 64].load(Relaxed) & bit == 0
        {
            before();
            // SAFETY: as in `load`.
            unsafe { *loaded.contents.blocks[slot].get() = Some(block.clone()) };
            self.published_blocks[slot / 64].fetch_or(bit, Release);
        }
    }

    /// Evicts what has not been used since the last call or, with `all`, everything. Returns the
    /// bytes freed, and whether the partition is still loaded. The caller must hold no
    /// [`CacheGuard`].
    pub fn evict(&self, all: bool) -> (usize, bool) {
        let _lock = self.lock.lock();
        // SAFETY: only a holder of the lock writes the cell.
        let Some(loaded) = (unsafe { &*self.loaded.get() }) else { return (0, false) };
        let stays = self.is_used.swap(false, Relaxed) && !all;
        self.is_published.store(stays, Release);
        let evicted: [u64; SLOTS / 64] = std::array::from_fn(|word| {
            let kept = self.used_blocks[word].swap(0, Relaxed) * u64::from(stays);
            self.published_blocks[word].fetch_and(kept, Release) & !kept
        });
        if !stays || evicted != [0; _] {
            CacheGuard::wait_for_all();
        }
        let slots = (0..SLOTS).filter(|slot| evicted[slot / 64] >> (slot % 64) & 1 != 0);
        // SAFETY: these blocks are unpublished, and their readers are gone.
        let blocks =
            slots.filter_map(|slot| unsafe { (*loaded.contents.blocks[slot].get()).take() });
        let mut freed = blocks.map(|block| block_size_bytes(&block)).sum();
        if !stays {
            freed += loaded.size_bytes();
            // SAFETY: so is the partition, and `loaded` is not used again.
            unsafe { *self.loaded.get() = None };
        }
        (freed, stays)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Separators;

    #[test]
    fn a_reader_keeps_its_block_while_another_thread_evicts_it() {
        assert_eq!(size_of::<CacheEntry>(), 64);
        let (entry, rounds) = (&CacheEntry::default(), if cfg!(miri) { 10 } else { 200 });
        let (mut loaded, mut freed) = (0, 0);
        for round in 0..rounds {
            let partition = Partition::new(Separators::default(), Vec::new());
            let partition = LoadedPartition::new(partition, RowTable::new(&[]));
            let bytes = partition.size_bytes();
            entry.load(partition, || loaded += bytes);
            for slot in [0, 127] {
                let block = Block::from(&[slot as u8; 40][..]);
                entry.load_block(slot, &block, || loaded += block_size_bytes(&block));
            }
            let (slot, (has_block, reader)) = (round % 2 * 127, std::sync::mpsc::channel());
            let read = move |guard: &CacheGuard| {
                let block = entry.block(slot, guard).expect("the block was loaded");
                has_block.send(()).unwrap();
                while entry.block(slot, guard).is_some() {
                    std::thread::yield_now();
                }
                assert_eq!(**block, [slot as u8; 40]);
            };
            std::thread::scope(|scope| {
                scope.spawn(|| CacheGuard::with(read));
                reader.recv().unwrap();
                // No block is marked as used, so both go even if the partition stays.
                freed += entry.evict(round % 3 == 0).0;
            });
        }
        assert_eq!(freed + entry.evict(true).0, loaded);
    }
}
