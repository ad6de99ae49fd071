//! Mutations that are committed together.

use crate::write::{Write, WriteOptions};
use crate::{Database, Durability, Mutation, Result, Table};

/// Mutations of any rows and tables, which [`Database::commit`] applies whole or not at all.
///
/// They apply in order, and each sees those before it. A row that is incremented may have no
/// second mutation in the batch.
#[derive(Clone, Debug, Default)]
#[must_use = "a batch does nothing until it is committed"]
pub struct Batch {
    mutations: Vec<(Table, Mutation)>,
    durability: Option<Durability>,
    pub(crate) token: Option<Vec<u8>>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a mutation of a row of `table`.
    pub fn with(mut self, table: &Table, mutation: Mutation) -> Self {
        self.push(table, mutation);
        self
    }

    /// As [`Self::with`], in place.
    pub fn push(&mut self, table: &Table, mutation: Mutation) {
        self.mutations.push((table.clone(), mutation));
    }

    /// Chooses the durability. Otherwise it is the strongest of the tables' handles.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability: Some(durability), ..self }
    }

    /// Makes the batch safe to commit again: for fifteen minutes, across restarts too, a repeat
    /// changes nothing and gets the first one's outcomes. Another batch with the same token is
    /// refused. Without this, either every mutation has a token or none does.
    pub fn idempotency_token(self, token: impl AsRef<[u8]>) -> Self {
        Self { token: Some(token.as_ref().into()), ..self }
    }

    pub(crate) fn writes(&self, db: &Database) -> Result<Vec<Write<'_>>> {
        self.mutations.iter().try_for_each(|(table, _)| table.check_belongs_to(db))?;
        Ok(self.mutations.iter().map(|(table, mutation)| Write { table, mutation }).collect())
    }

    pub(crate) fn options(&self, writes: &[Write<'_>], db: &Database) -> WriteOptions {
        let of_tables = WriteOptions::strictest(writes, &db.engine().env.options);
        WriteOptions { durability: self.durability.unwrap_or(of_tables.durability), ..of_tables }
    }
}
