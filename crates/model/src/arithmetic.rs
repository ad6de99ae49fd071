//! Computes the new value for an increment, an append or an aggregate.

use std::fmt;

use widerow_base::errors::check_limit;
use widerow_base::{Error, ErrorKind, Result};

use crate::limits::MAX_VALUE_BYTES;
use crate::{Aggregate, AsValue, Value, ValueBuf};

/// A column's family and qualifier, for messages.
#[derive(Clone, Copy)]
pub struct ColumnName<'a>(pub &'a str, pub &'a [u8]);

impl fmt::Display for ColumnName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.escape_debug(), self.1.escape_ascii())
    }
}

/// The read-modify-write operations on one column.
#[derive(Clone, Copy)]
pub struct Arithmetic<'a> {
    /// The column, for error messages.
    pub name: ColumnName<'a>,
    /// Whether values are treated as plain bytes. See `Mutation::untyped`.
    pub is_untyped: bool,
}

impl Arithmetic<'_> {
    /// Adds `amount` to `value`, for an increment.
    #[inline]
    pub fn add(self, value: Value<'_>, amount: i64) -> Result<i64> {
        let name = self.name;
        if self.is_untyped {
            let message = || format!("{name} is not 8 bytes long, and so cannot be incremented");
            let total = value.as_int().or_else(|| Value::Bytes(&value.to_bytes()).to_int());
            let total = total.ok_or_else(|| Error::new(ErrorKind::WrongType, message()))?;
            return Ok(total.wrapping_add(amount));
        }
        let total = value.to_int().ok_or_else(|| wrong_type(name, value, "incremented"))?;
        total.checked_add(amount).ok_or_else(|| {
            let message = format!("{name} is {total}, and adding {amount} overflows 64 bits");
            Error::new(ErrorKind::Overflow, message)
        })
    }

    /// Combines an aggregate cell's value, if it has one, with `input`.
    pub fn accumulate(self, aggregate: Aggregate, state: Option<i64>, input: i64) -> Result<i64> {
        match (state, aggregate) {
            (None, _) => Ok(input),
            (Some(state), Aggregate::Sum) => self.add(Value::Int(state), input),
            (Some(state), Aggregate::Min) => Ok(state.min(input)),
            (Some(state), Aggregate::Max) => Ok(state.max(input)),
        }
    }

    /// Appends in place.
    pub fn append(self, value: &mut ValueBuf, suffix: Value<'_>) -> Result<()> {
        let name = self.name;
        if self.is_untyped && value.as_value().as_bytes().is_none() {
            *value = ValueBuf::Bytes(value.as_value().to_bytes().into());
        }
        let head = value
            .as_value()
            .as_bytes()
            .ok_or_else(|| wrong_type(name, value.as_value(), "appended to"))?;
        let tail = suffix.as_bytes().unwrap_or_default();
        check_limit("the value's length in bytes", head.len() + tail.len(), MAX_VALUE_BYTES)?;
        match (&mut *value, suffix) {
            (ValueBuf::Text(text), Value::Text(tail)) => text.push_str(tail),
            (ValueBuf::Text(text), _) => *value = ValueBuf::Bytes([text.as_bytes(), tail].concat()),
            (ValueBuf::Bytes(bytes), _) => bytes.extend_from_slice(tail),
            _ => {}
        }
        Ok(())
    }
}

fn wrong_type(name: ColumnName<'_>, value: Value<'_>, verb: &str) -> Error {
    let message = format!("{name} holds {}, which cannot be {verb}", value.type_name());
    Error::new(ErrorKind::WrongType, message)
}
