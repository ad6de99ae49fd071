//! Finding the way through a row that spans blocks.

use std::sync::Arc;

use widerow_bytes::compare;
use widerow_model::{Error, Result};
use widerow_row::{Fragments, Record};

use crate::partition::{BLOCKS_PER_PARTITION, MAX_INDEXED_QUALIFIER_BYTES, Partition};
use crate::{ReadOptions, SsTable, block};

/// A row that has blocks of its own, one record in each.
pub(crate) struct WideRow {
    pub file: Arc<SsTable>,
    pub start: u32,
    pub read_options: ReadOptions,
}

impl Fragments for WideRow {
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>> {
        let mut blocks = RowBlocks::new(&self.file, self.start)?;
        let mut number = self.start + from;
        while let Some(partition) = blocks.partition_of(number)? {
            if partition.matters(number, self.read_options.times) {
                let (block, _) = self.file.block(number, partition, self.read_options, 0)?;
                let place = block::record_at(&block, 0).unwrap_or_default();
                return Ok(Some((
                    number - self.start,
                    self.file.record(number, block.part(place))?,
                )));
            }
            number += 1;
        }
        Ok(None)
    }

    fn locate(&self, from: u32, family: &[u8], qualifier: &[u8]) -> Result<u32> {
        let wanted = (family, &qualifier[..qualifier.len().min(MAX_INDEXED_QUALIFIER_BYTES)]);
        let is_early = |family: &[u8], qualifier: &[u8]| {
            compare(family, wanted.0).then_with(|| compare(qualifier, wanted.1)).is_lt()
        };
        Ok(self.file.gallop(self.start, self.start + from, is_early)? - self.start)
    }
}

impl SsTable {
    /// The last block from `from` on that goes on with the row that starts in block `start`, and
    /// whose first column passes `is_early`. `from` itself is not tested.
    pub(crate) fn gallop(
        &self,
        start: u32,
        from: u32,
        is_early: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Result<u32> {
        let mut blocks = RowBlocks::new(self, start)?;
        let mut passes = |number: u32| {
            let first = blocks
                .partition_of(number)?
                .and_then(|partition| partition.info(number).continuation.as_ref());
            Ok::<_, Error>(first.is_some_and(|first| is_early(&first.family, &first.qualifier)))
        };
        let (mut last, mut stride) = (from, 1);
        while passes(last.saturating_add(stride))? {
            (last, stride) = (last + stride, stride.saturating_mul(2));
        }
        while stride > 1 {
            stride /= 2;
            last += if passes(last.saturating_add(stride))? { stride } else { 0 };
        }
        Ok(last)
    }
}

/// Looks up the later blocks of one row, keeping the last partition in hand.
struct RowBlocks<'a> {
    file: &'a SsTable,
    start: u32,
    count: u32,
    held: Option<(u32, Arc<Partition>)>,
}

impl<'a> RowBlocks<'a> {
    fn new(file: &'a SsTable, start: u32) -> Result<Self> {
        Ok(Self { file, start, count: file.index()?.block_count, held: None })
    }

    /// The partition of block `number`, if that goes on with the row.
    #[inline]
    fn partition_of(&mut self, number: u32) -> Result<Option<&Partition>> {
        if number >= self.count {
            return Ok(None);
        }
        let at = number / BLOCKS_PER_PARTITION;
        if self.held.as_ref().is_none_or(|(held, _)| *held != at) {
            self.held = Some((at, self.file.partition(at)?));
        }
        let partition = self.held.as_ref().map(|(_, partition)| &**partition);
        Ok(partition.filter(|partition| partition.row_start(number) == Some(self.start)))
    }
}
