//! The sizes of memtables, blocks, files and merges.

use widerow_sstable::BlockOptions;

/// Sizes that trade write cost against read cost. No read's result depends on them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The size of all memtables together, or of the log, at which they are flushed. A small
    /// memory budget lowers it.
    pub memtable_bytes: usize,
    /// The size of a block before compression; at most 8 KiB.
    pub block_bytes: usize,
    /// A file's blocks are packed if that takes at most this many times the space of LZ4.
    pub max_packed_ratio: f64,
    /// The size, before compression, at which a merge starts a new file.
    pub file_bytes: usize,
    /// The fewest runs that are worth a merge if nobody reads them.
    pub merge_width: usize,
    /// The least disk space that is set aside for deletes on a full disk.
    pub reserve_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memtable_bytes: 64 << 20,
            block_bytes: BlockOptions::default().bytes,
            max_packed_ratio: BlockOptions::default().max_packed_ratio,
            file_bytes: 64 << 20,
            merge_width: 10,
            reserve_bytes: 64 << 10,
        }
    }
}
