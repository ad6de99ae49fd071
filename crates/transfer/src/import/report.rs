//! The report of an import, whether it ended or stopped.

use std::fmt;
use std::ops::RangeInclusive;

use widerow::Error;

use super::keys::Repeats;

/// What an import stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// How many lines were stored.
    pub lines: u64,
    /// The number of the last stored line. Every line of data up to it is stored, durably.
    pub last_line: u64,
    /// How many lines had nothing but a key, and so made no row.
    pub bare_lines: u64,
    /// How many lines had a cell that was too old for its family's maximum age to keep.
    pub too_old_lines: u64,
    /// How many such cells they had.
    pub too_old_cells: u64,
    /// The lines that wrote over an earlier line. With counters, it needs a timestamp column.
    pub repeats: Repeats,
    /// How many lines of text were skipped above the header.
    pub titles: usize,
    /// Unless [`Import::quotes`](crate::Import::quotes) is set: how many records of the file had a
    /// line break within quotes, and the lines of the first.
    pub multiline_records: Option<(u64, RangeInclusive<u64>)>,
    /// The columns that the settings name and no line had.
    pub absent_columns: Vec<String>,
    /// The key columns that had both JSON strings and other values. `"1"` and `1` make one key.
    pub mixed_key_columns: Vec<String>,
}

/// Why an import stopped, and how far it had come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stopped {
    /// What went wrong.
    pub cause: Error,
    /// The line that caused it, if one did.
    pub line: Option<u64>,
    /// What is stored.
    pub stored: Imported,
    /// If set, the later lines up to this one may or may not be stored.
    pub in_doubt_through: Option<u64>,
}

/// Converts an error of reading. It is `InvalidInput` unless it is one of the library's.
pub fn error_of(cause: anyhow::Error) -> Error {
    // Only the outermost: one beneath it has context that the message needs.
    let outermost = cause.chain().next().and_then(|it| it.downcast_ref::<Error>());
    outermost.cloned().unwrap_or_else(|| Error::invalid(format!("{cause:#}")))
}

impl Stopped {
    pub(super) fn before_start(cause: Error) -> Box<Self> {
        Box::new(Self { cause, line: None, stored: Imported::default(), in_doubt_through: None })
    }
}

impl fmt::Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stored {} line{}", self.lines, if self.lines == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        write!(f, "{}; ", self.cause)?;
        match (&self.stored, self.in_doubt_through) {
            (Imported { lines: 0, .. }, None) => return f.write_str("nothing was stored"),
            (Imported { lines: 0, .. }, _) => f.write_str("nothing is known to be stored")?,
            (stored, _) => write!(f, "{stored}, up to and including line {}", stored.last_line)?,
        }
        self.in_doubt_through
            .map_or(Ok(()), |line| write!(f, "; later lines up to line {line} may or may not be"))
    }
}

impl std::error::Error for Stopped {}

#[cfg(test)]
mod tests {
    use widerow::ErrorKind;

    use super::*;

    #[test]
    fn an_error_with_a_source_keeps_its_kind() {
        let error = Error::new(ErrorKind::NoSpace, "cannot write").with_source("the disk is full");
        assert_eq!(error_of(error.into()).kind(), ErrorKind::NoSpace);
    }
}
