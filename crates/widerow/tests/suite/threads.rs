//! Many threads on one database.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use widerow::*;

use crate::support::*;

#[test]
fn sixteen_threads_of_ten_thousand_increments_get_distinct_sums() -> Result<()> {
    let _watchdog = watchdog();
    let dir = tempfile::tempdir().unwrap();
    let table = Database::open(&dir)?.create_table("t", plain())?;
    let count = |_| (0..10_000).map(|_| table.increment("k", "f", "q", 1)).collect();
    let sums: Vec<Vec<i64>> = in_parallel(16, count)?;
    assert!(sums.iter().all(|of_one_thread| of_one_thread.is_sorted()));
    let mut sums = sums.concat();
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=160_000));
    drop(table);
    assert!(versions(&Database::open(&dir)?.table("t")?)?.into_iter().eq((1..=160_000).rev()));
    Ok(())
}

#[test]
fn readers_never_see_half_a_mutation_or_half_a_batch() -> Result<()> {
    let _watchdog = watchdog();
    let families = || [Family::new("f").max_versions(1), Family::new("g").max_versions(1)];
    let rig = Rig::new(Options::default().tuning(tiny()), families())?;
    let other = rig.db.create_table("other", families())?;
    let write = |value: i64| {
        let row =
            (0..100).fold(Mutation::row("k"), |row, n| row.set(["f", "g"][n % 2], key(n), value));
        let durability = [Durability::Synced, Durability::Buffered][value as usize % 2];
        let batch = Batch::new().with(&rig.table, row.clone()).with(&other, row);
        rig.db.commit(batch.durability(durability)).map(drop)
    };
    let whole = |row: Option<Row>| {
        let values = ints(row);
        assert_eq!(values, [values[0]; 100]);
        values[0]
    };
    write(0)?;
    let next = AtomicUsize::new(1);
    in_parallel(6, |thread| {
        while next.load(Relaxed) < 2000 {
            if thread < 3 {
                write(next.fetch_add(1, Relaxed) as i64)?;
                continue;
            }
            let snapshot = rig.db.snapshot()?;
            let first = whole(snapshot.table("t")?.get_row("k")?);
            whole(rig.table.get_row("k")?);
            whole(other.scan(Query::all()).next().transpose()?);
            assert_eq!(whole(snapshot.table("other")?.get_row("k")?), first);
            assert_eq!(whole(snapshot.table("t")?.scan(Query::all()).next().transpose()?), first);
        }
        Ok(())
    })?;
    assert!(rig.db.stats().flushed_bytes > 0 && rig.db.stats().compacted_bytes > 0);
    Ok(())
}

#[test]
fn one_claimant_wins_each_check_and_no_increment_is_lost() -> Result<()> {
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default().tuning(tiny()), [Family::new("f").max_versions(1)])?;
    let won = in_parallel(16, |thread| {
        let mut won = Vec::new();
        for seat in 0..200 {
            let is_free = !Condition::column_exists("f", key(seat));
            let claim = Mutation::row("k").when(is_free).set("f", key(seat), thread as i64);
            if rig.table.apply(claim.otherwise().increment("f", "q", 1))?.matched {
                won.push((seat, thread as i64));
            }
            rig.table.apply(Mutation::row("k").set("f", "note", 0))?;
        }
        Ok(won)
    })?;
    let mut won = won.concat();
    won.sort_unstable();
    let owners = ints(rig.table.get_row_with("k", &Filter::columns("f", key(0)..))?);
    assert_eq!(won, Vec::from_iter(owners.into_iter().enumerate()));
    assert_eq!(versions(&rig.table)?, [15 * 200]);
    Ok(())
}

#[test]
fn a_dropped_database_can_be_opened_again_at_once() -> Result<()> {
    let _watchdog = watchdog();
    let dir = tempfile::tempdir().unwrap();
    let options = Options::default().durability(Durability::Buffered).tuning(tiny());
    for round in 0..1000 {
        let table = Database::open_with(&dir, options.clone())?.ensure_table("t", plain())?;
        assert_eq!(table.increment("k", "f", "q", 1)?, round + 1);
        assert_eq!(kind(Database::open(&dir)), ErrorKind::Locked);
        (0..10).try_for_each(|row| table.replace(key(row), "f", "q", noise(row, 5000)))?;
    }
    Ok(())
}

#[test]
fn closing_under_busy_writers_keeps_exactly_what_was_acknowledged() -> Result<()> {
    let _watchdog = watchdog();
    let mut rig = Rig::new(Options::default().tuning(tiny()), plain())?;
    let mut acknowledged = Vec::new();
    let next = AtomicUsize::new(0);
    for round in 1..=20 {
        let written = in_parallel(5, |thread| {
            let mut written = Vec::new();
            loop {
                let number = next.fetch_add(1, Relaxed);
                if thread == 0 && number > round * 300 {
                    rig.db.close()?;
                }
                match rig.table.apply(numbered(number)) {
                    Ok(_) => written.push(number),
                    Err(error) if error.kind() == ErrorKind::Closed => return Ok(written),
                    Err(error) => return Err(error),
                }
            }
        })?;
        acknowledged.extend(written.concat());
        assert_eq!(kind(rig.table.get_row("k")), ErrorKind::Closed);
        rig.cut_power()?;
    }
    acknowledged.sort_unstable();
    assert_eq!(numbers(&rig.table)?, acknowledged);
    Ok(())
}

#[test]
fn a_read_sees_the_clock_and_the_commits_of_one_moment() -> Result<()> {
    let _watchdog = watchdog();
    let options = stepped().durability(Durability::Buffered);
    let rig = Rig::new(options, [Family::new("f").max_age(secs(10))])?;
    // Compiling it takes a while, after the read has begun and before it looks at the row.
    let slow = Filter::ValueRegex(r"\C{0,200}".into());
    let reads = AtomicUsize::new(0);
    let most_versions = in_parallel(2, |thread| {
        let mut most = 0;
        if thread == 0 {
            // Each version has expired before the next is written.
            while reads.load(Relaxed) < 200 {
                rig.vfs.advance(secs(11));
                rig.table.apply(Mutation::row("k").set("f", "q", 0))?;
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        while reads.fetch_add(1, Relaxed) < 200 {
            most = most.max(ints(rig.table.get_row_with("k", &slow)?).len());
        }
        Ok(most)
    })?;
    assert!(most_versions[1] <= 1, "{most_versions:?}");
    Ok(())
}
