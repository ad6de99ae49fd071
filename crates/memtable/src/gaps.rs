//! Key ranges that scans have found to hold no live row.
//!
//! A queue is read at its head and deleted from there, so each read would pass over every row
//! deleted before it. A scan that has done so notes the range, and later ones start beyond it. What
//! is removed stays removed, so only a later write can end a gap; the journal tells of those.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use widerow_bytes::equal;
use widerow_model::{KeyRange, Timestamp};

use crate::Memtable;

const MAX_GAPS: usize = 64;

/// A range with no kept cell in the whole table, from one moment on.
pub struct Gap {
    /// The range. One end is where the scans that meet it start.
    pub keys: KeyRange,
    /// Whether they run in reverse.
    pub reverse: bool,
    /// The last commit that is known to have left it empty.
    pub sequence: u64,
    /// The clock at which it was seen empty.
    pub now: Timestamp,
}

#[derive(Default)]
pub(crate) struct Gaps {
    noted: Mutex<Vec<Gap>>,
    /// Spares scans the lock, in the many tables that have none.
    are_any: AtomicBool,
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
    /// Keeps track of the writes from now on, for a gap whose end a scan has yet to find.
    pub fn expect_gap(&self, gap: &Gap) {
        self.rows.keep_journal_after(gap.sequence);
    }

    /// Remembers a gap. This memtable was the newest of the tree that showed it, above `older`.
    pub fn note_gap(&self, gap: Gap, older: &[Arc<Memtable>]) {
        // A commit may have been sealed while it waited for its sync. This journal lacks it.
        let is_outdated = older.iter().any(|sealed| sealed.rows.last_written() > gap.sequence);
        // This comes first, so that the journal is whole for the next scan even if this gap is lost.
        if !self.rows.keep_journal_after(gap.sequence) || is_outdated {
            return;
        }
        self.gaps.are_any.store(true, Relaxed);
        let mut gaps = self.gaps.noted.lock();
        gaps.retain(|other| !other.starts_like(&gap));
        if gaps.len() == MAX_GAPS {
            gaps.remove(0);
        }
        gaps.push(gap);
    }

    /// Narrows `scan`, a range and the moment at which it is to be read, by the gap at its start.
    pub fn skip_gap(&self, scan: &Gap) -> Option<KeyRange> {
        let mut gaps = self.gaps.are_any.load(Relaxed).then(|| self.gaps.noted.lock())?;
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
