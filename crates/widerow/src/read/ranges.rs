//! Finding the rows of a scan's key ranges.

use std::ops::Bound::{Excluded, Unbounded};

use widerow_memtable::Gap;
use widerow_model::HashedKey;
use widerow_row::{Deletes, Delta, Deltas, Merge};
use widerow_sstable::ReadOptions;
use widerow_tree::{MergingCursor, ReadView};

use super::Reader;
use crate::{KeyRange, Result, TimeRange};

/// This many dead rows at the start of a range are worth noting as a gap.
const MIN_GAP_ROWS: u64 = 4;

/// Yields the deltas of each row in a list of key ranges.
pub(super) struct RangeCursor {
    /// The ranges not yet started, the next one last.
    ranges: Vec<KeyRange>,
    reverse: bool,
    read_options: ReadOptions,
    /// Made for the first range of more than one key.
    rows: Option<MergingCursor>,
    is_within_range: bool,
}

impl RangeCursor {
    pub fn new(ranges: Vec<KeyRange>, reverse: bool, read_options: ReadOptions) -> Self {
        let mut ranges = KeyRange::union(ranges);
        if !reverse {
            ranges.reverse();
        }
        Self { ranges, reverse, read_options, rows: None, is_within_range: false }
    }

    /// See [`MergingCursor::next_unmerged`].
    #[inline]
    pub fn next_unmerged(&mut self) -> Result<Option<Delta>> {
        match &mut self.rows {
            Some(rows) if self.is_within_range => rows.next_unmerged(),
            _ => Ok(None),
        }
    }

    /// Fills `deltas` with the next row. At the start of a range it first skips up to `max_dead` dead
    /// rows. Returns whether there was a row, and how many were skipped.
    #[inline]
    pub fn next(
        &mut self,
        reader: &Reader<'_>,
        deltas: &mut Deltas,
        max_dead: u64,
    ) -> Result<(bool, u64)> {
        if self.is_within_range
            && let Some(rows) = &mut self.rows
            && rows.next(deltas)?
        {
            return Ok((true, 0));
        }
        self.next_range(reader, deltas, max_dead)
    }

    fn next_range(
        &mut self,
        reader: &Reader<'_>,
        deltas: &mut Deltas,
        max_dead: u64,
    ) -> Result<(bool, u64)> {
        let (mut found, mut dead_rows) = (false, 0);
        while !found && let Some(keys) = self.ranges.pop() {
            self.is_within_range = keys.single_key().is_none();
            if self.is_within_range {
                let (has_row, dead) =
                    self.start_range(reader, keys, deltas, max_dead - dead_rows)?;
                (found, dead_rows) = (has_row, dead_rows + dead);
            } else {
                // A single key is looked up, since row tables then rule out most files.
                deltas.clear();
                reader.collect_deltas(HashedKey::new(&keys.start), self.read_options, deltas)?;
                found = !deltas.is_empty();
            }
        }
        Ok((found, dead_rows))
    }

    /// Finds the range's first row that is not dead, and records a gap if it skipped many.
    fn start_range(
        &mut self,
        reader: &Reader<'_>,
        keys: KeyRange,
        deltas: &mut Deltas,
        max_dead: u64,
    ) -> Result<(bool, u64)> {
        let (reverse, sequence, memtable) =
            (self.reverse, reader.visible(), &reader.tree.memtables[0]);
        let mut gap = Gap { keys, reverse, sequence, now: reader.now };
        let keys = memtable.skip_gap(&gap).unwrap_or_else(|| gap.keys.clone());
        if keys.is_empty() {
            return Ok((false, 0));
        }
        let rows = self.rows.get_or_insert_with(|| {
            MergingCursor::new(reader.tree, reader, reverse, self.read_options)
        });
        rows.seek(keys)?;
        // A scan that skips files by their timestamps cannot tell which rows are dead.
        let sees_all = self.read_options.times == TimeRange::ALL;
        let mut dead_rows = 0;
        let mut found = rows.next(deltas)?;
        while found && sees_all && dead_rows < max_dead && is_dead(reader, deltas)? {
            dead_rows += 1;
            if dead_rows == MIN_GAP_ROWS {
                memtable.expect_gap(&gap);
            }
            found = rows.next(deltas)?;
        }
        if dead_rows >= MIN_GAP_ROWS {
            if found {
                let beyond = (Excluded(deltas.key()), Unbounded);
                let before = if reverse {
                    KeyRange::new::<&[u8]>(beyond)
                } else {
                    KeyRange::new::<&[u8]>(..deltas.key())
                };
                gap.keys = gap.keys.intersect(&before);
            }
            memtable.record_gap(gap, &reader.tree.memtables[1..]);
        }
        Ok((found, dead_rows))
    }
}

/// Whether the row has no kept cell. A wide row is assumed to have one.
fn is_dead(reader: &Reader<'_>, deltas: &Deltas) -> Result<bool> {
    let policy = reader.policy();
    if let Some(bounds) = deltas.only().and_then(|only| only.intact(&policy)) {
        return Ok(bounds.depth == 0);
    }
    if deltas.iter().any(|delta| delta.rest.is_some()) {
        return Ok(false);
    }
    let mut merge = Merge::default();
    merge.start(deltas, Deletes::Drop)?;
    while merge.next_column(&policy)? {
        if merge.next_version(&policy)? {
            return Ok(false);
        }
    }
    Ok(true)
}
