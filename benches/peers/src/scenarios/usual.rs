//! The main scenario: one large table of the usual rows, loaded, compacted, read and overwritten.

use anyhow::Result;
use widerow_benches::{Dataset, Shape};

use super::mixed;
use crate::bench::Bench;
use crate::engines::{Filter, Scan, Setup};
use crate::process;
use crate::store::Store;

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut store = bench.open(Dataset::generate(Shape::USUAL, bench.args.rows), Setup::USUAL)?;
    load(bench, &store)?;
    store.compact()?;
    bench.figure("bytes-on-disk", store.disk_bytes() as f64 / 1e6)?;

    store.warm()?;
    let time = bench.args.seconds;
    bench.line("read-cell", || store.time_cells(time))?;
    bench.line("read-row", || store.time_rows(time))?;
    bench.line("read-missing", || store.time_missing_rows(time))?;
    for (line, how) in [
        ("scan-full", Scan::ALL),
        ("scan-reverse", Scan { reverse: true, ..Scan::ALL }),
        ("filter-column", Scan { filter: Filter::Column(3), ..Scan::ALL }),
        ("filter-value", Scan { filter: Filter::FirstByte(b'w'), ..Scan::ALL }),
    ] {
        bench.line(line, || store.time_scan(time, how))?;
    }

    mixed::run(bench, &mut store)?;
    if bench.wants("replace-cell") || bench.wants("overwritten") {
        overwrite(bench, &mut store)?;
    }
    store.check_all()
}

fn load(bench: &Bench, store: &Store) -> Result<()> {
    if !bench.wants("write-row") && !bench.wants("bytes") {
        return store.bulk_load(0..store.data.rows);
    }
    let before = process::written_bytes()?;
    let mut run = store.time_load(bench.time_limit(18))?;
    let written = process::written_bytes()? - before;
    let stored = run.done() * store.data.row(0, 0).size_bytes() as u64;
    bench.rate("write-row", &run)?;
    run.latencies.clear();
    bench.record(bench.engine, "bytes-written", written as f64 / stored as f64, Some(&run))?;
    store.bulk_load(run.done()..store.data.rows)
}

fn overwrite(bench: &Bench, store: &mut Store) -> Result<()> {
    let timed = store.data.rows / 2;
    bench.rate("replace-cell", &store.overwrite(timed, bench.time_limit(6))?)?;
    if bench.wants("overwritten") {
        // Every engine is left with the same overwrites in its files, and more in memory.
        store.engine.flush()?;
        store.wait_until_idle()?;
        store.bulk_overwrite(timed..timed + store.data.rows / 10)?;
        bench.line("overwritten-row", || store.time_rows(bench.args.seconds))?;
    }
    Ok(())
}
