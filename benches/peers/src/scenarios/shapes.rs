//! A load, a compaction and reads, on data unlike that of the main scenario.

use std::time::Duration;

use anyhow::Result;
use widerow_benches::{Dataset, Shape};

use crate::bench::Bench;
use crate::engines::{Scan, Setup};
use crate::store::Store;

/// There are several shapes, so each gets little time.
pub fn run(bench: &mut Bench, shape: Shape) -> Result<()> {
    let rows = bench.args.rows / 25 * 8 / shape.cells.max(4) as u64;
    let store = bench.open(Dataset::generate(shape, rows), Setup::USUAL)?;
    measure(bench, &store, bench.time_limit(1), bench.args.seconds / 4)
}

pub fn large_values(bench: &mut Bench, value_bytes: usize) -> Result<()> {
    let rows = (bench.args.rows * 128).div_ceil(value_bytes as u64);
    let data = Dataset::generate(Shape { cells: 1, value_bytes, ..Shape::USUAL }, rows);
    let store = bench.open(data, Setup::USUAL)?;
    measure(bench, &store, bench.time_limit(3), bench.args.seconds / 2)
}

fn measure(bench: &Bench, store: &Store, time_limit: Duration, time: Duration) -> Result<()> {
    bench.rate("write-row", &store.load(time_limit)?)?;
    store.compact()?;
    store.check_all()?;
    store.warm()?;
    bench.line("read-cell", || store.time_cells(time))?;
    bench.line("read-row", || store.time_rows(time))?;
    bench.line("scan-full", || store.time_scan(time, Scan::ALL))
}
