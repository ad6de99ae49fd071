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

use crate::engine::{Stripes, TableId, Time};
use crate::read::{Reach, Reader};
use crate::{Filter, KeyRange, Query, Result};

pub(super) type Bytes = SmallVec<[u8; 24]>;

pub(super) struct Read {
    pub table: TableId,
    pub seen: Seen,
    /// Whether expiry since the snapshot is no conflict.
    pub is_settled: bool,
}

pub(super) enum Seen {
    Cell { key: Bytes, family: Bytes, qualifier: Bytes },
    Row { key: Bytes, filter: Filter },
    Scan { query: Box<Query>, reach: Arc<Mutex<Reach>> },
}

impl Read {
    fn key(&self) -> Option<HashedKey<'_>> {
        match &self.seen {
            Seen::Cell { key, .. } | Seen::Row { key, .. } => Some(HashedKey::new(key)),
            Seen::Scan { .. } => None,
        }
    }

    /// A row that is not there yet could lie in any stripe.
    pub fn add_to(&self, stripes: &mut Stripes) {
        match self.key() {
            Some(key) => stripes.add(&key),
            None => *stripes = Stripes::ALL,
        }
    }

    /// A query that gives all that the read has shown.
    pub fn query(&self) -> Query {
        let (mut query, reach) = match &self.seen {
            Seen::Cell { key, family, qualifier } => {
                let column = Filter::column(&String::from_utf8_lossy(family), qualifier);
                return Query::key(key).filter(column.then(Filter::latest(1)));
            }
            Seen::Row { key, filter } => return Query::key(key).filter(filter.clone()),
            Seen::Scan { query, reach } => (Query::clone(query), reach.lock()),
        };
        let reached = match &*reach {
            Reach::Nothing => KeyRange::NONE,
            Reach::Through(key) if query.reverse => KeyRange::new::<&[u8]>(&key[..]..),
            Reach::Through(key) => KeyRange::new::<&[u8]>(..=&key[..]),
            Reach::All => KeyRange::ALL,
        };
        query.ranges.iter_mut().for_each(|range| *range = range.intersect(&reached));
        query.limit = None;
        query
    }

    /// The key of a row that reads differently in `tree` at `time` than it did to `then`. Writers
    /// are kept from the rows.
    pub fn changed_row(
        &self,
        mut then: Reader<'_>,
        tree: &Tree,
        time: Time,
    ) -> Result<Option<Vec<u8>>> {
        let can_expire = !self.is_settled && (tree.rules.expires() || then.tree.rules.expires());
        if !can_expire && !self.may_be_written(&then, tree) {
            return Ok(None);
        }
        let now = Reader::of_all_commits(then.engine, tree, time.apparent());
        if can_expire {
            then.engine.clock.note_use();
        }
        if self.is_settled {
            then.now = now.now;
        }
        match then.first_difference(&now, self.query())? {
            None if can_expire => now.check_nothing_hidden(time, || self.query()).map(|()| None),
            changed => Ok(changed),
        }
    }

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
