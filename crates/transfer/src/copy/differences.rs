//! Finding the cells in which two tables differ, by merging a scan of each.

use std::cmp::Reverse;
use std::fmt;
use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use widerow::{
    AsValue, Cell, Error, KeyRange, Query, Result, Row, Schema, Timestamp, Value, ValueBuf,
};
use widerow_client::Table;

use super::copied::Copied;
use crate::cells::PART_BYTES;
use crate::expiry::Expiry;

/// A cell that expires within this time may be in one table's scan and not in the other's, since
/// their clocks and the times of their reads differ.
const CLOCK_SLACK: Duration = Duration::from_mins(1);

/// The source and the target of a copy.
pub struct TablePair {
    pub source: Table,
    pub target: Table,
    /// The target's schema.
    pub schema: Arc<Schema>,
    pub expiry: Expiry,
    pub spreads_versions: bool,
}

/// A cell that only one table has, with the timestamp that it would have in the target. A cell with
/// different values in the two is reported once for each.
#[derive(Clone, Copy)]
pub struct Difference<'a> {
    pub key: &'a [u8],
    pub cell: Cell<'a>,
    /// Whether the target has it, rather than the source.
    pub is_in_target: bool,
    /// Whether the target's rules remove it within [`CLOCK_SLACK`].
    pub is_expiring: bool,
}

/// A cell of the target.
struct TargetCell {
    /// The part that it came in, for its key.
    part: Row,
    family: String,
    qualifier: Vec<u8>,
    timestamp: Timestamp,
    value: ValueBuf,
    /// How many newer versions it has.
    newer_versions: u32,
}

/// Numbers the versions of each column in a stream of cells.
#[derive(Default)]
struct VersionCounter {
    name: (Vec<u8>, String, Vec<u8>),
    versions: u32,
}

impl VersionCounter {
    /// How many newer versions this cell has.
    fn newer_versions(&mut self, key: &[u8], cell: &Cell<'_>) -> u32 {
        let (last_key, family, qualifier) = &mut self.name;
        if (cell.qualifier, cell.family, key) != (qualifier, family, last_key) {
            key.clone_into(last_key);
            cell.family.clone_into(family);
            cell.qualifier.clone_into(qualifier);
            self.versions = 0;
        }
        self.versions = self.versions.saturating_add(1);
        self.versions - 1
    }
}

impl TargetCell {
    fn cell(&self) -> Cell<'_> {
        let Self { family, qualifier, timestamp, value, .. } = self;
        Cell { family, qualifier, timestamp: *timestamp, value: value.as_value(), label: None }
    }
}

/// The order of cells in a table.
fn sort_key<'a>(key: &'a [u8], cell: &Cell<'a>) -> impl Ord + use<'a> {
    (key, cell.family, cell.qualifier, Reverse(cell.timestamp))
}

impl TablePair {
    /// Reports the differences within `keys`, in order, and counts the cells that the target has or
    /// is to have. With `stops_with_target` it stops at the target's last cell.
    pub fn compare(
        &self,
        keys: &KeyRange,
        stops_with_target: bool,
        rows_read: &AtomicU64,
        mut report: impl FnMut(Difference<'_>) -> Result<()>,
    ) -> Result<Copied> {
        let is_expiring = |cell: Cell<'_>, newer_versions| {
            !self.expiry.keeps(cell.family, newer_versions, cell.timestamp, CLOCK_SLACK)
        };
        let mut report = |key: &[u8], cell: Cell<'_>, newer_versions, is_in_target| {
            let is_expiring = is_expiring(cell, newer_versions);
            report(Difference { key, cell, is_in_target, is_expiring })
        };
        let (mut target, mut tally) = (self.target_cells(keys), Copied::default());
        let (mut column, mut newer) = (VersionCounter::default(), Timestamp::ZERO);
        let mut source = self.source.scan(Query::ranges([keys.clone()])).in_parts(PART_BYTES);
        let mut row_has_cells = false;
        while !(stops_with_target && target.peek().is_none())
            && let Some(part) = source.next().transpose()?
        {
            let key = part.key();
            for original in part.cells() {
                let newer_versions = column.newer_versions(key, &original);
                newer = self.redate(key, original, (newer_versions > 0).then_some(newer))?;
                let (cell, mut is_there) = (Cell { timestamp: newer, ..original }, false);
                let order = |found: &TargetCell| {
                    sort_key(found.part.key(), &found.cell()).cmp(&sort_key(key, &cell))
                };
                let is_due = |found: &Result<TargetCell>| found.iter().all(|it| order(it).is_le());
                while let Some(found) = target.next_if(is_due).transpose()? {
                    is_there =
                        order(&found).is_eq() && self.values_match(found.cell().value, cell.value);
                    if !is_there {
                        report(found.part.key(), found.cell(), found.newer_versions, true)?;
                    }
                }
                if !is_there {
                    report(key, cell, newer_versions, false)?;
                    if is_expiring(cell, newer_versions) {
                        tally.expired_cells += 1;
                        continue;
                    }
                }
                row_has_cells = true;
                tally.cells += 1;
                tally.redated_cells += u64::from(cell.timestamp != original.timestamp);
                tally.untyped_cells +=
                    u64::from(!self.target.keeps_types() && !matches!(cell.value, Value::Bytes(_)));
            }
            tally.rows += u64::from(!part.continues() && std::mem::take(&mut row_has_cells));
            rows_read.fetch_add(u64::from(!part.continues()), Relaxed);
        }
        for found in target {
            let found = found?;
            report(found.part.key(), found.cell(), found.newer_versions, true)?;
        }
        Ok(tally)
    }

    fn target_cells(&self, keys: &KeyRange) -> Peekable<impl Iterator<Item = Result<TargetCell>>> {
        let mut column = VersionCounter::default();
        let cells_of = move |part: Result<Row>| match part {
            Err(error) => vec![Err(error)],
            Ok(part) => Vec::from_iter(part.cells().map(|cell| {
                Ok(TargetCell {
                    part: part.clone(),
                    family: cell.family.into(),
                    qualifier: cell.qualifier.into(),
                    timestamp: cell.timestamp,
                    value: cell.value.into(),
                    newer_versions: column.newer_versions(part.key(), &cell),
                })
            })),
        };
        let scan = self.target.scan(Query::ranges([keys.clone()])).in_parts(PART_BYTES / 8);
        scan.flat_map(cells_of).peekable()
    }

    /// Compares bytes, so that a NaN equals itself, and types where both tables keep them.
    fn values_match(&self, a: Value<'_>, b: Value<'_>) -> bool {
        let has_types = self.source.keeps_types() && self.target.keeps_types();
        a.to_bytes() == b.to_bytes() && (!has_types || a.type_name() == b.type_name())
    }

    /// The timestamp that a cell gets in the target. `newer` is the one that the next newer version
    /// of its column got.
    fn redate(&self, key: &[u8], cell: Cell<'_>, newer: Option<Timestamp>) -> Result<Timestamp> {
        let granularity = self.schema.granularity;
        let floor = granularity.floor(cell.timestamp);
        let Some(newer) = newer.filter(|newer| floor >= *newer) else { return Ok(floor) };
        if self.spreads_versions && newer > Timestamp::ZERO {
            return Ok(newer.saturating_sub(granularity.step()));
        }
        let cell = Difference { key, cell, is_in_target: false, is_expiring: false };
        Err(Error::invalid(format!(
            "the target keeps milliseconds, so {cell} would be merged with a newer version; spread the versions to keep both"
        )))
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cell { family, qualifier, timestamp, .. } = self.cell;
        let (key, qualifier, micros) =
            (self.key.escape_ascii(), qualifier.escape_ascii(), timestamp.as_micros());
        write!(f, "{family}:{qualifier} of the row \"{key}\" at {micros}")
    }
}
