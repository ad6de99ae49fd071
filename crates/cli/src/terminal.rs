//! Output for people. Stored bytes never reach a terminal as control characters.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use widerow::{Cell, Row, Value};

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn report(level: &str, message: impl Display) {
    let message = message.to_string();
    let message = Escaped { bytes: message.as_bytes(), reserved: &[] };
    let _ = writeln!(io::stderr(), "{level}: {message}");
}

/// Writes one part of a row: the key, if this is the first, and then a line for each cell.
pub fn write_part(out: &mut impl Write, part: &Row, is_first: bool) -> io::Result<()> {
    if is_first {
        writeln!(out, "{}", name(part.key()))?;
    }
    for Cell { family, qualifier, timestamp, value, .. } in part.cells() {
        write!(out, "  {family}:{}  ", name(qualifier))?;
        match jiff::Timestamp::from_microsecond(timestamp.as_micros()) {
            Ok(time) => write!(out, "{time:.6}  ")?,
            Err(_beyond_year_9999) => write!(out, "{}  ", timestamp.as_micros())?,
        }
        match value {
            Value::Bytes(bytes) => writeln!(out, "b\"{}\"", bytes.escape_ascii()),
            Value::Text(text) => {
                writeln!(out, "\"{}\"", Escaped { bytes: text.as_bytes(), reserved: &['\\', '"'] })
            }
            Value::Int(number) => writeln!(out, "{number}"),
            Value::Float(number) => writeln!(out, "{number:?}"),
            Value::Bool(truth) => writeln!(out, "{truth}"),
        }?;
    }
    Ok(())
}

/// A key, a qualifier or the like.
pub fn name(bytes: &[u8]) -> impl Display {
    Escaped { bytes, reserved: &['\\'] }
}

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

struct Escaped<'a> {
    bytes: &'a [u8],
    reserved: &'a [char],
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                if is_unsafe(character) || self.reserved.contains(&character) {
                    character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                } else {
                    f.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}
