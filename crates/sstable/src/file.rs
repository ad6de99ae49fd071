//! Reading one finished file.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use widerow_bytes::SharedBytes;
use widerow_bytes::codec::Decoder;
use widerow_model::{Bounds, Error, ErrorKind, KeyRange, Result, TimeRange, errors};
use widerow_row::{Delta, Record};

use crate::block::{self, Block};
use crate::index::{FOOTER_BYTES, Footer, Index, VERSION};
use crate::partition::{BLOCKS_PER_PARTITION, Partition};
use crate::row_table::RowTable;
use crate::shelf::Loaded;
use crate::store::FileStore;
use crate::wide_row::WideRow;
use crate::{Compression, Reading};

/// What the manifest records of a file, so that most questions need not open it.
#[derive(Clone, Debug, PartialEq)]
pub struct FileMetadata {
    /// Names the file.
    pub number: u64,
    /// Its exact size.
    pub size_bytes: u64,
    /// The size of its records before compression.
    pub data_bytes: u64,
    /// How it was compressed.
    pub compression: Compression,
    /// From its first key to just after its last.
    pub keys: KeyRange,
    /// The bounds of all its records.
    pub bounds: Bounds,
    /// For each family, the bounds of the records that mention it.
    pub families: Vec<(Vec<u8>, Bounds)>,
}

/// What a reader needs of a file.
#[derive(Clone, Copy, Debug)]
pub struct ReadOptions {
    /// Cells outside this range may be left out. Deletes never are.
    pub times: TimeRange,
    /// Whether the blocks read are worth a place in the cache.
    pub cache: bool,
}

impl ReadOptions {
    /// Everything, for a user.
    pub const FOREGROUND: Self = Self { times: TimeRange::ALL, cache: true };
    /// Everything, once, for background work.
    pub const BACKGROUND: Self = Self { times: TimeRange::ALL, cache: false };
}

/// A sorted file. It is opened on first use, and every byte read from it is verified.
pub struct SsTable {
    pub(crate) store: Arc<FileStore>,
    metadata: FileMetadata,
    index: OnceLock<Index>,
    obsolete: AtomicBool,
}

impl SsTable {
    /// A handle on the file that `metadata` describes.
    pub fn new(store: Arc<FileStore>, metadata: FileMetadata) -> Arc<Self> {
        Arc::new(Self { store, metadata, index: OnceLock::new(), obsolete: AtomicBool::new(false) })
    }

    /// What the manifest records.
    #[inline]
    pub fn metadata(&self) -> &FileMetadata {
        &self.metadata
    }

    /// Has the file deleted when its last reader lets go. No durable manifest may name it.
    pub fn mark_obsolete(&self) {
        if !self.obsolete.swap(true, Ordering::Relaxed) {
            self.store.pinned_bytes.fetch_add(self.metadata.size_bytes, Ordering::Relaxed);
        }
    }

    /// Whether a reader with this `read_options` needs the file at all.
    #[inline]
    pub fn matters(&self, read_options: ReadOptions) -> bool {
        let bounds = &self.metadata.bounds;
        bounds.deletes || !bounds.times.intersect(read_options.times).is_empty()
    }

    /// Reads the file into the cache for as long as that has room to spare.
    pub fn warm(&self) -> Result<()> {
        for number in (0..self.index()?.block_count).take_while(|_| self.store.cache.has_room()) {
            let partition = self.partition(number / BLOCKS_PER_PARTITION)?;
            self.cache_block(
                number,
                &self.read_block(number, &partition, ReadOptions::BACKGROUND)?,
            )?;
        }
        Ok(())
    }

    /// The record at a place chosen by `random`, with each stored byte about as likely as any
    /// other, and how far into the record that place is.
    pub fn sample(&self, random: u64) -> Result<(Record, usize)> {
        let offset = (random >> 16) % self.metadata.size_bytes.max(1);
        let pages = &self.index()?.pages;
        let at = pages.partition_point(|page| page.end <= offset).min(pages.len() - 1);
        let partition = self.partition(at as u32)?;
        let blocks = &partition.blocks;
        let within = blocks.partition_point(|info| info.page.end <= offset).min(blocks.len() - 1);
        let number = at as u32 * BLOCKS_PER_PARTITION + within as u32;
        let (block, _) = self.block(number, &partition, ReadOptions::BACKGROUND, 0)?;
        let byte = (block.len() * usize::from(random as u16)) >> 16;
        let record = block::records(&block).find(|record| byte < record.end).unwrap_or_default();
        let depth = byte.saturating_sub(record.start);
        Ok((self.record(number, block.part(record))?, depth))
    }

    /// Cuts the file into pieces of about half a megabyte: each one's lowest key and its size.
    pub fn pieces(&self) -> Result<impl Iterator<Item = (Vec<u8>, u64)>> {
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
        if footer.version != VERSION {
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

    /// Looks at a partition's index, loading it first if need be.
    #[inline(always)]
    pub(crate) fn with_partition<T>(&self, at: u32, look: impl Fn(&Loaded) -> T) -> Result<T> {
        let index = self.index()?;
        if let Some(found) = Reading::with(|it| index.shelves[at as usize].loaded(it).map(&look)) {
            return Ok(found);
        }
        let loaded = self.read_partition(index, at)?;
        let found = look(&loaded);
        self.store.cache.insert_partition(&index.shelves, at as usize, loaded);
        Ok(found)
    }

    #[cold]
    pub(crate) fn read_partition(&self, index: &Index, at: u32) -> Result<Loaded> {
        let page = &index.pages[at as usize];
        let payload = self.page(page.clone())?;
        let mut decoder = Decoder::new(&payload);
        let partition = Partition::decode(&mut decoder, index.blocks_of(at));
        let loaded = partition.zip(RowTable::decode(decoder.rest()));
        loaded
            .map(|(partition, rows)| Loaded::new(partition, rows))
            .ok_or_else(|| self.malformed(page.start, "index"))
    }

    #[inline]
    pub(crate) fn partition(&self, at: u32) -> Result<Arc<Partition>> {
        self.with_partition(at, |loaded| loaded.partition().clone())
    }

    /// Block `number`, and the address of its neighbour in `direction` if that is cached, or 0.
    #[inline]
    pub(crate) fn block(
        &self,
        number: u32,
        partition: &Partition,
        read_options: ReadOptions,
        direction: i32,
    ) -> Result<(Block, usize)> {
        let (at, slot) = (number / BLOCKS_PER_PARTITION, (number % BLOCKS_PER_PARTITION) as usize);
        let shelf = &self.index()?.shelves[at as usize];
        let (cached, ahead) = Reading::with(|reading| {
            let ahead = shelf.block(slot.wrapping_add_signed(direction as isize), reading);
            (shelf.block(slot, reading).cloned(), ahead.map_or(0, |block| block.as_ptr().addr()))
        });
        let Some(block) = cached else {
            return Ok((self.read_block(number, partition, read_options)?, ahead));
        };
        self.note_hit(number, read_options);
        Ok((block, ahead))
    }

    #[inline(always)]
    pub(crate) fn note_hit(&self, number: u32, read_options: ReadOptions) {
        if let Some(index) = self.loaded_index().filter(|_| read_options.cache) {
            let shelf = &index.shelves[(number / BLOCKS_PER_PARTITION) as usize];
            shelf.note_use((number % BLOCKS_PER_PARTITION) as usize);
            self.store.hits.add_one();
        }
    }

    fn read_block(
        &self,
        number: u32,
        partition: &Partition,
        read_options: ReadOptions,
    ) -> Result<Block> {
        let block = self.page(partition.info(number).page.clone())?;
        if read_options.cache {
            self.store.misses.add_one();
            self.cache_block(number, &block)?;
        }
        Ok(block)
    }

    fn cache_block(&self, number: u32, block: &Block) -> Result<()> {
        let shelf = &self.index()?.shelves[(number / BLOCKS_PER_PARTITION) as usize];
        self.store.cache.insert_block(shelf, (number % BLOCKS_PER_PARTITION) as usize, block);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn record(&self, number: u32, bytes: SharedBytes) -> Result<Record> {
        Record::new(bytes).ok_or_else(|| self.malformed_block(number))
    }

    /// The delta whose first record is `bytes`, of block `number`.
    #[inline(always)]
    pub(crate) fn delta(
        self: &Arc<Self>,
        number: u32,
        bytes: SharedBytes,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Delta> {
        let first = self.record(number, bytes)?;
        let wide_row =
            || Arc::new(WideRow { file: self.clone(), start: number, read_options }) as _;
        Ok(Delta { rest: first.continues().then(wide_row), first, epoch })
    }

    #[inline]
    pub(crate) fn page(&self, range: Range<u64>) -> Result<SharedBytes> {
        self.store.page(self.metadata.number, self.metadata.size_bytes, range)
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
            store.cache.forget(&index.shelves);
        }
        if *self.obsolete.get_mut() {
            store.pinned_bytes.fetch_sub(*size_bytes, Ordering::Relaxed);
            store.remove(store.path(*number));
        }
    }
}
