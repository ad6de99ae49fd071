//! Real processes: killed outright, or short of descriptors. Each test runs itself as its child.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use widerow::*;

use crate::support::*;

const WRITERS: usize = 4;

/// Kills a child with SIGKILL once it has made `count` reports. Gives all that it made.
fn kill_after(count: usize, test: &str, orders: &[&str]) -> Vec<String> {
    let mut child = child(test, orders).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(|line| line.unwrap());
    let mut lines = lines.filter_map(|line| Some(line.split_once("report: ")?.1.to_owned()));
    let mut reports = Vec::from_iter(lines.by_ref().take(count));
    child.kill().unwrap();
    reports.extend(lines);
    assert_eq!(child.wait().unwrap().code(), None, "the child ended by itself");
    reports
}

#[test]
fn a_killed_process_loses_no_acknowledged_commit() -> Result<()> {
    const TEST: &str = "processes::a_killed_process_loses_no_acknowledged_commit";
    let _watchdog = watchdog();
    if let Some([dir, level]) = orders() {
        let durability = if level == "synced" { Durability::Synced } else { Durability::Buffered };
        return write_for_ever(&dir, durability);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for level in ["synced", "buffered"] {
        let dir = tempfile::tempdir().unwrap();
        let mut acknowledged = 0;
        for round in 0..12 {
            let reports =
                kill_after(rng.usize(1..1000), TEST, &[dir.path().to_str().unwrap(), level]);
            acknowledged =
                reports.iter().flat_map(|report| report.parse()).fold(acknowledged, i64::max);
            // Every other time, the next child does the recovery.
            if round % 2 == 1 {
                check_survivors(&Database::open(&dir)?, acknowledged)?;
            }
        }
    }
    Ok(())
}

/// Each commit adds a row to its writer's table, and counts it for the writer and for all.
fn write_for_ever(dir: &str, durability: Durability) -> Result<()> {
    let db = Database::open_with(dir, Options::default().durability(durability).tuning(tiny()))?;
    let counts = db.ensure_table("counts", [Family::new("f").max_versions(1)])?;
    let tables = Vec::from_iter((0..WRITERS).map(|n| db.ensure_table(&key(n), plain()).unwrap()));
    let write = |writer: usize| -> Result<()> {
        let written = counts.increment("k", "f", key(writer), 0)?;
        (written as usize..).try_for_each(|number| {
            let count = Mutation::row("k").increment("f", "q", 1).increment("f", key(writer), 1);
            let batch = Batch::new().with(&counts, count).with(&tables[writer], numbered(number));
            println!("report: {}", db.commit(batch)?[0].counter("f", "q").unwrap());
            Ok(())
        })
    };
    in_parallel(WRITERS, write).map(drop)
}

fn check_survivors(db: &Database, acknowledged: i64) -> Result<()> {
    let counts = db.table("counts")?;
    let mut rows = 0;
    for writer in 0..WRITERS {
        let count = counts.increment("k", "f", key(writer), 0)?;
        assert_eq!(numbers(&db.table(&key(writer))?)?, Vec::from_iter(0..count as usize));
        rows += count;
    }
    assert_eq!(versions(&counts)?, [rows]);
    // Each writer may have had one commit in flight, in each of the last two runs.
    assert!((acknowledged..=acknowledged + 2 * WRITERS as i64).contains(&rows));
    Ok(())
}

const ACCOUNTS: usize = 20;
const BANKERS: usize = 16;

#[test]
fn money_that_sixteen_threads_move_adds_up_through_kills() -> Result<()> {
    const TEST: &str = "processes::money_that_sixteen_threads_move_adds_up_through_kills";
    let _watchdog = watchdog();
    if let Some([dir, level]) = orders() {
        let durability = if level == "synced" { Durability::Synced } else { Durability::Buffered };
        return transfer_for_ever(&dir, durability);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for level in ["synced", "buffered"] {
        let (dir, mut acknowledged) = (tempfile::tempdir().unwrap(), 0);
        for _ in 0..10 {
            let reports =
                kill_after(rng.usize(200..1500), TEST, &[dir.path().to_str().unwrap(), level]);
            assert!(reports.iter().all(|report| report == "0"), "an audit found {reports:?}");
            acknowledged += reports.len() as i64;
            let db = Database::open(&dir)?;
            assert_eq!(db.transact(|tx| total(tx, &ledgers(&db)?))?, 0);
            assert!(db.table("counts")?.increment("k", "f", "q", 0)? >= acknowledged);
        }
    }
    Ok(())
}

fn ledgers(db: &Database) -> Result<[Table; 2]> {
    let table = |name| db.ensure_table(name, [Family::new("f").max_versions(1)]);
    Ok([table("checking")?, table("savings")?])
}

fn total(tx: &Transaction<Database>, ledgers: &[Table]) -> Result<i64> {
    let rows = ledgers.iter().flat_map(|table| tx.scan(table, Query::all()));
    rows.map(|row| Ok(ints(Some(row?))[0])).sum()
}

/// Balances start at 0, and are read and then set. Some transfers also audit them all.
fn transfer_for_ever(dir: &str, durability: Durability) -> Result<()> {
    let db = Database::open_with(dir, Options::default().durability(durability).tuning(tiny()))?;
    let (ledgers, counts) =
        (ledgers(&db)?, db.ensure_table("counts", [Family::new("f").max_versions(1)])?);
    let transfer = |tx: &mut Transaction<Database>| {
        let amount = fastrand::i64(1..100);
        for (table, change) in ledgers.iter().zip([-amount, amount]) {
            let account = key(fastrand::usize(..ACCOUNTS));
            let balance = ints(tx.get_row(table, &account)?).pop().unwrap_or(0);
            tx.apply(table, Mutation::row(account).set("f", "q", balance + change))?;
        }
        tx.apply(&counts, Mutation::row("k").increment("f", "q", 1))?;
        if amount % 20 == 0 { total(tx, &ledgers) } else { Ok(0) }
    };
    let work = |_| -> Result<()> {
        loop {
            println!("report: {}", db.transact(transfer).unwrap());
        }
    };
    in_parallel(BANKERS, work).map(drop)
}

#[test]
fn a_thousand_tables_work_with_256_descriptors() -> Result<()> {
    const TEST: &str = "processes::a_thousand_tables_work_with_256_descriptors";
    let Some([dir]) = orders() else {
        let dir = tempfile::tempdir().unwrap();
        let output = child(TEST, &[dir.path().to_str().unwrap()]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(Database::open(&dir)?.table_names().len(), 1000);
        return Ok(());
    };
    let _watchdog = watchdog();
    let hoard = || Vec::from_iter((0..256).map_while(|_| std::fs::File::open(&dir).ok()));
    assert!(hoard().len() < 256, "the limit is not in force");
    for (round, memory_map) in [false, true].into_iter().enumerate() {
        let options = Options::default().memory_map(memory_map).durability(Durability::Buffered);
        let db = Database::open_with(&dir, options)?;
        let tables = Vec::from_iter((0..1000).map(|n| db.ensure_table(&key(n), plain()).unwrap()));
        tables.iter().try_for_each(|table| fill(table, [round]))?;
        db.flush()?;

        db.wait_for_background()?;
        let hoard = hoard();
        assert_eq!(kind(db.create_table("one more", plain())), ErrorKind::TooManyFiles);
        drop(hoard);

        let mut scans = Vec::from_iter(tables.iter().map(|table| table.scan(Query::all())));
        scans.iter_mut().try_for_each(|scan| scan.next().unwrap().map(drop))?;
        for table in &tables {
            assert_eq!(numbers(table)?, Vec::from_iter(0..=round));
        }
        eventually(|| db.stats().background_error.is_none());
        db.close()?;
    }
    Ok(())
}

#[test]
#[ignore = "a measurement; run it with --release and --nocapture"]
fn time_to_reopen_after_a_kill_with_the_fullest_log() -> Result<()> {
    const TEST: &str = "processes::time_to_reopen_after_a_kill_with_the_fullest_log";
    if let Some([dir, shape]) = orders() {
        // With no threads, nothing is flushed until writes would have to stop.
        let options = stepped().durability(Durability::Buffered);
        let (trial, db) =
            (tempfile::tempdir().unwrap(), Database::open_with(dir, options.clone())?);
        let most = write_until_flushed(&Database::open_with(&trial, options)?, &shape, usize::MAX)?;
        let commits = write_until_flushed(&db, &shape, most - 2 - most / 500)?;
        drop(trial);
        assert_eq!(db.stats().flushed_bytes, 0);
        println!("report: {commits} {}", db.stats().log_bytes >> 20);
        loop {
            std::thread::park();
        }
    }
    for shape in ["small", "large", "counter", "counters"] {
        let dir = tempfile::tempdir().unwrap();
        let report = kill_after(1, TEST, &[dir.path().to_str().unwrap(), shape]).remove(0);
        let (commits, mib) = report.split_once(' ').unwrap();
        let (start, cpu_before) = (Instant::now(), cpu_time());
        let table = Database::open(&dir)?.table("t")?;
        let (elapsed, cpu) = (start.elapsed(), cpu_time().zip(cpu_before).map(|(a, b)| a - b));
        println!("{shape}: {commits} commits, {mib} MiB of log, {elapsed:.2?}, CPU {cpu:.2?}");
        let cells: usize = table.scan(Query::all()).map(|row| row.unwrap().cells().count()).sum();
        assert_eq!(cells.to_string(), commits);
    }
    Ok(())
}

/// How long this thread has run, where the system tells. Other load hardly changes it.
fn cpu_time() -> Option<Duration> {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    statistics.split(' ').next()?.parse().ok().map(Duration::from_nanos)
}

/// Gives the number of commits, each of one new cell.
fn write_until_flushed(db: &Database, shape: &str, most: usize) -> Result<usize> {
    let table = db.create_table("t", plain())?;
    let mut commits = 0;
    // Statistics cost more than a commit, so they are asked for ever less often.
    while commits < most && (commits % (1 + commits / 2000) > 0 || db.stats().flushed_bytes == 0) {
        let row = Mutation::row(noise(commits, 16));
        table.apply(match shape {
            "small" => row.set("f", "q", 1),
            "large" => row.set("f", "q", noise(commits, 100_000)),
            "counter" => Mutation::row("k").increment("f", "q", 1),
            _ => Mutation::row(noise(commits % 50_000, 16)).increment("f", "q", 1),
        })?;
        commits += 1;
    }
    Ok(commits)
}
