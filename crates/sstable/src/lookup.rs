//! Finding one row in one file.
//!
//! A lookup misses the CPU cache for the row table, for the block's slot and for the row. A reader
//! of several files takes each step of a [`CacheLookup`] in all of them before the next step, so
//! that their misses overlap.

use std::sync::Arc;

use widerow_bytes::equal;
use widerow_model::{HashedKey, Result};
use widerow_row::{Delta, Record};

use crate::block::{self, Block};
use crate::cache_entry::LoadedPartition;
use crate::partition::BLOCKS_PER_PARTITION;
use crate::row_table::RowPosition;
use crate::{CacheGuard, ReadOptions, SsTable};

/// How much of a row is prefetched before its length is known.
const ROW_PREFETCH_BYTES: usize = 448;

/// A lookup of one key in the cached part of a file, in steps that each prefetch for the next.
#[derive(Clone, Copy, Default)]
pub struct CacheLookup<'a> {
    /// The key's partition, if that is loaded, and its number.
    partition: Option<(&'a LoadedPartition, u32)>,
    found: Option<(&'a Block, RowPosition)>,
}

/// Where a row probably lies: its block, that block's number, and an offset.
pub struct RowHint(Block, u32, u32);

impl<'a> CacheLookup<'a> {
    /// Finds the key's partition, and prefetches its row table's bucket.
    #[inline(always)]
    pub fn start(file: &'a SsTable, key: HashedKey<'_>, guard: &'a CacheGuard) -> Self {
        let partition = file.loaded_index().and_then(
            #[inline(always)]
            |index| {
                let at = index.separators.find(key.bytes)?;
                let loaded = index.cache_entries[at].loaded(guard)?;
                loaded.rows.prefetch(key.hash);
                Some((loaded, at as u32))
            },
        );
        Self { partition, found: None }
    }

    /// Probes the row table and prefetches the row. Returns false if the file is known to lack it.
    #[inline(always)]
    pub fn prefetch_row(&mut self, key: HashedKey<'_>) -> bool {
        let Some((loaded, _)) = self.partition else { return true };
        let Some(position) = loaded.rows.candidate(key.hash, 0) else { return false };
        self.found = loaded.block(position.block).map(|block| (block, position));
        self.found.inspect(|(block, _)| block.prefetch(position.offset, ROW_PREFETCH_BYTES));
        true
    }

    /// The row's probable position, in a form that outlives the guard.
    #[inline]
    pub fn hint(&self) -> Option<RowHint> {
        let ((_, at), (block, position)) = (self.partition?, self.found?);
        let number = at * BLOCKS_PER_PARTITION + position.block as u32;
        Some(RowHint(block.clone(), number, position.offset as u32))
    }
}

impl SsTable {
    /// The row's delta, if the file has one, labelled with `epoch`. A `hint` is tried first.
    #[inline(always)]
    pub fn get(
        self: &Arc<Self>,
        key: HashedKey<'_>,
        hint: Option<RowHint>,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Option<Delta>> {
        if let Some(hint @ RowHint(_, number, _)) = hint
            && let Some(delta) = self.read_at_hint(hint, key, epoch, read_options)?
        {
            self.record_hit(number, read_options);
            return Ok(Some(delta));
        }
        self.try_each_candidate(key, epoch, read_options)
    }

    /// Tries each row table entry with the key's fingerprint, reading from the file as needed.
    fn try_each_candidate(
        self: &Arc<Self>,
        key: HashedKey<'_>,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Option<Delta>> {
        let index = self.index()?;
        let Some(at) = index.separators.find(key.bytes) else { return Ok(None) };
        for skip in 0.. {
            let found = self.with_partition(at as u32, |loaded| {
                let position = loaded.rows.candidate(key.hash, skip)?;
                Some((position, loaded.partition.clone(), loaded.block(position.block).cloned()))
            })?;
            let Some((position, partition, cached)) = found else { break };
            let number = at as u32 * BLOCKS_PER_PARTITION + position.block as u32;
            if number >= index.block_count {
                return Err(self.malformed(index.pages[at].start, "index"));
            } else if partition.is_needed(number, read_options.times) {
                let block = match cached {
                    Some(block) => {
                        self.record_hit(number, read_options);
                        block
                    }
                    None => self.read_block(number, &partition, read_options, Some(key.bytes))?,
                };
                // A block that was unpacked for this lookup may have only this row.
                let Some(offset) = block::find(&block, key.bytes, position.offset) else {
                    continue;
                };
                let hint = RowHint(block, number, offset as u32);
                if let delta @ Some(_) = self.read_at_hint(hint, key, epoch, read_options)? {
                    return Ok(delta);
                }
            }
        }
        Ok(None)
    }

    /// The delta at the hinted position, if that row has this key.
    #[inline(always)]
    fn read_at_hint(
        self: &Arc<Self>,
        RowHint(block, number, offset): RowHint,
        key: HashedKey<'_>,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Option<Delta>> {
        let range = block::record_at(&block, offset as usize);
        let bytes = block.part(range.ok_or_else(|| self.malformed_block(number))?);
        let is_match = equal(Record::key_of(&bytes), key.bytes);
        is_match.then(|| self.delta(number, bytes, epoch, read_options)).transpose()
    }
}
