//! Predicting which cells a table's retention rules will hide, from its schema and the clock.

use std::time::{Duration, SystemTime};

use widerow::{Mutation, Operation, Schema, Timestamp};
use widerow_client::Database;
use widerow_model::retention::{Moment, Rules};

/// A table's rules and its database's clock. For a remote database it uses this machine's clock.
#[derive(Clone, Debug)]
pub struct Expiry {
    rules: Rules,
    embedded: Option<widerow::Database>,
}

impl Expiry {
    /// For the table of `db` that has this schema.
    pub fn new(db: &Database, schema: &Schema) -> Self {
        let mut families = schema.families.clone();
        families.sort_by(|a, b| a.name.cmp(&b.name));
        Self { rules: Rules::new(&families), embedded: db.embedded().ok().cloned() }
    }

    /// Whether any family has a maximum age.
    pub fn is_possible(&self) -> bool {
        self.rules.expires()
    }

    /// How many of the cells that `mutation` gives a timestamp are [too old](Self::is_too_old).
    pub fn too_old_cells(&self, mutation: &Mutation) -> u64 {
        if !self.rules.expires() {
            return 0;
        }
        let too_old = mutation.operations(true).filter(|operation| match *operation {
            Operation::Set { family, timestamp: Some(timestamp), .. }
            | Operation::Accumulate { family, timestamp, .. } => self.is_too_old(family, timestamp),
            _ => false,
        });
        too_old.count() as u64
    }

    /// Whether the family's maximum age removes such a cell, even as its column's newest.
    pub fn is_too_old(&self, family: &str, timestamp: Timestamp) -> bool {
        !self.keeps(family, 0, timestamp, Duration::ZERO)
    }

    /// Whether the family's rule depends on how many newer cells a column has.
    pub fn counts_versions(&self, family: &str) -> bool {
        self.rules.of(family.as_bytes()).counts_versions()
    }

    /// Whether a cell with `position` newer versions will still be kept when `after` has passed.
    pub(crate) fn keeps(
        &self,
        family: &str,
        position: u32,
        timestamp: Timestamp,
        after: Duration,
    ) -> bool {
        let now = self.embedded.as_ref().map_or_else(|| SystemTime::now().into(), |db| db.now());
        let then = now.saturating_add(after);
        self.rules.of(family.as_bytes()).keeps(position, timestamp, Moment::exact(then))
    }
}
