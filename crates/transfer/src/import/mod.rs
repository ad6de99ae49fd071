//! Reading a file's lines into a table.
//!
//! One thread turns lines into mutations, and the caller's stores them, a batch at a time.

mod delimited;
mod fields;
mod header;
mod json_lines;
mod keys;
mod lines;
mod mapping;
mod store;

use std::fmt;
use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, bail, ensure};
use widerow::{Error, Mutation, Schema};
use widerow_client::{Database, Table};
use widerow_model::errors;

pub use self::fields::Type;
pub use self::keys::{HashInKey, Repeats};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// The form of a file shows within this much of it.
const SNIFFED_BYTES: u64 = 4 << 10;

/// How a CSV, TSV or JSON Lines file becomes rows. Each line is one mutation, applied in order.
///
/// With no `key`, the file must be an [export](crate::export), which needs no other setting.
/// Columns are named as in the file's header, in any letter case.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// The columns that make the row key, joined by `#`.
    pub key: Vec<String>,
    /// What becomes of a `#` within one of them but the last.
    pub hash_in_key: HashInKey,
    /// The family of every other column, unless `families` names one.
    pub family: Option<String>,
    /// Columns, each with its family.
    pub families: Vec<(String, String)>,
    /// Columns, each with its type. Others are text or, from JSON, keep the type that they have.
    pub types: Vec<(String, Type)>,
    /// Columns that are summed into counters of the same names.
    pub add: Vec<String>,
    /// A counter that each line adds 1 to.
    pub count: Option<String>,
    /// The column that dates a line's cells, in RFC 3339 or microseconds.
    pub timestamp: Option<String>,
    /// In place of those: `s`, `ms`, `us`, or a pattern such as `%d/%m/%Y %H:%M`.
    pub time_format: Option<String>,
    /// For times that name no offset: `UTC`, or a name such as `Europe/Paris`.
    pub time_zone: Option<String>,
    /// What a `"` means in CSV or TSV. If unset it is [`Quotes::Csv`], but the import stops at a
    /// quoted field whose lines could each be a row.
    pub quotes: Option<Quotes>,
    /// Lines before this one are passed over, so as to go on after a stop.
    pub from_line: u64,
    /// Whether a stop leaves nothing stored. It needs an embedded table, and no counters.
    pub is_atomic: bool,
    /// Setting this stops the import between two lines.
    pub interrupt: Arc<AtomicBool>,
}

/// What a `"` means in a CSV or TSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotes {
    /// It encloses a field, which may then hold delimiters, line breaks and doubled quotes.
    Csv,
    /// It is text, so every line is a record.
    None,
}

/// What an import stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// How many lines.
    pub lines: u64,
    /// The number of the last. Every line of data up to it is stored, durably.
    pub last_line: u64,
    /// How many of them had nothing but a key, and so made no row.
    pub bare_lines: u64,
    /// How many of them had a cell that was too old for its family's maximum age to keep.
    pub too_old_lines: u64,
    /// How many such cells they had.
    pub too_old_cells: u64,
    /// The lines that wrote over an earlier line. Lines that feed counters count only if dated.
    pub repeats: Repeats,
    /// How many lines of text were passed over above the header.
    pub titles: usize,
    /// Unless [`Import::quotes`] is set: how many records of the file had a line break within
    /// quotes, and the lines of the first.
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
    /// The line at which it did, unless it concerns no line.
    pub line: Option<u64>,
    /// What is stored.
    pub stored: Imported,
    /// If set, the later lines up to this one may or may not be stored.
    pub in_doubt_through: Option<u64>,
}

/// A file's lines of data.
trait Source: Send {
    /// Moves to the next. False at the end.
    fn advance(&mut self) -> anyhow::Result<bool>;
    /// The number of the line on which it starts, or at which reading failed.
    fn line(&self) -> u64;
    /// Makes `mutation` that of the line.
    fn fill(&mut self, mutation: &mut Mutation) -> anyhow::Result<()>;
    /// Adds what is worth knowing about the file.
    fn remark(&self, _: &mut Imported) {}
}

impl Import {
    /// Streams `input` into the named table. An export makes the table if it is missing.
    ///
    /// Into an embedded table with no counters it is a [bulk load](widerow::Loader): nothing shows
    /// until it ends or stops.
    pub fn run(
        &self,
        db: &Database,
        table: &str,
        input: impl Read + Send + 'static,
    ) -> Result<Imported, Box<Stopped>> {
        let (table, source) =
            self.open(db, table, input).map_err(|cause| Stopped::before_start(error_of(cause)))?;
        store::run(self, db, &table, source)
    }

    fn open(
        &self,
        db: &Database,
        name: &str,
        mut input: impl Read + Send + 'static,
    ) -> anyhow::Result<(Table, Box<dyn Source>)> {
        let mut start = Vec::new();
        input.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start).to_vec();
        let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace()).copied();
        let is_json = match [marks.next(), marks.next()] {
            [None, _] => bail!("the file is empty"),
            [Some(b'['), Some(b'{' | b']')] => {
                bail!("this is a JSON array; give one object on each line, as `jq -c '.[]'` does")
            }
            [Some(0x1F), Some(0x8B)] => {
                bail!("the file is compressed; unpack it first, as `zcat` does")
            }
            [first, _] => first == Some(b'{'),
        };
        let input = Cursor::new(start).chain(input);
        if self.key.is_empty() {
            ensure!(is_json, "a key column is needed, unless the file is an export");
            ensure!(
                self.columns().next().is_none() && self.family.is_none() && self.count.is_none(),
                "these settings need a key column"
            );
            return json_lines::open_export(input, db, name);
        }
        let table = db.table(name)?;
        self.check_families(&*table.schema()?)?;
        let source: Box<dyn Source> = match is_json {
            true => Box::new(json_lines::Objects::new(input, self)?),
            false => Box::new(delimited::Delimited::new(input, self)?),
        };
        Ok((table, source))
    }

    /// Every column that the settings name.
    fn columns(&self) -> impl Iterator<Item = &String> {
        let placed =
            self.families.iter().map(|it| &it.0).filter(|it| Some(*it) != self.count.as_ref());
        let of_pairs = placed.chain(self.types.iter().map(|it| &it.0));
        self.key.iter().chain(&self.add).chain(&self.timestamp).chain(of_pairs)
    }

    fn check_families(&self, schema: &Schema) -> anyhow::Result<()> {
        let mut names = self.family.iter().chain(self.families.iter().map(|it| &it.1)).peekable();
        names.peek().context("a family is needed for the cells")?;
        names.try_for_each(|name| {
            schema.family(name).map(drop).ok_or_else(|| errors::no_family(name).into())
        })
    }
}

fn error_of(cause: anyhow::Error) -> Error {
    // Only the outermost: one beneath it has context that the message needs.
    let outermost = cause.chain().next().and_then(|it| it.downcast_ref::<Error>());
    outermost.cloned().unwrap_or_else(|| Error::invalid(format!("{cause:#}")))
}

impl Stopped {
    fn before_start(cause: Error) -> Box<Self> {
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
