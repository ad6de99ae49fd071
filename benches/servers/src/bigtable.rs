//! Compares widerow's Bigtable server with Google's emulator, by making the same calls to both.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use widerow::{Durability, KeyRange};
use widerow_benches::{draw, mix};
use widerow_bigtable_proto::convert::ranges::encode_set;
use widerow_bigtable_proto::messages::admin::CreateTableRequest;
use widerow_bigtable_proto::messages::data::*;

use crate::Args;
use crate::grpc::Channel;
use crate::load::{Report, rate};
use crate::server::Server;

const INSTANCE: &str = "projects/p/instances/i";
const TABLE: &str = "projects/p/instances/i/tables/t";
const ROWS: u64 = 100_000;
const COLUMNS: [&str; 4] = ["a", "b", "c", "d"];
const BULK_ROWS: u64 = 500;
/// Google's clients keep a pool too.
const CONNECTIONS: usize = 4;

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
        let start = async |durability| {
            let server = Server::widerow(args, "--bigtable", durability)?;
            anyhow::Ok((filled(&server).await?, server))
        };
        let (buffered, synced) =
            (start(Durability::Buffered).await?, start(Durability::Synced).await?);
        let emulator = Server::emulator(args)?;
        let emulator = filled(&emulator).await?;
        for (name, workload, in_flight, (ours, server)) in [
            ("Read a row, 1 in flight", Workload::Read, 1, &buffered),
            ("Read a row, 64 in flight", Workload::Read, 64, &buffered),
            ("Scan 100 rows, 4 in flight", Workload::ShortScan, 4, &buffered),
            ("Scan all rows", Workload::FullScan, 1, &buffered),
            ("Write a row, buffered, 1 in flight", Workload::Write, 1, &buffered),
            ("Write a row, buffered, 64 in flight", Workload::Write, 64, &buffered),
            ("Write a row, synced, 64 in flight", Workload::Write, 64, &synced),
            ("Write 500 rows, buffered, 4 in flight", Workload::BulkWrite, 4, &buffered),
        ] {
            if !name.contains(&args.only) {
                continue;
            }
            let run = |pool: &[Channel]| {
                let channels = Vec::from_iter(pool.iter().cycle().take(in_flight).cloned());
                rate(args.seconds, channels, async |channel, number| {
                    workload.call(channel, number).await
                })
            };
            report.add(name, [run(ours).await?, server.paused_for(run(&emulator)).await?]);
        }
    }
    report.print("Emulator");
    Ok(())
}

/// Creates and fills the table, and gives a pool of connections to its server.
async fn filled(server: &Server) -> Result<Vec<Channel>> {
    let mut pool = try_join_all((0..CONNECTIONS).map(|_| Channel::connect(&server.host))).await?;
    let mut request =
        CreateTableRequest { parent: INSTANCE.into(), table_id: "t".into(), ..Default::default() };
    request.table.base.column_families.insert("f".into(), Default::default());
    let path = "/google.bigtable.admin.v2.BigtableTableAdmin/CreateTable";
    pool[0].call(path, request, |()| Ok(())).await?;
    for first in (0..ROWS).step_by(BULK_ROWS as usize) {
        write_all(&mut pool[0], first..first + BULK_ROWS).await?;
    }
    Ok(pool)
}

impl Workload {
    /// Makes the call with this number, and gives the number of rows that it read or wrote.
    async fn call(self, channel: &mut Channel, number: u64) -> Result<u64> {
        let rank = draw(1, number, ROWS - 100);
        match self {
            Self::Read => read(channel, rank, 1).await,
            Self::ShortScan => read(channel, rank, 100).await,
            Self::FullScan => read(channel, 0, ROWS).await,
            Self::Write => write(channel, mix(number)).await,
            Self::BulkWrite => {
                write_all(channel, (0..BULK_ROWS).map(|n| mix(!(number * BULK_ROWS + n)))).await
            }
        }
    }
}

/// Reads and checks `count` rows. The request gives an end key rather than a limit, with which the
/// emulator would gather all later rows before it sent any.
async fn read(channel: &mut Channel, first: u64, count: u64) -> Result<u64> {
    let keys = match count {
        1 => KeyRange::key(key(first)),
        _ => KeyRange::new(key(first)..key(first + count)),
    };
    let rows = encode_set(&[keys]);
    let request =
        ReadRowsRequest { table_name: TABLE.into(), rows: Some(rows), ..Default::default() };
    let mut values = (first..first + count).flat_map(|rank| [value(rank); COLUMNS.len()]);
    let check = |response: ReadRowsResponse| {
        response.chunks.iter().try_for_each(|chunk| {
            ensure!(*chunk.value == values.next().context("a cell too many")?, "a wrong cell");
            Ok(())
        })
    };
    channel.call("/google.bigtable.v2.Bigtable/ReadRows", request, check).await?;
    ensure!(values.next().is_none(), "a lost cell");
    Ok(count)
}

async fn write(channel: &mut Channel, rank: u64) -> Result<u64> {
    let (table_name, Entry { row_key, mutations, .. }) = (TABLE.into(), entry(rank));
    let request = MutateRowRequest { table_name, row_key, mutations, ..Default::default() };
    channel.call("/google.bigtable.v2.Bigtable/MutateRow", request, |()| Ok(())).await.map(|()| 1)
}

async fn write_all(channel: &mut Channel, ranks: impl Iterator<Item = u64>) -> Result<u64> {
    let (table_name, entries, mut written) = (TABLE.into(), ranks.map(entry).collect(), 0);
    let request = MutateRowsRequest { table_name, entries, ..Default::default() };
    let count = |response: MutateRowsResponse| {
        written += response.entries.iter().filter(|it| it.status.base.code == 0).count() as u64;
        Ok(())
    };
    channel.call("/google.bigtable.v2.Bigtable/MutateRows", request, count).await?;
    ensure!(written == BULK_ROWS, "a refused row");
    Ok(written)
}

fn key(rank: u64) -> Bytes {
    format!("user{rank:020}").into()
}

fn value(rank: u64) -> [u8; 48] {
    let word = mix(rank).to_le_bytes();
    std::array::from_fn(|at| word[at % 8])
}

fn entry(rank: u64) -> Entry {
    let value = Bytes::copy_from_slice(&value(rank));
    let set = |column: &'static str| Mutation {
        kind: Some(MutationKind::SetCell(SetCell {
            family_name: "f".into(),
            column_qualifier: column.into(),
            timestamp_micros: 1000,
            value: value.clone(),
            value_type: 0,
        })),
        timestamp_origin: 0,
    };
    Entry { row_key: key(rank), mutations: COLUMNS.map(set).into(), idempotency: None }
}
