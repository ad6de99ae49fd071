//! The same calls, in Google's dialect, to widerow and to Google's emulator.

use anyhow::{Context, Result, ensure};
use widerow::{Durability, Family, Mutation, Query, Row, Timestamp};
use widerow_benches::{draw, mix};
use widerow_bigtable::client::{Instance, Options, Table};

use crate::Args;
use crate::load::{Report, rate};
use crate::server::Server;

const ROWS: u64 = 100_000;
const COLUMNS: [&str; 4] = ["a", "b", "c", "d"];
const BULK_ROWS: u64 = 500;

#[derive(Clone, Copy)]
enum Workload {
    Read,
    ShortScan,
    FullScan,
    Write,
    BulkWrite,
}

pub async fn compare(args: &Args) -> Result<()> {
    let mut report = Report::default();
    for _ in 0..args.rounds {
        let buffered = Server::widerow(args, "--bigtable", Durability::Buffered)?;
        let synced = Server::widerow(args, "--bigtable", Durability::Synced)?;
        let emulator = Server::emulator(args)?;
        let (buffered, synced) = (filled(&buffered).await?, filled(&synced).await?);
        let emulator = filled(&emulator).await?;
        for (name, workload, in_flight, ours) in [
            ("Read a row, 1 in flight", Workload::Read, 1, &buffered),
            ("Read a row, 64 in flight", Workload::Read, 64, &buffered),
            ("Scan 100 rows, 4 in flight", Workload::ShortScan, 4, &buffered),
            ("Scan all rows", Workload::FullScan, 1, &buffered),
            ("Write a row, buffered, 1 in flight", Workload::Write, 1, &buffered),
            ("Write a row, buffered, 64 in flight", Workload::Write, 64, &buffered),
            ("Write a row, synced, 64 in flight", Workload::Write, 64, &synced),
            ("Write 500 rows, buffered, 4 in flight", Workload::BulkWrite, 4, &buffered),
        ] {
            let run = |table| {
                rate(args.seconds, vec![table; in_flight], async |table: &mut &Table, number| {
                    workload.call(table, number).await
                })
            };
            report.add(name, [run(ours).await?, run(&emulator).await?]);
        }
    }
    report.print("Emulator");
    Ok(())
}

async fn filled(server: &Server) -> Result<Table> {
    let mut options = Options::default();
    (options.emulator_host, options.token) = (Some(server.host.clone()), None);
    let instance = Instance::connect("bigtable://p/i", options).await?;
    let table = instance.create_table("t", [Family::new("f")]).await?;
    for first in (0..ROWS).step_by(BULK_ROWS as usize) {
        write(&table, first..first + BULK_ROWS).await?;
    }
    Ok(table)
}

impl Workload {
    async fn call(self, table: &Table, number: u64) -> Result<u64> {
        let rank = draw(1, number, ROWS - 100);
        match self {
            Self::Read => check(rank, &table.get_row(key(rank)).await?.context("a lost row")?)?,
            Self::ShortScan => return scan(table, rank, 100).await,
            Self::FullScan => return scan(table, 0, ROWS).await,
            Self::Write => drop(table.apply(&row(mix(number))).await?),
            Self::BulkWrite => {
                return write(table, (0..BULK_ROWS).map(|n| mix(!(number * BULK_ROWS + n)))).await;
            }
        }
        Ok(1)
    }
}

async fn write(table: &Table, ranks: impl Iterator<Item = u64>) -> Result<u64> {
    let outcomes = table.apply_each(&Vec::from_iter(ranks.map(row))).await;
    Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.len() as u64)
}

/// The range has an end, as the emulator otherwise gathers all later rows before it sends any.
async fn scan(table: &Table, first: u64, count: u64) -> Result<u64> {
    let mut rows = table.scan(Query::range(key(first)..key(first + count)));
    for rank in first..first + count {
        check(rank, &rows.next().await.context("a lost row")??)?;
    }
    ensure!(rows.next().await.is_none(), "a row too many");
    Ok(count)
}

fn key(rank: u64) -> String {
    format!("user{rank:020}")
}

fn value(rank: u64) -> [u8; 48] {
    let word = mix(rank).to_le_bytes();
    std::array::from_fn(|at| word[at % 8])
}

fn row(rank: u64) -> Mutation {
    let (at, value) = (Timestamp::from_micros(1000), value(rank));
    COLUMNS.iter().fold(Mutation::row(key(rank)), |row, name| row.set_at("f", name, at, &value[..]))
}

fn check(rank: u64, row: &Row) -> Result<()> {
    let value = value(rank);
    let sound = row.cells().filter(|cell| *cell.value.to_bytes() == value).count();
    ensure!(sound == COLUMNS.len(), "a wrong row");
    Ok(())
}
