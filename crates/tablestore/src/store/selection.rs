//! Turns a read's choice of columns, versions and filter into the library's filter, and encodes the
//! rows that it returns.

use std::ops::Range;

use bytes::Bytes;
use widerow::{Filter, KeyRange, Row, Timestamp};

use super::filter::ColumnFilter;
use super::table::{ATTRIBUTES, MARKER, Table};
use crate::error::ensure;
use crate::limits::{self, END_OF_TIME_MILLIS, MAX_COLUMNS};
use crate::wire::messages::TimeRange;
use crate::wire::plainbuffer::{Cell, put_row};
use crate::{Error, Result};

/// The label on the cells of a row that fails the column filter. Such a row is read but not
/// returned, since it counts towards the page and the consumed capacity.
const REJECTED: &str = "rejected";

/// The fields that the three kinds of read have in common.
pub struct Parameters<'a> {
    pub columns_to_get: &'a [String],
    pub time_range: &'a Option<TimeRange>,
    pub max_versions: Option<i32>,
    pub filter: &'a Option<Bytes>,
    pub start_column: &'a str,
    pub end_column: &'a str,
    pub tokens: &'a [Bytes],
}

macro_rules! parameters {
    ($request:expr) => {
        $crate::store::selection::Parameters {
            columns_to_get: &$request.columns_to_get,
            time_range: &$request.time_range,
            max_versions: $request.max_versions,
            filter: &$request.filter,
            start_column: &$request.start_column,
            end_column: &$request.end_column,
            tokens: &$request.token,
        }
    };
}
pub(super) use parameters;

pub struct Selection<'a> {
    pub table: &'a Table,
    pub filter: Filter,
    /// The positions of the columns to return.
    page: Range<usize>,
    /// Whether a row with none of the selected attributes is returned.
    keeps_empty_rows: bool,
}

impl<'a> Selection<'a> {
    pub fn new(table: &'a Table, given: Parameters<'_>) -> Result<Self> {
        let has_token = given.tokens.iter().any(|token| !token.is_empty());
        ensure!(!has_token, "The token is invalid: rows are returned whole.");
        let Parameters { columns_to_get: names, time_range, max_versions, .. } = given;
        ensure!(
            max_versions.is_some() || time_range.is_some(),
            "No version condition is specified while querying row."
        );
        ensure!(max_versions.is_none_or(|it| it > 0), "The max_versions must be at least 1.");
        limits::check_column_count(names.len(), MAX_COLUMNS)?;
        names.iter().try_for_each(|name| limits::check_name("column", name))?;

        let end = (!given.end_column.is_empty()).then(|| given.end_column.into());
        let span = KeyRange { start: given.start_column.into(), end };
        let is_narrowed = !names.is_empty() || span != KeyRange::ALL || time_range.is_some();
        let mut filter = Filter::PassAll;
        if is_narrowed {
            let named =
                Vec::from_iter(names.iter().map(|name| KeyRange::key(name).intersect(&span)));
            let ranges = KeyRange::union(if names.is_empty() { vec![span] } else { named });
            let columns = ranges.into_iter().map(|range| Filter::Columns(ATTRIBUTES.into(), range));
            let times = time_range.as_ref().map_or(Ok(Filter::PassAll), times)?;
            let attributes = Filter::Interleave(columns.collect()).then(times);
            filter = Filter::Interleave(vec![attributes, Filter::family(MARKER)]);
        }
        if let Some(versions) = max_versions.filter(|it| *it < table.retention.max_versions) {
            filter = filter.then(Filter::latest(versions as u64));
        }
        let mut page = 0..usize::MAX;
        match given.filter.clone().map(|it| ColumnFilter::decode(it, &table.key)).transpose()? {
            Some(ColumnFilter::Page(positions)) => page = positions,
            Some(ColumnFilter::Test(test)) => {
                let reject = Filter::Label(REJECTED.into());
                filter = filter.then(Filter::condition(test.to_filter(), Filter::PassAll, reject));
            }
            None => {}
        }
        let names_key = names.iter().any(|name| table.key.has_column(name.as_bytes()));
        Ok(Self { table, filter, page, keeps_empty_rows: !is_narrowed || names_key })
    }

    /// Adds the row to `out`, unless it is to be left out, and gives the size that was read.
    pub fn write(&self, row: &Row, out: &mut Vec<u8>) -> usize {
        // A key that does not decode was written through another interface. Its row is skipped.
        let Some(key) = self.table.key.decode(row.key()) else { return 0 };
        let (mut bytes, mut columns, mut last) =
            (key.cells().map(|it| it.size_bytes()).sum(), 0, None);
        let mut is_rejected = false;
        let attributes = row.cells().filter_map(|cell| {
            is_rejected |= cell.label.is_some();
            (cell.family == ATTRIBUTES).then_some(())?;
            columns += usize::from(last.replace(cell.qualifier) != Some(cell.qualifier));
            let cell = Cell::from(cell);
            bytes += cell.size_bytes();
            (!is_rejected && self.page.contains(&(columns - 1))).then_some(cell)
        });
        let (start, mut count) = (out.len(), 0);
        put_row(out, key.cells(), attributes.inspect(|_| count += 1), false);
        if is_rejected || count == 0 && !self.keeps_empty_rows {
            out.truncate(start);
        }
        bytes
    }
}

fn times(range: &TimeRange) -> Result<Filter> {
    let forms = "A time range has a start and an end, or else a specific time.";
    let (start, end) = match (range.start_time, range.end_time, range.specific_time) {
        (Some(start), Some(end), None) => (start, end),
        (None, None, Some(time)) => (time, time.saturating_add(1)),
        _ => return Err(Error::invalid(forms)),
    };
    ensure!(
        (0..END_OF_TIME_MILLIS).contains(&start) && start < end,
        "A time range must start at 0 or later, and before its end."
    );
    Ok(Filter::times(Timestamp::from_millis(start)..Timestamp::from_millis(end)))
}
