//! Tablestore's limits, and its rules for names, values and sizes.

use std::time::Duration;

use widerow::Value;

use crate::Result;
use crate::error::{ensure, quoted};

pub const MAX_BODY_BYTES: usize = 5 << 20;
/// Work on more bytes than this would hold up other calls, so it is offloaded.
pub const LIGHT_BYTES: usize = 256 << 10;
pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_KEY_COLUMNS: usize = 4;
pub const MAX_DEFINED_COLUMNS: usize = 32;
pub const MAX_KEY_VALUE_BYTES: usize = 1 << 10;
pub const MAX_VALUE_BYTES: usize = 2 << 20;
/// The most columns that a write has in one row, or that a read names.
pub const MAX_COLUMNS: usize = 1024;
pub const MAX_FILTER_NODES: usize = 32;
pub const MAX_BATCH_GET_ROWS: usize = 100;
pub const MAX_BATCH_WRITE_ROWS: usize = 200;
/// The most data that one request, or one transaction, writes.
pub const MAX_WRITE_BYTES: usize = 4 << 20;
pub const MAX_PAGE_ROWS: u64 = 5000;
pub const MAX_PAGE_BYTES: usize = 4 << 20;
/// Every timestamp is less than this.
pub const END_OF_TIME_MILLIS: i64 = i64::MAX / 1000;
/// How far a row's timestamps may run ahead of the clock before its writers wait. In a table with
/// several versions, each write to a row is dated at least a millisecond after the last.
pub const MAX_TIMESTAMP_LEAD: Duration = Duration::from_millis(10);

const CAPACITY_UNIT_BYTES: usize = 4 << 10;

/// Checks a name. `kind` is "table" or "column".
pub fn check_name(kind: &str, name: impl AsRef<[u8]>) -> Result<()> {
    let name = name.as_ref();
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    ensure!(is_valid, "Invalid {kind} name: {}.", quoted(name));
    Ok(())
}

/// Checks a value that is written to an attribute, or compared with one.
pub fn check_value(column: &[u8], value: Value<'_>) -> Result<()> {
    let is_finite = value.as_float().is_none_or(f64::is_finite);
    ensure!(is_finite, "The value of column {} can't be NaN or infinite.", quoted(column));
    check_length("attribute", column, value, MAX_VALUE_BYTES)
}

pub fn check_length(kind: &str, column: &[u8], value: Value<'_>, limit: usize) -> Result<()> {
    let length = value_bytes(value);
    ensure!(
        length <= limit,
        "The length of {kind} column: {} exceeds the MaxLength:{limit} with CurrentLength:{length}.",
        quoted(column)
    );
    Ok(())
}

pub fn check_column_count(count: usize, limit: usize) -> Result<()> {
    ensure!(count <= limit, "The number of columns from the request exceeded the limit: {limit}.");
    Ok(())
}

pub fn check_row_count(rows: usize, limit: usize) -> Result<()> {
    ensure!(rows <= limit, "Rows count exceeds the upper limit: {limit}.");
    Ok(())
}

/// What a value adds to the size of its cell.
pub fn value_bytes(value: Value<'_>) -> usize {
    match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::Text(text) => text.len(),
        Value::Int(_) | Value::Float(_) => 8,
        Value::Bool(_) => 1,
    }
}

/// The capacity that reading or writing so many bytes consumes.
pub fn capacity_units(bytes: usize) -> i32 {
    i32::try_from(bytes.div_ceil(CAPACITY_UNIT_BYTES).max(1)).unwrap_or(i32::MAX)
}
