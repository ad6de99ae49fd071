//! The write path.
//!
//! A commit locks its rows, resolves its mutations into plain deltas, appends them to the log as
//! one record and inserts them in the memtables. Then it unlocks the rows, and only then waits for
//! the record to become visible. So the next commit of a hot row builds on the pending value, and
//! both share one sync.
//!
//! `commit` has those steps in order. `resolve` is where each operation gets its meaning.

mod admission;
mod buffer;
mod check;
mod commit;
mod each;
mod loader;
mod pending_delta;
mod resolve;
mod submitted;
mod token;
mod transaction;

use std::time::Duration;

use smallvec::SmallVec;

pub(crate) use self::commit::Commit;
pub use self::loader::Loader;
pub use self::submitted::Submitted;
pub use self::transaction::{Provisional, Transaction};
use crate::{Durability, Error, Mutation, Options, Outcome, Table};

/// One for each mutation of a commit.
pub(crate) type Outcomes = SmallVec<[Outcome; 1]>;

/// A mutation, with the table that it applies to.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    pub table: &'a Table,
    pub mutation: &'a Mutation,
}

impl<'a> Write<'a> {
    pub fn all(table: &'a Table, mutations: &'a [Mutation]) -> SmallVec<[Self; 1]> {
        mutations.iter().map(|mutation| Self { table, mutation }).collect()
    }

    /// Names this row in an error, unless the error is about a file.
    #[cold]
    fn name_row_in(&self, error: Error) -> Error {
        match error.path() {
            None => error.with_row(self.table.name(), self.mutation.key()),
            Some(_) => error,
        }
    }
}

fn only_deletes(writes: &[Write<'_>]) -> bool {
    use crate::Operation::{DeleteFamily, DeleteRow, DeleteVersions};
    let mutations = writes.iter().map(|write| write.mutation);
    let mut operations = mutations.flat_map(|it| it.operations(true).chain(it.operations(false)));
    operations.all(|it| matches!(it, DeleteRow | DeleteFamily { .. } | DeleteVersions { .. }))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteOptions {
    pub durability: Durability,
    /// The longest wait for back-pressure.
    pub timeout: Option<Duration>,
}

impl WriteOptions {
    /// The strictest options of the writes' table handles, or the database's if there are none.
    pub fn strictest(writes: &[Write<'_>], defaults: &Options) -> Self {
        let of_tables = || writes.iter().map(|write| write.table.options);
        let strongest = of_tables().map(|table| table.durability).min_by_key(|it| *it as u8);
        let timeout = of_tables().filter_map(|table| table.timeout).min();
        Self { durability: strongest.unwrap_or(defaults.durability), timeout }
    }
}
