//! Reading a memtable in key order, which is built on demand.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::RwLock;
use smallvec::SmallVec;
use widerow_bytes::compare;
use widerow_model::{KeyRange, Timestamp};
use widerow_row::Delta;

use crate::{Memtable, RowId};

/// The most keys copied under one hold of a lock, so that other scans never wait long.
const MAX_BATCH: usize = 256;

/// A copy of a row's key.
#[derive(PartialEq, Eq)]
struct Key(SmallVec<[u8; 24]>);

impl Key {
    #[inline]
    fn new(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.0, &other.0)
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The keys of the rows numbered below `len`, sorted.
#[derive(Default)]
pub(crate) struct SortedKeys {
    keys: RwLock<BTreeMap<Key, RowId>>,
    len: AtomicU32,
}

impl Memtable {
    /// Whether a commit after `sequence` has written any row in `keys`.
    pub fn is_range_written_after(&self, keys: &KeyRange, sequence: u64) -> bool {
        self.sort_new_keys();
        let order = self.sorted_keys.keys.read();
        let rows = order.range(Key::new(&keys.start)..);
        rows.take_while(|(key, _)| keys.ends_after(&key.0))
            .any(|(_, row)| self.rows.chain(*row).read().last_write() > sequence)
    }

    /// Adds the rows that have appeared since the last call to the sorted keys.
    fn sort_new_keys(&self) {
        let wanted = self.rows.len();
        if self.sorted_keys.len.load(Acquire) >= wanted {
            return;
        }
        let order = &mut *self.sorted_keys.keys.write();
        let with_key = |row| (Key::new(self.rows.chain(row).read().key()), row);
        let mut keys = Vec::from_iter((order.len() as u32..wanted).map(RowId).map(with_key));
        keys.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if keys.len() > order.len() / 4 {
            order.append(&mut keys.into_iter().collect());
        } else {
            order.extend(keys);
        }
        self.sorted_keys.len.store(order.len() as u32, Release);
    }
}

/// Walks the rows of a key range in either direction. It holds no lock between calls.
pub struct Cursor {
    memtable: Arc<Memtable>,
    visible: u64,
    now: Option<Timestamp>,
    reverse: bool,
    batch: Vec<(Key, RowId)>,
    index: usize,
    /// How many keys the batch asked for. If it got fewer, the range has no more.
    batch_len: usize,
}

impl Cursor {
    /// A cursor over the deltas up to sequence number `visible`. Call [`Self::seek`] first.
    /// See [`Memtable::visit`] for `now`.
    pub fn new(
        memtable: Arc<Memtable>,
        visible: u64,
        now: Option<Timestamp>,
        reverse: bool,
    ) -> Self {
        memtable.sort_new_keys();
        Self { memtable, visible, now, reverse, batch: Vec::new(), index: 0, batch_len: 0 }
    }

    /// Moves to the first row of `range` in the cursor's direction.
    pub fn seek(&mut self, range: &KeyRange) {
        self.batch_len = 8;
        let from = match (self.reverse, &range.end) {
            (false, _) => Bound::Included(Key::new(&range.start)),
            (true, Some(end)) => Bound::Excluded(Key::new(end)),
            (true, None) => Bound::Unbounded,
        };
        self.fill(from, range);
    }

    /// Copies the next batch of keys, starting at `from`.
    fn fill(&mut self, from: Bound<Key>, range: &KeyRange) {
        let order = self.memtable.sorted_keys.keys.read();
        let copy = |(key, row): (&Key, &RowId)| (Key::new(&key.0), *row);
        self.batch.clear();
        self.batch.reserve(self.batch_len);
        self.index = 0;
        if self.reverse {
            let keys = order.range((Bound::Unbounded, from)).rev().take(self.batch_len);
            let keys = keys.take_while(|(key, _)| compare(&key.0, &range.start).is_ge());
            self.batch.extend(keys.map(copy));
        } else {
            let keys = order.range((from, Bound::Unbounded)).take(self.batch_len);
            self.batch.extend(keys.take_while(|(key, _)| range.ends_after(&key.0)).map(copy));
        }
        // Rows are stored in order of arrival, so each would cost two dependent cache misses.
        let rows = &self.memtable.rows;
        self.batch.iter().for_each(|(_, row)| rows.prefetch(*row));
        self.batch.iter().for_each(|(_, row)| rows.chain(*row).read().prefetch_newest());
    }

    /// The current row's key, or `None` at the end.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.batch.get(self.index).map(|(key, _)| &key.0[..])
    }

    /// Visits the current row's visible deltas, newest first. There may be none.
    #[inline]
    pub fn visit(&self, mut visit: impl FnMut(Delta)) {
        let Some(&(_, row)) = self.batch.get(self.index) else { return };
        let chain = self.memtable.rows.chain(row).read();
        let _ = chain.visit(self.visible, self.now, self.memtable.epoch, |delta, _| {
            visit(delta);
            ControlFlow::<()>::Continue(())
        });
    }

    /// Moves to the next row. `range` must end where the one given to [`Self::seek`] does.
    #[inline]
    pub fn advance(&mut self, range: &KeyRange) {
        self.index += 1;
        if self.index == self.batch_len
            && let Some((last, _)) = self.batch.pop()
        {
            self.batch_len = MAX_BATCH.min(self.batch_len * 2);
            self.fill(Bound::Excluded(last), range);
        }
    }
}
