//! Merges the deltas of one row. Reads, memtable folds, flushes and compactions all use this code.
//!
//! Each delta has a [`Cursor`], and the merge moves them together through the row:
//!
//! 1. Enter the lowest family. A delta that deletes the family hides all older cursors in it.
//! 2. Enter the lowest column among the visible cursors. A delete of it hides older ones likewise.
//! 3. Take the column's timestamps, newest first. For each, replay its history from the oldest
//!    delta to the newest: a write replaces the cell, and a delete of versions or a barrier (the
//!    rules before a schema change) may remove it. The current rule then decides on what is left.
//!
//! Invariants:
//!
//! - Cursors are ordered newest first, and only move forward.
//! - A delete hides cells of older deltas only, never those of its own.
//! - A rule that removes a cell removes all older cells of its column too.
//!
//! Usually only one delta has cells in a given part of the row. Such cells are *uncontested*: they
//! skip the replay of step 3, and [`Merge::copy_uncontested`] copies them still encoded.

mod output;

use std::cmp::Ordering;

pub use output::CellLimits;
use smallvec::SmallVec;
use widerow_bytes::{compare, equal};
use widerow_model::retention::{Moment, Policy};
use widerow_model::{Result, Timestamp};

use crate::cell_buf::{CellBuf, Located};
use crate::cursor::{Cursor, Location};
use crate::delta::Deltas;
use crate::entry::{Body, Entry, tag};

/// Whether a merge's output includes the deletes of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    /// Include them, because older deltas may exist outside the merge.
    Keep,
    /// Leave them out, because nothing older exists.
    Drop,
}

/// Streams the cells of one row that survive its deletes and retention rules.
///
/// After [`start`](Self::start), [`next_column`](Self::next_column) or [`seek`](Self::seek) moves
/// to a column, and [`next_version`](Self::next_version) steps through it. Every call for one row
/// must be given the same policy.
#[derive(Default)]
pub struct Merge {
    /// One for each delta, newest first.
    cursors: SmallVec<[Cursor; 3]>,
    keep_deletes: bool,
    row_deleted: bool,

    /// The current family. Empty until one is entered.
    family: SmallVec<[u8; 32]>,
    /// How many of `cursors` are visible in the family. A delete of the family hides the rest.
    visible: usize,
    family_deleted: bool,
    /// The family's index in the policy's rules.
    rule: Option<usize>,
    /// One for each of the policy's barriers.
    barrier_states: Vec<BarrierState>,

    /// The indices of the visible cursors that had entries in the current column, newest first.
    in_column: SmallVec<[u32; 8]>,
    /// If one cursor alone is in the column, the lowest abbreviated qualifier among the other
    /// cursors in the family. Otherwise 0.
    others_start: u64,
    column_deleted: bool,
    /// The column's qualifier, saved only if its delete may have to be written without a cell.
    deleted_qualifier: SmallVec<[u8; 32]>,
    /// How many of the column's cells have been kept.
    kept: u32,
    /// A cursor, and the timestamp down to which no other cursor or barrier affects its cells.
    uncontested: Option<(usize, Timestamp)>,
    /// The cursor whose entry was last returned. The next call advances it.
    current: Option<usize>,
}

/// A barrier's rule for the current family, and how many of the column's cells it has kept.
struct BarrierState {
    rule: Option<usize>,
    kept: u32,
}

impl Merge {
    /// Moves to the start of a row.
    #[inline]
    pub fn start(&mut self, deltas: &Deltas, deletes: Deletes) -> Result<()> {
        self.keep_deletes = deletes == Deletes::Keep;
        self.row_deleted = deltas.row_deleted();
        self.family.clear();
        self.in_column.clear();
        (self.visible, self.others_start, self.current) = (0, 0, None);
        self.cursors.clear();
        deltas.iter().for_each(|delta| self.cursors.push(Cursor::new(delta)));
        self.cursors.iter_mut().try_for_each(Cursor::advance)
    }

    /// The current column's qualifier. Valid only until [`Self::next_version`] is called.
    #[inline]
    pub fn qualifier(&self) -> &[u8] {
        self.in_column.first().map_or(&[], |&index| self.cursors[index as usize].qualifier())
    }

    /// Whether the merged deltas hide the current family in all older ones.
    #[inline]
    pub fn family_deleted(&self) -> bool {
        self.family_deleted || self.row_deleted
    }

    /// Whether the merged deltas hide the current column in all older ones.
    #[inline]
    pub fn column_deleted(&self) -> bool {
        self.column_deleted || self.family_deleted()
    }

    /// Moves to the next column, which may turn out to have no cells. False at the row's end.
    #[inline]
    pub fn next_column(&mut self, policy: &Policy<'_>) -> Result<bool> {
        while !self.next_in_family()? {
            if !self.next_family(policy)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// As [`Self::next_column`], but false at the family's end.
    #[inline(always)]
    pub fn next_in_family(&mut self) -> Result<bool> {
        // Fast path: one cursor had this column to itself, and its next column also sorts before
        // those of all the others.
        if let [index] = self.in_column[..]
            && self.others_start > 0
        {
            let cursor = &mut self.cursors[index as usize];
            cursor.leave_column()?;
            if cursor.location == Location::InFamily && cursor.abbreviation < self.others_start {
                (cursor.location, cursor.deleted_down_to) = (Location::InColumn, None);
                let deleted = cursor.position.column_deleted();
                self.reset_column(deleted);
                return Ok(true);
            }
        }
        self.cursors[..self.visible].iter_mut().try_for_each(Cursor::leave_column)?;
        Ok(self.enter_column())
    }

    /// Moves to the first column of `family` at or after `qualifier`. False if there is none. It
    /// cannot move backwards, or return to a column whose versions have been read.
    #[inline]
    pub fn seek(&mut self, policy: &Policy<'_>, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        if !equal(&self.family, family) {
            self.family = SmallVec::from_slice(family);
            self.enter_family(policy)?;
        }
        for cursor in &mut self.cursors[..self.visible] {
            cursor.seek(family, qualifier)?;
        }
        Ok(self.enter_column())
    }

    /// As [`Self::seek`], but true only if that exact column is found.
    #[inline]
    pub fn find(&mut self, policy: &Policy<'_>, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        Ok(self.seek(policy, family, qualifier)? && equal(self.qualifier(), qualifier))
    }

    /// Enters the lowest family after the current one. False at the row's end.
    fn next_family(&mut self, policy: &Policy<'_>) -> Result<bool> {
        // Hidden cursors are still in the family. Move them to the next possible name.
        let hidden = self.cursors[self.visible..].iter_mut();
        for cursor in hidden.filter(|cursor| cursor.location == Location::InFamily) {
            cursor.enter_family(&[&self.family[..], &[0]].concat())?;
        }
        let ahead = self.cursors.iter().filter(|cursor| cursor.location == Location::LaterFamily);
        let Some(family) = ahead.map(Cursor::family).min_by(|a, b| compare(a, b)) else {
            return Ok(false);
        };
        self.family.clear();
        self.family.extend_from_slice(family);
        self.enter_family(policy).map(|()| true)
    }

    /// Moves every cursor to `self.family`, and looks up the family's deletes and rules.
    #[inline]
    fn enter_family(&mut self, policy: &Policy<'_>) -> Result<()> {
        let family = &self.family[..];
        self.cursors.iter_mut().try_for_each(|cursor| cursor.enter_family(family))?;
        let deletes = |cursor: &Cursor| {
            cursor.location == Location::InFamily && cursor.position.family_deleted()
        };
        let deleted_by = self.cursors.iter().position(deletes);
        self.family_deleted = deleted_by.is_some();
        self.visible = deleted_by.map_or(self.cursors.len(), |index| index + 1);
        self.rule = policy.rules.find(family);
        self.barrier_states.clear();
        for barrier in policy.barriers {
            self.barrier_states.push(BarrierState { rule: barrier.rules.find(family), kept: 0 });
        }
        self.in_column.clear();
        Ok(())
    }

    /// Enters the lowest column that is left in the family. False if there is none.
    fn enter_column(&mut self) -> bool {
        let cursors = &mut self.cursors[..self.visible];
        let (mut lowest, mut others_start) = (None::<&Cursor>, u64::MAX);
        self.in_column.clear();
        for (index, cursor) in
            cursors.iter().enumerate().filter(|(_, cursor)| cursor.location == Location::InFamily)
        {
            if let Some(other) = lowest {
                others_start = others_start.min(cursor.abbreviation.max(other.abbreviation));
                let order = cursor.abbreviation.cmp(&other.abbreviation);
                match order.then_with(|| compare(cursor.qualifier(), other.qualifier())) {
                    Ordering::Less => self.in_column.clear(),
                    Ordering::Equal => {}
                    Ordering::Greater => continue,
                }
            }
            lowest = Some(cursor);
            self.in_column.push(index as u32);
        }
        self.others_start = if self.in_column.len() == 1 { others_start } else { 0 };
        // Keep the cursors down to the first that deletes the column.
        let (mut count, mut deleted) = (0, false);
        for &index in &self.in_column {
            let cursor = &mut cursors[index as usize];
            (cursor.location, cursor.deleted_down_to) = (Location::InColumn, None);
            count += usize::from(!deleted);
            deleted |= cursor.position.column_deleted();
        }
        self.in_column.truncate(count);
        self.reset_column(deleted);
        count > 0
    }

    /// Resets the state that is kept for each column, once `in_column` is set.
    #[inline]
    fn reset_column(&mut self, deleted: bool) {
        (self.column_deleted, self.kept, self.current) = (deleted, 0, None);
        self.barrier_states.iter_mut().for_each(|state| state.kept = 0);
        self.uncontested = match self.in_column[..] {
            [index] if self.barrier_states.is_empty() => Some((index as usize, Timestamp::ZERO)),
            _ => None,
        };
        if self.keep_deletes && (deleted || self.family_deleted) {
            self.deleted_qualifier = SmallVec::from_slice(self.qualifier());
        }
    }

    /// Moves to the column's next kept cell or, with [`Deletes::Keep`], its next delete of
    /// versions. False at the column's end.
    #[inline(always)]
    pub fn next_version(&mut self, policy: &Policy<'_>) -> Result<bool> {
        if let Some(index) = self.current.take() {
            self.cursors[index].advance()?;
        }
        if let Some((index, down_to)) = self.uncontested {
            let cursor = &self.cursors[index];
            let timestamp = cursor.position.timestamp();
            if cursor.location != Location::InColumn {
                if self.in_column.len() == 1 {
                    return Ok(false);
                }
            } else if cursor.position.is_cell()
                && timestamp >= down_to
                && self.apply_rule(policy, timestamp)
            {
                self.current = Some(index);
                return Ok(true);
            }
        }
        self.merge_next_version(policy)
    }

    /// Whether the current rule keeps a cell that has survived all deletes and barriers. Counts the
    /// cell if so.
    #[inline]
    fn apply_rule(&mut self, policy: &Policy<'_>, timestamp: Timestamp) -> bool {
        let is_kept = policy.rules.at(self.rule).keeps(self.kept, timestamp, policy.at);
        self.kept = self.kept.saturating_add(is_kept.into());
        is_kept
    }

    /// The general case of [`Self::next_version`], which considers every cursor in the column.
    fn merge_next_version(&mut self, policy: &Policy<'_>) -> Result<bool> {
        self.uncontested = None;
        while let Some(index) = self.newest_entry() {
            let cursor = &mut self.cursors[index];
            let timestamp = cursor.position.timestamp();
            let consumed = match cursor.position.kind() {
                tag::NOTHING => index,
                tag::DELETE_VERSIONS => {
                    let oldest = cursor.position.deleted_down_to();
                    cursor.deleted_down_to =
                        Some(cursor.deleted_down_to.map_or(oldest, |other| other.min(oldest)));
                    if self.keep_deletes && !self.column_deleted() {
                        self.current = Some(index);
                        return Ok(true);
                    }
                    index
                }
                _ => match self.resolve_version(policy, timestamp)? {
                    Some(survivor) if self.apply_rule(policy, timestamp) => {
                        self.current = Some(survivor);
                        self.uncontested = self.uncontested_span(survivor);
                        return Ok(true);
                    }
                    // The rule removes all older cells too, so only deletes could remain.
                    Some(_) if !self.keep_deletes || !self.may_delete_versions() => break,
                    Some(survivor) => survivor,
                    None => continue,
                },
            };
            self.cursors[consumed].advance()?;
        }
        Ok(false)
    }

    fn may_delete_versions(&self) -> bool {
        self.in_column.iter().any(|&index| self.cursors[index as usize].may_delete_versions())
    }

    /// The cursor in the column whose entry has the latest timestamp. At a tie, deletes come first.
    #[inline]
    fn newest_entry(&self) -> Option<usize> {
        let indices = self.in_column.iter().map(|&index| index as usize);
        let indices = indices.filter(|&index| self.cursors[index].location == Location::InColumn);
        indices.max_by_key(|&index| {
            let position = &self.cursors[index].position;
            match position.kind() {
                tag::NOTHING => (Timestamp::MAX, true),
                _ => (position.timestamp(), !position.is_cell()),
            }
        })
    }

    /// Replays the history of the column's version at `timestamp`, oldest delta first. Returns the
    /// cursor whose cell survives, if any, and advances those whose cells do not.
    #[inline]
    fn resolve_version(
        &mut self,
        policy: &Policy<'_>,
        timestamp: Timestamp,
    ) -> Result<Option<usize>> {
        let mut barriers = policy.barriers.iter().zip(&mut self.barrier_states).peekable();
        let mut survivor = None;
        // The final `None` stands for the present, and applies the barriers above the newest delta.
        for index in self.in_column.iter().rev().map(|&index| Some(index as usize)).chain([None]) {
            let cursor = index.map(|index| &self.cursors[index]);
            let epoch = cursor.map_or(u64::MAX, |cursor| cursor.epoch);
            let mut removed = false;
            while let Some((barrier, state)) =
                barriers.next_if(|(barrier, _)| barrier.epoch <= epoch)
            {
                if survivor.is_some() && !removed {
                    let at = Moment::exact(barrier.clock);
                    removed = !barrier.rules.at(state.rule).keeps(state.kept, timestamp, at);
                    state.kept = state.kept.saturating_add(u32::from(!removed));
                }
            }
            removed |= cursor
                .and_then(|cursor| cursor.deleted_down_to)
                .is_some_and(|oldest| oldest <= timestamp);
            let writes = cursor.is_some_and(|cursor| {
                cursor.location == Location::InColumn && cursor.position.timestamp() == timestamp
            });
            if (removed || writes)
                && let Some(loser) = std::mem::replace(&mut survivor, index.filter(|_| writes))
            {
                self.cursors[loser].advance()?;
            }
        }
        Ok(survivor)
    }

    /// The value for `uncontested` after a cell of cursor `index` has survived: its cells above
    /// every other cursor's entry need no replay. A delete that was passed earlier and did not
    /// reach the survivor cannot reach older cells.
    #[inline]
    fn uncontested_span(&self, index: usize) -> Option<(usize, Timestamp)> {
        let others = self.in_column.iter().filter(|&&other| other as usize != index);
        let others = others.map(|&other| &self.cursors[other as usize]);
        let others = others.filter(|cursor| cursor.location == Location::InColumn);
        let above = |cursor: &Cursor| {
            Timestamp::from_micros(cursor.position.timestamp().as_micros().saturating_add(1))
        };
        self.barrier_states.is_empty().then(|| (index, others.map(above).max().unwrap_or_default()))
    }

    /// The entry that [`Self::next_version`] moved to. If it found none, an entry that carries only
    /// the delete of the family or column.
    #[inline(always)]
    pub fn entry(&self) -> Entry<'_> {
        let entry = match self.current.map(|index| &self.cursors[index]) {
            Some(cursor) => cursor.position.entry(cursor.record.bytes()),
            None => {
                Entry::new(&self.family, &self.deleted_qualifier, Timestamp::ZERO, Body::Marker)
            }
        };
        let writes_deletes = self.keep_deletes && !self.row_deleted;
        let family_deleted = writes_deletes && self.family_deleted;
        Entry {
            family_deleted,
            column_deleted: writes_deletes && self.column_deleted && !family_deleted,
            ..entry
        }
    }

    /// How many of the column's cells have been returned.
    #[inline]
    pub fn versions(&self) -> u32 {
        self.kept
    }

    /// The index, newest first, of the delta that holds the current entry.
    pub fn source(&self) -> Option<usize> {
        self.current
    }

    /// The current entry as a cell that shares its record's buffer, if it is a cell.
    #[inline]
    pub fn cell(&self) -> Option<CellBuf> {
        let cursor = &self.cursors[self.current?];
        let bytes = cursor.record.bytes();
        Some(Located::new(&cursor.position.entry(bytes), bytes)?.into_cell(cursor.record.0.clone()))
    }
}
