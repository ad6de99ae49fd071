//! Writes a merge's output to a [`Builder`], copying encoded cells in bulk where it can.

use widerow_bytes::abbreviate;
use widerow_model::retention::Policy;
use widerow_model::{Bounds, Result, TimeRange};

use super::{Deletes, Merge};
use crate::builder::Builder;
use crate::delta::Deltas;

/// Where [`Merge::copy_uncontested`] must stop.
#[derive(Clone, Copy, Debug)]
pub struct CellLimits {
    /// The most cells to copy.
    pub cells: u64,
    /// The most cells that any column may have.
    pub versions: u64,
    /// Copying stops once the record being built reaches this size.
    pub record_bytes: usize,
}

impl CellLimits {
    /// No limit.
    pub const ALL: Self = Self { cells: u64::MAX, versions: u64::MAX, record_bytes: usize::MAX };
}

impl Merge {
    /// Merges a whole row into `builder`.
    ///
    /// `before_entry` is called before an entry is pushed, and may finish the record to split a
    /// long row. It returns the record size up to which cells may be copied without calling it
    /// again.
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
        let writes_deletes = self.keep_deletes && !self.row_deleted;
        if self.keep_deletes && self.row_deleted {
            builder.delete_row();
        }
        while self.next_column(policy)? {
            let starts_deleted_family = self.family_deleted && !builder.is_in_family(&self.family);
            // The delete of a family or column needs an entry to carry it, even if no cell is left.
            let mut needs_marker = writes_deletes
                && (starts_deleted_family || self.column_deleted && !self.family_deleted);
            while self.next_version(policy)? || needs_marker {
                needs_marker = false;
                let record_bytes = before_entry(builder)?;
                builder.push(&self.entry());
                let limits = CellLimits { record_bytes, ..CellLimits::ALL };
                self.copy_uncontested(policy, builder, limits);
            }
        }
        Ok(())
    }

    /// Copies, still encoded, the uncontested cells that follow the current one, which must just
    /// have been pushed to `builder`. Returns how many it copied, and leaves the merge at the last.
    #[inline]
    pub fn copy_uncontested(
        &mut self,
        policy: &Policy<'_>,
        builder: &mut Builder,
        limits: CellLimits,
    ) -> u64 {
        let Some((index, down_to)) = self
            .uncontested
            .filter(|(index, _)| self.current == Some(*index) && !self.family_deleted)
        else {
            return 0;
        };
        let (cursor, retention) = (&mut self.cursors[index], policy.rules.at(self.rule));
        let (bytes, start) = (cursor.record.bytes(), cursor.position.offset());
        let end = start.saturating_add(limits.record_bytes.saturating_sub(builder.len()));
        let (mut rest, mut kept, mut count) = (cursor.position.rest(bytes), self.kept, 0);
        // For the last cell accepted: its offset with the timestamp before it, and its qualifier
        // if that is not the current column's.
        let (mut last, mut qualifier) = ((start, rest.timestamp), None);
        let mut bounds = Bounds::EMPTY;
        while count < limits.cells
            && let before @ (offset, _) = (bytes.len() - rest.bytes_left(), rest.timestamp)
            && offset < end
            && let Some(entry) = rest.next().filter(|entry| entry.body.is_cell())
            && !rest.started_family()
        {
            let timestamp = entry.timestamp;
            let (newer, is_uncontested) = match rest.started_column() {
                true => {
                    (0, !entry.column_deleted && abbreviate(entry.qualifier) < self.others_start)
                }
                false => (kept, timestamp >= down_to),
            };
            if !is_uncontested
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
            position.jump_to(bytes, last.0, last.1, qualifier);
            if let Some(qualifier) = qualifier {
                (cursor.abbreviation, cursor.deleted_down_to) = (abbreviate(qualifier), None);
                self.column_deleted = false;
            }
            let range = position.qualifier_range();
            let range = qualifier.map(|_| range.start - start..range.end - start);
            let cells = &bytes[start..position.offset()];
            builder.append_encoded(cells, range, position.timestamp(), kept, &bounds);
            self.kept = kept;
        }
        count
    }
}
