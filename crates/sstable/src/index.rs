//! A file's top index, and the footer that leads to it.
//!
//! ```text
//! index  = block count:varint  separators  page * partitions  [page of the codebook]
//! page   = offset:varint  length:varint
//! footer = a plain page of:  index offset:u64  version:u32  "widerowT"
//! ```
//!
//! Each separator is that of a partition's first block. The index's page ends at the footer.
//! Version 1 differs only in having no codebook, and so no packed blocks.

use std::ops::Range;

use widerow_bytes::codec::{Decoder, put_varint};

use crate::Separators;
use crate::cache::CacheEntries;
use crate::cache_entry::CacheEntry;
use crate::partition::BLOCKS_PER_PARTITION;

pub(crate) const VERSION: u32 = 2;
pub(crate) const FOOTER_BYTES: u64 = 25;
const MAGIC: [u8; 8] = *b"widerowT";

pub(crate) struct Index {
    /// The number of blocks in the file: at least one.
    pub block_count: u32,
    pub separators: Separators,
    /// Where each partition's index lies in the file.
    pub pages: Vec<Range<u64>>,
    /// Where the codebook lies, if the file has packed blocks.
    pub codebook_page: Option<Range<u64>>,
    /// Each partition's entry in the cache.
    pub cache_entries: CacheEntries,
}

impl Index {
    pub fn new(
        block_count: u32,
        separators: Separators,
        pages: Vec<Range<u64>>,
        codebook_page: Option<Range<u64>>,
    ) -> Self {
        let cache_entries = pages.iter().map(|_| CacheEntry::default()).collect();
        Self { block_count, separators, pages, codebook_page, cache_entries }
    }

    pub fn size_bytes(&self) -> usize {
        self.separators.size_bytes() + size_of_val(&*self.pages) + size_of_val(&*self.cache_entries)
    }

    /// The numbers of a partition's blocks.
    pub fn blocks_of(&self, partition: u32) -> Range<u32> {
        let first = partition * BLOCKS_PER_PARTITION;
        first..self.block_count.min(first + BLOCKS_PER_PARTITION)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.block_count.into());
        self.separators.encode(out);
        for page in self.pages.iter().chain(&self.codebook_page) {
            put_varint(out, page.start);
            put_varint(out, page.end - page.start);
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let decoder = &mut Decoder::new(bytes);
        let block_count = decoder.number().filter(|count| (1..1_u32 << 31).contains(count))?;
        let partitions = block_count.div_ceil(BLOCKS_PER_PARTITION) as usize;
        let separators = Separators::decode(decoder).filter(|all| all.len() == partitions)?;
        let page = |decoder: &mut Decoder<'_>| {
            let offset = decoder.varint()?;
            Some(offset..offset.checked_add(decoder.varint()?)?)
        };
        let pages = (0..partitions).map(|_| page(decoder)).collect::<Option<_>>()?;
        let codebook_page = if decoder.rest().is_empty() { None } else { Some(page(decoder)?) };
        Some(Self::new(block_count, separators, pages, codebook_page))
    }
}

pub(crate) struct Footer {
    pub index_offset: u64,
    pub version: u32,
}

impl Footer {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.index_offset.to_le_bytes());
        out.extend(self.version.to_le_bytes());
        out.extend(MAGIC);
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut decoder = Decoder::new(bytes);
        let index_offset = u64::from_le_bytes(decoder.array()?);
        let version = u32::from_le_bytes(decoder.array()?);
        (decoder.rest() == MAGIC).then_some(Self { index_offset, version })
    }
}
