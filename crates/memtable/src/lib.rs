//! Recent rows, in memory.
//!
//! Rows sit in a hash table, each with a short chain of deltas. Key order is worked out only when
//! a scan or a flush asks for it, so a load that nobody scans never pays for a tree insert.
//!
//! Any thread may read. Writers of one row must exclude each other, and insert in rising sequence
//! order. `order` and `gaps` are locked before `rows`, never after.

mod chain;
mod cursor;
mod gaps;
mod rows;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use widerow_model::delta::{Delta, Record};
use widerow_model::retention::Policy;
use widerow_model::{HashedKey, Timestamp};

pub use crate::chain::Readers;
pub use crate::cursor::Cursor;
use crate::cursor::Order;
pub use crate::gaps::Gap;
pub use crate::rows::RowId;
use crate::rows::Rows;

/// The deltas that one table gained in one epoch since the last flush.
pub struct Memtable {
    epoch: u64,
    rows: RwLock<Rows>,
    order: RwLock<Order>,
    gaps: Mutex<Vec<Gap>>,
    // Summaries that spare readers the lock. They are written before the commit that changes them
    // becomes visible, and that publication orders them, so relaxed accesses are enough.
    size_bytes: AtomicUsize,
    newest: AtomicI64,
    deletes_versions: AtomicBool,
}

/// What [`Memtable::insert`] did.
pub struct Inserted {
    /// How much the memtable grew.
    pub bytes: usize,
    /// The row, if [`Memtable::fold`] may find work in it.
    pub foldable: Option<RowId>,
}

impl Memtable {
    /// An empty memtable whose deltas belong to `epoch`.
    pub fn new(epoch: u64) -> Self {
        Self {
            epoch,
            rows: RwLock::default(),
            order: RwLock::default(),
            gaps: Mutex::default(),
            size_bytes: AtomicUsize::new(0),
            newest: AtomicI64::new(0),
            deletes_versions: AtomicBool::new(false),
        }
    }

    /// The epoch of every delta here.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// An upper estimate of the memory in use, key order included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Ordering::Relaxed)
    }

    /// Whether nothing has been inserted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.size_bytes() == 0
    }

    /// No cell here is dated later than this.
    #[inline]
    pub fn newest(&self) -> Timestamp {
        Timestamp::from_micros(self.newest.load(Ordering::Relaxed))
    }

    /// Whether any delta deletes a range of versions.
    pub fn deletes_versions(&self) -> bool {
        self.deletes_versions.load(Ordering::Relaxed)
    }

    /// Adds a copy of `record`, whose key is `key`, as its row's newest delta.
    pub fn insert(&self, key: HashedKey<'_>, sequence: u64, record: &Record<&[u8]>) -> Inserted {
        let (bounds, record) = (record.bounds(), record.to_shared());
        let mut rows = self.rows.write();
        let inserted = rows.insert(key, sequence, record, &bounds);
        self.resize(inserted.bytes as isize);
        self.newest.store(self.newest().max(bounds.times.newest).as_micros(), Ordering::Relaxed);
        if bounds.deletes_versions {
            self.deletes_versions.store(true, Ordering::Relaxed);
        }
        inserted
    }

    /// Merges some of the row's deltas that no reader can tell apart, to keep its chain short.
    /// Gives the change in size.
    pub fn fold(&self, row: RowId, readers: &impl Readers, policy: &Policy<'_>) -> isize {
        let Some(plan) = self.rows.read().chain(row).plan_fold(readers, self.epoch) else {
            return 0;
        };
        let Some(folded) = plan.run(policy) else { return 0 };
        let mut rows = self.rows.write();
        self.resize(rows.chain_mut(row).install(folded))
    }

    /// Keeps `record`, a row as merged from this memtable and all older sources at `now`, for later
    /// readers. It must delete the row, and `visible` must have been read before its deltas were.
    /// Gives the change in size.
    pub fn remember(
        &self,
        key: HashedKey<'_>,
        record: &Record,
        visible: u64,
        now: Timestamp,
    ) -> isize {
        let Some(row) = (!self.is_empty()).then(|| self.rows.read().find(key)).flatten() else {
            return 0;
        };
        let Some(mut rows) = self.rows.try_write() else { return 0 };
        self.resize(rows.chain_mut(row).remember(record.clone(), visible, now))
    }

    /// The caller holds the write lock, so a plain store will do.
    #[inline]
    fn resize(&self, growth: isize) -> isize {
        self.size_bytes.store(self.size_bytes().saturating_add_signed(growth), Ordering::Relaxed);
        growth
    }

    /// Visits the row's deltas, newest first, each with a bound on the timestamps of those left.
    ///
    /// `visible` gives the highest sequence number to show. It is called under the lock that folds
    /// take, so a reader of one row needs no entry among the [`Readers`]. A reader of the whole
    /// table gives its clock as `now`, and may then be shown a [remembered](Self::remember) row.
    #[inline]
    pub fn visit<B>(
        &self,
        key: HashedKey<'_>,
        visible: impl FnOnce() -> u64,
        now: Option<Timestamp>,
        visit: impl FnMut(Delta, Timestamp) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if self.is_empty() {
            return ControlFlow::Continue(());
        }
        let rows = self.rows.read();
        match rows.find(key) {
            Some(row) => rows.chain(row).visit(visible(), now, self.epoch, visit),
            None => ControlFlow::Continue(()),
        }
    }
}
