//! Read-modify-write in the client, for mutations that Bigtable cannot take as they are.
//!
//! Bigtable's own increments wrap around, build on cells that await garbage collection, and cannot
//! be mixed with other changes. So the client reads the columns, computes plain cells, and writes
//! them on the condition that nothing it read has changed. If something has, it starts again.

use std::collections::BTreeMap;

use widerow::Operation::{Append, DeleteFamily, DeleteRow, DeleteVersions, Increment, Set};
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
        Increment { .. } | Append { .. } => true,
        DeleteVersions { family, times, .. } if times.oldest > Timestamp::ZERO => {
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
        let (key, mut attempts) = (mutation.key(), self.connection.attempts(Effect::NotIdempotent));
        loop {
            let (mut plain, mut matched) = (Mutation::row(key), true);
            if let Some(condition) = mutation.condition() {
                matched = self.holds(key, condition).await?;
                plain = plain.when(if matched { condition.clone() } else { !condition.clone() });
            }
            let encoder = bigtable_encoder(schema.granularity);
            let now = encoder.assigned.unwrap_or_default();
            let mut resolved = Resolved { plain, computed: BTreeMap::new() };
            let is_applied = matched || !mutation.is_required();
            let operations = Vec::from_iter(mutation.operations(matched).filter(|_| is_applied));
            for (at, &operation) in operations.iter().enumerate() {
                resolved =
                    self.resolve(resolved, operation, &operations[..at], schema, now).await?;
            }
            let Resolved { plain, computed } = resolved;
            if operations.is_empty() || self.check_and_mutate(&plain, encoder).await?.matched {
                let cells = computed.iter().map(|(&(family, qualifier), cell)| {
                    let (timestamp, value) = (cell.0, cell.1.as_value());
                    Cell { family, qualifier, timestamp, value, label: None }
                });
                return Ok(Outcome::new(matched, false, now, Row::new(key, cells, false)));
            }
            if !attempts.wait().await {
                return Err(Error::new(ErrorKind::Conflict, "other writers keep changing the row"));
            }
        }
    }

    /// Adds one operation to what is resolved, reading its column first if it depends on that.
    async fn resolve<'a>(
        &self,
        Resolved { mut plain, mut computed }: Resolved<'a>,
        operation: Operation<'a>,
        earlier: &[Operation<'_>],
        schema: &Schema,
        now: Timestamp,
    ) -> Result<Resolved<'a>> {
        let (Increment { family, qualifier, .. } | Append { family, qualifier, .. }) = operation
        else {
            if let DeleteVersions { family, qualifier, .. } = operation
                && needs_read(schema, operation)
            {
                // Also delete what lies below the oldest kept cell. With fewer versions above it,
                // it would come back within the rule's limit.
                let stamps = Filter::column(family, qualifier).then(Filter::StripValue);
                let kept = self.get_row_with(plain.key(), &stamps).await?;
                if let Some(oldest) = kept.as_ref().and_then(|row| row.cells().last()) {
                    let times = TimeRange::new(..oldest.timestamp);
                    plain.push(DeleteVersions { family, qualifier, times });
                }
            }
            return Ok(Resolved { plain: plain.with(operation), computed });
        };
        if earlier.iter().any(|other| overwrites(*other, family, qualifier)) {
            let message = "on Bigtable, a mutation cannot append to what it has set or deleted";
            return Err(unsupported(message));
        }
        let (timestamp, old) = if let Some((time, value)) = computed.remove(&(family, qualifier)) {
            (time, Some(value))
        } else if let Some(cell) = self.get_cell(plain.key(), family, qualifier).await? {
            let (mut time, value) = (cell.timestamp(), cell.value());
            let latest = Filter::column(family, qualifier).then(Filter::latest(1));
            plain = plain.when(latest.then(Filter::times(time..=time)));
            if value.to_bytes().len() <= MAX_COMPARED_BYTES {
                plain = plain.when(Condition::equals(family, qualifier, value));
            } else {
                time = time.saturating_add(schema.granularity.step());
            }
            (time.max(now), Some(value.into()))
        } else {
            plain = plain.when(!Condition::column_exists(family, qualifier));
            (now, None)
        };
        let arithmetic = Arithmetic { name: ColumnName(family, qualifier), is_untyped: false };
        let new = match operation {
            Append { suffix, .. } => {
                let mut value = old.unwrap_or(ValueBuf::Bytes(Vec::new()));
                arithmetic.append(&mut value, suffix).map(|()| value)?
            }
            Increment { amount, .. } => {
                let old = old.as_ref().map_or(Value::Int(0), ValueBuf::as_value);
                ValueBuf::Int(arithmetic.add(old.to_int().map_or(old, Value::Int), amount)?)
            }
            _ => return Ok(Resolved { plain, computed }),
        };
        plain = plain.set_at(family, qualifier, timestamp, &new);
        computed.insert((family, qualifier), (timestamp, new));
        Ok(Resolved { plain, computed })
    }
}

/// Whether an operation sets or deletes cells of this column.
fn overwrites(operation: Operation<'_>, family: &str, column: &[u8]) -> bool {
    match operation {
        _ if operation.family().is_some_and(|name| name != family) => false,
        Set { qualifier, .. } | DeleteVersions { qualifier, .. } => qualifier == column,
        DeleteFamily { .. } | DeleteRow => true,
        _ => false,
    }
}
