//! A merge's cursor over the entries of one delta.

use std::sync::Arc;

use widerow_bytes::{abbreviate, compare, equal};
use widerow_model::{Result, Timestamp};

use crate::delta::{Delta, Fragments};
use crate::position::Position;
use crate::record::Record;

/// Where a cursor's entry lies, relative to the merge's current column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    InColumn,
    /// In the current family, at a column that the merge has not entered.
    InFamily,
    LaterFamily,
    /// The delta has no more entries.
    End,
}

/// Reads a delta's entries in order, fetching its records as they are needed.
pub(super) struct Cursor {
    /// The current record.
    pub record: Record,
    /// Its number within the delta.
    record_number: u32,
    pub position: Position,
    pub location: Location,
    /// The entry's qualifier, [abbreviated](abbreviate).
    pub abbreviation: u64,
    /// The oldest timestamp that the deletes of versions passed in this column reach.
    pub deleted_down_to: Option<Timestamp>,
    rest: Option<Arc<dyn Fragments>>,
    pub epoch: u64,
}

impl Cursor {
    /// A cursor before the delta's first entry.
    #[inline]
    pub fn new(delta: &Delta) -> Self {
        let (record, rest, epoch) = (delta.first.to_plain(), delta.rest.clone(), delta.epoch);
        let (position, location) = (Position::start(&record), Location::LaterFamily);
        Self {
            record,
            record_number: 0,
            position,
            location,
            abbreviation: 0,
            deleted_down_to: None,
            rest,
            epoch,
        }
    }

    #[inline]
    pub fn family(&self) -> &[u8] {
        self.position.family(self.record.bytes())
    }

    #[inline]
    pub fn qualifier(&self) -> &[u8] {
        self.position.qualifier(self.record.bytes())
    }

    /// False only if the delta is known to have no delete of versions.
    pub fn may_delete_versions(&self) -> bool {
        self.rest.is_some() || self.record.bounds().deletes_versions
    }

    /// Moves to the next entry.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if self.advance_in_record() { Ok(()) } else { self.load_record(self.record_number + 1) }
    }

    /// Moves to the current record's next entry. False if it has none.
    #[inline(always)]
    fn advance_in_record(&mut self) -> bool {
        let moved = self.position.advance(self.record.bytes()).is_some();
        if moved {
            self.update_location();
        }
        moved
    }

    /// Updates `location` and `abbreviation` after a move.
    #[inline]
    fn update_location(&mut self) {
        if self.position.starts_column() {
            self.abbreviation = abbreviate(self.qualifier());
            if self.position.starts_family() {
                self.location = Location::LaterFamily;
            } else if self.location == Location::InColumn {
                self.location = Location::InFamily;
            }
        }
    }

    /// Moves to the first entry of the first record numbered `from` or higher.
    #[inline]
    fn load_record(&mut self, mut from: u32) -> Result<()> {
        while let Some(rest) = &self.rest
            && let Some((record_number, record)) = rest.fetch(from)?
        {
            let (bytes, mut position) = (record.bytes(), Position::start(&record));
            if position.advance(bytes).is_some() {
                let same_family = equal(position.family(bytes), self.family());
                position.continue_names(
                    same_family,
                    same_family && equal(position.qualifier(bytes), self.qualifier()),
                );
                (self.record, self.record_number, self.position) =
                    (record, record_number, position);
                self.update_location();
                return Ok(());
            }
            from = record_number + 1;
        }
        self.location = Location::End;
        Ok(())
    }

    /// Moves past the merge's current column, if the cursor is in it.
    #[inline(always)]
    pub fn leave_column(&mut self) -> Result<()> {
        while self.location == Location::InColumn {
            if !self.advance_in_record() {
                self.load_record(self.locate_next_column(self.record_number + 1)?)?;
            } else if self.location == Location::InColumn {
                self.skip_versions()?;
            }
        }
        Ok(())
    }

    /// Moves to the column's last entry in the current record, or to a later record.
    fn skip_versions(&mut self) -> Result<()> {
        /// After this many versions, it pays to check whether whole records can be skipped.
        const FEW: usize = 8;
        if self.skip_versions_in_record(FEW) {
            return Ok(());
        }
        match self.locate_next_column(self.record_number)? {
            later if later > self.record_number => self.load_record(later)?,
            _ => _ = self.skip_versions_in_record(usize::MAX),
        }
        Ok(())
    }

    /// Moves towards the column's last entry in the current record, reading at most `max_entries`.
    /// Returns whether it found the column's end.
    #[inline(always)]
    fn skip_versions_in_record(&mut self, max_entries: usize) -> bool {
        let bytes = self.record.bytes();
        let (mut rest, mut last) = (self.position.rest(bytes), None);
        let column_ended = (0..max_entries).any(|_| {
            let before = (bytes.len() - rest.bytes_left(), rest.timestamp);
            let ends = rest.next().is_none() || rest.started_column() || rest.started_family();
            last = if ends { last } else { Some(before) };
            ends
        });
        if let Some((offset, timestamp)) = last {
            self.position.jump_to(bytes, offset, timestamp, None);
        }
        column_ended
    }

    /// The first record, numbered `from` or higher, that may hold a later column.
    fn locate_next_column(&self, from: u32) -> Result<u32> {
        let Some(rest) = &self.rest else { return Ok(from) };
        rest.locate(from, self.family(), &[self.qualifier(), &[0]].concat())
    }

    /// Moves to the first entry of `family` or a later one.
    #[inline]
    pub fn enter_family(&mut self, family: &[u8]) -> Result<()> {
        let mut has_skipped = false;
        while self.location != Location::End {
            let order = compare(self.family(), family);
            if order.is_ge() {
                self.location =
                    if order.is_eq() { Location::InFamily } else { Location::LaterFamily };
                break;
            }
            if std::mem::replace(&mut has_skipped, true) || !self.skip_records(family, &[])? {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Moves to the first entry at or after `qualifier`, or past `family`, which must be the
    /// merge's current family.
    #[inline]
    pub fn seek(&mut self, family: &[u8], qualifier: &[u8]) -> Result<()> {
        if self.location == Location::InColumn {
            self.location = Location::InFamily;
        }
        let (abbreviation, mut has_skipped) = (abbreviate(qualifier), false);
        while self.location == Location::InFamily
            && (self.abbreviation < abbreviation
                || self.abbreviation == abbreviation
                    && compare(self.qualifier(), qualifier).is_lt())
        {
            if std::mem::replace(&mut has_skipped, true) || !self.skip_records(family, qualifier)? {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Skips the records that hold only earlier columns. False if there are none to skip.
    #[inline]
    fn skip_records(&mut self, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        let Some(rest) = &self.rest else { return Ok(false) };
        let record_number = rest.locate(self.record_number, family, qualifier)?;
        let moves = record_number > self.record_number;
        if moves {
            self.load_record(record_number)?;
        }
        Ok(moves)
    }
}
