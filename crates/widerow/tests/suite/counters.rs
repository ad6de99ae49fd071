//! Counters, aggregates and idempotency tokens.

use widerow::limits::TOKEN_LIFETIME;
use widerow::*;

use crate::support::*;

fn add(table: &Table, amount: i64) -> Result<i64> {
    table.increment("k", "f", "q", amount)
}

/// Requires the mutations to fail as a batch, and to leave the table as it was.
fn refusal(table: &Table, mutations: &[Mutation]) -> Result<ErrorKind> {
    let rows = || table.scan(Query::all()).collect::<Result<Vec<_>>>();
    let before = rows()?;
    let kind = kind(table.apply_all(mutations));
    assert_eq!(rows()?, before);
    Ok(kind)
}

fn increment_and_note(amount: i64) -> Mutation {
    Mutation::row("k").set("f", "before", 0).increment("f", "q", amount).set("f", "after", 0)
}

#[test]
fn a_missing_row_or_column_counts_as_zero_and_each_sum_is_a_new_version() -> Result<()> {
    four_ways(plain(), |rig| {
        assert_eq!(add(&rig.table, 5)?, 5);
        rig.stir()?;
        assert_eq!(rig.table.increment("k", "f", "other", -2)?, -2);
        assert_eq!(add(&rig.table, -8)?, -3);
        rig.stir()?;
        assert_eq!(versions(&rig.table)?, [-3, 5]);
        Ok(())
    })
}

#[test]
fn other_columns_change_with_the_counter_and_the_call_returns_its_sum() -> Result<()> {
    four_ways(plain(), |rig| {
        let outcome = rig.table.apply(increment_and_note(3).increment("f", "q", 4))?;
        assert_eq!((outcome.counter("f", "q"), outcome.counter("f", "after")), (Some(7), None));
        rig.stir()?;
        let row = rig.table.get_row("k")?;
        assert!(row.iter().flat_map(Row::cells).all(|cell| cell.timestamp == outcome.timestamp));
        assert_eq!(ints(row), [0, 0, 7]);
        Ok(())
    })
}

#[test]
fn a_latest_version_that_is_no_integer_fails_that_call_alone() -> Result<()> {
    let others = [
        Value::Bytes(b"abc"),
        Value::Bytes(&[0; 9]),
        Value::Text("1"),
        Value::Float(1.0),
        Value::Bool(true),
    ];
    four_ways(plain(), |rig| {
        add(&rig.table, 1)?;
        for other in others {
            rig.table.apply(Mutation::row("k").set("f", "q", other))?;
            rig.stir()?;
            assert_eq!(refusal(&rig.table, &[increment_and_note(1)])?, ErrorKind::WrongType);
        }
        rig.db.compact()?;
        rig.table.replace("k", "f", "q", 1)?;
        assert_eq!(add(&rig.table, 1)?, 2);
        Ok(())
    })
}

#[test]
fn an_overflow_changes_nothing() -> Result<()> {
    four_ways(plain(), |rig| {
        for (edge, step) in [(i64::MAX, 1), (i64::MIN, -1)] {
            rig.table.replace("k", "f", "q", edge - step)?;
            assert_eq!(add(&rig.table, step)?, edge);
            rig.stir()?;
            let batch = [numbered(1), increment_and_note(step)];
            assert_eq!(refusal(&rig.table, &batch)?, ErrorKind::Overflow);
        }
        Ok(())
    })
}

#[test]
fn a_mutation_may_not_also_set_or_delete_its_counter() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    add(&rig.table, 1)?;
    let clashes: [fn(Mutation) -> Mutation; 7] = [
        |row| row.set("f", "q", 1),
        |row| row.set_at("f", "q", at(-1), 1),
        |row| row.append("f", "q", "x"),
        |row| row.delete_versions("f", "q", ..at(-1)),
        |row| row.delete_column("f", "q"),
        |row| row.delete_family("f"),
        |row| row.delete_row(),
    ];
    for clash in clashes {
        let row = || Mutation::row("k");
        for mutation in [clash(row()).increment("f", "q", 1), clash(row().increment("f", "q", 1))] {
            assert_eq!(refusal(&rig.table, &[mutation])?, ErrorKind::InvalidInput);
        }
    }
    Ok(())
}

#[test]
fn a_batch_may_not_have_a_second_mutation_for_a_row_that_it_increments() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let (count, set) = (increment_and_note(1), Mutation::row("k").set("f", "other", 1));
    for pair in [[&count, &set], [&set, &count], [&count, &count]] {
        assert_eq!(refusal(&rig.table, &pair.map(Clone::clone))?, ErrorKind::InvalidInput);
    }
    // The same key in another table is another row.
    let other = rig.db.create_table("other", plain())?;
    rig.db.commit(Batch::new().with(&rig.table, count).with(&other, set))?;
    assert_eq!(versions(&rig.table)?, [1]);
    Ok(())
}

#[test]
fn a_deleted_or_expired_counter_starts_again() -> Result<()> {
    four_ways([Family::new("f").max_age(secs(10))], |rig| {
        add(&rig.table, 6)?;
        rig.stir()?;
        rig.table.apply(Mutation::row("k").delete_row())?;
        rig.stir()?;
        assert_eq!(add(&rig.table, 6)?, 6);
        rig.stir()?;
        rig.vfs.advance(secs(11));
        assert_eq!(add(&rig.table, 6)?, 6);
        rig.stir()?;
        assert_eq!(versions(&rig.table)?, [6]);
        Ok(())
    })
}

#[test]
fn increments_within_one_tick_or_on_a_future_cell_all_count() -> Result<()> {
    for (granularity, kept) in [(Granularity::Micros, &[3, 2, 1][..]), (Granularity::Millis, &[3])]
    {
        four_ways(Schema::new(plain()).granularity(granularity), |rig| {
            add(&rig.table, 1)?;
            rig.stir()?;
            add(&rig.table, 1)?;
            add(&rig.table, 1)?;
            assert_eq!(versions(&rig.table)?, kept);

            put(&rig.table, 3600, 10)?;
            rig.stir()?;
            assert_eq!(add(&rig.table, 1)?, 11);
            rig.stir()?;
            assert_eq!(versions(&rig.table)?, [&[11], kept].concat());
            assert_eq!(rig.table.get_cell("k", "f", "q")?.unwrap().timestamp(), at(3600));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_hot_counter_under_a_version_limit_keeps_its_total_and_piles_nothing_up() -> Result<()> {
    let options = stepped().durability(Durability::Buffered).tuning(tiny());
    let mut rig = Rig::new(options, [Family::new("f").max_versions(2)])?;
    for total in 1..=100_000 {
        assert_eq!(add(&rig.table, 1)?, total);
        rig.db.wait_for_background()?;
    }
    let stats = rig.stats();
    assert!((1..5).contains(&stats.runs) && stats.file_bytes < 2000, "{stats:?}");
    rig.kill()?;
    assert_eq!(versions(&rig.table)?, [100_000, 99_999]);
    Ok(())
}

#[test]
fn aggregates_fold_inputs_into_the_cell_of_their_timestamp() -> Result<()> {
    let input = |seconds, input| Mutation::row("k").accumulate("f", "q", at(seconds), input);
    for (aggregate, result) in [(Aggregate::Sum, 12), (Aggregate::Min, -2), (Aggregate::Max, 9)] {
        four_ways([Family::new("f").aggregate(aggregate)], |rig| {
            rig.table.apply_all(&[input(1, 5), input(2, 100), input(1, -2)])?;
            rig.stir()?;
            rig.table.apply(input(1, 9))?;
            rig.stir()?;
            assert_eq!(versions(&rig.table)?, [100, result]);
            rig.table.apply(Mutation::row("k").delete_versions("f", "q", at(2)..))?;
            rig.stir()?;
            rig.table.apply(input(2, 7))?;
            assert_eq!(versions(&rig.table)?, [7, result]);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn aggregate_families_take_inputs_alone_and_sums_do_not_overflow() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").aggregate(Aggregate::Sum), Family::new("g")])?;
    let row = || Mutation::row("k");
    rig.table.apply(row().accumulate("f", "q", at(0), i64::MAX))?;
    assert_eq!(refusal(&rig.table, &[row().accumulate("f", "q", at(0), 1)])?, ErrorKind::Overflow);
    for wrong in [
        row().set("f", "q", 1),
        row().increment("f", "q", -1),
        row().append("f", "q", "x"),
        row().accumulate("g", "q", at(0), 1),
    ] {
        assert_eq!(refusal(&rig.table, &[wrong])?, ErrorKind::InvalidInput);
    }
    Ok(())
}

fn once(key: &str, token: &str) -> Mutation {
    Mutation::row(key).increment("f", "q", 1).idempotency_token(token)
}

#[test]
fn a_token_is_remembered_for_its_row_and_its_lifetime() -> Result<()> {
    four_ways(plain(), |rig| {
        assert!(!rig.table.apply(once("k", "a"))?.repeated);
        rig.vfs.advance(TOKEN_LIFETIME - secs(1));
        rig.stir()?;
        assert!(rig.table.apply(once("k", "a"))?.repeated);
        assert_eq!(versions(&rig.table)?, [1]);

        assert!(!rig.table.apply(once("k", "b"))?.repeated);
        assert!(!rig.table.apply(once("other", "a"))?.repeated);
        assert!(!rig.db.create_table("other", plain())?.apply(once("k", "a"))?.repeated);
        rig.vfs.advance(secs(2));
        assert!(!rig.table.apply(once("k", "a"))?.repeated);
        assert_eq!(versions(&rig.table)?, [3, 2, 1]);
        Ok(())
    })
}

#[test]
fn a_token_stands_or_falls_with_its_mutation() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    assert_eq!(kind(rig.table.apply(once("k", "a").set("unknown", "q", 1))), ErrorKind::NotFound);
    assert!(!rig.table.apply(once("k", "a"))?.repeated);
    rig.cut_power()?;
    assert!(rig.table.apply(once("k", "a"))?.repeated);
    assert_eq!(versions(&rig.table)?, [1]);
    Ok(())
}

#[test]
fn an_untyped_mutation_computes_on_bytes_and_wraps() -> Result<()> {
    four_ways(plain(), |rig| {
        let row = || Mutation::row("k").untyped();
        rig.table.replace("k", "f", "q", i64::MAX.to_be_bytes())?;
        rig.stir()?;
        assert_eq!(
            rig.table.apply(row().increment("f", "q", 1))?.counter("f", "q"),
            Some(i64::MIN)
        );
        let outcome = rig.table.apply(row().increment("f", "q", 1).append("f", "q", "!"))?;
        let bytes = Value::Bytes(b"\x80\0\0\0\0\0\0\x01!");
        assert_eq!(outcome.computed.unwrap().value("f", "q"), Some(bytes));
        assert_eq!(kind(rig.table.apply(row().increment("f", "q", 1))), ErrorKind::WrongType);
        Ok(())
    })
}

#[test]
fn mutations_applied_each_by_itself_fail_alone() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let add = |family| Mutation::row("k").increment(family, "q", 1);
    let results = rig.table.apply_each(&[add("f"), add("missing"), add("f")]);
    let sums = results.into_iter().map(|it| Ok(it.map_err(|it| it.kind())?.counter("f", "q")));
    assert_eq!(Vec::from_iter(sums), [Ok(Some(1)), Err(ErrorKind::NotFound), Ok(Some(2))]);
    Ok(())
}
