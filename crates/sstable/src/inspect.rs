//! Verifying a whole file, and reading past any damage, for check, dump and salvage.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use widerow_model::{Error, HashedKey, KeyRange, Result};
use widerow_row::shaped::{Codebook, unpack};
use widerow_row::{Encoding, Record, StoredRecord};

use crate::block::{self, Block};
use crate::partition::BLOCKS_PER_PARTITION;
use crate::row_table::{RowPosition, RowTable};
use crate::{Compression, FileMetadata, FileStore, SsTable, page};

/// A part of a file, as [`SsTable::walk`] reports it.
pub enum WalkItem<'a> {
    /// An undamaged block.
    Block {
        /// Where it lies in the file.
        page: Range<u64>,
        /// Whether it is a packed block.
        is_packed: bool,
        /// Its records, in the plain encoding.
        records: &'a [Record],
    },
    /// A part that cannot be read.
    Corruption(Corruption),
}

/// Damage, and the rows that it touches.
#[derive(Clone, Debug)]
pub struct Corruption {
    /// The error, which names the file and the offset.
    pub cause: Error,
    /// A range that covers every row that cannot be read whole. Empty if only an index is lost.
    pub keys: KeyRange,
    /// Whether a lookup can still tell that the file lacks a row in that range.
    pub is_indexed: bool,
}

impl SsTable {
    /// Opens a file that no manifest describes. Its metadata is a placeholder, so the result serves
    /// only for [`Self::walk`] and the methods built on it.
    pub fn without_metadata(store: &Arc<FileStore>, number: u64) -> Result<Arc<Self>> {
        let mut metadata = FileMetadata::blank(number, Compression::Zstd);
        metadata.size_bytes = store.vfs.open(&store.path(number))?.size()?;
        Ok(Self::new(store.clone(), metadata))
    }

    /// Reads and verifies every page in order, bypassing the cache.
    pub fn walk<E>(&self, visit: impl FnMut(WalkItem<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut walk =
            Walk { file: self, visit, codebook: None, validator: BlockValidator::default() };
        let index = match self.index().and_then(|index| Ok((index, self.codebook(index)?))) {
            Ok((index, codebook)) => {
                walk.codebook = codebook.map(|cached| cached.codebook.clone());
                index
            }
            Err(cause) => {
                walk.codebook = self.search_for_codebook().map(Arc::new);
                walk.read_unindexed(0..u64::MAX)?;
                return walk.corruption(cause, KeyRange::ALL, false);
            }
        };
        for (at, page) in index.pages.iter().enumerate() {
            let keys = index.separators.range(at, None);
            let start = at.checked_sub(1).map_or(0, |before| index.pages[before].end);
            self.will_need(start..page.end);
            let loaded = match self.read_partition(index, at as u32) {
                Ok(loaded) => loaded,
                Err(cause) => {
                    let keys =
                        if walk.read_unindexed(start..page.start)? { KeyRange::NONE } else { keys };
                    walk.corruption(cause, keys, false)?;
                    continue;
                }
            };
            for (slot, info) in loaded.partition.blocks.iter().enumerate() {
                let cause = match self.page_or_packed(info.page.clone(), |it| walk.unpack(it)) {
                    Ok(block) if walk.block(&block, &info.page, Some((&loaded.rows, slot)))? => {
                        continue;
                    }
                    Ok(_) => self.malformed(info.page.start, "block"),
                    Err(cause) => cause,
                };
                let keys = loaded.partition.separators.range(slot, keys.end.clone());
                walk.corruption(cause, keys, true)?;
            }
        }
        Ok(())
    }

    /// Finds the codebook without the index. Only the index and the footer come after it.
    fn search_for_codebook(&self) -> Option<Codebook> {
        let number = self.metadata().number;
        let bytes = self.store.readable_part(number, 0..u64::MAX);
        let pages = Vec::from_iter(page::find_all(number, 0, &bytes));
        let decode = |&(offset, page)| page::decode(number, offset, page, |_| None).ok();
        pages.iter().rev().take(3).filter_map(decode).find_map(Codebook::decode)
    }

    /// All the damage in the file, in key order.
    pub fn corruptions(&self) -> Vec<Corruption> {
        let mut corruptions = Vec::new();
        let Ok(()) = self.walk(|item| {
            if let WalkItem::Corruption(corruption) = item {
                corruptions.push(corruption);
            }
            Ok::<_, Infallible>(())
        });
        corruptions
    }
}

/// The state of one [`SsTable::walk`].
struct Walk<'a, V> {
    file: &'a SsTable,
    visit: V,
    codebook: Option<Arc<Codebook>>,
    validator: BlockValidator,
}

impl<V: FnMut(WalkItem<'_>) -> Result<(), E>, E> Walk<'_, V> {
    fn unpack(&self, packed: &[u8]) -> Option<Block> {
        unpack(packed, self.codebook.as_ref()?, None)
    }

    /// Validates and reports a block. Returns false if it is malformed. `listing` is its
    /// partition's row table, and the block's position in the partition.
    fn block(
        &mut self,
        block: &Block,
        page: &Range<u64>,
        listing: Option<(&RowTable, usize)>,
    ) -> Result<bool, E> {
        let Some(records) = self.validator.validate(block, listing) else {
            return Ok(false);
        };
        let is_packed = block.attachment::<Codebook>().is_some();
        let records = Vec::from_iter(records.iter().map(StoredRecord::to_plain));
        (self.visit)(WalkItem::Block { page: page.clone(), is_packed, records: &records })
            .map(|()| true)
    }

    /// Reports damage. `keys` is the range that an index records for the damaged blocks.
    fn corruption(&mut self, cause: Error, mut keys: KeyRange, is_indexed: bool) -> Result<(), E> {
        let BlockValidator { last_key, continues, follows_corruption } = &mut self.validator;
        if !keys.is_empty() || is_indexed {
            let after_last = KeyRange::key(&last_key).end.unwrap_or_default();
            keys.start = if *continues { last_key.clone() } else { keys.start.max(after_last) };
            *follows_corruption = true;
        }
        (self.visit)(WalkItem::Corruption(Corruption { cause, keys, is_indexed }))
    }

    /// Reads the blocks in `range` without an index, finding each page's end by its checksum, up to
    /// the first damage. Returns whether it reached the end of the range.
    fn read_unindexed(&mut self, range: Range<u64>) -> Result<bool, E> {
        let number = self.file.metadata().number;
        let bytes = self.file.store.readable_part(number, range.clone());
        let is_index = (0..=BLOCKS_PER_PARTITION).map(|n| n == BLOCKS_PER_PARTITION).cycle();
        let mut end = range.start;
        for ((offset, found), is_index) in page::find_all(number, range.start, &bytes).zip(is_index)
        {
            let page = offset..offset + found.len() as u64;
            let Ok(payload) = page::decode(number, offset, found, |it| self.unpack(it)) else {
                break;
            };
            if !is_index && !self.block(&payload, &page, None)? {
                break;
            }
            end = page.end;
        }
        Ok(end == range.end)
    }
}

/// Checks each block against the end of the one before.
#[derive(Default)]
struct BlockValidator {
    last_key: Vec<u8>,
    /// Whether that row continues in the next block.
    continues: bool,
    follows_corruption: bool,
}

impl BlockValidator {
    /// The records of a block, if they are whole, in order, and where the row table says.
    fn validate(
        &mut self,
        block: &Block,
        listing: Option<(&RowTable, usize)>,
    ) -> Option<Vec<StoredRecord>> {
        let (mut records, mut offset) = (Vec::new(), 0);
        let (mut last_key, mut continues) = (&self.last_key[..], self.continues);
        for range in block::records(block) {
            let key = Record::key_of(&block[range.clone()]);
            let record = StoredRecord::new(block.clone().part(range.clone()));
            let stored = record.filter(is_well_formed)?;
            let record = Record::new(&block[range.clone()])?;
            let follows_corruption = self.follows_corruption && offset == 0;
            let is_listed = |(rows, block): (&RowTable, usize)| {
                let hash = HashedKey::new(key).hash;
                let mut candidates = (0..).map_while(|skip| rows.candidate(hash, skip));
                candidates.any(|found| found == RowPosition { block, offset })
            };
            let is_in_place = match record.continued() {
                true => follows_corruption && key > last_key || continues && key == last_key,
                false => {
                    key > last_key
                        && (follows_corruption || !continues)
                        && listing.is_none_or(is_listed)
                }
            };
            is_in_place.then_some(())?;
            (last_key, continues, offset) = (key, record.continues(), range.end);
            records.push(stored);
        }
        (offset > 0 && offset == block.len()).then_some(())?;
        *self = Self { last_key: last_key.into(), continues, follows_corruption: false };
        Some(records)
    }
}

fn is_well_formed(record: &StoredRecord) -> bool {
    let mut entries = match record.encoding() {
        Encoding::Plain(record) => record.entries(),
        Encoding::Shaped(record) => return record.is_well_formed(),
    };
    while entries.bytes_left() > 0 {
        if entries.next().is_none() {
            return false;
        }
    }
    true
}
