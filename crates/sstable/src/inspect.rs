//! Reading all of a file, past any damage.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use widerow_model::{Bounds, Error, HashedKey, KeyRange, Result};
use widerow_row::Record;

use crate::partition::BLOCKS_PER_PARTITION;
use crate::row_table::{Place, RowTable};
use crate::{Compression, FileMetadata, FileStore, SsTable, block, page};

/// What [`SsTable::walk`] comes upon.
pub enum WalkItem<'a> {
    /// A sound block.
    Block {
        /// Where it lies in the file.
        page: Range<u64>,
        /// What it holds.
        records: &'a [Record<&'a [u8]>],
    },
    /// A part that cannot be read.
    Corruption(Corruption),
}

/// Damage, and the rows that it touches.
#[derive(Clone, Debug)]
pub struct Corruption {
    /// Names the file and the place.
    pub cause: Error,
    /// Holds every row that cannot be read whole. Empty if only an index is lost.
    pub keys: KeyRange,
    /// Whether a lookup can still tell that the file lacks a row in that range.
    pub is_indexed: bool,
}

impl SsTable {
    /// A handle, good only for [`Self::walk`] and what is built on it, on a file that no manifest
    /// describes.
    pub fn unlisted(store: &Arc<FileStore>, number: u64) -> Result<Arc<Self>> {
        let metadata = FileMetadata {
            number,
            size_bytes: store.vfs.open(&store.path(number))?.size()?,
            data_bytes: 0,
            compression: Compression::Zstd,
            keys: KeyRange::ALL,
            bounds: Bounds::EMPTY,
            families: Vec::new(),
        };
        Ok(Self::new(store.clone(), metadata))
    }

    /// Reads and verifies every page, in order and past the cache.
    pub fn walk<E>(&self, visit: impl FnMut(WalkItem<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut walk = Walk { file: self, visit, order: Order::default() };
        let index = match self.index() {
            Ok(index) => index,
            Err(cause) => {
                walk.carve(0..u64::MAX)?;
                return walk.corruption(cause, KeyRange::ALL, false);
            }
        };
        for (at, page) in index.pages.iter().enumerate() {
            let keys = index.separators.range(at, None);
            let loaded = match self.read_partition(index, at as u32) {
                Ok(loaded) => loaded,
                Err(cause) => {
                    let start = at.checked_sub(1).map_or(0, |before| index.pages[before].end);
                    let keys = if walk.carve(start..page.start)? { KeyRange::NONE } else { keys };
                    walk.corruption(cause, keys, false)?;
                    continue;
                }
            };
            for (slot, info) in loaded.partition().blocks.iter().enumerate() {
                let cause = match self.page(info.page.clone()) {
                    Ok(block) if walk.block(&block, &info.page, Some((&loaded.rows, slot)))? => {
                        continue;
                    }
                    Ok(_) => self.malformed(info.page.start, "block"),
                    Err(cause) => cause,
                };
                walk.corruption(
                    cause,
                    loaded.partition().separators.range(slot, keys.end.clone()),
                    true,
                )?;
            }
        }
        Ok(())
    }

    /// All the damage in the file, in key order.
    pub fn corruptions(&self) -> Vec<Corruption> {
        let mut corruptions = Vec::new();
        let Ok(()) = self.walk(|part| {
            if let WalkItem::Corruption(corruption) = part {
                corruptions.push(corruption);
            }
            Ok::<_, Infallible>(())
        });
        corruptions
    }
}

struct Walk<'a, V> {
    file: &'a SsTable,
    visit: V,
    order: Order,
}

impl<V: FnMut(WalkItem<'_>) -> Result<(), E>, E> Walk<'_, V> {
    /// False if the block is malformed. `listing` is its partition's row table, and its place there.
    fn block(
        &mut self,
        block: &[u8],
        page: &Range<u64>,
        listing: Option<(&RowTable, usize)>,
    ) -> Result<bool, E> {
        let Some(records) = self.order.admit(block, listing) else { return Ok(false) };
        (self.visit)(WalkItem::Block { page: page.clone(), records: &records }).map(|()| true)
    }

    /// `keys` is what an index says of the blocks concerned.
    fn corruption(&mut self, cause: Error, mut keys: KeyRange, is_indexed: bool) -> Result<(), E> {
        let Order { last_key, continues, follows_flaw } = &mut self.order;
        if !keys.is_empty() || is_indexed {
            let after_last = KeyRange::key(&last_key).end.unwrap_or_default();
            keys.start = if *continues { last_key.clone() } else { keys.start.max(after_last) };
            *follows_flaw = true;
        }
        (self.visit)(WalkItem::Corruption(Corruption { cause, keys, is_indexed }))
    }

    /// Reads the blocks in `range` with no index, by trying checksums, as far as they are sound.
    /// Says whether they fill it.
    fn carve(&mut self, range: Range<u64>) -> Result<bool, E> {
        let number = self.file.metadata().number;
        let bytes = self.file.store.readable_part(number, range.clone());
        let (mut rest, mut offset) = (&bytes[..], range.start);
        for is_index in (0..=BLOCKS_PER_PARTITION).map(|n| n == BLOCKS_PER_PARTITION).cycle() {
            let Some(found) = page::find(number, offset, rest) else { break };
            let page = offset..offset + found.len() as u64;
            let Ok(payload) = page::unpack(number, offset, found) else { break };
            if !is_index && !self.block(&payload, &page, None)? {
                break;
            }
            (rest, offset) = (&rest[found.len()..], page.end);
        }
        Ok(offset == range.end)
    }
}

/// What the blocks so far demand of the next.
#[derive(Default)]
struct Order {
    last_key: Vec<u8>,
    /// Whether that row goes on in the next block.
    continues: bool,
    follows_flaw: bool,
}

impl Order {
    /// The records of a block, if they are whole, in order, and where the row table says.
    fn admit<'a>(
        &mut self,
        block: &'a [u8],
        listing: Option<(&RowTable, usize)>,
    ) -> Option<Vec<Record<&'a [u8]>>> {
        let (mut records, mut offset) = (Vec::new(), 0);
        let (mut last_key, mut continues) = (&self.last_key[..], self.continues);
        for place in block::records(block) {
            let bytes = &block[place.clone()];
            let (key, record) = (Record::key_of(bytes), Record::new(bytes).filter(is_whole)?);
            let follows_flaw = self.follows_flaw && offset == 0;
            let is_listed = |(rows, block): (&RowTable, usize)| {
                let hash = HashedKey::new(key).hash;
                let mut candidates = (0..).map_while(|skip| rows.candidate(hash, skip));
                candidates.any(|found| found == Place { block, offset })
            };
            let is_in_place = match record.continued() {
                true => follows_flaw && key > last_key || continues && key == last_key,
                false => {
                    key > last_key && (follows_flaw || !continues) && listing.is_none_or(is_listed)
                }
            };
            is_in_place.then_some(())?;
            (last_key, continues, offset) = (key, record.continues(), place.end);
            records.push(record);
        }
        (offset > 0 && offset == block.len()).then_some(())?;
        *self = Self { last_key: last_key.into(), continues, follows_flaw: false };
        Some(records)
    }
}

fn is_whole(record: &Record<&[u8]>) -> bool {
    let mut entries = record.entries();
    while entries.bytes_left() > 0 {
        if entries.next().is_none() {
            return false;
        }
    }
    true
}
