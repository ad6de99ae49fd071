//! A single cell as reads return it.

use std::fmt;
use std::ops::Range;

use widerow_bytes::{SharedBytes, as_text, range_within};
use widerow_model::{StoredValue, Timestamp, Value};

use crate::entry::{Body, Entry};

/// A timestamp and a value that do not borrow from a row. Cloning is cheap.
#[derive(Clone)]
pub struct CellBuf {
    timestamp: Timestamp,
    value: StoredValue<SharedBytes>,
}

/// A cell whose bytes or text are a range of a record. It borrows nothing, so the record's buffer
/// can be moved into the [`CellBuf`] without touching its reference count.
pub(crate) struct Located(Timestamp, StoredValue<Range<usize>>);

/// The value of `body`, if it is a cell. `store` converts bytes and text.
#[inline]
fn stored<'a, B>(body: Body<'a>, store: impl FnOnce(&'a [u8]) -> B) -> Option<StoredValue<B>> {
    Some(match body {
        Body::Bytes(bytes) => StoredValue::Bytes(store(bytes)),
        Body::Text(text) => StoredValue::Text(store(text)),
        Body::Int(number) => StoredValue::Int(number),
        Body::Float(number) => StoredValue::Float(number),
        Body::Bool(truth) => StoredValue::Bool(truth),
        Body::DeleteDownTo(_) | Body::Marker => return None,
    })
}

impl Located {
    /// Locates an entry of `record`, if it is a cell.
    #[inline]
    pub fn new(entry: &Entry<'_>, record: &[u8]) -> Option<Self> {
        Some(Self(entry.timestamp, stored(entry.body, |contents| range_within(contents, record))?))
    }

    /// The cell, sharing the buffer of the record in which it was located.
    #[inline]
    pub fn into_cell(self, record: SharedBytes) -> CellBuf {
        let value = match self.1 {
            StoredValue::Bytes(range) => StoredValue::Bytes(record.part(range)),
            StoredValue::Text(range) => StoredValue::Text(record.part(range)),
            StoredValue::Int(number) => StoredValue::Int(number),
            StoredValue::Float(number) => StoredValue::Float(number),
            StoredValue::Bool(truth) => StoredValue::Bool(truth),
        };
        CellBuf { timestamp: self.0, value }
    }
}

impl CellBuf {
    /// A cell with a copy of `value`. `None` only if the value is about 2 GiB or longer.
    pub fn new(timestamp: Timestamp, value: Value<'_>) -> Option<Self> {
        (value.as_bytes().map_or(0, <[u8]>::len) <= SharedBytes::MAX_BYTES).then_some(())?;
        Some(Self { timestamp, value: stored(value.into(), SharedBytes::from)? })
    }

    /// The cell's timestamp.
    #[inline]
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// The cell's value.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match &self.value {
            StoredValue::Bytes(bytes) => Value::Bytes(bytes),
            StoredValue::Text(text) => as_text(text).map_or(Value::Bytes(text), Value::Text),
            StoredValue::Int(number) => Value::Int(*number),
            StoredValue::Float(number) => Value::Float(*number),
            StoredValue::Bool(truth) => Value::Bool(*truth),
        }
    }
}

impl PartialEq for CellBuf {
    fn eq(&self, other: &Self) -> bool {
        (self.timestamp(), self.value()) == (other.timestamp(), other.value())
    }
}

impl fmt::Debug for CellBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.value(), self.timestamp())
    }
}
