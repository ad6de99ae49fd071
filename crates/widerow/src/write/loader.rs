//! Bulk loads.
//!
//! Mutations are resolved as in a commit, but into a private memtable and past the log. Each full
//! memtable becomes files, on another thread while the next one fills.

use std::thread::{self, JoinHandle};
use std::{fmt, mem};

use widerow_compaction::Loaded;
use widerow_model::HashedKey;
use widerow_wal::Frame;

use super::staging::Staging;
use super::{Change, check, resolve};
use crate::engine::TableState;
use crate::{Error, ErrorKind, Mutation, Operation, Result, Table, TimeRange, Timestamp};

/// Builds a table's files directly, from mutations in any order and of any total size. They appear
/// all at once, durably, at [`Self::finish`]. Dropping the loader discards them.
///
/// They apply in the order given, after every commit that precedes the finish, but take their
/// timestamps when they are added. They may set, and delete whole columns, families and rows:
/// nothing that has to read. A loader uses up to two memtables' worth of memory outside the budget.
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
/// assert_eq!(squares.scan(Query::all()).count(), 1000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loader {
    table: Table,
    /// The table's schema, with no rows but those of the private memtable.
    private: TableState,
    clock_resets: u64,
    frame: Frame,
    files: Files,
}

enum Files {
    Written(Result<Loaded>),
    Writing(JoinHandle<Result<Loaded>>),
}

impl Table {
    /// Starts a bulk load.
    pub fn loader(&self) -> Result<Loader> {
        let state = self.db.engine().state.load();
        let schema = &self.db.engine().find(&state, self)?.schema;
        Ok(Loader {
            table: self.clone(),
            private: TableState::new(self.id, self.name(), (**schema).clone(), Timestamp::ZERO),
            clock_resets: state.clock_resets,
            frame: Frame::default(),
            files: Files::Written(Ok(Loaded::default())),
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
        let size_bytes = check::changes(&[Change { table: &self.table, mutation }])?;
        if self.private.memtable_bytes() >= self.table.db.engine().options.tuning.memtable_bytes {
            self.spill()?;
        }
        let (engine, key) = (self.table.db.engine(), HashedKey::new(mutation.key()));
        // The clock stands still only while every row is locked.
        let _row = engine.row_locks.lock(&[key]);
        let state = engine.state.load();
        let mut staging = Staging::new(engine, &state, &mut self.frame, size_bytes);
        resolve::mutation(&mut staging, &self.private, key, mutation)?;
        staging.keep_private();
        Ok(())
    }

    /// Makes the load visible and durable. Writers pause for one small flush.
    ///
    /// It fails with [`ErrorKind::Conflict`] if the table's families or rules have changed since the
    /// start, or the clock has been lowered.
    pub fn finish(mut self) -> Result<()> {
        self.spill()?;
        let (mut loaded, engine) = (self.take_files()?, self.table.db.engine());
        loaded.settle(&self.private.tree, engine.clock.now(), engine.foreground_workshop())?;
        engine.install_load(&self.table, loaded, &self.private.schema, self.clock_resets)
    }

    /// Starts to write the memtable, once the one before it is written.
    fn spill(&mut self) -> Result<()> {
        let (mut loaded, db) = (self.take_files()?, self.table.db.clone());
        let input = self.private.tree.clone();
        self.private.tree.memtables.clear();
        self.private.tree.seal_memtable();
        let write = move || {
            let engine = db.engine();
            loaded.add(&input, engine.clock.now(), engine.foreground_workshop()).map(|()| loaded)
        };
        let engine = self.table.db.engine();
        self.files = if engine.options.threads {
            let thread = thread::Builder::new().name("widerow-load".into()).spawn(write);
            Files::Writing(thread.map_err(|it| Error::io("start a thread for", &engine.dir, it))?)
        } else {
            Files::Written(write())
        };
        Ok(())
    }

    /// Leaves an error in their place, so that a load that has lost files cannot be finished.
    fn take_files(&mut self) -> Result<Loaded> {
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
