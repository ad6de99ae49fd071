//! Mutations and their outcomes. The protocol's `Mutation` is the library's [`Operation`].

use bytes::Bytes;
use widerow::{
    Error, Granularity, Mutation, Operation, Outcome, Result, TimeRange, Timestamp, Value,
};
use widerow_model::errors;

use super::ranges::{decode_times, encode_times};
use super::value::{self, decode_name};
use crate::messages::Extended;
use crate::messages::data::mutation::{DeleteFromColumn, DeleteFromFamily, DeleteFromRow};
use crate::messages::data::read_modify_write_rule::Rule;
use crate::messages::data::{
    self, MutationKind as Kind, NativeReadModifyWriteRule, ReadModifyWriteRule, SetCell,
    TimestampRange, ToCell, ValueType,
};
use crate::{Dialect, ensure};

/// A `SetCell` with this timestamp takes the server's time.
const SERVER_TIME: i64 = -1;
/// The `timestamp_origin` of a timestamp from the client's clock, which the server may round down.
const CLIENT_AUTO_GENERATED: i32 = 2;

/// `row` with a list's operations added.
pub fn decode(
    list: &[data::Mutation],
    granularity: Granularity,
    row: Mutation,
) -> Result<Mutation> {
    list.iter().try_fold(row, |row, item| Ok(row.with(decode_operation(item, granularity)?)))
}

#[inline]
fn decode_operation(item: &data::Mutation, granularity: Granularity) -> Result<Operation<'_>> {
    let time = |micros| {
        let floor = granularity.floor(Timestamp::from_micros(micros));
        ensure!(micros >= 0, "the timestamp {micros} is negative");
        ensure!(
            floor.as_micros() == micros || item.timestamp_origin == CLIENT_AUTO_GENERATED,
            "Timestamp granularity mismatch: the table keeps milliseconds, and {micros} is finer"
        );
        Ok(floor)
    };
    let kind =
        item.kind.as_ref().ok_or_else(|| Error::invalid("a mutation is of no known kind"))?;
    Ok(match kind {
        Kind::SetCell(cell) => Operation::Set {
            family: decode_name(&cell.family_name)?,
            qualifier: &cell.column_qualifier,
            timestamp: match cell.timestamp_micros {
                SERVER_TIME => None,
                micros => Some(time(micros)?),
            },
            value: value::decode(&cell.value, cell.value_type)?,
        },
        Kind::DeleteFromColumn(DeleteFromColumn { family_name, column_qualifier, time_range }) => {
            let range = time_range.unwrap_or_default();
            let (start, end) = (range.start_timestamp_micros, range.end_timestamp_micros);
            let is_inverted = end != 0 && start > end;
            ensure!(!is_inverted, "the range of timestamps to delete ends before it starts");
            let times = decode_times(range);
            Operation::DeleteVersions { family: family_name, qualifier: column_qualifier, times }
        }
        Kind::DeleteFromFamily(delete) => Operation::DeleteFamily { family: &delete.family_name },
        Kind::DeleteFromRow(_) => Operation::DeleteRow,
        // Merging NULL changes nothing, but the family must exist.
        Kind::MergeToCell(cell) if cell.input == data::Value::default() => {
            let (family, times) = (decode_name(&cell.family_name)?, TimeRange::EMPTY);
            Operation::DeleteVersions { family, qualifier: &[], times }
        }
        Kind::AddToCell(cell) | Kind::MergeToCell(cell) => {
            let ToCell { family_name, column_qualifier, timestamp, input } = &**cell;
            let state = input.bytes_value.as_ref().or(input.raw_value.as_ref());
            let input = input.int_value.or_else(|| Value::Bytes(state?).to_int());
            let (Some(qualifier), Some(micros), Some(input)) =
                (&column_qualifier.raw_value, timestamp.raw_timestamp_micros, input)
            else {
                let needs = "a raw qualifier, a raw timestamp, and an integer or its 8 bytes";
                return Err(Error::invalid(format!("a write to an aggregate needs {needs}")));
            };
            let (family, timestamp) = (decode_name(family_name)?, time(micros)?);
            Operation::Accumulate { family, qualifier, timestamp, input }
        }
        Kind::ReadModifyWrite(rule) => decode_rule(rule)?,
    })
}

/// An append or an increment.
pub fn decode_rule(rule: &NativeReadModifyWriteRule) -> Result<Operation<'_>> {
    let (family, qualifier) = (&*rule.base.family_name, &*rule.base.column_qualifier);
    Ok(match rule.base.rule {
        Some(Rule::AppendValue(ref suffix)) => {
            let suffix = value::decode(suffix, rule.native.value_type)?;
            Operation::Append { family, qualifier, suffix }
        }
        Some(Rule::IncrementAmount(amount)) => Operation::Increment { family, qualifier, amount },
        None => return Err(Error::invalid("a rule must either append or increment")),
    })
}

/// Encodes a client's operations.
#[derive(Clone, Copy)]
pub struct Encoder {
    /// What the server understands.
    pub dialect: Dialect,
    /// The step between the table's timestamps.
    pub step_micros: i64,
    /// The timestamp of cells that have none. `None` leaves it to the server.
    pub assigned: Option<Timestamp>,
}

impl Encoder {
    /// Encodes a list. Increments and appends are valid in it only in the native dialect.
    pub fn encode<'a>(
        self,
        list: impl Iterator<Item = Operation<'a>>,
    ) -> Result<Vec<data::Mutation>> {
        let kinds = list.filter_map(|operation| self.encode_operation(operation).transpose());
        kinds.map(|kind| Ok(data::Mutation { kind: Some(kind?), timestamp_origin: 0 })).collect()
    }

    /// `None` for an operation that changes nothing.
    fn encode_operation(self, operation: Operation<'_>) -> Result<Option<Kind>> {
        let copy = Bytes::copy_from_slice;
        let family = operation.family().unwrap_or_default();
        let read_modify_write = |qualifier, rule, value_type| {
            let (family_name, column_qualifier) = (family.into(), copy(qualifier));
            let base = ReadModifyWriteRule { family_name, column_qualifier, rule: Some(rule) };
            Kind::ReadModifyWrite(Extended { base, native: ValueType { value_type } })
        };
        Ok(Some(match operation {
            Operation::Set { qualifier, timestamp, value, .. } => Kind::SetCell(SetCell {
                family_name: copy(family.as_bytes()),
                column_qualifier: copy(qualifier),
                timestamp_micros: timestamp
                    .or(self.assigned)
                    .map_or(SERVER_TIME, Timestamp::as_micros),
                value: value.to_bytes().into_owned().into(),
                value_type: value::encode_type(value, self.dialect),
            }),
            Operation::DeleteVersions { qualifier, times, .. } => {
                let range = match encode_times(times, self.step_micros) {
                    Some(range) => range,
                    // It deletes nothing, but the server must still check its family.
                    None if self.dialect == Dialect::Native => {
                        TimestampRange { start_timestamp_micros: 1, end_timestamp_micros: 1 }
                    }
                    None => return Ok(None),
                };
                Kind::DeleteFromColumn(DeleteFromColumn {
                    family_name: family.into(),
                    column_qualifier: copy(qualifier),
                    time_range: (times != TimeRange::ALL).then_some(range),
                })
            }
            Operation::DeleteFamily { .. } => {
                Kind::DeleteFromFamily(DeleteFromFamily { family_name: family.into() })
            }
            Operation::DeleteRow => Kind::DeleteFromRow(DeleteFromRow {}),
            Operation::Accumulate { qualifier, timestamp, input, .. } => {
                let mut cell = ToCell { family_name: copy(family.as_bytes()), ..ToCell::default() };
                cell.column_qualifier.raw_value = Some(copy(qualifier));
                cell.timestamp.raw_timestamp_micros = Some(timestamp.as_micros());
                cell.input.int_value = Some(input);
                Kind::AddToCell(cell.into())
            }
            Operation::Increment { qualifier, amount, .. } => {
                read_modify_write(qualifier, Rule::IncrementAmount(amount), 0)
            }
            Operation::Append { qualifier, suffix, .. } => {
                let rule = Rule::AppendValue(suffix.to_bytes().into_owned().into());
                read_modify_write(qualifier, rule, value::encode_type(suffix, self.dialect))
            }
            _ => return Err(errors::unknown_variant(&operation)),
        }))
    }
}

/// `None` unless the dialect is native.
pub fn encode_outcome(outcome: &Outcome, dialect: Dialect) -> Option<data::Outcome> {
    (dialect == Dialect::Native).then(|| data::Outcome {
        timestamp_micros: outcome.timestamp.as_micros(),
        repeated: outcome.repeated,
        too_old: outcome.too_old,
        computed: outcome.computed.as_ref().map(|row| value::encode_row(row, dialect)),
    })
}

/// Bigtable sends no `outcome`, so there the timestamp is the one that the client has `assigned`.
pub fn decode_outcome(
    matched: bool,
    outcome: Option<data::Outcome>,
    assigned: Option<Timestamp>,
) -> Result<Outcome> {
    let data::Outcome { timestamp_micros, repeated, computed, too_old } =
        outcome.unwrap_or_default();
    let timestamp = assigned.unwrap_or(Timestamp::from_micros(timestamp_micros));
    let computed = computed.as_ref().map_or(Ok(None), value::decode_row)?;
    let mut outcome = Outcome::new(matched, repeated, timestamp, computed);
    outcome.too_old = too_old;
    Ok(outcome)
}
