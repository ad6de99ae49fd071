//! A decoded entry kept as offsets into its record.
//!
//! Unlike [`Entries`] it borrows nothing, so a cursor can own both the record and its position.

use std::ops::Range;

use widerow_bytes::range_within;
use widerow_model::Timestamp;

use crate::entry::{Body, Entries, Entry, tag};
use crate::record::Record;

/// The entry last read from a record, without its label. Methods must be given that same record.
#[derive(Clone, Debug, Default)]
pub(super) struct Position {
    /// The offset of the next entry.
    next: u32,
    tag: u8,
    /// Whether the record's entries have labels.
    labelled: bool,
    family: Range<u32>,
    qualifier: Range<u32>,
    /// The payload of bytes or text.
    contents: Range<u32>,
    /// Any other payload: an integer, a float's bits, or the oldest time of a delete of versions.
    number: i64,
    timestamp: Timestamp,
}

impl Position {
    /// The position before the record's first entry.
    #[inline]
    pub fn start(record: &Record) -> Self {
        let entries = record.entries();
        let Entries { labelled, timestamp, .. } = entries;
        let next = (record.bytes().len() - entries.bytes_left()) as u32;
        Self { next, labelled, timestamp, ..Self::default() }
    }

    /// The entries after this one. Their names are empty until one starts a column or a family.
    #[inline]
    pub fn rest<'a>(&self, record: &'a [u8]) -> Entries<'a> {
        Entries::new(record.get(self.offset()..).unwrap_or_default(), self.timestamp, self.labelled)
    }

    /// Clears the marks of a new family or column on a record's first entry, where the previous
    /// record ended in the same one.
    pub fn continue_names(&mut self, same_family: bool, same_column: bool) {
        self.tag &=
            !(u8::from(same_family) * tag::NEW_FAMILY + u8::from(same_column) * tag::NEW_COLUMN);
    }

    /// Moves to the next entry of `record`, if it has one.
    #[inline(always)]
    pub fn advance(&mut self, record: &[u8]) -> Option<()> {
        let mut rest = self.rest(record);
        let body = rest.next()?.body;
        if rest.started_family() {
            self.family = range_in(rest.family, record);
        }
        if rest.started_column() {
            self.qualifier = range_in(rest.qualifier, record);
        }
        match body {
            Body::Bytes(contents) | Body::Text(contents) => {
                self.contents = range_in(contents, record)
            }
            Body::Int(number) => self.number = number,
            Body::Float(number) => self.number = number.to_bits() as i64,
            Body::DeleteDownTo(oldest) => self.number = oldest.as_micros(),
            Body::Bool(_) | Body::Marker => {}
        }
        self.next = (record.len() - rest.bytes_left()) as u32;
        (self.tag, self.timestamp) = (rest.tag, rest.timestamp);
        Some(())
    }

    /// Moves forward within the family to the entry at `offset`. Entries store only differences, so
    /// the caller gives the timestamp of the entry before it and, if the column has changed, the
    /// qualifier.
    #[inline]
    pub fn jump_to(
        &mut self,
        record: &[u8],
        offset: usize,
        timestamp: Timestamp,
        qualifier: Option<&[u8]>,
    ) {
        (self.next, self.timestamp) = (offset as u32, timestamp);
        if let Some(qualifier) = qualifier {
            self.qualifier = range_in(qualifier, record);
        }
        self.advance(record);
    }

    /// Whether the entry is the record's first in its family.
    pub fn starts_family(&self) -> bool {
        self.tag & tag::NEW_FAMILY != 0
    }

    pub fn starts_column(&self) -> bool {
        self.tag & tag::NEW_COLUMN != 0
    }

    pub fn family_deleted(&self) -> bool {
        self.tag & tag::FAMILY_DELETED != 0
    }

    pub fn column_deleted(&self) -> bool {
        self.tag & tag::COLUMN_DELETED != 0
    }

    pub fn is_cell(&self) -> bool {
        self.kind() < tag::DELETE_VERSIONS
    }

    pub fn kind(&self) -> u8 {
        self.tag & tag::KIND
    }

    #[inline]
    pub fn family<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.family)
    }

    #[inline]
    pub fn qualifier<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.qualifier)
    }

    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    pub fn qualifier_range(&self) -> Range<usize> {
        self.qualifier.start as usize..self.qualifier.end as usize
    }

    /// The offset of the next entry.
    pub fn offset(&self) -> usize {
        self.next as usize
    }

    /// The oldest timestamp that the entry deletes, if it is a delete of versions.
    pub fn deleted_down_to(&self) -> Timestamp {
        Timestamp::from_micros(self.number)
    }

    #[inline]
    fn body<'a>(&self, record: &'a [u8]) -> Body<'a> {
        match self.kind() {
            tag::BYTES => Body::Bytes(slice(record, &self.contents)),
            tag::TEXT => Body::Text(slice(record, &self.contents)),
            tag::INT => Body::Int(self.number),
            tag::FLOAT => Body::Float(f64::from_bits(self.number as u64)),
            tag::FALSE => Body::Bool(false),
            tag::TRUE => Body::Bool(true),
            tag::DELETE_VERSIONS => Body::DeleteDownTo(self.deleted_down_to()),
            _ => Body::Marker,
        }
    }

    /// The entry at this position of `record`.
    #[inline(always)]
    pub fn entry<'a>(&self, record: &'a [u8]) -> Entry<'a> {
        let (family, qualifier) = (self.family(record), self.qualifier(record));
        Entry {
            family_deleted: self.family_deleted(),
            column_deleted: self.column_deleted(),
            ..Entry::new(family, qualifier, self.timestamp, self.body(record))
        }
    }
}

#[inline]
fn range_in(part: &[u8], record: &[u8]) -> Range<u32> {
    let Range { start, end } = range_within(part, record);
    start as u32..end as u32
}

#[inline]
fn slice<'a>(record: &'a [u8], range: &Range<u32>) -> &'a [u8] {
    record.get(range.start as usize..range.end as usize).unwrap_or_default()
}
