//! Commands that change rows.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use widerow::{Database, KeyRange, Mutation, Timestamp};

use crate::args::{self, Column, Keys};

/// The row that a command changes.
#[derive(Args)]
struct Target {
    /// The table's name
    table: String,
    /// The row's key
    key: OsString,
}

impl Target {
    fn apply(&self, db: &Database, build: impl FnOnce(Mutation) -> Mutation) -> Result<()> {
        db.table(&self.table)?.apply(build(Mutation::row(self.key.as_encoded_bytes())))?;
        Ok(())
    }
}

#[derive(Args)]
struct Cells {
    /// The value is stored as text
    #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE", value_parser = args::assignment)]
    cells: Vec<(Column, String)>,
}

#[derive(Args)]
pub struct Set {
    #[command(flatten)]
    row: Target,
    #[command(flatten)]
    values: Cells,
    /// RFC 3339, or microseconds since 1970 [default: now]
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    timestamp: Option<Timestamp>,
}

impl Set {
    pub fn run(self, db: &Database) -> Result<()> {
        let set = |row: Mutation, (column, value): (Column, String)| match self.timestamp {
            Some(time) => row.set_at(&column.family, column.qualifier, time, value),
            None => row.set(&column.family, column.qualifier, value),
        };
        self.row.apply(db, |row| self.values.cells.into_iter().fold(row, set))
    }
}

#[derive(Args)]
pub struct Replace {
    #[command(flatten)]
    row: Target,
    #[command(flatten)]
    values: Cells,
}

impl Replace {
    pub fn run(self, db: &Database) -> Result<()> {
        let replace = |row: Mutation, (column, value): (Column, String)| {
            row.replace(&column.family, column.qualifier, value)
        };
        self.row.apply(db, |row| self.values.cells.into_iter().fold(row, replace))
    }
}

#[derive(Args)]
pub struct Increment {
    #[command(flatten)]
    row: Target,
    /// The counter; a missing one counts as 0
    #[arg(value_name = "FAMILY:QUALIFIER", value_parser = args::column)]
    column: Column,
    /// A whole number, which may be negative
    #[arg(default_value_t = 1, allow_negative_numbers = true)]
    amount: i64,
}

impl Increment {
    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        let Self { row, column: Column { family, qualifier }, amount } = self;
        let table = db.table(&row.table)?;
        let sum = table.increment(row.key.as_encoded_bytes(), &family, qualifier, amount)?;
        Ok(writeln!(out, "{sum}")?)
    }
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    row: Target,
    /// The whole row, if none is named
    #[arg(value_name = "FAMILY[:QUALIFIER]")]
    part: Option<String>,
}

impl Delete {
    pub fn run(self, db: &Database) -> Result<()> {
        self.row.apply(db, |row| match self.part {
            Some(part) => match args::column(&part) {
                Ok(column) => row.delete_column(&column.family, column.qualifier),
                Err(_) => row.delete_family(&part),
            },
            None => row.delete_row(),
        })
    }
}

#[derive(Args)]
pub struct DeleteRows {
    /// The table's name
    table: String,
    #[command(flatten)]
    keys: Keys,
    /// Every row of the table
    #[arg(long, conflicts_with = "Keys")]
    all: bool,
}

impl DeleteRows {
    pub fn run(self, db: &Database) -> Result<()> {
        let range = self.keys.range();
        // An unset shell variable after --prefix must not empty the table.
        ensure!(
            self.all || range != KeyRange::ALL,
            "give a --prefix, --start or --end that is not empty, or --all to delete every row"
        );
        Ok(db.table(&self.table)?.delete_rows(range)?)
    }
}
