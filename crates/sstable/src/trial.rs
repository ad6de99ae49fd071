//! Choosing how a file stores its rows, by trying both ways on the first of them.
//!
//! Packed blocks are far quicker to read than compressed ones, so a file uses them unless LZ4 would
//! make it smaller.

use widerow_bytes::codec::put_bytes;
use widerow_row::Record;
use widerow_row::shaped::{PackedBlock, Shaper};

use crate::{Compression, block};

// These sizes are in blocks, so that a test with tiny blocks reaches every case.
const TRIAL_BLOCKS: usize = 128;
const MAX_DICTIONARY_BLOCKS: usize = 64;

/// How a file's records are put in blocks.
#[derive(Clone, Copy, Debug)]
pub struct BlockOptions {
    /// The size of a block in memory. One exceeds it only by its last record.
    pub bytes: usize,
    /// Blocks are packed if that takes at most this many times the space of LZ4.
    pub max_packed_ratio: f64,
}

impl Default for BlockOptions {
    fn default() -> Self {
        Self { bytes: 4 << 10, max_packed_ratio: 1.0 }
    }
}

/// The first records of a file, held back until there are enough to judge by.
pub(crate) struct Trial {
    options: BlockOptions,
    /// Laid out as a block.
    records: Vec<u8>,
}

impl Trial {
    pub fn new(options: BlockOptions) -> Self {
        Self { options, records: Vec::new() }
    }

    /// Keeps a copy of `record`. Returns false instead if the trial is full.
    pub fn add(&mut self, record: &Record<&[u8]>) -> bool {
        let fits = self.records.len() + record.bytes().len() <= TRIAL_BLOCKS * self.options.bytes;
        if fits {
            put_bytes(&mut self.records, record.bytes());
        }
        fits
    }

    pub fn records(&self) -> impl Iterator<Item = Record<&[u8]>> {
        block::records(&self.records).filter_map(|range| Record::new(&self.records[range]))
    }

    /// A shaper that has learnt from these records, if the file should have packed blocks.
    /// `is_whole_file` says that no more records follow.
    pub fn shaper(&self, compression: Compression, is_whole_file: bool) -> Option<Shaper> {
        // FSST would halve the speed of a flush of text, so it is kept for data that stays for long.
        let compresses = compression == Compression::Zstd;
        let mut shaper = Shaper::new(MAX_DICTIONARY_BLOCKS * self.options.bytes, compresses);
        // Only the last quarter is measured, by when the shaper has chosen each column's coding.
        let mut unmeasured_bytes = self.records.len() / 4 * 3;
        let (mut plain, mut packed, mut unshaped_bytes) = (Vec::new(), PackedBlock::default(), 0);
        for record in self.records() {
            let (tail, bytes) = (shaper.shape(&record), record.bytes());
            if let Some(left) = unmeasured_bytes.checked_sub(bytes.len() + 1) {
                unmeasured_bytes = left;
                continue;
            }
            unmeasured_bytes = 0;
            plain.extend_from_slice(bytes);
            match tail {
                Some(tail) => packed.push(&record, &tail),
                None => unshaped_bytes += bytes.len(),
            }
        }
        (!packed.is_empty()).then_some(())?;
        shaper.restart();
        let (mut block, mut codebook) = (Vec::new(), Vec::new());
        packed.finish(&mut block);
        shaper.encode_codebook(&mut codebook);
        // The measured rows' share of the codebook, which a long file spreads over many more.
        let codebook_bytes = codebook.len() / if is_whole_file { 4 } else { 64 };
        let packed_bytes = block.len() + codebook_bytes + unshaped_bytes;
        let compressed = plain.chunks(self.options.bytes).map(lz4_flex::block::compress);
        let lz4_bytes: usize = compressed.map(|block| block.len()).sum();
        (packed_bytes as f64 <= lz4_bytes as f64 * self.options.max_packed_ratio).then_some(shaper)
    }
}
