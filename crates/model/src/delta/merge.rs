//! The one merge, which reads, memtable folds, flushes and compactions all call.

use smallvec::SmallVec;

use super::cursor::{Cursor, Place};
use super::record::tag;
use super::{Body, Builder, Delta, Entry, Record};
use crate::codec::{compare, equal};
use crate::retention::{Moment, Policy};
use crate::{CellBuf, Result, Timestamp};

/// Whether a merge passes delete markers on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    /// Older deltas may exist outside the merge.
    Keep,
    /// Nothing older exists.
    Drop,
}

/// Merges the deltas of one row into the cells that are still there, streaming.
///
/// [`push`](Self::push) the deltas, newest first, and [`start`](Self::start). Then
/// [`next_column`](Self::next_column) or [`seek`](Self::seek) finds a column, and
/// [`next_version`](Self::next_version) walks it. Every call takes the same policy.
#[derive(Default)]
pub struct Merge {
    cursors: SmallVec<[Cursor; 2]>,
    keep_deletes: bool,
    /// Empty until a family is entered.
    family: SmallVec<[u8; 32]>,
    qualifier: SmallVec<[u8; 32]>,
    /// The newest cursor that deletes the family. Older ones are hidden there.
    family_deleter: Option<usize>,
    column_deleted: bool,
    /// The cursors that are in the column and not hidden, newest first.
    active: SmallVec<[u32; 8]>,
    /// The cursor whose entry was last returned. It moves on at the next call.
    returned: Option<usize>,
    /// One for each barrier, and a last one for the policy's rules.
    gates: SmallVec<[Gate; 2]>,
}

/// One set of rules at work on a column.
struct Gate {
    family: Option<usize>,
    kept: u32,
}

impl Merge {
    /// Forgets the row.
    #[inline]
    pub fn clear(&mut self) {
        self.cursors.clear();
    }

    /// Adds the next older delta, unless a newer one hides it.
    #[inline]
    pub fn push(&mut self, delta: Delta) {
        if !self.row_deleted() {
            self.cursors.push(Cursor::new(delta));
        }
    }

    /// Whether the deltas so far hide all older ones.
    #[inline]
    pub fn row_deleted(&self) -> bool {
        self.cursors.last().is_some_and(|oldest| oldest.delta.first.header().row_deleted())
    }

    /// Whether there are no deltas.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The bytes of the deltas' first records.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.cursors.iter().map(|cursor| cursor.delta.first.bytes().len()).sum()
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.cursors.first().map_or(&[], |cursor| cursor.delta.first.key())
    }

    /// The row's record, if it has only one and a merge would remove no cell from it.
    #[inline]
    pub fn intact(&self, policy: &Policy<'_>) -> Option<&Record> {
        match &self.cursors[..] {
            [only] if only.delta.is_intact(policy) => Some(&only.delta.first),
            _ => None,
        }
    }

    /// Takes the first record of the oldest delta.
    #[inline]
    pub fn pop(&mut self) -> Option<Record> {
        self.cursors.pop().map(|cursor| cursor.delta.first)
    }

    /// Moves to the start of the row.
    #[inline]
    pub fn start(&mut self, deletes: Deletes) -> Result<()> {
        self.keep_deletes = deletes == Deletes::Keep;
        self.family.clear();
        self.active.clear();
        self.returned = None;
        self.cursors.iter_mut().try_for_each(Cursor::rewind)
    }

    /// The family and qualifier of the column in hand.
    #[inline]
    pub fn column(&self) -> (&[u8], &[u8]) {
        (&self.family, &self.qualifier)
    }

    /// Whether the family in hand is hidden in any delta older than those pushed.
    #[inline]
    pub fn family_deleted(&self) -> bool {
        self.family_deleter.is_some() || self.row_deleted()
    }

    /// Whether the column in hand is hidden in any delta older than those pushed.
    #[inline]
    pub fn column_deleted(&self) -> bool {
        self.column_deleted || self.family_deleted()
    }

    /// Moves to the next column, which may turn out to have no cells. False at the row's end.
    pub fn next_column(&mut self, policy: &Policy<'_>) -> Result<bool> {
        while !self.next_in_family()? {
            self.pass_hidden()?;
            let ahead = self.cursors.iter().filter_map(|cursor| match cursor.place {
                Place::Beyond => Some(cursor.family()),
                _ => None,
            });
            match ahead.min_by(|a, b| compare(a, b)).map(SmallVec::<[u8; 32]>::from_slice) {
                Some(family) => self.enter_family(policy, &family)?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// As [`Self::next_column`], but false at the family's end.
    #[inline]
    pub fn next_in_family(&mut self) -> Result<bool> {
        for cursor in &mut self.cursors {
            cursor.leave_column(&self.family, &self.qualifier)?;
        }
        Ok(self.enter_column())
    }

    /// Moves to the first column of `family` from `qualifier` on. False if there is none. It cannot
    /// go back, nor to a column whose versions have been walked.
    pub fn seek(&mut self, policy: &Policy<'_>, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        if !equal(&self.family, family) {
            self.enter_family(policy, family)?;
        }
        let visible = self.visible_in_family();
        for cursor in &mut self.cursors[..visible] {
            cursor.seek(family, qualifier)?;
        }
        Ok(self.enter_column())
    }

    /// Moves the cursors that the family's deleter hides past the family.
    fn pass_hidden(&mut self) -> Result<()> {
        if !self.cursors.iter().any(|cursor| cursor.place == Place::InFamily) {
            return Ok(());
        }
        let next_family = [&self.family[..], &[0]].concat();
        self.cursors.iter_mut().try_for_each(|cursor| cursor.enter_family(&next_family))
    }

    #[inline]
    fn visible_in_family(&self) -> usize {
        self.family_deleter.map_or(self.cursors.len(), |deleter| deleter + 1)
    }

    fn enter_family(&mut self, policy: &Policy<'_>, family: &[u8]) -> Result<()> {
        self.family.clear();
        self.family.extend_from_slice(family);
        self.cursors.iter_mut().try_for_each(|cursor| cursor.enter_family(family))?;
        self.family_deleter = self
            .cursors
            .iter()
            .position(|cursor| cursor.place == Place::InFamily && cursor.position.family_deleted());
        self.gates.clear();
        for rules in policy.barriers.iter().map(|barrier| &barrier.rules).chain([policy.rules]) {
            self.gates.push(Gate { family: rules.find(family), kept: 0 });
        }
        Ok(())
    }

    /// Takes up the lowest column that is left in the family.
    fn enter_column(&mut self) -> bool {
        self.returned = None;
        self.active.clear();
        let visible = if self.family.is_empty() { 0 } else { self.visible_in_family() };
        let mut lowest: &[u8] = &[];
        for (index, cursor) in self.cursors[..visible].iter().enumerate() {
            if cursor.place != Place::InFamily {
                continue;
            }
            let order = compare(cursor.qualifier(), lowest);
            if self.active.is_empty() || order.is_lt() {
                lowest = cursor.qualifier();
                self.active.clear();
            } else if order.is_gt() {
                continue;
            }
            self.active.push(index as u32);
        }
        self.qualifier.clear();
        self.qualifier.extend_from_slice(lowest);
        self.gates.iter_mut().for_each(|gate| gate.kept = 0);
        self.column_deleted = false;
        self.active.retain(|index| {
            let cursor = &mut self.cursors[*index as usize];
            cursor.place = Place::InColumn;
            cursor.deleted_down_to = None;
            let hidden = self.column_deleted;
            self.column_deleted |= cursor.position.column_deleted();
            !hidden
        });
        !self.active.is_empty()
    }

    /// Moves to the column's next kept cell, or its next delete of versions if those are kept.
    pub fn next_version(&mut self, policy: &Policy<'_>) -> Result<bool> {
        if let Some(index) = self.returned.take() {
            self.cursors[index].advance(&self.family, &self.qualifier)?;
        }
        while let Some(index) = self.newest_entry() {
            let cursor = &mut self.cursors[index];
            self.returned = match cursor.position.kind() {
                tag::NOTHING => None,
                tag::DELETE_VERSIONS => {
                    let oldest = cursor.position.deleted_down_to();
                    cursor.deleted_down_to =
                        Some(cursor.deleted_down_to.unwrap_or(oldest).min(oldest));
                    (self.keep_deletes && !self.column_deleted()).then_some(index)
                }
                _ => {
                    let timestamp = cursor.position.timestamp();
                    self.returned = self.settle(policy, timestamp)?;
                    match self.returned {
                        Some(_) => return Ok(true),
                        None => continue,
                    }
                }
            };
            if self.returned.is_some() {
                return Ok(true);
            }
            self.cursors[index].advance(&self.family, &self.qualifier)?;
        }
        Ok(false)
    }

    /// The active cursor with the latest timestamp. At a tie, deletes come before cells.
    #[inline]
    fn newest_entry(&self) -> Option<usize> {
        let indices = self.active.iter().map(|&index| index as usize);
        indices.filter(|&index| self.cursors[index].place == Place::InColumn).max_by_key(|&index| {
            let cursor = &self.cursors[index];
            match cursor.position.kind() {
                tag::NOTHING => (Timestamp::MAX, true),
                _ => (cursor.position.timestamp(), !cursor.at_cell()),
            }
        })
    }

    /// Replays the history of the column's version at `timestamp`, oldest delta first. Gives the
    /// cursor whose cell is left, if any, and moves the others on.
    #[inline]
    fn settle(&mut self, policy: &Policy<'_>, timestamp: Timestamp) -> Result<Option<usize>> {
        let (family, qualifier) = (&self.family[..], &self.qualifier[..]);
        let mut gates = self.gates.iter_mut();
        let mut barriers = policy.barriers.iter().peekable();
        let mut survivor = None;
        for index in self.active.iter().rev().map(|&index| Some(index as usize)).chain([None]) {
            let epoch = index.map_or(u64::MAX, |index| self.cursors[index].delta.epoch);
            let mut removed = false;
            while let Some(barrier) = barriers.next_if(|barrier| barrier.epoch <= epoch)
                && let Some(gate) = gates.next()
            {
                if survivor.is_some() && !removed {
                    let retention = barrier.rules.at(gate.family);
                    removed = !retention.keeps(gate.kept, timestamp, Moment::exact(barrier.clock));
                    gate.kept = gate.kept.saturating_add(u32::from(!removed));
                }
            }
            let mut written = None;
            if let Some(index) = index {
                let cursor = &self.cursors[index];
                removed |= cursor.deleted_down_to.is_some_and(|oldest| oldest <= timestamp);
                if cursor.place == Place::InColumn && cursor.position.timestamp() == timestamp {
                    written = Some(index);
                }
            }
            if (removed || written.is_some())
                && let Some(loser) = std::mem::replace(&mut survivor, written)
            {
                self.cursors[loser].advance(family, qualifier)?;
            }
        }
        let (Some(index), Some(gate)) = (survivor, gates.next()) else { return Ok(None) };
        if policy.rules.at(gate.family).keeps(gate.kept, timestamp, policy.at) {
            gate.kept = gate.kept.saturating_add(1);
            return Ok(survivor);
        }
        if self.keep_deletes {
            self.cursors[index].advance(family, qualifier)?;
        } else {
            // Whatever removed this cell removes the older ones too.
            self.active.clear();
        }
        Ok(None)
    }

    /// The entry that [`Self::next_version`] moved to, or else the column's bare delete flags.
    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        let (timestamp, body) = self.returned.map_or((Timestamp::ZERO, Body::Nothing), |index| {
            let cursor = &self.cursors[index];
            (cursor.position.timestamp(), cursor.position.body(cursor.bytes()))
        });
        let marks = self.keep_deletes && !self.row_deleted();
        let family_deleted = marks && self.family_deleter.is_some();
        let column_deleted = marks && self.column_deleted && !family_deleted;
        let entry = Entry::new(&self.family, &self.qualifier, timestamp, body);
        Entry { family_deleted, column_deleted, ..entry }
    }

    /// Whether the entry that [`Self::next_version`] moved to comes from the last delta pushed.
    pub fn is_from_oldest(&self) -> bool {
        self.returned.is_some_and(|index| index + 1 == self.cursors.len())
    }

    /// The cell that [`Self::next_version`] moved to, holding on to its bytes.
    pub fn cell(&self) -> Option<CellBuf> {
        self.returned.map(|index| self.cursors[index].cell())
    }

    /// Merges the whole row into `builder`, calling `before_entry` with the key so that it can be cut into
    /// records as it grows.
    pub fn rewrite(
        &mut self,
        policy: &Policy<'_>,
        deletes: Deletes,
        builder: &mut Builder,
        mut before_entry: impl FnMut(&[u8], &mut Builder) -> Result<()>,
    ) -> Result<()> {
        self.start(deletes)?;
        if self.keep_deletes && self.row_deleted() {
            builder.delete_row();
        }
        while self.next_column(policy)? {
            let mut bare = true;
            while self.next_version(policy)? {
                bare = false;
                before_entry(self.key(), builder)?;
                builder.push(&self.entry());
            }
            if bare
                && let entry = self.entry()
                && (entry.column_deleted || entry.family_deleted && !builder.is_in(entry.family))
            {
                before_entry(self.key(), builder)?;
                builder.push(&entry);
            }
        }
        Ok(())
    }
}
