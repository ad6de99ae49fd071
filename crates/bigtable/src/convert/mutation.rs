//! Lists of operations, and their outcomes.

use bytes::Bytes;
use widerow::{
    Error, Granularity, Mutation, Operation, Outcome, Result, TimeRange, Timestamp, Value,
};
use widerow_model::errors;

use super::ensure;
use super::ranges::{decode_times, encode_times};
use super::value::{self, decode_name};
use crate::proto::data::{
    self, DeleteFromColumn, MutationKind as Kind, ReadModifyWriteRule, SetCell, TimestampRange,
    ToCell,
};
use crate::proto::{Blob, Dialect, Empty};

/// A `SetCell` with this timestamp takes the server's time.
const SERVER_TIME: i64 = -1;
/// The `timestamp_origin` of a reading of the client's clock, which may be rounded.
const CLIENT_AUTO_GENERATED: i32 = 2;

/// Adds a list's operations to `mutation`.
pub fn decode(
    list: &[data::Mutation],
    granularity: Granularity,
    mutation: &mut Mutation,
) -> Result<()> {
    for item in list {
        mutation.push(decode_operation(item, granularity)?);
    }
    Ok(())
}

#[inline]
fn decode_operation(item: &data::Mutation, granularity: Granularity) -> Result<Operation<'_>> {
    let time = |micros| {
        let (given, floor) =
            (Timestamp::from_micros(micros), granularity.floor(Timestamp::from_micros(micros)));
        ensure!(micros >= 0, "the timestamp {micros} is negative");
        ensure!(
            given == floor || item.timestamp_origin == CLIENT_AUTO_GENERATED,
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
            timestamp: Some(cell.timestamp_micros)
                .filter(|it| *it != SERVER_TIME)
                .map(time)
                .transpose()?,
            value: value::decode(&cell.value, cell.value_type)?,
        },
        Kind::DeleteFromColumn(DeleteFromColumn { family_name, column_qualifier, time_range }) => {
            let range = time_range.clone().unwrap_or_default();
            let is_inverted = range.end_micros != 0 && range.start_micros > range.end_micros;
            ensure!(!is_inverted, "the range of timestamps to delete ends before it starts");
            let (family, times) = (decode_name(family_name)?, decode_times(range));
            Operation::DeleteVersions { family, qualifier: column_qualifier, times }
        }
        Kind::DeleteFromFamily(name) => {
            Operation::DeleteFamily { family: decode_name(&name.value)? }
        }
        Kind::DeleteFromRow(_) => Operation::DeleteRow,
        // Merging NULL changes nothing, but the family must exist.
        Kind::MergeToCell(cell) if cell.input == data::Value::default() => {
            let (family, times) = (decode_name(&cell.family_name)?, widerow::TimeRange::EMPTY);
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
        Kind::Modify(rule) => decode_rule(rule)?,
    })
}

pub fn decode_rule(rule: &ReadModifyWriteRule) -> Result<Operation<'_>> {
    let (family, qualifier) = (decode_name(&rule.family_name)?, &rule.column_qualifier[..]);
    match (&rule.append_value, rule.increment_amount) {
        (Some(suffix), None) => Ok(Operation::Append {
            family,
            qualifier,
            suffix: value::decode(suffix, rule.value_type)?,
        }),
        (None, Some(amount)) => Ok(Operation::Increment { family, qualifier, amount }),
        _ => Err(Error::invalid("a rule must either append or increment")),
    }
}

/// How a client's operations are sent.
#[derive(Clone, Copy)]
pub struct Encoder {
    pub dialect: Dialect,
    /// The step between the table's timestamps.
    pub step_micros: i64,
    /// For cells that name no timestamp. `None` leaves it to the server.
    pub assigned: Option<Timestamp>,
}

impl Encoder {
    /// Only the native dialect has increments and appends.
    pub fn encode<'a>(
        self,
        list: impl Iterator<Item = Operation<'a>>,
    ) -> Result<Vec<data::Mutation>> {
        let kinds = list.filter_map(|operation| self.encode_operation(operation).transpose());
        kinds.map(|kind| Ok(data::Mutation { kind: Some(kind?), timestamp_origin: 0 })).collect()
    }

    /// `None` for one that changes nothing.
    fn encode_operation(self, operation: Operation<'_>) -> Result<Option<Kind>> {
        let copy = Bytes::copy_from_slice;
        let family_name = copy(operation.family().unwrap_or_default().as_bytes());
        Ok(Some(match operation {
            Operation::Set { qualifier, timestamp, value, .. } => Kind::SetCell(SetCell {
                family_name,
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
                        TimestampRange { start_micros: 1, end_micros: 1 }
                    }
                    None => return Ok(None),
                };
                Kind::DeleteFromColumn(DeleteFromColumn {
                    family_name,
                    column_qualifier: copy(qualifier),
                    time_range: (times != TimeRange::ALL).then_some(range),
                })
            }
            Operation::DeleteFamily { .. } => Kind::DeleteFromFamily(Blob { value: family_name }),
            Operation::DeleteRow => Kind::DeleteFromRow(Empty {}),
            Operation::Accumulate { qualifier, timestamp, input, .. } => {
                let mut cell = ToCell { family_name, ..ToCell::default() };
                cell.column_qualifier.raw_value = Some(copy(qualifier));
                cell.timestamp.raw_timestamp_micros = Some(timestamp.as_micros());
                cell.input.int_value = Some(input);
                Kind::AddToCell(cell.into())
            }
            Operation::Increment { qualifier, amount, .. } => Kind::Modify(ReadModifyWriteRule {
                family_name,
                column_qualifier: copy(qualifier),
                increment_amount: Some(amount),
                ..ReadModifyWriteRule::default()
            }),
            Operation::Append { qualifier, suffix, .. } => Kind::Modify(ReadModifyWriteRule {
                family_name,
                column_qualifier: copy(qualifier),
                append_value: Some(suffix.to_bytes().into_owned().into()),
                increment_amount: None,
                value_type: value::encode_type(suffix, self.dialect),
            }),
            _ => return Err(errors::unknown_variant(&operation)),
        }))
    }
}

pub fn encode_outcome(outcome: &Outcome, dialect: Dialect) -> Option<data::Outcome> {
    (dialect == Dialect::Native).then(|| data::Outcome {
        timestamp_micros: outcome.timestamp.as_micros(),
        repeated: outcome.repeated,
        too_old: outcome.too_old,
        computed: outcome.computed.as_ref().map(|row| value::encode_row(row, dialect)),
    })
}

/// `assigned` stands in for what a server of the Bigtable dialect does not tell.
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
