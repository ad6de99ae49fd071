//! Remote calls through a proxy that drops and delays them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use widerow::vfs::sim::SimVfs;
use widerow_client::*;

use crate::servers::{Emulator, Server, connect, simulated};

const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(1500);

struct Proxy {
    host: String,
    /// Each direction of a connection is cut after up to this many bytes; with 0, never.
    budget: Arc<AtomicUsize>,
    cuts: Arc<AtomicUsize>,
}

impl Proxy {
    fn start(server: &str) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
        let (budget, cuts) = <(Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
        let proxy = Self {
            host: listener.local_addr().unwrap().to_string(),
            budget: budget.clone(),
            cuts: cuts.clone(),
        };
        thread::spawn(move || {
            for (seed, near) in (0..).step_by(2).zip(listener.incoming().flatten()) {
                let Ok(far) = TcpStream::connect(&server) else { return };
                for (seed, from, to) in
                    [(seed, near.try_clone(), far.try_clone()), (seed + 1, Ok(far), Ok(near))]
                {
                    let (budget, cuts) = (budget.clone(), cuts.clone());
                    thread::spawn(move || {
                        forward(seed, from.unwrap(), to.unwrap(), &budget, &cuts)
                    });
                }
            }
        });
        proxy
    }

    /// The table `t`, made while the network is still good.
    fn table(&self, is_native: bool, budget: usize) -> Result<Table> {
        let mut options = Options::default();
        options.remote.attempt_timeout = ATTEMPT_TIMEOUT;
        let table =
            connect(&self.host, is_native, options).ensure_table("t", [Family::new("f")])?;
        self.budget.store(budget, SeqCst);
        Ok(table)
    }
}

fn forward(
    seed: u64,
    mut from: TcpStream,
    mut to: TcpStream,
    budget: &AtomicUsize,
    cuts: &AtomicUsize,
) {
    let (share, mut passed, mut buffer) = (fastrand::Rng::with_seed(seed).f64(), 0, [0; 4096]);
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        passed += length;
        if (1..passed).contains(&((budget.load(SeqCst) as f64 * share).ceil() as usize)) {
            // Now and then the bytes are only held up, until after the client has given up on them.
            if cuts.fetch_add(1, SeqCst) % 10 == 5 {
                thread::sleep(ATTEMPT_TIMEOUT * 5 / 4);
                let _ = to.write_all(&buffer[..length]);
            }
            break;
        } else if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

fn cells(scan: impl Iterator<Item = Result<Row>>) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let rows = scan.collect::<Result<Vec<_>>>()?;
    Ok(rows
        .iter()
        .flat_map(|row| row.cells().map(|it| (row.key().into(), it.qualifier.into())))
        .collect())
}

#[test]
fn a_broken_scan_loses_and_repeats_nothing() -> Result<()> {
    for is_native in [true, false] {
        let server = Server::start();
        let proxy = Proxy::start(&server.host);
        let (remote, local) = (proxy.table(is_native, 1_500_000)?, server.db.table("t")?);
        let row = |number, width| {
            (0..width).fold(Mutation::row(format!("{number:05}")), |row, n: u32| {
                row.set("f", n.to_be_bytes(), [7; 500])
            })
        };
        // Only in parts can a row get through that is wider than any connection lasts.
        let width = |number| if number == 2000 && is_native { 6000 } else { 2 };
        local.apply_all(&Vec::from_iter((0..4000).map(|number| row(number, width(number)))))?;
        for query in [Query::all(), Query::all().reverse().limit(3000)] {
            assert!(
                cells(remote.scan(query.clone()).in_parts(10_000))? == cells(local.scan(query))?
            );
        }
        assert!(proxy.cuts.load(SeqCst) > 5);
    }
    Ok(())
}

#[test]
fn a_page_that_breaks_is_the_same_page() -> Result<()> {
    let server = Server::start();
    let proxy = Proxy::start(&server.host);
    let (remote, local) = (proxy.table(true, 600_000)?, server.db.table("t")?);
    for key in ["a", "b"] {
        let set = |row: Mutation, n: u32| row.set("f", n.to_be_bytes(), [7; 500]);
        local.apply((0..4000).fold(Mutation::row(key), set))?;
    }
    let bookmark = local.get_row_with("a", &Filter::FirstCells(300))?.unwrap().bookmark().unwrap();
    let first = Query::all().filter(Filter::FirstCells(2000));
    for query in [first.clone(), first.after(bookmark.clone()), Query::key("a").after(bookmark)] {
        let cuts = proxy.cuts.load(SeqCst);
        assert!(cells(remote.scan(query.clone()).in_parts(10_000))? == cells(local.scan(query))?);
        assert!(proxy.cuts.load(SeqCst) > cuts);
    }

    let either = Filter::condition(Filter::Sample(0.5), Filter::PassAll, Filter::Label("b".into()));
    let sampled = cells(remote.scan(Query::all().filter(either)).in_parts(10_000));
    assert_eq!(sampled.err().map(|error| error.kind()), Some(ErrorKind::Unavailable));
    Ok(())
}

#[test]
fn no_increment_is_applied_twice() -> Result<()> {
    for is_native in [true, false] {
        let server = Server::start();
        let table = Proxy::start(&server.host).table(is_native, 6000)?;
        // Each has a counter of its own, so that one that is lost cannot hide one that is doubled.
        let results =
            Vec::from_iter((0..300).map(|n: u32| table.increment(n.to_be_bytes(), "f", "n", 1)));
        // To a widerow server it goes with a token, and is sent again.
        assert_eq!(results.iter().all(Result::is_ok), is_native);
        for (n, result) in (0_u32..).zip(results) {
            let stored = server.db.table("t")?.get_cell(n.to_be_bytes(), "f", "n")?;
            match (result, stored.and_then(|cell| cell.value().to_int())) {
                (Ok(1), Some(1)) => {}
                (Err(error), None | Some(1)) if error.kind() == ErrorKind::OutcomeUnknown => {}
                other => panic!("{other:?}"),
            }
        }
    }
    Ok(())
}

#[test]
fn a_condition_gets_its_first_answer_through_broken_connections() -> Result<()> {
    let server = Server::start();
    let proxy = Proxy::start(&server.host);
    let table = proxy.table(true, 6000)?;
    for n in 0..150_u32 {
        let claim = Mutation::row(n.to_be_bytes()).require(!Condition::row_exists());
        let outcome = table.apply(claim.increment("f", "n", 1))?;
        assert_eq!((outcome.counter("f", "n"), outcome.repeated), (Some(1), false));
    }
    assert!(proxy.cuts.load(SeqCst) > 5);
    Ok(())
}

#[test]
fn a_token_outlasts_its_server() -> Result<()> {
    let claim = Mutation::row("k")
        .when(!Condition::row_exists())
        .increment("f", "n", 7)
        .idempotency_token("t");
    let (mut disk, mut outcomes) = (SimVfs::new(1), Vec::new());
    for _ in 0..2 {
        let server = Server::on(simulated(&disk), Default::default());
        let db = connect(&server.host, true, Options::default());
        outcomes.push(db.ensure_table("t", [Family::new("f")])?.apply(&claim)?);
        disk = disk.power_cut();
    }
    assert_eq!((outcomes[0].matched, outcomes[0].counter("f", "n")), (true, Some(7)));
    outcomes[0].repeated = true;
    assert_eq!(outcomes[0], outcomes[1]);
    Ok(())
}

#[test]
fn plain_writes_get_through_once() -> Result<()> {
    for is_native in [true, false] {
        let server = Server::start();
        let proxy = Proxy::start(&server.host);
        let table = proxy.table(is_native, 6000)?;
        let mutations =
            Vec::from_iter((0..600).map(|n: u32| Mutation::row(n.to_be_bytes()).set("f", "q", n)));
        for batch in mutations.chunks(10) {
            table.apply(&batch[0])?;
            table.apply_each(&batch[1..]).into_iter().try_for_each(|result| result.map(drop))?;
        }
        assert_eq!(cells(server.db.table("t")?.scan(Query::all()))?.len(), 600);
        assert!(proxy.cuts.load(SeqCst) > 5);
    }
    Ok(())
}

#[test]
fn a_wrong_address_fails_at_once_with_its_cause() {
    let unused = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let kind = |address: &str| Database::open(address).unwrap_err().kind();
    assert_eq!(kind(&format!("grpc://{unused}")), ErrorKind::Unavailable);
    for malformed in ["grpc://", "bigtable://project", "http://127.0.0.1:1"] {
        assert_eq!(kind(malformed), ErrorKind::InvalidInput);
    }
}

#[test]
#[ignore = "needs Google's emulator"]
fn the_native_dialect_is_refused_on_googles_emulator() {
    let (_running, host) = Emulator::start();
    let error = Database::open(format!("grpc://{host}")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
