//! One delta's place in a merge.

use std::sync::Arc;

use widerow_bytes::{abbreviate, compare, equal};
use widerow_model::{Result, Timestamp};

use crate::{Delta, Fragments, Position, Record};

/// Where a cursor's entry lies, seen from the column that the merge is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    InColumn,
    InFamily,
    Beyond,
    End,
}

/// Walks the entries of a delta, across its records.
pub(super) struct Cursor {
    /// The record in hand, and its number.
    pub record: Record,
    number: u32,
    pub position: Position,
    pub place: Place,
    /// The start of the qualifier, as a number that sorts like it.
    pub head: u64,
    /// Set while in a column: how far down the deletes of versions passed so far reach.
    pub deleted_down_to: Option<Timestamp>,
    rest: Option<Arc<dyn Fragments>>,
    pub epoch: u64,
}

impl Cursor {
    /// Before the first entry.
    #[inline]
    pub fn new(delta: &Delta) -> Self {
        let Delta { first: record, rest, epoch } = delta.clone();
        let (position, place) = (record.start(), Place::Beyond);
        Self { record, number: 0, position, place, head: 0, deleted_down_to: None, rest, epoch }
    }

    #[inline(always)]
    pub fn family(&self) -> &[u8] {
        self.position.family(self.record.bytes())
    }

    #[inline(always)]
    pub fn qualifier(&self) -> &[u8] {
        self.position.qualifier(self.record.bytes())
    }

    pub fn may_delete_versions(&self) -> bool {
        self.rest.is_some() || self.record.bounds().deletes_versions
    }

    /// Moves to the next entry.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if self.step() { Ok(()) } else { self.load(self.number + 1) }
    }

    /// Moves to the next entry of the record in hand, if it has one.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let moved = self.position.advance(self.record.bytes()).is_some();
        if moved {
            self.note_names();
        }
        moved
    }

    #[inline(always)]
    fn note_names(&mut self) {
        if self.position.starts_column() {
            self.head = abbreviate(self.qualifier());
            if self.position.starts_family() {
                self.place = Place::Beyond;
            } else if self.place == Place::InColumn {
                self.place = Place::InFamily;
            }
        }
    }

    /// Moves to the first entry of the first record numbered `from` or higher.
    #[inline]
    fn load(&mut self, mut from: u32) -> Result<()> {
        while let Some(rest) = &self.rest
            && let Some((number, record)) = rest.fetch(from)?
        {
            let (bytes, mut position) = (record.bytes(), record.start());
            if position.advance(bytes).is_some() {
                let same_family = equal(position.family(bytes), self.family());
                position.carry_on(
                    same_family,
                    same_family && equal(position.qualifier(bytes), self.qualifier()),
                );
                (self.record, self.number, self.position) = (record, number, position);
                self.note_names();
                return Ok(());
            }
            from = number + 1;
        }
        self.place = Place::End;
        Ok(())
    }

    /// Moves past the column that the merge is at, if the cursor is in it.
    #[inline(always)]
    pub fn leave_column(&mut self) -> Result<()> {
        while self.place == Place::InColumn {
            if !self.step() {
                self.load(self.locate_beyond_column(self.number + 1)?)?;
            } else if self.place == Place::InColumn {
                self.pass_versions()?;
            }
        }
        Ok(())
    }

    /// Moves to the column's last entry in the record in hand, or on to a later record.
    fn pass_versions(&mut self) -> Result<()> {
        /// Beyond this many, it pays to ask whether the column goes on in later records.
        const FEW: usize = 8;
        if self.pass_within_record(FEW) {
            return Ok(());
        }
        match self.locate_beyond_column(self.number)? {
            later if later > self.number => self.load(later)?,
            _ => _ = self.pass_within_record(usize::MAX),
        }
        Ok(())
    }

    /// False if the column has more than `most` entries left in the record in hand.
    #[inline(always)]
    fn pass_within_record(&mut self, most: usize) -> bool {
        let bytes = self.record.bytes();
        let (mut rest, mut last) = (self.position.rest(bytes), None);
        let is_done = (0..most).any(|_| {
            let before = (bytes.len() - rest.bytes_left(), rest.timestamp);
            let ends = rest.next().is_none() || rest.started_column() || rest.started_family();
            last = if ends { last } else { Some(before) };
            ends
        });
        last.inspect(|&(offset, timestamp)| self.position.leap(bytes, offset, timestamp, None));
        is_done
    }

    /// A record from `from` on such that those before it hold no later column.
    fn locate_beyond_column(&self, from: u32) -> Result<u32> {
        let Some(rest) = &self.rest else { return Ok(from) };
        rest.locate(from, self.family(), &[self.qualifier(), &[0]].concat())
    }

    /// Moves to the first entry of `family` or a later one.
    #[inline]
    pub fn enter_family(&mut self, family: &[u8]) -> Result<()> {
        let mut jumped = false;
        while self.place != Place::End {
            let order = compare(self.family(), family);
            if order.is_ge() {
                self.place = if order.is_eq() { Place::InFamily } else { Place::Beyond };
                break;
            }
            if std::mem::replace(&mut jumped, true) || !self.jump(family, &[])? {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Moves to `qualifier` or a later one, or out of `family`, which the merge is in.
    #[inline]
    pub fn seek(&mut self, family: &[u8], qualifier: &[u8]) -> Result<()> {
        if self.place == Place::InColumn {
            self.place = Place::InFamily;
        }
        let (head, mut jumped) = (abbreviate(qualifier), false);
        while self.place == Place::InFamily
            && (self.head < head
                || self.head == head && compare(self.qualifier(), qualifier).is_lt())
        {
            if std::mem::replace(&mut jumped, true) || !self.jump(family, qualifier)? {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Passes over the records that hold only earlier columns. False if there are none.
    #[inline]
    fn jump(&mut self, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        let Some(rest) = &self.rest else { return Ok(false) };
        let number = rest.locate(self.number, family, qualifier)?;
        let moves = number > self.number;
        if moves {
            self.load(number)?;
        }
        Ok(moves)
    }
}
