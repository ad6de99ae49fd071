//! Writing the row encoding, which `record.rs` draws.

use std::cell::Cell;
use std::ops::Range;

use widerow_bytes::codec::{put_bytes, put_signed, put_varint};
use widerow_bytes::{SharedBytes, equal};
use widerow_model::{Bounds, TimeRange, Timestamp};

use crate::entry::tag;
use crate::record::flag;
use crate::{Body, Entry, Record};

/// Encodes one delta at a time, from entries given in order. It reuses its buffers.
#[derive(Default)]
pub struct Builder {
    /// The entries of the record in hand.
    body: Vec<u8>,
    flags: u8,
    bounds: Bounds,
    base: Timestamp,
    timestamp: Timestamp,
    /// The last names written, in `body` or, straight after a cut, in `carried`.
    family: Range<usize>,
    qualifier: Range<usize>,
    carried: Vec<u8>,
    /// The cells so far in the last column, in earlier records too.
    versions: u32,
    /// How far down the column's deletes of versions reach.
    deleted_down_to: Option<Timestamp>,
    /// Where a header is put together before its record gets a buffer of its own.
    header: Vec<u8>,
}

impl Builder {
    /// Lends out an empty builder whose buffers this thread has used before.
    #[inline]
    pub fn with_scratch<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static SCRATCH: Cell<Option<Box<Builder>>> = const { Cell::new(None) });
        let mut builder = SCRATCH.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = work(&mut builder);
        if builder.body.capacity() <= 2 << 20 {
            builder.clear();
            let _ = SCRATCH.try_with(|scratch| scratch.set(Some(builder)));
        }
        result
    }

    /// Makes the delta hide all of older ones.
    pub fn delete_row(&mut self) {
        self.flags |= flag::ROW_DELETED | flag::DELETES;
    }

    /// Makes room for labels in the delta. It must come before the first entry.
    pub fn allow_labels(&mut self) {
        self.flags |= flag::LABELLED;
    }

    /// The bytes of the entries in hand.
    #[inline]
    pub fn len(&self) -> usize {
        self.body.len()
    }

    /// Whether the record in hand has any entry.
    pub fn has_entries(&self) -> bool {
        !self.body.is_empty()
    }

    /// Whether the record in hand would change nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.body.is_empty() && self.flags & flag::ROW_DELETED == 0
    }

    /// Whether the delta's last entry so far is of `family`.
    #[inline]
    pub(super) fn is_in(&self, family: &[u8]) -> bool {
        let names = self.last_names();
        !names.is_empty() && equal(&names[self.family.clone()], family)
    }

    #[inline]
    fn last_names(&self) -> &[u8] {
        if self.body.is_empty() { &self.carried } else { &self.body }
    }

    /// Adds the next entry, unless it says nothing new.
    #[inline(always)]
    pub fn push(&mut self, entry: &Entry<'_>) {
        let same_family = self.is_in(entry.family);
        let same_column =
            same_family && equal(&self.last_names()[self.qualifier.clone()], entry.qualifier);
        self.push_placed(entry, same_family, same_column);
    }

    /// As [`Self::push`], for a caller who knows which names the entry shares with the last.
    #[inline(always)]
    pub fn push_placed(&mut self, entry: &Entry<'_>, same_family: bool, same_column: bool) {
        let first = self.body.is_empty();
        if !same_column {
            self.versions = 0;
            self.deleted_down_to = None;
        }
        let mut starts = match (same_family && !first, same_column && !first) {
            (false, _) => tag::NEW_FAMILY | tag::NEW_COLUMN,
            (true, false) => tag::NEW_COLUMN,
            (true, true) => 0,
        };
        if first && let Some(oldest) = self.deleted_down_to.filter(|at| *at <= entry.timestamp) {
            // A reader may enter here, so a delete that is still open is written again.
            self.reopen_delete(starts, &Entry { body: Body::DeleteDownTo(oldest), ..*entry });
            starts = 0;
        }
        let redundant = match entry.body {
            Body::DeleteDownTo(oldest) => self.deleted_down_to.is_some_and(|at| at <= oldest),
            Body::Nothing => same_column || same_family && !entry.column_deleted,
            _ => false,
        };
        if !redundant {
            self.write(starts, entry);
        }
    }

    /// Adds encoded cells that followed the last entry in its source. `qualifier` is where among
    /// them the last one's name lies, if they start a column; the rest describes that cell too.
    #[inline]
    pub(super) fn append(
        &mut self,
        cells: &[u8],
        qualifier: Option<Range<usize>>,
        timestamp: Timestamp,
        versions: u32,
        bounds: &Bounds,
    ) {
        if let Some(place) = qualifier {
            self.qualifier = self.body.len() + place.start..self.body.len() + place.end;
            self.deleted_down_to = None;
        }
        self.body.extend_from_slice(cells);
        (self.timestamp, self.versions) = (timestamp, versions);
        self.bounds.include(bounds);
    }

    #[cold]
    fn reopen_delete(&mut self, starts: u8, entry: &Entry<'_>) {
        self.write(starts, entry);
    }

    #[inline(always)]
    fn write(&mut self, starts: u8, entry: &Entry<'_>) {
        let start = self.body.len();
        if start == 0 {
            (self.base, self.timestamp) = (entry.timestamp, entry.timestamp);
        }
        let mut tag = starts;
        self.body.push(0);
        if starts & tag::NEW_FAMILY != 0 {
            self.flags |= if start == 0 { 0 } else { flag::MANY_FAMILIES };
            self.family = self.write_name(entry.family);
        }
        if starts & tag::NEW_COLUMN != 0 {
            self.qualifier = self.write_name(entry.qualifier);
        }
        tag |= if entry.family_deleted { tag::FAMILY_DELETED } else { 0 };
        tag |= if entry.column_deleted { tag::COLUMN_DELETED } else { 0 };
        if entry.family_deleted || entry.column_deleted {
            self.flags |= flag::DELETES;
        }
        if entry.timestamp != self.timestamp && !matches!(entry.body, Body::Nothing) {
            tag |= tag::TIME_FOLLOWS;
            put_signed(&mut self.body, step(self.timestamp, entry.timestamp));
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

    #[inline(always)]
    fn write_name(&mut self, name: &[u8]) -> Range<usize> {
        put_bytes(&mut self.body, name);
        self.body.len() - name.len()..self.body.len()
    }

    /// Gives the entry's kind.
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
                put_signed(out, step(oldest, entry.timestamp));
                self.deleted_down_to = Some(oldest);
                self.flags |= flag::DELETES | flag::DELETES_VERSIONS;
                tag::DELETE_VERSIONS
            }
            Body::Nothing => tag::NOTHING,
        }
    }

    /// Appends the record in hand to `out`. With `continues`, the delta goes on in another.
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
        if continues { self.carry_on() } else { self.clear() }
    }

    #[inline]
    fn write_header(&self, key: &[u8], continues: bool, out: &mut Vec<u8>) {
        let Bounds { times, depth, .. } = self.bounds;
        let is_spread = depth != 1 || times != TimeRange { oldest: self.base, newest: self.base };
        let [low, high] = (key.len() as u16).to_le_bytes();
        out.extend_from_slice(&[
            low,
            high,
            self.flags
                | (u8::from(continues) * flag::CONTINUES)
                | (u8::from(is_spread) * flag::SPREAD),
        ]);
        out.extend_from_slice(key);
        out.extend_from_slice(&self.base.as_micros().to_le_bytes());
        if is_spread {
            put_varint(out, depth.into());
            for distance in [step(self.base, times.newest), step(times.oldest, self.base)] {
                put_varint(out, if depth == 0 { 0 } else { distance as u64 });
            }
        }
    }

    /// Forgets the delta in hand.
    #[inline]
    pub fn clear(&mut self) {
        self.body.clear();
        self.carried.clear();
        self.bounds = Bounds::EMPTY;
        self.flags = 0;
        self.base = Timestamp::ZERO;
    }

    fn carry_on(&mut self) {
        if !self.body.is_empty() {
            self.carried.clear();
            for name in [&mut self.family, &mut self.qualifier] {
                self.carried.extend_from_slice(&self.body[name.clone()]);
                *name = self.carried.len() - name.len()..self.carried.len();
            }
        }
        self.body.clear();
        self.bounds = Bounds::EMPTY;
        self.flags = self.flags & flag::LABELLED | flag::CONTINUED;
    }
}

#[inline]
fn step(from: Timestamp, to: Timestamp) -> i64 {
    to.as_micros().wrapping_sub(from.as_micros())
}
