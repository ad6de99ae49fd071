//! The short cuts are taken, and change no answer.

use std::pin::pin;
use std::task::{Context, Waker};

use widerow::*;

use crate::support::*;

fn delete(table: &Table, numbers: impl IntoIterator<Item = usize>) -> Result<()> {
    let rows = numbers.into_iter().map(|number| Mutation::row(key(number)).delete_row());
    table.apply_all(&Vec::from_iter(rows)).map(drop)
}

#[test]
fn taking_the_head_of_a_queue_passes_each_deleted_row_about_once() -> Result<()> {
    for query in [Query::all(), Query::all().reverse()] {
        four_ways(plain(), |rig| {
            fill(&rig.table, 0..1000)?;
            rig.stir()?;
            let mut rows_seen = 0;
            for taken in 0..1000 {
                let head = if query.reverse { 999 - taken } else { taken };
                let mut scan = rig.table.scan(query.clone());
                assert_eq!(scan.next().unwrap()?.key(), key(head).as_bytes());
                rows_seen += scan.rows_seen();
                delete(&rig.table, [head])?;
            }
            assert!(rows_seen < 5000, "{rows_seen} rows were looked at");
            fill(&rig.table, [500])?;
            assert_eq!(rig.table.scan(query.clone()).count()?, 1);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_gap_hides_no_commit_that_was_sealed_while_it_waited_for_its_sync() -> Result<()> {
    let rig = Rig::new(stepped().tuning(tiny()), plain())?;
    fill(&rig.table, 0..10)?;
    delete(&rig.table, 0..9)?;
    let fills_the_memtable = numbered(5).set("f", "pad", noise(0, tiny().memtable_bytes));
    let mut commit = pin!(rig.table.apply_async(fills_the_memtable));
    assert!(commit.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(rig.db.step(Worker::Flusher)?);
    assert_eq!(numbers(&rig.table)?, [9]);
    assert!(rig.db.step(Worker::Syncer)?);
    assert_eq!(numbers(&rig.table)?, [5, 9]);
    Ok(())
}

#[test]
fn a_gap_hides_no_row_that_was_written_long_ago() -> Result<()> {
    for is_found_in_time in [false, true] {
        let rig = Rig::new(stepped(), plain())?;
        fill(&rig.table, 0..10)?;
        delete(&rig.table, 0..9)?;
        let snapshot = rig.table.snapshot()?;
        if is_found_in_time {
            assert_eq!(numbers(&rig.table)?, [9]);
        }
        fill(&rig.table, [5])?;
        (0..10_000).try_for_each(|_| fill(&rig.table, [9]))?;
        assert_eq!(snapshot.scan(Query::all()).count()?, 1);
        assert_eq!(numbers(&rig.table)?, [5, 9]);
    }
    Ok(())
}

#[test]
fn a_hot_counter_stops_growing_the_memtable() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_versions(1)])?;
    let bytes_after_counting = || -> Result<_> {
        for _ in 0..10_000 {
            rig.table.apply(Mutation::row("k").increment("f", "n", 1))?;
        }
        Ok(rig.db.stats().memtable_bytes)
    };
    let (earlier, later) = (bytes_after_counting()?, bytes_after_counting()?);
    assert!(later < earlier + 1000, "{earlier} bytes became {later}");
    Ok(())
}

#[test]
fn a_batch_that_rewrites_one_row_is_folded_before_its_sync() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let rewrites = (1..=5000).map(|round| Mutation::row("k").replace("f", "q", value(round)));
    rig.table.apply_all(&Vec::from_iter(rewrites))?;
    assert_eq!(rig.table.get_row("k")?.unwrap().value("f", "q"), Some(Value::Bytes(&value(5000))));
    let stats = rig.db.stats();
    assert!(stats.memtable_bytes < stats.log_bytes / 4, "{stats:?}");
    Ok(())
}

#[test]
fn a_remembered_row_follows_later_writes_the_clock_and_older_snapshots() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_age(secs(10))])?;
    put(&rig.table, -5, 1)?;
    rig.db.flush()?;
    put(&rig.table, 0, 2)?;
    let (snapshot, memtable_bytes) = (rig.table.snapshot()?, rig.db.stats().memtable_bytes);
    rig.vfs.advance(secs(6));
    assert_eq!(ints(rig.table.get_row("k")?), [2]);
    assert!(rig.db.stats().memtable_bytes > memtable_bytes, "the row was not remembered");

    put(&rig.table, 6, 3)?;
    assert_eq!(ints(snapshot.get_row("k")?), [2, 1]);
    assert_eq!(ints(rig.table.get_row("k")?), [3, 2]);
    rig.vfs.advance(secs(6));
    assert_eq!(ints(rig.table.get_row("k")?), [3]);
    Ok(())
}

#[test]
fn runs_too_few_for_their_size_are_merged_once_reads_have_paid_for_it() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    for first in 0..2 {
        fill(&rig.table, (first..200).step_by(2))?;
        rig.db.flush()?;
    }
    rig.db.run_background_work()?;
    assert_eq!(rig.stats().runs, 2);
    (0..40_000).try_for_each(|read| rig.table.get_row(key(read % 200)).map(drop))?;
    rig.db.run_background_work()?;
    assert_eq!(rig.stats().runs, 1);
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..200));
    Ok(())
}

#[test]
fn a_replaced_row_is_freed_at_once_unless_a_snapshot_needs_it() -> Result<()> {
    let rig = Rig::new(stepped().durability(Durability::Buffered), plain())?;
    let replace = |value| rig.table.apply(Mutation::row("k").delete_row().set("f", "q", value));
    replace(1)?;
    let (snapshot, one) = (rig.table.snapshot()?, rig.db.stats().memtable_bytes);
    replace(2)?;
    let two = rig.db.stats().memtable_bytes;
    assert_eq!(ints(snapshot.get_row("k")?), [1]);
    drop(snapshot);
    replace(3)?;
    assert!(rig.db.stats().memtable_bytes < two && one < two);
    assert_eq!(versions(&rig.table)?, [3]);

    // A synced commit is not yet visible when it could free the one before, so the next does.
    let synced = rig.table.with_durability(Durability::Synced);
    for value in 4..9 {
        synced.apply(Mutation::row("k").delete_row().set("f", "q", value))?;
        assert!(rig.db.stats().memtable_bytes < one + 2 * (two - one));
    }
    assert_eq!(versions(&rig.table)?, [8]);
    Ok(())
}

#[test]
fn the_log_is_grown_ahead_of_its_commits() -> Result<()> {
    let rig = Rig::new(stepped().durability(Durability::Buffered), plain())?;
    fill(&rig.table, 0..2000)?;
    rig.db.step(Worker::Syncer)?;
    let (stored, calls) = (rig.vfs.bytes_stored(), rig.vfs.calls());
    fill(&rig.table, 2000..2900)?;
    assert_eq!((rig.vfs.bytes_stored(), rig.vfs.calls() - calls), (stored, 900));
    assert_eq!(numbers(&Rig::open(rig.vfs.kill(), stepped())?.table)?, Vec::from_iter(0..2900));
    Ok(())
}

#[test]
fn a_long_scan_leaves_the_rows_that_are_read_often_in_the_cache() -> Result<()> {
    let options = stepped().durability(Durability::Buffered).memory_budget_bytes(1 << 20);
    let rig = Rig::new(options, plain())?;
    fill(&rig.table, 0..30_000)?;
    rig.db.compact()?;
    let misses_of_hot_rows = || {
        let before = rig.db.stats().cache_misses;
        (0..1000).try_for_each(|number| rig.table.get_row(key(number)).map(drop))?;
        Ok::<_, Error>(rig.db.stats().cache_misses - before)
    };
    assert!(misses_of_hot_rows()? > 0);
    assert_eq!(rig.table.scan(Query::all()).count()?, 30_000);
    assert_eq!(misses_of_hot_rows()?, 0);
    Ok(())
}
