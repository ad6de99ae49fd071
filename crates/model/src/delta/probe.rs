//! Looking one column up in one record.

use super::Delta;
use crate::CellBuf;
use crate::codec::{abbreviate, compare, equal};
use crate::machine::prefetch;

/// What a delta says of a column's newest cell, as far as that needs no merge.
pub enum Probe {
    /// It has no entry for the column, and perhaps hides it in older deltas.
    Absent {
        /// Whether it does.
        hides_older: bool,
    },
    /// Its newest entry for the column is a cell.
    Cell {
        /// That cell, which no rule has been applied to.
        cell: CellBuf,
        /// Whether the column is hidden in older deltas.
        hides_older: bool,
    },
    /// It spans records, or starts the column with a delete.
    Unclear,
}

impl Delta {
    /// Looks for the newest entry of a column.
    #[inline]
    pub fn probe(&self, family: &[u8], qualifier: &[u8]) -> Probe {
        if self.rest.is_some() {
            return Probe::Unclear;
        }
        let (bytes, mut position) = (self.first.bytes(), self.first.start());
        let (head, mut hides_older, mut is_in_family) =
            (abbreviate(qualifier), self.first.row_deleted(), false);
        if bytes.len() > 512 {
            prefetch(bytes[448..].as_ptr(), bytes.len().min(4 << 10) - 448);
        }
        while position.advance(bytes).is_some() {
            if position.starts_family() {
                if is_in_family {
                    break;
                }
                is_in_family = equal(position.family(bytes), family);
                hides_older |= is_in_family && position.family_deleted();
            }
            if !is_in_family || abbreviate(position.qualifier(bytes)) < head {
                continue;
            }
            match compare(position.qualifier(bytes), qualifier) {
                std::cmp::Ordering::Less => {}
                std::cmp::Ordering::Greater => break,
                std::cmp::Ordering::Equal if position.is_cell() => {
                    hides_older |= position.column_deleted();
                    return Probe::Cell {
                        cell: CellBuf::at(self.first.clone(), position),
                        hides_older,
                    };
                }
                std::cmp::Ordering::Equal => return Probe::Unclear,
            }
        }
        Probe::Absent { hides_older }
    }
}
