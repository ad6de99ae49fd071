//! Reading two tables side by side.

use std::cmp::Reverse;
use std::fmt;
use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use widerow::{
    AsValue, Cell, Error, KeyRange, Query, Result, Row, Schema, Timestamp, Value, ValueBuf,
};
use widerow_client::{Database, Table};

use super::Copied;
use crate::{Expiry, PART_BYTES};

/// Two machines' clocks, and two reads, may be this far apart.
const CLOCK_SLACK: Duration = Duration::from_mins(1);

pub struct Pair {
    source: Table,
    pub target: Table,
    /// The target's.
    pub schema: Arc<Schema>,
    expiry: Expiry,
    spreads_versions: bool,
}

/// A cell that only one table has, as it would be in the target. One whose values differ comes twice.
#[derive(Clone, Copy)]
pub struct Difference<'a> {
    pub key: &'a [u8],
    pub cell: Cell<'a>,
    /// Whether it is the target that has it.
    pub is_surplus: bool,
    pub is_expiring: bool,
}

/// A cell of the target.
struct Held {
    /// The part that it came in, for its key.
    part: Row,
    family: String,
    qualifier: Vec<u8>,
    timestamp: Timestamp,
    value: ValueBuf,
    position: u32,
}

/// Follows a stream of cells from one version of a column to the next.
#[derive(Default)]
struct Column {
    name: (Vec<u8>, String, Vec<u8>),
    versions: u32,
}

impl Column {
    /// How many newer versions this cell has.
    fn position(&mut self, key: &[u8], cell: &Cell<'_>) -> u32 {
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

impl Held {
    fn cell(&self) -> Cell<'_> {
        let Self { family, qualifier, timestamp, value, .. } = self;
        Cell { family, qualifier, timestamp: *timestamp, value: value.as_value(), label: None }
    }
}

/// Sorts as a table does.
fn place<'a>(key: &'a [u8], cell: &Cell<'a>) -> impl Ord + use<'a> {
    (key, cell.family, cell.qualifier, Reverse(cell.timestamp))
}

impl Pair {
    pub fn new(
        source: Table,
        to: &Database,
        target: Table,
        spreads_versions: bool,
    ) -> Result<Self> {
        let schema = target.schema()?;
        Ok(Self { source, target, expiry: Expiry::new(to, &schema), schema, spreads_versions })
    }

    /// Reports the differences within `keys`, in order. With `only_target` it stops at the target's last cell.
    pub fn compare(
        &self,
        keys: &KeyRange,
        only_target: bool,
        rows_read: &AtomicU64,
        mut report: impl FnMut(Difference<'_>) -> Result<()>,
    ) -> Result<Copied> {
        let is_expiring = |cell: Cell<'_>, position| {
            !self.expiry.keeps(cell.family, position, cell.timestamp, CLOCK_SLACK)
        };
        let mut report = |key: &[u8], cell: Cell<'_>, position, is_surplus| {
            let is_expiring = is_expiring(cell, position);
            report(Difference { key, cell, is_surplus, is_expiring })
        };
        let (mut target, mut tally) = (self.target_cells(keys), Copied::default());
        let (mut column, mut newer) = (Column::default(), Timestamp::ZERO);
        let mut source = self.source.scan(Query::ranges([keys.clone()])).in_parts(PART_BYTES);
        let mut row_has_cells = false;
        while !(only_target && target.peek().is_none())
            && let Some(part) = source.next().transpose()?
        {
            let key = part.key();
            for original in part.cells() {
                let position = column.position(key, &original);
                newer = self.redate(key, original, (position > 0).then_some(newer))?;
                let (cell, mut is_there) = (Cell { timestamp: newer, ..original }, false);
                let is_due = |held: &Result<Held>| {
                    held.iter().all(|it| place(it.part.key(), &it.cell()) <= place(key, &cell))
                };
                while let Some(held) = target.next_if(is_due).transpose()? {
                    is_there = place(held.part.key(), &held.cell()) == place(key, &cell)
                        && self.agree(held.cell().value, cell.value);
                    if !is_there {
                        report(held.part.key(), held.cell(), held.position, true)?;
                    }
                }
                if !is_there {
                    report(key, cell, position, false)?;
                    if is_expiring(cell, position) {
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
        for held in target {
            let held = held?;
            report(held.part.key(), held.cell(), held.position, true)?;
        }
        Ok(tally)
    }

    fn target_cells(&self, keys: &KeyRange) -> Peekable<impl Iterator<Item = Result<Held>>> {
        let mut column = Column::default();
        let cells_of = move |part: Result<Row>| match part {
            Err(error) => vec![Err(error)],
            Ok(part) => Vec::from_iter(part.cells().map(|cell| {
                Ok(Held {
                    part: part.clone(),
                    family: cell.family.into(),
                    qualifier: cell.qualifier.into(),
                    timestamp: cell.timestamp,
                    value: cell.value.into(),
                    position: column.position(part.key(), &cell),
                })
            })),
        };
        self.target
            .scan(Query::ranges([keys.clone()]))
            .in_parts(PART_BYTES / 8)
            .flat_map(cells_of)
            .peekable()
    }

    /// By bytes, so that a NaN equals itself.
    fn agree(&self, a: Value<'_>, b: Value<'_>) -> bool {
        let has_types = self.source.keeps_types() && self.target.keeps_types();
        a.to_bytes() == b.to_bytes() && (!has_types || a.type_name() == b.type_name())
    }

    /// The cell's timestamp in the target, where its column's next newer version has `newer`.
    fn redate(&self, key: &[u8], cell: Cell<'_>, newer: Option<Timestamp>) -> Result<Timestamp> {
        let granularity = self.schema.granularity;
        match (granularity.floor(cell.timestamp), newer) {
            (floor, Some(newer))
                if floor >= newer && self.spreads_versions && newer > Timestamp::ZERO =>
            {
                Ok(newer.saturating_sub(granularity.step()))
            }
            (floor, Some(newer)) if floor >= newer => {
                let place = Difference { key, cell, is_surplus: false, is_expiring: false };
                Err(Error::invalid(format!(
                    "the target keeps milliseconds, so {place} would be merged with a newer version; spread the versions to keep both"
                )))
            }
            (floor, _) => Ok(floor),
        }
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
