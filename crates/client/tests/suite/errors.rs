//! Errors keep their kinds on the way from a server.

use std::error::Error as _;
use std::time::{Duration, Instant, SystemTime};

use widerow::vfs::sim::{Fault, SimVfs};
use widerow_client::*;

use crate::servers::{Server, connect, simulated};

/// The kinds with which a write fails: alone, with a condition, and as an entry in bulk.
fn kinds_of_failed_writes(table: &Table) -> Vec<ErrorKind> {
    let set = Mutation::row("k").set("f", "q", 1);
    let claim = set.clone().require(!Condition::row_exists());
    let results = [table.apply(&set), table.apply(claim), table.apply_each(&[set]).remove(0)];
    let errors = results.map(Result::unwrap_err);
    assert!(errors.iter().all(|error| error.source().is_some()));
    errors.iter().map(Error::kind).collect()
}

#[test]
fn a_read_only_server_fails_no_condition() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    Database::open(&dir)?.create_table("t", [Family::new("f")])?;
    let server = Server::on(widerow::Database::open_read_only(&dir)?, Default::default());
    for (is_native, kind) in [(true, ErrorKind::ReadOnly), (false, ErrorKind::Unsupported)] {
        let table = connect(&server.host, is_native, Options::default()).table("t")?;
        assert_eq!(kinds_of_failed_writes(&table), [kind; 3]);
    }
    Ok(())
}

#[test]
fn a_full_disk_is_reported_at_once() -> Result<()> {
    let disk = SimVfs::new(1);
    simulated(&disk).create_table("t", [Family::new("f")])?;
    let server = Server::on(simulated(&disk), Default::default());
    let table = connect(&server.host, true, Options::default()).table("t")?;
    disk.inject(Fault::no_space());
    assert_eq!(kinds_of_failed_writes(&table), [ErrorKind::NoSpace; 3]);
    Ok(())
}

#[test]
fn a_clock_in_doubt_is_reported_at_once_and_only_for_its_rows() -> Result<()> {
    let (clock, hour) = (widerow::ManualClock::new(SystemTime::now()), Duration::from_hours(1));
    let db = widerow::Database::in_memory_with(widerow::Options::default().clock(&clock))?;
    db.create_table("t", [Family::new("f").max_age(hour)])?.increment("k", "f", "n", 1)?;
    let server = Server::on(db, Default::default());
    let table = connect(&server.host, true, Options::default()).table("t")?;
    clock.step_to(clock.now().saturating_add(24 * hour));

    let (add, began) = (|key| Mutation::row(key).increment("f", "n", 1), Instant::now());
    let mut results = table.apply_each(&[add("k"), add("other")]);
    results.push(table.apply(add("k")));
    let kinds = Vec::from_iter(results.into_iter().map(|it| it.err().map(|error| error.kind())));
    assert_eq!(kinds, [Some(ErrorKind::ClockInDoubt), None, Some(ErrorKind::ClockInDoubt)]);
    assert!(began.elapsed() < RemoteOptions::default().timeout / 2);
    Ok(())
}

#[test]
fn a_stream_ends_with_the_true_kind() -> Result<()> {
    let options = widerow_service::Options { budget_bytes: 4 << 20, ..Default::default() };
    let server = Server::on(simulated(&SimVfs::new(1)), options);
    let local = server.db.create_table("t", [Family::new("f")])?;
    local.replace("a", "f", "q", vec![0; 300_000])?;
    local.replace("b", "f", "q", vec![0; 3 << 20])?;
    let table = connect(&server.host, true, Options::default()).table("t")?;
    let kinds = table.scan(Query::all()).map(|row| row.err().map(|error| error.kind()));
    assert_eq!(Vec::from_iter(kinds), [None, Some(ErrorKind::RowTooLarge)]);
    Ok(())
}

#[test]
fn a_protected_table_fails_no_condition() -> Result<()> {
    let server = Server::start();
    let schema = Schema::new([Family::new("f")]).metadata("bigtable.deletion_protection", []);
    server.db.create_table("t", schema)?;
    for is_native in [true, false] {
        let error =
            connect(&server.host, is_native, Options::default()).drop_table("t").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    Ok(())
}
