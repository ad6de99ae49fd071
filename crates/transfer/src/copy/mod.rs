//! Copying a table from one database to another.
//!
//! Each pass reads both tables side by side, a range of keys to a thread, and acts on where they
//! differ. So the target itself is the record of how far a copy has come.

mod differences;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;

use widerow::{
    Durability, Error, ErrorKind, KeyRange, Mutation, Operation, Result, Schema, TimeRange,
};
use widerow_client::{Database, Table};

use self::differences::{Difference, Pair};
use crate::{PART_BYTES, PART_CELLS};

const RANGE_BYTES: u64 = 4 << 20;

/// How a table is copied: its schema, and every version with its timestamp.
///
/// A copy that was cut short goes on when it is run again, and writes only what is missing. It ends
/// by reading both tables once more, and fails unless they agree.
#[derive(Debug)]
pub struct Copy {
    /// Whether cells of the target that the source lacks are deleted. Otherwise they stop the copy
    /// before it has written a cell.
    pub overwrite: bool,
    /// Where the target keeps milliseconds and two versions share one: whether the older moves to an
    /// earlier millisecond. Otherwise it stops the copy.
    pub spread_versions: bool,
    /// How many ranges of keys are worked on at once. The default is 4.
    pub threads: usize,
    /// The source's rows that the pass in hand has read, for another thread to show.
    pub rows_read: AtomicU64,
    /// Whether that pass is the last, which verifies.
    pub is_verifying: AtomicBool,
}

/// What a [`Copy`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// The rows that both tables now have.
    pub rows: u64,
    /// Their cells.
    pub cells: u64,
    /// The cells that had to be written.
    pub written_cells: u64,
    /// The source's other cells, which the target's rules do not keep. Bigtable shows such cells
    /// until it has collected them.
    pub expired_cells: u64,
    /// The cells whose timestamps were changed to fit the target's milliseconds.
    pub redated_cells: u64,
    /// The cells whose types the target cannot keep. It holds their bytes.
    pub untyped_cells: u64,
    /// Whether the target cannot keep the table's metadata.
    pub lost_metadata: bool,
}

impl Default for Copy {
    fn default() -> Self {
        let (rows_read, is_verifying) = Default::default();
        Self { overwrite: false, spread_versions: false, threads: 4, rows_read, is_verifying }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Deals with what only the target has.
    Clear,
    Write,
    Verify,
}

impl Copy {
    /// Copies `source` to the table of its name in `to`, which is made if it is missing.
    pub fn run(&self, source: &Table, to: &Database) -> Result<Copied> {
        let mut schema = Schema::clone(&*source.schema()?);
        let lost_metadata = !to.keeps_types() && !std::mem::take(&mut schema.metadata).is_empty();
        if let Ok(existing) = to.table(source.name()) {
            schema.granularity = existing.schema()?.granularity;
        }
        let mut target = to.ensure_table(source.name(), schema)?;
        if let Ok(table) = target.embedded() {
            target = table.with_durability(Durability::Buffered).into();
        }
        let pair = Pair::new(source.clone(), to, target, self.spread_versions)?;

        let mut start = Vec::new();
        let ranges =
            Vec::from_iter(source.split_points(RANGE_BYTES)?.into_iter().map(|(end, _)| {
                KeyRange {
                    start: std::mem::replace(&mut start, end.clone()),
                    end: (!end.is_empty()).then_some(end),
                }
            }));
        self.pass(Pass::Clear, &pair, &ranges)?;
        let written = self.pass(Pass::Write, &pair, &ranges);
        to.embedded().map_or(Ok(()), widerow::Database::sync)?;
        let written_cells = written?.written_cells;
        Ok(Copied { written_cells, lost_metadata, ..self.pass(Pass::Verify, &pair, &ranges)? })
    }

    fn pass(&self, pass: Pass, pair: &Pair, ranges: &[KeyRange]) -> Result<Copied> {
        self.rows_read.store(0, Relaxed);
        self.is_verifying.store(pass == Pass::Verify, Relaxed);
        let (next, total) = (AtomicUsize::new(0), Mutex::new(Copied::default()));
        let work = || {
            while let Some(keys) = ranges.get(next.fetch_add(1, Relaxed)) {
                // After a failure the other threads start on nothing new.
                let tally = self
                    .pass_over(pass, pair, keys)
                    .inspect_err(|_| next.store(ranges.len(), Relaxed))?;
                total.lock().into_iter().for_each(|mut total| total.include(&tally));
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(
                (0..self.threads.clamp(1, ranges.len().max(1))).map(|_| scope.spawn(work)),
            );
            threads.into_iter().try_for_each(|it| {
                it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(total.into_inner().unwrap_or_default())
    }

    fn pass_over(&self, pass: Pass, pair: &Pair, keys: &KeyRange) -> Result<Copied> {
        let mut writes = Writes { pair, mutations: Vec::new(), cells: 0, bytes: 0 };
        let mut written_cells = 0;
        let tally = pair.compare(keys, pass == Pass::Clear, &self.rows_read, |difference| {
            let Difference { key, cell, is_surplus, is_expiring } = difference;
            let (family, qualifier, timestamp) = (cell.family, cell.qualifier, cell.timestamp);
            match (pass, is_surplus) {
                (Pass::Write, false) => {
                    written_cells += 1;
                    crate::restore(
                        writes.row(
                            key,
                            cell.value.as_bytes().map_or(0, <[u8]>::len) + qualifier.len(),
                        )?,
                        &pair.schema,
                        cell,
                    );
                }
                (Pass::Clear, true) if self.overwrite => {
                    let times = TimeRange::new(timestamp..=timestamp);
                    writes.row(key, qualifier.len())?.push(Operation::DeleteVersions {
                        family,
                        qualifier,
                        times,
                    });
                }
                // It may have expired between the two reads.
                _ if is_expiring => {}
                (Pass::Clear, true) => {
                    let message =
                        format!("the target has a cell that the source does not, {difference}");
                    return Err(Error::new(ErrorKind::AlreadyExists, message));
                }
                (Pass::Verify, _) => {
                    let message = format!(
                        "the two tables differ at {difference}; was one changed during the copy?"
                    );
                    return Err(Error::new(ErrorKind::Conflict, message));
                }
                (Pass::Clear, false) | (Pass::Write, true) => {}
            }
            Ok(())
        })?;
        writes.send().map(|()| Copied { written_cells, ..tally })
    }
}

impl Copied {
    fn include(&mut self, other: &Self) {
        self.rows += other.rows;
        self.cells += other.cells;
        self.written_cells += other.written_cells;
        self.expired_cells += other.expired_cells;
        self.redated_cells += other.redated_cells;
        self.untyped_cells += other.untyped_cells;
    }
}

/// Changes on their way to the target.
struct Writes<'a> {
    pair: &'a Pair,
    mutations: Vec<Mutation>,
    cells: usize,
    bytes: usize,
}

impl Writes<'_> {
    /// The mutation for one more cell of a row.
    fn row(&mut self, key: &[u8], bytes: usize) -> Result<&mut Mutation> {
        if self.cells >= PART_CELLS || self.bytes >= PART_BYTES {
            self.send()?;
        }
        if self.mutations.last().is_none_or(|last| last.key() != key) {
            self.mutations.push(Mutation::row(key));
            self.bytes += key.len();
        }
        (self.cells, self.bytes) = (self.cells + 1, self.bytes + bytes);
        let last = self.mutations.len() - 1;
        Ok(&mut self.mutations[last])
    }

    fn send(&mut self) -> Result<()> {
        (self.cells, self.bytes) = (0, 0);
        let mutations = std::mem::take(&mut self.mutations);
        self.pair.target.apply_each(&mutations).into_iter().try_for_each(|result| result.map(drop))
    }
}
