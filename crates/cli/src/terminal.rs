//! Output for people. Stored bytes never reach a terminal as control characters.

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use unicode_width::UnicodeWidthStr;
use widerow::{Cell, Row, Value};

/// A longer name of a column does not push the others' values to the right.
const MAX_ALIGNED_WIDTH: usize = 40;
const TIME_WIDTH: usize = "2027-01-01T00:00:00.000000Z".len();

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn report(level: &str, message: impl Display) {
    let message = message.to_string();
    let message = Escaped { bytes: message.as_bytes(), reserved: &[] };
    let _ = writeln!(io::stderr(), "{level}: {message}");
}

/// Asks a question of the user, who must be at a terminal.
pub fn confirm(question: &str) -> Result<bool> {
    ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; --yes confirms");
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Prints rows with their times and values aligned. Since rows stream, the column of names is as
/// wide as the widest so far.
#[derive(Default)]
pub struct Printer {
    name_width: usize,
}

impl Printer {
    /// Writes one part of a row: the key, if this is the first, and then a line for each cell.
    pub fn write_part(
        &mut self,
        out: &mut impl Write,
        part: &Row,
        is_first: bool,
    ) -> io::Result<()> {
        if is_first {
            writeln!(out, "{}", name(part.key()))?;
        }
        let column = |cell: Cell<'_>| format!("{}:{}", cell.family, name(cell.qualifier));
        let columns = Vec::from_iter(part.cells().map(column));
        let widths = columns.iter().map(|column| column.width());
        self.name_width =
            widths.filter(|width| *width <= MAX_ALIGNED_WIDTH).fold(self.name_width, usize::max);
        for (cell, column) in part.cells().zip(columns) {
            let padding = self.name_width.saturating_sub(column.width());
            write!(out, "  {column}{:padding$}  ", "")?;
            match jiff::Timestamp::from_microsecond(cell.timestamp.as_micros()) {
                Ok(time) => write!(out, "{time:.6}  ")?,
                Err(_beyond_9999) => write!(out, "{:TIME_WIDTH$}  ", cell.timestamp.as_micros())?,
            }
            write_value(out, cell.value)?;
        }
        Ok(())
    }
}

fn write_value(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    match value {
        Value::Bytes(bytes) => writeln!(out, "b\"{}\"", bytes.escape_ascii()),
        Value::Text(text) => {
            writeln!(out, "\"{}\"", Escaped { bytes: text.as_bytes(), reserved: &['\\', '"'] })
        }
        Value::Int(number) => writeln!(out, "{number}"),
        Value::Float(number) => writeln!(out, "{number:?}"),
        Value::Bool(truth) => writeln!(out, "{truth}"),
    }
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
