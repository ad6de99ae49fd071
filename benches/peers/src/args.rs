//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::engines;

const SCRATCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/runs");
const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/data");
/// Starts the names of the scenarios that run only when a filter starts with it too.
const HELD_BACK: &str = "held";

/// Runs widerow side by side with other embedded stores, and checks every answer.
#[derive(Parser)]
pub struct Args {
    /// Run only the lines whose names contain one of these; `held` adds the held-back set
    #[arg(long, value_delimiter = ',', value_name = "TEXT,..")]
    pub only: Vec<String>,
    /// Run only these engines
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(engines::all_names()))]
    pub engines: Vec<String>,
    /// Report the median of this many rounds; 0 only reports what --results holds
    #[arg(long, default_value_t = 1)]
    pub rounds: usize,
    /// Rows in the main scenario; the other generated ones scale with it
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(10_000..=100_000_000))]
    pub rows: u64,
    /// Seconds for a line that runs by time; a slow load is cut off at a multiple of it
    #[arg(long, default_value = "0.4", value_parser = seconds)]
    pub seconds: Duration,
    /// Seconds of the TTL, and of the paced and sustained writes
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..=86_400))]
    pub soak: u64,
    /// Cut no load off, run hot and queue at a larger size, and give the real rows 512 MiB
    #[arg(long)]
    pub full: bool,
    /// MiB of memory for the real rows, whose sizes follow from it [default: 64]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(8..=2048))]
    pub budget: Option<u64>,
    /// Where `run data` put the real data sets
    #[arg(long, default_value = DATA, hide_default_value = true)]
    pub data: PathBuf,
    /// Where the databases go, on the disk to be measured
    #[arg(long, default_value = SCRATCH, hide_default_value = true)]
    pub dir: PathBuf,
    /// Append figures to this file, and report its earlier ones too [default: a new one in --dir]
    #[arg(long, value_name = "FILE")]
    pub results: Option<PathBuf>,
    /// Add the peers' figures from an earlier results file, as a rough guide
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// Write the table as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write the chart as SVG
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// List the lines and their targets
    #[arg(long)]
    pub list: bool,
    /// Set on the process that runs one scenario for one engine.
    #[arg(long, hide = true, num_args = 3, value_names = ["SCENARIO", "ENGINE", "RESULTS"])]
    pub worker: Vec<String>,
}

impl Args {
    pub fn selects_line(&self, scenario: &str, line: &str) -> bool {
        let name = format!("{scenario}/{line}");
        if scenario.starts_with(HELD_BACK) {
            return self.only.iter().any(|text| text.starts_with(HELD_BACK) && name.contains(text));
        }
        self.only.is_empty() || self.only.iter().any(|text| name.contains(text))
    }

    pub fn real_budget_bytes(&self) -> usize {
        (self.budget.unwrap_or(if self.full { 512 } else { 64 }) as usize) << 20
    }

    pub fn selects_engine(&self, engine: &str) -> bool {
        self.engines.is_empty() && engine != engines::LMDB_WRITE_MAP
            || self.engines.iter().any(|name| name == engines::base_name(engine))
    }
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds = text.parse()?;
    anyhow::ensure!((0.001..=86_400.0).contains(&seconds), "must be from 0.001 to 86400");
    Ok(Duration::from_secs_f64(seconds))
}
