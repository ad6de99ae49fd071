//! Writes that go on for a while: under a TTL, at a fixed rate, and as fast as possible.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use widerow_benches::{Dataset, Keys, Shape, draw};

use crate::bench::Bench;
use crate::engines::{Keep, Setup};
use crate::numbers::count;
use crate::timing::Plan;

const PACE_PER_SECOND: u64 = 10_000;

/// Rising keys under a TTL. The first TTL fills the store, and the second is timed.
pub fn time_series(bench: &mut Bench) -> Result<()> {
    let ttl = Duration::from_secs(bench.args.soak);
    let data = Dataset::generate(Shape { keys: Keys::Rising, ..Shape::USUAL }, 1 << 40);
    let store = bench.open(data, Setup { keep: Keep::For(ttl), ..Setup::USUAL })?;
    let row_bytes = store.data.row(0, 0).size_bytes() as u64;
    bench.size = format!("rows of {row_bytes} B, a TTL of {ttl:?}");

    let marks = Mutex::new(VecDeque::new());
    let write = |rank: u64| {
        if rank.is_multiple_of(1024) {
            let mut marks = marks.lock().unwrap_or_else(PoisonError::into_inner);
            marks.push_back((Instant::now(), rank));
            // One range of rows expires for each that is written, as in a steady state.
            if let Some((_, old)) = marks.pop_front_if(|(time, _)| time.elapsed() > ttl) {
                store.engine.expire_before(&store.data.key(old))?;
            }
        }
        store.write_row(rank)
    };
    let first = Plan::lasting(ttl).run(|n, _| write(n))?.done();
    // Work left over at the end is not waited for: about as much was inherited at the start.
    let run = Plan::lasting(ttl).run(|n, _| write(first + n))?;
    let disk_bytes = store.disk_bytes();
    store.check_rows((0..first + run.done()).rev().take(1000))?;
    bench.rate("write-row", &run)?;
    bench.figure("disk", disk_bytes as f64 / (run.done() * row_bytes) as f64)
}

/// Latency at a fixed rate. Rows are large so that even a short run spans a flush.
pub fn paced(bench: &mut Bench) -> Result<()> {
    let rows = PACE_PER_SECOND * bench.args.soak;
    let data = Dataset::generate(Shape { value_bytes: 512, ..Shape::USUAL }, rows);
    let store = bench.open(data, Setup::USUAL)?;
    bench.size += &format!(", {} a second", count(PACE_PER_SECOND));

    let (start, (sender, delays)) = (OnceLock::new(), std::sync::mpsc::sync_channel(rows as usize));
    let time = Duration::from_secs(bench.args.soak).mul_f64(1.25);
    let mut run = Plan { operations: rows, ..Plan::lasting(time) }.run(|n, _| {
        let due =
            *start.get_or_init(Instant::now) + Duration::from_secs(n) / PACE_PER_SECOND as u32;
        while Instant::now() < due {
            std::hint::spin_loop();
        }
        store.write_row(store.data.arrival(n))?;
        // Counted from when the write was due, so a stall also weighs on the writes behind it.
        Ok(sender.send(due.elapsed())?)
    })?;
    run.cut_off = run.done() < rows;
    run.latencies = delays.try_iter().collect();
    run.latencies.sort_unstable();
    store.check_rows(run.numbers().map(|n| store.data.arrival(n)))?;
    bench.record(bench.engine, "p99.9", run.percentile_micros(0.999), Some(&run))
}

/// Whole rows overwritten faster than compaction can keep up.
pub fn overwrites(bench: &mut Bench) -> Result<()> {
    let rows = bench.args.rows / 20;
    let data = Dataset::generate(Shape { value_bytes: 256, ..Shape::USUAL }, rows);
    let mut store = bench.open(data, Setup::USUAL)?;
    let time = Duration::from_secs(bench.args.soak);
    bench.size += &format!(", for {time:?}");

    let (rank, generation) = (|n| draw(1, n, rows), |n| (n / rows) as u8);
    let write = |n| store.engine.write_rows(&[store.data.row(rank(n), generation(n))]);
    let run = store.add_background_time(Plan::lasting(time).run(|n, _| write(n))?)?;
    for n in run.numbers() {
        (0..store.data.columns.len())
            .for_each(|column| store.set_generation(rank(n), column, generation(n)));
    }
    store.check_rows(run.numbers().map(rank).take(2000))?;
    bench.rate("overwrite-row", &run)?;
    bench.record(bench.engine, "worst", run.percentile_micros(1.0) / 1e3, Some(&run))
}
