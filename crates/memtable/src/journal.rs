//! Which rows gained cells, in the order of commits.
//!
//! Only gaps need it, and most tables have none. So it forgets all but its end until a scan finds one.

use std::ops::RangeInclusive;

use crate::RowId;

/// Enough, as a rule, for the commits between a scan's start and its first dead rows.
const RECENT_ENTRIES: usize = 1 << 11;

type Entry = (u64, RowId);

#[derive(Default)]
pub(crate) struct Journal {
    entries: Vec<Entry>,
    /// It has all the commits after this one.
    last_forgotten: Option<u64>,
    keeps_all: bool,
}

impl Journal {
    /// Gives the growth in bytes.
    #[inline]
    pub fn push(&mut self, sequence: u64, row: RowId) -> usize {
        if self.entries.len() == 2 * RECENT_ENTRIES && !self.keeps_all {
            self.last_forgotten = Some(self.entries[RECENT_ENTRIES - 1].0);
            self.entries.drain(..RECENT_ENTRIES);
        }
        self.entries.push((sequence, row));
        if self.keeps_all || self.last_forgotten.is_none() { size_of::<Entry>() } else { 0 }
    }

    /// Stops forgetting, and says whether it has all the commits after `sequence`.
    pub fn keep_after(&mut self, sequence: u64) -> bool {
        self.keeps_all = true;
        self.last_forgotten <= Some(sequence)
    }

    pub fn last_sequence(&self) -> u64 {
        self.entries.last().map_or(0, |(sequence, _)| *sequence)
    }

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
    fn it_vouches_for_the_commits_that_it_has_whole_and_no_others() {
        // In batches of three, so that the cut falls within one.
        let batches = |journal: &mut Journal, rows: std::ops::Range<u32>| {
            rows.for_each(|row| _ = journal.push(u64::from(row / 3), RowId(row)));
        };
        let (mut journal, rows) = (Journal::default(), 3 * RECENT_ENTRIES as u32);
        batches(&mut journal, 0..rows);
        let cut = RECENT_ENTRIES as u64 / 3;
        assert!(!journal.keep_after(cut - 1) && journal.keep_after(cut));
        batches(&mut journal, rows..4 * rows);
        let kept = journal.within(cut + 1..=u64::MAX).map(|row| row.0);
        assert!(kept.eq((3 * (cut as u32 + 1)..4 * rows).rev()));
    }
}
