//! Scans.

use std::fmt;

use widerow_model::delta::{Builder, Deltas};
use widerow_model::limits::MAX_ROW_READ_BYTES;

use super::assemble::{Assembler, lend, lend_only};
use super::cursor::Cursor;
use crate::{Bookmark, Error, KeyRange, Query, Result, Row, TableSnapshot};

const MAX_SHORT_SCAN_ROWS: u64 = 256;

/// The rows of a [`Query`], as of one moment. It ends after its first error.
///
/// Until it ends or is dropped, it keeps the memory and the files of that moment from being freed.
pub struct Scan {
    walk: Option<Box<Walk>>,
    /// Why the scan could not start.
    error: Option<Error>,
    /// As of the walk's end.
    rows_seen: u64,
}

/// What [`Scan::step`] came to.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The scan's next row.
    Row(Row),
    /// There was nothing to return up to and including this key.
    Passed(Vec<u8>),
}

struct Walk {
    snapshot: TableSnapshot,
    cursor: Cursor,
    after: Option<Bookmark>,
    rows_left: u64,
    rows_seen: u64,
    /// The count of rows seen at which to pause, and the key of the row that reached it.
    pause_at: u64,
    paused_after: Option<Vec<u8>>,
    /// Whether the rows that it merges are few enough to be worth remembering.
    is_short: bool,
    part_bytes: Option<usize>,
    deltas: Deltas,
    assembler: Assembler,
    builder: Builder,
}

impl Scan {
    pub(crate) fn new(snapshot: Result<TableSnapshot>, query: Query) -> Self {
        match snapshot.and_then(|snapshot| Walk::new(snapshot, query)) {
            Ok(walk) => Self { walk: Some(walk), error: None, rows_seen: 0 },
            Err(error) => Self { walk: None, error: Some(error), rows_seen: 0 },
        }
    }

    /// Returns a row that is wider than `max_bytes` as several of about that size, so that it may
    /// be larger than memory. All but the last [continue](Row::continues), and a later scan can
    /// go on from the [bookmark](Row::bookmark) of any. A limit still counts whole rows.
    ///
    /// ```
    /// # use widerow::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let table = Database::open(&dir)?.create_table("t", [Family::new("f")])?;
    /// let wide = (0..1000).fold(Mutation::row("k"), |row, n| row.set("f", format!("{n:03}"), n));
    /// table.apply(wide)?;
    ///
    /// let page = table.scan(Query::key("k")).in_parts(1000).next().expect("a part")?;
    /// let rest = Query::key("k").after(page.bookmark().expect("a cell"));
    /// let rest = table.scan(rest).next().expect("more cells")?;
    /// assert_eq!(page.cells().count() + rest.cells().count(), 1000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn in_parts(mut self, max_bytes: usize) -> Self {
        if let Some(walk) = &mut self.walk {
            walk.part_bytes = Some(max_bytes.min(MAX_ROW_READ_BYTES));
        }
        self
    }

    /// As [`Iterator::next`], but it gives up after looking at `max_rows` rows that are deleted or
    /// filtered out. So a search through much data can be paced, or cancelled.
    pub fn step(&mut self, max_rows: usize) -> Option<Result<Step>> {
        let Some(walk) = &mut self.walk else { return self.error.take().map(Err) };
        walk.pause_at = walk.rows_seen.saturating_add(max_rows.max(1) as u64);
        let row = walk.next();
        walk.pause_at = u64::MAX;
        match (row, walk.paused_after.take()) {
            (Ok(None), Some(key)) => Some(Ok(Step::Passed(key))),
            (row, _) => self.end_unless_row(row).map(|row| row.map(Step::Row)),
        }
    }

    /// How many rows the scan has looked at, whether it returned them or not.
    pub fn rows_seen(&self) -> u64 {
        self.walk.as_ref().map_or(self.rows_seen, |walk| walk.rows_seen)
    }

    #[inline]
    fn end_unless_row(&mut self, row: Result<Option<Row>>) -> Option<Result<Row>> {
        if !matches!(row, Ok(Some(_))) {
            (self.rows_seen, self.walk) = (self.rows_seen(), None);
        }
        row.transpose()
    }
}

impl Iterator for Scan {
    type Item = Result<Row>;

    #[inline]
    fn next(&mut self) -> Option<Result<Row>> {
        let Some(walk) = &mut self.walk else { return self.error.take().map(Err) };
        let row = walk.next();
        self.end_unless_row(row)
    }
}

impl std::iter::FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scan").field(&self.walk.as_ref().map(|walk| &walk.snapshot)).finish()
    }
}

impl Walk {
    fn new(snapshot: TableSnapshot, query: Query) -> Result<Box<Self>> {
        let Query { mut ranges, filter, reverse, limit, after, .. } = query;
        let reader = snapshot.reader()?;
        let program = reader.compile(&filter)?;
        let access = reader.access(program.as_deref());
        if let Some(Bookmark { key, .. }) = &after {
            let rest = if reverse {
                KeyRange::new::<&[u8]>(..=&key[..])
            } else {
                KeyRange::new::<&[u8]>(&key[..]..)
            };
            ranges.iter_mut().for_each(|range| *range = range.intersect(&rest));
        }
        Ok(Box::new(Self {
            snapshot,
            cursor: Cursor::new(ranges, reverse, access),
            after,
            rows_left: limit.unwrap_or(u64::MAX),
            rows_seen: 0,
            pause_at: u64::MAX,
            paused_after: None,
            is_short: limit.is_some_and(|rows| rows <= MAX_SHORT_SCAN_ROWS),
            part_bytes: None,
            deltas: Deltas::default(),
            assembler: Assembler::new(program),
            builder: Builder::default(),
        }))
    }

    /// Most rows lie in one run, next to the last, and are lent out as they are.
    fn next(&mut self) -> Result<Option<Row>> {
        if self.rows_left > 0 && !self.assembler.is_within_row() {
            let policy = self.snapshot.reader()?.policy();
            let max_bytes = self.part_bytes.unwrap_or(MAX_ROW_READ_BYTES);
            while self.rows_seen + 1 < self.pause_at
                && let Some(delta) = self.cursor.next_sole()?
            {
                self.rows_seen += 1;
                match lend(delta, &policy, self.assembler.program.as_deref_mut(), max_bytes) {
                    Ok(None) => {}
                    Ok(row) => {
                        self.rows_left -= 1;
                        return Ok(row);
                    }
                    Err(delta) => {
                        self.deltas.clear();
                        self.deltas.push(delta);
                        return self.next_merged(true);
                    }
                }
            }
        }
        self.next_merged(false)
    }

    /// With `has_row`, the row to start on is in `deltas` already.
    #[inline(never)]
    fn next_merged(&mut self, mut has_row: bool) -> Result<Option<Row>> {
        let Self { deltas, assembler, builder, .. } = self;
        let reader = self.snapshot.reader()?;
        let policy = reader.policy();
        loop {
            if !assembler.is_within_row() {
                if !std::mem::take(&mut has_row) {
                    let allowed = self.pause_at - self.rows_seen;
                    if self.rows_left == 0 || allowed == 0 {
                        return Ok(None);
                    }
                    let (found, dead_rows) = self.cursor.next(&reader, deltas, allowed - 1)?;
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
                    && let Some(output) =
                        lend_only(deltas, &policy, assembler.program.as_deref_mut(), max_bytes)
                {
                    let Some(row) = output else { continue };
                    self.rows_left -= 1;
                    return Ok(Some(row));
                }
                if self.is_short && assembler.is_plain() && self.part_bytes.is_none() {
                    let Some(row) = reader.merge_whole(deltas, self.snapshot.sequence())? else {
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
