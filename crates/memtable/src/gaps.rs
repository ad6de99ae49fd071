//! Gaps: key ranges that scans have found to hold no live row.
//!
//! A queue is read at its head and deleted from there, so each read would pass over every row
//! deleted before it. A scan that has done so records the range, and later ones start beyond it.
//! Dead cells stay dead, so only a later write can shrink a gap; the write history lists those.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use widerow_bytes::equal;
use widerow_model::{KeyRange, Timestamp};

use crate::Memtable;

const MAX_GAPS: usize = 64;

/// A range with no live cell in the whole table, as of a sequence number and a time.
pub struct Gap {
    /// The range. A scan can use the gap only if it starts at the same key.
    pub keys: KeyRange,
    /// Whether the gap serves reverse scans.
    pub reverse: bool,
    /// The last commit that is known to have left it empty.
    pub sequence: u64,
    /// The clock at which it was seen empty.
    pub now: Timestamp,
}

#[derive(Default)]
pub(crate) struct Gaps {
    list: Mutex<Vec<Gap>>,
    /// Lets scans skip the lock in the many tables that have no gaps.
    has_any: AtomicBool,
}

impl Gap {
    fn starts_like(&self, other: &Self) -> bool {
        self.reverse == other.reverse
            && if self.reverse {
                self.keys.end == other.keys.end
            } else {
                equal(&self.keys.start, &other.keys.start)
            }
    }
}

impl Memtable {
    /// Keeps the whole write history from now on, for a gap whose end a scan has yet to find.
    pub fn expect_gap(&self, gap: &Gap) {
        self.rows.keep_history_after(gap.sequence);
    }

    /// Records a gap. This must be the newest memtable of the tree that was scanned, and `older`
    /// the others.
    pub fn record_gap(&self, gap: Gap, older: &[Arc<Memtable>]) {
        // A commit's memtable may have been sealed while it waited for its sync. This memtable's
        // history lacks such a commit.
        let is_outdated = older.iter().any(|sealed| sealed.rows.last_written() > gap.sequence);
        // The history is kept first, so that it is whole for the next scan even if this gap is
        // dropped.
        if !self.rows.keep_history_after(gap.sequence) || is_outdated {
            return;
        }
        self.gaps.has_any.store(true, Relaxed);
        let mut gaps = self.gaps.list.lock();
        gaps.retain(|other| !other.starts_like(&gap));
        if gaps.len() == MAX_GAPS {
            gaps.remove(0);
        }
        gaps.push(gap);
    }

    /// The keys that `scan` has left to read after the gap at its start, if there is one. `scan`
    /// holds the scan's range, direction, sequence number and time.
    pub fn skip_gap(&self, scan: &Gap) -> Option<KeyRange> {
        let mut gaps = self.gaps.has_any.load(Relaxed).then(|| self.gaps.list.lock())?;
        let applies = |gap: &&mut Gap| {
            gap.starts_like(scan) && gap.sequence <= scan.sequence && gap.now <= scan.now
        };
        let gap = gaps.iter_mut().find(applies)?;
        self.rows.written_within(gap.sequence + 1..=scan.sequence, |key| {
            if gap.keys.contains(key) {
                let nearer = if gap.reverse {
                    KeyRange::new::<&[u8]>((Excluded(key), Unbounded))
                } else {
                    KeyRange::new::<&[u8]>(..key)
                };
                gap.keys = gap.keys.intersect(&nearer);
            }
        });
        gap.sequence = scan.sequence;
        Some(scan.keys.without(&gap.keys).next().unwrap_or(KeyRange::NONE))
    }
}
