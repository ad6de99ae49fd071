//! Reading a wide row: one whose records span several blocks.

use std::sync::Arc;

use parking_lot::Mutex;
use widerow_bytes::{SharedBytes, compare};
use widerow_model::{Error, Result};
use widerow_row::{Delta, Fragments, Record};

use crate::partition::{BLOCKS_PER_PARTITION, MAX_INDEXED_QUALIFIER_BYTES, Partition};
use crate::read_ahead::ReadAhead;
use crate::{ReadOptions, SsTable, block};

/// The records of a wide row, one in each block from `start` on.
struct WideRow {
    file: Arc<SsTable>,
    start: u32,
    read_options: ReadOptions,
    read_ahead: Mutex<ReadAhead>,
}

impl Fragments for WideRow {
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>> {
        let mut blocks = RowBlocks::new(&self.file, self.start)?;
        let mut number = self.start + from;
        while let Some(partition) = blocks.partition_of(number)? {
            if partition.is_needed(number, self.read_options.times) {
                let (block, _) = self.file.block(
                    number,
                    partition,
                    self.read_options,
                    0,
                    &mut self.read_ahead.lock(),
                )?;
                let range = block::record_at(&block, 0).unwrap_or_default();
                let record = self.file.record(number, block.part(range))?.to_plain();
                return Ok(Some((number - self.start, record)));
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
    /// The delta whose first record is `bytes`, which lie in block `number`.
    #[inline(always)]
    pub(crate) fn delta(
        self: &Arc<Self>,
        number: u32,
        bytes: SharedBytes,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Delta> {
        let first = self.record(number, bytes)?;
        let wide_row = || {
            Arc::new(WideRow {
                file: self.clone(),
                start: number,
                read_options,
                read_ahead: Mutex::default(),
            }) as _
        };
        Ok(Delta { rest: first.continues().then(wide_row), first, epoch })
    }

    /// Finds, by exponential search, the last block from `from` on that continues the row that
    /// starts in block `start`, and whose first column passes `is_early`. `from` itself is not
    /// tested.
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

/// Looks up the later blocks of one row, and keeps the last partition that it used.
struct RowBlocks<'a> {
    file: &'a SsTable,
    start: u32,
    count: u32,
    current: Option<(u32, Arc<Partition>)>,
}

impl<'a> RowBlocks<'a> {
    fn new(file: &'a SsTable, start: u32) -> Result<Self> {
        Ok(Self { file, start, count: file.index()?.block_count, current: None })
    }

    /// The partition of block `number`, if that block continues the row.
    #[inline]
    fn partition_of(&mut self, number: u32) -> Result<Option<&Partition>> {
        if number >= self.count {
            return Ok(None);
        }
        let at = number / BLOCKS_PER_PARTITION;
        if self.current.as_ref().is_none_or(|(current, _)| *current != at) {
            self.current = Some((at, self.file.partition(at)?));
        }
        let partition = self.current.as_ref().map(|(_, partition)| &**partition);
        Ok(partition.filter(|partition| partition.row_start(number) == Some(self.start)))
    }
}
