//! Row mutations, one operation at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use widerow::ErrorKind::{self, InvalidInput, NotFound, Overflow, WrongType};
use widerow::{
    Aggregate, Family, Granularity, Mutation, Operation, Schema, Timestamp, Value, ValueBuf,
};

use super::table::{Columns, apply_rules, removes};
use super::{Cell, Outcome, Refusal, Table, filter, read};

const END_OF_1970: Timestamp = Timestamp::from_secs(365 * 24 * 60 * 60);

impl Table {
    /// Carries on past an operation that is refused, to find every reason to refuse.
    pub(super) fn mutate(
        &mut self,
        mutation: &Mutation,
        clock: Timestamp,
        refusal: &mut Refusal,
    ) -> Outcome {
        let key = mutation.key();
        if is_malformed(mutation) {
            refusal.push(InvalidInput);
        }
        if let Some(token) = mutation.token() {
            let entry = (key.to_vec(), token.to_vec());
            if self.tokens.contains_key(&entry) {
                return Outcome::Repeated;
            }
            self.tokens.insert(entry, Some(clock));
        }

        let row = self.rows.remove(key).map(Rc::unwrap_or_clone).unwrap_or_default();
        let matched =
            mutation.condition().is_none_or(|test| filter::holds(test, key, &read::cells(&row)));
        let mut edit = Edit { schema: &self.schema, row, clock, computed: BTreeMap::new() };
        for operation in mutation.operations(matched) {
            let complaints = edit.complaints(operation);
            if complaints.is_empty() {
                refusal.extend(edit.apply(operation).err());
            }
            refusal.extend(complaints);
            apply_rules(&self.schema, &mut edit.row, clock);
        }

        let timestamp = edit.assigned();
        if !edit.row.is_empty() {
            self.rows.insert(key.to_vec(), Rc::new(edit.row));
        }
        Outcome::Applied { matched, timestamp, computed: edit.computed.into_values().collect() }
    }
}

/// Whether either list has an increment.
pub(super) fn increments(mutation: &Mutation) -> bool {
    let mut operations = mutation.operations(true).chain(mutation.operations(false));
    operations.any(|operation| matches!(operation, Operation::Increment { .. }))
}

/// Whether the mutation is wrong for every table and row, whichever list is taken.
fn is_malformed(mutation: &Mutation) -> bool {
    let is_bad = |operation: &Operation<'_>| match *operation {
        Operation::Set { timestamp: Some(timestamp), .. }
        | Operation::Accumulate { timestamp, .. } => timestamp < Timestamp::ZERO,
        Operation::Append { suffix, .. } => suffix.as_bytes().is_none(),
        _ => false,
    };
    let is_bad_list = |matched| {
        let list = Vec::from_iter(mutation.operations(matched));
        list.iter().any(|a| is_bad(a) || list.iter().any(|b| spoils_increment(a, b)))
    };
    mutation.key().is_empty()
        || mutation.condition().is_some_and(|test| !filter::is_valid_test(test))
        || is_bad_list(true)
        || is_bad_list(false)
}

fn spoils_increment(increment: &Operation<'_>, other: &Operation<'_>) -> bool {
    let Operation::Increment { family: f, qualifier: q, .. } = *increment else { return false };
    match *other {
        Operation::Set { family, qualifier, .. }
        | Operation::Append { family, qualifier, .. }
        | Operation::DeleteVersions { family, qualifier, .. } => (family, qualifier) == (f, q),
        Operation::DeleteFamily { family } => family == f,
        Operation::DeleteRow => true,
        _ => false,
    }
}

/// A row in the middle of a mutation.
struct Edit<'a> {
    schema: &'a Schema,
    row: Columns,
    clock: Timestamp,
    computed: BTreeMap<(String, Vec<u8>), Cell>,
}

impl Edit<'_> {
    fn assigned(&self) -> Timestamp {
        match self.schema.granularity {
            Granularity::Micros => self.clock,
            Granularity::Millis => Timestamp::from_millis(self.clock.as_millis()),
        }
    }

    fn family(&self, name: &str) -> Result<&Family, ErrorKind> {
        self.schema.family(name).ok_or(NotFound)
    }

    /// What is wrong with the operation in this table, whatever the row holds.
    fn complaints(&self, operation: Operation<'_>) -> Refusal {
        let (family, needs_aggregate, timestamp) = match operation {
            Operation::Set { family, timestamp, .. } => (family, Some(false), timestamp),
            Operation::Increment { family, .. } | Operation::Append { family, .. } => {
                (family, Some(false), None)
            }
            Operation::Accumulate { family, timestamp, .. } => {
                (family, Some(true), Some(timestamp))
            }
            Operation::DeleteVersions { family, .. } | Operation::DeleteFamily { family } => {
                (family, None, None)
            }
            _ => return Refusal::new(),
        };
        let family = self.family(family);
        let is_wrong_kind = family.is_ok_and(|it| needs_aggregate == Some(it.aggregate.is_none()));
        let is_too_fine = self.schema.granularity == Granularity::Millis
            && timestamp.is_some_and(|time| time.as_micros() % 1000 != 0);
        let invalid = (is_wrong_kind || is_too_fine).then_some(InvalidInput);
        family.err().into_iter().chain(invalid).collect()
    }

    fn apply(&mut self, operation: Operation<'_>) -> Result<(), ErrorKind> {
        match operation {
            Operation::Set { family, qualifier, timestamp, value } => {
                self.put(family, qualifier, timestamp.unwrap_or(self.assigned()), value.into())?;
            }
            Operation::DeleteVersions { family, qualifier, times } => {
                if let Some(versions) = self.row.get_mut(&column(family, qualifier)) {
                    versions.retain(|time, _| !(times.oldest..=times.newest).contains(time));
                }
            }
            Operation::DeleteFamily { family } => self.row.retain(|(name, _), _| name != family),
            Operation::DeleteRow => self.row.clear(),
            Operation::Increment { family, qualifier, amount } => {
                self.modify(family, qualifier, |latest| match latest {
                    None => Ok(ValueBuf::Int(amount)),
                    Some(ValueBuf::Int(n)) => {
                        n.checked_add(amount).map(ValueBuf::Int).ok_or(Overflow)
                    }
                    Some(_) => Err(WrongType),
                })?;
            }
            Operation::Append { family, qualifier, suffix } => {
                self.modify(family, qualifier, |latest| append(latest, suffix))?;
            }
            Operation::Accumulate { family, qualifier, timestamp, input } => {
                let stored =
                    self.row.get(&column(family, qualifier)).and_then(|it| it.get(&timestamp));
                let folded = match (stored, self.family(family)?.aggregate) {
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Sum)) => {
                        n.checked_add(input).ok_or(Overflow)?
                    }
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Min)) => input.min(*n),
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Max)) => input.max(*n),
                    _ => input,
                };
                self.put(family, qualifier, timestamp, ValueBuf::Int(folded))?;
            }
            _ => unreachable!("histories hold no other operation"),
        }
        Ok(())
    }

    fn put(
        &mut self,
        family: &str,
        qualifier: &[u8],
        timestamp: Timestamp,
        value: ValueBuf,
    ) -> Result<(), ErrorKind> {
        let rule = &self.schema.family(family).ok_or(NotFound)?.rule;
        let versions = self.row.entry(column(family, qualifier)).or_default();
        if timestamp < END_OF_1970 {
            let newer = versions.keys().filter(|time| **time > timestamp).count();
            let is_removed = |dated| removes(rule, newer, dated, self.clock);
            if is_removed(timestamp) && !is_removed(self.clock) {
                return Err(InvalidInput);
            }
        }
        versions.insert(timestamp, value);
        Ok(())
    }

    /// Writes a new latest version that is made from the old one.
    fn modify(
        &mut self,
        family: &str,
        qualifier: &[u8],
        make: impl FnOnce(Option<&ValueBuf>) -> Result<ValueBuf, ErrorKind>,
    ) -> Result<(), ErrorKind> {
        let latest = self.row.get(&column(family, qualifier)).and_then(|it| it.last_key_value());
        let timestamp = self.assigned().max(latest.map_or(Timestamp::ZERO, |(time, _)| *time));
        let value = make(latest.map(|(_, value)| value))?;
        self.put(family, qualifier, timestamp, value.clone())?;
        let (family, qualifier) = column(family, qualifier);
        let cell = Cell { family, qualifier, timestamp, value, label: None };
        self.computed.insert((cell.family.clone(), cell.qualifier.clone()), cell);
        Ok(())
    }
}

fn column(family: &str, qualifier: &[u8]) -> (String, Vec<u8>) {
    (family.into(), qualifier.into())
}

fn append(latest: Option<&ValueBuf>, suffix: Value<'_>) -> Result<ValueBuf, ErrorKind> {
    let start = match (latest, suffix) {
        (None, _) => return Ok(suffix.into()),
        (Some(ValueBuf::Text(text)), Value::Text(more)) => {
            return Ok(ValueBuf::Text(text.clone() + more));
        }
        (Some(ValueBuf::Text(text)), _) => text.as_bytes(),
        (Some(ValueBuf::Bytes(bytes)), _) => bytes,
        _ => return Err(WrongType),
    };
    Ok(ValueBuf::Bytes([start, &suffix.to_bytes()].concat()))
}
