//! Looking one column up in one record.

use std::cmp::Ordering;

use widerow_bytes::{abbreviate, compare, equal, prefetch};
use widerow_model::Timestamp;

use crate::{CellBuf, Delta};

/// What a delta says of a column's newest cell, as far as that needs no merge.
pub enum Probe {
    /// It has no entry for the column, and perhaps hides it in older deltas.
    Absent {
        /// Whether it does.
        hides_older: bool,
    },
    /// This is the column's newest cell in any delta. No rule has been applied to it.
    Cell(CellBuf),
    /// The delta spans records, starts the column with a delete, or may be outdated by an older one.
    Unclear(Delta),
}

impl Delta {
    /// Looks for the newest entry of a column. Older deltas have no cell later than `older`.
    #[inline(always)]
    pub fn probe(self, family: &[u8], qualifier: &[u8], older: Timestamp) -> Probe {
        if self.rest.is_some() {
            return Probe::Unclear(self);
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
                    let is_newest = hides_older || entry.column_deleted || entry.timestamp >= older;
                    return match CellBuf::locate(&entry, bytes).filter(|_| is_newest) {
                        Some(cell) => Probe::Cell(cell.within(self.first.0)),
                        None => Probe::Unclear(self),
                    };
                }
            }
        }
        Probe::Absent { hides_older }
    }
}
