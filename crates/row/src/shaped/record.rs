//! Reading a shaped record.
//!
//! ```text
//! shaped record = header  shape:varint  [times]  codes  inline value:bytes*
//! times         = changes:varint  timestamp:i64 for each bit that is set in changes
//! ```
//!
//! The header is a plain record's, with the `SHAPED` flag. `times` is there if the header has a
//! spread: bit `i` of `changes` says that field `i` has another timestamp than the field before, or
//! than the base. The codes are packed low bits first, to a whole number of bytes. The inline values
//! follow in the order of their fields. As with a plain record, a malformed one ends early.

use widerow_bytes::codec::Decoder;
use widerow_bytes::compare;
use widerow_model::{Cell, Timestamp};

use super::codebook::{Codebook, Column, Field, Shape, coding};
use crate::builder::Builder;
use crate::entry::{Body, Entry};
use crate::record::{Record, flag};

/// A whole delta that has only cells, in the shaped encoding.
#[derive(Clone, Copy)]
pub struct ShapedRecord<'a> {
    /// Only the header may be read through this.
    pub(crate) header: &'a Record,
    pub(crate) codebook: &'a Codebook,
}

/// The parts of a shaped record that follow its header.
pub(super) struct Tail<'a> {
    pub shape_number: usize,
    pub shape: &'a Shape,
    changes: u64,
    timestamps: &'a [[u8; 8]],
    /// The codes, and then the inline values.
    pub values: &'a [u8],
}

impl<'a> Tail<'a> {
    #[inline(always)]
    pub fn decode(bytes: &'a [u8], flags: u8, codebook: &'a Codebook) -> Option<Self> {
        let mut decoder = Decoder::new(bytes);
        let shape_number = decoder.number()?;
        let (mut changes, mut timestamps) = (0, &[][..]);
        if flags & flag::SPREAD != 0 {
            changes = decoder.varint()?;
            timestamps = decoder.take(8 * changes.count_ones() as usize)?.as_chunks().0;
        }
        let shape: &Shape = codebook.shapes.get(shape_number)?;
        Some(Self { shape_number, shape, changes, timestamps, values: decoder.rest() })
    }
}

impl<'a> ShapedRecord<'a> {
    #[inline(always)]
    fn tail(self) -> Option<(Timestamp, Tail<'a>)> {
        let (base, .., rest) = self.header.header()?;
        Some((base, Tail::decode(rest, self.header.flags(), self.codebook)?))
    }

    /// A pair of numbers that two records share only if they have the same columns.
    #[inline]
    pub fn shape_id(self) -> (u64, usize) {
        (self.codebook.id, self.tail().map_or(usize::MAX, |(_, tail)| tail.shape_number))
    }

    fn columns(self) -> impl Iterator<Item = &'a Column> {
        let fields = self.tail().map_or(&[][..], |(_, tail)| &tail.shape.fields);
        fields.iter().map(move |field| &self.codebook.columns[usize::from(field.column)])
    }

    /// The family and qualifier of each cell, in order.
    pub fn names(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.columns().map(|column| (&*column.family, &*column.qualifier))
    }

    /// The cells whose bits are set in `selected`.
    #[inline(always)]
    pub(crate) fn cells(self, selected: i64) -> ShapedCells<'a> {
        let cells = || {
            let (base, Tail { shape, changes, timestamps, values, .. }) = self.tail()?;
            // A code is read from the four bytes that end with it, so its slice starts in the header.
            let bytes = self.header.bytes();
            let codes = bytes.get((bytes.len() - values.len()).checked_sub(4)?..)?;
            Some(ShapedCells {
                dictionaries: &self.codebook.bytes,
                columns: &self.codebook.columns,
                fields: &shape.fields,
                codes,
                inline_values: Decoder::new(values.get(shape.code_bytes..)?),
                unread_inline: shape.inline,
                selected: selected & (i64::MAX >> (63 - shape.fields.len())),
                base,
                changes,
                timestamps,
            })
        };
        cells().unwrap_or_default()
    }

    /// The newest entry of a column, if there is one, and whether the record deletes its family.
    #[inline]
    pub(crate) fn find(self, family: &[u8], qualifier: &[u8]) -> (Option<Entry<'a>>, bool) {
        let mut cells = self.cells(-1);
        let column = |field: &Field| &cells.columns[usize::from(field.column)];
        let order = |field: &Field| {
            let column = column(field);
            compare(column.family.as_bytes(), family)
                .then_with(|| compare(&column.qualifier, qualifier))
        };
        let at = cells.fields.partition_point(|field| order(field).is_lt());
        let deletes_family = |field: &Field| {
            field.coding & coding::FAMILY_DELETED != 0 && column(field).family.as_bytes() == family
        };
        let family_deleted =
            self.header.flags() & flag::DELETES != 0 && cells.fields.iter().any(deletes_family);
        let is_found = cells.fields.get(at).is_some_and(|field| order(field).is_eq());
        cells.selected = i64::from(is_found) << at;
        (cells.next_entry(), family_deleted)
    }

    /// The same delta as a plain record.
    pub fn expand(self) -> Record {
        Builder::with_scratch(|builder| {
            if self.header.row_deleted() {
                builder.delete_row();
            }
            let mut cells = self.cells(-1);
            while let Some(entry) = cells.next_entry() {
                builder.push(&entry);
            }
            builder.finish(self.header.key(), false)
        })
    }

    /// Whether all that the shape announces is there, and nothing else.
    pub fn is_well_formed(self) -> bool {
        let mut cells = self.cells(-1);
        let count = std::iter::from_fn(|| cells.next_entry()).count();
        count > 0 && count == cells.fields.len() && cells.inline_values.rest().is_empty()
    }
}

/// Reads some of a shaped record's cells, in order.
#[derive(Clone, Default)]
pub(crate) struct ShapedCells<'a> {
    dictionaries: &'a [u8],
    columns: &'a [Column],
    fields: &'a [Field],
    codes: &'a [u8],
    inline_values: Decoder<'a>,
    /// Masks of the fields whose inline values are still in `inline_values`, and of those to return.
    unread_inline: i64,
    selected: i64,
    base: Timestamp,
    changes: u64,
    timestamps: &'a [[u8; 8]],
}

impl<'a> ShapedCells<'a> {
    #[inline(always)]
    fn next_field(&mut self) -> Option<(&'a Field, &'a Column, Timestamp, Body<'a>)> {
        let at = self.selected.trailing_zeros();
        let field = self.fields.get(at as usize)?;
        self.selected &= self.selected - 1;
        let value = if field.coding & coding::WIDTH == coding::INLINE {
            self.inline_value(at)?
        } else {
            let word =
                u32::from_le_bytes(*self.codes.get(usize::from(field.end)..)?.first_chunk()?);
            let code = word >> field.shift & u32::from(field.mask);
            let offsets =
                self.dictionaries.get(field.dictionary.offsets as usize + 4 * code as usize..)?;
            let (offsets, values) =
                (u64::from_le_bytes(*offsets.first_chunk()?), field.dictionary.values as usize);
            self.dictionaries
                .get(values + offsets as u32 as usize..values + (offsets >> 32) as usize)?
        };
        let timestamp = if self.changes == 0 { self.base } else { self.timestamp(at) };
        Some((
            field,
            self.columns.get(usize::from(field.column))?,
            timestamp,
            field.of_type.decode(value),
        ))
    }

    /// Reads up to and including the inline value of field `at`.
    #[inline(always)]
    fn inline_value(&mut self, at: u32) -> Option<&'a [u8]> {
        loop {
            let (value, field) = (self.inline_values.bytes()?, self.unread_inline.trailing_zeros());
            self.unread_inline &= self.unread_inline.wrapping_sub(1);
            if field >= at {
                return Some(value);
            }
        }
    }

    #[inline(always)]
    fn timestamp(&self, at: u32) -> Timestamp {
        let changes_so_far = (self.changes << (63 - at)).count_ones() as usize;
        let last = self.timestamps.get(changes_so_far.wrapping_sub(1));
        last.map_or(self.base, |micros| Timestamp::from_micros(i64::from_le_bytes(*micros)))
    }

    #[inline(always)]
    fn next_entry(&mut self) -> Option<Entry<'a>> {
        let (field, column, timestamp, body) = self.next_field()?;
        Some(Entry {
            family_deleted: field.coding & coding::FAMILY_DELETED != 0,
            column_deleted: field.coding & coding::COLUMN_DELETED != 0,
            ..Entry::new(column.family.as_bytes(), &column.qualifier, timestamp, body)
        })
    }

    #[inline(always)]
    pub fn next_cell(&mut self) -> Option<Cell<'a>> {
        let (_, Column { family, qualifier, .. }, timestamp, body) = self.next_field()?;
        Some(Cell { family, qualifier, timestamp, value: body.value()?, label: None })
    }
}
