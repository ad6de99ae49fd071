//! Validates mutations, as far as that is possible without reading the row.

use smallvec::SmallVec;
use widerow_model::arithmetic::ColumnName;
use widerow_model::errors::{self, check_limit};
use widerow_model::limits::*;
use widerow_model::retention::{Moment, Retention};
use widerow_model::{Error, Family, Granularity, Result, TimeRange, Timestamp, Value};

use crate::{Mutation, Operation};

/// A timestamp before this is treated as a mistake if a maximum age would remove its cell.
pub const END_OF_1970: Timestamp = Timestamp::from_secs(365 * 24 * 60 * 60);

/// Checks the form and the limits of one mutation. Returns whether it has an increment.
pub fn mutation(mutation: &Mutation) -> Result<bool> {
    if mutation.key().is_empty() {
        return Err(Error::invalid("a row key may not be empty"));
    }
    check_limit("the row key's length in bytes", mutation.key().len(), MAX_KEY_BYTES)?;
    mutation.token().map_or(Ok(()), token)?;
    if let Some(misuse) = mutation.misuse() {
        return Err(Error::invalid(format!("the mutation {misuse}")));
    }
    match mutation.condition() {
        Some(condition) => {
            condition.validate()?;
            Ok(operation_list(mutation, true)? | operation_list(mutation, false)?)
        }
        None => operation_list(mutation, true),
    }
}

/// Checks an idempotency token. An empty one is most likely a missing one, which unrelated
/// requests would share.
pub fn token(token: &[u8]) -> Result<()> {
    if token.is_empty() {
        return Err(Error::invalid("an idempotency token may not be empty"));
    }
    check_limit("the token's length in bytes", token.len(), MAX_TOKEN_BYTES)
}

/// Refuses a mutation that names a family which the table lacks, in its condition or in either
/// list. The condition must be a valid one.
pub fn families(mutation: &Mutation, has_family: impl Fn(&str) -> bool) -> Result<()> {
    let operations = mutation.operations(true).chain(mutation.operations(false));
    let mut named = operations.filter_map(Operation::family);
    let in_condition = mutation.condition().and_then(|it| it.unknown_family(&has_family));
    let unknown = in_condition.or_else(|| named.find(|family| !has_family(family)));
    unknown.map_or(Ok(()), |family| Err(errors::no_family(family)))
}

/// Checks the operations for one result of the condition. Returns whether any is an increment.
fn operation_list(mutation: &Mutation, matched: bool) -> Result<bool> {
    let operations = mutation.operations(matched);
    check_limit("the number of operations in the mutation", operations.len(), MAX_OPERATIONS)?;
    let mut counters = SmallVec::<[(&str, &[u8]); 4]>::new();
    for operation in operations {
        let (qualifier, timestamp, value) = match operation {
            Operation::Set { qualifier, timestamp, value, .. } => {
                (qualifier, timestamp, Some(value))
            }
            Operation::DeleteVersions { qualifier, .. } => (qualifier, None, None),
            Operation::DeleteFamily { .. } | Operation::DeleteRow => continue,
            Operation::Increment { family, qualifier, .. } => {
                counters.push((family, qualifier));
                (qualifier, None, None)
            }
            Operation::Append { suffix, .. } if suffix.as_bytes().is_none() => {
                return Err(Error::invalid(format!("{} cannot be appended", suffix.type_name())));
            }
            Operation::Append { qualifier, suffix, .. } => (qualifier, None, Some(suffix)),
            Operation::Accumulate { qualifier, timestamp, .. } => {
                (qualifier, Some(timestamp), None)
            }
        };
        check_limit("the qualifier's length in bytes", qualifier.len(), MAX_QUALIFIER_BYTES)?;
        let value_bytes = value.and_then(Value::as_bytes).map_or(0, <[u8]>::len);
        check_limit("the value's length in bytes", value_bytes, MAX_VALUE_BYTES)?;
        if let Some(micros) =
            timestamp.filter(|time| !TimeRange::ALL.contains(*time)).map(Timestamp::as_micros)
        {
            return Err(Error::invalid(format!("the timestamp {micros} lies before 1970")));
        }
    }
    let has_others = counters.len() < mutation.operations(matched).len();
    if !counters.is_empty() && has_others && !mutation.is_untyped() {
        counters.sort_unstable();
        mutation
            .operations(matched)
            .try_for_each(|operation| check_counter_conflict(operation, &counters))?;
    }
    Ok(!counters.is_empty())
}

/// Refuses an operation that sets, appends to or deletes an incremented column. `counters` must be
/// sorted and not empty.
fn check_counter_conflict(operation: Operation<'_>, counters: &[(&str, &[u8])]) -> Result<()> {
    let position = match operation {
        Operation::Set { family, qualifier, .. }
        | Operation::DeleteVersions { family, qualifier, .. }
        | Operation::Append { family, qualifier, .. } => {
            counters.binary_search(&(family, qualifier)).ok()
        }
        Operation::DeleteFamily { family } => {
            counters.binary_search_by_key(&family, |counter| counter.0).ok()
        }
        Operation::DeleteRow => Some(0),
        Operation::Increment { .. } | Operation::Accumulate { .. } => None,
    };
    let Some((family, qualifier)) = position.map(|position| counters[position]) else {
        return Ok(());
    };
    let column = ColumnName(family, qualifier);
    Err(Error::invalid(format!(
        "a mutation that increments {column} may not also set or delete it"
    )))
}

/// Refuses a timestamp that is finer than the table keeps.
#[inline]
pub fn granularity(granularity: Granularity, timestamp: Timestamp) -> Result<()> {
    if granularity.floor(timestamp) != timestamp {
        let micros = timestamp.as_micros();
        let message = format!("the table keeps milliseconds, and the timestamp {micros} is finer");
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// Refuses a cell dated in 1970 that its family's maximum age would remove at once. `position` is
/// the number of newer cells in its column.
pub fn age(
    (family, retention): (&str, &Retention),
    position: u32,
    timestamp: Timestamp,
    now: Timestamp,
) -> Result<()> {
    let keeps = |timestamp| retention.keeps(position, timestamp, Moment::exact(now));
    if timestamp < END_OF_1970 && !keeps(timestamp) && keeps(now) {
        return Err(Error::invalid(format!(
            "the timestamp {} lies in 1970, so the maximum age of the family {family:?} would \
             remove the cell at once: either it is a fixed timestamp meant to keep one cell (use \
             `replace`), or it is in seconds or milliseconds instead of microseconds",
            timestamp.as_micros()
        )));
    }
    Ok(())
}

/// Refuses a write of the wrong kind for a family that does, or does not, aggregate.
#[inline]
pub fn aggregation(
    Family { name, aggregate, .. }: &Family,
    operation: Operation<'_>,
) -> Result<()> {
    let problem = match (operation, aggregate) {
        (Operation::Accumulate { .. }, None) => "does not aggregate",
        (
            Operation::Set { .. } | Operation::Increment { .. } | Operation::Append { .. },
            Some(_),
        ) => "aggregates, so only `accumulate` writes to it",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the family {name:?} {problem}")))
}
