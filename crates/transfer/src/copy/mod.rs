//! Copying a table from one database to another.
//!
//! Each pass reads both tables side by side, one range of keys per thread, and acts on their
//! differences. A copy therefore needs no record of its progress: it can always be run again.

mod copied;
mod differences;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{panic, thread};

use widerow::{
    Durability, Error, ErrorKind, KeyRange, Mutation, Operation, Result, Schema, TimeRange,
};
use widerow_client::{Database, Table};

pub use self::copied::Copied;
use self::differences::{Difference, TablePair};
use crate::cells::{self, PART_BYTES, PART_CELLS};
use crate::expiry::Expiry;

/// The size of the ranges of keys that the threads take.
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
    /// Where the target keeps milliseconds and two versions share one: whether the older moves to
    /// an earlier millisecond. Otherwise it stops the copy.
    pub spread_versions: bool,
    /// How many ranges of keys are worked on at once. The default is 4.
    pub threads: usize,
    /// How many of the source's rows the current pass has read, for a progress display.
    pub rows_read: AtomicU64,
    /// Whether that pass is the last, which verifies.
    pub is_verifying: AtomicBool,
}

impl Default for Copy {
    fn default() -> Self {
        let (rows_read, is_verifying) = Default::default();
        Self { overwrite: false, spread_versions: false, threads: 4, rows_read, is_verifying }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Deletes the cells that only the target has, or stops at the first.
    Clear,
    /// Writes the cells that only the source has.
    Write,
    /// Fails at any difference.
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
        let (schema, spreads_versions) = (target.schema()?, self.spread_versions);
        let expiry = Expiry::new(to, &schema);
        let pair = TablePair { source: source.clone(), target, schema, expiry, spreads_versions };

        let (mut ranges, mut start) = (Vec::new(), Vec::new());
        for (end, _) in source.split_points(RANGE_BYTES)? {
            ranges.push(KeyRange { start, end: (!end.is_empty()).then(|| end.clone()) });
            start = end;
        }
        self.pass(Pass::Clear, &pair, &ranges)?;
        let written = self.pass(Pass::Write, &pair, &ranges);
        to.embedded().map_or(Ok(()), widerow::Database::sync)?;
        let written_cells = written?.written_cells;
        Ok(Copied { written_cells, lost_metadata, ..self.pass(Pass::Verify, &pair, &ranges)? })
    }

    /// Makes one pass over all the ranges, on several threads.
    fn pass(&self, pass: Pass, pair: &TablePair, ranges: &[KeyRange]) -> Result<Copied> {
        self.rows_read.store(0, Relaxed);
        self.is_verifying.store(pass == Pass::Verify, Relaxed);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut tally = Copied::default();
            while let Some(keys) = ranges.get(next.fetch_add(1, Relaxed)) {
                // After a failure the other threads start on nothing new.
                let result = self.pass_over_range(pass, pair, keys);
                tally.include(&result.inspect_err(|_| next.store(ranges.len(), Relaxed))?);
            }
            Ok::<_, Error>(tally)
        };
        thread::scope(|scope| {
            let (count, mut total) =
                (self.threads.clamp(1, ranges.len().max(1)), Copied::default());
            for thread in Vec::from_iter((0..count).map(|_| scope.spawn(work))) {
                total.include(&thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?);
            }
            Ok(total)
        })
    }

    fn pass_over_range(&self, pass: Pass, pair: &TablePair, keys: &KeyRange) -> Result<Copied> {
        let mut writes = Writes { pair, mutations: Vec::new(), cells: 0, bytes: 0 };
        let mut written_cells = 0;
        let tally = pair.compare(keys, pass == Pass::Clear, &self.rows_read, |difference| {
            let Difference { key, cell, is_in_target, is_expiring } = difference;
            let (family, qualifier, timestamp) = (cell.family, cell.qualifier, cell.timestamp);
            match (pass, is_in_target) {
                (Pass::Write, false) => {
                    written_cells += 1;
                    cells::restore(writes.row(key, cells::size_bytes(&cell))?, &pair.schema, cell);
                }
                (Pass::Clear, true) if self.overwrite => {
                    let times = TimeRange::new(timestamp..=timestamp);
                    let delete = Operation::DeleteVersions { family, qualifier, times };
                    writes.row(key, qualifier.len())?.push(delete);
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

/// A batch of mutations for the target.
struct Writes<'a> {
    pair: &'a TablePair,
    mutations: Vec<Mutation>,
    cells: usize,
    bytes: usize,
}

impl Writes<'_> {
    /// The mutation to which to add a cell of this size. Sends the batch first if it is full.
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
