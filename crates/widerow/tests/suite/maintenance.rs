//! Backups, readers in other processes, checks and salvages, on real files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use widerow::*;

use crate::support::*;

/// Calls `copy` again and again while a writer keeps two tables' totals equal, and checks that each
/// copy is one moment that has all that was acknowledged before the call.
fn copies_under_load(
    copy: impl Fn(&Database, &Path, usize) -> Result<Database> + Sync,
) -> Result<()> {
    let _watchdog = watchdog();
    let root = tempfile::tempdir().unwrap();
    let options = Options::default().durability(Durability::Buffered).tuning(tiny());
    let db = Database::open_with(root.path().join("db"), options)?;
    let schema = [Family::new("f").max_versions(1)];
    let (a, b) = (db.create_table("a", schema.clone())?, db.create_table("b", schema)?);
    let (acknowledged, is_done) = (AtomicI64::new(0), AtomicBool::new(false));
    let total = |db: &Database, name| -> Result<i64> {
        db.table(name)?.scan(Query::all()).map(|row| Ok(ints(Some(row?))[0])).sum()
    };
    let write = || {
        for number in (0..300).cycle().take_while(|_| !is_done.load(SeqCst)) {
            let add = Mutation::row(key(number)).increment("f", "q", 1);
            db.commit(Batch::new().with(&a, add.clone()).with(&b, add))?;
            acknowledged.fetch_add(1, SeqCst);
        }
        Ok(())
    };
    let check = |round| {
        let before = acknowledged.load(SeqCst);
        let copy = copy(&db, root.path(), round)?;
        let totals = (total(&copy, "a")?, total(&copy, "b")?);
        assert!(totals.0 == totals.1 && totals.0 >= before, "{totals:?} after {before}");
        Ok(())
    };
    in_parallel(2, |thread| match thread {
        0 => write(),
        _ => {
            let checked = (0..200).try_for_each(check);
            is_done.store(true, SeqCst);
            checked
        }
    })?;
    assert!(db.stats().compacted_bytes > 0);
    Ok(())
}

#[test]
fn each_of_200_backups_under_load_is_one_moment() -> Result<()> {
    copies_under_load(|db, root, round| {
        let dest = root.join(round.to_string());
        match round % 3 {
            0 => db.backup(&dest),
            1 => db.backup_without_links(&dest),
            _ => Database::open_read_only(root.join("db"))?.backup(&dest),
        }?;
        Database::open(dest)
    })
}

#[test]
fn each_of_200_readers_from_outside_sees_one_moment() -> Result<()> {
    copies_under_load(|_, root, _| {
        assert!(check(root.join("db"))?.damage.is_empty());
        Database::open_read_only(root.join("db"))
    })
}

fn listing(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())));
    files.sort();
    files
}

#[test]
fn a_read_only_handle_changes_nothing() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let writer = Database::open_with(&dir, stepped())?.create_table("t", plain())?;
    fill(&writer, 0..10)?;
    let before = listing(dir.path());
    let db = Database::open_read_only(&dir)?;
    let table = db.table("t")?;
    let load = table.loader().and_then(|mut it| it.add(&numbered(1)).and_then(|()| it.finish()));
    let attempts = [fill(&table, [1]), db.drop_table("t"), table.delete_rows(KeyRange::ALL), load];
    assert_eq!(attempts.map(kind), [ErrorKind::ReadOnly; 4]);
    assert_eq!(kind(db.compact()), ErrorKind::ReadOnly);
    assert_eq!(numbers(&table)?.len(), 10);
    db.close()?;
    assert!(listing(dir.path()) == before);
    Ok(())
}

#[test]
fn a_salvage_loses_only_what_it_names_and_brings_no_deleted_row_back() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let [dir, saved, stale] = ["db", "saved", "stale"].map(|name| root.path().join(name));
    let db = Database::open_with(&dir, stepped().durability(Durability::Buffered))?;
    let table = db.create_table("t", plain())?;
    fill(&table, 0..4000)?;
    db.compact()?;
    fill(&table, (0..4000).step_by(2))?;
    (1..4000)
        .step_by(2)
        .try_for_each(|n| table.apply(Mutation::row(key(n)).delete_row()).map(drop))?;
    db.close()?;

    let is_data = |file: &(PathBuf, _)| file.0.extension() == Some("sst".as_ref());
    let (newest, mut bytes) = listing(&dir).into_iter().rfind(is_data).unwrap();
    bytes[50_000] ^= 1;
    fs::write(&newest, bytes).unwrap();
    let before = listing(&dir);

    let [Damage { cause, loss: Loss::Rows { keys, .. }, .. }] = &check(&dir)?.damage[..] else {
        panic!("one range of rows should be lost");
    };
    assert_eq!(cause.path(), Some(&*newest));
    assert_eq!(kind(dump(&newest, |_| Ok(()))), ErrorKind::Corrupt);
    let backup = Database::open_read_only(&dir)?.backup_without_links(dir.with_extension("copy"));
    assert_eq!(kind(backup), ErrorKind::Corrupt);
    salvage(&dir, &saved, StaleRows::Drop)?;
    let expected = (0..4000).step_by(2).filter(|n| !keys.contains(key(*n).as_bytes()));
    let rows = numbers(&Database::open(&saved)?.table("t")?)?;
    assert!(rows.len() > 1950 && rows == Vec::from_iter(expected));

    assert_eq!(kind(salvage(&dir, &saved, StaleRows::Keep)), ErrorKind::AlreadyExists);
    assert!(salvage(&dir, &stale, StaleRows::Keep)?.stale_rows > 0);
    assert!(numbers(&Database::open(&stale)?.table("t")?)?.len() > 2000);
    assert!(listing(&dir) == before);
    Ok(())
}

#[test]
fn a_salvage_keeps_the_records_that_are_left_of_a_short_log() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let db = Database::open_with(root.path().join("db"), stepped())?;
    let table = db.create_table("t", plain())?;
    (0..100).try_for_each(|n| fill(&table, n..n + 1))?;
    let is_log = |file: &&(PathBuf, Vec<u8>)| file.0.extension() == Some("log".as_ref());
    let files = listing(&root.path().join("db"));
    let (log, bytes) = files.iter().rfind(is_log).unwrap();
    let end = bytes.iter().rposition(|&byte| byte != 0).unwrap();
    for (length, rows) in [(bytes.len() - 1, 100..101), (end / 2, 45..55)] {
        fs::write(log, &bytes[..length]).unwrap();
        let saved = root.path().join(length.to_string());
        assert_eq!(salvage(root.path().join("db"), &saved, StaleRows::Drop)?.damage.len(), 1);
        let kept = numbers(&Database::open(&saved)?.table("t")?)?;
        assert!(rows.contains(&kept.len()) && kept == Vec::from_iter(0..kept.len()), "{kept:?}");
    }
    Ok(())
}

#[test]
fn the_estimate_of_reclaimable_bytes_follows_deletes() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..2000)?;
    rig.db.compact()?;
    (0..1000)
        .try_for_each(|n| rig.table.apply(Mutation::row(key(2 * n)).delete_row()).map(drop))?;
    let table = rig.db.full_stats()?.tables.remove(0);
    let share = table.reclaimable_bytes.unwrap() as f64 / table.file_bytes as f64;
    assert!((0.4..0.6).contains(&share), "{share}");
    Ok(())
}
