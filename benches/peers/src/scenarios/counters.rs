//! Increments of many counters, and reads of one cell that is written again and again.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use widerow_benches::{Dataset, Shape, draw};

use crate::bench::Bench;
use crate::engines::{Keep, Setup};
use crate::numbers::count;
use crate::store::Store;
use crate::timing::Plan;

const ONE_CELL: Shape = Shape { cells: 1, ..Shape::USUAL };
const COUNTERS: u64 = 1_000;
const CHECKPOINTS: u64 = 10;

pub fn many(bench: &mut Bench) -> Result<()> {
    let store = bench.open(Dataset::generate(ONE_CELL, COUNTERS), Setup::USUAL)?;
    let increments = bench.args.rows / 2;
    bench.size = format!("{} increments of {} counters", count(increments), count(COUNTERS));
    let counts = Vec::from_iter((0..COUNTERS).map(|_| AtomicI64::new(0)));
    bench.line("increment", || {
        store.time_writes(increments, bench.time_limit(3), |n| {
            let rank = draw(1, n, COUNTERS);
            increment(&store, rank, counts[rank as usize].fetch_add(1, Relaxed) + 1)
        })
    })
}

/// The cost of reading a much-written cell over that of a fresh one, at the worst checkpoint.
pub fn hot(bench: &mut Bench) -> Result<()> {
    let writes = bench.args.rows * if bench.args.full { 10 } else { 1 };
    for (line, keep, counter) in [
        ("replaced", Keep::Latest, false),
        ("incremented", Keep::Latest, true),
        ("versions-kept", Keep::All, true),
    ] {
        if !bench.wants(line) {
            continue;
        }
        let data = Dataset::generate(ONE_CELL, CHECKPOINTS + 1);
        let store = bench.open(data, Setup { keep, ..Setup::USUAL })?;
        bench.size = format!("{} writes of one cell", count(writes));
        let write = |rank, nth: u64| match counter {
            true => increment(&store, rank, nth as i64),
            false => store.replace_cell((rank, 0), nth as u8),
        };
        let cost = |rank, nth: u64| match counter {
            true => read_cost(&store, rank, &nth.to_be_bytes()),
            false => read_cost(&store, rank, store.data.value(rank, 0, nth as u8)),
        };
        let (each, mut worst) = (writes / CHECKPOINTS, 0.0_f64);
        for checkpoint in 1..=CHECKPOINTS {
            let written = checkpoint * each;
            (written - each + 1..=written).try_for_each(|nth| write(0, nth))?;
            write(checkpoint, 1)?;
            worst = worst.max(cost(0, written)? / cost(checkpoint, 1)?);
        }
        bench.figure(line, worst)?;
    }
    Ok(())
}

fn increment(store: &Store, rank: u64, expected: i64) -> Result<()> {
    let sum = store.engine.increment(&store.data.key(rank))?;
    ensure!(sum == expected, "an increment returned {sum}, not {expected}");
    Ok(())
}

/// The median over groups of reads, since one read is too quick for the clock.
fn read_cost(store: &Store, rank: u64, value: &[u8]) -> Result<f64> {
    const GROUP: usize = 32;
    let plan = Plan { operations: 500, ..Plan::lasting(Duration::from_millis(100)) };
    let run = plan.run(|_, got| (0..GROUP).try_for_each(|_| store.read_cell((rank, 0), got)))?;
    let run = run.check(|_, expected| (0..GROUP).for_each(|_| expected.add(value)))?;
    Ok(run.percentile_micros(0.5))
}
