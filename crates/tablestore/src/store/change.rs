//! Checks one row's put, update or delete, turns it into a mutation, and builds its response.

use bytes::Bytes;
use widerow::{Condition, Mutation, Operation, Outcome, TimeRange, Timestamp, Value};

use super::filter::ColumnFilter;
use super::table::{ATTRIBUTES, MARKER, Table};
use crate::error::{ensure, quoted};
use crate::key::NewKey;
use crate::limits::{self, END_OF_TIME_MILLIS, capacity_units};
use crate::wire::messages::{
    self, Capacity, ReturnContent, ReturnType, RowExistence, RowResponse, WriteType,
};
use crate::wire::plainbuffer::{self, Cell, Datum, Row, decode_row, encode_row};
use crate::{Error, Result};

pub struct RowChange<'a> {
    table: &'a Table,
    pub key: NewKey,
    /// The mutation, without its condition. Both are empty after [`Self::take_mutation`].
    mutation: Mutation,
    condition: Option<Condition>,
    returns: (ReturnType, &'a [Bytes]),
    key_bytes: usize,
    /// The size of the key and the cells.
    pub size_bytes: usize,
    consumes_read: bool,
    increments: bool,
}

impl<'a> RowChange<'a> {
    pub fn new(
        table: &'a Table,
        kind: WriteType,
        row: &'a [u8],
        condition: &messages::Condition,
        returns: &'a ReturnContent,
    ) -> Result<Self> {
        let Row { key: key_cells, attributes, is_deleted } = decode_row(row)?;
        let is_delete = kind == WriteType::Delete;
        ensure!(is_deleted == is_delete, "Only DeleteRow has the delete marker, and it must.");
        match kind {
            WriteType::Put => {
                ensure!(attributes.iter().all(|it| it.operation.is_none()), "PutRow can only put.")
            }
            WriteType::Update => {
                ensure!(table.definition.allows_update, "The table does not allow updates.");
                ensure!(!attributes.is_empty(), "Attribute column is missing.");
            }
            WriteType::Delete => ensure!(attributes.is_empty(), "DeleteRow takes no attributes."),
        }
        // An error in the key is returned last: it fails only this row of a batch, whereas any
        // other error fails the whole request.
        let key = table.key.encode_new(&key_cells);
        let mutation =
            mutation(table, kind, key.as_ref().map_or(&[], |it| &it.bytes), &attributes)?;
        let increments = check_increments(&attributes, returns)?;
        let return_type = ReturnType::try_from(returns.return_type);
        let return_type = return_type.map_err(|_| Error::invalid("The return type is unknown."))?;
        let has_column_condition = condition.column_condition.is_some();
        let condition = decode_condition(table, condition)?;

        let key = key?;
        ensure!(
            !key.lacks_number() || !is_delete && !has_column_condition,
            "AUTO_INCREMENT can't be used in a delete, or with a column condition."
        );
        let key_bytes = key_cells.iter().map(Cell::size_bytes).sum();
        Ok(Self {
            table,
            key,
            mutation,
            consumes_read: condition.is_some(),
            condition,
            returns: (return_type, &returns.return_column_names),
            key_bytes,
            size_bytes: key_bytes + attributes.iter().map(Cell::size_bytes).sum::<usize>(),
            increments,
        })
    }

    /// Whether the row's contents can make the change fail.
    pub fn depends_on_row(&self) -> bool {
        self.consumes_read || self.increments
    }

    /// Gives the key its auto-increment number, if it lacks one.
    pub fn assign_number(&mut self, number: impl FnOnce() -> i64) {
        if self.key.fill(number) {
            let numbered = Mutation::row(&self.key.bytes).dated_by_clock();
            self.mutation = self.mutation.operations(true).fold(numbered, Mutation::with);
        }
    }

    /// Gives the finished mutation. Call it once, after any [`Self::assign_number`].
    pub fn take_mutation(&mut self) -> Mutation {
        let mut mutation = std::mem::replace(&mut self.mutation, Mutation::row([]));
        // Updates within one millisecond must each leave a version.
        if self.table.retention.max_versions > 1 {
            mutation = mutation.later_than(MARKER, []);
        }
        self.condition.take().into_iter().fold(mutation, Mutation::require)
    }

    pub fn respond(&self, outcome: &Outcome) -> RowResponse {
        let row = match self.returns {
            (ReturnType::PrimaryKey, _) => {
                self.table.key.decode(&self.key.bytes).map(|key| encode_row(key.cells(), []))
            }
            (ReturnType::AfterModify, names @ [_, ..]) => outcome.computed.as_ref().map(|row| {
                let cells = row.cells().filter(|cell| names.iter().any(|it| it == cell.qualifier));
                encode_row([], cells.map(Cell::from))
            }),
            _ => None,
        };
        let read = if self.consumes_read { capacity_units(self.key_bytes) } else { 0 };
        RowResponse { consumed: Capacity::new(read, capacity_units(self.size_bytes)), row }
    }
}

fn mutation(table: &Table, kind: WriteType, key: &[u8], cells: &[Cell<'_>]) -> Result<Mutation> {
    let (mut mutation, mut writes) = (Mutation::row(key).dated_by_clock(), kind == WriteType::Put);
    if kind != WriteType::Update {
        mutation.push(Operation::DeleteRow);
    }
    for cell in cells {
        let operation = operation(table, cell)?;
        writes |= !matches!(operation, Operation::DeleteVersions { .. });
        mutation.push(operation);
    }
    Ok(if writes { mutation.set(MARKER, [], true) } else { mutation })
}

fn operation<'a>(table: &Table, cell: &Cell<'a>) -> Result<Operation<'a>> {
    use plainbuffer::Operation::{DeleteAll, DeleteOne, Increment};
    let (family, qualifier) = (ATTRIBUTES, cell.name);
    limits::check_name("column", qualifier)?;
    ensure!(
        !table.key.has_column(qualifier),
        "Duplicated attribute column name with primary key column: {}.",
        quoted(qualifier)
    );
    ensure!(
        cell.millis.is_none_or(|millis| (0..END_OF_TIME_MILLIS).contains(&millis)),
        "A timestamp must be in range: [0, {END_OF_TIME_MILLIS})."
    );
    let timestamp = cell.millis.map(Timestamp::from_millis);
    Ok(match (cell.operation, cell.datum, timestamp) {
        (None, Some(Datum::Value(value)), _) => {
            limits::check_value(qualifier, value)?;
            cell.millis.map_or(Ok(()), |millis| table.check_version(millis))?;
            Operation::Set { family, qualifier, timestamp, value }
        }
        (Some(DeleteAll), None, None) => {
            Operation::DeleteVersions { family, qualifier, times: TimeRange::ALL }
        }
        (Some(DeleteOne), None, Some(time)) => {
            Operation::DeleteVersions { family, qualifier, times: TimeRange::new(time..=time) }
        }
        (Some(Increment), Some(Datum::Value(Value::Int(amount))), None) => {
            Operation::Increment { family, qualifier, amount }
        }
        (operation, ..) => {
            let rule = match operation {
                None => "A put takes a plain value",
                Some(DeleteAll) => "A delete of all versions takes no value and no timestamp",
                Some(DeleteOne) => "A delete of one version takes a timestamp and no value",
                Some(Increment) => "An increment takes an INTEGER and no timestamp",
            };
            return Err(Error::invalid(format!("{rule}: {}.", quoted(qualifier))));
        }
    })
}

/// Checks the increments and the columns to return, and says whether there are any increments. The
/// library would catch some of these errors too, but would fail only one row of a batch.
fn check_increments(cells: &[Cell<'_>], returns: &ReturnContent) -> Result<bool> {
    let counters =
        || cells.iter().filter(|cell| cell.operation == Some(plainbuffer::Operation::Increment));
    for Cell { name, .. } in counters() {
        let changes = cells.iter().filter(|cell| cell.name == *name).count();
        ensure!(
            changes == 1,
            "An incremented column can't be changed again in the request: {}.",
            quoted(name)
        );
    }
    let names = &returns.return_column_names;
    ensure!(names.len() <= limits::MAX_COLUMNS, "Too many columns are to be returned.");
    for name in names {
        ensure!(
            returns.return_type != ReturnType::PrimaryKey as i32
                && counters().any(|it| it.name == name),
            "Only an incremented column can be returned, and not with RT_PK: {}.",
            quoted(name)
        );
    }
    Ok(counters().next().is_some())
}

fn decode_condition(table: &Table, given: &messages::Condition) -> Result<Option<Condition>> {
    let of_row = match RowExistence::try_from(given.row_existence) {
        Ok(RowExistence::Ignore) => None,
        Ok(RowExistence::ExpectExist) => Some(Condition::row_exists()),
        Ok(RowExistence::ExpectNotExist) => Some(!Condition::row_exists()),
        Err(_) => return Err(Error::invalid("The row existence expectation is unknown.")),
    };
    let Some(encoded) = given.column_condition.clone() else { return Ok(of_row) };
    let ColumnFilter::Test(of_columns) = ColumnFilter::decode(encoded, &table.key)? else {
        return Err(Error::invalid("A page of columns can't be a condition."));
    };
    Ok(Some(Condition::All(of_row.into_iter().chain([of_columns]).collect())))
}
