//! A cursor over a file's rows, in either direction.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use widerow_bytes::{Slicer, compare, prefetch};
use widerow_model::Result;
use widerow_row::{Delta, Record};

use crate::block::{self, Block, MAX_BLOCK_BYTES};
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::read_ahead::ReadAhead;
use crate::{ReadOptions, SsTable};

/// A position at one row of a file, or past its end.
pub struct Cursor {
    file: Arc<SsTable>,
    read_options: ReadOptions,
    reverse: bool,
    /// The partition that holds block `number`.
    partition: Arc<Partition>,
    number: u32,
    block: Slicer,
    /// The current record's range in the block. Empty at the end.
    record: Range<usize>,
    /// In reverse, the end offsets of the block's records before the current one.
    earlier_ends: SmallVec<[u32; 32]>,
    /// The address of the next block if it was cached, or 0. It is only used to prefetch.
    next_address: usize,
    read_ahead: ReadAhead,
}

impl Cursor {
    /// A cursor at the first row not below `key` or, in reverse, at the last row below it.
    pub fn new(
        file: Arc<SsTable>,
        key: &[u8],
        reverse: bool,
        read_options: ReadOptions,
    ) -> Result<Self> {
        let at = file.index()?.separators.find(key).unwrap_or(0) as u32;
        let partition = file.partition(at)?;
        let number = at * BLOCKS_PER_PARTITION + partition.separators.find(key).unwrap_or(0) as u32;
        let (block, earlier_ends) = (Block::from(&[][..]).into(), SmallVec::new());
        let mut cursor = Self {
            file,
            read_options,
            reverse,
            partition,
            number,
            block,
            record: 0..0,
            earlier_ends,
            next_address: 0,
            read_ahead: ReadAhead::default(),
        };
        cursor.enter(Some(number), true)?;
        while cursor.key().is_some_and(|found| compare(found, key).is_lt() != reverse) {
            cursor.advance()?;
        }
        Ok(cursor)
    }

    /// The current row's key, or `None` at the end.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.has_row()
            .then(|| Record::key_of(self.block.get(self.record.clone()).unwrap_or_default()))
    }

    /// Whether the cursor is at a row.
    #[inline]
    pub fn has_row(&self) -> bool {
        !self.record.is_empty()
    }

    /// The current row's delta, labelled with `epoch`.
    #[inline(always)]
    pub fn delta(&mut self, epoch: u64) -> Result<Delta> {
        self.file.delta(self.number, self.block.part(self.record.clone()), epoch, self.read_options)
    }

    /// Moves to the next row.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if self.next_address != 0 {
            prefetch(
                (self.next_address + self.record.start - 16) as *const u8,
                self.record.len().min(1024) + 16,
            );
        }
        let next = if self.reverse {
            self.earlier_ends.pop().map(|end| end as usize)
        } else {
            Some(self.record.end)
        };
        match next.and_then(|offset| block::record_at(&self.block, offset)) {
            Some(record) => self.record = record,
            None => self.enter(self.number.checked_add_signed(self.direction()), false)?,
        }
        Ok(())
    }

    #[inline]
    fn direction(&self) -> i32 {
        if self.reverse { -1 } else { 1 }
    }

    /// Moves to the nearest block, from `next` on, that starts a row and that the reader needs.
    fn enter(&mut self, mut next: Option<u32>, is_seek: bool) -> Result<()> {
        self.record = 0..0;
        let count = self.file.index()?.block_count;
        while let Some(number) = next.filter(|&number| number < count) {
            if number / BLOCKS_PER_PARTITION != self.number / BLOCKS_PER_PARTITION {
                self.partition = self.file.partition(number / BLOCKS_PER_PARTITION)?;
            }
            self.number = number;
            next = match self.partition.row_start(number) {
                Some(start) if self.reverse => Some(start),
                Some(start) => Some(self.file.gallop(start, number, |_, _| true)? + 1),
                None if self.partition.is_needed(number, self.read_options.times) => {
                    return self.open_block(is_seek);
                }
                None => number.checked_add_signed(self.direction()),
            };
        }
        Ok(())
    }

    fn open_block(&mut self, is_seek: bool) -> Result<()> {
        let was_prefetched = !is_seek && self.next_address != 0;
        let (block, next_address) = self.file.block(
            self.number,
            &self.partition,
            self.read_options,
            self.direction(),
            &mut self.read_ahead,
        )?;
        (self.block, self.next_address) = (block.into(), next_address);
        if !was_prefetched {
            prefetch(self.block.as_ptr(), self.block.len().min(MAX_BLOCK_BYTES));
        }
        let mut offset = 0;
        if self.reverse {
            self.earlier_ends.clear();
            self.earlier_ends.push(0);
            self.earlier_ends.extend(block::records(&self.block).map(|record| record.end as u32));
            self.earlier_ends.pop();
            offset = self.earlier_ends.pop().unwrap_or(0) as usize;
        }
        let record = block::record_at(&self.block, offset).filter(|record| !record.is_empty());
        self.record = record.ok_or_else(|| self.file.malformed_block(self.number))?;
        Ok(())
    }
}
