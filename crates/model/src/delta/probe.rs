//! Looking one column up in one record.

use std::cmp::Ordering;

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
        let (bytes, mut entries) = (self.first.bytes(), self.first.entries());
        let (head, mut hides_older, mut is_in_family) =
            (abbreviate(qualifier), self.first.row_deleted(), false);
        if bytes.len() > 512 {
            prefetch(bytes[448..].as_ptr(), bytes.len().min(4 << 10) - 448);
        }
        while let Some(entry) = entries.next() {
            if entries.started_family() {
                if is_in_family {
                    break;
                }
                is_in_family = equal(entry.family, family);
                hides_older |= is_in_family && entry.family_deleted;
            }
            if !is_in_family || abbreviate(entry.qualifier) < head {
                continue;
            }
            match compare(entry.qualifier, qualifier) {
                Ordering::Less => {}
                Ordering::Greater => break,
                Ordering::Equal => {
                    hides_older |= entry.column_deleted;
                    let cell = self.first.keep(&entry);
                    return cell.map_or(Probe::Unclear, |cell| Probe::Cell { cell, hides_older });
                }
            }
        }
        Probe::Absent { hides_older }
    }
}
