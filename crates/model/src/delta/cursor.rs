//! One delta's place in a merge.

use super::record::tag;
use super::{Delta, Position, Record};
use crate::codec::{compare, equal};
use crate::{CellBuf, Result, Timestamp};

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
    pub delta: Delta,
    /// The record in hand and its number, once the first is left behind.
    later: Option<(u32, Record)>,
    pub position: Position,
    pub place: Place,
    /// Set while in a column: how far down the deletes of versions passed so far reach.
    pub deleted_down_to: Option<Timestamp>,
}

impl Cursor {
    #[inline]
    pub fn new(delta: Delta) -> Self {
        let position = Position::default();
        Self { delta, later: None, position, place: Place::End, deleted_down_to: None }
    }

    /// Moves to the first entry.
    #[inline]
    pub fn rewind(&mut self) -> Result<()> {
        self.later = None;
        self.position = self.delta.first.start();
        self.place = Place::Beyond;
        self.advance(&[], &[])
    }

    #[inline]
    fn record(&self) -> &Record {
        self.later.as_ref().map_or(&self.delta.first, |(_, record)| record)
    }

    fn number(&self) -> u32 {
        self.later.as_ref().map_or(0, |(number, _)| *number)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.record().bytes()
    }

    #[inline]
    pub fn family(&self) -> &[u8] {
        self.position.family(self.bytes())
    }

    #[inline]
    pub fn qualifier(&self) -> &[u8] {
        self.position.qualifier(self.bytes())
    }

    #[inline]
    pub fn at_cell(&self) -> bool {
        self.position.kind() < tag::DELETE_VERSIONS
    }

    pub fn cell(&self) -> CellBuf {
        CellBuf::new(self.record().clone(), self.position.clone())
    }

    /// Moves to the next entry. The merge is at the column `family`, `qualifier`.
    #[inline(always)]
    pub fn advance(&mut self, family: &[u8], qualifier: &[u8]) -> Result<()> {
        if !self.step() {
            return self.load(self.number() + 1, family, qualifier);
        }
        Ok(())
    }

    /// Moves to the next entry of the record in hand, if it has one.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let record = self.later.as_ref().map_or(&self.delta.first, |(_, record)| record);
        if self.position.advance(record.bytes()).is_none() {
            return false;
        }
        if self.position.starts_family() {
            self.place = Place::Beyond;
        } else if self.position.starts_column() && self.place == Place::InColumn {
            self.place = Place::InFamily;
        }
        true
    }

    /// Moves to the first entry of the first record numbered `from` or higher.
    fn load(&mut self, mut from: u32, family: &[u8], qualifier: &[u8]) -> Result<()> {
        let was = std::mem::replace(&mut self.place, Place::End);
        while let Some(rest) = &self.delta.rest
            && let Some((number, record)) = rest.fetch(from)?
        {
            self.position = record.start();
            self.later = Some((number, record));
            if self.step() {
                // A record repeats the names that it starts with, so they must be compared.
                self.place = match was {
                    Place::Beyond => Place::Beyond,
                    _ if !equal(self.family(), family) => Place::Beyond,
                    Place::InColumn if equal(self.qualifier(), qualifier) => Place::InColumn,
                    _ => Place::InFamily,
                };
                break;
            }
            from = number + 1;
        }
        Ok(())
    }

    /// Moves past the column `family`, `qualifier`, if the cursor is in it.
    #[inline]
    pub fn leave_column(&mut self, family: &[u8], qualifier: &[u8]) -> Result<()> {
        while self.place == Place::InColumn {
            if self.step() {
                continue;
            }
            let mut next = self.number() + 1;
            if let Some(rest) = &self.delta.rest {
                next = rest.locate(next, family, &[qualifier, &[0]].concat())?;
            }
            self.load(next, family, qualifier)?;
        }
        Ok(())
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
            self.place = Place::Beyond;
            if std::mem::replace(&mut jumped, true) || !self.jump(family, &[])? {
                self.advance(family, &[])?;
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
        let mut jumped = false;
        while self.place == Place::InFamily && compare(self.qualifier(), qualifier).is_lt() {
            if std::mem::replace(&mut jumped, true) || !self.jump(family, qualifier)? {
                self.advance(family, qualifier)?;
            }
        }
        Ok(())
    }

    /// Passes over the records that hold only earlier columns. False if there are none.
    #[inline]
    fn jump(&mut self, family: &[u8], qualifier: &[u8]) -> Result<bool> {
        let Some(rest) = &self.delta.rest else { return Ok(false) };
        let number = rest.locate(self.number(), family, qualifier)?;
        let moves = number > self.number();
        if moves {
            self.load(number, family, qualifier)?;
        }
        Ok(moves)
    }
}
