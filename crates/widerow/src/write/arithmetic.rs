//! What increments, appends and aggregates make of a value.

use std::fmt;

use super::check;
use crate::{Aggregate, AsValue, Error, ErrorKind, Result, Value, ValueBuf};

/// A column's family and qualifier, for messages.
#[derive(Clone, Copy)]
pub(super) struct Name<'a>(pub &'a str, pub &'a [u8]);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.escape_debug(), self.1.escape_ascii())
    }
}

#[inline]
pub(super) fn add(name: Name<'_>, value: Value<'_>, amount: i64) -> Result<i64> {
    let total = value.as_int().ok_or_else(|| wrong_type(name, value, "incremented"))?;
    total.checked_add(amount).ok_or_else(|| {
        Error::new(
            ErrorKind::Overflow,
            format!("{name} is {total}, and adding {amount} overflows 64 bits"),
        )
    })
}

pub(super) fn accumulate(
    name: Name<'_>,
    aggregate: Aggregate,
    state: Option<i64>,
    input: i64,
) -> Result<i64> {
    match (state, aggregate) {
        (None, _) => Ok(input),
        (Some(state), Aggregate::Sum) => add(name, Value::Int(state), input),
        (Some(state), Aggregate::Min) => Ok(state.min(input)),
        (Some(state), Aggregate::Max) => Ok(state.max(input)),
    }
}

pub(super) fn append(name: Name<'_>, value: &mut ValueBuf, suffix: Value<'_>) -> Result<()> {
    let head = value
        .as_value()
        .as_bytes()
        .ok_or_else(|| wrong_type(name, value.as_value(), "appended to"))?;
    let tail = suffix.as_bytes().unwrap_or_default();
    check::value_size(head.len() + tail.len())?;
    match (&mut *value, suffix) {
        (ValueBuf::Text(text), Value::Text(tail)) => text.push_str(tail),
        (ValueBuf::Text(text), _) => *value = ValueBuf::Bytes([text.as_bytes(), tail].concat()),
        (ValueBuf::Bytes(bytes), _) => bytes.extend_from_slice(tail),
        _ => {}
    }
    Ok(())
}

fn wrong_type(name: Name<'_>, value: Value<'_>, verb: &str) -> Error {
    Error::new(
        ErrorKind::WrongType,
        format!("{name} holds {}, which cannot be {verb}", value.type_name()),
    )
}
