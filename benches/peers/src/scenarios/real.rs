//! Real rows: loaded, compacted, read warm and cold, and overwritten.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::engines::Setup;
use crate::engines::real::Select;
use crate::numbers::count;
use crate::process;
use crate::real::RealStore;
use crate::real::data::Data;

/// A data set, and what its scans ask for.
pub struct Set {
    name: &'static str,
    /// The column that is scanned alone.
    column: &'static str,
    /// The column that the value filter tests, and what its value must start with.
    filter: (&'static str, &'static str),
}

pub const FLIGHTS: Set = Set { name: "flights", column: "dep_delay", filter: ("dest", "SFO") };
pub const DEBIAN: Set = Set { name: "debian", column: "Version", filter: ("Section", "python") };
pub const DICTIONARY: Set = Set { name: "dictionary", column: "word", filter: ("text", "v. t.") };
pub const GEONAMES: Set =
    Set { name: "geonames", column: "population", filter: ("countrycode", "FR") };

/// Sizes, as the bytes of the fields over the memory budget. Half leaves room for keys and lengths.
pub const FITS: f64 = 0.5;
pub const FIVE_TIMES: f64 = 5.0;

const KEYS_PER_CALL: usize = 100;

pub fn setup(bench: &Bench) -> Setup {
    Setup { memory_bytes: bench.args.real_budget_bytes(), ..Setup::USUAL }
}

pub fn read_data(bench: &Bench, set: &Set, size: f64) -> Result<Data> {
    let path = bench.args.data.join(set.name).with_extension("csv");
    Data::read(&path, (bench.args.real_budget_bytes() as f64 * size) as u64)
}

pub fn run(bench: &mut Bench, set: &Set, size: f64) -> Result<()> {
    let (data, setup) = (read_data(bench, set, size)?, setup(bench));
    bench.size = format!(
        "{} rows, {:.1} MB of fields, {:.2} copies, {} MiB of memory",
        count(data.rows),
        data.field_bytes as f64 / 1e6,
        data.copies(),
        setup.memory_bytes >> 20,
    );
    let mut store = RealStore::open(bench.engine, data, setup)?;
    bench.rate("load", &store.load()?)?;
    point_reads(bench, &store, "loaded")?;
    store.compact()?;
    bench.figure("bytes-on-disk", store.disk_bytes() as f64 / 1e6)?;

    store.warm()?;
    point_reads(bench, &store, "read")?;
    for (line, select) in [
        ("scan-rows", Select::Rows),
        ("scan-column", Select::Column(store.data.column(set.column)?)),
        ("scan-filter", Select::Prefix(store.data.column(set.filter.0)?, set.filter.1)),
    ] {
        bench.line(line, || store.time_scan(select, bench.args.seconds))?;
    }

    if bench.wants("cold") {
        store = cold_reads(bench, store)?;
        store.warm()?;
    }
    if bench.wants("overwritten") {
        // Every engine is left with the same overwrites in its files, and more in memory.
        let rows = store.data.rows;
        store.overwrite(0..rows / 2)?;
        store.flush()?;
        store.overwrite(rows / 2..rows / 2 + rows / 10)?;
        process::wait_until_quiet()?;
        point_reads(bench, &store, "overwritten")?;
        if bench.wants("short-scans") {
            store.flush()?;
            store.compact()?;
            store.warm()?;
        }
    }
    // Last, because a faster engine makes more of its writes.
    bench.line("short-scans", || store.time_short_scans(bench.args.seconds))?;
    store.time_scan(Select::Rows, Duration::ZERO).map(drop).context("scanning everything")
}

fn point_reads(bench: &Bench, store: &RealStore, prefix: &str) -> Result<()> {
    let time = bench.args.seconds;
    bench.line(&format!("{prefix}-row"), || store.time_rows(&store.draw_rows(1, time), time))?;
    bench.line(&format!("{prefix}-cell"), || store.time_cells(&store.draw_rows(2, time), time))
}

fn cold_reads(bench: &Bench, store: RealStore) -> Result<RealStore> {
    let store = store.reopen_cold()?;
    let (run, bytes) = store.time_cold_rows(1).context("in cold-row")?;
    bench.rate("cold-row", &run)?;
    bench.figure("cold-bytes", bytes / 1e3)?;
    let store = store.reopen_cold()?;
    bench.line("cold-get-rows", || Ok(store.time_cold_rows(KEYS_PER_CALL)?.0))?;
    Ok(store)
}
