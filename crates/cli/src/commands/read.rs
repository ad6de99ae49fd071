//! Commands that read rows.

use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;
use clap::Args;
use widerow::{Filter, Query};
use widerow_transfer::json::RowWriter;

use crate::args::{Cells, Keys};
use crate::keys::KeyFormat;
use crate::session::{Access, Session};
use crate::terminal::{self, note};

/// How much of a wide row is in memory at once.
const PART_BYTES: usize = 1 << 20;

/// What is printed of each row, and how.
#[derive(Args)]
struct View {
    #[command(flatten)]
    cells: Cells,
    /// Print each row as one line of JSON
    #[arg(long)]
    json: bool,
}

impl View {
    /// Prints the rows of the query that `make_query` gives, and says whether there were any.
    fn print(
        &self,
        session: &mut Session,
        table: &str,
        make_query: impl FnOnce(&KeyFormat) -> Result<Query>,
    ) -> Result<bool> {
        let (table, out) = (session.table(table, Access::Read)?, &mut session.out);
        let format = KeyFormat::of(&table)?;
        let (mut printer, mut json) = (terminal::Printer::default(), RowWriter::default());
        let (mut found, mut is_first) = (false, true);
        let query = make_query(&format)?.filter(self.cells.filter(&table)?);
        for part in table.scan(query).in_parts(PART_BYTES) {
            let part = part?;
            let key = format.show(part.key());
            if !self.json {
                printer.write_part(out, &part, is_first.then_some(&key))?;
            } else {
                part.cells().try_for_each(|cell| json.write(out, &key, cell))?;
            }
            (found, is_first) = (true, !part.continues());
            if is_first {
                json.end_line(out)?;
            }
        }
        Ok(found)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow get users user#42
  widerow get users user#42 --columns profile:name,pictures --versions 1 --json")]
pub struct Get {
    /// The table's name
    table: String,
    /// The row's key
    key: OsString,
    #[command(flatten)]
    view: View,
}

impl Get {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let query = |format: &KeyFormat| Ok(Query::key(format.key(&self.key)?));
        if !self.view.print(session, &self.table, query)? {
            let such = if self.view.cells.is_all() { "" } else { " with such cells" };
            note!("there is no row {:?}{such}", self.key);
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow scan users --prefix user# --limit 10
  widerow scan users --columns events --since 2h
  widerow scan log --start 2027-01 --end 2027-02 --reverse --json")]
pub struct Scan {
    /// The table's name
    table: String,
    #[command(flatten)]
    keys: Keys,
    /// Print the highest keys first
    #[arg(long)]
    reverse: bool,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    view: View,
}

impl Scan {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let query = |format: &KeyFormat| {
            let mut query = Query::ranges([self.keys.range(format)?]);
            (query.reverse, query.limit) = (self.reverse, self.limit);
            Ok(query)
        };
        self.view.print(session, &self.table, query).map(drop)
    }
}

#[derive(Args)]
#[command(after_help = "\
Example:
  widerow count users")]
pub struct Count {
    /// The table's name
    table: String,
}

impl Count {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let keys_only = Filter::FirstCells(1).then(Filter::StripValue);
        let rows = session.table(&self.table, Access::Read)?.scan(Query::all().filter(keys_only));
        Ok(writeln!(session.out, "{}", rows.count()?)?)
    }
}
