//! The index and the row table of up to 128 consecutive blocks.
//!
//! ```text
//! partition index = separators  first offset:varint  entry * count  row table
//! entry           = length:varint  oldest:signed  newest:signed  kind:varint  [family  qualifier]
//! ```
//!
//! A block's separator is above every key before the block, and not above its first key. Both
//! times are steps from those of the entry before. The low bit of `kind` forbids skipping the
//! block by its times. The other bits, if not zero, say that the block continues a wide row
//! that started that many blocks back: then its separator is the row's key and a zero byte, and
//! its first column follows. The row table holds the rows that start in the partition.

use std::ops::Range;
use std::sync::Arc;

use widerow_bytes::codec::{Decoder, put_bytes, put_signed, put_varint};
use widerow_model::{TimeRange, Timestamp};
use widerow_row::shaped::Codebook;

use crate::Separators;
use crate::codebook::CachedCodebook;

pub(crate) const BLOCKS_PER_PARTITION: u32 = 128;
/// An index keeps no more of a qualifier than this. A shortened one only starts a search earlier.
pub(crate) const MAX_INDEXED_QUALIFIER_BYTES: usize = 256;

/// A block's entry in its partition's index.
#[derive(Clone)]
pub(crate) struct BlockInfo {
    /// Where the block's page lies in the file.
    pub page: Range<u64>,
    pub times: TimeRange,
    /// The block has deletes or starts a wide row, so a time range cannot skip it.
    pub unskippable: bool,
    pub continuation: Option<Box<Continuation>>,
}

/// Marks a block that holds a later record of a wide row.
#[derive(Clone)]
pub(crate) struct Continuation {
    pub blocks_back: u32,
    pub family: Box<[u8]>,
    pub qualifier: Box<[u8]>,
}

/// A partition's decoded index.
pub(crate) struct Partition {
    pub separators: Separators,
    /// As many as there are separators, and at least one.
    pub blocks: Vec<BlockInfo>,
    /// Whether any block continues a wide row. If none does, a scan of cached blocks skips
    /// `blocks`.
    has_wide_rows: bool,
    /// The file's, if it has one.
    pub codebook: Option<Arc<CachedCodebook>>,
}

impl Partition {
    pub fn new(separators: Separators, blocks: Vec<BlockInfo>) -> Self {
        let has_wide_rows = blocks.iter().any(|block| block.continuation.is_some());
        Self { separators, blocks, has_wide_rows, codebook: None }
    }

    #[inline]
    pub fn codebook(&self) -> Option<&Arc<Codebook>> {
        self.codebook.as_ref().map(|cached| &cached.codebook)
    }

    /// The entry of the file's block `number`, which is in this partition.
    #[inline]
    pub fn info(&self, number: u32) -> &BlockInfo {
        &self.blocks[(number % BLOCKS_PER_PARTITION) as usize]
    }

    /// If block `number` continues a wide row, the block in which that row starts.
    #[inline]
    pub fn row_start(&self, number: u32) -> Option<u32> {
        let continuation =
            self.has_wide_rows.then(|| self.info(number).continuation.as_ref())??;
        Some(number - continuation.blocks_back)
    }

    /// Whether a reader of the cells in `times` needs block `number`.
    #[inline]
    pub fn is_needed(&self, number: u32, times: TimeRange) -> bool {
        times == TimeRange::ALL
            || self.info(number).unskippable
            || !self.info(number).times.intersect(times).is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        let columns = self.blocks.iter().filter_map(|block| block.continuation.as_ref());
        let columns: usize = columns.map(|at| 96 + at.family.len() + at.qualifier.len()).sum();
        self.separators.size_bytes() + size_of_val(&*self.blocks) + columns
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.separators.encode(out);
        put_varint(out, self.blocks.first().map_or(0, |block| block.page.start));
        let mut before = [0, 0];
        for block in &self.blocks {
            put_varint(out, block.page.end - block.page.start);
            for (time, before) in [block.times.oldest, block.times.newest].iter().zip(&mut before) {
                put_signed(out, time.as_micros().wrapping_sub(*before));
                *before = time.as_micros();
            }
            let blocks_back = block.continuation.as_ref().map_or(0, |at| at.blocks_back);
            put_varint(out, u64::from(blocks_back) << 1 | u64::from(block.unskippable));
            if let Some(at) = &block.continuation {
                put_bytes(out, &at.family);
                put_bytes(out, &at.qualifier);
            }
        }
    }

    /// Reads the partition that holds the blocks numbered `numbers`.
    pub fn decode(decoder: &mut Decoder<'_>, numbers: Range<u32>) -> Option<Self> {
        let separators = Separators::decode(decoder).filter(|all| all.len() == numbers.len())?;
        let mut offset = decoder.varint()?;
        let (mut oldest, mut newest) = (0_i64, 0_i64);
        let mut blocks = Vec::with_capacity(numbers.len());
        for number in numbers {
            let page = offset..offset.checked_add(decoder.varint()?)?;
            offset = page.end;
            oldest = oldest.wrapping_add(decoder.signed()?);
            newest = newest.wrapping_add(decoder.signed()?);
            let kind = decoder.varint()?;
            let continuation = match u32::try_from(kind >> 1).ok().filter(|&back| back <= number)? {
                0 => None,
                blocks_back => {
                    let (family, qualifier) = (decoder.bytes()?.into(), decoder.bytes()?.into());
                    Some(Box::new(Continuation { blocks_back, family, qualifier }))
                }
            };
            let [oldest, newest] = [oldest, newest].map(Timestamp::from_micros);
            let times = TimeRange { oldest, newest };
            blocks.push(BlockInfo { page, times, unskippable: kind & 1 != 0, continuation });
        }
        Some(Self::new(separators, blocks))
    }
}
