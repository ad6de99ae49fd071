//! The write history: which rows gained cells, in commit order.
//!
//! Only gaps need it, and most tables have none. So it keeps only its latest entries until a scan
//! finds a gap.

use std::ops::RangeInclusive;

use crate::RowId;

/// Enough, as a rule, for the commits between a scan's start and its first dead rows.
const RECENT_ENTRIES: usize = 1 << 11;

type Entry = (u64, RowId);

#[derive(Default)]
pub(crate) struct WriteHistory {
    entries: Vec<Entry>,
    /// The history is complete for the commits after this one.
    last_dropped: Option<u64>,
    keeps_all: bool,
}

impl WriteHistory {
    /// Records a write. Returns the growth in bytes.
    #[inline]
    pub fn push(&mut self, sequence: u64, row: RowId) -> usize {
        if self.entries.len() == 2 * RECENT_ENTRIES && !self.keeps_all {
            self.last_dropped = Some(self.entries[RECENT_ENTRIES - 1].0);
            self.entries.drain(..RECENT_ENTRIES);
        }
        self.entries.push((sequence, row));
        if self.keeps_all || self.last_dropped.is_none() { size_of::<Entry>() } else { 0 }
    }

    /// Stops dropping old entries. Returns whether the history has all commits after `sequence`.
    pub fn keep_after(&mut self, sequence: u64) -> bool {
        self.keeps_all = true;
        self.last_dropped <= Some(sequence)
    }

    pub fn last_sequence(&self) -> u64 {
        self.entries.last().map_or(0, |(sequence, _)| *sequence)
    }

    /// The rows that these commits wrote, newest first.
    pub fn within(&self, sequences: RangeInclusive<u64>) -> impl Iterator<Item = RowId> {
        let (first, last) = sequences.into_inner();
        let latest = self.entries.iter().rev().skip_while(move |(sequence, _)| *sequence > last);
        latest.take_while(move |(sequence, _)| *sequence >= first).map(|(_, row)| *row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_to_be_complete_only_for_the_commits_that_it_has_whole() {
        // In batches of three, so that the cut falls within one.
        let batches = |history: &mut WriteHistory, rows: std::ops::Range<u32>| {
            rows.for_each(|row| _ = history.push(u64::from(row / 3), RowId(row)));
        };
        let (mut history, rows) = (WriteHistory::default(), 3 * RECENT_ENTRIES as u32);
        batches(&mut history, 0..rows);
        let cut = RECENT_ENTRIES as u64 / 3;
        assert!(!history.keep_after(cut - 1) && history.keep_after(cut));
        batches(&mut history, rows..4 * rows);
        let kept = history.within(cut + 1..=u64::MAX).map(|row| row.0);
        assert!(kept.eq((3 * (cut as u32 + 1)..4 * rows).rev()));
    }
}
