//! Row mutations, one operation at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use widerow::ErrorKind::{
    self, ClockInDoubt, ConditionFailed, InvalidInput, NotFound, Overflow, WrongType,
};
use widerow::{
    Aggregate, Condition, Family, Granularity, Mutation, Operation, Schema, Timestamp, Value,
    ValueBuf,
};

use super::leap::{Leap, apparent, window};
use super::table::{Columns, apply_rules, removes};
use super::{Cell, Outcome, Refusal, Table, filter, read};

const END_OF_1970: Timestamp = Timestamp::from_secs(365 * 24 * 60 * 60);

type Result<T> = std::result::Result<T, ErrorKind>;
/// A family and a qualifier.
type Column<'a> = (&'a str, &'a [u8]);

/// The time of a mutation.
#[derive(Clone, Copy)]
pub struct When {
    /// The trusted time at which it reads.
    pub clock: Timestamp,
    pub leap: Option<Leap>,
    /// The time that it gives its cells.
    pub dated: Timestamp,
}

impl Table {
    /// Applies a mutation. It goes on past a refused operation, to collect every reason in
    /// `refusal`.
    pub fn mutate(&mut self, mutation: &Mutation, when: When, refusal: &mut Refusal) -> Outcome {
        let key = mutation.key();
        if is_malformed(mutation) {
            refusal.push(InvalidInput);
        }
        let token = mutation.token().map(|token| (key.to_vec(), token.to_vec()));
        match token.as_ref().and_then(|token| self.tokens.recall(token, mutation)) {
            Some(Ok(first)) => return first.repeated(),
            Some(Err(kind)) => refusal.push(kind),
            None => {}
        }

        let row = self.rows.remove(key).map(Rc::unwrap_or_clone).unwrap_or_default();
        let (schema, computed) = (&self.schema, BTreeMap::new());
        let mut edit = Edit { schema, mutation, row, when, computed, too_old: 0 };
        let matched = mutation.condition().is_none_or(|test| edit.test(test, refusal));
        for operation in mutation.operations(matched) {
            let schema_errors = edit.schema_errors(operation);
            if schema_errors.is_empty() {
                refusal.extend(edit.apply(operation).err());
            }
            refusal.extend(schema_errors);
            apply_rules(schema, &mut edit.row, when.clock);
        }

        let (timestamp, too_old) = (edit.assigned(), edit.too_old);
        if !edit.row.is_empty() {
            self.rows.insert(key.to_vec(), Rc::new(edit.row));
        }
        let computed = edit.computed.into_values().collect();
        let outcome = Outcome { matched, repeated: false, timestamp, computed, too_old };
        if let Some(token) = token {
            self.tokens.record(token, when.clock, mutation.clone(), outcome.clone());
        }
        outcome
    }
}

/// Whether either branch of the mutation has an increment.
pub(super) fn increments(mutation: &Mutation) -> bool {
    let mut operations = mutation.operations(true).chain(mutation.operations(false));
    operations.any(|operation| matches!(operation, Operation::Increment { .. }))
}

/// Whether the mutation is invalid for every table and row, whichever branch is taken.
fn is_malformed(mutation: &Mutation) -> bool {
    let is_bad = |operation: &Operation<'_>| match *operation {
        Operation::Set { timestamp: Some(timestamp), .. }
        | Operation::Accumulate { timestamp, .. } => timestamp < Timestamp::ZERO,
        Operation::Append { suffix, .. } => suffix.as_bytes().is_none(),
        _ => false,
    };
    let is_bad_list = |matched| {
        let list = Vec::from_iter(mutation.operations(matched));
        list.iter().any(|a| is_bad(a) || list.iter().any(|b| conflicts_with_increment(a, b)))
    };
    mutation.key().is_empty()
        || mutation.condition().is_some_and(|test| !filter::is_valid_condition(test))
        || is_bad_list(true)
        || is_bad_list(false)
}

fn conflicts_with_increment(increment: &Operation<'_>, other: &Operation<'_>) -> bool {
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
    mutation: &'a Mutation,
    row: Columns,
    when: When,
    computed: BTreeMap<(String, Vec<u8>), Cell>,
    too_old: u32,
}

impl Edit<'_> {
    fn assigned(&self) -> Timestamp {
        match self.schema.granularity {
            Granularity::Micros => self.when.dated,
            Granularity::Millis => Timestamp::from_millis(self.when.dated.as_millis()),
        }
    }

    fn apparent(&self) -> Timestamp {
        apparent(self.when.clock, self.when.leap)
    }

    /// The row as reads see it.
    fn shown(&self) -> Vec<Cell> {
        let mut shown = self.row.clone();
        apply_rules(self.schema, &mut shown, self.apparent());
        read::cells(&shown)
    }

    /// Whether a cell from before the leap in doubt is hidden by that leap.
    fn is_hidden(&self, cell: &Cell) -> bool {
        let is_older = |leap| cell.timestamp < *window(leap).start();
        self.when.leap.is_some_and(is_older) && !self.shown().contains(cell)
    }

    fn test(&self, condition: &Condition, refusal: &mut Refusal) -> bool {
        let (mutation, kept) = (self.mutation, read::cells(&self.row));
        let holds = filter::holds(condition, mutation.key(), &self.shown());
        if holds != filter::holds(condition, mutation.key(), &kept)
            && kept.iter().any(|it| self.is_hidden(it))
        {
            refusal.push(ClockInDoubt);
        }
        let operations = mutation.operations(true).chain(mutation.operations(false));
        let mut named = operations.filter_map(Operation::family).chain(filter::families(condition));
        refusal.extend(named.find_map(|name| self.family(name).err()));
        if !holds && mutation.is_required() {
            refusal.push(ConditionFailed);
        }
        holds
    }

    /// The timestamp that makes a new cell its column's latest. Under a rule that keeps one
    /// version, this removes later cells instead of dating the new one after them.
    fn newest_timestamp(&mut self, column: Column<'_>) -> Result<Timestamp> {
        let rule = &self.family(column.0)?.rule;
        let keeps_one = removes(rule, 1, self.when.clock, self.when.clock);
        let (assigned, column) = (self.assigned(), owned(column));
        let latest = self.row.get(&column).and_then(|versions| versions.keys().next_back());
        match latest.filter(|time| **time > assigned && !self.mutation.is_dated_by_clock()) {
            None => Ok(assigned),
            Some(_) if keeps_one => {
                self.row.remove(&column);
                Ok(assigned)
            }
            Some(ahead) => {
                let step = if self.schema.granularity == Granularity::Millis { 1000 } else { 1 };
                ahead.as_micros().checked_add(step).map(Timestamp::from_micros).ok_or(InvalidInput)
            }
        }
    }

    /// Puts a cell whose timestamp the caller chose, and counts it if it is already too old.
    fn put_at(&mut self, column: Column<'_>, timestamp: Timestamp, value: ValueBuf) -> Result<()> {
        let rule = &self.family(column.0)?.rule;
        self.too_old += u32::from(removes(rule, 0, timestamp, self.apparent()));
        self.put(column, timestamp, value)
    }

    fn family(&self, name: &str) -> Result<&Family> {
        self.schema.family(name).ok_or(NotFound)
    }

    /// What is wrong with the operation in this table, whatever the row holds.
    fn schema_errors(&self, operation: Operation<'_>) -> Refusal {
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

    fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        match operation {
            Operation::Set { family, qualifier, timestamp: Some(timestamp), value } => {
                self.put_at((family, qualifier), timestamp, value.into())?;
            }
            Operation::Set { family, qualifier, timestamp: None, value } => {
                let timestamp = self.newest_timestamp((family, qualifier))?;
                self.put((family, qualifier), timestamp, value.into())?;
            }
            Operation::DeleteVersions { family, qualifier, times } => {
                if let Some(versions) = self.row.get_mut(&owned((family, qualifier))) {
                    versions.retain(|time, _| !(times.oldest..=times.newest).contains(time));
                }
            }
            Operation::DeleteFamily { family } => self.row.retain(|(name, _), _| name != family),
            Operation::DeleteRow => self.row.clear(),
            Operation::Increment { family, qualifier, amount } => {
                self.modify((family, qualifier), |latest| {
                    let number = match latest {
                        None => 0,
                        Some(ValueBuf::Int(number)) => *number,
                        Some(ValueBuf::Bytes(bytes)) => {
                            i64::from_be_bytes(bytes[..].try_into().or(Err(WrongType))?)
                        }
                        Some(_) => return Err(WrongType),
                    };
                    number.checked_add(amount).map(ValueBuf::Int).ok_or(Overflow)
                })?;
            }
            Operation::Append { family, qualifier, suffix } => {
                self.modify((family, qualifier), |latest| append(latest, suffix))?;
            }
            Operation::Accumulate { family, qualifier, timestamp, input } => {
                let stored =
                    self.row.get(&owned((family, qualifier))).and_then(|it| it.get(&timestamp));
                let folded = match (stored, self.family(family)?.aggregate) {
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Sum)) => {
                        n.checked_add(input).ok_or(Overflow)?
                    }
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Min)) => input.min(*n),
                    (Some(ValueBuf::Int(n)), Some(Aggregate::Max)) => input.max(*n),
                    _ => input,
                };
                self.put_at((family, qualifier), timestamp, ValueBuf::Int(folded))?;
            }
            _ => unreachable!("histories hold no other operation"),
        }
        Ok(())
    }

    fn put(&mut self, column: Column<'_>, timestamp: Timestamp, value: ValueBuf) -> Result<()> {
        let rule = &self.schema.family(column.0).ok_or(NotFound)?.rule;
        let now = self.apparent();
        let versions = self.row.entry(owned(column)).or_default();
        if timestamp < END_OF_1970 {
            let newer = versions.keys().filter(|time| **time > timestamp).count();
            let is_removed = |dated| removes(rule, newer, dated, now);
            if is_removed(timestamp) && !is_removed(now) {
                return Err(InvalidInput);
            }
        }
        versions.insert(timestamp, value);
        Ok(())
    }

    /// Writes a new latest version that is made from the old one.
    fn modify(
        &mut self,
        column: Column<'_>,
        make: impl FnOnce(Option<&ValueBuf>) -> Result<ValueBuf>,
    ) -> Result<()> {
        let is_in_column = |cell: &Cell| (&*cell.family, &*cell.qualifier) == column;
        let stored = read::cells(&self.row).into_iter().find(is_in_column);
        if stored.is_some_and(|it| self.is_hidden(&it)) {
            return Err(ClockInDoubt);
        }
        let latest = self.shown().into_iter().find(is_in_column);
        let timestamp =
            self.assigned().max(latest.as_ref().map_or(Timestamp::ZERO, |it| it.timestamp));
        let value = make(latest.as_ref().map(|cell| &cell.value))?;
        self.put(column, timestamp, value.clone())?;
        let (family, qualifier) = owned(column);
        let cell = Cell { family, qualifier, timestamp, value, label: None };
        self.computed.insert(owned(column), cell);
        Ok(())
    }
}

fn owned((family, qualifier): Column<'_>) -> (String, Vec<u8>) {
    (family.into(), qualifier.into())
}

fn append(latest: Option<&ValueBuf>, suffix: Value<'_>) -> Result<ValueBuf> {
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
