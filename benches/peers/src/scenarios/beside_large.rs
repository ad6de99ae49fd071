//! What large values add to the cost of the small cells in their rows and family.
//!
//! The flights are loaded twice, and the second time some rows also get an attachment.

use std::time::Duration;

use anyhow::{Result, ensure};
use widerow_benches::draw;

use super::real::{FITS, FLIGHTS, read_data, setup};
use crate::bench::Bench;
use crate::digest::Digest;
use crate::engines::real::Select;
use crate::numbers::count;
use crate::real::RealStore;

const LINES: [&str; 4] = ["read", "scan", "rewrite", "compact"];
const ROWS_PER_ATTACHMENT: usize = 2_000;
const LEAST_BYTES: f64 = 100e3;
const MOST_BYTES: f64 = 5e6;

pub fn run(bench: &mut Bench) -> Result<()> {
    let (without, with) = (costs(bench, false)?, costs(bench, true)?);
    (0..LINES.len()).try_for_each(|n| bench.figure(LINES[n], with[n] / without[n]))
}

/// The seconds that each line's operation takes.
fn costs(bench: &mut Bench, attach: bool) -> Result<[f64; LINES.len()]> {
    let mut data = read_data(bench, &FLIGHTS, FITS)?;
    let (scanned, attachment) = (data.column("dep_delay")?, data.schema.columns.len());
    data.schema.columns.push("attachment".into());
    let owners = Vec::from_iter((0..data.rows as u32).step_by(ROWS_PER_ATTACHMENT));
    let owner = |n| owners[draw(1, n, owners.len() as u64) as usize];
    bench.size = format!("{} rows, {} with a large value", count(data.rows), owners.len());

    let mut store = RealStore::open(bench.engine, data, setup(bench))?;
    store.load()?;
    let attached = if attach { &owners[..] } else { &[] };
    for &row in attached {
        store.engine.replace_cell(&store.data.key(row), (attachment, &contents(row)))?;
    }
    store.flush()?;
    store.compact()?;

    // The first run of each read warms the cache.
    let (time, scan) = (bench.args.seconds, Select::Column(scanned));
    let rows = Vec::from_iter((0..1 << 20).map(owner));
    store.time_cells(&rows, time)?;
    let read = store.time_cells(&rows, time)?;
    store.time_scan(scan, Duration::ZERO)?;
    let scans = store.time_scan(scan, time)?;

    let change = |n| store.data.draw_change(owner(n), n);
    let changes = Vec::from_iter((0..store.data.rows / 4).map(change));
    let rewrite = store.time_changes(&changes)?;
    let compaction = store.compact()?;

    store.time_cells(&rows, time)?;
    store.time_scan(scan, Duration::ZERO)?;
    for &row in attached {
        let (mut got, mut expected) = (Digest::default(), Digest::default());
        store.engine.read_cell(&store.data.key(row), attachment, &mut got)?;
        expected.add_field(contents(row).as_bytes());
        ensure!(got == expected, "the large value of row {row} is wrong");
    }
    let [read, scans, rewrite] = [read, scans, rewrite].map(|run| run.per_second().recip());
    Ok([read, scans, rewrite, compaction.as_secs_f64()])
}

/// Random printable text, of a length that is uniform on a logarithmic scale.
fn contents(row: u32) -> String {
    let fraction = draw(2, row.into(), 1000) as f64 / 999.0;
    let bytes = (LEAST_BYTES * (MOST_BYTES / LEAST_BYTES).powf(fraction)) as u64;
    let first = u64::from(row) * MOST_BYTES as u64;
    (first..first + bytes).map(|n| char::from(b' ' + draw(3, n, 95) as u8)).collect()
}
