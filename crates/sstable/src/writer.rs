//! Writing a sorted file: records into blocks, blocks into partitions, then the index and footer.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use widerow_bytes::codec::{put_bytes, varint_len};
use widerow_bytes::{compare, equal, shared_prefix};
use widerow_model::{Bounds, HashedKey, KeyRange, Result};
use widerow_row::Record;
use widerow_row::shaped::{PackedBlock, Shaper};
use widerow_vfs::File;

use crate::block::{MAX_BLOCK_BYTES, MAX_BLOCK_ROWS};
use crate::index::{Footer, Index, VERSION};
use crate::page::PageEncoder;
use crate::partition::{
    BLOCKS_PER_PARTITION, BlockInfo, Continuation, MAX_INDEXED_QUALIFIER_BYTES, Partition,
};
use crate::row_table::{RowPosition, RowTable};
use crate::trial::{BlockOptions, Trial};
use crate::{Compression, FileMetadata, FileStore, Separators, SsTable};

/// A lookup verifies a whole packed block, so those are smaller than compressed ones by this factor.
const PACKED_BLOCK_DIVISOR: usize = 4;
const WRITE_BUFFER_BYTES: usize = 512 << 10;
/// Writeback starts in pieces of this size, so that the disk works while the next is encoded.
const WRITEBACK_BYTES: u64 = 2 << 20;

/// Writes records, in order, to a new file. Dropped unfinished, it removes the file.
pub struct Writer {
    output: Output,
    block_bytes: usize,
    metadata: FileMetadata,
    last_key: Vec<u8>,
    /// `None` once the records that it held back have been written.
    trial: Option<Trial>,
    /// `None` unless the trial has chosen packed blocks.
    shaper: Option<Shaper>,
    /// The unfinished block is one of these two. Its size, as it will be in memory, its row count
    /// and its bounds follow.
    plain_block: Vec<u8>,
    packed_block: PackedBlock,
    block_len: usize,
    block_rows: usize,
    block_bounds: Bounds,
    /// The first block of the last row added.
    row_start: u32,
    /// The unfinished partition.
    separators: Vec<Vec<u8>>,
    blocks: Vec<BlockInfo>,
    rows: Vec<(u64, RowPosition)>,
    /// The finished partitions.
    partition_separators: Vec<Vec<u8>>,
    partition_pages: Vec<Range<u64>>,
}

impl Writer {
    /// Creates the file with this number.
    pub fn create(
        store: Arc<FileStore>,
        number: u64,
        blocks: BlockOptions,
        compression: Compression,
    ) -> Result<Self> {
        let file = store.vfs.create(&store.path(number))?;
        let encoder = PageEncoder::new(number, Some(compression));
        Ok(Self {
            output: Output {
                store,
                file,
                encoder,
                buffer: Vec::new(),
                written: 0,
                finished: false,
            },
            block_bytes: blocks.bytes.min(MAX_BLOCK_BYTES),
            metadata: FileMetadata::blank(number, compression),
            last_key: Vec::new(),
            trial: Some(Trial::new(blocks)),
            shaper: None,
            plain_block: Vec::new(),
            packed_block: PackedBlock::default(),
            block_len: 0,
            block_rows: 0,
            block_bounds: Bounds::EMPTY,
            row_start: 0,
            separators: Vec::new(),
            blocks: Vec::new(),
            rows: Vec::new(),
            partition_separators: Vec::new(),
            partition_pages: Vec::new(),
        })
    }

    /// The size of the records added so far, before compression.
    pub fn data_bytes(&self) -> u64 {
        self.metadata.data_bytes
    }

    /// Adds the first record of a row above the last, or the next record of the last row.
    pub fn add(&mut self, record: &Record<&[u8]>) -> Result<()> {
        self.update_metadata(record);
        if self.trial.as_mut().is_some_and(|trial| trial.add(record)) {
            return Ok(());
        }
        self.end_trial(false)?;
        self.write(record)
    }

    fn end_trial(&mut self, is_whole_file: bool) -> Result<()> {
        let Some(trial) = self.trial.take() else { return Ok(()) };
        self.shaper = trial.shaper(self.metadata.compression, is_whole_file);
        trial.records().try_for_each(|record| self.write(&record))
    }

    /// A record with no shape starts a plain block, which takes the next records too until it is full.
    fn write(&mut self, record: &Record<&[u8]>) -> Result<()> {
        let key = HashedKey::new(record.key());
        debug_assert!(record.continued() || *key.bytes > *self.last_key, "rows out of order");
        let wide = record.continues() || record.continued();
        let is_full = match self.packed_block.len() {
            0 => self.block_len + record.bytes().len() > self.block_bytes,
            len => {
                len >= self.block_bytes / PACKED_BLOCK_DIVISOR || self.block_len >= self.block_bytes
            }
        };
        if wide || is_full || self.block_rows == MAX_BLOCK_ROWS {
            self.finish_block(None, false)?;
        }
        let shaper = self.shaper.as_mut().filter(|_| self.plain_block.is_empty());
        let record_bytes = match shaper.and_then(|shaper| shaper.shape(record)) {
            Some(tail) => {
                self.packed_block.push(record, &tail);
                tail.record_bytes
            }
            None => {
                if !self.packed_block.is_empty() {
                    self.finish_block(None, false)?;
                }
                put_bytes(&mut self.plain_block, record.bytes());
                record.bytes().len()
            }
        };
        if self.block_rows == 0 {
            self.separators.push(self.separator(key.bytes, record.continued()));
        }
        let position = RowPosition { block: self.blocks.len(), offset: self.block_len };
        self.block_len += varint_len(record_bytes as u64) + record_bytes;
        self.block_rows += 1;
        self.block_bounds.include(&record.bounds());
        if record.continued() {
            let (family, qualifier) = record.first_column();
            let qualifier = qualifier[..qualifier.len().min(MAX_INDEXED_QUALIFIER_BYTES)].into();
            let blocks_back = self.block_count() - self.row_start;
            let continuation = Continuation { blocks_back, family: family.into(), qualifier };
            return self.finish_block(Some(continuation.into()), false);
        }
        self.row_start = self.block_count();
        self.rows.push((key.hash, position));
        self.last_key.clear();
        self.last_key.extend_from_slice(key.bytes);
        if wide { self.finish_block(None, true) } else { Ok(()) }
    }

    /// The separator of a block that starts with `key`: a short key above those before the block.
    fn separator(&self, key: &[u8], continued: bool) -> Vec<u8> {
        match (continued, self.last_key.is_empty()) {
            (true, _) => [key, &[0]].concat(),
            (false, true) => key.to_vec(),
            (false, false) => key[..key.len().min(shared_prefix(key, &self.last_key) + 1)].to_vec(),
        }
    }

    fn update_metadata(&mut self, record: &Record<&[u8]>) {
        let (metadata, bounds) = (&mut self.metadata, &record.bounds());
        if metadata.data_bytes == 0 {
            metadata.keys.start = record.key().into();
        }
        metadata.data_bytes += record.bytes().len() as u64;
        metadata.bounds.include(bounds);
        // Both lists are sorted, and rows tend to have the same families.
        let mut index = 0;
        record.all_families(|family| {
            let known = &mut metadata.families;
            if known.get(index).is_none_or(|(name, _)| !equal(name, family)) {
                index = known.binary_search_by(|(name, _)| compare(name, family)).unwrap_or_else(
                    |index| {
                        known.insert(index, (family.into(), Bounds::EMPTY));
                        index
                    },
                );
            }
            known[index].1.include(bounds);
            index += 1;
            true
        });
    }

    fn block_count(&self) -> u32 {
        self.partition_pages.len() as u32 * BLOCKS_PER_PARTITION + self.blocks.len() as u32
    }

    fn finish_block(
        &mut self,
        continuation: Option<Box<Continuation>>,
        starts_wide_row: bool,
    ) -> Result<()> {
        if self.block_rows == 0 {
            return Ok(());
        }
        let page = self.output.page(|encoder, offset, out| match self.packed_block.is_empty() {
            true => encoder.encode(&self.plain_block, offset, out),
            false => encoder.encode_packed(&mut self.packed_block, offset, out),
        })?;
        self.plain_block.clear();
        (self.block_len, self.block_rows) = (0, 0);
        let Bounds { times, deletes, .. } = take(&mut self.block_bounds);
        let unskippable = deletes || starts_wide_row;
        self.blocks.push(BlockInfo { page, times, unskippable, continuation });
        if self.blocks.len() == BLOCKS_PER_PARTITION as usize {
            self.finish_partition()?;
        }
        Ok(())
    }

    fn finish_partition(&mut self) -> Result<()> {
        let separators = Separators::new(&self.separators);
        let Some(first) = self.separators.drain(..).next() else { return Ok(()) };
        let (partition, rows) =
            (Partition::new(separators, take(&mut self.blocks)), RowTable::new(&self.rows));
        self.rows.clear();
        self.partition_separators.push(first);
        self.partition_pages.push(self.output.encoded_page(|out| {
            partition.encode(out);
            rows.encode(out);
        })?);
        Ok(())
    }

    /// Completes and syncs the file, which must have a record. The caller syncs the directory.
    pub fn finish(mut self) -> Result<Arc<SsTable>> {
        self.end_trial(true)?;
        self.finish_block(None, false)?;
        let block_count = self.block_count();
        self.finish_partition()?;
        let separators = Separators::new(&self.partition_separators);
        // The codebook is read in place, and the footer has a fixed size.
        self.output.encoder = PageEncoder::new(self.metadata.number, None);
        let codebook =
            self.shaper.map(|it| self.output.encoded_page(|out| it.encode_codebook(out)));
        let index =
            Index::new(block_count, separators, self.partition_pages, codebook.transpose()?);
        let index_offset = self.output.encoded_page(|out| index.encode(out))?.start;
        let footer = self
            .output
            .encoded_page(|out| Footer { index_offset, version: VERSION }.encode(out))?;
        self.output.drain()?;
        self.output.file.sync()?;
        self.output.finished = true;
        self.metadata.size_bytes = footer.end;
        self.metadata.keys.end = KeyRange::key(self.last_key).end;
        Ok(SsTable::new(self.output.store.clone(), self.metadata))
    }
}

/// Encodes pages and writes them to the file through a buffer.
struct Output {
    store: Arc<FileStore>,
    file: Box<dyn File>,
    encoder: PageEncoder,
    buffer: Vec<u8>,
    written: u64,
    finished: bool,
}

impl Output {
    /// Adds a page with the payload that `encode` appends.
    fn encoded_page(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<Range<u64>> {
        let mut payload = Vec::new();
        encode(&mut payload);
        self.page(|encoder, offset, out| encoder.encode(&payload, offset, out))
    }

    /// Adds the page that `encode` appends, given its offset, and returns its range in the file.
    fn page(
        &mut self,
        encode: impl FnOnce(&mut PageEncoder, u64, &mut Vec<u8>),
    ) -> Result<Range<u64>> {
        let offset = self.written + self.buffer.len() as u64;
        encode(&mut self.encoder, offset, &mut self.buffer);
        let end = self.written + self.buffer.len() as u64;
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.drain()?;
        }
        Ok(offset..end)
    }

    fn drain(&mut self) -> Result<()> {
        self.file.write_at(self.written, &self.buffer)?;
        let before = self.written - self.written % WRITEBACK_BYTES;
        self.written += self.buffer.len() as u64;
        let after = self.written - self.written % WRITEBACK_BYTES;
        if after > before {
            self.file.start_writeback(before..after);
        }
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
