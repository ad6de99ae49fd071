//! Right of way for a transaction that keeps losing.
//!
//! Transactions lock nothing, so a long one, or one on a hot row, could conflict for ever. After a
//! few conflicts it therefore claims the rows that it needs. Commits that came later wait before they
//! write those. A claim lapses by itself, so a slow or stuck closure costs them only a pause, and no
//! answer depends on any of this.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use parking_lot::RwLock;

use super::Change;
use crate::KeyRange;
use crate::engine::TableId;

/// A place in the queue. The lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u64);

/// Sorted ranges that do not touch, for each table.
pub(super) type Keys = BTreeMap<TableId, Vec<KeyRange>>;

#[derive(Default)]
pub(crate) struct Claims {
    /// Each with the time at which it lapses.
    by_rank: RwLock<BTreeMap<Rank, (Keys, Instant)>>,
    /// Spares commits the lock. It is stored under that.
    are_any: AtomicBool,
    next_rank: AtomicU64,
}

impl Claims {
    pub(super) fn take_rank(&self) -> Rank {
        Rank(self.next_rank.fetch_add(1, Relaxed))
    }

    /// Makes, replaces or, with `None`, ends a claim.
    pub(super) fn set(&self, rank: Rank, claim: Option<(Keys, Instant)>) {
        let mut claims = self.by_rank.write();
        match claim {
            Some(claim) => claims.insert(rank, claim),
            None => claims.remove(&rank),
        };
        self.are_any.store(!claims.is_empty(), Relaxed);
    }

    /// Whether a commit must wait. It gets a rank then, so that later claims cannot keep it waiting.
    #[inline]
    pub(super) fn hold_back(&self, changes: &[Change<'_>], rank: &mut Option<Rank>) -> bool {
        self.are_any.load(Relaxed)
            && self.cover(changes, *rank.get_or_insert_with(|| self.take_rank()))
    }

    #[cold]
    fn cover(&self, changes: &[Change<'_>], rank: Rank) -> bool {
        let now = Instant::now();
        let covers = |keys: &Keys, Change { table, mutation }: &Change<'_>| {
            let ranges = keys.get(&table.id).map_or(&[][..], Vec::as_slice);
            let next = ranges.partition_point(|range| !range.ends_after(mutation.key()));
            ranges.get(next).is_some_and(|range| range.contains(mutation.key()))
        };
        self.by_rank.read().range(..rank).any(|(_, (keys, until))| {
            now < *until && changes.iter().any(|change| covers(keys, change))
        })
    }
}
