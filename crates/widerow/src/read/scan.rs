//! The scan that users iterate over.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use widerow_model::limits::MAX_ROW_READ_BYTES;

use super::rows::RowIterator;
use crate::{Error, Query, Result, Row, TableSnapshot};

/// The rows of a [`Query`], as of one moment. It ends after its first error.
///
/// Until it ends or is dropped, it keeps the memory and the files of that moment from being freed.
#[must_use = "a scan reads nothing, and reports no error, until it is iterated"]
pub struct Scan {
    running: Option<Box<(RowIterator, TableSnapshot)>>,
    /// Why the scan could not start.
    error: Option<Error>,
    /// The final count, once the scan has ended.
    rows_seen: u64,
    progress: Option<Arc<Mutex<ScanProgress>>>,
}

/// The result of one [`Scan::step`].
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The scan's next row.
    Row(Row),
    /// There was nothing to return up to and including this key.
    Passed(Vec<u8>),
}

/// How far a scan has got, which is how much of its ranges a transaction has read.
#[derive(Default)]
pub(crate) enum ScanProgress {
    #[default]
    Nothing,
    Through(Vec<u8>),
    All,
}

impl Scan {
    pub(crate) fn new(snapshot: Result<TableSnapshot>, query: Query) -> Self {
        let start = |snapshot: TableSnapshot| {
            Ok(Box::new((RowIterator::new(&snapshot.reader()?, query)?, snapshot)))
        };
        match snapshot.and_then(start) {
            Ok(running) => {
                Self { running: Some(running), error: None, rows_seen: 0, progress: None }
            }
            Err(error) => Self { running: None, error: Some(error), rows_seen: 0, progress: None },
        }
    }

    /// Keeps `progress` up to date, for a transaction.
    pub(crate) fn reporting_to(self, progress: Arc<Mutex<ScanProgress>>) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// The number of rows that are left, or the first error. This replaces [`Iterator::count`],
    /// which would count an error as a row. A row in parts counts once.
    pub fn count(mut self) -> Result<u64> {
        self.try_fold(0, |rows, part| Ok(rows + u64::from(!part?.continues())))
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
        if let Some((rows, _)) = self.running.as_deref_mut() {
            rows.part_bytes = Some(max_bytes.min(MAX_ROW_READ_BYTES));
        }
        self
    }

    /// As [`Iterator::next`], but it gives up after looking at `max_rows` rows that are deleted or
    /// filtered out. So a search through much data can be paced, or cancelled.
    pub fn step(&mut self, max_rows: usize) -> Option<Result<Step>> {
        let Some((rows, snapshot)) = self.running.as_deref_mut() else {
            return self.error.take().map(Err);
        };
        rows.pause_at = rows.rows_seen.saturating_add(max_rows.max(1) as u64);
        let row = snapshot.reader().and_then(|reader| rows.next(&reader));
        rows.pause_at = u64::MAX;
        match (row, rows.paused_after.take()) {
            (Ok(None), Some(key)) => {
                self.report(|| ScanProgress::Through(key.clone()));
                Some(Ok(Step::Passed(key)))
            }
            (row, _) => self.end_unless_row(row).map(|row| row.map(Step::Row)),
        }
    }

    /// How many rows the scan has looked at, whether it returned them or not.
    pub fn rows_seen(&self) -> u64 {
        self.running.as_deref().map_or(self.rows_seen, |(rows, _)| rows.rows_seen)
    }

    #[inline]
    fn end_unless_row(&mut self, row: Result<Option<Row>>) -> Option<Result<Row>> {
        match &row {
            Ok(Some(row)) => self.report(|| ScanProgress::Through(row.key().into())),
            _ => self.end(),
        }
        row.transpose()
    }

    fn end(&mut self) {
        self.rows_seen = self.rows_seen();
        // A scan that its limit has ended says nothing of later rows.
        if self.running.take().is_some_and(|running| running.0.rows_left > 0) {
            self.report(|| ScanProgress::All);
        }
    }

    #[inline]
    fn report(&self, progress: impl FnOnce() -> ScanProgress) {
        if let Some(shared) = &self.progress {
            std::hint::cold_path();
            *shared.lock() = progress();
        }
    }
}

impl Iterator for Scan {
    type Item = Result<Row>;

    #[inline]
    fn next(&mut self) -> Option<Result<Row>> {
        let Some((rows, snapshot)) = self.running.as_deref_mut() else {
            return self.error.take().map(Err);
        };
        let row = snapshot.reader().and_then(|reader| rows.next(&reader));
        self.end_unless_row(row)
    }

    /// Returns any error that it meets on the way. The next call returns it again, because `skip`
    /// discards the result of this one.
    fn nth(&mut self, n: usize) -> Option<Result<Row>> {
        let (_, row) = self.enumerate().find(|(index, row)| *index == n || row.is_err())?;
        Some(row.inspect_err(|error| self.error = Some(error.clone())))
    }
}

impl std::iter::FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scan").field(&self.running.as_ref().map(|running| &running.1)).finish()
    }
}
