//! A block: a few kilobytes of records, sorted by key.
//!
//! ```text
//! block = (length:varint  record)*
//! ```
//!
//! Keys are stored whole, so a read can return a record without copying it. The partition's row
//! table holds each record's offset.

use std::ops::Range;

use widerow_bytes::SharedBytes;
use widerow_bytes::codec::Decoder;
use widerow_row::Record;

/// A verified, uncompressed block.
pub(crate) type Block = SharedBytes;

/// The limit on a record's offset in its block, which must fit in a row table entry.
pub(crate) const MAX_BLOCK_BYTES: usize = 8 << 10;
/// Keeps a walk through a block short, and a partition's row table small.
pub(crate) const MAX_BLOCK_ROWS: usize = 32;

/// The byte range of the record whose length prefix is at `offset`. `None` at the block's end.
#[inline(always)]
pub(crate) fn record_at(block: &[u8], offset: usize) -> Option<Range<usize>> {
    let mut decoder = Decoder::new(block.get(offset..)?);
    let len = decoder.bytes()?.len();
    let end = block.len() - decoder.rest().len();
    Some(end - len..end)
}

/// The byte ranges of all the block's records.
#[inline]
pub(crate) fn records(block: &[u8]) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(record_at(block, 0), |record| record_at(block, record.end))
}

/// The offset of the row `key`, which is either 0 or the one that the row table `listed`.
#[inline]
pub(crate) fn find(block: &[u8], key: &[u8], listed: usize) -> Option<usize> {
    let is_there =
        |at: &usize| record_at(block, *at).is_some_and(|it| Record::key_of(&block[it]) == key);
    [0, listed].into_iter().find(is_there)
}
