//! The `import` command: a file's lines, as row mutations.

mod header;
mod lines;
mod mapping;

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use csv::StringRecord;
use widerow::{Durability, Error, Table};

use crate::session::{Access, Session};
use crate::terminal;
use lines::Lines;
use mapping::Mapping;

#[derive(Args)]
pub struct Import {
    /// The table's name
    table: String,
    /// UTF-8 text with a header, split by commas, semicolons or tabs
    file: PathBuf,
    /// The columns that make the row key, joined by '#'
    #[arg(long, required = true, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// The family for every cell
    #[arg(long)]
    family: String,
    /// Sum this column into a counter of the same name; may be repeated
    #[arg(long, value_name = "COLUMN")]
    add: Vec<String>,
    /// Add 1 to this counter for each line
    #[arg(long, value_name = "NAME")]
    count: Option<String>,
}

/// How far an import has got.
#[derive(Default)]
struct Progress {
    stored: u64,
    /// The line on which the last stored record starts.
    last_line: u64,
}

impl Import {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let db = session.database(Access::Write)?;
        let table = db.table(&self.table)?.with_durability(Durability::Buffered);
        table.schema()?.family(&self.family).ok_or_else(|| Error::no_family(&self.family))?;
        let path = self.file.display();
        let (mut lines, mapping) =
            self.open().map_err(|error| anyhow!("{path}: {error:#}; nothing was stored"))?;

        let mut progress = Progress::default();
        let result = store(&mut lines, &mapping, &table, &mut progress);
        let mut account = match progress {
            Progress { stored: 0, .. } => "nothing was stored".into(),
            Progress { stored, last_line } => {
                format!("stored {}, up to and including line {last_line}", line_count(stored))
            }
        };
        let synced = db.sync();
        if let Err(error) = &synced {
            account += &format!(", but a power cut may undo that: {error}");
        }
        match result {
            Ok(()) if synced.is_ok() => {
                Ok(writeln!(session.out, "stored {}", line_count(progress.stored))?)
            }
            Ok(()) => Err(anyhow!("{path}: {account}")),
            Err(error) => Err(anyhow!("{path}: line {}: {error:#}; {account}", lines.number())),
        }
    }

    /// The lines below the header, and what to make of them.
    fn open(&self) -> Result<(Lines<impl Read>, Mapping)> {
        let wanted = Vec::from_iter(self.key.iter().chain(&self.add).map(String::as_str));
        let (lines, header) = header::find(File::open(&self.file)?, &wanted)?;
        let mapping =
            Mapping::new(&header, self).with_context(|| format!("line {}", lines.number()))?;
        if header.titles > 0 {
            let (titles, line) = (line_count(header.titles as u64), lines.number());
            terminal::report(
                "note",
                format_args!("skipped {titles} above the header on line {line}"),
            );
        }
        Ok((lines, mapping))
    }
}

fn store(
    lines: &mut Lines<impl Read>,
    mapping: &Mapping,
    table: &Table,
    progress: &mut Progress,
) -> Result<()> {
    let mut fields = StringRecord::new();
    while lines.read(&mut fields)? {
        table.apply(mapping.mutation(&mut fields)?)?;
        *progress = Progress { stored: progress.stored + 1, last_line: lines.number() };
    }
    Ok(())
}

fn line_count(count: u64) -> String {
    format!("{count} line{}", if count == 1 { "" } else { "s" })
}
