//! Commands that change rows.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use clap::Args;
use widerow::{Filter, KeyRange, Mutation, Operation, Outcome, Timestamp, ValueBuf};
use widerow_client::Table;
use widerow_transfer::{Expiry, Type};

use crate::args::{self, Column, Keys};
use crate::keys::KeyFormat;
use crate::session::{Access, Session};
use crate::suggest;
use crate::terminal::{self, warning};

/// The row that a command changes.
#[derive(Args)]
struct Target {
    /// The table's name
    table: String,
    /// The row's key
    key: OsString,
}

impl Target {
    fn apply(
        &self,
        session: &mut Session,
        build: impl FnOnce(Mutation) -> Mutation,
    ) -> Result<Outcome> {
        let table = session.table(&self.table, Access::Write)?;
        let mutation = build(Mutation::row(KeyFormat::of(&table)?.key(&self.key)?));
        suggest::families(&table, mutation.operations(true).filter_map(Operation::family))?;
        let expiry = Expiry::new(&session.database(Access::Write)?, &*table.schema()?);
        let outcome = table.apply(&mutation)?;
        warn_too_old(expiry.too_old_cells(&mutation), None);
        warn_beyond_version_limit(&table, &expiry, &mutation);
        Ok(outcome)
    }
}

/// Warns if any written cells were already past their family's maximum age, and so were not kept.
pub fn warn_too_old(cells: u64, in_lines: Option<u64>) {
    if cells > 0 {
        let place = in_lines.map(|lines| format!(" in {}", terminal::count(lines, "line")));
        let (place, verb) = (place.unwrap_or_default(), if cells == 1 { "was" } else { "were" });
        let cells = terminal::count(cells, "cell");
        warning!("{cells}{place} {verb} too old for the family's maximum age to keep");
    }
}

/// Warns of each cell with a given timestamp that its family's limit on versions removed at once.
/// Only reading the cell back can tell.
fn warn_beyond_version_limit(table: &Table, expiry: &Expiry, mutation: &Mutation) {
    for operation in mutation.operations(true) {
        let (Operation::Set { family, qualifier, timestamp: Some(timestamp), .. }
        | Operation::Accumulate { family, qualifier, timestamp, .. }) = operation
        else {
            continue;
        };
        if !expiry.counts_versions(family) || expiry.is_too_old(family, timestamp) {
            continue;
        }
        let cell = Filter::column(family, qualifier).then(Filter::times(timestamp..=timestamp));
        // The write has succeeded, so a read that fails must not fail the command.
        if let Ok(None) = table.get_row_with(mutation.key(), &cell.then(Filter::StripValue)) {
            let (name, cause) =
                (terminal::name(qualifier), "the family's rule keeps only newer versions");
            warning!("{family}:{name} was not kept: {cause}");
        }
    }
}

#[derive(Args)]
struct Values {
    /// The columns and their values
    #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE", value_parser = args::assignment)]
    cells: Vec<(Column, String)>,
    /// What the values are: text, int, float, bool or base64
    #[arg(long = "type", value_name = "TYPE", default_value = "text")]
    kind: Type,
}

impl Values {
    fn parse(self) -> Result<impl Iterator<Item = (Column, ValueBuf)>> {
        let mut seen = HashSet::new();
        for (Column { family, qualifier }, _) in &self.cells {
            // They would share a timestamp, so only the last value would be stored.
            ensure!(seen.insert((family, qualifier)), "{family}:{qualifier} is given twice");
        }
        let typed = |(column, text): (Column, String)| {
            Ok((column, self.kind.parse(&text).with_context(|| format!("the value is {text:?}"))?))
        };
        self.cells.into_iter().map(typed).collect::<Result<Vec<_>>>().map(Vec::into_iter)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow set users user#42 profile:name=Ada profile:city=London
  widerow set users user#42 profile:born=1815 --type int
  widerow set users user#42 events:login=web --timestamp 2027-01-31T09:30:00Z")]
pub struct Set {
    #[command(flatten)]
    row: Target,
    #[command(flatten)]
    values: Values,
    /// RFC 3339, or microseconds since 1970 [default: now]
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    timestamp: Option<Timestamp>,
}

impl Set {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let set = |row: Mutation, (column, value): (Column, ValueBuf)| match self.timestamp {
            Some(time) => row.set_at(&column.family, column.qualifier, time, value),
            None => row.set(&column.family, column.qualifier, value),
        };
        let values = self.values.parse()?;
        self.row.apply(session, |row| values.fold(row, set)).map(drop)
    }
}

#[derive(Args)]
#[command(after_help = "\
Example:
  widerow replace users user#42 profile:avatar=cat.png")]
pub struct Replace {
    #[command(flatten)]
    row: Target,
    #[command(flatten)]
    values: Values,
}

impl Replace {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let replace = |row: Mutation, (column, value): (Column, ValueBuf)| {
            row.replace(&column.family, column.qualifier, value)
        };
        let values = self.values.parse()?;
        self.row.apply(session, |row| values.fold(row, replace)).map(drop)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow incr users user#42 profile:views
  widerow incr users user#42 profile:credit -3")]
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
    pub fn run(self, session: &mut Session) -> Result<()> {
        let Self { row, column: Column { family, qualifier }, amount } = self;
        let outcome = row.apply(session, |row| row.increment(&family, &qualifier, amount))?;
        let sum = outcome.counter(&family, qualifier).context("the increment gave no sum")?;
        Ok(writeln!(session.out, "{sum}")?)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow accumulate pages /home views:all=1
  widerow accumulate pages /home views:daily=1 --timestamp 2027-01-31T00:00:00Z")]
pub struct Accumulate {
    #[command(flatten)]
    row: Target,
    /// A whole number to add to a sum, or to weigh against a min or max
    #[arg(required = true, value_name = "FAMILY:QUALIFIER=NUMBER", value_parser = input)]
    inputs: Vec<(Column, i64)>,
    /// Which of the column's cells, such as the start of the day: RFC 3339, or microseconds
    #[arg(long, value_name = "TIME", value_parser = args::time, default_value = "0")]
    timestamp: Timestamp,
}

fn input(text: &str) -> Result<(Column, i64)> {
    let (column, number) = args::assignment(text)?;
    Ok((column, number.parse().context("expected a whole number after the equals sign")?))
}

impl Accumulate {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let accumulate = |row: Mutation, (column, input): (Column, i64)| {
            row.accumulate(&column.family, column.qualifier, self.timestamp, input)
        };
        self.row.apply(session, |row| self.inputs.into_iter().fold(row, accumulate)).map(drop)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow delete users user#42 profile:avatar
  widerow delete users user#42")]
pub struct Delete {
    #[command(flatten)]
    row: Target,
    /// The whole row, if none is named
    #[arg(value_name = "FAMILY[:QUALIFIER]")]
    part: Option<String>,
}

impl Delete {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let delete = |row: Mutation| match self.part.map(|part| (args::column(&part), part)) {
            Some((Ok(column), _)) => row.delete_column(&column.family, column.qualifier),
            Some((Err(_), family)) => row.delete_family(&family),
            None => row.delete_row(),
        };
        self.row.apply(session, delete).map(drop)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow delete-rows users --prefix guest#
  widerow delete-rows log --end 2027-01-01")]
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
    pub fn run(self, session: &mut Session) -> Result<()> {
        let table = session.table(&self.table, Access::Write)?;
        let range = self.keys.range(&KeyFormat::of(&table)?)?;
        // An unset shell variable after --prefix must not empty the table.
        ensure!(
            self.all || range != KeyRange::ALL,
            "give a --prefix, --start or --end that is not empty, or --all to delete every row"
        );
        ensure!(
            !range.is_empty(),
            "no key can satisfy these options; --end must come after --start, and both must fit any --prefix"
        );
        Ok(table.delete_rows(range)?)
    }
}
