//! What a scan asks for.

use std::ops::RangeBounds;

use widerow_filter::Filter;
use widerow_model::{Bookmark, KeyRange};

/// The rows and cells that a scan returns.
///
/// Ranges may overlap and come in any order; each row is returned once, in key order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a query does nothing until it is scanned"]
pub struct Query {
    /// The keys to read. With no ranges, no rows are returned.
    pub ranges: Vec<KeyRange>,
    /// Applied to each row's kept cells. A row left with none is not returned.
    pub filter: Filter,
    /// Whether rows come in falling key order. The cells within a row keep their order.
    pub reverse: bool,
    /// The most rows to return.
    pub limit: Option<u64>,
    /// The last cell already seen. The scan resumes with the next.
    pub after: Option<Bookmark>,
}

impl Query {
    /// The whole table.
    pub fn all() -> Self {
        Self::ranges([KeyRange::ALL])
    }

    /// One row.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::keys([key])
    }

    /// The rows with these keys.
    pub fn keys(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::ranges(keys.into_iter().map(KeyRange::key))
    }

    /// The rows whose keys start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::ranges([KeyRange::prefix(prefix)])
    }

    /// The rows in a range of keys, such as `"a".."c"` or `"a"..`.
    pub fn range<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        Self::ranges([KeyRange::new(range)])
    }

    /// The rows in any of `ranges`.
    pub fn ranges(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        let ranges = ranges.into_iter().collect();
        Self { ranges, filter: Filter::PassAll, reverse: false, limit: None, after: None }
    }

    /// Passes the cells through `filter`, after any filter given earlier.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = self.filter.then(filter);
        self
    }

    /// Returns the highest keys first.
    pub fn reverse(self) -> Self {
        Self { reverse: true, ..self }
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Leaves out everything up to and including the bookmarked cell. [`Filter::FirstCells`] does
    /// not count what is left out; every other filter sees the whole row.
    pub fn after(self, bookmark: Bookmark) -> Self {
        Self { after: Some(bookmark), ..self }
    }
}
