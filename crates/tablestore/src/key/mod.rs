//! Encodes typed primary keys as row keys that sort in the same order.
//!
//! ```text
//! key     = column*
//! integer = eight bytes, big-endian, with the sign bit inverted
//! string  = its bytes, with 00 as 01 01 and 01 as 01 02, and then 00        (binary alike)
//! ```
//!
//! So `("ab", 1)` is `61 62 00 80 00 00 00 00 00 00 01`. No encoded value is a prefix of
//! another, so rows have the same first columns exactly if their keys have that prefix.

mod range;
#[cfg(test)]
mod tests;
mod text;

use widerow::{AsValue, Value, ValueBuf};

use crate::error::{ensure, quoted};
use crate::limits::{self, MAX_KEY_COLUMNS, MAX_KEY_VALUE_BYTES};
use crate::wire::messages::{ColumnSchema, KeyOption, KeyType};
use crate::wire::plainbuffer::{Cell, Datum};
use crate::{Code, Error, Result};

const END: u8 = 0;
const ESCAPE: u8 = 1;

/// The key columns of a Tablestore table. With them its row keys can be formatted and parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySchema {
    columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Column {
    name: String,
    kind: KeyType,
    is_auto_increment: bool,
}

/// A row key, which may still lack its auto-increment number.
#[derive(Debug)]
pub(crate) struct NewKey {
    pub bytes: Vec<u8>,
    /// The offset in `bytes` of the missing number.
    number_at: Option<usize>,
}

/// A row key, decoded into its columns' values.
pub(crate) struct Key<'a> {
    schema: &'a KeySchema,
    values: Vec<ValueBuf>,
}

impl KeySchema {
    pub(crate) fn new(schema: &[ColumnSchema]) -> Result<Self> {
        ensure!(
            (1..=MAX_KEY_COLUMNS).contains(&schema.len()),
            "The number of primary key columns must be in range: [1, {MAX_KEY_COLUMNS}]."
        );
        let mut key = Self { columns: Vec::new() };
        for ColumnSchema { name, kind, option } in schema {
            limits::check_name("column", name)?;
            ensure!(!key.has_column(name.as_bytes()), "Duplicated primary key name: '{name}'.");
            let unknown = || format!("The key column '{name}' must be INTEGER, STRING or BINARY.");
            let kind = KeyType::try_from(*kind).map_err(|_| Error::invalid(unknown()))?;
            let may_auto_increment =
                kind == KeyType::Integer && !key.columns.is_empty() && !key.has_auto_increment();
            ensure!(
                option.is_none()
                    || may_auto_increment && *option == Some(KeyOption::AutoIncrement as i32),
                "Only one INTEGER key column, and not the first, may be AUTO_INCREMENT: '{name}'."
            );
            let is_auto_increment = option.is_some();
            key.columns.push(Column { name: name.clone(), kind, is_auto_increment });
        }
        Ok(key)
    }

    pub(crate) fn has_column(&self, name: &[u8]) -> bool {
        self.columns.iter().any(|column| column.name.as_bytes() == name)
    }

    pub(crate) fn has_auto_increment(&self) -> bool {
        self.columns.iter().any(|column| column.is_auto_increment)
    }

    /// Encodes a key in which every column has a value.
    pub(crate) fn encode(&self, cells: &[Cell<'_>]) -> Result<Vec<u8>> {
        encode(&self.columns, cells, false).map(|key| key.bytes)
    }

    /// Encodes the key of a write, which may leave an auto-increment column to the server.
    pub(crate) fn encode_new(&self, cells: &[Cell<'_>]) -> Result<NewKey> {
        encode(&self.columns, cells, true)
    }

    /// The prefix of the rows whose partition key is the one cell given.
    pub(crate) fn encode_partition(&self, cells: &[Cell<'_>]) -> Result<Vec<u8>> {
        ensure!(cells.len() == 1, "A transaction's key must be the partition key alone.");
        encode(&self.columns[..1], cells, false).map(|key| key.bytes)
    }

    /// The prefix that `key` shares with the other rows of its partition.
    pub(crate) fn partition<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        self.columns[0].length_in(key).map_or(key, |length| &key[..length])
    }

    /// Decodes a row key. Gives `None` if it was not written through this schema.
    pub(crate) fn decode(&self, mut key: &[u8]) -> Option<Key<'_>> {
        let mut values = Vec::new();
        for column in &self.columns {
            let bytes = key.split_off(..column.length_in(key)?)?;
            values.push(match column.kind {
                KeyType::Integer => ValueBuf::Int(Value::Bytes(bytes).to_int()? ^ i64::MIN),
                KeyType::String => ValueBuf::Text(String::from_utf8(unescape(bytes)?).ok()?),
                KeyType::Binary => ValueBuf::Bytes(unescape(bytes)?),
            });
        }
        key.is_empty().then_some(Key { schema: self, values })
    }
}

impl Column {
    /// The length of this column's encoded value, with which `key` starts.
    fn length_in(&self, key: &[u8]) -> Option<usize> {
        match self.kind {
            KeyType::Integer => (key.len() >= 8).then_some(8),
            _ => key.iter().position(|byte| *byte == END).map(|end| end + 1),
        }
    }

    /// Refuses a request's cell unless it is a datum for this column.
    fn check(&self, cell: &Cell<'_>) -> Result<()> {
        let Self { name, kind, .. } = self;
        let (Some(datum), None, None) = (cell.datum, cell.operation, cell.millis) else {
            let message =
                format!("The key column {} takes a value and no more.", quoted(cell.name));
            return Err(Error::invalid(message));
        };
        if cell.name != name.as_bytes() {
            let input = quoted(cell.name);
            return Err(mismatch("name", &input[1..input.len() - 1], name));
        }
        if let Datum::Value(value) = datum {
            let meta = match kind {
                KeyType::Integer => "VT_INTEGER",
                KeyType::String => "VT_STRING",
                KeyType::Binary => "VT_BLOB",
            };
            let input = match value {
                Value::Int(_) => "VT_INTEGER",
                Value::Text(_) => "VT_STRING",
                Value::Bytes(_) => "VT_BLOB",
                Value::Float(_) => "VT_DOUBLE",
                Value::Bool(_) => "VT_BOOLEAN",
            };
            if input != meta {
                return Err(mismatch("type", input, meta));
            }
            limits::check_length("primary key", cell.name, value, MAX_KEY_VALUE_BYTES)?;
        }
        Ok(())
    }
}

impl NewKey {
    pub fn lacks_number(&self) -> bool {
        self.number_at.is_some()
    }

    /// Fills in the auto-increment number if it is missing, and says whether it was.
    pub fn fill(&mut self, number: impl FnOnce() -> i64) -> bool {
        let Some(at) = self.number_at.take() else { return false };
        self.bytes[at..at + 8].copy_from_slice(&integer_bytes(number()));
        true
    }
}

impl Key<'_> {
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let columns = self.schema.columns.iter();
        columns.zip(self.values()).map(|(column, value)| Cell::new(&column.name, value))
    }

    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        self.values.iter().map(ValueBuf::as_value)
    }
}

/// Checks a request's key against the columns, and gives what it holds for each.
fn checked_data<'a>(
    columns: &[Column],
    cells: &[Cell<'a>],
) -> Result<impl Iterator<Item = Datum<'a>>> {
    if cells.len() != columns.len() {
        return Err(mismatch("size", &cells.len().to_string(), &columns.len().to_string()));
    }
    columns.iter().zip(cells).try_for_each(|(column, cell)| column.check(cell))?;
    Ok(cells.iter().filter_map(|cell| cell.datum))
}

fn encode(columns: &[Column], cells: &[Cell<'_>], may_create: bool) -> Result<NewKey> {
    let mut key = NewKey { bytes: Vec::with_capacity(64), number_at: None };
    for (column, datum) in columns.iter().zip(checked_data(columns, cells)?) {
        match datum {
            Datum::Value(value) => put_value(&mut key.bytes, value),
            Datum::AutoIncrement if may_create && column.is_auto_increment => {
                key.number_at = Some(key.bytes.len());
                put_value(&mut key.bytes, Value::Int(0));
            }
            datum => return Err(misplaced(column, datum)),
        }
    }
    Ok(key)
}

fn mismatch(what: &str, input: &str, meta: &str) -> Error {
    Error::new(Code::InvalidPK, format!("Validate PK {what} fail. Input: {input}, Meta: {meta}."))
}

fn misplaced(column: &Column, datum: Datum<'_>) -> Error {
    let what = if datum == Datum::AutoIncrement { "AUTO_INCREMENT" } else { "INF_MIN or INF_MAX" };
    Error::invalid(format!("The key column '{}' can't be {what} here.", column.name))
}

/// Appends the encoding of `value`, which must be an integer, a string or a binary.
fn put_value(key: &mut Vec<u8>, value: Value<'_>) {
    if let Value::Int(number) = value {
        return key.extend_from_slice(&integer_bytes(number));
    }
    for &byte in value.as_bytes().unwrap_or_default() {
        match byte {
            END | ESCAPE => key.extend([ESCAPE, byte + 1]),
            plain => key.push(plain),
        }
    }
    key.push(END);
}

fn integer_bytes(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// Decodes a string or a binary, which includes its end mark.
fn unescape(encoded: &[u8]) -> Option<Vec<u8>> {
    let mut input = encoded.strip_suffix(&[END])?.iter();
    let mut bytes = Vec::with_capacity(input.len());
    while let Some(&byte) = input.next() {
        bytes.push(match byte {
            ESCAPE => input.next().filter(|next| matches!(next, 1 | 2))? - 1,
            plain => plain,
        });
    }
    Some(bytes)
}
