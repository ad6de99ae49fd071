//! Rows and cells as reads return them.

use std::fmt;

use crate::codec::equal;
use crate::delta::{Position, Record};
use crate::{Bookmark, Timestamp, Value};

/// One version of one column, borrowed from its [`Row`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell<'a> {
    /// The column's family.
    pub family: &'a str,
    /// The column's name within the family.
    pub qualifier: &'a [u8],
    /// The version.
    pub timestamp: Timestamp,
    /// The contents.
    pub value: Value<'a>,
    /// Set by [`Filter::Label`](crate::Filter::Label); never stored.
    pub label: Option<&'a str>,
}

/// A key and at least one cell. It shares the stored bytes where it can, so cloning is cheap.
#[derive(Clone)]
pub struct Row(Record);

impl Row {
    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.0.key()
    }

    /// The cells, by family name, then by qualifier, then newest first.
    #[inline]
    pub fn cells(&self) -> Cells<'_> {
        Cells { bytes: self.0.bytes(), position: self.0.start(), family: "" }
    }

    /// The versions of one column, newest first.
    pub fn versions(
        &self,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Cell<'_>> {
        self.cells()
            .filter(move |cell| equal(cell.qualifier, qualifier.as_ref()) && cell.family == family)
    }

    /// The latest value of one column.
    pub fn value(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.versions(family, qualifier).next().map(|cell| cell.value)
    }

    /// Whether a scan in parts has more of this row to give.
    pub fn continues(&self) -> bool {
        self.0.header().continues()
    }

    /// The place of the last cell, from which [`Query::after`](crate::Query::after) goes on.
    pub fn bookmark(&self) -> Option<Bookmark> {
        self.cells().last().map(|cell| Bookmark {
            key: self.key().into(),
            family: cell.family.into(),
            qualifier: cell.qualifier.into(),
            timestamp: cell.timestamp,
        })
    }
}

impl From<Record> for Row {
    #[inline]
    fn from(record: Record) -> Self {
        Self(record)
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key() && self.cells().eq(other.cells())
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" ", self.key().escape_ascii())?;
        f.debug_list().entries(self.cells()).finish()
    }
}

/// The iterator of [`Row::cells`].
#[derive(Clone, Debug)]
pub struct Cells<'a> {
    bytes: &'a [u8],
    position: Position,
    family: &'a str,
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        loop {
            self.position.advance(self.bytes)?;
            let entry = self.position.entry(self.bytes);
            if self.position.starts_family() {
                self.family = str::from_utf8(entry.family).ok()?;
            }
            // A stored row that is lent out still holds its delete markers.
            if let Some(cell) = entry.cell(self.family) {
                return Some(cell);
            }
        }
    }
}

/// One cell that keeps its bytes alive.
#[derive(Clone)]
pub struct CellBuf {
    record: Record,
    position: Position,
}

impl CellBuf {
    pub(crate) fn new(record: Record, position: Position) -> Self {
        Self { record, position }
    }

    /// The cell's version.
    #[inline]
    pub fn timestamp(&self) -> Timestamp {
        self.position.timestamp()
    }

    /// The cell's contents.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        self.position.entry(self.record.bytes()).body.value().unwrap_or(Value::Bytes(&[]))
    }
}

impl PartialEq for CellBuf {
    fn eq(&self, other: &Self) -> bool {
        (self.timestamp(), self.value()) == (other.timestamp(), other.value())
    }
}

impl fmt::Debug for CellBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.value(), self.timestamp())
    }
}
