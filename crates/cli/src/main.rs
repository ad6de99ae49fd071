//! The `widerow` program: parses the arguments, runs a command, and reports its errors.

mod args;
mod commands;
mod keys;
mod session;
mod suggest;
mod terminal;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, ValueHint};

use commands::Command;
use session::Session;

/// Servers and imports often free memory that another thread allocated. The system's allocator is
/// slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reads and changes a widerow database.
#[derive(Parser)]
#[command(
    name = "widerow",
    version,
    after_help = "\
Examples:
  export WIDEROW_DB=data
  widerow create-table users profile:maxversions=1 pictures
  widerow set users user#42 profile:name=Ada
  widerow incr users user#42 profile:views
  widerow get users user#42

'widerow help COMMAND' has examples of each command."
)]
struct Cli {
    /// The database: a directory, grpc://HOST:PORT, grpcs://HOST:PORT or bigtable://PROJECT/INSTANCE
    #[arg(long, global = true, env = "WIDEROW_DB", value_name = "DIR")]
    #[arg(value_hint = ValueHint::DirPath, display_order = 100)]
    db: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli { db, command } = Cli::parse();
    let mut session = Session::new(db);
    let ran = command.run(&mut session);
    let [flushed, closed] = session.finish();
    let mut status = ExitCode::SUCCESS;
    for error in [ran.and(flushed), closed].into_iter().filter_map(Result::err) {
        match error.downcast::<clap::Error>() {
            Ok(usage) => usage.format(&mut Cli::command()).exit(),
            Err(error) if is_closed_pipe(&error) => {}
            Err(error) => {
                let messages = Vec::from_iter(causes(&error).map(ToString::to_string));
                terminal::report("error", messages.join(": "));
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

/// An error's chain of causes. It stops at the library's error, whose message includes its causes.
fn causes(error: &anyhow::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    let of_library = error.chain().position(|cause| cause.is::<widerow::Error>());
    error.chain().take(of_library.map_or(usize::MAX, |position| position + 1))
}

/// Whether the reader of the output has gone. A broken connection to a server does not count.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
