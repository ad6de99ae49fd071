//! A single cell as reads return it.

use std::fmt;
use std::ops::Range;

use widerow_bytes::{SharedBytes, as_text, range_within};
use widerow_model::{Timestamp, Value};

use crate::{Body, Entry};

/// One cell that keeps its bytes alive.
#[derive(Clone)]
pub struct CellBuf {
    timestamp: Timestamp,
    held: Held<SharedBytes>,
}

/// A cell whose contents, if any, are a place in a record.
pub(crate) struct Located(Timestamp, Held<Range<usize>>);

#[derive(Clone)]
enum Held<B> {
    Bytes(B),
    Text(B),
    Int(i64),
    Float(f64),
    Bool(bool),
}

impl<B> Held<B> {
    #[inline(always)]
    fn new<'a>(body: Body<'a>, hold: impl FnOnce(&'a [u8]) -> B) -> Option<Self> {
        Some(match body {
            Body::Bytes(bytes) => Self::Bytes(hold(bytes)),
            Body::Text(text) => Self::Text(hold(text)),
            Body::Int(number) => Self::Int(number),
            Body::Float(number) => Self::Float(number),
            Body::Bool(truth) => Self::Bool(truth),
            Body::DeleteDownTo(_) | Body::Nothing => return None,
        })
    }
}

impl Located {
    #[inline(always)]
    pub fn within(self, record: SharedBytes) -> CellBuf {
        let held = match self.1 {
            Held::Bytes(place) => Held::Bytes(record.part(place)),
            Held::Text(place) => Held::Text(record.part(place)),
            Held::Int(number) => Held::Int(number),
            Held::Float(number) => Held::Float(number),
            Held::Bool(truth) => Held::Bool(truth),
        };
        CellBuf { timestamp: self.0, held }
    }
}

impl CellBuf {
    /// A copy of `value`. `None` only if it has 2 GiB or so.
    pub fn new(timestamp: Timestamp, value: Value<'_>) -> Option<Self> {
        (value.as_bytes().map_or(0, <[u8]>::len) <= SharedBytes::MAX_BYTES).then_some(())?;
        Some(Self { timestamp, held: Held::new(value.into(), SharedBytes::from)? })
    }

    /// An entry of `record`, if it is a cell.
    #[inline(always)]
    pub(crate) fn locate(entry: &Entry<'_>, record: &[u8]) -> Option<Located> {
        let held = Held::new(entry.body, |contents| range_within(contents, record))?;
        Some(Located(entry.timestamp, held))
    }

    /// The cell's version.
    #[inline]
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// The cell's contents.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match &self.held {
            Held::Bytes(bytes) => Value::Bytes(bytes),
            Held::Text(text) => as_text(text).map_or(Value::Bytes(text), Value::Text),
            Held::Int(number) => Value::Int(*number),
            Held::Float(number) => Value::Float(*number),
            Held::Bool(truth) => Value::Bool(*truth),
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
