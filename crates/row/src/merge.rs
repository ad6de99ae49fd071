//! The one merge, which reads, memtable folds, flushes and compactions all call.

use smallvec::SmallVec;
use widerow_bytes::{abbreviate, compare, equal};
use widerow_model::retention::{Moment, Policy};
use widerow_model::{Bounds, Result, TimeRange, Timestamp};

use crate::cursor::{Cursor, Place};
use crate::entry::tag;
use crate::{Body, Builder, CellBuf, Deltas, Entry};

/// Whether a merge passes delete markers on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    /// Older deltas may exist outside the merge.
    Keep,
    /// Nothing older exists.
    Drop,
}

/// How much more a caller wants.
#[derive(Clone, Copy, Debug)]
pub struct CellLimits {
    /// Cells of the row.
    pub cells: u64,
    /// The most cells of any column.
    pub versions: u64,
    /// The size for the record being built to reach.
    pub record_bytes: usize,
}

impl CellLimits {
    /// No limit.
    pub const ALL: Self = Self { cells: u64::MAX, versions: u64::MAX, record_bytes: usize::MAX };
}

/// Merges the deltas of one row into the cells that are still there, streaming.
///
/// After [`start`](Self::start), [`next_column`](Self::next_column) or [`seek`](Self::seek) finds
/// a column, and [`next_version`](Self::next_version) walks it. Every call takes the same policy.
#[derive(Default)]
pub struct Merge {
    /// Newest first.
    cursors: SmallVec<[Cursor; 3]>,
    keep_deletes: bool,
    row_deleted: bool,

    /// Empty until a family is entered.
    family: SmallVec<[u8; 32]>,
    /// How many cursors count in the family. A delete of it hides the rest.
    visible: usize,
    family_deleted: bool,
    /// The family's index in the policy's rules, and one gate for each barrier.
    rule: Option<usize>,
    gates: Vec<Gate>,

    /// The cursors that are in the column and not hidden, newest first.
    active: SmallVec<[u32; 8]>,
    /// No other cursor's next qualifier starts below this, while one alone is in the column.
    rival_head: u64,
    column_deleted: bool,
    /// The column's name, kept only if it may have to be written with no entry at hand.
    bare_qualifier: SmallVec<[u8; 32]>,
    /// How many of the column's cells have been kept.
    kept: u32,
    /// A cursor whose cells down to a timestamp meet no other cursor's entry and no barrier.
    leader: Option<(usize, Timestamp)>,
    /// The cursor whose entry was last returned. It moves on at the next call.
    returned: Option<usize>,
}

/// A barrier's rule at work on a column.
struct Gate {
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
        self.active.clear();
        (self.visible, self.rival_head, self.returned) = (0, 0, None);
        self.cursors.clear();
        deltas.iter().for_each(|delta| self.cursors.push(Cursor::new(delta)));
        self.cursors.iter_mut().try_for_each(Cursor::advance)
    }

    /// The qualifier of a column that has just been found.
    #[inline]
    pub fn qualifier(&self) -> &[u8] {
        self.active.first().map_or(&[], |&index| self.cursors[index as usize].qualifier())
    }

    /// Whether the family in hand is hidden in any delta older than those merged.
    #[inline]
    pub fn family_deleted(&self) -> bool {
        self.family_deleted || self.row_deleted
    }

    /// Whether the column in hand is hidden in any delta older than those merged.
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
        // Most columns are in one delta, and so is the next.
        if let [index] = self.active[..]
            && self.rival_head > 0
        {
            let cursor = &mut self.cursors[index as usize];
            cursor.leave_column()?;
            if cursor.place == Place::InFamily && cursor.head < self.rival_head {
                (cursor.place, cursor.deleted_down_to) = (Place::InColumn, None);
                let deleted = cursor.position.column_deleted();
                self.open_column(deleted);
                return Ok(true);
            }
        }
        self.cursors[..self.visible].iter_mut().try_for_each(Cursor::leave_column)?;
        Ok(self.enter_column())
    }

    /// Moves to the first column of `family` from `qualifier` on. False if there is none. It cannot
    /// go back, nor to a column whose versions have been walked.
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

    /// As [`Self::seek`], but true only for that very column.
    #[inline]
    pub fn find(&mut self, policy: &Policy<'_>, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        Ok(self.seek(policy, family, qualifier)? && equal(self.qualifier(), qualifier))
    }

    fn next_family(&mut self, policy: &Policy<'_>) -> Result<bool> {
        for hidden in
            self.cursors[self.visible..].iter_mut().filter(|cursor| cursor.place == Place::InFamily)
        {
            hidden.enter_family(&[&self.family[..], &[0]].concat())?;
        }
        let ahead = self.cursors.iter().filter(|cursor| cursor.place == Place::Beyond);
        let Some(family) = ahead.map(Cursor::family).min_by(|a, b| compare(a, b)) else {
            return Ok(false);
        };
        self.family.clear();
        self.family.extend_from_slice(family);
        self.enter_family(policy).map(|()| true)
    }

    #[inline]
    fn enter_family(&mut self, policy: &Policy<'_>) -> Result<()> {
        let family = &self.family[..];
        self.cursors.iter_mut().try_for_each(|cursor| cursor.enter_family(family))?;
        let deletes =
            |cursor: &Cursor| cursor.place == Place::InFamily && cursor.position.family_deleted();
        let deleter = self.cursors.iter().position(deletes);
        self.family_deleted = deleter.is_some();
        self.visible = deleter.map_or(self.cursors.len(), |index| index + 1);
        self.rule = policy.rules.find(family);
        self.gates.clear();
        self.gates.extend(
            policy
                .barriers
                .iter()
                .map(|barrier| Gate { rule: barrier.rules.find(family), kept: 0 }),
        );
        self.active.clear();
        Ok(())
    }

    /// Takes up the lowest column that is left in the family.
    fn enter_column(&mut self) -> bool {
        let cursors = &mut self.cursors[..self.visible];
        let (mut lowest, mut rival_head) = (None::<&Cursor>, u64::MAX);
        self.active.clear();
        for (index, cursor) in
            cursors.iter().enumerate().filter(|(_, cursor)| cursor.place == Place::InFamily)
        {
            if let Some(other) = lowest {
                rival_head = rival_head.min(cursor.head.max(other.head));
                match cursor
                    .head
                    .cmp(&other.head)
                    .then_with(|| compare(cursor.qualifier(), other.qualifier()))
                {
                    std::cmp::Ordering::Less => self.active.clear(),
                    std::cmp::Ordering::Equal => {}
                    std::cmp::Ordering::Greater => continue,
                }
            }
            lowest = Some(cursor);
            self.active.push(index as u32);
        }
        self.rival_head = if self.active.len() == 1 { rival_head } else { 0 };
        let (mut count, mut deleted) = (0, false);
        for &index in &self.active {
            let cursor = &mut cursors[index as usize];
            (cursor.place, cursor.deleted_down_to) = (Place::InColumn, None);
            count += usize::from(!deleted);
            deleted |= cursor.position.column_deleted();
        }
        self.active.truncate(count);
        self.open_column(deleted);
        count > 0
    }

    #[inline(always)]
    fn open_column(&mut self, deleted: bool) {
        (self.column_deleted, self.kept, self.returned) = (deleted, 0, None);
        self.gates.iter_mut().for_each(|gate| gate.kept = 0);
        self.leader = match self.active[..] {
            [index] if self.gates.is_empty() => Some((index as usize, Timestamp::ZERO)),
            _ => None,
        };
        if self.keep_deletes && (deleted || self.family_deleted) {
            self.bare_qualifier = SmallVec::from_slice(self.qualifier());
        }
    }

    /// Moves to the column's next kept cell, or its next delete of versions if those are kept.
    #[inline(always)]
    pub fn next_version(&mut self, policy: &Policy<'_>) -> Result<bool> {
        if let Some(index) = self.returned.take() {
            self.cursors[index].advance()?;
        }
        if let Some((index, down_to)) = self.leader {
            let cursor = &self.cursors[index];
            let timestamp = cursor.position.timestamp();
            if cursor.place != Place::InColumn {
                if self.active.len() == 1 {
                    return Ok(false);
                }
            } else if cursor.position.is_cell()
                && timestamp >= down_to
                && self.admit(policy, timestamp)
            {
                self.returned = Some(index);
                return Ok(true);
            }
        }
        self.next_contested(policy)
    }

    /// Applies today's rule to a cell that has outlived all deletes and barriers.
    #[inline(always)]
    fn admit(&mut self, policy: &Policy<'_>, timestamp: Timestamp) -> bool {
        let is_kept = policy.rules.at(self.rule).keeps(self.kept, timestamp, policy.at);
        self.kept = self.kept.saturating_add(is_kept.into());
        is_kept
    }

    fn next_contested(&mut self, policy: &Policy<'_>) -> Result<bool> {
        self.leader = None;
        while let Some(index) = self.newest_entry() {
            let cursor = &mut self.cursors[index];
            let timestamp = cursor.position.timestamp();
            let passed = match cursor.position.kind() {
                tag::NOTHING => index,
                tag::DELETE_VERSIONS => {
                    let oldest = cursor.position.deleted_down_to();
                    cursor.deleted_down_to =
                        Some(cursor.deleted_down_to.map_or(oldest, |other| other.min(oldest)));
                    if self.keep_deletes && !self.column_deleted() {
                        self.returned = Some(index);
                        return Ok(true);
                    }
                    index
                }
                _ => match self.settle(policy, timestamp)? {
                    Some(survivor) if self.admit(policy, timestamp) => {
                        self.returned = Some(survivor);
                        self.leader = self.unchallenged(survivor);
                        return Ok(true);
                    }
                    // Whatever removed this cell removes the older ones too.
                    Some(_) if !self.keep_deletes || !self.may_delete_versions() => break,
                    Some(survivor) => survivor,
                    None => continue,
                },
            };
            self.cursors[passed].advance()?;
        }
        Ok(false)
    }

    fn may_delete_versions(&self) -> bool {
        self.active.iter().any(|&index| self.cursors[index as usize].may_delete_versions())
    }

    /// The active cursor with the latest timestamp. At a tie, deletes come before cells.
    #[inline]
    fn newest_entry(&self) -> Option<usize> {
        let indices = self.active.iter().map(|&index| index as usize);
        indices.filter(|&index| self.cursors[index].place == Place::InColumn).max_by_key(|&index| {
            let cursor = &self.cursors[index];
            match cursor.position.kind() {
                tag::NOTHING => (Timestamp::MAX, true),
                _ => (cursor.position.timestamp(), !cursor.position.is_cell()),
            }
        })
    }

    /// Replays the history of the column's version at `timestamp`, oldest delta first. Gives the
    /// cursor whose cell is left, if any, and moves the others on.
    #[inline]
    fn settle(&mut self, policy: &Policy<'_>, timestamp: Timestamp) -> Result<Option<usize>> {
        let mut barriers = policy.barriers.iter().zip(&mut self.gates).peekable();
        let mut survivor = None;
        for index in self.active.iter().rev().map(|&index| Some(index as usize)).chain([None]) {
            let cursor = index.map(|index| &self.cursors[index]);
            let epoch = cursor.map_or(u64::MAX, |cursor| cursor.epoch);
            let mut removed = false;
            while let Some((barrier, gate)) =
                barriers.next_if(|(barrier, _)| barrier.epoch <= epoch)
            {
                if survivor.is_some() && !removed {
                    removed = !barrier.rules.at(gate.rule).keeps(
                        gate.kept,
                        timestamp,
                        Moment::exact(barrier.clock),
                    );
                    gate.kept = gate.kept.saturating_add(u32::from(!removed));
                }
            }
            removed |= cursor
                .and_then(|cursor| cursor.deleted_down_to)
                .is_some_and(|oldest| oldest <= timestamp);
            let writes = cursor.is_some_and(|cursor| {
                cursor.place == Place::InColumn && cursor.position.timestamp() == timestamp
            });
            if (removed || writes)
                && let Some(loser) = std::mem::replace(&mut survivor, index.filter(|_| writes))
            {
                self.cursors[loser].advance()?;
            }
        }
        Ok(survivor)
    }

    /// How far down a cursor's cells need no settling, now that one of them has survived. A delete
    /// that is open and did not reach that one cannot reach older ones.
    #[inline]
    fn unchallenged(&self, index: usize) -> Option<(usize, Timestamp)> {
        let others = self.active.iter().filter(|&&other| other as usize != index);
        let others = others
            .map(|&other| &self.cursors[other as usize])
            .filter(|cursor| cursor.place == Place::InColumn);
        let above = |cursor: &Cursor| {
            Timestamp::from_micros(cursor.position.timestamp().as_micros().saturating_add(1))
        };
        self.gates.is_empty().then(|| (index, others.map(above).max().unwrap_or_default()))
    }

    /// The entry that [`Self::next_version`] moved to, or else the column's bare delete flags.
    #[inline(always)]
    pub fn entry(&self) -> Entry<'_> {
        let entry = match self.returned.map(|index| &self.cursors[index]) {
            Some(cursor) => cursor.position.entry(cursor.record.bytes()),
            None => Entry::new(&self.family, &self.bare_qualifier, Timestamp::ZERO, Body::Nothing),
        };
        let marks = self.keep_deletes && !self.row_deleted;
        let family_deleted = marks && self.family_deleted;
        Entry {
            family_deleted,
            column_deleted: marks && self.column_deleted && !family_deleted,
            ..entry
        }
    }

    /// How many of the column's cells have been returned.
    #[inline]
    pub fn versions(&self) -> u32 {
        self.kept
    }

    /// Goes on from the cell that was just pushed to `builder`, copying as they are the cells after
    /// it that no other delta has a say in. Gives how many; the merge is then at the last.
    #[inline]
    pub fn copy_uncontested(
        &mut self,
        policy: &Policy<'_>,
        builder: &mut Builder,
        limits: CellLimits,
    ) -> u64 {
        let Some((index, down_to)) =
            self.leader.filter(|(index, _)| self.returned == Some(*index) && !self.family_deleted)
        else {
            return 0;
        };
        let (cursor, retention) = (&mut self.cursors[index], policy.rules.at(self.rule));
        let (bytes, start) = (cursor.record.bytes(), cursor.position.offset());
        let end = start.saturating_add(limits.record_bytes.saturating_sub(builder.len()));
        let (mut rest, mut kept, mut count) = (cursor.position.rest(bytes), self.kept, 0);
        let (mut bounds, mut last, mut qualifier) = (Bounds::EMPTY, (start, rest.timestamp), None);
        while count < limits.cells
            && let before @ (offset, _) = (bytes.len() - rest.bytes_left(), rest.timestamp)
            && offset < end
            && let Some(entry) = rest.next().filter(|entry| entry.body.is_cell())
            && !rest.started_family()
        {
            let timestamp = entry.timestamp;
            let (newer, is_unchallenged) = match rest.started_column() {
                true => (0, !entry.column_deleted && abbreviate(entry.qualifier) < self.rival_head),
                false => (kept, timestamp >= down_to),
            };
            if !is_unchallenged
                || u64::from(newer) >= limits.versions
                || !retention.keeps(newer, timestamp, policy.at)
            {
                break;
            }
            if rest.started_column() {
                qualifier = Some(entry.qualifier);
            }
            (last, kept, count) = (before, newer.saturating_add(1), count + 1);
            bounds.times = bounds.times.hull(TimeRange { oldest: timestamp, newest: timestamp });
            bounds.depth = bounds.depth.max(kept);
        }
        if count > 0 {
            let position = &mut cursor.position;
            position.leap(bytes, last.0, last.1, qualifier);
            if let Some(qualifier) = qualifier {
                (cursor.head, cursor.deleted_down_to) = (abbreviate(qualifier), None);
                self.column_deleted = false;
            }
            let place = position.qualifier_place();
            let place = qualifier.map(|_| place.start - start..place.end - start);
            let cells = &bytes[start..position.offset()];
            builder.append(cells, place, position.timestamp(), kept, &bounds);
            self.kept = kept;
        }
        count
    }

    /// Which delta, counted from the newest, the entry that [`Self::next_version`] moved to is from.
    pub fn source(&self) -> Option<usize> {
        self.returned
    }

    /// The cell that [`Self::next_version`] moved to, holding on to its bytes.
    #[inline]
    pub fn cell(&self) -> Option<CellBuf> {
        let cursor = &self.cursors[self.returned?];
        let bytes = cursor.record.bytes();
        Some(CellBuf::locate(&cursor.position.entry(bytes), bytes)?.within(cursor.record.0.clone()))
    }

    /// Merges a whole row into `builder`. `before_entry` may cut it into records as it grows, and
    /// gives the size at which it wants to be called again.
    #[inline]
    pub fn rewrite(
        &mut self,
        deltas: &Deltas,
        policy: &Policy<'_>,
        deletes: Deletes,
        builder: &mut Builder,
        mut before_entry: impl FnMut(&mut Builder) -> Result<usize>,
    ) -> Result<()> {
        self.start(deltas, deletes)?;
        let marks = self.keep_deletes && !self.row_deleted;
        if self.keep_deletes && self.row_deleted {
            builder.delete_row();
        }
        while self.next_column(policy)? {
            let marks_family = self.family_deleted && !builder.is_in(&self.family);
            let mut is_bare =
                marks && (marks_family || self.column_deleted && !self.family_deleted);
            while self.next_version(policy)? || is_bare {
                is_bare = false;
                let record_bytes = before_entry(builder)?;
                builder.push(&self.entry());
                self.copy_uncontested(
                    policy,
                    builder,
                    CellLimits { record_bytes, ..CellLimits::ALL },
                );
            }
        }
        Ok(())
    }
}
