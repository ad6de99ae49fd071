//! Rows and schemas as JSON, written and read.
//!
//! ```text
//! {"schema":{"families":[{"name":"f","rule":"maxversions=1"}],"granularity":"micros"}}
//! {"key":"k","cells":[{"family":"f","qualifier":"q","timestamp":1,"value":"text"}]}
//! {"end":true}
//! ```
//!
//! Bytes are `{"base64":"..."}`, and a float that is not finite is `{"float":"NaN"}` or the like.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer as _};
use serde_json::Serializer;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use widerow::{Aggregate, AsValue, Cell, Family, Granularity, Schema, Value, ValueBuf};

use crate::text::is_unsafe;

/// Writes rows a cell at a time, so that a row of any width needs little memory.
#[derive(Debug, Default)]
pub struct RowWriter {
    is_within_line: bool,
}

impl RowWriter {
    /// Adds a cell to the line of its row, which it starts if need be.
    pub fn write(&mut self, out: &mut impl Write, key: &[u8], cell: Cell<'_>) -> io::Result<()> {
        if std::mem::replace(&mut self.is_within_line, true) {
            out.write_all(b",")?;
        } else {
            out.write_all(br#"{"key":"#)?;
            write_name(out, key)?;
            out.write_all(br#","cells":["#)?;
        }
        out.write_all(br#"{"family":"#)?;
        write_text(out, cell.family)?;
        out.write_all(br#","qualifier":"#)?;
        write_name(out, cell.qualifier)?;
        out.write_all(br#","timestamp":"#)?;
        write_value(out, Value::Int(cell.timestamp.as_micros()))?;
        out.write_all(br#","value":"#)?;
        write_value(out, cell.value)?;
        out.write_all(b"}")
    }

    /// Ends the line, if one has been started.
    pub fn end_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        if std::mem::take(&mut self.is_within_line) { out.write_all(b"]}\n") } else { Ok(()) }
    }
}

/// Writes a key or a qualifier: as text if it is UTF-8, and otherwise as bytes.
fn write_name(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_value(out, str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text))
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        return [b"\"", text.as_bytes(), b"\""].iter().try_for_each(|it| out.write_all(it));
    }
    Ok(Serializer::with_formatter(out, SafeForTerminals).serialize_str(text)?)
}

fn write_value(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    match value {
        Value::Bytes(bytes) => {
            write!(out, r#"{{"base64":"{}"}}"#, Base64Display::new(bytes, &STANDARD))
        }
        Value::Text(text) => write_text(out, text),
        Value::Int(number) => out.write_all(itoa::Buffer::new().format(number).as_bytes()),
        Value::Float(number) if number.is_finite() => Ok(serde_json::to_writer(out, &number)?),
        Value::Float(number) => write!(out, r#"{{"float":"{number}"}}"#),
        Value::Bool(truth) => write!(out, "{truth}"),
    }
}

/// Writes anything as one line, with no character that a terminal would act on.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, SafeForTerminals))?;
    out.write_all(b"\n")
}

/// A JSON formatter that also escapes the unsafe characters that JSON allows in a string.
struct SafeForTerminals;

impl Formatter for SafeForTerminals {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, character) in text.char_indices().filter(|(_, character)| is_unsafe(*character)) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(character))?;
            written = at + character.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

/// One line of an export: its schema, a row or a part of one, or its end.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaForm>,
    #[serde(borrow, skip_serializing)]
    pub key: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing)]
    pub cells: Option<Vec<CellForm<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CellForm<'a> {
    #[serde(borrow)]
    pub family: Cow<'a, str>,
    pub qualifier: &'a RawValue,
    pub timestamp: i64,
    pub value: &'a RawValue,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SchemaForm {
    families: Vec<FamilyForm>,
    #[serde(with = "GranularityForm")]
    granularity: Granularity,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, Tagged>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct FamilyForm {
    name: String,
    rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    aggregate: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Granularity", rename_all = "lowercase")]
enum GranularityForm {
    Micros,
    Millis,
}

/// A value that JSON has no notation for, as an object of one member.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Tagged {
    Base64(String),
    Float(String),
}

impl SchemaForm {
    pub fn of(schema: &Schema) -> Self {
        let family = |family: &Family| FamilyForm {
            name: family.name.clone(),
            rule: family.rule.to_string(),
            aggregate: family.aggregate.map(|aggregate| aggregate.to_string()),
        };
        let entry =
            |(name, value): (&String, _)| (name.clone(), Tagged::Base64(STANDARD.encode(value)));
        Self {
            families: schema.families.iter().map(family).collect(),
            granularity: schema.granularity,
            metadata: schema.metadata.iter().map(entry).collect(),
        }
    }

    pub fn into_schema(self) -> Result<Schema> {
        let mut schema = Schema::default().granularity(self.granularity);
        for FamilyForm { name, rule, aggregate } in self.families {
            let mut family = Family::new(name).rule(rule.parse()?);
            family.aggregate = aggregate.map(|name| name.parse::<Aggregate>()).transpose()?;
            schema.families.push(family);
        }
        for (name, value) in self.metadata {
            schema = schema.metadata(name, value.decode()?.as_value().to_bytes());
        }
        Ok(schema)
    }
}

impl Tagged {
    fn decode(self) -> Result<ValueBuf> {
        match self {
            Self::Base64(text) => STANDARD.decode(text).map(ValueBuf::Bytes).context("bad base64"),
            Self::Float(text) => text.parse().map(ValueBuf::Float).context("bad float"),
        }
    }
}

/// A parsed value, which borrows from its line where it can.
pub(crate) enum Parsed<'a> {
    Borrowed(Value<'a>),
    Owned(ValueBuf),
}

impl AsValue for Parsed<'_> {
    fn as_value(&self) -> Value<'_> {
        match self {
            Self::Borrowed(value) => *value,
            Self::Owned(value) => value.as_value(),
        }
    }
}

/// Reads what [`RowWriter`] writes for a value. A number with a point or an exponent is a float,
/// and any other an integer. One that is too large for its type is refused.
pub(crate) fn parse_value(raw: &RawValue) -> Result<Parsed<'_>> {
    let text = raw.get();
    Ok(match text.as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
            Parsed::Borrowed(Value::Text(&text[1..text.len() - 1]))
        }
        [b'"', ..] => Parsed::Owned(ValueBuf::Text(serde_json::from_str(text)?)),
        [b'{', ..] => Parsed::Owned(serde_json::from_str::<Tagged>(text)?.decode()?),
        b"true" | b"false" => Parsed::Borrowed(Value::Bool(text == "true")),
        [b'[' | b'n', ..] => bail!("a value cannot be null or a list"),
        _ if text.contains(['.', 'e', 'E']) => {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            let too_large = || format!("{text:.40} is too large for a float");
            Parsed::Borrowed(Value::Float(number.with_context(too_large)?))
        }
        _ => Parsed::Borrowed(Value::Int(
            text.parse().ok().with_context(|| format!("{text:.40} does not fit in 64 bits"))?,
        )),
    })
}
