//! Loads widerow's servers and their yardsticks in turn, and prints the medians.
//!
//! Each server is a process of its own on loopback. This one, the client, has a single thread.

mod bigtable;
mod grpc;
mod load;
mod server;
mod tablestore;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

/// The `widerow` program's, so that the handler that does nothing has it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    what: What,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each workload runs in each round
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Run only the workloads whose names contain this
    #[arg(long, default_value = "")]
    only: String,
    /// The `widerow` program
    #[arg(long, default_value = "target/dist/widerow")]
    widerow: PathBuf,
    /// Google's emulator
    #[arg(
        long,
        default_value = "/usr/lib/google-cloud-sdk/platform/bigtable-emulator/cbtemulator"
    )]
    emulator: PathBuf,
}

#[derive(Clone, ValueEnum)]
enum What {
    /// Against Google's in-memory emulator
    Bigtable,
    /// Against a handler that does nothing, and against the disk's rate of syncs
    Tablestore,
    /// Be that handler
    #[value(hide = true)]
    Idle,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match args.what {
        What::Bigtable => runtime.block_on(bigtable::compare(&args)),
        What::Tablestore => runtime.block_on(tablestore::compare(&args)),
        What::Idle => server::serve_idly(),
    }
}
