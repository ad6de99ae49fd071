//! Rows and cells as reads return them.

use std::fmt;

use widerow_bytes::{SharedBytes, as_text, equal};
use widerow_model::limits::MAX_KEY_BYTES;
use widerow_model::{Bookmark, Cell, Timestamp, Value};

use crate::builder::Builder;
use crate::entry::Entries;
use crate::record::Record;
use crate::shaped::ShapedCells;
use crate::stored::{Encoding, StoredRecord};

/// A key and at least one cell. It shares the stored bytes where it can, so cloning is cheap.
#[derive(Clone)]
pub struct Row {
    record: StoredRecord,
    /// A mask of the record's cells that belong to the row, lowest bit first. The sign bit stands
    /// for the 64th cell and all later ones.
    selected: i64,
}

/// The mask that selects all of a record's cells.
pub const EVERY_CELL: i64 = -1;

/// A row of those cells of `record` whose bits are set in `selected`.
#[inline]
pub fn masked_row(record: StoredRecord, selected: i64) -> Row {
    Row { record, selected }
}

/// The cells of `record` whose bits are set in `selected`.
#[inline(always)]
pub fn masked_cells(record: &StoredRecord, selected: i64) -> Cells<'_> {
    let plain = |entries, selected| PlainCells { entries, family: "", selected };
    match record.encoding() {
        Encoding::Plain(record) => {
            Cells { plain: plain(record.entries(), selected), shaped: ShapedCells::default() }
        }
        Encoding::Shaped(record) => Cells {
            plain: plain(Entries::new(&[], Timestamp::ZERO, false), 0),
            shaped: record.cells(selected),
        },
    }
}

impl Row {
    /// A row with copies of `cells`, which should be in the order of [`Self::cells`]. `None` if
    /// there are no cells, they exceed 1 GiB, or the key is empty or too long.
    pub fn new<'a>(
        key: &[u8],
        cells: impl IntoIterator<Item = Cell<'a>, IntoIter: Clone>,
        continues: bool,
    ) -> Option<Self> {
        let cells = cells.into_iter();
        Builder::with_scratch(|builder| {
            if cells.clone().any(|cell| cell.label.is_some()) {
                builder.allow_labels();
            }
            cells.for_each(|cell| builder.push(&cell.into()));
            let is_row = (1..SharedBytes::MAX_BYTES / 2).contains(&builder.len())
                && (1..=MAX_KEY_BYTES).contains(&key.len());
            is_row.then(|| builder.finish(key, continues).into())
        })
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.record.key()
    }

    /// Roughly how much memory the row takes.
    pub fn size_bytes(&self) -> usize {
        self.record.size_bytes()
    }

    /// The cells, by family name, then by qualifier, then newest first.
    #[inline(always)]
    pub fn cells(&self) -> Cells<'_> {
        masked_cells(&self.record, self.selected)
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

    /// Whether this is a part of a row, from a scan in parts, and more of the row follows.
    pub fn continues(&self) -> bool {
        self.record.continues()
    }

    /// The address of the last cell. Give it to `Query::after` to resume a scan there.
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
        masked_row(record.into(), EVERY_CELL)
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
        self.cells().fmt(f)
    }
}

/// The iterator of [`Row::cells`].
#[derive(Clone)]
pub struct Cells<'a> {
    // One of these is empty. Unlike an enum's, their fields can stay in registers in a caller's loop.
    plain: PlainCells<'a>,
    shaped: ShapedCells<'a>,
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        if self.plain.selected != 0 { self.plain.next_cell() } else { self.shaped.next_cell() }
    }
}

impl fmt::Debug for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

#[derive(Clone)]
struct PlainCells<'a> {
    entries: Entries<'a>,
    family: &'a str,
    selected: i64,
}

impl<'a> PlainCells<'a> {
    #[inline(always)]
    fn next_cell(&mut self) -> Option<Cell<'a>> {
        let entries = &mut self.entries;
        while self.selected != 0 {
            let label = entries.next_header()?;
            let label = if label.is_empty() { None } else { as_text(label) };
            if entries.started_family() {
                self.family = as_text(entries.family)?;
            }
            let (family, qualifier, timestamp) =
                (self.family, entries.qualifier, entries.timestamp);
            // A record that was not merged can hold deletes. Only cells have a bit in the mask.
            if self.selected & 1 == 0 {
                self.selected >>= u32::from(entries.payload()?.is_cell());
            } else {
                let selected = self.selected;
                self.selected >>= 1;
                match entries.payload()?.value() {
                    Some(value) => {
                        return Some(Cell { family, qualifier, timestamp, value, label });
                    }
                    None => self.selected = selected,
                }
            }
        }
        None
    }
}
