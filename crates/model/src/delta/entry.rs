//! A record's entries.
//!
//! ```text
//! entry = tag:u8  [family]  [qualifier]  [timestamp step:signed]  [label]  payload
//! tag   = time follows | column deleted | new column | family deleted | new family | kind:3 bits
//! ```
//!
//! Names, labels, bytes and text are counted bytes. Entries are sorted by family, qualifier and
//! falling timestamp, and repeat only what differs from the one before; the first timestamp is the
//! record's base.

use std::ops::Range;

use super::record::slice;
use crate::codec::Decoder;
use crate::machine::as_text;
use crate::{Cell, Timestamp, Value};

pub(super) mod tag {
    pub const BYTES: u8 = 0;
    pub const TEXT: u8 = 1;
    pub const INT: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const FALSE: u8 = 4;
    pub const TRUE: u8 = 5;
    pub const DELETE_VERSIONS: u8 = 6;
    pub const NOTHING: u8 = 7;
    pub const KIND: u8 = 7;
    pub const NEW_FAMILY: u8 = 8;
    pub const FAMILY_DELETED: u8 = 16;
    pub const NEW_COLUMN: u8 = 32;
    pub const COLUMN_DELETED: u8 = 64;
    pub const TIME_FOLLOWS: u8 = 128;
}

/// A cell, a delete of versions, or a bare place for the delete of a family or a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    /// The family's name.
    pub family: &'a [u8],
    /// Whether the delta hides this family in older ones.
    pub family_deleted: bool,
    /// The column's name.
    pub qualifier: &'a [u8],
    /// Whether the delta hides this column in older ones.
    pub column_deleted: bool,
    /// The cell's version, or the newest that is deleted.
    pub timestamp: Timestamp,
    /// What the entry is.
    pub body: Body<'a>,
    /// Empty, except in the result of a filter.
    pub label: &'a [u8],
}

/// What an [`Entry`] is. Text stays unchecked until someone looks at it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body<'a> {
    /// A cell of bytes.
    Bytes(&'a [u8]),
    /// A cell of text.
    Text(&'a [u8]),
    /// A cell with an integer.
    Int(i64),
    /// A cell with a float.
    Float(f64),
    /// A cell with a boolean.
    Bool(bool),
    /// Hides older deltas' versions from the entry's timestamp down to this one. It comes before
    /// a cell of the same timestamp.
    DeleteDownTo(Timestamp),
    /// Only carries the entry's flags.
    Nothing,
}

impl<'a> Body<'a> {
    /// The value, if this is a cell.
    #[inline(always)]
    pub fn value(self) -> Option<Value<'a>> {
        Some(match self {
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Text(text) => as_text(text).map_or(Value::Bytes(text), Value::Text),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Bool(truth) => Value::Bool(truth),
            Self::DeleteDownTo(_) | Self::Nothing => return None,
        })
    }
}

impl<'a> From<Value<'a>> for Body<'a> {
    #[inline(always)]
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Text(text) => Self::Text(text.as_bytes()),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Float(number),
            Value::Bool(truth) => Self::Bool(truth),
        }
    }
}

impl<'a> Entry<'a> {
    /// An entry that deletes no family or column.
    #[inline(always)]
    pub fn new(
        family: &'a [u8],
        qualifier: &'a [u8],
        timestamp: Timestamp,
        body: Body<'a>,
    ) -> Self {
        let (family_deleted, column_deleted) = (false, false);
        Self { family, family_deleted, qualifier, column_deleted, timestamp, body, label: &[] }
    }

    /// The entry as a cell, if it is one. `family` is the entry's own, already checked as text.
    #[inline(always)]
    pub fn cell(&self, family: &'a str) -> Option<Cell<'a>> {
        let label = if self.label.is_empty() { None } else { as_text(self.label) };
        let Self { qualifier, timestamp, .. } = *self;
        Some(Cell { family, qualifier, timestamp, value: self.body.value()?, label })
    }
}

impl<'a> From<Cell<'a>> for Entry<'a> {
    #[inline(always)]
    fn from(cell: Cell<'a>) -> Self {
        let entry =
            Self::new(cell.family.as_bytes(), cell.qualifier, cell.timestamp, cell.value.into());
        Self { label: cell.label.unwrap_or_default().as_bytes(), ..entry }
    }
}

/// A place among a record's entries. It borrows nothing, so it can be kept beside the record.
#[derive(Clone, Debug, Default)]
pub struct Position {
    next: u32,
    tag: u8,
    labelled: bool,
    family: Range<u32>,
    qualifier: Range<u32>,
    label: Range<u32>,
    contents: Range<u32>,
    number: i64,
    timestamp: Timestamp,
}

impl Position {
    #[inline(always)]
    pub(super) fn new(offset: usize, base: Timestamp, labelled: bool) -> Self {
        Self { next: offset as u32, timestamp: base, labelled, ..Self::default() }
    }

    /// Notes that the first entry of a record goes on with the names that the one before ended on.
    pub(super) fn carry_on(&mut self, same_family: bool, same_column: bool) {
        self.tag &=
            !(u8::from(same_family) * tag::NEW_FAMILY + u8::from(same_column) * tag::NEW_COLUMN);
    }

    /// Moves to the next entry of `record`. After `None` the position must not be used.
    #[inline(always)]
    pub fn advance(&mut self, record: &[u8]) -> Option<()> {
        let mut at = self.next as usize;
        self.tag = *record.get(at)?;
        at += 1;
        if self.starts_family() {
            self.family = counted(record, &mut at)?;
        }
        if self.starts_column() {
            self.qualifier = counted(record, &mut at)?;
        }
        if self.tag & tag::TIME_FOLLOWS != 0 {
            let step = read(record, &mut at, Decoder::signed)?;
            self.timestamp = Timestamp::from_micros(self.timestamp.as_micros().wrapping_add(step));
        }
        if self.labelled {
            self.label = counted(record, &mut at)?;
        }
        if self.kind() <= tag::TEXT {
            self.contents = counted(record, &mut at)?;
        } else if self.kind() == tag::FLOAT {
            self.number = i64::from_le_bytes(read(record, &mut at, Decoder::array)?);
        } else if matches!(self.kind(), tag::INT | tag::DELETE_VERSIONS) {
            self.number = read(record, &mut at, Decoder::signed)?;
        }
        self.next = at as u32;
        (at <= record.len()).then_some(())
    }

    /// Whether the entry is the record's first in its family.
    #[inline(always)]
    pub fn starts_family(&self) -> bool {
        self.tag & tag::NEW_FAMILY != 0
    }

    #[inline(always)]
    pub(super) fn starts_column(&self) -> bool {
        self.tag & tag::NEW_COLUMN != 0
    }

    #[inline(always)]
    pub(super) fn ends_column(&self, record: &[u8]) -> bool {
        record.get(self.offset()).is_none_or(|next| next & (tag::NEW_COLUMN | tag::NEW_FAMILY) != 0)
    }

    #[inline(always)]
    pub(super) fn family_deleted(&self) -> bool {
        self.tag & tag::FAMILY_DELETED != 0
    }

    #[inline(always)]
    pub(super) fn column_deleted(&self) -> bool {
        self.tag & tag::COLUMN_DELETED != 0
    }

    /// Whether the entry is a cell.
    #[inline(always)]
    pub fn is_cell(&self) -> bool {
        self.kind() < tag::DELETE_VERSIONS
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> u8 {
        self.tag & tag::KIND
    }

    #[inline(always)]
    pub(crate) fn family<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.family)
    }

    #[inline(always)]
    pub(super) fn qualifier<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.qualifier)
    }

    /// The entry's timestamp.
    #[inline(always)]
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    #[inline(always)]
    pub(super) fn qualifier_place(&self) -> Range<usize> {
        self.qualifier.start as usize..self.qualifier.end as usize
    }

    /// How many bytes of the record lie before the next entry.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.next as usize
    }

    #[inline(always)]
    pub(super) fn deleted_down_to(&self) -> Timestamp {
        Timestamp::from_micros(self.timestamp.as_micros().wrapping_sub(self.number))
    }

    #[inline(always)]
    pub(super) fn body<'a>(&self, record: &'a [u8]) -> Body<'a> {
        if self.kind() == tag::BYTES {
            return Body::Bytes(slice(record, &self.contents));
        }
        match self.kind() {
            tag::TEXT => Body::Text(slice(record, &self.contents)),
            tag::INT => Body::Int(self.number),
            tag::FLOAT => Body::Float(f64::from_bits(self.number as u64)),
            tag::FALSE => Body::Bool(false),
            tag::TRUE => Body::Bool(true),
            tag::DELETE_VERSIONS => Body::DeleteDownTo(self.deleted_down_to()),
            _ => Body::Nothing,
        }
    }

    /// The entry at this position of `record`.
    #[inline(always)]
    pub fn entry<'a>(&self, record: &'a [u8]) -> Entry<'a> {
        Entry {
            family: self.family(record),
            family_deleted: self.family_deleted(),
            qualifier: self.qualifier(record),
            column_deleted: self.column_deleted(),
            timestamp: self.timestamp,
            body: self.body(record),
            label: if self.labelled { slice(record, &self.label) } else { &[] },
        }
    }
}

#[inline(always)]
fn read<'a, T>(
    record: &'a [u8],
    at: &mut usize,
    field: impl FnOnce(&mut Decoder<'a>) -> Option<T>,
) -> Option<T> {
    let mut decoder = Decoder::new(record.get(*at..)?);
    let value = field(&mut decoder)?;
    *at = record.len() - decoder.rest().len();
    Some(value)
}

/// Passes over counted bytes, and gives their place. They may reach beyond the record.
#[inline(always)]
fn counted(record: &[u8], at: &mut usize) -> Option<Range<u32>> {
    let mut len = usize::from(*record.get(*at)?);
    if len < 0x80 {
        *at += 1;
    } else {
        len = read(record, at, Decoder::number::<u32>)? as usize;
    }
    let start = *at;
    *at = start.checked_add(len)?;
    Some(start as u32..*at as u32)
}
