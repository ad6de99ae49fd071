//! Typed cell values.

use std::borrow::Cow;
use std::cmp::Ordering;

/// What a cell holds. A value keeps the type that it was written with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Any bytes.
    Bytes(&'a [u8]),
    /// UTF-8 text.
    Text(&'a str),
    /// A 64-bit integer, as counters are.
    Int(i64),
    /// A 64-bit float.
    Float(f64),
    /// True or false.
    Bool(bool),
}

impl<'a> Value<'a> {
    /// The contents, if this is bytes or text.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Text(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    /// The contents, if this is text.
    #[inline]
    pub fn as_text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if this is an integer.
    #[inline]
    pub fn as_int(self) -> Option<i64> {
        if let Self::Int(number) = self { Some(number) } else { None }
    }

    /// The number, if this is a float.
    pub fn as_float(self) -> Option<f64> {
        if let Self::Float(number) = self { Some(number) } else { None }
    }

    /// The value, if this is a boolean.
    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(truth) } else { None }
    }

    /// The bytes that value filters see. A number is eight bytes, big-endian, and a boolean is one.
    pub fn to_bytes(self) -> Cow<'a, [u8]> {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Text(text) => text.as_bytes().into(),
            Self::Int(number) => number.to_be_bytes().to_vec().into(),
            Self::Float(number) => number.to_be_bytes().to_vec().into(),
            Self::Bool(truth) => vec![u8::from(truth)].into(),
        }
    }

    /// The number, if this is an integer, or eight untyped bytes that hold one in big-endian order.
    /// Use it on values that may have come from Bigtable, which keeps no types.
    #[inline]
    pub fn to_int(self) -> Option<i64> {
        match self {
            Self::Bytes(bytes) => bytes.try_into().ok().map(i64::from_be_bytes),
            _ => self.as_int(),
        }
    }

    /// The contents, if this is text or bytes in UTF-8. See [`Self::to_int`].
    pub fn to_text(self) -> Option<&'a str> {
        self.as_text().or_else(|| str::from_utf8(self.as_bytes()?).ok())
    }

    /// The type's name, as messages give it.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Bytes(_) => "bytes",
            Self::Text(_) => "text",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Bool(_) => "a boolean",
        }
    }
}

/// A Rust value that can be stored in a cell.
pub trait AsValue {
    /// This, as a cell's value.
    fn as_value(&self) -> Value<'_>;
}

macro_rules! as_value {
    ($($type:ty),+ => |$this:ident| $value:expr) => {$(
        impl AsValue for $type {
            #[inline]
            fn as_value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )+};
}

as_value!(Value<'_> => |value| *value);
as_value!([u8], Vec<u8>, bytes::Bytes => |bytes| Value::Bytes(bytes));
as_value!(str, String, Cow<'_, str> => |text| Value::Text(text));
as_value!(i64 => |number| Value::Int(*number));
as_value!(i32, u32 => |number| Value::Int(i64::from(*number)));
as_value!(f64 => |number| Value::Float(*number));
as_value!(bool => |truth| Value::Bool(*truth));

impl<const N: usize> AsValue for [u8; N] {
    fn as_value(&self) -> Value<'_> {
        Value::Bytes(self)
    }
}

impl<T: AsValue + ?Sized> AsValue for &T {
    #[inline]
    fn as_value(&self) -> Value<'_> {
        T::as_value(self)
    }
}

/// A [`Value`] that owns its contents.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueBuf {
    /// See [`Value::Bytes`].
    Bytes(Vec<u8>),
    /// See [`Value::Text`].
    Text(String),
    /// See [`Value::Int`].
    Int(i64),
    /// See [`Value::Float`].
    Float(f64),
    /// See [`Value::Bool`].
    Bool(bool),
}

impl From<Value<'_>> for ValueBuf {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            Value::Text(text) => Self::Text(text.into()),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Float(number),
            Value::Bool(truth) => Self::Bool(truth),
        }
    }
}

impl AsValue for ValueBuf {
    fn as_value(&self) -> Value<'_> {
        match self {
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Text(text) => Value::Text(text),
            Self::Int(number) => Value::Int(*number),
            Self::Float(number) => Value::Float(*number),
            Self::Bool(truth) => Value::Bool(*truth),
        }
    }
}

/// A [`Value`] whose bytes or text are stored as a `B`, such as a range of a buffer.
#[derive(Clone, PartialEq)]
#[allow(missing_docs, reason = "the variants are those of `Value`")]
pub enum StoredValue<B> {
    Bytes(B),
    Text(B),
    Int(i64),
    Float(f64),
    Bool(bool),
}

/// A relation between two values. Values of different types are unequal and have no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// Whether `left` compares with `right` in this way.
    pub fn holds(self, left: Value<'_>, right: Value<'_>) -> bool {
        let order = match (left, right) {
            (Value::Bytes(left), Value::Bytes(right)) => left.partial_cmp(right),
            (Value::Text(left), Value::Text(right)) => left.partial_cmp(right),
            (Value::Int(left), Value::Int(right)) => left.partial_cmp(&right),
            (Value::Float(left), Value::Float(right)) => left.partial_cmp(&right),
            (Value::Bool(left), Value::Bool(right)) => left.partial_cmp(&right),
            _ => None,
        };
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}
