//! What can be refused without looking at the database.

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;
use widerow_model::limits::*;

use super::Change;
use super::arithmetic::Name;
use crate::{Error, Mutation, Operation, Result, TimeRange, Timestamp, Value};

/// Checks the form and the limits of a commit, and gives its size.
pub(super) fn changes(changes: &[Change<'_>]) -> Result<usize> {
    check("the number of mutations in the batch", changes.len(), MAX_OPERATIONS)?;
    let bytes = changes.iter().map(|change| change.mutation.size_bytes()).sum();
    check("the commit's size in bytes", bytes, MAX_COMMIT_BYTES)?;
    let mut increments = false;
    for change in changes {
        increments |= mutation(change.mutation)?;
    }
    if increments && changes.len() > 1 {
        incremented_rows_come_once(changes)?;
    }
    Ok(bytes)
}

/// Gives whether the mutation has an increment.
fn mutation(mutation: &Mutation) -> Result<bool> {
    if mutation.key().is_empty() {
        return Err(Error::invalid("a row key may not be empty"));
    }
    check("the row key's length in bytes", mutation.key().len(), MAX_KEY_BYTES)?;
    check("the token's length in bytes", mutation.token().map_or(0, <[u8]>::len), MAX_TOKEN_BYTES)?;
    match mutation.condition() {
        Some(condition) => {
            condition.validate()?;
            Ok(list(mutation, true)? | list(mutation, false)?)
        }
        None if mutation.operations(false).len() > 0 => {
            Err(Error::invalid("the mutation has operations after `otherwise`, but no condition"))
        }
        None => list(mutation, true),
    }
}

fn list(mutation: &Mutation, matched: bool) -> Result<bool> {
    let operations = mutation.operations(matched);
    check("the number of operations in the mutation", operations.len(), MAX_OPERATIONS)?;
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
        check("the qualifier's length in bytes", qualifier.len(), MAX_QUALIFIER_BYTES)?;
        value_size(value.and_then(Value::as_bytes).map_or(0, <[u8]>::len))?;
        if let Some(micros) =
            timestamp.filter(|time| !TimeRange::ALL.contains(*time)).map(Timestamp::as_micros)
        {
            return Err(Error::invalid(format!("the timestamp {micros} lies before 1970")));
        }
    }
    if !counters.is_empty() && counters.len() < mutation.operations(matched).len() {
        counters.sort_unstable();
        mutation
            .operations(matched)
            .try_for_each(|operation| spares_counters(operation, &counters))?;
    }
    Ok(!counters.is_empty())
}

pub(super) fn value_size(bytes: usize) -> Result<()> {
    check("the value's length in bytes", bytes, MAX_VALUE_BYTES)
}

/// `counters` are sorted, and there is at least one.
fn spares_counters(operation: Operation<'_>, counters: &[(&str, &[u8])]) -> Result<()> {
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
    let column = Name(family, qualifier);
    Err(Error::invalid(format!(
        "a mutation that increments {column} may not also set or delete it"
    )))
}

fn incremented_rows_come_once(changes: &[Change<'_>]) -> Result<()> {
    let mut rows = HashMap::with_capacity(changes.len());
    for Change { table, mutation } in changes {
        let mut operations = mutation.operations(true).chain(mutation.operations(false));
        let increments =
            operations.any(|operation| matches!(operation, Operation::Increment { .. }));
        if rows
            .insert((table.id, mutation.key()), increments)
            .is_some_and(|earlier| earlier || increments)
        {
            let key = mutation.key().escape_ascii();
            return Err(Error::invalid(format!(
                "the batch increments the row \"{key}\", and so may not have a second mutation for it"
            )));
        }
    }
    Ok(())
}
