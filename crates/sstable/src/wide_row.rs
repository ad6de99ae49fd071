//! Finding the way through a row that spans blocks.

use std::sync::Arc;

use widerow_model::delta::{Fragments, Record};
use widerow_model::{Error, Result};

use crate::partition::{BLOCKS_PER_PARTITION, BlockInfo, MAX_INDEXED_QUALIFIER_BYTES, Partition};
use crate::{Access, SsTable};

/// Looks up blocks' index entries, keeping the last partition in hand.
struct Blocks<'a> {
    file: &'a SsTable,
    count: u32,
    partition: Option<(u32, Arc<Partition>)>,
}

impl<'a> Blocks<'a> {
    fn new(file: &'a SsTable) -> Result<Self> {
        Ok(Self { file, count: file.index()?.block_count, partition: None })
    }

    /// Block `number`'s entry, if it goes on with the row that starts in block `start`.
    fn continuation_of(&mut self, start: u32, number: u32) -> Result<Option<&BlockInfo>> {
        if number >= self.count {
            return Ok(None);
        }
        let at = number / BLOCKS_PER_PARTITION;
        let (_, partition) = match self.partition.take().filter(|(held, _)| *held == at) {
            Some(held) => self.partition.insert(held),
            None => self.partition.insert((at, self.file.partition(at)?)),
        };
        let info = &partition.blocks[(number % BLOCKS_PER_PARTITION) as usize];
        let ours = info.continuation.as_ref().is_some_and(|at| number - at.blocks_back == start);
        Ok(ours.then_some(info))
    }
}

/// A row that has blocks of its own, one record in each.
pub(crate) struct WideRow {
    pub file: Arc<SsTable>,
    pub start: u32,
    pub access: Access,
}

impl Fragments for WideRow {
    fn fetch(&self, mut from: u32) -> Result<Option<(u32, Record)>> {
        let mut blocks = Blocks::new(&self.file)?;
        while let Some(info) = blocks.continuation_of(self.start, self.start + from)? {
            if info.matters(self.access.times) {
                let block = self.file.block(self.start + from, info, self.access)?;
                return Ok(Some((from, self.file.record(info, block.into_record(0))?)));
            }
            from += 1;
        }
        Ok(None)
    }

    fn locate(&self, from: u32, family: &[u8], qualifier: &[u8]) -> Result<u32> {
        let wanted = (family, &qualifier[..qualifier.len().min(MAX_INDEXED_QUALIFIER_BYTES)]);
        let is_early = |family: &[u8], qualifier: &[u8]| (family, qualifier) < wanted;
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
        let mut blocks = Blocks::new(self)?;
        let mut passes = |number: u32| {
            let at =
                blocks.continuation_of(start, number)?.and_then(|info| info.continuation.as_ref());
            Ok::<_, Error>(at.is_some_and(|at| is_early(&at.family, &at.qualifier)))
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
