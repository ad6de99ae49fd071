//! Commands on whole tables.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use widerow::{Alteration, Family, Rule};

use crate::args;
use crate::session::{self, Access, Session};
use crate::{suggest, terminal};

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow create-table users profile:maxversions=1 'events:maxage=30d or maxversions=9' pictures
  widerow create-table pages views::sum")]
pub struct Create {
    /// The table's name
    table: String,
    /// NAME[:RULE[:sum|min|max]], such as 'events:maxage=30d or maxversions=9'
    #[arg(value_name = "FAMILY", value_parser = args::family)]
    families: Vec<Family>,
}

impl Create {
    pub fn run(self, session: &mut Session) -> Result<()> {
        session.database(Access::Create)?.create_table(&self.table, self.families)?;
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "\
Example:
  widerow tables --db data")]
pub struct List {}

impl List {
    pub fn run(self, session: &mut Session) -> Result<()> {
        for table in session.database(Access::Read)?.table_names()? {
            writeln!(session.out, "{}", terminal::name(table.as_bytes()))?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "\
Example:
  widerow describe users")]
pub struct Describe {
    /// The table's name
    table: String,
}

impl Describe {
    pub fn run(self, session: &mut Session) -> Result<()> {
        for family in &session.table(&self.table, Access::Read)?.schema()?.families {
            let aggregate = family.aggregate.map_or(String::new(), |it| format!(":{it}"));
            writeln!(session.out, "{}:{}{aggregate}", family.name, family.rule)?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
#[command(after_help = "\
Examples:
  widerow alter-table users --add notes --rule events:maxage=7d
  widerow alter-table users --drop pictures")]
pub struct Alter {
    /// The table's name
    table: String,
    /// Remove a family and its cells
    #[arg(long, group = "change", value_name = "NAME")]
    drop: Vec<String>,
    /// Add a family: NAME[:RULE[:sum|min|max]]
    #[arg(long, group = "change", value_name = "FAMILY", value_parser = args::family)]
    add: Vec<Family>,
    /// Give a family a new rule; what the old one removed stays removed
    #[arg(long, group = "change", value_name = "NAME:RULE", value_parser = new_rule)]
    rule: Vec<(String, Rule)>,
}

fn new_rule(text: &str) -> Result<(String, Rule)> {
    let (name, rule) = text.split_once(':').context("expected NAME:RULE")?;
    Ok((name.into(), rule.parse()?))
}

impl Alter {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let table = session.table(&self.table, Access::Write)?;
        let ruled = self.rule.iter().map(|(name, _)| name);
        let existing = ruled.filter(|name| !self.add.iter().any(|added| added.name == **name));
        suggest::families(&table, self.drop.iter().chain(existing).map(String::as_str))?;
        let rules = self.rule.into_iter().map(|(name, rule)| Alteration::SetRule(name, rule));
        let drops = self.drop.into_iter().map(Alteration::DropFamily);
        let additions = self.add.into_iter().map(Alteration::AddFamily);
        Ok(table.alter(drops.chain(additions).chain(rules))?)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow drop-table users
  widerow drop-table users --yes")]
pub struct DropTable {
    /// The table's name
    table: String,
    /// Do not ask. Needed where there is no terminal to ask on
    #[arg(short, long)]
    yes: bool,
}

impl DropTable {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let name = &self.table;
        session.table(name, Access::Write)?;
        let question = format!("Drop the table {name:?} and all its rows for good?");
        ensure!(self.yes || terminal::confirm(&question)?, "the table {name:?} was not dropped");
        Ok(session.database(Access::Write)?.drop_table(name)?)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow compact
  widerow compact users")]
pub struct Compact {
    /// Every table, if none is named
    table: Option<String>,
}

impl Compact {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let (embedded, db) = (session.embedded(Access::Write)?, session.database(Access::Write)?);
        let tables = suggest::tables(&db, self.table.as_deref())?;
        session::warn_of_hidden_cells(&db, &tables)?;
        match self.table {
            Some(_) => Ok(tables[0].embedded()?.compact()?),
            None => Ok(embedded.compact()?),
        }
    }
}
