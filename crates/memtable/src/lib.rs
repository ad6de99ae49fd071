//! Recent rows, in memory.
//!
//! Rows sit in a hash table, each with a short chain of deltas. Key order is worked out only when
//! a scan or a flush asks for it, so a load that nobody scans never pays for a tree insert.
//!
//! Any thread may read. Inserts must come one at a time, in rising sequence order, and a fold must
//! exclude the other writers of its row. Lock order: `sorted_keys` or `gaps`, then anything in
//! `rows`.

mod chain;
mod cursor;
mod gaps;
mod index;
mod row_map;
mod stats;
mod write_history;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use crossbeam::utils::CachePadded;
use widerow_model::retention::Policy;
use widerow_model::{HashedKey, Timestamp};
use widerow_row::{Delta, Record};

use crate::cursor::SortedKeys;
use crate::gaps::Gaps;
use crate::row_map::RowMap;
use crate::stats::Stats;

pub use crate::chain::Snapshots;
pub use crate::cursor::Cursor;
pub use crate::gaps::Gap;
pub use crate::index::RowId;
pub use crate::row_map::Inserted;

/// The deltas that one table gained in one epoch since the last flush.
pub struct Memtable {
    epoch: u64,
    rows: RowMap,
    sorted_keys: CachePadded<SortedKeys>,
    gaps: Gaps,
    stats: CachePadded<Stats>,
}

impl Memtable {
    /// An empty memtable whose deltas belong to `epoch`.
    pub fn new(epoch: u64) -> Self {
        Self {
            epoch,
            rows: RowMap::default(),
            sorted_keys: CachePadded::default(),
            gaps: Gaps::default(),
            stats: CachePadded::default(),
        }
    }

    /// The epoch of every delta here.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// An estimate of the memory in use, key order included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.stats.size_bytes.load(Ordering::Relaxed)
    }

    /// Whether nothing has been inserted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.index.is_empty()
    }

    /// An upper bound on the timestamps of the cells.
    #[inline]
    pub fn newest(&self) -> Timestamp {
        Timestamp::from_micros(self.stats.newest.load(Ordering::Relaxed))
    }

    /// Whether any delta deletes a range of versions.
    pub fn deletes_versions(&self) -> bool {
        self.stats.deletes_versions.load(Ordering::Relaxed)
    }

    /// Whether a commit after `sequence` has written the row.
    #[inline]
    pub fn is_written_after(&self, key: HashedKey<'_>, sequence: u64) -> bool {
        self.rows.read(key).is_some_and(|chain| chain.last_write() > sequence)
    }

    /// Adds a copy of `record`, whose key is `key`, as its row's newest delta.
    pub fn insert(&self, key: HashedKey<'_>, sequence: u64, record: &Record<&[u8]>) -> Inserted {
        let bounds = record.bounds();
        let inserted = self.rows.insert(key, sequence, record, &bounds);
        self.resize(inserted.bytes as isize);
        let newest = self.newest().max(bounds.times.newest);
        self.stats.newest.store(newest.as_micros(), Ordering::Relaxed);
        if bounds.deletes_versions {
            self.stats.deletes_versions.store(true, Ordering::Relaxed);
        }
        inserted
    }

    /// Shortens the row's chain by merging deltas that no snapshot lies between. Returns the change
    /// in size.
    pub fn fold(&self, row: RowId, snapshots: &impl Snapshots, policy: &Policy<'_>) -> isize {
        let mut chain = self.rows.chain(row).write();
        let dropped = chain.drop_hidden(snapshots, policy.rules);
        let plan = chain.plan_fold(snapshots, self.epoch);
        drop(chain);
        let folded = plan.and_then(|plan| plan.run(policy));
        self.resize(dropped + folded.map_or(0, |it| self.rows.chain(row).write().install(it)))
    }

    /// Caches `record`, the row as merged from this memtable and all older sources at `now`, for
    /// later readers. The record must start with a row delete, which hides those sources, and
    /// `visible` must have been read before the deltas were. Returns the change in size.
    pub fn cache_merged_row(
        &self,
        key: HashedKey<'_>,
        record: &Record,
        visible: u64,
        now: Timestamp,
    ) -> isize {
        let found = self.rows.find(key, |row| self.rows.chain(row).write());
        found.map_or(0, |(_, mut chain)| {
            self.resize(chain.cache_merged_row(record.clone(), visible, now))
        })
    }

    #[inline]
    fn resize(&self, growth: isize) -> isize {
        self.stats.size_bytes.fetch_add(growth as usize, Ordering::Relaxed);
        growth
    }

    /// Visits the row's deltas, newest first, each with an upper bound on the older ones'
    /// timestamps.
    ///
    /// `visible` returns the highest sequence number to show. It is called under the lock that
    /// folds take, so a reader of one row needs no entry among the [`Snapshots`]. A reader of the
    /// whole tree passes its clock as `now`, and may then be shown a [cached
    /// row](Self::cache_merged_row).
    #[inline]
    pub fn visit<B>(
        &self,
        key: HashedKey<'_>,
        visible: impl FnOnce() -> u64,
        now: Option<Timestamp>,
        visit: impl FnMut(Delta, Timestamp) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        match self.rows.read(key) {
            Some(chain) => chain.visit(visible(), now, self.epoch, visit),
            None => ControlFlow::Continue(()),
        }
    }
}
