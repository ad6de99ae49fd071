//! The `widerow` program.

mod args;
mod commands;
mod database;
mod import;
mod json;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use commands::Command;

/// Reads and changes a widerow database.
#[derive(Parser)]
#[command(name = "widerow", version)]
struct Cli {
    /// The database's directory
    #[arg(long, global = true, env = "WIDEROW_DB", value_name = "DIR")]
    db: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli { db, command } = Cli::parse();
    // clap cannot make a global option required.
    let Some(directory) = db else {
        let message = "name the database with --db DIR, or in WIDEROW_DB";
        Cli::command().error(ErrorKind::MissingRequiredArgument, message).exit()
    };
    let db = match database::open(&directory, command.options(), command.creates_database()) {
        Ok(db) => db,
        Err(error) => return fail(&error),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let ran = command.run(&db, &mut out);
    let flushed = out.flush().map_err(Into::into);
    let closed: Result<()> = db.close().map_err(Into::into);
    let mut status = ExitCode::SUCCESS;
    for error in [ran.and(flushed), closed].into_iter().filter_map(Result::err) {
        if !is_closed_pipe(&error) {
            status = fail(&error);
        }
    }
    status
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn fail(error: &anyhow::Error) -> ExitCode {
    terminal::report("error", format_args!("{error:#}"));
    ExitCode::FAILURE
}
