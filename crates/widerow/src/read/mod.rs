//! Reads: from a row's deltas, through the merge and a filter, to what the caller gets.

mod assemble;
mod compare;
mod pin;
mod ranges;
mod rows;
mod scan;

use std::time::Duration;

use widerow_filter::Program;
use widerow_model::limits::MAX_ROW_READ_BYTES;
use widerow_model::retention::Policy;
use widerow_model::{HashedKey, errors};
use widerow_row::{Builder, Deletes, Deltas, Merge};
use widerow_sstable::ReadOptions;
use widerow_tree::{ReadView, Tree};

use self::assemble::RowAssembler;
use crate::engine::CommitPipeline;
use crate::{CellBuf, Condition, Error, Filter, Result, Row, Table, Timestamp};

pub(crate) use self::pin::{EngineRef, ReadPoint};
pub(crate) use self::scan::ScanProgress;
pub use self::scan::{Scan, Step};

/// The most rows whose blocks are asked for at once.
const READ_AHEAD_ROWS: usize = 256;
/// Reads have waited for the disk if they take longer than the first, plus the second for each.
const DISK_WAIT: Duration = Duration::from_micros(30);
const CACHED_READ: Duration = Duration::from_micros(5);
/// The largest merged row that is cached in the memtable.
const MAX_CACHED_ROW_BYTES: usize = 4 << 10;

/// Reads one tree as of one sequence number and one time.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub pipeline: &'a CommitPipeline,
    pub tree: &'a Tree,
    pub now: Timestamp,
    /// The last commit to see, or `None` for all that are visible.
    pub sequence: Option<u64>,
}

/// Runs a read of one row of the table as it is now.
#[inline]
pub(crate) fn read_row<T>(table: &Table, read: impl FnOnce(Reader<'_>) -> Result<T>) -> Result<T> {
    let engine = table.db.engine();
    loop {
        let state = engine.states.load();
        let (pipeline, tree) = (&*engine.pipeline, &engine.find(&state, table)?.tree);
        let mut reader = Reader { pipeline, tree, now: Timestamp::ZERO, sequence: None };
        // Unless cells can expire, the row's own lock in the memtable is enough to fix a moment.
        let mut _pinned = None;
        if tree.rules.expires() {
            let Some(point) = ReadPoint::pin(engine, &state, true, None) else { continue };
            engine.env.clock.mark_used();
            (reader.now, reader.sequence) = (point.time.apparent(), Some(point.sequence()));
            _pinned = Some(point);
        }
        return read(reader);
    }
}

impl ReadView for Reader<'_> {
    #[inline]
    fn visible(&self) -> u64 {
        self.sequence.unwrap_or_else(|| self.pipeline.log.visible())
    }

    #[inline]
    fn now(&self) -> Option<Timestamp> {
        Some(self.now)
    }
}

impl<'a> Reader<'a> {
    /// A reader that also sees the commits that are not visible yet. The caller keeps writers from
    /// the rows that it reads.
    #[inline]
    pub fn of_all_commits(pipeline: &'a CommitPipeline, tree: &'a Tree, now: Timestamp) -> Self {
        Self { pipeline, tree, now, sequence: Some(pipeline.log.last_ticket().sequence()) }
    }

    #[inline]
    pub fn policy(&self) -> Policy<'a> {
        self.tree.policy(self.now)
    }

    /// The latest cell of a column. A family that the table lacks is an error.
    #[inline]
    pub fn cell(&self, key: &[u8], family: &str, qualifier: &[u8]) -> Result<Option<CellBuf>> {
        let mut cell = self.latest(HashedKey::new(key), family, qualifier);
        if matches!(cell, Ok(None)) && self.tree.rules.find(family.as_bytes()).is_none() {
            cell = Err(errors::no_family(family));
        }
        cell
    }

    #[inline]
    pub fn latest(
        &self,
        key: HashedKey<'_>,
        family: &str,
        qualifier: &[u8],
    ) -> Result<Option<CellBuf>> {
        self.tree.latest(key, (family.as_bytes(), qualifier), self, &self.policy())
    }

    #[inline]
    pub fn row(&self, key: &[u8], filter: Option<&Filter>) -> Result<Option<Row>> {
        let mut program = filter.map_or(Ok(None), |filter| self.compile(filter))?;
        let (policy, mut deltas, visible) = (self.policy(), Deltas::default(), self.visible());
        self.collect_deltas(
            HashedKey::new(key),
            self.read_options(program.as_deref()),
            &mut deltas,
        )?;
        match assemble::try_zero_copy_row(
            &mut deltas,
            &policy,
            program.as_deref_mut(),
            MAX_ROW_READ_BYTES,
        ) {
            Some(output) => Ok(output),
            None if program.is_none() => self.merge_whole(&deltas, visible),
            None => RowAssembler::new(program).whole_row(&deltas, &policy),
        }
    }

    /// Reads several rows. Once one has had to wait for the disk, the next are asked for together.
    pub fn rows(&self, keys: &[HashedKey<'_>]) -> Result<Vec<Option<Row>>> {
        let (vfs, mut rows) = (&self.pipeline.env.vfs, Vec::with_capacity(keys.len()));
        for batch in keys.chunks(READ_AHEAD_ROWS) {
            let (start, mut has_asked) = (vfs.uptime(), false);
            let is_slow =
                |done| vfs.uptime().saturating_sub(start) > DISK_WAIT + CACHED_READ * done;
            for (done, key) in (1_u32..).zip(batch) {
                rows.push(self.row(key.bytes, None)?);
                // Reading the clock for each of many cached rows would show in their time.
                if !has_asked && done.is_power_of_two() && is_slow(done) {
                    has_asked = true;
                    // The reads themselves will report any error.
                    let _ = self.tree.will_need(&batch[done as usize..]);
                }
            }
        }
        Ok(rows)
    }

    /// Merges all of a row. If it is small and in the active memtable, the result is cached there, so
    /// that a row which is read more often than it is written is merged once.
    fn merge_whole(&self, deltas: &Deltas, visible: u64) -> Result<Option<Row>> {
        let record = Builder::with_scratch(|builder| {
            builder.delete_row();
            let check = |builder: &mut Builder| {
                assemble::check_size(deltas.key(), builder).map(|()| MAX_ROW_READ_BYTES)
            };
            Merge::default().rewrite(deltas, &self.policy(), Deletes::Drop, builder, check)?;
            assemble::check_size(deltas.key(), builder)?;
            Ok::<_, Error>((builder.has_entries()).then(|| builder.finish(deltas.key(), false)))
        })?;
        if let Some(record) =
            record.as_ref().filter(|record| record.bytes().len() <= MAX_CACHED_ROW_BYTES)
            // Cells that only a leap in doubt hides could come back, so such a result is not cached.
            && self.pipeline.env.clock.has_reached(self.now)
        {
            let growth = self.tree.memtables[0].cache_merged_row(
                HashedKey::new(record.key()),
                record,
                visible,
                self.now,
            );
            if growth != 0 {
                self.pipeline.record_growth(growth, 0);
            }
        }
        Ok(record.map(Row::from))
    }

    #[inline]
    pub fn collect_deltas(
        &self,
        key: HashedKey<'_>,
        read_options: ReadOptions,
        deltas: &mut Deltas,
    ) -> Result<()> {
        self.tree.collect_deltas(key, self, read_options, deltas)
    }

    /// Whether a validated condition holds for the row.
    pub fn test(&self, key: HashedKey<'_>, condition: &Condition) -> Result<bool> {
        let any_is = |members: &[Condition], result: bool| {
            members
                .iter()
                .try_fold(false, |found, member| Ok(found || self.test(key, member)? == result))
        };
        match condition {
            Condition::Matches(filter) => {
                let program = self.compile(filter)?;
                let mut deltas = Deltas::default();
                self.collect_deltas(key, self.read_options(program.as_deref()), &mut deltas)?;
                RowAssembler::new(program).has_output(&deltas, &self.policy())
            }
            Condition::Latest { family, qualifier, comparison, value } => {
                let cell = self.latest(key, family, qualifier)?;
                Ok(cell.is_some_and(|cell| {
                    comparison.holds(cell.value(), crate::AsValue::as_value(value))
                }))
            }
            Condition::Not(inner) => Ok(!self.test(key, inner)?),
            Condition::All(members) => Ok(!any_is(members, false)?),
            Condition::Any(members) => any_is(members, true),
            _ => Err(errors::unknown_variant(condition)),
        }
    }

    /// Compiles a filter. `None` if it passes everything.
    fn compile(&self, filter: &Filter) -> Result<Option<Box<Program>>> {
        match filter {
            Filter::PassAll => Ok(None),
            filter => Ok(Some(Program::compile(filter, self.pipeline.env.vfs.random())?.into())),
        }
    }

    /// Pushes the filter's time bounds down to the files. Cells newer than it wants must still be
    /// read where they can push older ones out.
    fn read_options(&self, program: Option<&Program>) -> ReadOptions {
        let Some(program) = program else { return ReadOptions::FOREGROUND };
        let mut times = program.selection().times;
        if times.newest < Timestamp::MAX
            && (!self.tree.barriers.is_empty() || self.tree.rules.counts_versions())
        {
            times.newest = Timestamp::MAX;
        }
        ReadOptions { times, ..ReadOptions::FOREGROUND }
    }
}
