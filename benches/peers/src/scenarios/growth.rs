//! How the cost of an operation grows with ten times the rows.

use std::time::Duration;

use anyhow::Result;
use widerow_benches::{Dataset, Shape};

use crate::bench::Bench;
use crate::engines::{Scan, Setup};
use crate::numbers::count;

const LINES: [&str; 4] = ["write-row", "read-cell", "read-row", "scan-full"];

pub fn run(bench: &mut Bench) -> Result<()> {
    let rows = bench.args.rows / if bench.args.full { 1 } else { 5 };
    let (small, large) = (rates(bench, rows)?, rates(bench, rows * 10)?);
    bench.size = format!("{} to {} rows", count(rows), count(rows * 10));
    (0..LINES.len()).try_for_each(|n| bench.figure(LINES[n], small[n] / large[n]))
}

fn rates(bench: &mut Bench, rows: u64) -> Result<[f64; LINES.len()]> {
    let store = bench.open(Dataset::generate(Shape::USUAL, rows), Setup::USUAL)?;
    let load = store.load(Duration::MAX)?;
    store.compact()?;
    store.warm()?;
    let time = bench.args.seconds;
    let runs =
        [load, store.time_cells(time)?, store.time_rows(time)?, store.time_scan(time, Scan::ALL)?];
    Ok(runs.map(|run| run.per_second()))
}
