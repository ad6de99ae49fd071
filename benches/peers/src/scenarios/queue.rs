//! A queue whose head lies behind a long stretch of deleted rows.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use widerow_benches::{Dataset, Keys, Shape};

use crate::bench::Bench;
use crate::engines::{Scan, Setup};
use crate::numbers::count;
use crate::store::Store;
use crate::timing::{Plan, Run};

/// Rows that stay, just before the queue's first key.
const BESIDE: u64 = 10;
/// The first dequeues, which show the cost with almost nothing deleted.
const FRESH_TAKES: u64 = 100;

pub fn run(bench: &mut Bench) -> Result<()> {
    let deleted = bench.args.rows / if bench.args.full { 1 } else { 5 };
    let (takes, time) = (bench.args.rows / 50, bench.args.seconds);
    let head = BESIDE + deleted;
    let data =
        Dataset::generate(Shape { keys: Keys::Rising, cells: 1, ..Shape::USUAL }, head + takes);
    let store = bench.open(data, Setup::USUAL)?;
    bench.size = format!("{} deleted rows", count(deleted));
    store.bulk_load(0..store.data.rows)?;
    store.compact()?;

    let fresh = take(&store, BESIDE..BESIDE + FRESH_TAKES, time)?;
    let keys = Vec::from_iter((BESIDE + fresh.done()..head).map(|rank| store.data.key(rank)));
    keys.chunks(1000).try_for_each(|batch| store.engine.delete_rows(batch))?;
    store.wait_until_idle()?;

    bench.line("scan-beside", || {
        let end = store.data.key(BESIDE);
        let scan = Scan { end: Some(&end), ..Scan::ALL };
        let run = Plan::lasting(time / 2).run(|_, got| store.engine.scan(&scan, got))?;
        run.check(|_, expected| store.expect_rows(0..BESIDE, expected))
    })?;
    let run = take(&store, head..head + takes, time)?;
    bench.rate("take", &run)?;
    bench.figure("slowdown", run.percentile_micros(0.5) / fresh.percentile_micros(0.5))
}

/// Reads the first row and deletes it, over and over, always seeking from the queue's first key.
fn take(store: &Store, ranks: Range<u64>, time: Duration) -> Result<Run> {
    let plan = Plan { operations: ranks.end - ranks.start, ..Plan::lasting(time) };
    let run = plan.run(|n, got| {
        store.read_from(BESIDE, 1, got)?;
        store.engine.delete_rows(&[store.data.key(ranks.start + n)])
    })?;
    run.check(|n, expected| store.expect_rows(std::iter::once(ranks.start + n), expected))
}
