//! Money moves between two tables, in transactions that read two balances and write both.
//!
//! A transfer joins a uniformly random account of each table, and goes either way. Each line starts
//! from a new database whose accounts have been flushed and read once. As with other writes, a
//! buffered line is a fixed number of commits and their flush, and a synced line runs by time.

use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use widerow_benches::{Dataset, Shape, draw};

use crate::bench::Bench;
use crate::engines::Setup;
use crate::engines::bank::{self, Bank, Transfer};
use crate::numbers::count;
use crate::process;
use crate::timing::{Plan, Run};

/// Accounts of even rank are in the first table, and those of odd rank in the second.
const ACCOUNTS: Shape = Shape { cells: 1, value_bytes: 8, tables: 2, ..Shape::USUAL };
/// Enough that no transfer is refused. Every operation is thus a commit, and the final balances do
/// not depend on the order of the commits.
const OPENING_BALANCE: i64 = 1_000_000_000;
const MAX_AMOUNT: u64 = 100;
const LOAD_BATCH_ACCOUNTS: usize = 1_000;

pub fn run(bench: &mut Bench) -> Result<()> {
    let data = Dataset::generate(ACCOUNTS, bench.args.rows / 20 * 2);
    let (accounts, transfers) = (count(data.rows), bench.args.rows / 2);

    bench.size = format!("{} transfers among {accounts} accounts", count(transfers));
    for (line, threads) in [("buffered-1-thread", 1), ("buffered-2-threads", 2)] {
        let plan = Plan { threads, operations: transfers, ..Plan::lasting(bench.time_limit(12)) };
        bench.line(line, || measure(bench.engine, &data, Setup::USUAL, plan))?;
    }

    bench.size = format!("{accounts} accounts");
    for (line, threads) in [("synced-1-thread", 1), ("synced-16-threads", 16)] {
        let plan = Plan { threads, ..Plan::lasting(bench.args.seconds) };
        let setup = Setup { synced: true, ..Setup::USUAL };
        bench.line(line, || measure(bench.engine, &data, setup, plan))?;
    }
    Ok(())
}

fn measure(engine: &str, data: &Dataset, setup: Setup, plan: Plan) -> Result<Run> {
    let dir = TempDir::new()?;
    let bank = &*bank::open(engine, dir.path(), data, setup)?;
    load(bank, data)?;
    check(bank, data, std::iter::empty())?;
    wait_until_idle(bank)?;

    let mut run = plan.run(|n, _| {
        let (ranks, amount) = draw_transfer(data, n);
        bank.transfer(&Transfer { keys: ranks.map(|rank| data.key(rank)), amount })
    })?;
    let end = Instant::now();
    if !setup.synced {
        run.cut_off = run.done() < plan.operations;
        bank.flush()?;
    }
    run.elapsed += wait_until_idle(bank)? - end;
    check(bank, data, run.numbers())?;
    Ok(run)
}

/// The ranks of the `n`th transfer's accounts, and its amount.
fn draw_transfer(data: &Dataset, n: u64) -> ([u64; 2], i64) {
    let ranks = [0, 1].map(|table| 2 * draw(0x70 + table, n, data.rows / 2) + table);
    let amount = 1 + draw(0x72, n, MAX_AMOUNT) as i64;
    (ranks, if draw(0x73, n, 2) == 0 { amount } else { -amount })
}

/// Flushes after each table, which leaves old logs for an engine that reuses them.
fn load(bank: &dyn Bank, data: &Dataset) -> Result<()> {
    for table in 0..data.tables {
        let ranks = (0..data.rows).filter(|&rank| data.table(rank) == table);
        for keys in Vec::from_iter(ranks.map(|rank| data.key(rank))).chunks(LOAD_BATCH_ACCOUNTS) {
            bank.create(table, keys, OPENING_BALANCE)?;
        }
        bank.flush()?;
    }
    wait_until_idle(bank).map(drop)
}

/// Waits for background work to end, and returns when it did.
fn wait_until_idle(bank: &dyn Bank) -> Result<Instant> {
    bank.wait_for_background()?;
    process::wait_until_quiet()
}

/// Fails unless the total is unchanged and each balance is what these transfers leave.
fn check(bank: &dyn Bank, data: &Dataset, numbers: impl Iterator<Item = u64>) -> Result<()> {
    let mut expected = vec![OPENING_BALANCE; data.rows as usize];
    for ([first, second], amount) in numbers.map(|n| draw_transfer(data, n)) {
        expected[first as usize] -= amount;
        expected[second as usize] += amount;
    }
    let balances = (0..data.rows).map(|rank| bank.balance(data.table(rank), &data.key(rank)));
    let balances = balances.collect::<Result<Vec<_>>>()?;
    let gain = balances.iter().sum::<i64>() - OPENING_BALANCE * data.rows as i64;
    ensure!(gain == 0, "the total changed by {gain}");
    ensure!(balances == expected, "a transfer was lost or applied twice");
    Ok(())
}
