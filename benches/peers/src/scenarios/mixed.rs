//! Reads among writes: short scans, and YCSB's six mixes on the usual rows.
//!
//! Each operation follows from its number, so that it can be worked out again for the check.
//! Updates write generation 1, whose sum is that of the original. Inserts go after the last key,
//! as with YCSB's `insertorder=ordered`, and so do not change what a scan must return.

use anyhow::Result;
use widerow_benches::{Dataset, draw};

use crate::bench::Bench;
use crate::digest::Digest;
use crate::store::Store;
use crate::timing::{Plan, Run};

const UPDATED: u8 = 1;
const THREADS: u64 = 2;
const LONGEST_SCAN: u64 = 100;
/// In D and E, one operation in this many is an insert.
const INSERT_EVERY: u64 = 20;

/// The parts of one operation, which are done in this order.
#[derive(Clone, Copy, Default)]
struct Step {
    read: Option<u64>,
    update: Option<(u64, usize)>,
    insert: Option<u64>,
    /// The first rank, and the number of rows.
    scan: Option<(u64, u64)>,
}

pub fn run(bench: &Bench, store: &mut Store) -> Result<()> {
    let plan = Plan::lasting(bench.args.seconds);
    let short_scan = |store: &Store, n| Step {
        update: Some(store.draw_cell(4, n)),
        scan: Some((draw(5, n, store.data.rows - 20), 20)),
        ..Step::default()
    };
    bench.line("short-scans", || time(store, plan, short_scan))?;

    if bench.wants("ycsb") {
        let zipf = Zipf::new(&store.data);
        let plan = Plan { threads: THREADS, stride: 7, ..plan };
        for mix in 'a'..='f' {
            let step = |store: &Store, n| ycsb_step(mix, store, &zipf, n);
            bench.line(&format!("ycsb-{mix}"), || time(store, plan, step))?;
        }
    }
    Ok(())
}

fn ycsb_step(mix: char, store: &Store, zipf: &Zipf, n: u64) -> Step {
    let rows = store.data.rows;
    // Each mix starts at its own place among the draws, and inserts into its own range of ranks.
    let mix_number = u64::from(mix) - u64::from('a');
    let (popularity, rank) = zipf.draw(n + mix_number * Zipf::DRAWS / 6);
    let (thread, turn) = (n % THREADS, n / THREADS);
    let inserted = |count: u64| rows + (mix_number << 32) + count * THREADS + thread;
    let inserts = turn / INSERT_EVERY;

    let none = Step::default();
    let read = Step { read: Some(rank), ..none };
    let update = Step { update: Some((rank, store.draw_column(n))), ..none };
    match (mix, draw(6, n, 100)) {
        ('a', ..50) | ('b', ..5) => update,
        ('f', ..50) => Step { read: Some(rank), ..update },
        ('d' | 'e', _) if turn % INSERT_EVERY == INSERT_EVERY - 1 => {
            Step { insert: Some(inserted(inserts)), ..none }
        }
        ('d', _) => {
            // The newest rows are this thread's inserts, and before them the end of the load.
            let newest = match popularity.checked_sub(inserts) {
                None => inserted(inserts - 1 - popularity),
                Some(age) => store.data.arrival(rows - 1 - age),
            };
            Step { read: Some(newest), ..none }
        }
        ('e', length) => Step { scan: Some((rank.min(rows - LONGEST_SCAN), length + 1)), ..none },
        _ => read,
    }
}

fn time(store: &mut Store, plan: Plan, step: impl Fn(&Store, u64) -> Step + Sync) -> Result<Run> {
    let run = store.add_background_time(plan.run(|n, got| perform(store, step(store, n), got))?)?;
    let run = run.check_unordered(|n, expected| {
        let Step { read, scan, .. } = step(store, n);
        read.into_iter().for_each(|rank| store.expect_row(rank, expected));
        scan.into_iter().for_each(|(rank, rows)| store.expect_rows(rank..rank + rows, expected));
    })?;
    let mut inserted = Vec::new();
    for n in run.numbers() {
        let Step { update, insert, .. } = step(store, n);
        update.into_iter().for_each(|(rank, column)| store.set_generation(rank, column, UPDATED));
        inserted.extend(insert);
    }
    // Updates are checked exactly by the scan that ends the scenario.
    store.check_rows(inserted.into_iter())?;
    Ok(run)
}

fn perform(store: &Store, step: Step, got: &mut Digest) -> Result<()> {
    step.read.map_or(Ok(()), |rank| store.read_row(rank, got))?;
    step.update.map_or(Ok(()), |cell| store.replace_cell(cell, UPDATED))?;
    step.insert.map_or(Ok(()), |rank| store.write_row(rank))?;
    step.scan.map_or(Ok(()), |(rank, rows)| store.read_from(rank, rows, got))
}

/// Draws made ahead of time from YCSB's Zipfian distribution.
struct Zipf(Vec<(u32, u32)>);

impl Zipf {
    const DRAWS: u64 = 1 << 21;

    fn new(data: &Dataset) -> Self {
        let mut total = 0.0;
        let cumulative = Vec::from_iter((1..=data.rows).map(|place| {
            total += (place as f64).powf(-0.99);
            total
        }));
        let one_draw = |n| {
            let point = total * draw(7, n, 1 << 52) as f64 / (1u64 << 52) as f64;
            let popularity = cumulative.partition_point(|&sum| sum < point);
            (popularity as u32, data.arrival(popularity as u64) as u32)
        };
        Self((0..Self::DRAWS).map(one_draw).collect())
    }

    /// A row's place in order of popularity, and its rank. Popular rows are scattered.
    fn draw(&self, n: u64) -> (u64, u64) {
        let (popularity, rank) = self.0[(n % Self::DRAWS) as usize];
        (popularity.into(), rank.into())
    }
}
