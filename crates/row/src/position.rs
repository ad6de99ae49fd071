//! A place among a record's entries that borrows nothing, and so can be kept beside the record.

use std::ops::Range;

use widerow_bytes::range_within;
use widerow_model::Timestamp;

use crate::entry::tag;
use crate::{Body, Entries, Entry};

/// The entry last read, as places in its record. Labels are passed over.
#[derive(Clone, Debug, Default)]
pub(super) struct Position {
    next: u32,
    tag: u8,
    labelled: bool,
    family: Range<u32>,
    qualifier: Range<u32>,
    contents: Range<u32>,
    number: i64,
    timestamp: Timestamp,
}

impl Position {
    /// Just before what `entries` has left of `record`.
    #[inline(always)]
    pub fn before(entries: &Entries<'_>, record: &[u8]) -> Self {
        let Entries { labelled, timestamp, .. } = *entries;
        let next = (record.len() - entries.bytes_left()) as u32;
        Self { next, labelled, timestamp, ..Self::default() }
    }

    /// The entries after this one. Their names are empty until one starts a column or a family.
    #[inline(always)]
    pub fn rest<'a>(&self, record: &'a [u8]) -> Entries<'a> {
        Entries::new(record.get(self.offset()..).unwrap_or_default(), self.timestamp, self.labelled)
    }

    /// Notes that the first entry of a record goes on with the names that the one before ended on.
    pub fn carry_on(&mut self, same_family: bool, same_column: bool) {
        self.tag &=
            !(u8::from(same_family) * tag::NEW_FAMILY + u8::from(same_column) * tag::NEW_COLUMN);
    }

    /// Moves to the next entry of `record`, if it has one.
    #[inline(always)]
    pub fn advance(&mut self, record: &[u8]) -> Option<()> {
        let mut rest = self.rest(record);
        let body = rest.next()?.body;
        if rest.started_family() {
            self.family = place(rest.family, record);
        }
        if rest.started_column() {
            self.qualifier = place(rest.qualifier, record);
        }
        match body {
            Body::Bytes(contents) | Body::Text(contents) => self.contents = place(contents, record),
            Body::Int(number) => self.number = number,
            Body::Float(number) => self.number = number.to_bits() as i64,
            Body::DeleteDownTo(oldest) => self.number = oldest.as_micros(),
            Body::Bool(_) | Body::Nothing => {}
        }
        self.next = (record.len() - rest.bytes_left()) as u32;
        (self.tag, self.timestamp) = (rest.tag, rest.timestamp);
        Some(())
    }

    /// Moves on within the family, to the entry that starts at `offset`. The one before that is dated
    /// `timestamp`, and has `qualifier` if it is in a later column than this.
    #[inline(always)]
    pub fn leap(
        &mut self,
        record: &[u8],
        offset: usize,
        timestamp: Timestamp,
        qualifier: Option<&[u8]>,
    ) {
        (self.next, self.timestamp) = (offset as u32, timestamp);
        qualifier.inspect(|qualifier| self.qualifier = place(qualifier, record));
        self.advance(record);
    }

    /// Whether the entry is the record's first in its family.
    #[inline(always)]
    pub fn starts_family(&self) -> bool {
        self.tag & tag::NEW_FAMILY != 0
    }

    #[inline(always)]
    pub fn starts_column(&self) -> bool {
        self.tag & tag::NEW_COLUMN != 0
    }

    #[inline(always)]
    pub fn family_deleted(&self) -> bool {
        self.tag & tag::FAMILY_DELETED != 0
    }

    #[inline(always)]
    pub fn column_deleted(&self) -> bool {
        self.tag & tag::COLUMN_DELETED != 0
    }

    #[inline(always)]
    pub fn is_cell(&self) -> bool {
        self.kind() < tag::DELETE_VERSIONS
    }

    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.tag & tag::KIND
    }

    #[inline(always)]
    pub fn family<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.family)
    }

    #[inline(always)]
    pub fn qualifier<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        slice(record, &self.qualifier)
    }

    #[inline(always)]
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    #[inline(always)]
    pub fn qualifier_place(&self) -> Range<usize> {
        self.qualifier.start as usize..self.qualifier.end as usize
    }

    /// How many bytes of the record lie before the next entry.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.next as usize
    }

    #[inline(always)]
    pub fn deleted_down_to(&self) -> Timestamp {
        Timestamp::from_micros(self.number)
    }

    #[inline(always)]
    fn body<'a>(&self, record: &'a [u8]) -> Body<'a> {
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
        let (family, qualifier) = (self.family(record), self.qualifier(record));
        Entry {
            family_deleted: self.family_deleted(),
            column_deleted: self.column_deleted(),
            ..Entry::new(family, qualifier, self.timestamp, self.body(record))
        }
    }
}

#[inline(always)]
fn place(part: &[u8], record: &[u8]) -> Range<u32> {
    let Range { start, end } = range_within(part, record);
    start as u32..end as u32
}

#[inline(always)]
fn slice<'a>(record: &'a [u8], range: &Range<u32>) -> &'a [u8] {
    record.get(range.start as usize..range.end as usize).unwrap_or_default()
}
