//! Iterating over the rows of a query.

use widerow_model::limits::MAX_ROW_READ_BYTES;
use widerow_row::{Builder, Deltas};
use widerow_tree::ReadView;

use super::Reader;
use super::assemble::{RowAssembler, try_zero_copy, try_zero_copy_row};
use super::ranges::RangeCursor;
use crate::{Bookmark, KeyRange, Query, Result, Row};

/// A scan with at most this limit caches the rows that it merges.
const MAX_SHORT_SCAN_ROWS: u64 = 256;
/// The size of the parts in which the engine reads rows for itself.
const INTERNAL_PART_BYTES: usize = 64 << 10;

impl<'a> Reader<'a> {
    /// The rows of `query`, wide ones in parts. The caller stops at the first error.
    pub fn parts(self, query: Query) -> Result<impl Iterator<Item = Result<Row>> + use<'a>> {
        let mut rows = RowIterator {
            part_bytes: Some(INTERNAL_PART_BYTES),
            ..RowIterator::new(&self, query)?
        };
        Ok(std::iter::from_fn(move || rows.next(&self).transpose()))
    }
}

/// A scan's position. Every call must be given the same reader.
pub(super) struct RowIterator {
    cursor: RangeCursor,
    after: Option<Bookmark>,
    pub rows_left: u64,
    pub rows_seen: u64,
    /// The count of rows seen at which to pause, and the key of the row that reached it.
    pub pause_at: u64,
    pub paused_after: Option<Vec<u8>>,
    /// Whether the rows that it merges are few enough to be worth caching.
    is_short: bool,
    pub part_bytes: Option<usize>,
    deltas: Deltas,
    assembler: RowAssembler,
    builder: Builder,
}

impl RowIterator {
    #[inline]
    pub fn new(reader: &Reader<'_>, query: Query) -> Result<Self> {
        let Query { mut ranges, filter, reverse, limit, after, .. } = query;
        let program = reader.compile(&filter)?;
        let read_options = reader.read_options(program.as_deref());
        if let Some(Bookmark { key, .. }) = &after {
            let rest = if reverse {
                KeyRange::new::<&[u8]>(..=&key[..])
            } else {
                KeyRange::new::<&[u8]>(&key[..]..)
            };
            ranges.iter_mut().for_each(|range| *range = range.intersect(&rest));
        }
        Ok(Self {
            cursor: RangeCursor::new(ranges, reverse, read_options),
            after,
            rows_left: limit.unwrap_or(u64::MAX),
            rows_seen: 0,
            pause_at: u64::MAX,
            paused_after: None,
            is_short: limit.is_some_and(|rows| rows <= MAX_SHORT_SCAN_ROWS),
            part_bytes: None,
            deltas: Deltas::default(),
            assembler: RowAssembler::new(program),
            builder: Builder::default(),
        })
    }

    /// The next row, or part of one. The fast path is for a row that lies only in the same run as the
    /// last, and so needs no merge or copy.
    pub fn next(&mut self, reader: &Reader<'_>) -> Result<Option<Row>> {
        if self.rows_left > 0 && !self.assembler.is_within_row() {
            let policy = reader.policy();
            let max_bytes = self.part_bytes.unwrap_or(MAX_ROW_READ_BYTES);
            while self.rows_seen + 1 < self.pause_at
                && let Some(delta) = self.cursor.next_unmerged()?
            {
                self.rows_seen += 1;
                match try_zero_copy(
                    delta,
                    &policy,
                    self.assembler.program.as_deref_mut(),
                    max_bytes,
                ) {
                    Ok(None) => {}
                    Ok(row) => {
                        self.rows_left -= 1;
                        return Ok(row);
                    }
                    Err(delta) => {
                        self.deltas.clear();
                        self.deltas.push(delta);
                        return self.next_merged(reader, true);
                    }
                }
            }
        }
        self.next_merged(reader, false)
    }

    /// The general path. With `has_row`, the row to start on is in `deltas` already.
    #[inline(never)]
    fn next_merged(&mut self, reader: &Reader<'_>, mut has_row: bool) -> Result<Option<Row>> {
        let Self { deltas, assembler, builder, .. } = self;
        let policy = reader.policy();
        loop {
            if !assembler.is_within_row() {
                if !std::mem::take(&mut has_row) {
                    let allowed = self.pause_at - self.rows_seen;
                    if self.rows_left == 0 || allowed == 0 {
                        return Ok(None);
                    }
                    let (found, dead_rows) = self.cursor.next(reader, deltas, allowed - 1)?;
                    self.rows_seen += dead_rows + u64::from(found);
                    if !found {
                        return Ok(None);
                    } else if self.rows_seen == self.pause_at {
                        self.paused_after = Some(deltas.key().into());
                    }
                }
                if self.after.is_some() || assembler.after.is_some() {
                    assembler.after = self.after.take().filter(|after| after.key == deltas.key());
                }
                let max_bytes = self.part_bytes.unwrap_or(MAX_ROW_READ_BYTES);
                if assembler.after.is_none()
                    && let Some(output) = try_zero_copy_row(
                        deltas,
                        &policy,
                        assembler.program.as_deref_mut(),
                        max_bytes,
                    )
                {
                    let Some(row) = output else { continue };
                    self.rows_left -= 1;
                    return Ok(Some(row));
                }
                if self.is_short && assembler.wants_every_cell() && self.part_bytes.is_none() {
                    let Some(row) = reader.merge_whole(deltas, reader.visible())? else {
                        continue;
                    };
                    self.rows_left -= 1;
                    return Ok(Some(row));
                }
                assembler.start(deltas, &policy)?;
            }
            if let Some(row) = assembler.next_part(deltas, &policy, builder, self.part_bytes)? {
                self.rows_left -= u64::from(!row.continues());
                return Ok(Some(row));
            }
        }
    }
}
