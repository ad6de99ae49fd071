//! One partition's entry in the cache, which threads read without taking its lock.
//!
//! Writers hold the lock. A block's slot is filled in place, but never emptied: an eviction
//! replaces the whole [`LoadedPartition`] with a copy that has only the blocks that stay. So a
//! reader follows no pointer between a slot and its block. A block stays only if it was read since
//! the last eviction, which bounds the copying by the number of hits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::block::Block;
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::reclaim::{CacheGuard, GuardedCell, free_replaced};
use crate::row_table::RowTable;

const SLOTS: usize = BLOCKS_PER_PARTITION as usize;

/// A partition's index and blocks, as far as they are cached. It fills half a CPU cache line.
#[derive(Default)]
#[repr(align(32))]
pub(crate) struct CacheEntry {
    loaded: GuardedCell<LoadedPartition>,
    /// CLOCK's reference bits, for the partition and for each block. They are only hints.
    is_used: AtomicBool,
    used_blocks: [AtomicU64; SLOTS / 64],
    lock: Mutex<()>,
}

/// A partition's index and row table, and a slot for each of its blocks.
pub(crate) struct LoadedPartition {
    pub rows: RowTable,
    pub partition: Arc<Partition>,
    blocks: [OnceLock<Block>; SLOTS],
}

impl LoadedPartition {
    pub fn new(partition: Arc<Partition>, rows: RowTable) -> Box<Self> {
        Box::new(Self { rows, partition, blocks: [const { OnceLock::new() }; SLOTS] })
    }

    /// The block in `slot`, if it is cached. A slot out of range holds none.
    #[inline]
    pub fn block(&self, slot: usize) -> Option<&Block> {
        self.blocks.get(slot)?.get()
    }

    /// The memory that the partition takes, not counting its blocks.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.partition.size_bytes() + size_of::<Self>()
    }
}

/// The memory that a cached block takes.
pub(crate) fn block_size_bytes(block: &Block) -> usize {
    block.len() + Block::OVERHEAD_BYTES
}

impl CacheEntry {
    /// The partition, if it is loaded. Marks it as used.
    #[inline]
    pub fn loaded<'a>(&'a self, guard: &'a CacheGuard) -> Option<&'a LoadedPartition> {
        let loaded = self.loaded.get(guard)?;
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        Some(loaded)
    }

    /// Marks a block as used. Returns whether it was already marked.
    #[inline]
    pub fn mark_used(&self, slot: usize) -> bool {
        let (word, bit) = (&self.used_blocks[slot / 64], 1 << (slot % 64));
        word.load(Relaxed) & bit != 0 || word.fetch_or(bit, Relaxed) & bit != 0
    }

    /// Stores the partition, unless it is loaded already. Calls `before` first if it does store it.
    pub fn load(&self, loaded: Box<LoadedPartition>, before: impl FnOnce()) {
        let _lock = self.lock.lock();
        CacheGuard::with(|guard| {
            if self.loaded.get(guard).is_none() {
                before();
                self.loaded.replace(Some(loaded), 0, guard);
            }
        });
    }

    /// As [`Self::load`], for a block of a partition that is loaded.
    pub fn load_block(&self, slot: usize, block: &Block, before: impl FnOnce()) {
        let _lock = self.lock.lock();
        CacheGuard::with(|guard| {
            if let Some(loaded) = self.loaded.get(guard).filter(|it| it.block(slot).is_none()) {
                before();
                loaded.blocks[slot].get_or_init(|| block.clone());
            }
        });
    }

    /// Evicts what has not been used since the last call or, with `all`, everything. Returns the
    /// bytes evicted, and whether the partition is still loaded. The caller must hold no
    /// [`CacheGuard`].
    pub fn evict(&self, all: bool) -> (usize, bool) {
        let lock = self.lock.lock();
        let (bytes, stays) = CacheGuard::with(|guard| self.evict_locked(all, guard));
        drop(lock);
        if bytes > 0 {
            free_replaced();
        }
        (bytes, stays)
    }

    fn evict_locked(&self, all: bool, guard: &CacheGuard) -> (usize, bool) {
        let Some(old) = self.loaded.get(guard) else { return (0, false) };
        let stays = self.is_used.swap(false, Relaxed) && !all;
        let used = self.used_blocks.each_ref().map(|word| word.swap(0, Relaxed));
        let is_kept = |slot: &usize| stays && used[slot / 64] >> (slot % 64) & 1 != 0;
        let evicted = (0..SLOTS).filter(|slot| !is_kept(slot)).filter_map(|slot| old.block(slot));
        let block_bytes: usize = evicted.map(block_size_bytes).sum();
        let bytes = block_bytes + if stays { 0 } else { old.size_bytes() };
        if bytes > 0 {
            let copy = stays.then(|| {
                let mut copy = LoadedPartition::new(old.partition.clone(), old.rows.clone());
                for slot in (0..SLOTS).filter(is_kept) {
                    copy.blocks[slot] = old.blocks[slot].clone();
                }
                copy
            });
            self.loaded.replace(copy, bytes, guard);
        }
        (bytes, stays)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Separators;

    #[test]
    fn a_reader_keeps_its_block_while_another_thread_evicts_it() {
        assert_eq!(size_of::<CacheEntry>(), 32);
        let (entry, rounds) = (&CacheEntry::default(), if cfg!(miri) { 10 } else { 200 });
        let (mut loaded, mut freed) = (0, 0);
        for round in 0..rounds {
            let partition = Partition::new(Separators::default(), Vec::new());
            let partition = LoadedPartition::new(partition.into(), RowTable::new(&[]));
            let bytes = partition.size_bytes();
            entry.load(partition, || loaded += bytes);
            for slot in [0, 127] {
                let block = Block::from(&[slot as u8; 40][..]);
                entry.load_block(slot, &block, || loaded += block_size_bytes(&block));
            }
            let (slot, (has_block, reader)) = (round % 2 * 127, std::sync::mpsc::channel());
            let read = move |guard: &CacheGuard| {
                let cached = || entry.loaded(guard)?.block(slot);
                let block = cached().expect("the block was loaded");
                has_block.send(()).unwrap();
                while cached().is_some() {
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

    #[test]
    fn an_eviction_keeps_the_blocks_used_since_the_last() {
        let (entry, block) = (CacheEntry::default(), Block::from(&[0; 40][..]));
        let partition = Partition::new(Separators::default(), Vec::new());
        entry.load(LoadedPartition::new(partition.into(), RowTable::new(&[])), || {});
        (0..SLOTS).for_each(|slot| entry.load_block(slot, &block, || {}));
        let is_cached =
            |slot: &usize| CacheGuard::with(|it| entry.loaded(it).unwrap().block(*slot).is_some());
        assert!(is_cached(&70) && !entry.mark_used(70));
        assert_eq!(entry.evict(false), (127 * block_size_bytes(&block), true));
        assert!((0..SLOTS).filter(is_cached).eq([70]));
    }
}
