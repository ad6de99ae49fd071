//! Keeps a transaction from starving.
//!
//! Transactions lock nothing until they commit, so a long one, or one on a hot row, could conflict
//! for ever. After a few conflicts it therefore claims the rows that it needs, and commits that came
//! later wait before they write those. A claim has a deadline, so a slow or stuck transaction only
//! delays them. No answer depends on any of this.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use parking_lot::RwLock;

use crate::KeyRange;
use crate::engine::state::TableId;

/// A position in the order of arrival. The lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Priority(u64);

/// Sorted, disjoint key ranges for each table.
pub(crate) type ClaimedKeys = BTreeMap<TableId, Vec<KeyRange>>;

#[derive(Default)]
pub(crate) struct Claims {
    /// Each claim with its deadline.
    by_priority: RwLock<BTreeMap<Priority, (ClaimedKeys, Instant)>>,
    /// Whether there are any, so that commits can skip the lock. It is stored under that lock.
    has_claims: AtomicBool,
    next_priority: AtomicU64,
}

impl Claims {
    pub fn next_priority(&self) -> Priority {
        Priority(self.next_priority.fetch_add(1, Relaxed))
    }

    /// Makes, replaces or, with `None`, ends a claim.
    pub fn set(&self, priority: Priority, claim: Option<(ClaimedKeys, Instant)>) {
        let mut claims = self.by_priority.write();
        match claim {
            Some(claim) => claims.insert(priority, claim),
            None => claims.remove(&priority),
        };
        self.has_claims.store(!claims.is_empty(), Relaxed);
    }

    /// Whether a commit of `rows` must wait for an earlier claim. While any claim exists, the commit
    /// is given a `priority`, so that later claims cannot keep it waiting.
    #[inline]
    pub fn blocks<'a>(
        &self,
        rows: impl Iterator<Item = (TableId, &'a [u8])> + Clone,
        priority: &mut Option<Priority>,
    ) -> bool {
        if !self.has_claims.load(Relaxed) {
            return false;
        }
        let (priority, now) =
            (*priority.get_or_insert_with(|| self.next_priority()), Instant::now());
        self.by_priority.read().range(..priority).any(|(_, (keys, deadline))| {
            now < *deadline && rows.clone().any(|(table, key)| contains(keys, table, key))
        })
    }
}

fn contains(keys: &ClaimedKeys, table: TableId, key: &[u8]) -> bool {
    let ranges = keys.get(&table).map_or(&[][..], Vec::as_slice);
    let next = ranges.partition_point(|range| !range.ends_after(key));
    ranges.get(next).is_some_and(|range| range.contains(key))
}
