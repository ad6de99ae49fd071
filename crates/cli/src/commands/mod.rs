//! The commands. Each is a struct of its arguments with a `run` method, which asks the
//! [`Session`] for the database if it needs one.

mod clock;
mod completions;
mod copy;
mod export;
mod import;
mod maintain;
mod read;
mod serve;
mod stats;
mod tables;
mod write;

use anyhow::Result;
use clap::Subcommand;

use crate::session::Session;

#[derive(Subcommand)]
pub enum Command {
    /// Make a table, and the database if there is none
    CreateTable(tables::Create),
    /// List the tables
    Tables(tables::List),
    /// List a table's families, as create-table takes them
    Describe(tables::Describe),
    /// Drop or add families, or change their rules, all in one step
    AlterTable(tables::Alter),
    /// Remove a table and all its rows
    DropTable(tables::DropTable),
    /// Write a new version of one or more columns
    Set(write::Set),
    /// Write one or more columns, and delete their other versions
    Replace(write::Replace),
    /// Add to a counter, and print its new value
    Incr(write::Increment),
    /// Fold numbers into cells of a sum, min or max family
    Accumulate(write::Accumulate),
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
    /// Store each line of a CSV, TSV or JSON Lines file, or bring back an export
    Import(import::Import),
    /// Print a whole table, as JSON Lines that import takes back, or as CSV
    Export(export::Export),
    /// Copy tables from one database to another, and verify them
    Copy(copy::Copy),
    /// Show sizes, dead data, stalls and memory
    Stats(stats::Stats),
    /// Make a consistent copy, also of a database that is in use
    Backup(maintain::Backup),
    /// Read and verify every file
    Check(maintain::Check),
    /// Copy what is sound in a damaged database to a new directory
    Salvage(maintain::Salvage),
    /// Explain a log segment, a data file or a manifest
    Dump(maintain::Dump),
    /// Free the space of deleted, expired and surplus cells now
    Compact(tables::Compact),
    /// Show the database's clock, accept a leap of the system's, or go back to it
    Clock(clock::Clock),
    /// Serve the database over the network, making it if there is none
    Serve(serve::Serve),
    /// Print a script that completes commands and options in a shell
    Completions(completions::Completions),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::CreateTable(command) => command.run(session),
            Self::Tables(command) => command.run(session),
            Self::Describe(command) => command.run(session),
            Self::AlterTable(command) => command.run(session),
            Self::DropTable(command) => command.run(session),
            Self::Set(command) => command.run(session),
            Self::Replace(command) => command.run(session),
            Self::Incr(command) => command.run(session),
            Self::Accumulate(command) => command.run(session),
            Self::Delete(command) => command.run(session),
            Self::DeleteRows(command) => command.run(session),
            Self::Get(command) => command.run(session),
            Self::Scan(command) => command.run(session),
            Self::Count(command) => command.run(session),
            Self::Import(command) => command.run(session),
            Self::Export(command) => command.run(session),
            Self::Copy(command) => command.run(session),
            Self::Stats(command) => command.run(session),
            Self::Backup(command) => command.run(session),
            Self::Check(command) => command.run(session),
            Self::Salvage(command) => command.run(session),
            Self::Dump(command) => command.run(session),
            Self::Compact(command) => command.run(session),
            Self::Clock(command) => command.run(session),
            Self::Serve(command) => command.run(session),
            Self::Completions(command) => command.run(session),
        }
    }
}
