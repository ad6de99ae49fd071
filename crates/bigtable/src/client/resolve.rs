//! Mutations that Bigtable cannot take as they are.
//!
//! Its own increments wrap around, build on cells that are still to be collected, and mix with no
//! other change. So the client reads the columns, computes plain cells, and writes them on the
//! condition that nothing it read has changed. If something has, it starts again.

use std::collections::BTreeMap;

use widerow::{
    AsValue, Cell, Condition, Error, ErrorKind, Filter, Mutation, Operation, Outcome, Result, Row,
    Schema, TimeRange, Timestamp, Value, ValueBuf,
};
use widerow_model::arithmetic::{Arithmetic, Name};
use widerow_model::retention::Retention;

use super::Table;
use super::retry::Effect;
use super::write::bigtable_encoder;
use crate::convert::unsupported;

/// A longer value is known by its timestamp alone, since a filter's size is limited.
const MAX_COMPARED_BYTES: usize = 1 << 10;

/// Whether an operation depends on what the row holds.
pub fn reads(schema: &Schema, operation: Operation<'_>) -> bool {
    match operation {
        Operation::Increment { .. } | Operation::Append { .. } => true,
        Operation::DeleteVersions { family, times, .. } if times.oldest > Timestamp::ZERO => {
            schema.family(family).is_some_and(|it| Retention::new(&it.rule).counts_versions())
        }
        _ => false,
    }
}

/// One attempt's plain mutation.
struct Resolved<'a> {
    plain: Mutation,
    computed: BTreeMap<(&'a str, &'a [u8]), (Timestamp, ValueBuf)>,
}

impl Table {
    pub(super) async fn resolve_and_mutate(
        &self,
        mutation: &Mutation,
        schema: &Schema,
    ) -> Result<Outcome> {
        let mut attempts = self.connection().attempts(Effect::Once);
        loop {
            let (mut plain, mut matched) = (Mutation::row(mutation.key()), true);
            if let Some(condition) = mutation.condition() {
                matched = self.test(mutation.key(), condition).await?;
                plain = plain.when(if matched { condition.clone() } else { !condition.clone() });
            }
            let encoder = bigtable_encoder(schema.granularity);
            let timestamp = encoder.assigned.unwrap_or_default();
            let mut resolved = Resolved { plain, computed: BTreeMap::new() };
            let operations = Vec::from_iter(
                mutation.operations(matched).filter(|_| matched || !mutation.is_required()),
            );
            for (position, &operation) in operations.iter().enumerate() {
                resolved = self
                    .resolve(resolved, operation, &operations[..position], schema, timestamp)
                    .await?;
            }
            if operations.is_empty()
                || self.check_and_mutate(&resolved.plain, encoder).await?.matched
            {
                let cells =
                    resolved.computed.iter().map(|(&(family, qualifier), (timestamp, value))| {
                        Cell {
                            family,
                            qualifier,
                            timestamp: *timestamp,
                            value: value.as_value(),
                            label: None,
                        }
                    });
                let computed = Row::new(mutation.key(), cells, false);
                return Ok(Outcome::new(matched, false, timestamp, computed));
            }
            if !attempts.wait().await {
                return Err(Error::new(ErrorKind::Conflict, "other writers keep changing the row"));
            }
        }
    }

    async fn resolve<'a>(
        &self,
        mut resolved: Resolved<'a>,
        operation: Operation<'a>,
        earlier: &[Operation<'_>],
        schema: &Schema,
        now: Timestamp,
    ) -> Result<Resolved<'a>> {
        let (family, qualifier) = match operation {
            Operation::Increment { family, qualifier, .. }
            | Operation::Append { family, qualifier, .. } => (family, qualifier),
            Operation::DeleteVersions { family, qualifier, .. } if reads(schema, operation) => {
                // Cells that the rule has pushed out would be lifted back within its limit.
                let stamps = Filter::column(family, qualifier).then(Filter::StripValue);
                let kept = self.get_row_with(resolved.plain.key(), &stamps).await?;
                if let Some(oldest) = kept.as_ref().and_then(|row| row.cells().last()) {
                    let times = TimeRange::new(..oldest.timestamp);
                    resolved.plain.push(Operation::DeleteVersions { family, qualifier, times });
                }
                return Ok(Resolved { plain: resolved.plain.with(operation), ..resolved });
            }
            _ => return Ok(Resolved { plain: resolved.plain.with(operation), ..resolved }),
        };
        if earlier.iter().any(|other| overwrites(*other, family, qualifier)) {
            return Err(unsupported(
                "on Bigtable, a mutation cannot append to what it has set or deleted",
            ));
        }
        let (timestamp, mut value) = match resolved.computed.remove(&(family, qualifier)) {
            Some((timestamp, value)) => (timestamp, Some(value)),
            None => {
                let latest = self.get_cell(resolved.plain.key(), family, qualifier).await?;
                let (unchanged, mut timestamp) = match &latest {
                    None => (!Condition::column_exists(family, qualifier), now),
                    Some(cell) => {
                        let mut same = Filter::column(family, qualifier).then(Filter::latest(1));
                        same = same.then(Filter::times(cell.timestamp()..=cell.timestamp()));
                        (same.into(), cell.timestamp())
                    }
                };
                resolved.plain = resolved.plain.when(unchanged);
                match latest.as_ref().map(|cell| cell.value()) {
                    Some(old) if old.to_bytes().len() <= MAX_COMPARED_BYTES => {
                        resolved.plain =
                            resolved.plain.when(Condition::equals(family, qualifier, old));
                    }
                    Some(_) => timestamp = timestamp.saturating_add(schema.granularity.step()),
                    None => {}
                }
                (timestamp.max(now), latest.map(|cell| cell.value().into()))
            }
        };
        let arithmetic = Arithmetic { name: Name(family, qualifier), is_untyped: false };
        let value = match operation {
            Operation::Append { suffix, .. } => {
                let mut value = value.take().unwrap_or(ValueBuf::Bytes(Vec::new()));
                arithmetic.append(&mut value, suffix).map(|()| value)?
            }
            Operation::Increment { amount, .. } => {
                let old = value.as_ref().map_or(Value::Int(0), ValueBuf::as_value);
                ValueBuf::Int(arithmetic.add(old.to_int().map_or(old, Value::Int), amount)?)
            }
            _ => return Ok(resolved),
        };
        resolved.plain = resolved.plain.set_at(family, qualifier, timestamp, &value);
        resolved.computed.insert((family, qualifier), (timestamp, value));
        Ok(resolved)
    }
}

fn overwrites(operation: Operation<'_>, family: &str, column: &[u8]) -> bool {
    operation.family().is_none_or(|name| name == family)
        && match operation {
            Operation::Set { qualifier, .. } | Operation::DeleteVersions { qualifier, .. } => {
                qualifier == column
            }
            Operation::DeleteFamily { .. } | Operation::DeleteRow => true,
            _ => false,
        }
}
