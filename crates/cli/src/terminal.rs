//! Output for people: messages, rows, prompts and progress bars. Control characters in stored
//! bytes are always escaped.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use unicode_width::UnicodeWidthStr;
use widerow::{Cell, Row, Timestamp, Value};
use widerow_transfer::text::Escaped;

/// A column name wider than this is ignored when the other columns are aligned.
const MAX_ALIGNED_WIDTH: usize = 40;
const TIME_WIDTH: usize = "2027-01-01T00:00:00.000000Z".len();

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn report(level: &str, message: impl Display) {
    let message = message.to_string();
    let message = Escaped { bytes: message.as_bytes(), reserved: &[] };
    let _ = writeln!(io::stderr(), "{level}: {message}");
}

/// Reports a note, with the arguments of `format!`.
macro_rules! note {
    ($($message:tt)+) => { $crate::terminal::report("note", format_args!($($message)+)) };
}

/// Reports a warning, with the arguments of `format!`.
macro_rules! warning {
    ($($message:tt)+) => { $crate::terminal::report("warning", format_args!($($message)+)) };
}
pub(crate) use {note, warning};

/// A number with its noun: "1 file", "2 files".
pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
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
        new_key: Option<&[u8]>,
    ) -> io::Result<()> {
        if let Some(key) = new_key {
            writeln!(out, "{}", name(key))?;
        }
        let column = |cell: Cell<'_>| format!("{}:{}", cell.family, name(cell.qualifier));
        let columns = Vec::from_iter(part.cells().map(column));
        let widths = columns.iter().map(|column| column.width());
        self.name_width =
            widths.filter(|width| *width <= MAX_ALIGNED_WIDTH).fold(self.name_width, usize::max);
        for (cell, column) in part.cells().zip(columns) {
            let padding = self.name_width.saturating_sub(column.width());
            write!(out, "  {column}{:padding$}  {:TIME_WIDTH$}  ", "", time(cell.timestamp))?;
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

/// Escapes a key, a qualifier or another name for display.
pub fn name(bytes: &[u8]) -> impl Display {
    Escaped { bytes, reserved: &['\\'] }
}

/// Formats a time in RFC 3339 or, beyond the year 9999, in microseconds.
pub fn time(time: Timestamp) -> String {
    let micros = time.as_micros();
    jiff::Timestamp::from_microsecond(micros)
        .map_or(micros.to_string(), |time| format!("{time:.6}"))
}

/// A progress bar, or a counter if there is no length. It shows only on a terminal, and is cleared
/// when it is dropped.
pub fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
