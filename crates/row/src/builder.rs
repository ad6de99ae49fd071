//! The encoder of records. `record.rs` and `entry.rs` describe the format.

use std::cell::RefCell;
use std::ops::Range;

use widerow_bytes::codec::{put_bytes, put_signed, put_varint};
use widerow_bytes::{SharedBytes, equal};
use widerow_model::{Bounds, TimeRange, Timestamp};

use crate::entry::{Body, Entry, tag};
use crate::record::{Record, flag};

/// A thread does not keep a scratch builder that has grown beyond this.
const MAX_SCRATCH_BYTES: usize = 2 << 20;

/// Encodes one delta at a time, from entries given in order, and reuses its buffers.
///
/// A long delta is split by finishing a record with `continues` set and then pushing more entries.
#[derive(Default)]
pub struct Builder {
    /// The encoded entries of the current record.
    body: Vec<u8>,
    flags: u8,
    bounds: Bounds,
    /// The timestamp of the record's first entry.
    base: Timestamp,
    /// The last timestamp written. The next is stored as a difference from it.
    timestamp: Timestamp,
    /// The last names written, as ranges of [`Self::last_names`].
    family: Range<usize>,
    qualifier: Range<usize>,
    /// The names on which the previous record of this delta ended.
    carried_names: Vec<u8>,
    /// How many cells the last column has so far, including those in earlier records.
    versions: u32,
    /// The oldest timestamp that the column's deletes of versions reach.
    deleted_down_to: Option<Timestamp>,
    /// Scratch space for [`Self::finish`].
    header: Vec<u8>,
}

impl Builder {
    /// Calls `work` with an empty thread-local builder, which saves allocating its buffers.
    #[inline]
    pub fn with_scratch<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        // There are several, since `work` may expand a shaped record, which takes another.
        type Spares = RefCell<Vec<Box<Builder>>>;
        thread_local!(static SPARES: Spares = const { RefCell::new(Vec::new()) });
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        let mut builder = spare.ok().flatten().unwrap_or_default();
        let result = work(&mut builder);
        if builder.body.capacity() <= MAX_SCRATCH_BYTES {
            builder.clear();
            let _ = SPARES.try_with(|spares| spares.borrow_mut().push(builder));
        }
        result
    }

    /// Makes the delta delete the row, which hides all older deltas.
    pub fn delete_row(&mut self) {
        self.flags |= flag::ROW_DELETED | flag::DELETES;
    }

    /// Lets the delta's entries carry labels. Call it before pushing the first.
    pub fn allow_labels(&mut self) {
        self.flags |= flag::LABELLED;
    }

    /// The size in bytes of the current record's entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.body.len()
    }

    /// Whether the current record has any entry.
    pub fn has_entries(&self) -> bool {
        !self.body.is_empty()
    }

    /// Whether the current record has no entry and does not delete the row.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.body.is_empty() && self.flags & flag::ROW_DELETED == 0
    }

    /// Whether the delta's last entry so far is of `family`.
    #[inline]
    pub(super) fn is_in_family(&self, family: &[u8]) -> bool {
        let names = self.last_names();
        !names.is_empty() && equal(&names[self.family.clone()], family)
    }

    /// The buffer that holds the last family and qualifier written.
    #[inline]
    fn last_names(&self) -> &[u8] {
        if self.body.is_empty() { &self.carried_names } else { &self.body }
    }

    /// Adds the next entry, unless it is a delete that earlier entries already imply.
    #[inline(always)]
    pub fn push(&mut self, entry: &Entry<'_>) {
        let same_family = self.is_in_family(entry.family);
        let same_column =
            same_family && equal(&self.last_names()[self.qualifier.clone()], entry.qualifier);
        self.push_with_known_names(entry, same_family, same_column);
    }

    /// As [`Self::push`], for a caller that knows whether the previous entry had the same names.
    #[inline(always)]
    pub fn push_with_known_names(
        &mut self,
        entry: &Entry<'_>,
        same_family: bool,
        same_column: bool,
    ) {
        let first = self.body.is_empty();
        if !same_column {
            self.versions = 0;
            self.deleted_down_to = None;
        }
        let mut name_bits = match (same_family && !first, same_column && !first) {
            (false, _) => tag::NEW_FAMILY | tag::NEW_COLUMN,
            (true, false) => tag::NEW_COLUMN,
            (true, true) => 0,
        };
        if first && let Some(oldest) = self.deleted_down_to.filter(|at| *at <= entry.timestamp) {
            // A reader may start at this record, so repeat a delete that reaches into it.
            self.repeat_delete(name_bits, &Entry { body: Body::DeleteDownTo(oldest), ..*entry });
            name_bits = 0;
        }
        let redundant = match entry.body {
            Body::DeleteDownTo(oldest) => self.deleted_down_to.is_some_and(|at| at <= oldest),
            Body::Marker => same_column || same_family && !entry.column_deleted,
            _ => false,
        };
        if !redundant {
            self.write(name_bits, entry);
        }
    }

    /// Adds encoded cells that directly followed the last entry in their source record.
    ///
    /// `qualifier` is the range of `cells` with the last cell's qualifier, if they start a new
    /// column. `timestamp` is the last cell's, and `versions` counts the cells of its column.
    #[inline]
    pub(super) fn append_encoded(
        &mut self,
        cells: &[u8],
        qualifier: Option<Range<usize>>,
        timestamp: Timestamp,
        versions: u32,
        bounds: &Bounds,
    ) {
        if let Some(range) = qualifier {
            self.qualifier = self.body.len() + range.start..self.body.len() + range.end;
            self.deleted_down_to = None;
        }
        self.body.extend_from_slice(cells);
        (self.timestamp, self.versions) = (timestamp, versions);
        self.bounds.include(bounds);
    }

    /// Keeps the rare second call of `write` from being inlined.
    #[cold]
    fn repeat_delete(&mut self, name_bits: u8, entry: &Entry<'_>) {
        self.write(name_bits, entry);
    }

    /// Encodes an entry. `name_bits` are the tag's bits that say which names to write.
    #[inline(always)]
    fn write(&mut self, name_bits: u8, entry: &Entry<'_>) {
        let start = self.body.len();
        if start == 0 {
            (self.base, self.timestamp) = (entry.timestamp, entry.timestamp);
        }
        let mut tag = name_bits;
        self.body.push(0);
        if name_bits & tag::NEW_FAMILY != 0 {
            self.flags |= if start == 0 { 0 } else { flag::MANY_FAMILIES };
            self.family = self.write_name(entry.family);
        }
        if name_bits & tag::NEW_COLUMN != 0 {
            self.qualifier = self.write_name(entry.qualifier);
        }
        tag |= if entry.family_deleted { tag::FAMILY_DELETED } else { 0 };
        tag |= if entry.column_deleted { tag::COLUMN_DELETED } else { 0 };
        if entry.family_deleted || entry.column_deleted {
            self.flags |= flag::DELETES;
        }
        if entry.timestamp != self.timestamp && !matches!(entry.body, Body::Marker) {
            tag |= tag::TIME_FOLLOWS;
            put_signed(&mut self.body, micros_between(self.timestamp, entry.timestamp));
            self.timestamp = entry.timestamp;
        }
        if self.flags & flag::LABELLED != 0 {
            put_bytes(&mut self.body, entry.label);
        }
        let kind = self.write_payload(entry);
        self.body[start] = tag | kind;
        if kind < tag::DELETE_VERSIONS {
            self.versions = self.versions.saturating_add(1);
            self.bounds.depth = self.bounds.depth.max(self.versions);
            let time = TimeRange { oldest: entry.timestamp, newest: entry.timestamp };
            self.bounds.times = self.bounds.times.hull(time);
        }
    }

    #[inline]
    fn write_name(&mut self, name: &[u8]) -> Range<usize> {
        put_bytes(&mut self.body, name);
        self.body.len() - name.len()..self.body.len()
    }

    /// Encodes the entry's payload, and returns its kind.
    #[inline(always)]
    fn write_payload(&mut self, entry: &Entry<'_>) -> u8 {
        let out = &mut self.body;
        match entry.body {
            Body::Bytes(contents) | Body::Text(contents) => {
                put_bytes(out, contents);
                if matches!(entry.body, Body::Text(_)) { tag::TEXT } else { tag::BYTES }
            }
            Body::Int(number) => {
                put_signed(out, number);
                tag::INT
            }
            Body::Float(number) => {
                out.extend_from_slice(&number.to_le_bytes());
                tag::FLOAT
            }
            Body::Bool(false) => tag::FALSE,
            Body::Bool(true) => tag::TRUE,
            Body::DeleteDownTo(oldest) => {
                put_signed(out, micros_between(oldest, entry.timestamp));
                self.deleted_down_to = Some(oldest);
                self.flags |= flag::DELETES | flag::DELETES_VERSIONS;
                tag::DELETE_VERSIONS
            }
            Body::Marker => tag::NOTHING,
        }
    }

    /// Appends the current record to `out`. With `continues`, the next record is of the same delta.
    #[inline]
    pub fn finish_into<'a>(
        &mut self,
        key: &[u8],
        continues: bool,
        out: &'a mut Vec<u8>,
    ) -> Record<&'a [u8]> {
        let start = out.len();
        self.write_header(key, continues, out);
        out.extend_from_slice(&self.body);
        self.end_record(continues);
        Record(&out[start..])
    }

    /// As [`Self::finish_into`], into a buffer of its own.
    #[inline]
    pub fn finish(&mut self, key: &[u8], continues: bool) -> Record {
        let mut header = std::mem::take(&mut self.header);
        header.clear();
        self.write_header(key, continues, &mut header);
        let record = Record(SharedBytes::concat(&header, &self.body));
        self.header = header;
        self.end_record(continues);
        record
    }

    #[inline]
    fn end_record(&mut self, continues: bool) {
        if continues { self.start_next_record() } else { self.clear() }
    }

    #[inline]
    fn write_header(&self, key: &[u8], continues: bool, out: &mut Vec<u8>) {
        let Bounds { times, depth, .. } = self.bounds;
        let is_spread = depth != 1 || times != TimeRange { oldest: self.base, newest: self.base };
        let [low, high] = (key.len() as u16).to_le_bytes();
        let flags = (u8::from(continues) * flag::CONTINUES) | (u8::from(is_spread) * flag::SPREAD);
        out.extend_from_slice(&[low, high, self.flags | flags]);
        out.extend_from_slice(key);
        out.extend_from_slice(&self.base.as_micros().to_le_bytes());
        if is_spread {
            put_varint(out, depth.into());
            for distance in
                [micros_between(self.base, times.newest), micros_between(times.oldest, self.base)]
            {
                put_varint(out, if depth == 0 { 0 } else { distance as u64 });
            }
        }
    }

    /// Discards the current delta.
    #[inline]
    pub fn clear(&mut self) {
        self.body.clear();
        self.carried_names.clear();
        self.bounds = Bounds::EMPTY;
        self.flags = 0;
        self.base = Timestamp::ZERO;
    }

    /// Starts another record of the same delta.
    fn start_next_record(&mut self) {
        if !self.body.is_empty() {
            self.carried_names.clear();
            for name in [&mut self.family, &mut self.qualifier] {
                self.carried_names.extend_from_slice(&self.body[name.clone()]);
                *name = self.carried_names.len() - name.len()..self.carried_names.len();
            }
        }
        self.body.clear();
        self.bounds = Bounds::EMPTY;
        self.flags = self.flags & flag::LABELLED | flag::CONTINUED;
    }
}

#[inline]
fn micros_between(from: Timestamp, to: Timestamp) -> i64 {
    to.as_micros().wrapping_sub(from.as_micros())
}
