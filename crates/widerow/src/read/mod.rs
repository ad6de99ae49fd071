//! Reads: from a row's deltas, through the merge and a filter, to what the caller gets.

mod assemble;
mod compare;
mod cursor;
mod scan;
mod walk;

use std::time::Duration;

use widerow_filter::Program;
use widerow_model::limits::MAX_ROW_READ_BYTES;
use widerow_model::retention::Policy;
use widerow_model::{HashedKey, errors};
use widerow_row::{Builder, Deletes, Deltas, Merge};
use widerow_sstable::ReadOptions;
use widerow_tree::{ReadView, Tree};

use self::assemble::Assembler;
use crate::engine::{Engine, Pin};
use crate::{CellBuf, Condition, Error, Filter, Result, Row, Table, Timestamp};

pub(crate) use self::scan::Reach;
pub use self::scan::{Scan, Step};

const MAX_REMEMBERED_BYTES: usize = 4 << 10;

/// Reads single rows of one tree at one time.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub engine: &'a Engine,
    pub tree: &'a Tree,
    pub now: Timestamp,
    /// The last commit to see, or `None` for all that are visible.
    pub sequence: Option<u64>,
}

impl Engine {
    /// Runs a read of one row of the table as it is now.
    #[inline(always)]
    pub(crate) fn read<T>(
        &self,
        table: &Table,
        read: impl FnOnce(Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        loop {
            let state = self.state.load();
            let tree = &self.find(&state, table)?.tree;
            let mut reader = Reader { engine: self, tree, now: Timestamp::ZERO, sequence: None };
            let mut _pinned = None;
            if tree.rules.expires() {
                // The clock and the commits seen must be those of one moment. The pin is too brief
                // to count as the oldest reader.
                let pin = self.readers.pin(&self.log, Duration::MAX);
                _pinned = Some(Pinned(self, pin));
                (reader.now, reader.sequence) = (self.clock.read().apparent(), Some(pin.sequence));
                if !self.is_current(&state) {
                    continue;
                }
            }
            return read(reader);
        }
    }
}

struct Pinned<'a>(&'a Engine, Pin);

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.0.readers.unpin(self.1);
    }
}

impl ReadView for Reader<'_> {
    #[inline]
    fn visible(&self) -> u64 {
        self.sequence.unwrap_or_else(|| self.engine.log.visible())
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
    pub fn of_all_commits(engine: &'a Engine, tree: &'a Tree, now: Timestamp) -> Self {
        Self { engine, tree, now, sequence: Some(engine.log.tail().sequence()) }
    }

    #[inline]
    pub fn policy(&self) -> Policy<'a> {
        self.tree.policy(self.now)
    }

    /// The latest cell of a column whose family must exist.
    #[inline(always)]
    pub fn cell(&self, key: &[u8], family: &str, qualifier: &[u8]) -> Result<Option<CellBuf>> {
        let mut cell = self.latest(HashedKey::new(key), family, qualifier);
        if matches!(cell, Ok(None)) && self.tree.rules.find(family.as_bytes()).is_none() {
            cell = Err(errors::no_family(family));
        }
        cell
    }

    #[inline(always)]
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
        match assemble::lend_only(&mut deltas, &policy, program.as_deref_mut(), MAX_ROW_READ_BYTES)
        {
            Some(output) => Ok(output),
            None if program.is_none() => self.merge_whole(&deltas, visible),
            None => Assembler::new(program).whole_row(&deltas, &policy),
        }
    }

    /// Merges all of a row. If it is small and has recent writes, the result is kept with those, so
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
            record.as_ref().filter(|record| record.bytes().len() <= MAX_REMEMBERED_BYTES)
            // What a leap in doubt hides could come back under a looser rule.
            && self.engine.clock.has_reached(self.now)
        {
            let growth = self.tree.memtables[0].cache_merged_row(
                HashedKey::new(record.key()),
                record,
                visible,
                self.now,
            );
            if growth != 0 {
                self.engine.note_growth(growth, 0);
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
        let any_gives = |members: &[Condition], result: bool| {
            members
                .iter()
                .try_fold(false, |found, member| Ok(found || self.test(key, member)? == result))
        };
        match condition {
            Condition::Matches(filter) => {
                let program = self.compile(filter)?;
                let mut deltas = Deltas::default();
                self.collect_deltas(key, self.read_options(program.as_deref()), &mut deltas)?;
                Assembler::new(program).has_output(&deltas, &self.policy())
            }
            Condition::Latest { family, qualifier, comparison, value } => {
                let cell = self.latest(key, family, qualifier)?;
                Ok(cell.is_some_and(|cell| {
                    comparison.holds(cell.value(), crate::AsValue::as_value(value))
                }))
            }
            Condition::Not(inner) => Ok(!self.test(key, inner)?),
            Condition::All(members) => Ok(!any_gives(members, false)?),
            Condition::Any(members) => any_gives(members, true),
            _ => Err(errors::unknown_variant(condition)),
        }
    }

    /// `None` for a filter that passes everything.
    fn compile(&self, filter: &Filter) -> Result<Option<Box<Program>>> {
        match filter {
            Filter::PassAll => Ok(None),
            filter => Ok(Some(Program::compile(filter, self.engine.vfs.random())?.into())),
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
