//! Transactions, required conditions and timestamps that may not tie.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use widerow::*;

use crate::support::*;

fn add(amount: i64) -> Mutation {
    Mutation::row("k").increment("f", "q", amount)
}

fn contents(scan: &mut Scan) -> Result<Vec<Row>> {
    scan.collect()
}

#[test]
fn a_transaction_reads_like_a_table_that_took_its_mutations() -> Result<()> {
    let schema = [Family::new("f").max_versions(2)];
    four_ways(schema.clone(), |rig| {
        let mut random = fastrand::Rng::with_seed(7);
        let mut mutation = || {
            let (row, time) = (Mutation::row(key(random.usize(..12))), at(random.i64(-5..0)));
            match random.u8(..5) {
                0 | 1 => row.delete_row(),
                2 => row.delete_versions("f", "q", time..=time),
                _ => row.set_at("f", "q", time, random.i64(..)),
            }
        };
        let before = Vec::from_iter((0..60).map(|_| mutation()));
        rig.table.apply_all(&before)?;
        rig.db.create_table("twin", schema.clone())?.apply_all(&before)?;
        rig.stir()?;

        let twin = rig.db.table("twin")?;
        let committed = contents(&mut rig.table.scan(Query::all()))?;
        let mut transaction = rig.table.transaction()?;
        for mutation in (0..400).map(|_| mutation()) {
            twin.apply(&mutation)?;
            let key = mutation.key().to_vec();
            transaction.apply(mutation)?;
            assert_eq!(transaction.get_row(&key)?, twin.get_row(&key)?);
            for query in [Query::all().limit(3), Query::all().reverse()] {
                let expected = contents(&mut twin.scan(query.clone()))?;
                assert_eq!(transaction.scan(query, contents)?, expected);
            }
        }
        assert_eq!(contents(&mut rig.table.scan(Query::all()))?, committed);
        transaction.commit()?;
        let expected = contents(&mut twin.scan(Query::all()))?;
        rig.cut_power()?;
        assert_eq!(contents(&mut rig.table.scan(Query::all()))?, expected);
        Ok(())
    })
}

#[test]
fn a_transaction_is_dated_at_its_commit_and_outlives_a_refusal_and_a_flush() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    put(&rig.table, -1, 10)?;
    let mut transaction = rig.table.transaction()?;
    transaction.apply(add(1))?;
    let other = Mutation::row("other").set("f", "q", 1);
    assert_eq!(kind(transaction.apply_all(vec![other, add(i64::MAX)])), ErrorKind::Overflow);
    rig.db.flush()?;
    assert_eq!(transaction.apply(add(1))?.counter("f", "q"), Some(12));
    assert_eq!(versions(&rig.table)?, [10]);
    rig.vfs.advance(secs(5));
    transaction.commit()?;
    assert_eq!(versions(&rig.table)?, [12, 11, 10]);
    assert!(rig.table.get_cell("k", "f", "q")?.unwrap().timestamp() >= at(5));
    assert_eq!(rig.table.get_row("other")?, None);
    Ok(())
}

#[test]
fn an_overtaken_transaction_changes_nothing() -> Result<()> {
    let unset = || Mutation::row("k").require(!Condition::row_exists()).set("f", "q", 5);
    for mutation in [add(1), unset()] {
        let rig = Rig::new(stepped(), plain())?;
        let mut transaction = rig.table.transaction()?;
        // They may be looked at for as long as they are held.
        let _outcomes =
            transaction.apply_all(vec![Mutation::row("other").set("f", "q", 1), mutation])?;
        put(&rig.table, -1, 10)?;
        assert_eq!(kind(transaction.commit()), ErrorKind::Conflict);
        assert_eq!((versions(&rig.table)?, rig.table.get_row("other")?), (vec![10], None));
    }
    Ok(())
}

fn set(qualifier: &str, value: i64) -> Mutation {
    Mutation::row("k").set("f", qualifier, value)
}

#[test]
fn racing_transactions_lose_no_update() -> Result<()> {
    let rig = Rig::new(Options::default(), [Family::new("f").max_versions(1)])?;
    let committed = in_parallel(4, |_| {
        let attempt = |_: &usize| {
            let mut transaction = rig.table.transaction().unwrap();
            let count = ints(transaction.get_row("k").unwrap()).pop().unwrap_or(0);
            std::thread::yield_now();
            transaction.apply(set("q", count + 1)).unwrap();
            transaction
                .commit()
                .inspect_err(|it| assert_eq!(it.kind(), ErrorKind::Conflict))
                .is_ok()
        };
        Ok((0..250).filter(attempt).count() as i64)
    })?;
    assert_eq!(versions(&rig.table)?, [committed.iter().sum::<i64>()]);
    Ok(())
}

#[test]
fn a_closure_is_retried_until_it_wins_even_against_plain_writers() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let db = Database::open(&dir)?;
    let (table, is_done) =
        (db.create_table("t", [Family::new("f").max_versions(1)])?, AtomicBool::new(false));
    let transact = || {
        db.transact(|tx| {
            let count = ints(tx.get_row(&table, "k")?).pop().unwrap_or(0);
            tx.apply(&table, set("q", count + 1)).map(drop)
        })
    };
    let added = in_parallel(2, |group| match group {
        0 => {
            let results = in_parallel(16, |_| (0..60).try_for_each(|_| transact()));
            is_done.store(true, Relaxed);
            results.map(|_| 16 * 60)
        }
        _ => {
            let increment = |_| table.apply(add(1)).map(|_| 1);
            let counts = in_parallel(3, |_| {
                (0..).take_while(|_| !is_done.load(Relaxed)).map(increment).sum()
            });
            counts.map(|counts: Vec<i64>| counts.iter().sum())
        }
    })?;
    assert_eq!(versions(&table)?, [added[0] + added[1]]);
    Ok(())
}

#[test]
fn retries_are_bounded_and_a_failing_closure_leaves_nothing() -> Result<()> {
    let (rig, mut attempts) = (Rig::new(stepped(), plain())?, 0);
    let error = rig.db.transact(|tx| {
        attempts += 1;
        tx.get_row(&rig.table, "k")?;
        rig.table.apply(add(1))?;
        tx.apply(&rig.table, numbered(0))
    });
    assert_eq!(error.unwrap_err().row_key(), Some(&b"k"[..]));
    assert_eq!(attempts, limits::MAX_TRANSACTION_ATTEMPTS);

    let own = rig.db.try_transact(|tx| -> Result<(), Box<dyn std::error::Error>> {
        tx.apply(&rig.table, numbered(0))?;
        Err("no funds".into())
    });
    assert_eq!(
        (own.unwrap_err().to_string(), rig.table.get_row(key(0))?),
        ("no funds".into(), None)
    );
    Ok(())
}

#[test]
fn blind_writes_take_the_order_of_the_commits() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let (mut first, mut second) = (rig.table.transaction()?, rig.table.transaction()?);
    second.apply(set("x", 2))?;
    first.apply_all(vec![set("x", 1), set("y", 1)])?;
    second.apply(set("y", 2))?;
    rig.table.apply(set("x", 0))?;
    second.commit()?;
    first.commit()?;
    assert_eq!(ints(rig.table.get_row_with("k", &Filter::latest(1))?), [1, 1]);
    Ok(())
}

#[test]
fn an_increment_conflicts_only_if_its_sum_was_read() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_versions(1)])?;
    let mut transactions = [(); 3].map(|()| rig.table.transaction().unwrap());
    assert!(transactions[0].apply(add(1))?.matched);
    assert_eq!(transactions[1].apply(add(1))?.counter("f", "q"), Some(1));
    transactions[2].apply(add(1))?;
    assert_eq!(ints(transactions[2].get_row("k")?), [1]);
    rig.table.apply(add(10))?;
    assert_eq!(transactions.map(|it| it.commit().is_ok()), [true, false, false]);
    assert_eq!(versions(&rig.table)?, [11]);
    Ok(())
}

#[test]
fn every_kind_of_change_to_what_was_read_is_a_conflict_and_no_other() -> Result<()> {
    type Read = fn(&mut Transaction) -> Result<()>;
    type Change = fn(&Rig) -> Result<()>;
    let missing_row: Read = |tx| tx.get_row(key(5)).map(drop);
    let cell: Read = |tx| tx.get_cell(key(4), "f", "q").map(drop);
    let head: Read = |tx| tx.scan(Query::range(key(3)..), |rows| rows.next().unwrap().map(drop));
    let tail: Read = |tx| tx.scan(Query::range(key(7)..), contents).map(drop);
    let refusal: Read = |tx| {
        assert!(tx.apply(numbered(5).require(Condition::row_exists())).is_err());
        Ok(())
    };
    let expire: Change = |rig| {
        rig.vfs.advance(secs(61));
        Ok(())
    };
    let cases: [(Read, Change, bool); _] = [
        (missing_row, |rig| fill(&rig.table, [5]), true),
        (missing_row, |rig| fill(&rig.table, [4, 6]), false),
        (refusal, |rig| fill(&rig.table, [5]), true),
        (cell, |rig| rig.table.delete_rows(KeyRange::key(key(4))), true),
        (cell, |rig| rig.table.replace(key(4), "f", "other", 1), false),
        (cell, expire, true),
        (head, |rig| fill(&rig.table, [3]), true),
        (head, |rig| fill(&rig.table, [2, 5]), false),
        (tail, |rig| fill(&rig.table, [99]), true),
        (tail, |rig| rig.table.delete_rows(KeyRange::key(key(6))), false),
    ];
    for (index, (read, change, conflicts)) in cases.into_iter().enumerate() {
        for is_flushed in [false, true] {
            let rule = if index == 5 { Rule::MaxAge(secs(60)) } else { Rule::KeepAll };
            let rig = Rig::new(stepped(), [Family::new("f").rule(rule)])?;
            fill(&rig.table, [2, 4, 6, 8])?;
            let mut transaction = rig.table.transaction()?;
            read(&mut transaction)?;
            transaction.apply(add(1))?;
            change(&rig)?;
            if is_flushed {
                rig.db.compact()?;
            }
            let failure = transaction.commit().err().map(|error| error.kind());
            assert_eq!(failure, conflicts.then_some(ErrorKind::Conflict), "case {index}");
        }
    }
    Ok(())
}

#[test]
fn settling_keeps_the_order_of_operations() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let mut transaction = rig.table.transaction()?;
    transaction.apply(add(1).untyped().delete_column("f", "q"))?;
    transaction.settle();
    transaction.commit()?;
    assert_eq!(versions(&rig.table)?, []);
    Ok(())
}

#[test]
fn settling_overlooks_expiry_but_no_writer() -> Result<()> {
    for is_overtaken in [false, true] {
        let rig = Rig::new(stepped(), [Family::new("f").max_versions(1).max_age(secs(60))])?;
        put(&rig.table, 0, 10)?;
        let mut transaction = rig.table.transaction()?;
        transaction.apply(add(1).require(Condition::row_exists()))?;
        transaction.settle();
        rig.vfs.advance(secs(61));
        if is_overtaken {
            put(&rig.table, 61, 20)?;
        }
        rig.db.compact()?;
        assert_eq!(transaction.commit().is_err(), is_overtaken);
        assert_eq!(versions(&rig.table)?, [if is_overtaken { 20 } else { 11 }]);
    }
    Ok(())
}

#[test]
fn a_required_condition_guards_its_batch() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let guarded = [add(1), Mutation::row("guard").require(Condition::row_exists())];
    assert_eq!(kind(rig.table.apply_all(&guarded)), ErrorKind::ConditionFailed);
    assert_eq!(rig.table.get_row("k")?, None);
    rig.table.replace("guard", "f", "q", 0)?;
    rig.table.apply_all(&guarded)?;
    assert_eq!(versions(&rig.table)?, [1]);
    Ok(())
}

#[test]
fn later_than_breaks_the_ties_of_one_millisecond() -> Result<()> {
    let rig = Rig::new(stepped(), Schema::new(plain()).granularity(Granularity::Millis))?;
    (0..3).try_for_each(|_| rig.table.apply(add(1)).map(drop))?;
    assert_eq!(versions(&rig.table)?, [3]);
    (0..3).try_for_each(|_| rig.table.apply(add(1).later_than("f", "q")).map(drop))?;
    assert_eq!(versions(&rig.table)?, [6, 5, 4, 3]);
    Ok(())
}

#[test]
fn unique_timestamps_rise_across_a_crash_while_the_clock_stands() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    let given = Vec::from_iter((0..100).map(|_| rig.db.unique_timestamp()));
    assert!(given.is_sorted_by(|a, b| a < b));
    rig.table.apply(add(1))?;
    rig.cut_power()?;
    assert!(rig.db.unique_timestamp() > given[99]);
    Ok(())
}

#[test]
fn a_transaction_commits_the_order_of_versions_that_it_read_back() -> Result<()> {
    let clock = ManualClock::new(at(0));
    let db = Database::in_memory_with(Options::default().clock(&clock))?;
    let table = db.create_table("t", [Family::new("f")])?;
    let values = |row: Option<Row>| {
        Vec::from_iter(row.iter().flat_map(Row::cells).map(|cell| cell.value.as_int()))
    };
    for trims in [false, true] {
        let key = format!("{trims}");
        let mut transaction = table.transaction()?;
        transaction.apply(Mutation::row(&key).set("f", "q", 1))?;
        clock.advance(Duration::from_secs(1));
        transaction.apply(match trims {
            false => Mutation::row(&key).set_at("f", "q", db.now(), 2),
            true => Mutation::row(&key).delete_versions("f", "q", ..=db.now()),
        })?;
        let expected = if trims { vec![] } else { vec![Some(2), Some(1)] };
        assert_eq!(values(transaction.get_row(&key)?), expected);
        clock.advance(Duration::from_secs(1));
        transaction.commit()?;
        assert_eq!(values(table.get_row(&key)?), expected);
    }
    Ok(())
}

#[test]
fn settling_does_not_build_on_cells_that_a_leap_hides() -> Result<()> {
    let clock = ManualClock::new(at(0));
    let db = Database::in_memory_with(Options::default().clock(&clock))?;
    let table = db.create_table("t", [Family::new("f").max_age(Duration::from_hours(1))])?;
    table.apply(add(5))?;
    clock.step_to(at(0).saturating_add(Duration::from_hours(365 * 24)));
    let mut transaction = table.transaction()?;
    assert!(transaction.get_row("k")?.is_none());
    transaction.apply(Mutation::row("other").set("f", "q", 1))?;
    transaction.settle();
    assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::ClockInDoubt);

    table.apply(Mutation::row("leapt").set("f", "q", 1))?;
    clock.step_to(at(0));
    db.wait_for_background()?;
    let moved = table.get_cell("leapt", "f", "q")?.expect("written");
    assert!(moved.timestamp() <= db.now());
    Ok(())
}
