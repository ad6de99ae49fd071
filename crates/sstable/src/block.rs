//! A few kilobytes of records, sorted by key.
//!
//! ```text
//! block = count:u16  fingerprint:u8 * count  start:u16 * count  record * count
//! ```
//!
//! A fingerprint is the low byte of the key's hash, so a lookup touches only the record that it
//! wants. Starts count from the first record. Keys are stored whole, so records can be lent out.

use std::ops::Range;

use bytes::{Buf, Bytes};
use widerow_model::HashedKey;
use widerow_model::codec::compare;
use widerow_model::delta::split_key;

/// Keeps every start within 16 bits.
pub(crate) const MAX_BLOCK_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct BlockBuilder {
    fingerprints: Vec<u8>,
    starts: Vec<u8>,
    records: Vec<u8>,
}

impl BlockBuilder {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn add(&mut self, key_hash: u64, record: &[u8]) {
        self.fingerprints.push(key_hash as u8);
        self.starts.extend((self.records.len() as u16).to_le_bytes());
        self.records.extend_from_slice(record);
    }

    pub fn finish_into(&mut self, out: &mut Vec<u8>) {
        out.extend((self.fingerprints.len() as u16).to_le_bytes());
        for part in [&mut self.fingerprints, &mut self.starts, &mut self.records] {
            out.append(part);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    bytes: Bytes,
    count: usize,
}

impl Block {
    /// `None` if the bytes cannot be a block.
    #[inline]
    pub fn new(bytes: Bytes) -> Option<Self> {
        let count = usize::from(u16::from_le_bytes(*bytes.first_chunk()?));
        (count > 0 && 2 + 3 * count <= bytes.len()).then_some(Self { bytes, count })
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Where record `index` lies. Empty if the starts are malformed.
    #[inline]
    pub fn span(&self, index: usize) -> Range<usize> {
        let (starts, records) = (2 + self.count, 2 + 3 * self.count);
        let (starts, _) = self.bytes[starts..records].as_chunks();
        let start_of = |index| match starts.get(index) {
            Some(&start) => self.bytes.len().min(records + usize::from(u16::from_le_bytes(start))),
            None => self.bytes.len(),
        };
        let start = start_of(index);
        start..start_of(index + 1).max(start)
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        split_key(&self.bytes[self.span(index)]).0
    }

    #[inline]
    pub fn record(&self, index: usize) -> Bytes {
        self.bytes.slice(self.span(index))
    }

    /// As [`Self::record`], but spares a turn of the reference count.
    #[inline]
    pub fn into_record(mut self, index: usize) -> Bytes {
        let span = self.span(index);
        self.bytes.truncate(span.end);
        self.bytes.advance(span.start);
        self.bytes
    }

    #[inline]
    pub fn find(&self, key: HashedKey<'_>) -> Option<usize> {
        let mut fingerprints = self.bytes[2..2 + self.count].iter().enumerate();
        let is_match =
            |&(index, &print): &_| print == key.hash as u8 && self.key(index) == key.bytes;
        fingerprints.find(is_match).map(|(index, _)| index)
    }

    /// How many records have keys below `key`.
    pub fn count_below(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = (low + high) / 2;
            if compare(self.key(middle), key).is_lt() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}
