//! Bulk loads.
//!
//! Mutations are resolved as in a commit, but into a private memtable, bypassing the log. Each full
//! memtable becomes files, on another thread while the next one fills.

use std::thread::{self, JoinHandle};
use std::{fmt, mem};

use widerow_compaction::BulkLoad;
use widerow_model::arithmetic::ColumnName;
use widerow_model::{HashedKey, errors};
use widerow_tree::Tree;

use super::buffer::{CommitBuffer, with_frame};
use super::{Outcomes, Write, check, resolve};
use crate::engine::{State, TableState, catalog, reconcile};
use crate::read::Reader;
use crate::{
    Cell, Error, ErrorKind, Filter, KeyRange, Mutation, Operation, Query, Result, Table, TimeRange,
};

/// Builds a table's files directly, from mutations in any order and of any total size. They appear
/// all at once, durably, at [`Self::finish`]. Dropping the loader discards them.
///
/// They apply in the order given, after every commit that precedes the finish, but take their
/// timestamps when they are added. They may set, and delete whole columns, families and rows:
/// nothing that has to read. So that no `set` is lost to a later timestamp, the finish fails if the
/// table has one in its column by then; `replace` always wins. A loader uses up to two memtables'
/// worth of memory outside the budget.
///
/// ```
/// # use widerow::*;
/// # let dir = tempfile::tempdir()?;
/// # let squares = Database::open(&dir)?.create_table("squares", [Family::new("f")])?;
/// let mut loader = squares.loader()?;
/// for n in 0..1000 {
///     loader.add(&Mutation::row(n.to_string()).set("f", "square", n * n))?;
/// }
/// assert!(squares.get_row("12")?.is_none());
/// loader.finish()?;
/// assert_eq!(squares.scan(Query::all()).count()?, 1000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a load is discarded unless it is finished"]
pub struct Loader {
    table: Table,
    /// The table's schema, with no rows but those of the private memtable.
    private: TableState,
    clock_resets: u64,
    /// The timestamps that it has assigned.
    assigned: TimeRange,
    files: Files,
}

enum Files {
    Written(Result<BulkLoad>),
    Writing(JoinHandle<Result<BulkLoad>>),
}

impl Table {
    /// Starts a bulk load.
    pub fn loader(&self) -> Result<Loader> {
        let state = self.db.engine().states.load();
        Ok(Loader {
            table: self.clone(),
            private: self.db.engine().find(&state, self)?.empty_copy(),
            clock_resets: state.clock_resets,
            assigned: TimeRange::EMPTY,
            files: Files::Written(Ok(BulkLoad::default())),
        })
    }
}

impl Loader {
    /// Whether a mutation is of the kind that a load can take.
    pub fn takes(mutation: &Mutation) -> bool {
        let is_blind = |operation| match operation {
            Operation::DeleteVersions { times, .. } => times == TimeRange::ALL,
            Operation::Set { .. } | Operation::DeleteFamily { .. } | Operation::DeleteRow => true,
            _ => false,
        };
        mutation.condition().is_none()
            && mutation.token().is_none()
            && mutation.preceding_column().is_none()
            && mutation.operations(true).all(is_blind)
    }

    /// Adds a mutation. One that is refused leaves the load as it was, but a failure to write
    /// ends it.
    pub fn add(&mut self, mutation: &Mutation) -> Result<()> {
        if !Self::takes(mutation) {
            let message = "a bulk load only sets, and deletes whole columns, families and rows";
            return Err(Error::invalid(message));
        }
        let size_bytes = check::writes(&[Write { table: &self.table, mutation }], None)?;
        if self.private.memtable_bytes() >= self.table.db.engine().env.options.tuning.memtable_bytes
        {
            self.spill()?;
        }
        let (engine, key) = (self.table.db.engine(), HashedKey::new(mutation.key()));
        let state = engine.states.load();
        let timestamp = with_frame(|frame| {
            let (mut buffer, mut outcomes) =
                (CommitBuffer::new(&engine.pipeline, &state, frame, size_bytes), Outcomes::new());
            buffer.take_timestamp();
            resolve::mutation(&mut buffer, &self.private, key, mutation, &mut outcomes)?;
            buffer.records().for_each(|record| self.private.tree.insert_unsequenced(record));
            Ok::<_, Error>(outcomes[0].timestamp)
        })?;
        let is_undated = |operation| matches!(operation, Operation::Set { timestamp: None, .. });
        if !mutation.is_dated_by_clock() && mutation.operations(true).any(is_undated) {
            self.assigned = self.assigned.hull(TimeRange::new(timestamp..=timestamp));
        }
        Ok(())
    }

    /// Makes the load visible and durable. Writers pause for one small flush, and for a look at the
    /// cells that they have written among its rows.
    ///
    /// It fails with [`ErrorKind::Conflict`] if one of those outranks a `set` of the load, if the
    /// table's families or rules have changed since the start, or if the clock has gone back.
    pub fn finish(mut self) -> Result<()> {
        self.spill()?;
        let (mut load, engine) = (self.take_files()?, self.table.db.engine());
        load.reduce_runs(
            &self.private.tree,
            engine.env.clock.now(),
            engine.states.context_until_close(),
        )?;
        while reconcile::step(engine)? {}
        catalog::install_load(&self.table, load, |state, table, load| {
            self.check_unchanged(state, table)?;
            self.check_sets_are_latest(&table.tree, &load.as_tree(&table.tree))
        })
    }

    /// Fails if the families or the clock have changed in a way that the load did not allow for.
    fn check_unchanged(&self, state: &State, table: &TableState) -> Result<()> {
        let now = self.table.db.engine().env.clock.read().apparent();
        let has_gone_back = state.clock_resets != self.clock_resets || self.assigned.newest > now;
        if table.schema.families != self.private.schema.families || has_gone_back {
            let message = "the table's families, or the clock, were changed during the bulk load";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// Fails if the table has a cell that is dated after one which the load has timestamped, in the
    /// same column, so that the load's `set` would not be the latest.
    fn check_sets_are_latest(&self, table: &Tree, load: &Tree) -> Result<()> {
        let (engine, since) = (self.table.db.engine(), self.assigned.oldest);
        if table.newest() <= since {
            return Ok(());
        }
        let runs = load.runs.iter().chain(&table.runs).cloned();
        let (both, now) = (
            Tree { runs: runs.collect(), memtables: Vec::new(), ..table.clone() },
            engine.env.clock.now(),
        );
        let [table, load, both] =
            [table, load, &both].map(|it| Reader::of_all_commits(&engine.pipeline, it, now));
        let keys: Vec<KeyRange> = load.tree.slices().map(|slice| slice.keys.clone()).collect();
        let later = Filter::times(since..).then(Filter::latest(1)).then(Filter::StripValue);
        for part in table.parts(Query::ranges(keys).filter(later))? {
            let part = part?;
            for Cell { family, qualifier, .. } in part.cells() {
                let latest = |reader: &Reader<'_>| {
                    Ok::<_, Error>(
                        reader.cell(part.key(), family, qualifier)?.map(|it| it.timestamp()),
                    )
                };
                let ours = latest(&load)?.filter(|time| *time >= since);
                if ours.is_some() && latest(&both)? != ours {
                    let (name, key) = (ColumnName(family, qualifier), part.key().escape_ascii());
                    let message = format!(
                        "{name} of the row \"{key}\" has a version that is dated after the bulk \
                         load's, which would never be seen; load it with `replace`"
                    );
                    let error = Error::new(ErrorKind::Conflict, message);
                    return Err(error.with_row(self.table.name(), part.key()));
                }
            }
        }
        Ok(())
    }

    /// Starts to write the memtable, once the one before it is written.
    fn spill(&mut self) -> Result<()> {
        let (mut load, db) = (self.take_files()?, self.table.db.clone());
        let input = self.private.tree.clone();
        self.private.tree.memtables.clear();
        self.private.tree.seal_memtable();
        let write = move || {
            let engine = db.engine();
            load.add(&input, engine.env.clock.now(), engine.states.context_until_close())
                .map(|()| load)
        };
        let engine = self.table.db.engine();
        self.files = if engine.env.options.threads {
            let thread = thread::Builder::new().name("widerow-load".into()).spawn(write);
            Files::Writing(
                thread.map_err(|it| errors::io("start a thread for", &engine.env.dir, it))?,
            )
        } else {
            Files::Written(write())
        };
        Ok(())
    }

    /// Waits for the files, and leaves an error in their place, so that a load that has lost files cannot be finished.
    fn take_files(&mut self) -> Result<BulkLoad> {
        let lost = || Err(Error::new(ErrorKind::Io, "the bulk load has failed; start it again"));
        let files = match mem::replace(&mut self.files, Files::Written(lost())) {
            Files::Written(files) => files,
            Files::Writing(thread) => thread.join().unwrap_or_else(|_| lost()),
        };
        files.inspect_err(|error| self.files = Files::Written(Err(error.clone())))
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        // The thread has a handle on the database, which the caller may be about to reopen.
        drop(self.take_files());
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loader").field(&self.table).finish()
    }
}
