//! The commands. Each is a struct of its arguments with a `run` method.

mod read;
mod serve;
mod tables;
mod write;

use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use widerow::{Database, Options};

use crate::import::Import;

#[derive(Subcommand)]
pub enum Command {
    /// Make a table, and the database if there is none
    CreateTable(tables::Create),
    /// List the tables
    Tables,
    /// List a table's families, as create-table takes them
    Describe(tables::Describe),
    /// Drop or add families, or change their rules, all in one step
    AlterTable(tables::Alter),
    /// Remove a table and all its rows
    DropTable(tables::Remove),
    /// Write a new version of one or more columns
    Set(write::Set),
    /// Write one or more columns, and delete their other versions
    Replace(write::Replace),
    /// Add to a counter, and print its new value
    Incr(write::Increment),
    /// Delete a row, or one of its families or columns
    Delete(write::Delete),
    /// Delete a prefix or a range of rows
    DeleteRows(write::DeleteRows),
    /// Print a row
    Get(read::Get),
    /// Print rows in key order
    Scan(read::Scan),
    /// Print the number of rows
    Count(read::Count),
    /// Store each line of a CSV file as one row mutation
    Import(Import),
    /// Free the space of deleted, expired and surplus cells now
    Compact(tables::Compact),
    /// Serve the database over the network, making it if there is none
    Serve(serve::Serve),
}

impl Command {
    /// For any other command, a missing database is more likely a mistyped path.
    pub fn creates_database(&self) -> bool {
        matches!(self, Self::CreateTable(_) | Self::Serve(_))
    }

    pub fn options(&self) -> Options {
        match self {
            Self::Serve(command) => Options::default().durability(command.durability()),
            _ => Options::default(),
        }
    }

    pub fn run(self, db: &Database, out: &mut impl Write) -> Result<()> {
        match self {
            Self::CreateTable(command) => command.run(db),
            Self::Tables => tables::list(db, out),
            Self::Describe(command) => command.run(db, out),
            Self::AlterTable(command) => command.run(db),
            Self::DropTable(command) => command.run(db),
            Self::Set(command) => command.run(db),
            Self::Replace(command) => command.run(db),
            Self::Incr(command) => command.run(db, out),
            Self::Delete(command) => command.run(db),
            Self::DeleteRows(command) => command.run(db),
            Self::Get(command) => command.run(db, out),
            Self::Scan(command) => command.run(db, out),
            Self::Count(command) => command.run(db, out),
            Self::Import(command) => command.run(db, out),
            Self::Compact(command) => command.run(db),
            Self::Serve(command) => command.run(db, out),
        }
    }
}
