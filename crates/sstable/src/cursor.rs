//! Walking a file's rows in either direction.

use std::sync::Arc;

use widerow_model::Result;
use widerow_model::delta::Delta;

use crate::block::Block;
use crate::partition::{BLOCKS_PER_PARTITION, BlockInfo, Partition};
use crate::{Access, SsTable};

/// A place at one row of a file, or past its end.
pub struct Cursor {
    file: Arc<SsTable>,
    access: Access,
    reverse: bool,
    /// The partition that holds block `number`.
    partition: Arc<Partition>,
    number: u32,
    /// Has no records at the end.
    block: Block,
    index: usize,
}

impl Cursor {
    /// At the first row not below `key` or, in reverse, the last row below it.
    pub fn new(file: Arc<SsTable>, key: &[u8], reverse: bool, access: Access) -> Result<Self> {
        let at = file.index()?.separators.find(key).unwrap_or(0) as u32;
        let partition = file.partition(at)?;
        let number = at * BLOCKS_PER_PARTITION + partition.separators.find(key).unwrap_or(0) as u32;
        let block = Block::default();
        let mut cursor = Self { file, access, reverse, partition, number, block, index: 0 };
        cursor.enter(Some(number))?;
        if cursor.number == number && cursor.key().is_some() {
            // One step before the place wanted, which may be outside the block.
            let below = cursor.block.count_below(key);
            cursor.index = if reverse { below } else { below.wrapping_sub(1) };
            cursor.advance()?;
        }
        Ok(cursor)
    }

    /// The key of the row in hand, or `None` at the end.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        (self.index < self.block.count()).then(|| self.block.key(self.index))
    }

    /// The row in hand, labelled with `epoch`.
    #[inline]
    pub fn delta(&self, epoch: u64) -> Result<Delta> {
        self.file.delta(self.number, self.info(), self.block.record(self.index), epoch, self.access)
    }

    /// Moves to the next row.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        self.index = self.index.wrapping_add_signed(self.direction() as isize);
        if self.index < self.block.count() {
            return Ok(());
        }
        self.enter(self.number.checked_add_signed(self.direction()))
    }

    #[inline]
    fn direction(&self) -> i32 {
        if self.reverse { -1 } else { 1 }
    }

    #[inline]
    fn info(&self) -> &BlockInfo {
        &self.partition.blocks[(self.number % BLOCKS_PER_PARTITION) as usize]
    }

    /// Moves to the nearest block from `next` on in which a row starts that the reader needs.
    fn enter(&mut self, mut next: Option<u32>) -> Result<()> {
        self.block = Block::default();
        let count = self.file.index()?.block_count;
        while let Some(number) = next.filter(|&number| number < count) {
            if number / BLOCKS_PER_PARTITION != self.number / BLOCKS_PER_PARTITION {
                self.partition = self.file.partition(number / BLOCKS_PER_PARTITION)?;
            }
            self.number = number;
            let info = self.info();
            next = match info.continuation.as_ref().map(|at| number - at.blocks_back) {
                Some(start) if self.reverse => Some(start),
                Some(start) => Some(self.file.gallop(start, number, |_, _| true)? + 1),
                None if info.matters(self.access.times) => {
                    self.block = self.file.block(number, info, self.access)?;
                    self.index = if self.reverse { self.block.count() - 1 } else { 0 };
                    break;
                }
                None => number.checked_add_signed(self.direction()),
            };
        }
        Ok(())
    }
}
