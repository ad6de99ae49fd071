//! Writing a file.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use widerow_model::codec::{compare, shared_prefix};
use widerow_model::delta::{Bounds, Record};
use widerow_model::{HashedKey, KeyRange, Result};
use widerow_vfs::File;

use crate::block::{BlockBuilder, MAX_BLOCK_BYTES};
use crate::filter::Filter;
use crate::index::{Footer, Index, VERSION};
use crate::page::Packer;
use crate::partition::{
    BLOCKS_PER_PARTITION, BlockInfo, Continuation, MAX_INDEXED_QUALIFIER_BYTES, Partition,
};
use crate::{Separators, SsTable, Store, Summary};

const WRITE_BUFFER_BYTES: usize = 512 << 10;

/// How a file's rows are packed.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The size that a block does not pass, unless one record alone does.
    pub block_bytes: usize,
    /// Whether pages are compressed.
    pub compress: bool,
}

/// Writes records, in order, to a new file. Dropped unfinished, it removes the file.
pub struct Writer {
    output: Output,
    block_bytes: usize,
    summary: Summary,
    last_key: Vec<u8>,
    /// The block in hand, and what the index will say of it.
    block: BlockBuilder,
    block_bounds: Bounds,
    /// The first block of the last row added.
    row_start: u32,
    /// The partition in hand.
    separators: Vec<Vec<u8>>,
    blocks: Vec<BlockInfo>,
    key_hashes: Vec<u64>,
    /// The finished partitions.
    partition_separators: Vec<Vec<u8>>,
    partition_pages: Vec<Range<u64>>,
}

impl Writer {
    /// Creates the file with this number.
    pub fn create(store: Arc<Store>, number: u64, layout: Layout) -> Result<Self> {
        let file = store.vfs.create(&store.path(number))?;
        let packer = Packer::new(number, layout.compress);
        Ok(Self {
            output: Output { store, file, packer, buffer: Vec::new(), written: 0, finished: false },
            block_bytes: layout.block_bytes.min(MAX_BLOCK_BYTES),
            summary: Summary {
                number,
                size_bytes: 0,
                data_bytes: 0,
                compressed: layout.compress,
                keys: KeyRange::ALL,
                bounds: Bounds::EMPTY,
                families: Vec::new(),
            },
            last_key: Vec::new(),
            block: BlockBuilder::default(),
            block_bounds: Bounds::EMPTY,
            row_start: 0,
            separators: Vec::new(),
            blocks: Vec::new(),
            key_hashes: Vec::new(),
            partition_separators: Vec::new(),
            partition_pages: Vec::new(),
        })
    }

    /// The size of the records added so far, before compression.
    pub fn data_bytes(&self) -> u64 {
        self.summary.data_bytes
    }

    /// Adds the first record of a row above the last, or the next record of the last row.
    pub fn add(&mut self, record: &Record<impl AsRef<[u8]>>) -> Result<()> {
        let (key, header) = (HashedKey::new(record.key()), record.header());
        debug_assert!(header.continued() || *key.bytes > *self.last_key, "rows out of order");
        let wide = header.continues() || header.continued();
        if wide || self.block.len() + record.bytes().len() > self.block_bytes {
            self.finish_block(None, false)?;
        }
        if self.block.len() == 0 {
            self.separators.push(self.separator(key.bytes, header.continued()));
        }
        self.block.add(key.hash, record.bytes());
        self.block_bounds.include(&header.bounds);
        self.summarize(record);
        if header.continued() {
            let (family, qualifier) = record.first_column();
            let qualifier = qualifier[..qualifier.len().min(MAX_INDEXED_QUALIFIER_BYTES)].into();
            let blocks_back = self.block_count() - self.row_start;
            let continuation = Continuation { blocks_back, family: family.into(), qualifier };
            return self.finish_block(Some(continuation.into()), false);
        }
        self.row_start = self.block_count();
        self.key_hashes.push(key.hash);
        self.last_key.clear();
        self.last_key.extend_from_slice(key.bytes);
        if wide { self.finish_block(None, true) } else { Ok(()) }
    }

    fn separator(&self, key: &[u8], continued: bool) -> Vec<u8> {
        match (continued, self.last_key.is_empty()) {
            (true, _) => [key, &[0]].concat(),
            (false, true) => key.to_vec(),
            (false, false) => key[..key.len().min(shared_prefix(key, &self.last_key) + 1)].to_vec(),
        }
    }

    fn summarize(&mut self, record: &Record<impl AsRef<[u8]>>) {
        let Summary { data_bytes, keys, bounds, families, .. } = &mut self.summary;
        if *data_bytes == 0 {
            keys.start = record.key().into();
        }
        *data_bytes += record.bytes().len() as u64;
        bounds.include(&record.header().bounds);
        for family in record.families() {
            match families.binary_search_by(|(name, _)| compare(name, family)) {
                Ok(index) => families[index].1.include(&record.header().bounds),
                Err(index) => families.insert(index, (family.into(), record.header().bounds)),
            }
        }
    }

    fn block_count(&self) -> u32 {
        self.partition_pages.len() as u32 * BLOCKS_PER_PARTITION + self.blocks.len() as u32
    }

    fn finish_block(
        &mut self,
        continuation: Option<Box<Continuation>>,
        starts_wide_row: bool,
    ) -> Result<()> {
        if self.block.len() == 0 {
            return Ok(());
        }
        let page = self.output.page(|out| self.block.finish_into(out))?;
        let Bounds { times, deletes, .. } = take(&mut self.block_bounds);
        self.blocks.push(BlockInfo {
            page,
            times,
            essential: deletes || starts_wide_row,
            continuation,
        });
        if self.blocks.len() == BLOCKS_PER_PARTITION as usize {
            self.finish_partition()?;
        }
        Ok(())
    }

    fn finish_partition(&mut self) -> Result<()> {
        let separators = Separators::new(&self.separators);
        let Some(first) = self.separators.drain(..).next() else { return Ok(()) };
        let filter = Filter::new(&self.key_hashes);
        self.key_hashes.clear();
        let partition = Partition { separators, blocks: take(&mut self.blocks), filter };
        self.partition_separators.push(first);
        self.partition_pages.push(self.output.page(|out| partition.encode(out))?);
        Ok(())
    }

    /// Completes and syncs the file, which must have a record. The caller syncs the directory.
    pub fn finish(mut self) -> Result<Arc<SsTable>> {
        self.finish_block(None, false)?;
        let block_count = self.block_count();
        self.finish_partition()?;
        let separators = Separators::new(&self.partition_separators);
        let index = Index { block_count, separators, pages: self.partition_pages };
        let index_offset = self.output.page(|out| index.encode(out))?.start;
        self.output.packer = Packer::new(self.summary.number, false);
        let footer =
            self.output.page(|out| Footer { index_offset, version: VERSION }.encode(out))?;
        self.output.drain()?;
        self.output.file.sync()?;
        self.output.finished = true;
        self.summary.size_bytes = footer.end;
        self.summary.keys.end = KeyRange::key(self.last_key).end;
        Ok(SsTable::new(self.output.store.clone(), self.summary))
    }
}

/// Pages on their way to the file.
struct Output {
    store: Arc<Store>,
    file: Box<dyn File>,
    packer: Packer,
    buffer: Vec<u8>,
    written: u64,
    finished: bool,
}

impl Output {
    /// Adds a page with the payload that `fill` appends, and gives its place.
    fn page(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<Range<u64>> {
        let start = self.buffer.len();
        let offset = self.written + start as u64;
        fill(&mut self.buffer);
        self.packer.pack(&mut self.buffer, start, offset);
        let end = self.written + self.buffer.len() as u64;
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.drain()?;
        }
        Ok(offset..end)
    }

    fn drain(&mut self) -> Result<()> {
        self.file.write_at(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if !self.finished {
            self.store.remove(self.file.path().into());
        }
    }
}
