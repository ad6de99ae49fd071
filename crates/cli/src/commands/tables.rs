//! Commands on whole tables.

use std::io::Write;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use widerow::{Alteration, Database, Family};

use crate::args::{self, AGGREGATES};
use crate::terminal;

#[derive(Args)]
pub struct Create {
    /// The table's name
    table: String,
    /// NAME[:RULE[:sum|min|max]], such as 'events:maxage=30d or maxversions=9'
    #[arg(value_name = "FAMILY", value_parser = args::family)]
    families: Vec<Family>,
}

impl Create {
    pub fn run(self, db: &Database) -> Result<()> {
        db.create_table(&self.table, self.families)?;
        Ok(())
    }
}

pub fn list(db: &Database, out: &mut impl Write) -> Result<()> {
    for table in db.table_names() {
        writeln!(out, "{}", terminal::name(table.as_bytes()))?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Describe {
    /// The table's name
    table: String,
}

impl Describe {
    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        for family in db.table(&self.table)?.schema()?.families {
            write!(out, "{}:{}", family.name, family.rule)?;
            match AGGREGATES.into_iter().find(|(_, known)| Some(*known) == family.aggregate) {
                Some((aggregate, _)) => writeln!(out, ":{aggregate}")?,
                None => writeln!(out)?,
            }
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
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
    rule: Vec<Alteration>,
}

fn new_rule(text: &str) -> Result<Alteration> {
    let (name, rule) = text.split_once(':').context("expected NAME:RULE")?;
    Ok(Alteration::SetRule(name.into(), rule.parse()?))
}

impl Alter {
    pub fn run(self, db: &Database) -> Result<()> {
        let drops = self.drop.into_iter().map(Alteration::DropFamily);
        let additions = self.add.into_iter().map(Alteration::AddFamily);
        Ok(db.table(&self.table)?.alter(drops.chain(additions).chain(self.rule))?)
    }
}

#[derive(Args)]
pub struct Remove {
    /// The table's name
    table: String,
}

impl Remove {
    pub fn run(self, db: &Database) -> Result<()> {
        Ok(db.drop_table(&self.table)?)
    }
}

#[derive(Args)]
pub struct Compact {
    /// Every table, if none is named
    table: Option<String>,
}

impl Compact {
    pub fn run(self, db: &Database) -> Result<()> {
        match self.table {
            Some(table) => Ok(db.table(&table)?.compact()?),
            None => Ok(db.compact()?),
        }
    }
}
