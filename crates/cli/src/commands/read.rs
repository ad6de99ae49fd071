//! Commands that read rows.

use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;
use clap::Args;
use widerow::{Database, Filter, Query, Table};

use crate::args::Keys;
use crate::{json, terminal};

/// How much of a wide row is in memory at once.
const PART_BYTES: usize = 1 << 20;

#[derive(Args)]
struct Format {
    /// Print each row as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Prints the query's rows, and says whether there were any.
    fn print(&self, table: &Table, query: Query, out: &mut impl Write) -> Result<bool> {
        let write_part = if self.json { json::write_part } else { terminal::write_part };
        let (mut found, mut is_first) = (false, true);
        for part in table.scan(query).in_parts(PART_BYTES) {
            let part = part?;
            write_part(out, &part, is_first)?;
            (found, is_first) = (true, !part.continues());
        }
        Ok(found)
    }
}

#[derive(Args)]
pub struct Get {
    /// The table's name
    table: String,
    /// The row's key
    key: OsString,
    #[command(flatten)]
    format: Format,
}

impl Get {
    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        let query = Query::key(self.key.as_encoded_bytes());
        if !self.format.print(&db.table(&self.table)?, query, out)? {
            terminal::report("note", format_args!("there is no row {:?}", self.key));
        }
        Ok(())
    }
}

#[derive(Args)]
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
    format: Format,
}

impl Scan {
    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        let mut query = Query::ranges([self.keys.range()]);
        (query.reverse, query.limit) = (self.reverse, self.limit);
        self.format.print(&db.table(&self.table)?, query, out).map(drop)
    }
}

#[derive(Args)]
pub struct Count {
    /// The table's name
    table: String,
}

impl Count {
    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        let keys_only = Filter::FirstCells(1).then(Filter::StripValue);
        let mut rows = db.table(&self.table)?.scan(Query::all().filter(keys_only));
        let count = rows.try_fold(0_u64, |count, row| row.map(|_| count + 1))?;
        Ok(writeln!(out, "{count}")?)
    }
}
