//! The contract, as sorted maps that remove a cell the instant its rule no longer keeps it.
//!
//! Of the engine it uses only plain data: no merge, no compiled rule and no filter program. Tables
//! and rows are shared until written, which makes it cheap to keep a copy after every commit.

mod filter;
mod mutate;
mod read;
mod table;

use std::collections::BTreeMap;
use std::rc::Rc;

use widerow::{Alteration, ErrorKind, KeyRange, Mutation, Schema, Timestamp, ValueBuf};

pub use read::sort_cells;
pub use table::Table;

/// A cell that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub family: String,
    pub qualifier: Vec<u8>,
    pub timestamp: Timestamp,
    pub value: ValueBuf,
    pub label: Option<String>,
}

/// A row that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub key: Vec<u8>,
    pub cells: Vec<Cell>,
}

/// What a mutation did.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Repeated,
    Applied { matched: bool, timestamp: Timestamp, computed: Vec<Cell> },
}

/// Everything that is wrong with a call. The contract lets the engine report any one of them.
pub type Refusal = Vec<ErrorKind>;

/// A whole database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Oracle {
    pub tables: BTreeMap<String, Rc<Table>>,
    pub clock: Timestamp,
}

impl Oracle {
    /// Moves the clock either way. Moving it back restores nothing.
    pub fn set_clock(&mut self, clock: Timestamp) {
        if clock > self.clock {
            self.tables.values_mut().for_each(|table| Table::expire(table, clock));
        }
        self.clock = clock;
    }

    pub fn table(&self, name: &str) -> Result<&Table, Refusal> {
        self.tables.get(name).map(Rc::as_ref).ok_or_else(|| vec![ErrorKind::NotFound])
    }

    fn table_mut(&mut self, name: &str) -> Result<&mut Table, Refusal> {
        self.tables.get_mut(name).map(Rc::make_mut).ok_or_else(|| vec![ErrorKind::NotFound])
    }

    pub fn create_table(&mut self, name: &str, schema: &Schema) -> Result<(), Refusal> {
        if self.tables.contains_key(name) {
            return Err(vec![ErrorKind::AlreadyExists]);
        }
        self.tables.insert(name.into(), Rc::new(Table::new(schema.clone())));
        Ok(())
    }

    pub fn drop_table(&mut self, name: &str) -> Result<(), Refusal> {
        self.tables.remove(name).map(drop).ok_or_else(|| vec![ErrorKind::NotFound])
    }

    /// After an error the oracle is half changed, and must be thrown away.
    pub fn alter(&mut self, name: &str, alterations: &[Alteration]) -> Result<(), Refusal> {
        let clock = self.clock;
        self.table_mut(name)?.alter(alterations, clock).map_err(|kind| vec![kind])
    }

    pub fn delete_rows(&mut self, name: &str, keys: &KeyRange) -> Result<(), Refusal> {
        self.table_mut(name)?.rows.retain(|key, _| !keys.contains(key));
        Ok(())
    }

    /// Applies each mutation a microsecond after the one before, the first at `first_tick`.
    /// After an error the oracle is half changed, and must be thrown away.
    pub fn commit(
        &mut self,
        batch: &[(&str, Mutation)],
        first_tick: Timestamp,
    ) -> Result<Vec<Outcome>, Refusal> {
        let mut refusal = Refusal::new();
        let mut outcomes = Vec::new();
        for (tick, (name, mutation)) in (first_tick.as_micros()..).zip(batch) {
            let same_row = batch.iter().filter(|(n, m)| n == name && m.key() == mutation.key());
            if mutate::increments(mutation) && same_row.count() > 1 {
                refusal.push(ErrorKind::InvalidInput);
            }
            let tick = Timestamp::from_micros(tick);
            self.set_clock(tick);
            match self.table_mut(name) {
                Ok(table) => outcomes.push(table.mutate(mutation, tick, &mut refusal)),
                Err(kinds) => refusal.extend(kinds),
            }
        }
        if refusal.is_empty() { Ok(outcomes) } else { Err(refusal) }
    }
}
