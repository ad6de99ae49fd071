//! Looks up a column's newest cell in one delta, without a merge.

use std::cmp::Ordering;

use widerow_bytes::{abbreviate, compare, equal, prefetch};
use widerow_model::Timestamp;

use crate::cell_buf::Located;
use crate::shaped::ShapedRecord;
use crate::{CellBuf, Delta, Encoding};

/// The result of [`Delta::probe`].
pub enum Probe {
    /// The delta has no entry for the column.
    Absent {
        /// Whether it deletes the row or the family, so that older deltas need not be read.
        hides_older: bool,
    },
    /// The column's newest cell in this and all older deltas. No rule has been applied to it.
    Cell(CellBuf),
    /// A merge is needed: the delta has several records or starts the column with a delete, or an
    /// older delta may have a later cell.
    NeedsMerge(Delta),
}

impl Delta {
    /// Looks for a column's newest entry. `older` bounds the timestamps of cells in older deltas.
    #[inline(always)]
    pub fn probe(self, family: &[u8], qualifier: &[u8], older: Timestamp) -> Probe {
        if self.rest.is_some() {
            return Probe::NeedsMerge(self);
        }
        let record = match self.first.encoding() {
            Encoding::Plain(record) => record,
            Encoding::Shaped(record) => {
                return probe_shaped(record, family, qualifier, older)
                    .unwrap_or(Probe::NeedsMerge(self));
            }
        };
        let (bytes, mut entries) = (record.bytes(), record.entries());
        let (abbreviation, mut hides_older, mut is_in_family) =
            (abbreviate(qualifier), record.row_deleted(), false);
        // `Record::prefetch` covers only the first 512 bytes.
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
            if !is_in_family || abbreviate(entry.qualifier) < abbreviation {
                continue;
            }
            match compare(entry.qualifier, qualifier) {
                Ordering::Less => {}
                Ordering::Greater => break,
                Ordering::Equal => {
                    let is_newest = hides_older || entry.column_deleted || entry.timestamp >= older;
                    return match Located::new(&entry, bytes).filter(|_| is_newest) {
                        Some(cell) => Probe::Cell(cell.into_cell(self.first.into_bytes())),
                        None => Probe::NeedsMerge(self),
                    };
                }
            }
        }
        Probe::Absent { hides_older }
    }
}

/// `None` if a merge is needed. The value is copied, so that the cell does not keep a codebook alive.
fn probe_shaped(
    record: ShapedRecord<'_>,
    family: &[u8],
    qualifier: &[u8],
    older: Timestamp,
) -> Option<Probe> {
    let (entry, family_deleted) = record.find(family, qualifier);
    let hides_older = family_deleted || record.header.row_deleted();
    let Some(entry) = entry else { return Some(Probe::Absent { hides_older }) };
    let is_newest = hides_older || entry.column_deleted || entry.timestamp >= older;
    CellBuf::new(entry.timestamp, entry.body.value().filter(|_| is_newest)?).map(Probe::Cell)
}
