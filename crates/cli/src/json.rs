//! Rows as JSON Lines, written piece by piece so that a row of any width streams.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::Serializer as _;
use serde_json::Serializer;
use serde_json::ser::Formatter;
use widerow::{Row, Value};

use crate::terminal::is_unsafe;

/// Writes one part of a row. The first opens the row's line, and the last ends it.
pub fn write_part(out: &mut impl Write, part: &Row, is_first: bool) -> io::Result<()> {
    if is_first {
        out.write_all(br#"{"key":"#)?;
        write_name(out, part.key())?;
        out.write_all(br#","cells":["#)?;
    }
    for (position, cell) in part.cells().enumerate() {
        let comma = if is_first && position == 0 { "" } else { "," };
        // No character of a family's name needs escaping.
        write!(out, r#"{comma}{{"family":"{}","qualifier":"#, cell.family)?;
        write_name(out, cell.qualifier)?;
        write!(out, r#","timestamp":{},"value":"#, cell.timestamp.as_micros())?;
        write_value(out, cell.value)?;
        out.write_all(b"}")?;
    }
    if part.continues() { Ok(()) } else { out.write_all(b"]}\n") }
}

fn write_name(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_value(out, str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text))
}

fn write_value(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    match value {
        Value::Bytes(bytes) => {
            write!(out, r#"{{"base64":"{}"}}"#, Base64Display::new(bytes, &STANDARD))
        }
        Value::Text(text) => {
            Ok(Serializer::with_formatter(out, SafeForTerminals).serialize_str(text)?)
        }
        Value::Int(number) => write!(out, "{number}"),
        Value::Float(number) if number.is_finite() => Ok(serde_json::to_writer(out, &number)?),
        Value::Float(number) => write!(out, r#"{{"float":"{number}"}}"#),
        Value::Bool(truth) => write!(out, "{truth}"),
    }
}

/// Also escapes the control characters that JSON lets stand.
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
