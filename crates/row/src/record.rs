//! A record's key and header. `entry.rs` reads what follows them.
//!
//! ```text
//! record = key length:u16  flags:u8  key  base:i64  [spread]  entry*
//! spread = depth:varint  newest-base:varint  base-oldest:varint
//! ```
//!
//! The spread gives the record's [`Bounds`]: the most cells in a column, and the range of timestamps.
//! Without a spread, every cell is its column's only one and is dated `base`. Replacing `f:q` of
//! row `k` with the integer 3 at time 1 gives:
//!
//! ```text
//! 01 00  02  6b  01 00 00 00 00 00 00 00    6a  01 66  01 71  06
//! ```
//!
//! Stored records are checksummed before they get here, so a malformed one is not reported: it
//! reads as if it ended early.

use widerow_bytes::codec::Decoder;
use widerow_bytes::{Arena, SharedBytes, equal};
use widerow_model::retention::Rules;
use widerow_model::{Bounds, TimeRange, Timestamp};

use crate::entry::{Entries, Entry};

const KEY_OFFSET: usize = 3;

/// The bits of a record's `flags`. `docs/formats.md` explains each.
pub(crate) mod flag {
    pub const ROW_DELETED: u8 = 1;
    pub const DELETES: u8 = 2;
    pub const DELETES_VERSIONS: u8 = 4;
    pub const MANY_FAMILIES: u8 = 8;
    pub const CONTINUES: u8 = 16;
    pub const CONTINUED: u8 = 32;
    pub const LABELLED: u8 = 64;
    /// In a file, where no record has labels, that bit marks a shaped record.
    pub const SHAPED: u8 = LABELLED;
    pub const SPREAD: u8 = 128;
}

/// A delta, or a part of one, in the row encoding.
#[derive(Clone, Debug)]
pub struct Record<B = SharedBytes>(pub(super) B);

impl Record {
    /// Whether the record has a buffer to itself, rather than a part of a block or an arena.
    #[inline]
    pub fn has_own_buffer(&self) -> bool {
        self.0.is_whole()
    }

    /// Starts loading the record, or the start of a long one, into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch(0, self.0.len().min(512) + 63);
    }
}

impl<'a> Record<&'a [u8]> {
    /// The key of the record that starts `bytes`. Empty if that is malformed.
    #[inline]
    pub fn key_of(bytes: &'a [u8]) -> &'a [u8] {
        let Some((&[low, high, _], rest)) = bytes.split_first_chunk() else { return &[] };
        rest.get(..usize::from(u16::from_le_bytes([low, high]))).unwrap_or_default()
    }
}

impl<B: AsRef<[u8]>> Record<B> {
    /// `None` if the bytes do not start with a key and a header.
    #[inline]
    pub fn new(bytes: B) -> Option<Self> {
        let (len, key_len) = (bytes.as_ref().len(), Record::key_of(bytes.as_ref()).len());
        (key_len > 0 && KEY_OFFSET + key_len + 8 <= len && len <= SharedBytes::MAX_BYTES)
            .then_some(Self(bytes))
    }

    /// The same record, borrowed.
    #[inline]
    pub fn as_ref(&self) -> Record<&[u8]> {
        Record(self.bytes())
    }

    /// The whole encoding.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    /// A copy in a buffer of its own.
    #[inline]
    pub fn to_shared(&self) -> Record {
        Record(self.bytes().into())
    }

    /// A copy in `arena`, if it fits.
    #[inline]
    pub fn copy_to(&self, arena: &mut Arena) -> Option<Record> {
        arena.copy(self.bytes()).map(Record)
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        Record::key_of(self.bytes())
    }

    #[inline]
    pub(crate) fn flags(&self) -> u8 {
        self.bytes().get(KEY_OFFSET - 1).copied().unwrap_or(0)
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags() & flag != 0
    }

    /// The offset just after the base time.
    pub(crate) fn base_end(&self) -> usize {
        KEY_OFFSET + self.key().len() + size_of::<i64>()
    }

    /// Whether the delta deletes the row, which hides all older deltas.
    #[inline]
    pub fn row_deleted(&self) -> bool {
        self.has(flag::ROW_DELETED)
    }

    /// Whether another record of the delta follows this one.
    #[inline]
    pub fn continues(&self) -> bool {
        self.has(flag::CONTINUES)
    }

    /// Whether another record of the delta precedes this one.
    #[inline]
    pub fn continued(&self) -> bool {
        self.has(flag::CONTINUED)
    }

    /// Decodes the header into the base time, the depth, the range of timestamps, and the encoded
    /// entries that follow.
    #[inline(always)]
    pub(crate) fn header(&self) -> Option<(Timestamp, u32, TimeRange, &[u8])> {
        let mut decoder = Decoder::new(self.bytes().get(KEY_OFFSET + self.key().len()..)?);
        let micros = i64::from_le_bytes(decoder.array()?);
        let base = Timestamp::from_micros(micros);
        if !self.has(flag::SPREAD) {
            return Some((base, 1, TimeRange { oldest: base, newest: base }, decoder.rest()));
        }
        let depth = decoder.number()?;
        let newest = Timestamp::from_micros(micros.wrapping_add_unsigned(decoder.varint()?));
        let oldest = Timestamp::from_micros(micros.wrapping_sub_unsigned(decoder.varint()?));
        let times = if depth == 0 { TimeRange::EMPTY } else { TimeRange { oldest, newest } };
        Some((base, depth, times, decoder.rest()))
    }

    /// The bounds of the entries.
    #[inline(always)]
    pub fn bounds(&self) -> Bounds {
        let Some((_, depth, times, _)) = self.header() else { return Bounds::EMPTY };
        let (deletes, deletes_versions) =
            (self.has(flag::DELETES), self.has(flag::DELETES_VERSIONS));
        Bounds { times, depth, deletes, deletes_versions }
    }

    /// Every entry, in order.
    #[inline(always)]
    pub fn entries(&self) -> Entries<'_> {
        let (base, _, _, rest) =
            self.header().unwrap_or((Timestamp::ZERO, 0, TimeRange::EMPTY, &[]));
        Entries::new(rest, base, self.has(flag::LABELLED))
    }

    /// The family and qualifier of the first entry.
    pub fn first_column(&self) -> (&[u8], &[u8]) {
        self.entries().next().map_or((&[], &[]), |entry| (entry.family, entry.qualifier))
    }

    /// Whether `older` can be dropped from beneath this record without a merge. That is so if this
    /// one writes the same columns, and either deletes each or displaces its only allowed version.
    /// Both must be whole deltas.
    #[inline]
    pub fn supersedes(&self, older: &Self, rules: &Rules) -> bool {
        let (mut entries, mut has_one_version) = (self.entries(), false);
        let is_superseded = |old: Entry<'_>| {
            let Some(new) = entries.next() else { return false };
            if entries.started_family() {
                has_one_version = rules.of(new.family).keeps_one_version();
            }
            let pushes_out = has_one_version
                && (old.body.is_cell() && new.body.is_cell())
                && (!old.column_deleted && old.timestamp <= new.timestamp);
            (equal(new.qualifier, old.qualifier) && equal(new.family, old.family))
                && (!old.family_deleted && (new.column_deleted || pushes_out))
        };
        !older.row_deleted() && older.entries().all(is_superseded)
    }

    /// Whether `test` holds for the name of every family that has an entry.
    #[inline]
    pub fn all_families(&self, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        let mut entries = self.entries();
        while let Some(Entry { family, .. }) = entries.next() {
            if entries.started_family() && !test(family) {
                return false;
            }
            if !self.has(flag::MANY_FAMILIES) {
                break;
            }
        }
        true
    }
}
