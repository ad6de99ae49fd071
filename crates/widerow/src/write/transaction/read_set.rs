//! What a transaction has read, and whether that still holds.
//!
//! Usually the memtables show at once that nobody has written those rows. Otherwise the read is made
//! again, of the snapshot and of the present, and the cells are compared. That also covers expiry,
//! changes of rules, range deletes and bulk loads.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use widerow_model::HashedKey;
use widerow_tree::{ReadView, Tree};

use crate::engine::pipeline::StripeSet;
use crate::engine::{ClockReading, TableId};
use crate::read::{Reader, ScanProgress};
use crate::{Filter, KeyRange, Query, Result};

pub(super) type Bytes = SmallVec<[u8; 24]>;

pub(super) struct Read {
    pub table: TableId,
    pub kind: ReadKind,
    /// Whether a cell that has expired since the snapshot is no conflict.
    pub ignores_expiry: bool,
}

pub(super) enum ReadKind {
    Cell { key: Bytes, family: Bytes, qualifier: Bytes },
    Row { key: Bytes, filter: Filter },
    Scan { query: Box<Query>, progress: Arc<Mutex<ScanProgress>> },
}

impl Read {
    fn key(&self) -> Option<HashedKey<'_>> {
        match &self.kind {
            ReadKind::Cell { key, .. } | ReadKind::Row { key, .. } => Some(HashedKey::new(key)),
            ReadKind::Scan { .. } => None,
        }
    }

    /// Adds the locks that cover this read. A scan needs all, since a new row could hash to any.
    pub fn add_to(&self, stripes: &mut StripeSet) {
        match self.key() {
            Some(key) => stripes.add(&key),
            None => *stripes = StripeSet::ALL,
        }
    }

    /// A query that returns all that this read has shown to the caller.
    pub fn query(&self) -> Query {
        let (mut query, progress) = match &self.kind {
            ReadKind::Cell { key, family, qualifier } => {
                let column = Filter::column(&String::from_utf8_lossy(family), qualifier);
                return Query::key(key).filter(column.then(Filter::latest(1)));
            }
            ReadKind::Row { key, filter } => return Query::key(key).filter(filter.clone()),
            ReadKind::Scan { query, progress } => (Query::clone(query), progress.lock()),
        };
        let reached = match &*progress {
            ScanProgress::Nothing => KeyRange::NONE,
            ScanProgress::Through(key) if query.reverse => KeyRange::new::<&[u8]>(&key[..]..),
            ScanProgress::Through(key) => KeyRange::new::<&[u8]>(..=&key[..]),
            ScanProgress::All => KeyRange::ALL,
        };
        query.ranges.iter_mut().for_each(|range| *range = range.intersect(&reached));
        query.limit = None;
        query
    }

    /// The key of a row that reads differently in `tree` at `time` than it did to `then`, if any. The
    /// caller holds the rows' locks.
    pub fn changed_row(
        &self,
        mut then: Reader<'_>,
        tree: &Tree,
        time: ClockReading,
    ) -> Result<Option<Vec<u8>>> {
        let can_expire =
            !self.ignores_expiry && (tree.rules.expires() || then.tree.rules.expires());
        if !can_expire && !self.may_be_written(&then, tree) {
            return Ok(None);
        }
        let now = Reader::of_all_commits(then.pipeline, tree, time.apparent());
        if can_expire {
            then.pipeline.env.clock.mark_used();
        }
        if self.ignores_expiry {
            then.now = now.now;
        }
        match then.first_difference(&now, self.query())? {
            None if can_expire => now.check_nothing_hidden(time, || self.query()).map(|()| None),
            changed => Ok(changed),
        }
    }

    /// False if the memtables prove that no commit since `then` has touched the rows.
    fn may_be_written(&self, then: &Reader<'_>, tree: &Tree) -> bool {
        let (mut memtables, sequence) = (tree.memtables.iter(), then.visible());
        !tree.has_all_commits_since(then.tree)
            || match self.key() {
                Some(key) => memtables.any(|it| it.is_written_after(key, sequence)),
                None => {
                    let ranges = self.query().ranges;
                    memtables.any(|it| {
                        ranges.iter().any(|keys| it.is_range_written_after(keys, sequence))
                    })
                }
            }
    }
}
