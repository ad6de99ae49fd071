//! A record's entries, and their decoder.
//!
//! ```text
//! entry = tag:u8  [family]  [qualifier]  [timestamp step:signed]  [label]  payload
//! tag   = time follows | column deleted | new column | family deleted | new family | kind:3 bits
//! ```
//!
//! Names, labels, bytes and text are prefixed with their length. Entries are sorted by family,
//! qualifier and falling timestamp. Each stores only what differs from the entry before it, and the
//! first one's timestamp is the record's base.

use std::hint::cold_path;

use widerow_bytes::as_text;
use widerow_bytes::codec::Decoder;
use widerow_model::{Cell, Timestamp, Value};

/// The bits of an entry's first byte. The lowest three are its kind.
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

/// A cell, a delete of versions, or a marker that only carries the delete of a family or a column.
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
    /// The cell's timestamp, or the newest that the entry deletes.
    pub timestamp: Timestamp,
    /// The value, or the kind of delete.
    pub body: Body<'a>,
    /// Empty, except in the result of a filter.
    pub label: &'a [u8],
}

/// The payload of an [`Entry`]. Text is checked as UTF-8 only when it becomes a [`Value`].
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
    /// No payload: the entry exists for its `family_deleted` or `column_deleted`.
    Marker,
}

impl<'a> Body<'a> {
    /// Whether this is a cell.
    pub fn is_cell(self) -> bool {
        !matches!(self, Self::DeleteDownTo(_) | Self::Marker)
    }

    /// The value, if this is a cell.
    #[inline(always)]
    pub fn value(self) -> Option<Value<'a>> {
        Some(match self {
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Text(text) => as_text(text).map_or(Value::Bytes(text), Value::Text),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Bool(truth) => Value::Bool(truth),
            Self::DeleteDownTo(_) | Self::Marker => return None,
        })
    }
}

impl<'a> From<Value<'a>> for Body<'a> {
    #[inline]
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
    #[inline]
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
    #[inline]
    pub fn cell(&self, family: &'a str) -> Option<Cell<'a>> {
        let label = if self.label.is_empty() { None } else { as_text(self.label) };
        let Self { qualifier, timestamp, .. } = *self;
        Some(Cell { family, qualifier, timestamp, value: self.body.value()?, label })
    }
}

impl<'a> From<Cell<'a>> for Entry<'a> {
    #[inline]
    fn from(cell: Cell<'a>) -> Self {
        let entry =
            Self::new(cell.family.as_bytes(), cell.qualifier, cell.timestamp, cell.value.into());
        Self { label: cell.label.unwrap_or_default().as_bytes(), ..entry }
    }
}

/// Reads a record's entries, in order.
#[derive(Clone, Debug)]
pub struct Entries<'a> {
    pub(super) rest: Decoder<'a>,
    pub(super) labelled: bool,
    /// This field and those below describe the last entry read.
    pub(super) tag: u8,
    pub(crate) family: &'a [u8],
    pub(crate) qualifier: &'a [u8],
    pub(crate) timestamp: Timestamp,
}

impl<'a> Entries<'a> {
    #[inline]
    pub(super) fn new(rest: &'a [u8], timestamp: Timestamp, labelled: bool) -> Self {
        Self { rest: Decoder::new(rest), labelled, tag: 0, family: &[], qualifier: &[], timestamp }
    }

    /// Whether the last entry was the record's first in its family.
    pub fn started_family(&self) -> bool {
        self.tag & tag::NEW_FAMILY != 0
    }

    /// Whether the last entry was the record's first in its column.
    pub fn started_column(&self) -> bool {
        self.tag & tag::NEW_COLUMN != 0
    }

    /// How many of the record's bytes are still to be read.
    #[inline]
    pub fn bytes_left(&self) -> usize {
        self.rest.rest().len()
    }

    /// Reads the next entry up to its payload, and returns its label.
    #[inline(always)]
    pub(crate) fn next_header(&mut self) -> Option<&'a [u8]> {
        self.tag = self.rest.byte()?;
        if self.started_family() {
            self.family = self.rest.bytes()?;
        }
        if self.started_column() {
            self.qualifier = self.rest.bytes()?;
        }
        if self.tag & tag::TIME_FOLLOWS != 0 {
            let micros = self.timestamp.as_micros().wrapping_add(self.rest.signed()?);
            self.timestamp = Timestamp::from_micros(micros);
        }
        if self.labelled {
            cold_path();
            return self.rest.bytes();
        }
        Some(&[])
    }

    /// Reads the payload that follows [`Self::next_header`].
    #[inline(always)]
    pub(crate) fn payload(&mut self) -> Option<Body<'a>> {
        // The common kinds are tested one by one, and text by a mask, so that the compiler builds no
        // jump table: that jump costs as much as the rest of the decoding.
        let kind = self.tag & tag::KIND;
        if kind == tag::BYTES {
            return self.rest.bytes().map(Body::Bytes);
        } else if self.tag & (tag::KIND & !tag::TEXT) == 0 {
            return self.rest.bytes().map(Body::Text);
        } else if kind == tag::INT {
            return self.rest.signed().map(Body::Int);
        }
        cold_path();
        Some(match kind {
            tag::FLOAT => Body::Float(f64::from_le_bytes(self.rest.array()?)),
            tag::FALSE | tag::TRUE => Body::Bool(kind == tag::TRUE),
            tag::DELETE_VERSIONS => {
                let oldest = self.timestamp.as_micros().wrapping_sub(self.rest.signed()?);
                Body::DeleteDownTo(Timestamp::from_micros(oldest))
            }
            _ => Body::Marker,
        })
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let (label, body) = (self.next_header()?, self.payload()?);
        let Self { family, qualifier, timestamp, .. } = *self;
        let family_deleted = self.tag & tag::FAMILY_DELETED != 0;
        let column_deleted = self.tag & tag::COLUMN_DELETED != 0;
        Some(Entry { family, family_deleted, qualifier, column_deleted, timestamp, body, label })
    }
}
