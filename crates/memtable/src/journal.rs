//! Which rows gained cells, in the order of commits.
//!
//! Only gaps need it, and most tables have none. So it forgets all but its end until a scan finds one.

use std::ops::RangeInclusive;

use crate::RowId;

/// Enough, as a rule, to cover the scan that finds the first gap.
const RECENT_ENTRIES: usize = 1 << 11;

type Entry = (u64, RowId);

#[derive(Default)]
pub(crate) struct Journal {
    entries: Vec<Entry>,
    /// It has all the commits after this one.
    last_forgotten: u64,
    keeps_all: bool,
}

impl Journal {
    /// Gives the growth in bytes.
    #[inline]
    pub fn push(&mut self, sequence: u64, row: RowId) -> usize {
        if self.entries.len() == 2 * RECENT_ENTRIES && !self.keeps_all {
            self.last_forgotten = self.entries[RECENT_ENTRIES - 1].0;
            self.entries.drain(..RECENT_ENTRIES);
        }
        self.entries.push((sequence, row));
        if self.keeps_all || self.last_forgotten == 0 { size_of::<Entry>() } else { 0 }
    }

    /// Stops forgetting, and says whether it has all the commits after `sequence`.
    pub fn keep_after(&mut self, sequence: u64) -> bool {
        self.keeps_all = true;
        self.last_forgotten <= sequence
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
