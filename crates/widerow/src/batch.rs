//! Mutations that are committed together.

use std::time::Duration;

use crate::write::{Change, Settings};
use crate::{Database, Durability, Error, Mutation, Result, Table};

/// Mutations of any rows and tables, which [`Database::commit`] applies whole or not at all.
///
/// They apply in order, and each sees those before it. A row that is incremented may have no
/// second mutation in the batch.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    mutations: Vec<(Table, Mutation)>,
    durability: Option<Durability>,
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

    pub(crate) fn changes(&self, db: &Database) -> Result<Vec<Change<'_>>> {
        if let Some((stranger, _)) = self.mutations.iter().find(|(table, _)| !table.db.is(db)) {
            let name = stranger.name();
            return Err(Error::invalid(format!("the table {name:?} is of another database")));
        }
        Ok(self.mutations.iter().map(|(table, mutation)| Change { table, mutation }).collect())
    }

    pub(crate) fn settings(&self, db: &Database) -> Settings {
        let of_tables = || self.mutations.iter().map(|(table, _)| table.settings);
        let strongest = of_tables().map(|table| table.durability).min_by_key(|level| *level as u8);
        let timeout: Option<Duration> = of_tables().filter_map(|table| table.timeout).min();
        let durability = self.durability.or(strongest).unwrap_or(db.engine().options.durability);
        Settings { durability, timeout }
    }
}
