//! Reading one finished file.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use widerow_model::delta::{Bounds, Delta, Record};
use widerow_model::{Error, ErrorKind, HashedKey, KeyRange, Result, TimeRange};

use crate::block::Block;
use crate::index::{FOOTER_BYTES, Footer, Index, VERSION};
use crate::page::{self, Payload};
use crate::partition::{BLOCKS_PER_PARTITION, BlockInfo, Partition};
use crate::store::{Item, Part, Store};
use crate::wide_row::WideRow;

/// What the manifest records of a file, so that most questions need not open it.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    /// Names the file.
    pub number: u64,
    /// Its exact size.
    pub size_bytes: u64,
    /// The size of its records before compression.
    pub data_bytes: u64,
    /// Whether its writer tried to compress it.
    pub compressed: bool,
    /// From its first key to just after its last.
    pub keys: KeyRange,
    /// The bounds of all its records.
    pub bounds: Bounds,
    /// For each family, the bounds of the records that mention it.
    pub families: Vec<(Vec<u8>, Bounds)>,
}

/// What a reader needs of a file.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Cells outside this range may be left out. Deletes never are.
    pub times: TimeRange,
    /// Whether the blocks read are worth a place in the cache.
    pub cache: bool,
}

impl Access {
    /// Everything, for a user.
    pub const READ: Self = Self { times: TimeRange::ALL, cache: true };
    /// Everything, once, for background work.
    pub const SWEEP: Self = Self { times: TimeRange::ALL, cache: false };
}

/// A sorted file. It is opened on first use, and every byte read from it is verified.
pub struct SsTable {
    store: Arc<Store>,
    summary: Summary,
    index: OnceLock<Index>,
    obsolete: AtomicBool,
}

impl SsTable {
    /// A handle on the file that `summary` describes.
    pub fn new(store: Arc<Store>, summary: Summary) -> Arc<Self> {
        Arc::new(Self { store, summary, index: OnceLock::new(), obsolete: AtomicBool::new(false) })
    }

    /// What the manifest records.
    #[inline]
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Has the file deleted when its last reader lets go. No durable manifest may name it.
    pub fn mark_obsolete(&self) {
        if !self.obsolete.swap(true, Ordering::Relaxed) {
            self.store.pinned_bytes.fetch_add(self.summary.size_bytes, Ordering::Relaxed);
        }
    }

    /// Whether a reader with this `access` needs the file at all.
    #[inline]
    pub fn matters(&self, access: Access) -> bool {
        let bounds = &self.summary.bounds;
        bounds.deletes || !bounds.times.intersect(access.times).is_empty()
    }

    /// The row's delta, if the file has one, labelled with `epoch`.
    #[inline]
    pub fn get(
        self: &Arc<Self>,
        key: HashedKey<'_>,
        epoch: u64,
        access: Access,
    ) -> Result<Option<Delta>> {
        let Some(at) = self.index()?.separators.find(key.bytes) else { return Ok(None) };
        let partition = self.partition(at as u32)?;
        if !partition.filter.may_contain(key.hash) {
            return Ok(None);
        }
        let Some(within) = partition.separators.find(key.bytes) else { return Ok(None) };
        let info = &partition.blocks[within];
        if info.continuation.is_some() || !info.matters(access.times) {
            return Ok(None);
        }
        let number = at as u32 * BLOCKS_PER_PARTITION + within as u32;
        let block = self.block(number, info, access)?;
        let Some(index) = block.find(key) else { return Ok(None) };
        self.delta(number, info, block.into_record(index), epoch, access).map(Some)
    }

    /// The record at a place chosen by `random`, with each stored byte about as likely as any
    /// other, and how far into the record that place is.
    pub fn sample(&self, random: u64) -> Result<(Record, usize)> {
        let offset = (random >> 16) % self.summary.size_bytes.max(1);
        let pages = &self.index()?.pages;
        let at = pages.partition_point(|page| page.end <= offset).min(pages.len() - 1);
        let partition = self.partition(at as u32)?;
        let blocks = &partition.blocks;
        let within = blocks.partition_point(|info| info.page.end <= offset).min(blocks.len() - 1);
        let number = at as u32 * BLOCKS_PER_PARTITION + within as u32;
        let block = self.block(number, &blocks[within], Access::SWEEP)?;
        let byte = (block.size_bytes() * usize::from(random as u16)) >> 16;
        let index = (0..block.count()).rfind(|&index| block.span(index).start <= byte).unwrap_or(0);
        let depth = byte.saturating_sub(block.span(index).start);
        Ok((self.record(&blocks[within], block.into_record(index))?, depth))
    }

    #[inline]
    pub(crate) fn index(&self) -> Result<&Index> {
        self.index.get().map_or_else(|| self.load_index(), Ok)
    }

    #[cold]
    fn load_index(&self) -> Result<&Index> {
        let size_bytes = self.summary.size_bytes;
        let footer_offset = size_bytes.saturating_sub(FOOTER_BYTES);
        let footer = Footer::decode(&self.page(footer_offset..size_bytes)?.bytes);
        let footer = footer.ok_or_else(|| self.malformed(footer_offset, "footer"))?;
        if footer.version != VERSION {
            let problem = format!("format version {} is not known to this release", footer.version);
            let path = self.store.path(self.summary.number);
            return Err(Error::in_file(ErrorKind::UnsupportedFormat, &path, problem));
        }
        let index = Index::decode(&self.page(footer.index_offset..footer_offset)?.bytes);
        let index = index.ok_or_else(|| self.malformed(footer.index_offset, "index"))?;
        Ok(self.index.get_or_init(|| {
            self.store.resident_bytes.fetch_add(index.size_bytes(), Ordering::Relaxed);
            index
        }))
    }

    #[inline]
    pub(crate) fn partition(&self, at: u32) -> Result<Arc<Partition>> {
        let key = (self.summary.number, Part::Partition(at));
        if let Some(Item::Partition(partition)) = self.store.cache.get(&key) {
            return Ok(partition);
        }
        let index = self.index()?;
        let page = index.pages[at as usize].clone();
        let partition = Partition::decode(&self.page(page.clone())?.bytes, index.blocks_of(at));
        let partition = Arc::new(partition.ok_or_else(|| self.malformed(page.start, "index"))?);
        self.store.cache.insert(key, Item::Partition(partition.clone()));
        Ok(partition)
    }

    /// A plain block of a mapped file is never cached: the mapping is its cache. It is verified on
    /// every use, since the system may have read it from the disk again.
    #[inline]
    pub(crate) fn block(&self, number: u32, info: &BlockInfo, access: Access) -> Result<Block> {
        let key = (self.summary.number, Part::Block(number));
        let may_be_cached = self.summary.compressed || !self.store.memory_map;
        let bytes = match may_be_cached.then(|| self.store.cache.get(&key)) {
            Some(Some(Item::Block(bytes))) => bytes,
            _ => {
                let Payload { bytes, was_compressed } = self.page(info.page.clone())?;
                if access.cache && (was_compressed || !self.store.memory_map) {
                    self.store.cache.insert(key, Item::Block(bytes.clone()));
                }
                bytes
            }
        };
        Block::new(bytes).ok_or_else(|| self.malformed(info.page.start, "block"))
    }

    #[inline]
    pub(crate) fn record(&self, info: &BlockInfo, bytes: Bytes) -> Result<Record> {
        Record::new(bytes).ok_or_else(|| self.malformed(info.page.start, "record"))
    }

    /// The delta that starts with `record`, from block `number`.
    #[inline]
    pub(crate) fn delta(
        self: &Arc<Self>,
        number: u32,
        info: &BlockInfo,
        record: Bytes,
        epoch: u64,
        access: Access,
    ) -> Result<Delta> {
        let first = self.record(info, record)?;
        let wide_row = || Arc::new(WideRow { file: self.clone(), start: number, access }) as _;
        Ok(Delta { rest: first.header().continues().then(wide_row), first, epoch })
    }

    #[inline]
    fn page(&self, range: Range<u64>) -> Result<Payload> {
        let Summary { number, size_bytes, .. } = self.summary;
        let offset = range.start;
        page::unpack(number, offset, self.store.read(number, size_bytes, range)?)
            .map_err(|problem| Error::corrupt(&self.store.path(number), offset, problem))
    }

    #[cold]
    pub(crate) fn malformed(&self, offset: u64, part: &str) -> Error {
        let path = self.store.path(self.summary.number);
        Error::corrupt(&path, offset, format!("the {part} is malformed"))
    }
}

impl Drop for SsTable {
    fn drop(&mut self) {
        let (store, Summary { number, size_bytes, .. }) = (&self.store, &self.summary);
        store.close_handle(*number);
        if let Some(index) = self.index.get() {
            store.resident_bytes.fetch_sub(index.size_bytes(), Ordering::Relaxed);
            let partitions = (0..index.pages.len() as u32).map(Part::Partition);
            if !store.cache.is_empty() {
                for part in partitions.chain((0..index.block_count).map(Part::Block)) {
                    store.cache.remove(&(*number, part));
                }
            }
        }
        if *self.obsolete.get_mut() {
            store.pinned_bytes.fetch_sub(*size_bytes, Ordering::Relaxed);
            store.remove(store.path(*number));
        }
    }
}
