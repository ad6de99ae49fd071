//! Reading the row encoding.
//!
//! ```text
//! record = key  flags:u8  depth:varint  base:i64  newest-base:varint  base-oldest:varint  entry*
//! entry  = tag:u8  [family]  [qualifier]  [timestamp step:signed]  [label]  payload
//! tag    = time follows | column deleted | new column | family deleted | new family | kind:3 bits
//! ```
//!
//! Keys, names, labels, bytes and text are counted bytes. Entries are sorted by family, qualifier
//! and falling timestamp, and repeat only what differs from the one before; the first timestamp
//! is `base`. Replacing `f:q` of row `k` with the integer 3 at time 1 gives:
//!
//! ```text
//! 01 6b  02  01  01 00 00 00 00 00 00 00  00  00    6a  01 66  01 71  06
//! ```
//!
//! Records reach this module from behind a checksum. A malformed one reads as if cut short.

use std::ops::Range;

use bytes::Bytes;

use crate::codec::Decoder;
use crate::{Cell, TimeRange, Timestamp, Value};

pub(super) mod flag {
    pub const ROW_DELETED: u8 = 1;
    pub const DELETES: u8 = 2;
    pub const DELETES_VERSIONS: u8 = 4;
    pub const MANY_FAMILIES: u8 = 8;
    pub const CONTINUES: u8 = 16;
    pub const CONTINUED: u8 = 32;
    pub const LABELLED: u8 = 64;
}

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

/// What is known of a record, a block or a file without reading its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Holds the timestamp of every cell.
    pub times: TimeRange,
    /// No column has more cells than this in one delta. Zero only if there are no cells.
    pub depth: u32,
    /// Whether there are deletes of any kind.
    pub deletes: bool,
    /// Whether some of them cover a range of timestamps.
    pub deletes_versions: bool,
}

impl Bounds {
    /// The bounds of nothing.
    pub const EMPTY: Self =
        Self { times: TimeRange::EMPTY, depth: 0, deletes: false, deletes_versions: false };

    /// Widens these bounds to hold `other`.
    #[inline]
    pub fn include(&mut self, other: &Self) {
        self.times = self.times.hull(other.times);
        self.depth = self.depth.max(other.depth);
        self.deletes |= other.deletes;
        self.deletes_versions |= other.deletes_versions;
    }
}

impl Default for Bounds {
    fn default() -> Self {
        Self::EMPTY
    }
}

/// The fields before a record's entries.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The bounds of the entries.
    pub bounds: Bounds,
    flags: u8,
    base: Timestamp,
}

impl Header {
    #[inline]
    fn decode(decoder: &mut Decoder<'_>) -> Option<Self> {
        let flags = decoder.byte()?;
        let depth = decoder.number()?;
        let base = i64::from_le_bytes(decoder.array()?);
        let newest = Timestamp::from_micros(base.wrapping_add_unsigned(decoder.varint()?));
        let oldest = Timestamp::from_micros(base.wrapping_sub_unsigned(decoder.varint()?));
        let bounds = Bounds {
            times: if depth == 0 { TimeRange::EMPTY } else { TimeRange { oldest, newest } },
            depth,
            deletes: flags & flag::DELETES != 0,
            deletes_versions: flags & flag::DELETES_VERSIONS != 0,
        };
        Some(Self { bounds, flags, base: Timestamp::from_micros(base) })
    }

    /// Whether the delta hides all of older ones.
    #[inline]
    pub fn row_deleted(&self) -> bool {
        self.flags & flag::ROW_DELETED != 0
    }

    /// Whether another record of the delta follows this one.
    #[inline]
    pub fn continues(&self) -> bool {
        self.flags & flag::CONTINUES != 0
    }

    /// Whether another record of the delta precedes this one.
    #[inline]
    pub fn continued(&self) -> bool {
        self.flags & flag::CONTINUED != 0
    }
}

/// The key of an encoded record, and what follows it.
#[inline]
pub fn split_key(record: &[u8]) -> (&[u8], &[u8]) {
    let mut decoder = Decoder::new(record);
    decoder.bytes().map_or((&[], &[]), |key| (key, decoder.rest()))
}

/// A delta, or a part of one, in the row encoding.
#[derive(Clone, Debug)]
pub struct Record<B = Bytes> {
    bytes: B,
    key: Range<u32>,
    entries: u32,
    header: Header,
}

impl<B: AsRef<[u8]>> Record<B> {
    /// Reads the key and the header. `None` if they are malformed.
    #[inline]
    pub fn new(bytes: B) -> Option<Self> {
        let len = u32::try_from(bytes.as_ref().len()).ok()?;
        let mut decoder = Decoder::new(bytes.as_ref());
        let key = counted(&mut decoder, len)?;
        let header = Header::decode(&mut decoder)?;
        let entries = len - decoder.rest().len() as u32;
        Some(Self { bytes, key, entries, header })
    }

    /// The whole encoding.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }

    /// The buffer that holds the encoding.
    pub fn into_buffer(self) -> B {
        self.bytes
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        slice(self.bytes(), &self.key)
    }

    /// The fields before the entries.
    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The position before the first entry.
    #[inline]
    pub fn start(&self) -> Position {
        Position {
            next: self.entries,
            labelled: self.header.flags & flag::LABELLED != 0,
            timestamp: self.header.base,
            ..Position::default()
        }
    }

    /// Every entry, in order.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (bytes, mut position) = (self.bytes(), self.start());
        std::iter::from_fn(move || position.advance(bytes).map(|()| position.entry(bytes)))
    }

    /// The family and qualifier of the first entry.
    pub fn first_column(&self) -> (&[u8], &[u8]) {
        self.entries().next().map_or((&[], &[]), |entry| (entry.family, entry.qualifier))
    }

    /// The name of each family that has an entry.
    #[inline]
    pub fn families(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.bytes();
        let mut position = (self.header.flags & flag::MANY_FAMILIES != 0).then(|| self.start());
        let after_tag = bytes.get(self.entries as usize + 1..).filter(|_| position.is_none());
        let mut only = after_tag.and_then(|rest| Decoder::new(rest).bytes());
        std::iter::from_fn(move || {
            let Some(position) = &mut position else { return only.take() };
            position.advance(bytes)?;
            while !position.starts_family() {
                position.advance(bytes)?;
            }
            Some(position.family(bytes))
        })
    }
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
    #[inline]
    pub fn value(self) -> Option<Value<'a>> {
        Some(match self {
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Text(text) => str::from_utf8(text).map_or(Value::Bytes(text), Value::Text),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Bool(truth) => Value::Bool(truth),
            Self::DeleteDownTo(_) | Self::Nothing => return None,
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
        let label = if self.label.is_empty() { None } else { str::from_utf8(self.label).ok() };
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
    /// Moves to the next entry of `record`. After `None` the position must not be used.
    #[inline(always)]
    pub fn advance(&mut self, record: &[u8]) -> Option<()> {
        let len = record.len() as u32;
        let mut decoder = Decoder::new(record.get(self.next as usize..)?);
        self.tag = decoder.byte()?;
        if self.starts_family() {
            self.family = counted(&mut decoder, len)?;
        }
        if self.starts_column() {
            self.qualifier = counted(&mut decoder, len)?;
        }
        if self.tag & tag::TIME_FOLLOWS != 0 {
            let micros = self.timestamp.as_micros().wrapping_add(decoder.signed()?);
            self.timestamp = Timestamp::from_micros(micros);
        }
        if self.labelled {
            self.label = counted(&mut decoder, len)?;
        }
        match self.tag & tag::KIND {
            tag::BYTES | tag::TEXT => self.contents = counted(&mut decoder, len)?,
            tag::INT | tag::DELETE_VERSIONS => self.number = decoder.signed()?,
            tag::FLOAT => self.number = i64::from_le_bytes(decoder.array()?),
            _ => {}
        }
        self.next = len - decoder.rest().len() as u32;
        Some(())
    }

    /// Whether the entry is the record's first in its family.
    #[inline]
    pub fn starts_family(&self) -> bool {
        self.tag & tag::NEW_FAMILY != 0
    }

    #[inline]
    pub(super) fn starts_column(&self) -> bool {
        self.tag & tag::NEW_COLUMN != 0
    }

    #[inline]
    pub(super) fn family_deleted(&self) -> bool {
        self.tag & tag::FAMILY_DELETED != 0
    }

    #[inline]
    pub(super) fn column_deleted(&self) -> bool {
        self.tag & tag::COLUMN_DELETED != 0
    }

    #[inline]
    pub(super) fn kind(&self) -> u8 {
        self.tag & tag::KIND
    }

    #[inline]
    pub(super) fn family<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.family)
    }

    #[inline]
    pub(super) fn qualifier<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.qualifier)
    }

    /// The entry's timestamp.
    #[inline]
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// How many bytes of the record lie before the next entry.
    pub fn offset(&self) -> usize {
        self.next as usize
    }

    #[inline]
    pub(super) fn deleted_down_to(&self) -> Timestamp {
        Timestamp::from_micros(self.timestamp.as_micros().wrapping_sub(self.number))
    }

    #[inline(always)]
    pub(super) fn body<'a>(&self, record: &'a [u8]) -> Body<'a> {
        match self.kind() {
            tag::BYTES => Body::Bytes(slice(record, &self.contents)),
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
            label: slice(record, &self.label),
        }
    }
}

/// Reads counted bytes, and gives their place in a record of `record_len` bytes.
#[inline(always)]
fn counted(decoder: &mut Decoder<'_>, record_len: u32) -> Option<Range<u32>> {
    let len = decoder.bytes()?.len() as u32;
    let end = record_len - decoder.rest().len() as u32;
    Some(end - len..end)
}

#[inline(always)]
fn slice<'a>(record: &'a [u8], range: &Range<u32>) -> &'a [u8] {
    record.get(range.start as usize..range.end as usize).unwrap_or_default()
}
