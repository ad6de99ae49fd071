//! The `import` command: its options and its messages. The work is done in `widerow_transfer`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use widerow::ErrorKind;
use widerow_tablestore::KeySchema;
use widerow_transfer::{HashInKey, Imported, Quotes, Stopped, Type};

use super::write::warn_too_old;
use crate::session::{Access, Session};
use crate::suggest;
use crate::terminal::{self, note, progress, warning};

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow import planes flights.csv --key tailnum --family f --add distance --count flights
  widerow import users users.jsonl --key id --family profile --family last_login=events
  zcat log.csv.gz | widerow import log - --key host --family f --type ms=int --timestamp time
  widerow export users | widerow --db other import users -")]
pub struct Import {
    /// The table's name. An export makes it, and the database, if they are missing
    table: String,
    /// CSV, TSV or JSON Lines in UTF-8, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The columns that make the row key, joined by '#'. An export needs none
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', requires = "family")]
    key: Vec<String>,
    /// What becomes of a '#' in a key column other than the last [default: stop]
    #[arg(long, value_enum, value_name = "HOW", requires = "key")]
    hash_in_key: Option<HashInKeyArg>,
    /// The family for every cell or, after COLUMN=, for that column; may be repeated
    #[arg(long, value_name = "[COLUMN=]FAMILY", requires = "key")]
    family: Vec<String>,
    /// Store a column as text, int, float, bool or base64; may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = column_type, requires = "key")]
    types: Vec<(String, Type)>,
    /// Sum this column into a counter of the same name; may be repeated
    #[arg(long, value_name = "COLUMN", requires = "key")]
    add: Vec<String>,
    /// Add 1 to this counter for each line
    #[arg(long, value_name = "NAME", requires = "key")]
    count: Option<String>,
    /// Date each line's cells, but not its counters, by this column, in RFC 3339 or microseconds
    #[arg(long, value_name = "COLUMN", requires = "key")]
    timestamp: Option<String>,
    /// How that column is written otherwise: s, ms, us, or a pattern such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT", requires = "timestamp")]
    time_format: Option<String>,
    /// The zone of times that name no offset, such as UTC or Europe/Paris
    #[arg(long, value_name = "ZONE", requires = "timestamp")]
    time_zone: Option<String>,
    /// What a " means in CSV or TSV [default: csv, but stop where that may join rows]
    #[arg(long, value_enum, value_name = "MEANING", requires = "key")]
    quotes: Option<QuotesArg>,
    /// Pass over the data before this line, to go on after a stop
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    from_line: u64,
    /// Store nothing unless every line can be stored
    #[arg(long, conflicts_with_all = ["add", "count"])]
    atomic: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum QuotesArg {
    /// It encloses a field, which may then hold delimiters and line breaks
    Csv,
    /// It is plain text
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum HashInKeyArg {
    /// Write it as %23
    Escape,
    /// Leave it, though x#y,z and x,y#z are then one row
    Keep,
}

fn column_type(text: &str) -> Result<(String, Type)> {
    let (column, kind) = text.rsplit_once('=').context("expected COLUMN=TYPE")?;
    Ok((column.into(), kind.parse()?))
}

impl Import {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let import = self.settings()?;
        let is_piped = self.file.as_os_str() == "-";
        let name = if is_piped { "standard input".into() } else { self.file.display().to_string() };
        let file = (!is_piped).then(|| File::open(&self.file)).transpose().context(name.clone())?;
        let db =
            session.database(if self.key.is_empty() { Access::Create } else { Access::Write })?;
        if !self.key.is_empty() {
            let families = import.family.iter().chain(import.families.iter().map(|it| &it.1));
            let table = suggest::table(&db, &self.table)?;
            ensure!(
                KeySchema::of(&*table.schema()?).is_none(),
                "a Tablestore table has typed keys, so it takes only an export; write to it with an SDK"
            );
            suggest::families(&table, families.map(String::as_str))?;
        }
        for signal in [SIGINT, SIGTERM] {
            // The first signal stops the import, which reports what it stored. A second kills it.
            signal_hook::flag::register_conditional_default(signal, import.interrupt.clone())?;
            signal_hook::flag::register(signal, import.interrupt.clone())?;
        }

        let bar = match file.as_ref().and_then(|file| file.metadata().ok()) {
            Some(it) if it.is_file() => {
                progress(Some(it.len()), "{wide_bar} {bytes}/{total_bytes} {eta}")
            }
            _ => progress(None, "{bytes} {bytes_per_sec}"),
        };
        let input =
            file.map_or(Box::new(io::stdin()) as Box<dyn Read + Send>, |file| Box::new(file));
        let result = import.run(&db, &self.table, bar.wrap_read(input));
        bar.finish_and_clear();
        let stored = result.as_ref().unwrap_or_else(|stopped| &stopped.stored);
        print_notes(stored, self.timestamp.is_some());
        let imported = result.map_err(|stopped| {
            anyhow!("{name}: {stopped}{}", resume_advice(&stopped, self.from_line))
        })?;
        Ok(writeln!(session.out, "{imported}")?)
    }

    fn settings(&self) -> Result<widerow_transfer::Import> {
        let (of_columns, of_all): (Vec<_>, Vec<_>) =
            self.family.iter().partition(|it| it.contains('='));
        ensure!(of_all.len() <= 1, "only one --family may stand without a COLUMN=");
        let families = of_columns.iter().filter_map(|text| text.rsplit_once('='));
        Ok(widerow_transfer::Import {
            key: self.key.clone(),
            hash_in_key: match self.hash_in_key {
                None => HashInKey::Refuse,
                Some(HashInKeyArg::Escape) => HashInKey::Escape,
                Some(HashInKeyArg::Keep) => HashInKey::Keep,
            },
            family: of_all.first().map(|family| family.to_string()),
            families: families.map(|(column, family)| (column.into(), family.into())).collect(),
            types: self.types.clone(),
            add: self.add.clone(),
            count: self.count.clone(),
            timestamp: self.timestamp.clone(),
            time_format: self.time_format.clone(),
            time_zone: self.time_zone.clone(),
            quotes: self.quotes.map(|quotes| match quotes {
                QuotesArg::Csv => Quotes::Csv,
                QuotesArg::None => Quotes::None,
            }),
            from_line: self.from_line,
            is_atomic: self.atomic,
            interrupt: Arc::default(),
        })
    }
}

/// The end of an error message, which says how to continue an import that stopped.
fn resume_advice(stopped: &Stopped, from_line: u64) -> String {
    let next = from_line.max(stopped.stored.last_line + 1);
    match stopped.in_doubt_through {
        Some(_) => {
            format!("; look at those rows before you go on with --from-line, at {next} or later")
        }
        None if stopped.cause.kind() == ErrorKind::Conflict => {
            "; if cells are dated in the future, delete them or date the lines with --timestamp"
                .into()
        }
        None if next > 1 => {
            format!("; to go on without storing a line twice, add --from-line {next}")
        }
        None => String::new(),
    }
}

/// Prints notes and warnings about anything surprising in the input.
fn print_notes(imported: &Imported, is_dated: bool) {
    let Imported { titles, bare_lines, repeats, absent_columns, mixed_key_columns, .. } = imported;
    if let Some((records, lines)) = &imported.multiline_records {
        let (records, first, last) =
            (terminal::count(*records, "record"), lines.start(), lines.end());
        let fact =
            format!("{records} had line breaks within quotes, first on lines {first} to {last}");
        note!("{fact}; if quotes are plain text in this file, import it with --quotes none");
    }
    if *titles > 0 {
        note!("lines of text skipped above the header: {titles}");
    }
    if *bare_lines > 0 {
        note!("lines with nothing but a key, which make no row: {bare_lines}");
    }
    warn_too_old(imported.too_old_cells, Some(imported.too_old_lines));
    if repeats.lines > 0 {
        let bound = if repeats.is_lower_bound { "at least " } else { "" };
        let (lines, first) = (terminal::count(repeats.lines, "line"), repeats.first_line);
        let shared = if is_dated { "the key and the time" } else { "the key" };
        let fact = format!("{bound}{lines} had {shared} of an earlier line, first at line {first}");
        note!("{fact}; such lines share a row, and the later values win");
    }
    if !mixed_key_columns.is_empty() {
        let fact =
            format!("the key columns {mixed_key_columns:?} have both strings and other values");
        warning!("{fact}; \"1\" and 1 make the same key");
    }
    if !absent_columns.is_empty() {
        warning!("no line had the columns {absent_columns:?}");
    }
}
