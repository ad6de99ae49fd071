//! The oracle: a naive model of the database, as sorted maps. It removes a cell the instant that
//! its rule no longer keeps it.
//!
//! It shares only plain data types with the engine: no merge, compiled rule or filter program.
//! Tables and rows are copied on write, which makes it cheap to keep a copy after every commit.

mod filter;
mod leap;
mod mutate;
mod read;
mod table;
mod tokens;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use widerow::{Alteration, ErrorKind, KeyRange, Mutation, Schema, Timestamp, ValueBuf};

pub use leap::{Leap, apparent};
pub use mutate::When;
pub use table::Table;
use tokens::Tokens;

/// A cell that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub family: String,
    pub qualifier: Vec<u8>,
    pub timestamp: Timestamp,
    pub value: ValueBuf,
    pub label: Option<String>,
}

impl Cell {
    /// The key by which cells are sorted within a row.
    pub fn place(&self) -> (&str, &[u8], Reverse<Timestamp>) {
        (&self.family, &self.qualifier, Reverse(self.timestamp))
    }
}

/// Sorts cells. Duplicates of a version, whose order is unspecified, are sorted by their contents.
pub fn sort_cells(cells: &mut [Cell]) {
    let contents = |cell: &Cell| format!("{:?} {:?}", cell.value, cell.label);
    cells.sort_by(|a, b| a.place().cmp(&b.place()).then_with(|| contents(a).cmp(&contents(b))));
}

/// A row that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub key: Vec<u8>,
    pub cells: Vec<Cell>,
}

/// What a mutation did.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub matched: bool,
    pub repeated: bool,
    pub timestamp: Timestamp,
    pub computed: Vec<Cell>,
    pub too_old: u32,
}

impl Outcome {
    fn repeated(self) -> Self {
        Self { repeated: true, ..self }
    }
}

/// Mutations, each with its table's name.
pub type Batch = Vec<(&'static str, Mutation)>;

/// Everything that is wrong with a call. The contract lets the engine report any one of them.
pub type Refusal = Vec<ErrorKind>;

/// A whole database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Oracle {
    pub tables: BTreeMap<String, Rc<Table>>,
    /// The engine's trusted time, which leaves out a leap that is in doubt.
    pub clock: Timestamp,
    /// The leap that the manifest records. Commits are dated by the trusted time plus this.
    pub leap: Option<Leap>,
    pub batch_tokens: Tokens<Vec<u8>, Batch, Vec<Outcome>>,
}

impl Oracle {
    /// Moves the clock either way. Moving it back restores nothing.
    pub fn set_clock(&mut self, clock: Timestamp) {
        if clock > self.clock {
            self.tables.values_mut().for_each(|table| Table::expire(table, clock));
            self.batch_tokens.age(clock);
        }
        self.clock = clock;
    }

    pub fn table(&self, name: &str) -> Result<&Table, Refusal> {
        self.tables.get(name).map(Rc::as_ref).ok_or_else(|| vec![ErrorKind::NotFound])
    }

    pub fn table_mut(&mut self, name: &str) -> Result<&mut Table, Refusal> {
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
        // A batch is a different request once one of its tables has been made anew.
        self.batch_tokens.may_forget(|(_, batch, _)| batch.iter().any(|(table, _)| *table == name));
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
        batch: &Batch,
        token: Option<&Vec<u8>>,
        first_tick: Timestamp,
    ) -> Result<Vec<Outcome>, Refusal> {
        let mut refusal = Refusal::new();
        for (name, mutation) in batch {
            let same_row = batch.iter().filter(|(n, m)| n == name && m.key() == mutation.key());
            let is_uncovered = token.is_none()
                && mutation.token().is_none()
                && batch.iter().any(|(_, other)| other.token().is_some());
            if is_uncovered || mutate::increments(mutation) && same_row.count() > 1 {
                refusal.push(ErrorKind::InvalidInput);
            }
        }
        match token.and_then(|token| self.batch_tokens.recall(token, batch)) {
            Some(Ok(first)) => return Ok(first.into_iter().map(Outcome::repeated).collect()),
            Some(Err(kind)) => refusal.push(kind),
            None => {}
        }
        let outcomes = self.apply_in_turn(batch, first_tick, &[], &mut refusal);
        if outcomes.iter().any(|it| it.repeated) && !outcomes.iter().all(|it| it.repeated) {
            refusal.push(ErrorKind::InvalidInput);
        }
        if let Some(token) = token {
            self.batch_tokens.record(token.clone(), self.clock, batch.clone(), outcomes.clone());
        }
        if refusal.is_empty() { Ok(outcomes) } else { Err(refusal) }
    }

    /// As [`Self::commit`], but without the checks of the batch as a whole. A mutation that has an
    /// entry in `dates` dates its cells by that instead of by its tick.
    pub fn apply_in_turn(
        &mut self,
        batch: &Batch,
        first_tick: Timestamp,
        dates: &[Option<Timestamp>],
        refusal: &mut Refusal,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for (tick, (name, mutation)) in (first_tick.as_micros()..).zip(batch) {
            let (clock, leap) = (Timestamp::from_micros(tick), self.leap);
            self.set_clock(clock);
            let date = dates.get((tick - first_tick.as_micros()) as usize).copied().flatten();
            let when = When { clock, leap, dated: date.unwrap_or(apparent(clock, leap)) };
            match self.table_mut(name) {
                Ok(table) => outcomes.push(table.mutate(mutation, when, refusal)),
                Err(kinds) => refusal.extend(kinds),
            }
        }
        outcomes
    }
}
