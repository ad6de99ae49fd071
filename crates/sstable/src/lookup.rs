//! Finding one row in one file.
//!
//! That misses the processor's cache for the row table, for the block's slot and for the row. A
//! reader of several files takes each step of a [`Search`] in all of them before the next, so that
//! their misses overlap.

use std::sync::Arc;

use widerow_bytes::equal;
use widerow_model::{HashedKey, Result};
use widerow_row::{Delta, Record};

use crate::block::{self, Block};
use crate::partition::BLOCKS_PER_PARTITION;
use crate::row_table::{Place, RowTable};
use crate::shelf::Shelf;
use crate::{ReadOptions, Reading, SsTable};

/// How much of a row a search asks memory for before it knows the row's length.
const ROW_PREFETCH_BYTES: usize = 448;

/// A look for one key in what is cached of a file.
#[derive(Clone, Copy, Default)]
pub struct Search<'a> {
    /// The key's partition, if that is loaded, and its number.
    partition: Option<(&'a Shelf, &'a RowTable, u32)>,
    found: Option<(&'a Block, Place)>,
}

/// Where a row probably lies: its block, that block's number, and an offset.
pub struct Lead(Block, u32, u32);

impl<'a> Search<'a> {
    /// Finds the partition, and starts loading its row table.
    #[inline(always)]
    pub fn start(file: &'a SsTable, key: HashedKey<'_>, reading: &'a Reading) -> Self {
        let partition = file.loaded_index().and_then(
            #[inline(always)]
            |index| {
                let at = index.separators.find(key.bytes)?;
                let rows = &index.shelves[at].loaded(reading)?.rows;
                rows.prefetch(key.hash);
                Some((&index.shelves[at], rows, at as u32))
            },
        );
        Self { partition, found: None }
    }

    /// Starts loading the row. False if the file is known not to have it.
    #[inline(always)]
    pub fn approach(&mut self, key: HashedKey<'_>, reading: &'a Reading) -> bool {
        let Some((shelf, rows, _)) = self.partition else { return true };
        let Some(place) = rows.candidate(key.hash, 0) else { return false };
        self.found = shelf.block(place.block, reading).map(|block| (block, place));
        self.found.inspect(|(block, _)| block.prefetch(place.offset, ROW_PREFETCH_BYTES));
        true
    }

    /// What was found, in a form that outlasts the reading.
    #[inline(always)]
    pub fn lead(&self) -> Option<Lead> {
        let ((_, _, at), (block, place)) = (self.partition?, self.found?);
        let number = at * BLOCKS_PER_PARTITION + place.block as u32;
        Some(Lead(block.clone(), number, place.offset as u32))
    }
}

impl SsTable {
    /// The row's delta, if the file has one, labelled with `epoch`.
    #[inline(always)]
    pub fn get(
        self: &Arc<Self>,
        key: HashedKey<'_>,
        lead: Option<Lead>,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Option<Delta>> {
        if let Some(lead @ Lead(_, number, _)) = lead
            && let Some(delta) = self.follow(lead, key, epoch, read_options)?
        {
            self.note_hit(number, read_options);
            return Ok(Some(delta));
        }
        self.try_each_candidate(key, epoch, read_options)
    }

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
                Some((loaded.rows.candidate(key.hash, skip)?, loaded.partition().clone()))
            })?;
            let Some((place, partition)) = found else { break };
            let number = at as u32 * BLOCKS_PER_PARTITION + place.block as u32;
            if number >= index.block_count {
                return Err(self.malformed(index.pages[at].start, "index"));
            } else if partition.matters(number, read_options.times) {
                let (block, _) = self.block(number, &partition, read_options, 0)?;
                let lead = Lead(block, number, place.offset as u32);
                if let delta @ Some(_) = self.follow(lead, key, epoch, read_options)? {
                    return Ok(delta);
                }
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn follow(
        self: &Arc<Self>,
        Lead(block, number, offset): Lead,
        key: HashedKey<'_>,
        epoch: u64,
        read_options: ReadOptions,
    ) -> Result<Option<Delta>> {
        let place = block::record_at(&block, offset as usize);
        let bytes = block.part(place.ok_or_else(|| self.malformed_block(number))?);
        let is_it = equal(Record::key_of(&bytes), key.bytes);
        is_it.then(|| self.delta(number, bytes, epoch, read_options)).transpose()
    }
}
