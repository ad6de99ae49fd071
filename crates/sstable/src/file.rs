//! The [`SsTable`]: reading one finished file's indexes and blocks, through the cache.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use widerow_bytes::SharedBytes;
use widerow_bytes::codec::Decoder;
use widerow_model::{Error, ErrorKind, Result, TimeRange, errors};
use widerow_row::shaped::{Codebook, unpack};
use widerow_row::{Record, StoredRecord};

use crate::block::{self, Block};
use crate::cache_entry::LoadedPartition;
use crate::codebook::{CachedCodebook, CodebookSlot};
use crate::file_store::FileStore;
use crate::index::{FOOTER_BYTES, Footer, Index, VERSION};
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::read_ahead::ReadAhead;
use crate::row_table::RowTable;
use crate::{CacheGuard, FileMetadata};

/// Which cells a reader needs, and whether it fills the cache.
#[derive(Clone, Copy, Debug)]
pub struct ReadOptions {
    /// Cells outside this range may be left out. Deletes never are.
    pub times: TimeRange,
    /// Whether the blocks that are read go into the cache, and count as hits or misses.
    pub cache: bool,
}

impl ReadOptions {
    /// All cells, cached: for users' reads.
    pub const FOREGROUND: Self = Self { times: TimeRange::ALL, cache: true };
    /// All cells, not cached: for background work, which reads each block once.
    pub const BACKGROUND: Self = Self { times: TimeRange::ALL, cache: false };
}

/// A sorted file. It is opened on first use, and every byte read from it is verified.
pub struct SsTable {
    pub(crate) store: Arc<FileStore>,
    metadata: FileMetadata,
    index: OnceLock<Index>,
    codebook: CodebookSlot,
    obsolete: AtomicBool,
}

impl SsTable {
    /// A handle on the file that `metadata` describes.
    pub fn new(store: Arc<FileStore>, metadata: FileMetadata) -> Arc<Self> {
        let (index, codebook, obsolete) = Default::default();
        Arc::new(Self { store, metadata, index, codebook, obsolete })
    }

    /// What the manifest records.
    #[inline]
    pub fn metadata(&self) -> &FileMetadata {
        &self.metadata
    }

    /// Marks the file for removal when its last reader drops it. No durable manifest may name it.
    pub fn mark_obsolete(&self) {
        if !self.obsolete.swap(true, Ordering::Relaxed) {
            self.store.pinned_bytes.fetch_add(self.metadata.size_bytes, Ordering::Relaxed);
        }
    }

    /// Whether the file may hold anything that a reader with these options needs.
    #[inline]
    pub fn is_needed(&self, read_options: ReadOptions) -> bool {
        let bounds = &self.metadata.bounds;
        bounds.deletes || !bounds.times.intersect(read_options.times).is_empty()
    }

    /// Reads the file into the cache for as long as that has room to spare.
    pub fn warm(&self) -> Result<()> {
        for number in (0..self.index()?.block_count).take_while(|_| self.store.cache.has_room()) {
            let partition = self.partition(number / BLOCKS_PER_PARTITION)?;
            self.cache_block(
                number,
                &self.read_block(number, &partition, ReadOptions::BACKGROUND, None)?,
            )?;
        }
        Ok(())
    }

    /// Picks a stored byte by `random`, about uniformly. Returns its record, and its offset there.
    pub fn sample(&self, random: u64) -> Result<(Record, usize)> {
        let offset = (random >> 16) % self.metadata.size_bytes.max(1);
        let pages = &self.index()?.pages;
        let at = pages.partition_point(|page| page.end <= offset).min(pages.len() - 1);
        let partition = self.partition(at as u32)?;
        let blocks = &partition.blocks;
        let within = blocks.partition_point(|info| info.page.end <= offset).min(blocks.len() - 1);
        let number = at as u32 * BLOCKS_PER_PARTITION + within as u32;
        let (block, _) =
            self.block(number, &partition, ReadOptions::BACKGROUND, 0, &mut ReadAhead::default())?;
        let byte = (block.len() * usize::from(random as u16)) >> 16;
        let record = block::records(&block).find(|record| byte < record.end).unwrap_or_default();
        let (depth, stored_bytes) = (byte.saturating_sub(record.start), record.len());
        let record = self.record(number, block.part(record))?.to_plain();
        Ok((record.clone(), depth * record.bytes().len() / stored_bytes))
    }

    /// The lowest key and the stored size of each partition, which is about half a megabyte.
    pub fn partition_sizes(&self) -> Result<impl Iterator<Item = (Vec<u8>, u64)>> {
        let Index { separators, pages, .. } = self.index()?;
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| pages[before].end);
        Ok((0..pages.len())
            .map(move |at| (separators.key(at), pages[at].end.saturating_sub(start(at)))))
    }

    #[inline]
    pub(crate) fn loaded_index(&self) -> Option<&Index> {
        self.index.get()
    }

    #[inline]
    pub(crate) fn index(&self) -> Result<&Index> {
        self.index.get().map_or_else(|| self.load_index(), Ok)
    }

    #[cold]
    fn load_index(&self) -> Result<&Index> {
        let size_bytes = self.metadata.size_bytes;
        let footer_offset = size_bytes.saturating_sub(FOOTER_BYTES);
        let footer = Footer::decode(&self.page(footer_offset..size_bytes)?);
        let footer = footer.ok_or_else(|| self.malformed(footer_offset, "footer"))?;
        if !(1..=VERSION).contains(&footer.version) {
            let problem = format!("format version {} is not known to this release", footer.version);
            let path = self.store.path(self.metadata.number);
            return Err(errors::in_file(ErrorKind::UnsupportedFormat, &path, problem));
        }
        let index = Index::decode(&self.page(footer.index_offset..footer_offset)?);
        let index = index.ok_or_else(|| self.malformed(footer.index_offset, "index"))?;
        Ok(self.index.get_or_init(|| {
            self.store.resident_bytes.fetch_add(index.size_bytes(), Ordering::Relaxed);
            index
        }))
    }

    /// Calls `read` with partition `at`, which it loads into the cache if need be.
    #[inline]
    pub(crate) fn with_partition<T>(
        &self,
        at: u32,
        read: impl Fn(&LoadedPartition) -> T,
    ) -> Result<T> {
        let index = self.index()?;
        if let Some(found) =
            CacheGuard::with(|guard| index.cache_entries[at as usize].loaded(guard).map(&read))
        {
            return Ok(found);
        }
        let loaded = self.read_partition(index, at)?;
        let found = read(&loaded);
        self.store.cache.insert_partition(&index.cache_entries, at as usize, loaded);
        Ok(found)
    }

    /// Reads partition `at` from the file, bypassing the cache.
    #[cold]
    pub(crate) fn read_partition(&self, index: &Index, at: u32) -> Result<Box<LoadedPartition>> {
        let page = &index.pages[at as usize];
        let payload = self.page(page.clone())?;
        let mut decoder = Decoder::new(&payload);
        let partition = Partition::decode(&mut decoder, index.blocks_of(at));
        let loaded = partition.zip(RowTable::decode(decoder.rest()));
        let (mut partition, rows) = loaded.ok_or_else(|| self.malformed(page.start, "index"))?;
        partition.codebook = self.codebook(index)?;
        Ok(LoadedPartition::new(partition.into(), rows))
    }

    pub(crate) fn codebook(&self, index: &Index) -> Result<Option<Arc<CachedCodebook>>> {
        let Some(page) = index.codebook_page.clone() else { return Ok(None) };
        let malformed = || self.malformed(page.start, "codebook");
        let load = || Codebook::decode(self.page(page.clone())?).ok_or_else(malformed);
        self.codebook.get_or_load(&self.store.cache.size_bytes, load).map(Some)
    }

    #[inline]
    pub(crate) fn partition(&self, at: u32) -> Result<Arc<Partition>> {
        self.with_partition(at, |loaded| loaded.partition.clone())
    }

    /// Block `number`, and the address of its neighbour in `direction` if that is cached, or 0.
    #[inline]
    pub(crate) fn block(
        &self,
        number: u32,
        partition: &Partition,
        read_options: ReadOptions,
        direction: i32,
        read_ahead: &mut ReadAhead,
    ) -> Result<(Block, usize)> {
        let (at, slot) = (number / BLOCKS_PER_PARTITION, (number % BLOCKS_PER_PARTITION) as usize);
        let entry = &self.index()?.cache_entries[at as usize];
        let (cached, neighbour) = CacheGuard::with(|guard| {
            let Some(loaded) = entry.loaded(guard) else { return (None, 0) };
            let neighbour = loaded.block(slot.wrapping_add_signed(direction as isize));
            (loaded.block(slot).cloned(), neighbour.map_or(0, |block| block.as_ptr().addr()))
        });
        let Some(block) = cached else {
            read_ahead.note_read(self, &partition.info(number).page, direction < 0);
            return Ok((self.read_block(number, partition, read_options, None)?, neighbour));
        };
        self.record_hit(number, read_options);
        Ok((block, neighbour))
    }

    /// Counts a cache hit on block `number`, and marks the block as used.
    #[inline]
    pub(crate) fn record_hit(&self, number: u32, read_options: ReadOptions) {
        if let Some(index) = self.loaded_index().filter(|_| read_options.cache) {
            let entry = &index.cache_entries[(number / BLOCKS_PER_PARTITION) as usize];
            entry.mark_used((number % BLOCKS_PER_PARTITION) as usize);
            self.store.hits.add_one();
        }
    }

    /// Reads a block from the file, and offers it to the cache.
    ///
    /// A packed block in a mapping is about as quick to read again as to cache, so it evicts nothing.
    /// If it is not cached, and the caller wants `only` one row, the result has just that row.
    pub(crate) fn read_block(
        &self,
        number: u32,
        partition: &Partition,
        read_options: ReadOptions,
        only: Option<&[u8]>,
    ) -> Result<Block> {
        let (store, mut is_offered) = (&self.store, read_options.cache);
        let block = self.page_or_packed(partition.info(number).page.clone(), |packed| {
            is_offered &= store.cache.has_room() || !store.memory_map;
            unpack(packed, partition.codebook()?, only.filter(|_| !is_offered))
        })?;
        if read_options.cache {
            store.misses.add_one();
        }
        if is_offered {
            self.cache_block(number, &block)?;
        }
        Ok(block)
    }

    fn cache_block(&self, number: u32, block: &Block) -> Result<()> {
        let entry = &self.index()?.cache_entries[(number / BLOCKS_PER_PARTITION) as usize];
        self.store.cache.insert_block(entry, (number % BLOCKS_PER_PARTITION) as usize, block);
        Ok(())
    }

    #[inline]
    pub(crate) fn record(&self, number: u32, bytes: SharedBytes) -> Result<StoredRecord> {
        StoredRecord::new(bytes).ok_or_else(|| self.malformed_block(number))
    }

    /// The payload of a page that is not a packed block.
    pub(crate) fn page(&self, range: Range<u64>) -> Result<SharedBytes> {
        self.page_or_packed(range, |_| None)
    }

    #[inline]
    pub(crate) fn page_or_packed(
        &self,
        range: Range<u64>,
        unpack: impl FnOnce(&[u8]) -> Option<SharedBytes>,
    ) -> Result<SharedBytes> {
        self.store.page(self.metadata.number, self.metadata.size_bytes, range, unpack)
    }

    #[cold]
    pub(crate) fn malformed_block(&self, number: u32) -> Error {
        let partition = self.partition(number / BLOCKS_PER_PARTITION);
        self.malformed(partition.map_or(0, |partition| partition.info(number).page.start), "block")
    }

    #[cold]
    pub(crate) fn malformed(&self, offset: u64, part: &str) -> Error {
        let path = self.store.path(self.metadata.number);
        errors::corrupt(&path, offset, format!("the {part} is malformed"))
    }
}

impl Drop for SsTable {
    fn drop(&mut self) {
        let (store, FileMetadata { number, size_bytes, .. }) = (&self.store, &self.metadata);
        store.close_handle(*number);
        if let Some(index) = self.index.get() {
            store.resident_bytes.fetch_sub(index.size_bytes(), Ordering::Relaxed);
            store.cache.remove_file(&index.cache_entries);
        }
        if *self.obsolete.get_mut() {
            store.pinned_bytes.fetch_sub(*size_bytes, Ordering::Relaxed);
            store.remove(store.path(*number));
        }
    }
}
