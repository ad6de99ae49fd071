//! The sizes of memtables, blocks, files and merges.

/// Sizes that trade write cost against read cost. No read's result depends on them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The size of all memtables together, or of the log, at which they are flushed. A small
    /// memory budget lowers it.
    pub memtable_bytes: usize,
    /// The size of a block before compression; at most 8 KiB.
    pub block_bytes: usize,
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
            block_bytes: 4 << 10,
            file_bytes: 64 << 20,
            merge_width: 10,
            reserve_bytes: 64 << 10,
        }
    }
}
