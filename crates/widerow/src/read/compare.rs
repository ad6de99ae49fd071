//! Comparing what two readers of different moments see.

use super::Reader;
use crate::engine::ClockReading;
use crate::{Error, ErrorKind, Filter, Query, Result, Row};

impl Reader<'_> {
    /// The key of the first row in which `other` gets something else for `query`.
    pub fn first_difference(&self, other: &Self, query: Query) -> Result<Option<Vec<u8>>> {
        let (mut ours, mut theirs) = (self.cells(query.clone())?, other.cells(query.clone())?);
        loop {
            match (ours.next().transpose()?, theirs.next().transpose()?) {
                (ours, theirs) if ours != theirs => {
                    let keys = [ours, theirs].into_iter().flatten().map(|(key, _)| key);
                    return Ok(if query.reverse { keys.max() } else { keys.min() });
                }
                (None, _) => return Ok(None),
                _ => {}
            }
        }
    }

    /// Fails if `query` misses a cell only because of a leap of the clock that is in doubt. Cells
    /// written since the leap do not count: their age is right whether or not the leap is.
    #[inline]
    pub fn check_nothing_hidden(
        &self,
        time: ClockReading,
        query: impl FnOnce() -> Query,
    ) -> Result<()> {
        let Some(leap) = time.leap.filter(|_| self.tree.rules.expires()) else { return Ok(()) };
        let query = query().filter(Filter::times(..leap.window().oldest));
        let at = |now| Self { now, ..*self };
        let Some(key) = at(time.trusted).first_difference(&at(time.apparent()), query)? else {
            return Ok(());
        };
        let (key, lead) = (key.escape_ascii(), leap.lead.as_secs());
        let left = leap.end().since(time.trusted).as_secs();
        let message = format!(
            "the system's clock has leapt {lead} s ahead, and only by that has a cell of the row \
             \"{key}\" expired; wait {left} s until the leap is believed, or confirm it with \
             `Database::accept_clock` or `widerow clock --accept`"
        );
        Err(Error::new(ErrorKind::ClockInDoubt, message))
    }

    /// Each cell with its row's key, since two readers may cut a row into different parts.
    fn cells(
        &self,
        query: Query,
    ) -> Result<impl Iterator<Item = Result<(Vec<u8>, impl PartialEq)>>> {
        let copy = |part: Row| {
            Vec::from_iter(part.cells().map(|cell| {
                let place = (cell.family.to_owned(), cell.qualifier.to_vec(), cell.timestamp);
                // As bytes, a float that is not a number equals itself.
                let value = (cell.value.type_name(), cell.value.to_bytes().into_owned());
                Ok((part.key().to_vec(), (place, value)))
            }))
        };
        Ok(self
            .parts(query)?
            .flat_map(move |part| part.map_or_else(|error| vec![Err(error)], copy)))
    }
}
