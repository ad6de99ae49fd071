//! Writes that survive a power cut.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use anyhow::{Result, ensure};
use widerow_benches::{Dataset, Shape};

use crate::bench::Bench;
use crate::engines::{Setup, WIDEROW};
use crate::line::BARE_DISK;
use crate::numbers::count;
use crate::store::Store;
use crate::timing::{Plan, Run};

const WRITERS: [(&str, u64); 3] = [("1-thread", 1), ("16-threads", 16), ("64-threads", 64)];

pub fn run(bench: &mut Bench) -> Result<()> {
    let (rows, plan) = (bench.args.rows, Plan::lasting(bench.args.seconds));
    let setup = Setup { synced: true, ..Setup::USUAL };
    let store = bench.open(Dataset::generate(Shape::USUAL, rows), setup)?;
    // An engine that reuses its logs needs some old ones, as it would have in service.
    let preloaded = rows / 100;
    for half in 0..2 {
        store.bulk_load(half * preloaded..(half + 1) * preloaded)?;
        store.engine.flush()?;
    }
    store.wait_until_idle()?;
    bench.size = format!("rows of {} B", count(store.data.row(0, 0).size_bytes() as u64));

    if bench.engine == WIDEROW && bench.wants("1-thread") {
        let run = bare_loop(plan, store.data.row(0, 0).size_bytes())?;
        bench.record(BARE_DISK, "1-thread", run.per_second(), Some(&run))?;
    }
    let mut first = 2 * preloaded;
    for (line, threads) in WRITERS {
        bench.line(line, || {
            let rank = |n| store.data.arrival(first + n);
            let run = Plan { threads, ..plan }.run(|n, _| store.write_row(rank(n)))?;
            let run = store.add_background_time(run)?;
            store.check_rows(run.numbers().map(rank))?;
            first += run.numbers().max().map_or(0, |last| last + 1);
            Ok(run)
        })?;
    }
    bench.size = "16 threads".into();
    bench.line("one-counter", || one_counter(&store, Plan { threads: 16, ..plan }))
}

fn one_counter(store: &Store, plan: Plan) -> Result<Run> {
    let (key, (sender, sums)) = (store.data.missing_key(0), mpsc::channel());
    let run = store
        .add_background_time(plan.run(|_, _| Ok(sender.send(store.engine.increment(&key)?)?))?)?;
    let mut sums = Vec::from_iter(sums.try_iter());
    sums.sort_unstable();
    ensure!(sums.into_iter().eq(1..=run.done() as i64), "a sum was skipped or returned twice");
    Ok(run)
}

/// The disk's own limit: overwrites of a file that is already there, each followed by a sync.
fn bare_loop(plan: Plan, record_bytes: usize) -> Result<Run> {
    const PAGE: [u8; 4096] = [0; 4096];
    const PAGES: usize = 2048;
    let mut file = tempfile::tempfile()?;
    // One large write would leave large pages in the cache, each synced whole.
    (0..PAGES).try_for_each(|_| file.write_all(&PAGE))?;
    file.sync_all()?;
    let (record, records) = (vec![1; record_bytes], (PAGES * PAGE.len() / record_bytes) as u64);
    plan.run(|n, _| {
        file.write_all_at(&record, n % records * record_bytes as u64)?;
        Ok(file.sync_data()?)
    })
}
