//! Ranges of row keys, and hashed keys.

use std::ops::{Bound, RangeBounds};

use widerow_bytes::compare;

/// The row keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyRange {
    /// The lowest key inside. Empty for the start of the table.
    pub start: Vec<u8>,
    /// The lowest key after the range. `None` for the end of the table.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// Every key.
    pub const ALL: Self = Self { start: Vec::new(), end: None };

    /// No key.
    pub const NONE: Self = Self { start: Vec::new(), end: Some(Vec::new()) };

    /// From any Rust range, such as `"a".."c"`, `"a"..` or `..="c"`.
    pub fn new<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let successor = |key: &K| [key.as_ref(), &[0]].concat();
        let start = match range.start_bound() {
            Bound::Included(key) => key.as_ref().to_vec(),
            Bound::Excluded(key) => successor(key),
            Bound::Unbounded => Vec::new(),
        };
        let end = match range.end_bound() {
            Bound::Included(key) => Some(successor(key)),
            Bound::Excluded(key) => Some(key.as_ref().to_vec()),
            Bound::Unbounded => None,
        };
        Self { start, end }
    }

    /// One key alone.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::new::<&[u8]>(key.as_ref()..=key.as_ref())
    }

    /// The keys that start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let prefix = prefix.as_ref();
        let last_raisable = prefix.iter().rposition(|&byte| byte < u8::MAX);
        let end = last_raisable.map(|at| [&prefix[..at], &[prefix[at] + 1]].concat());
        Self { start: prefix.to_vec(), end }
    }

    /// Whether no key lies inside.
    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    /// Whether `key` lies inside.
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        compare(&self.start, key).is_le() && self.ends_after(key)
    }

    /// Whether `key` lies before the end.
    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| compare(key, end).is_lt())
    }

    /// Whether some key lies in both ranges, given that neither is empty.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.ends_after(&other.start) && other.ends_after(&self.start)
    }

    /// The keys that lie in both ranges.
    pub fn intersect(&self, other: &Self) -> Self {
        let end = [&self.end, &other.end].into_iter().flatten().min().cloned();
        Self { start: (&self.start).max(&other.start).clone(), end }
    }

    /// The smallest range that holds both.
    pub fn hull(&self, other: &Self) -> Self {
        let end = self.end.as_ref().zip(other.end.as_ref()).map(|(a, b)| a.max(b).clone());
        Self { start: (&self.start).min(&other.start).clone(), end }
    }

    /// The parts of this range outside `hole`: up to two ranges, in order.
    pub fn without(&self, hole: &Self) -> impl Iterator<Item = Self> + use<> {
        let before = Self { start: Vec::new(), end: Some(hole.start.clone()) };
        let after = hole.end.clone().map(|start| Self { start, end: None });
        let sides = [Some(before), after].map(|side| Some(self.intersect(&side?)));
        sides.into_iter().flatten().filter(|side| !side.is_empty())
    }

    /// The key, if the range holds exactly one.
    pub fn single_key(&self) -> Option<&[u8]> {
        self.end.as_deref()?.strip_suffix(&[0]).filter(|key| **key == *self.start)
    }

    /// The same keys as `ranges`, as sorted ranges that do not touch.
    pub fn union(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|next, last| {
            let touches = last.end.as_ref().is_none_or(|end| next.start <= *end);
            if touches {
                *last = last.hull(next);
            }
            touches
        });
        ranges
    }
}

/// A row key with its hash, so that a lookup hashes once for all memtables and files.
#[derive(Clone, Copy, Debug)]
pub struct HashedKey<'a> {
    /// The key.
    pub bytes: &'a [u8],
    /// Its 64-bit XXH3 with seed 0. Files store parts of it.
    pub hash: u64,
}

impl<'a> HashedKey<'a> {
    /// Hashes `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: xxhash_rust::xxh3::xxh3_64(bytes) }
    }
}
