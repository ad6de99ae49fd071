//! Read-modify-write in the client, for mutations that Bigtable cannot take as they are.
//!
//! Bigtable's own increments wrap around, build on cells that await garbage collection, and cannot
//! be mixed with other changes. So the client reads the columns, computes plain cells, and writes
//! them on the condition that nothing it read has changed. If something has, it starts again.

use std::collections::BTreeMap;

use widerow::{
    AsValue, Cell, Condition, Error, ErrorKind, Filter, Mutation, Operation, Outcome, Result, Row,
    Schema, TimeRange, Timestamp, Value, ValueBuf,
};
use widerow_bigtable_proto::errors::unsupported;
use widerow_model::arithmetic::{Arithmetic, ColumnName};
use widerow_model::retention::Retention;

use super::retry::Effect;
use super::send::bigtable_encoder;
use super::table::Table;

/// The condition compares a value of up to this size. Since a filter's size is limited, it checks a
/// longer one by its timestamp alone, and the write then moves that timestamp on.
const MAX_COMPARED_BYTES: usize = 1 << 10;

/// Whether an operation depends on what the row holds.
pub fn needs_read(schema: &Schema, operation: Operation<'_>) -> bool {
    match operation {
        Operation::Increment { .. } | Operation::Append { .. } => true,
        Operation::DeleteVersions { family, times, .. } if times.oldest > Timestamp::ZERO => {
            schema.family(family).is_some_and(|it| Retention::new(&it.rule).counts_versions())
        }
        _ => false,
    }
}

/// What one attempt has built so far.
struct Resolved<'a> {
    /// A mutation that needs no read, on the condition that what was read is unchanged.
    plain: Mutation,
    /// The results of increments and appends, by family and qualifier.
    computed: BTreeMap<(&'a str, &'a [u8]), (Timestamp, ValueBuf)>,
}

impl Table {
    pub async fn read_modify_write(&self, mutation: &Mutation, schema: &Schema) -> Result<Outcome> {
        let mut attempts = self.connection.attempts(Effect::NotIdempotent);
        loop {
            let (mut plain, mut matched) = (Mutation::row(mutation.key()), true);
            if let Some(condition) = mutation.condition() {
                matched = self.holds(mutation.key(), condition).await?;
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
                let cells = resolved.computed.iter().map(|(&(family, qualifier), cell)| {
                    let (timestamp, value) = (cell.0, cell.1.as_value());
                    Cell { family, qualifier, timestamp, value, label: None }
                });
                let computed = Row::new(mutation.key(), cells, false);
                return Ok(Outcome::new(matched, false, timestamp, computed));
            }
            if !attempts.wait().await {
                return Err(Error::new(ErrorKind::Conflict, "other writers keep changing the row"));
            }
        }
    }

    /// Adds one operation to `resolved`, reading its column first if it depends on that.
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
            Operation::DeleteVersions { family, qualifier, .. }
                if needs_read(schema, operation) =>
            {
                // Also delete what lies below the oldest kept cell. With fewer versions above it,
                // it would come back within the rule's limit.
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
        let arithmetic = Arithmetic { name: ColumnName(family, qualifier), is_untyped: false };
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

/// Whether an operation sets or deletes cells of this column.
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
