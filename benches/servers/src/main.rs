//! Measures the throughput of widerow's servers, and prints the medians of several rounds.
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

/// The client shares the machine with the server, so it should cost as little as it can.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    protocol: Protocol,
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
enum Protocol {
    /// Against Google's in-memory emulator
    Bigtable,
    /// By itself, and against the disk's rate of syncs
    Tablestore,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match args.protocol {
        Protocol::Bigtable => runtime.block_on(bigtable::compare(&args)),
        Protocol::Tablestore => runtime.block_on(tablestore::compare(&args)),
    }
}
