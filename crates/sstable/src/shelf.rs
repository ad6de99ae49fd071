//! One partition's place in the cache, which threads read without writing to it.
//!
//! Flags say what is shown to readers. A change holds the shelf's lock. It fills a place before it
//! shows it; and it hides a place, and waits for the [`Reading`]s under way, before it empties it.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::block::Block;
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::per_thread::Reading;
use crate::row_table::RowTable;

const SLOTS: usize = BLOCKS_PER_PARTITION as usize;

/// A bit for each block.
type Bits = [AtomicU64; SLOTS / 64];

/// It takes one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Shelf {
    loaded: UnsafeCell<Option<Loaded>>,
    is_shown: AtomicBool,
    shown_blocks: Bits,
    /// These two are only hints.
    is_used: AtomicBool,
    used_blocks: Bits,
    lock: Mutex<()>,
}

// SAFETY: the cells are written only under the lock, while no reader can reach them.
unsafe impl Sync for Shelf {}

/// A partition's index, and room for its blocks.
pub(crate) struct Loaded {
    pub rows: RowTable,
    contents: Box<Contents>,
}

struct Contents {
    partition: Arc<Partition>,
    blocks: [UnsafeCell<Option<Block>>; SLOTS],
}

impl Loaded {
    pub fn new(partition: Partition, rows: RowTable) -> Self {
        let (partition, blocks) = (partition.into(), [const { UnsafeCell::new(None) }; SLOTS]);
        Self { rows, contents: Box::new(Contents { partition, blocks }) }
    }

    #[inline]
    pub fn partition(&self) -> &Arc<Partition> {
        &self.contents.partition
    }

    /// Without its blocks.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.partition().size_bytes() + size_of::<Contents>()
    }
}

pub(crate) fn weight(block: &Block) -> usize {
    block.len() + Block::OVERHEAD_BYTES
}

impl Shelf {
    /// The partition, if it is loaded.
    #[inline(always)]
    pub fn loaded<'a>(&'a self, _: &'a Reading) -> Option<&'a Loaded> {
        self.is_shown.load(Acquire).then_some(())?;
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        // SAFETY: it was shown during this reading, so it stays until that ends.
        unsafe { (*self.loaded.get()).as_ref() }
    }

    /// One of its blocks, if that is loaded. There is none beyond the last slot.
    #[inline(always)]
    pub fn block<'a>(&'a self, slot: usize, reading: &'a Reading) -> Option<&'a Block> {
        let cell = self.loaded(reading)?.contents.blocks.get(slot)?;
        let is_shown = self.shown_blocks[slot / 64].load(Acquire) >> (slot % 64) & 1 != 0;
        // SAFETY: as in `loaded`.
        is_shown.then(|| unsafe { (*cell.get()).as_ref() })?
    }

    /// Says whether the block had been used since the last sweep.
    #[inline]
    pub fn note_use(&self, slot: usize) -> bool {
        let (word, bit) = (&self.used_blocks[slot / 64], 1 << (slot % 64));
        word.load(Relaxed) & bit != 0 || word.fetch_or(bit, Relaxed) & bit != 0
    }

    /// Calls `before` and takes the partition, unless it is loaded already.
    pub fn load(&self, loaded: Loaded, before: impl FnOnce()) {
        let _lock = self.lock.lock();
        if !self.is_shown.load(Relaxed) {
            before();
            // SAFETY: it is hidden, and whoever hid it waited for its readers under the lock.
            unsafe { *self.loaded.get() = Some(loaded) };
            self.is_shown.store(true, Release);
        }
    }

    /// As [`Self::load`], for a block of a partition that is loaded.
    pub fn load_block(&self, slot: usize, block: &Block, before: impl FnOnce()) {
        let (_lock, bit) = (self.lock.lock(), 1 << (slot % 64));
        // SAFETY: only a holder of the lock writes the cell.
        if let Some(loaded) = unsafe { &*self.loaded.get() }
            && self.shown_blocks[slot / 64].load(Relaxed) & bit == 0
        {
            before();
            // SAFETY: as in `load`.
            unsafe { *loaded.contents.blocks[slot].get() = Some(block.clone()) };
            self.shown_blocks[slot / 64].fetch_or(bit, Release);
        }
    }

    /// Evicts what has not been used since the last call or, with `all`, everything. Gives the
    /// bytes freed, and whether the shelf is still loaded. The caller must not be reading.
    pub fn sweep(&self, all: bool) -> (usize, bool) {
        let _lock = self.lock.lock();
        // SAFETY: only a holder of the lock writes the cell.
        let Some(loaded) = (unsafe { &*self.loaded.get() }) else { return (0, false) };
        let stays = self.is_used.swap(false, Relaxed) && !all;
        self.is_shown.store(stays, Release);
        let hidden: [u64; SLOTS / 64] = std::array::from_fn(|word| {
            let kept = self.used_blocks[word].swap(0, Relaxed) * u64::from(stays);
            self.shown_blocks[word].fetch_and(kept, Release) & !kept
        });
        if !stays || hidden != [0; _] {
            Reading::wait_for_all();
        }
        let slots = (0..SLOTS).filter(|slot| hidden[slot / 64] >> (slot % 64) & 1 != 0);
        // SAFETY: these are hidden, and their readers are gone.
        let blocks =
            slots.filter_map(|slot| unsafe { (*loaded.contents.blocks[slot].get()).take() });
        let mut freed = blocks.map(|block| weight(&block)).sum();
        if !stays {
            freed += loaded.size_bytes();
            // SAFETY: so is this, and `loaded` is not used again.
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
    fn a_reader_keeps_what_it_was_shown_while_another_thread_evicts() {
        assert_eq!(size_of::<Shelf>(), 64);
        let (shelf, rounds) = (Shelf::default(), if cfg!(miri) { 10 } else { 20_000 });
        let (mut loaded, mut freed) = (0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for slot in (0..rounds * 10).map(|round| round % 2 * 127) {
                    Reading::with(|reading| {
                        if let Some(block) = shelf.block(slot, reading) {
                            shelf.note_use(slot);
                            assert_eq!(**block, [slot as u8; 40]);
                        }
                    });
                }
            });
            for round in 0..rounds {
                let partition = Partition::new(Separators::default(), Vec::new());
                let partition = Loaded::new(partition, RowTable::new(&[]));
                let bytes = partition.size_bytes();
                shelf.load(partition, || loaded += bytes);
                for slot in [0, 127] {
                    let block = Block::from(&[slot as u8; 40][..]);
                    shelf.load_block(slot, &block, || loaded += weight(&block));
                }
                freed += shelf.sweep(round % 3 == 0).0;
            }
        });
        assert_eq!(freed + shelf.sweep(true).0, loaded);
    }
}
