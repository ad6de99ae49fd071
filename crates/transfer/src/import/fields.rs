//! Parsing one field as a value or a timestamp. Nothing is guessed: an ambiguous field is refused.

use std::borrow::Cow;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use widerow::{Error, Timestamp, Value, ValueBuf};
use widerow_request::check::END_OF_1970;

use crate::json::{Parsed, parse_value};

/// What a piece of text is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// `text`: itself.
    Text,
    /// `int`: decimal digits, with any sign.
    Int,
    /// `float`: with a point, never a comma.
    Float,
    /// `bool`: `true`, `yes` or `1`, and `false`, `no` or `0`, in any letter case.
    Bool,
    /// `base64`: the bytes that it encodes.
    Base64,
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let unknown = || format!("the type {name:?} is not text, int, float, bool or base64");
        match &*name.to_lowercase() {
            "text" | "string" => Ok(Self::Text),
            "int" | "integer" => Ok(Self::Int),
            "float" | "double" => Ok(Self::Float),
            "bool" | "boolean" => Ok(Self::Bool),
            "base64" => Ok(Self::Base64),
            _ => Err(Error::invalid(unknown())),
        }
    }
}

impl Type {
    /// The value that `text` stands for.
    pub fn parse(self, text: &str) -> widerow::Result<ValueBuf> {
        let bare = text.trim();
        let is_any = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(bare));
        let (value, expected) = match self {
            Self::Text => return Ok(ValueBuf::Text(text.into())),
            Self::Int => (bare.parse().ok().map(ValueBuf::Int), "a 64-bit integer in plain digits"),
            Self::Float => {
                let has_overflowed = |number: &f64| {
                    number.is_infinite() && bare.contains(|it: char| it.is_ascii_digit())
                };
                let number = bare.parse().ok().filter(|it| !has_overflowed(it));
                (number.map(ValueBuf::Float), "a number with a decimal point, and no separators")
            }
            Self::Bool => {
                let truth = is_any(["true", "yes", "1"]);
                let is_valid = truth || is_any(["false", "no", "0"]);
                (is_valid.then_some(ValueBuf::Bool(truth)), "true or false")
            }
            Self::Base64 => (STANDARD.decode(bare).ok().map(ValueBuf::Bytes), "base64"),
        };
        value.ok_or_else(|| Error::invalid(format!("expected {expected}")))
    }
}

/// One field of a line, not yet parsed.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Missing,
    Text(&'a str),
    Json(&'a RawValue),
}

impl<'a> Field<'a> {
    /// The field as it is written, except that a JSON string loses its quotes and escapes.
    pub fn text(self) -> Result<Cow<'a, str>> {
        Ok(match self {
            Self::Missing => "".into(),
            Self::Text(text) => text.into(),
            Self::Json(raw) if raw.get().starts_with('"') => {
                serde_json::from_str::<String>(raw.get())?.into()
            }
            Self::Json(raw) => raw.get().into(),
        })
    }

    /// Whether the field gives no cell. Spaces alone count as a value only for text.
    pub fn is_missing_as(self, kind: Option<Type>) -> bool {
        matches!(self, Self::Missing)
            || kind.is_some_and(|kind| kind != Type::Text)
                && self.text().is_ok_and(|it| it.trim().is_empty())
    }

    /// The field's value. With no type given, a JSON list or object is stored as its text.
    pub fn value(self, kind: Option<Type>) -> Result<Parsed<'a>> {
        match (self, kind) {
            (Self::Text(text), None | Some(Type::Text)) => Ok(Parsed::Borrowed(Value::Text(text))),
            (Self::Json(raw), None) if !raw.get().starts_with(['{', '[']) => parse_value(raw),
            _ => Ok(Parsed::Owned(kind.unwrap_or(Type::Text).parse(&self.text()?)?)),
        }
    }
}

const END_OF_9999: Timestamp = Timestamp::from_secs(253_402_300_800);

/// Parses the timestamp column.
pub struct TimeParser {
    format: Option<String>,
    zone: Option<TimeZone>,
}

impl TimeParser {
    pub fn new(format: Option<String>, zone: Option<&str>) -> Result<Self> {
        let zone = zone.map(TimeZone::get).transpose()?;
        ensure!(
            format.as_deref().is_none_or(|it| it.contains('%') || ["s", "ms", "us"].contains(&it)),
            "a time format is s, ms, us, or a pattern such as %d/%m/%Y"
        );
        Ok(Self { format, zone })
    }

    pub fn parse(&self, text: &str) -> Result<Timestamp> {
        let number = |micros_each: i64| {
            let micros = text.parse().ok().and_then(|count: i64| count.checked_mul(micros_each));
            micros.map(Timestamp::from_micros).context("expected a whole number")
        };
        // A count in the wrong unit lands in 1970, or so far ahead that it hides all later writes.
        let plausible = |micros_each, earliest| {
            let time = number(micros_each)?;
            ensure!(
                (earliest..END_OF_9999).contains(&time),
                "that is no likely time in this unit; give the time format s, ms or us that fits, or a pattern"
            );
            Ok(time)
        };
        let exact = match self.format.as_deref() {
            Some("s") => return plausible(1_000_000, END_OF_1970),
            Some("ms") => return plausible(1_000, END_OF_1970),
            Some("us") => return plausible(1, Timestamp::ZERO),
            Some(pattern) => {
                let time = BrokenDownTime::parse(pattern, text)?;
                time.to_timestamp().or_else(|_| self.in_zone(time.to_datetime()?))?
            }
            None => match (number(1), text.parse()) {
                (Ok(_), _) => return plausible(1, END_OF_1970),
                (_, Ok(exact)) => exact,
                _ => {
                    let local = text.parse().map_err(|_| anyhow!("expected a time such as 2027-01-31T09:30:00Z; for another spelling give a time format, such as %d/%m/%Y"))?;
                    self.in_zone(local)?
                }
            },
        };
        Ok(Timestamp::from_micros(exact.as_microsecond()))
    }

    fn in_zone(&self, local: jiff::civil::DateTime) -> Result<jiff::Timestamp> {
        let zone =
            self.zone.as_ref().context("it names no offset, so give a time zone, such as UTC")?;
        Ok(zone.to_ambiguous_timestamp(local).unambiguous()?)
    }
}
