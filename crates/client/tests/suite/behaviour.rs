//! Each scenario runs unchanged on every kind of database.

use std::thread;
use std::time::{Duration, SystemTime};

use widerow_client::*;

use crate::servers::{Emulator, Server, connect};

macro_rules! everywhere {
    ($($scenario:ident,)*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn embedded() -> Result<()> {
                let dir = tempfile::tempdir().unwrap();
                $scenario(&Database::open(&dir)?)
            }

            #[test]
            fn on_a_server() -> Result<()> {
                let server = Server::start();
                $scenario(&connect(&server.host, true, Options::default()))
            }

            #[test]
            fn on_a_server_as_bigtable() -> Result<()> {
                let server = Server::start();
                $scenario(&connect(&server.host, false, Options::default()))
            }

            #[test]
            #[ignore = "needs Google's emulator"]
            fn on_googles_emulator() -> Result<()> {
                let (_running, host) = Emulator::start();
                $scenario(&connect(&host, false, Options::default()))
            }
        }
    )*};
}

everywhere! {
    tables_come_and_go,
    racing_clients_all_ensure_a_table,
    a_closed_database_takes_no_calls,
    values_keep_their_bytes_and_where_possible_their_types,
    deletes_remove_what_they_name,
    rules_apply_at_once,
    counters_are_exact,
    racing_increments_get_distinct_sums,
    conditions_choose_a_list,
    a_missing_family_is_an_error_wherever_it_is_named,
    a_chain_that_misleads_is_refused,
    a_repeat_gets_the_first_outcome,
    a_write_with_no_timestamp_is_the_latest,
    cells_too_old_to_keep_are_counted,
    scans_follow_their_queries,
    counting_and_skipping_lose_no_error,
    a_wide_row_comes_in_parts_and_resumes,
    a_bookmark_gives_the_next_page,
    bulk_writes_fail_one_by_one,
    a_failed_write_names_its_row,
    what_cannot_be_done_is_refused,
    async_handles_work_on_any_runtime,
}

fn plain(db: &Database) -> Result<Table> {
    db.create_table("t", [Family::new("f"), Family::new("g")])
}

/// A whole millisecond, this long ago.
fn ago(seconds: u64) -> Timestamp {
    Granularity::Millis.floor(SystemTime::now().into()).saturating_sub(Duration::from_secs(seconds))
}

fn ints(row: Option<Row>) -> Vec<i64> {
    row.iter().flat_map(Row::cells).map(|cell| cell.value.to_int().unwrap()).collect()
}

fn keys(scan: Scan) -> Result<String> {
    scan.map(|row| Ok(String::from_utf8_lossy(row?.key()).into_owned())).collect()
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).expect_err("the call should have failed").kind()
}

fn tables_come_and_go(db: &Database) -> Result<()> {
    let rule: Rule = "(maxage=30d and maxversions=1) or maxversions=9".parse()?;
    let families = [Family::new("f").rule(rule), Family::new("g").aggregate(Aggregate::Sum)];
    let table = db.ensure_table("b", [families[0].clone()])?;
    db.ensure_table("b", families.clone())?;
    assert_eq!(table.schema()?.families, families);
    assert_eq!(kind(db.ensure_table("b", [Family::new("f")])), ErrorKind::AlreadyExists);
    db.create_table("a", [Family::new("f")])?;
    assert_eq!(kind(db.create_table("a", [Family::new("f")])), ErrorKind::AlreadyExists);
    assert_eq!(db.table_names()?, ["a", "b"]);

    let add = Mutation::row("k").accumulate("g", "q", ago(1), 4);
    table.apply(&add).and(table.apply(&add))?;
    assert_eq!(ints(table.get_row("k")?), [8]);
    assert_eq!(kind(table.replace("k", "g", "q", 1)), ErrorKind::InvalidInput);
    table.alter([Alteration::DropFamily("g".into())])?;
    assert_eq!(kind(table.get_cell("k", "g", "q")), ErrorKind::NotFound);
    db.drop_table("b")?;
    assert_eq!([kind(db.table("b")), kind(table.get_row("k"))], [ErrorKind::NotFound; 2]);
    Ok(())
}

fn racing_clients_all_ensure_a_table(db: &Database) -> Result<()> {
    for width in 1..6 {
        let families = Vec::from_iter((0..width).map(|number| Family::new(format!("f{number}"))));
        let ensure = || db.ensure_table("t", families.clone()).map(drop);
        let results = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(ensure)).map(|it| it.join().unwrap())
        });
        results.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

fn a_closed_database_takes_no_calls(db: &Database) -> Result<()> {
    let table = plain(db)?;
    db.close()?;
    assert_eq!(
        [kind(table.replace("k", "f", "q", 1)), kind(table.get_row("k"))],
        [ErrorKind::Closed; 2]
    );
    Ok(())
}

fn values_keep_their_bytes_and_where_possible_their_types(db: &Database) -> Result<()> {
    let (table, large) = (plain(db)?, vec![7; 3 << 20]);
    let values = [
        Value::Bytes(&large),
        Value::Bytes(b""),
        Value::Text("é"),
        Value::Int(-2),
        Value::Float(0.5),
        Value::Bool(true),
    ];
    for value in values {
        table.replace(b"\0\xff", "f", "", value)?;
        let row = table.get_row(b"\0\xff")?.unwrap();
        let cell = table.get_cell(b"\0\xff", "f", "")?.unwrap();
        assert!(row.cells().map(|it| it.value).eq([cell.value()]));
        assert!(cell.value().to_bytes() == value.to_bytes());
        assert!(cell.value() == value || !db.keeps_types());
    }
    assert_eq!((table.get_row("")?, table.get_cell("absent", "f", "q")?), (None, None));
    assert_eq!(kind(table.replace("", "f", "q", 1)), ErrorKind::InvalidInput);
    Ok(())
}

fn deletes_remove_what_they_name(db: &Database) -> Result<()> {
    let (table, row, times) = (plain(db)?, || Mutation::row("k"), [ago(3), ago(2), ago(1)]);
    let versions = (1..).zip(times).fold(row(), |row, (n, time)| row.set_at("f", "q", time, n));
    table.apply(versions.set("f", "r", 4).set("g", "q", 5))?;
    for (delete, left) in [
        (row().delete_versions("f", "q", times[1]..=times[1]), &[3, 1, 4, 5][..]),
        (row().delete_versions("f", "q", ..Timestamp::ZERO), &[3, 1, 4, 5]),
        (row().delete_column("f", "q"), &[4, 5]),
        (row().delete_family("f"), &[5]),
        (row().delete_row().set_at("f", "q", times[0], 6), &[6]),
    ] {
        table.apply(delete)?;
        assert_eq!(ints(table.get_row("k")?), left);
    }
    ["a1", "a2", "b"].iter().try_for_each(|key| table.replace(key, "f", "q", 0))?;
    table.delete_rows(KeyRange::prefix("a"))?;
    assert_eq!(keys(table.scan(Query::all()))?, "bk");
    Ok(())
}

fn rules_apply_at_once(db: &Database) -> Result<()> {
    let hour = Duration::from_hours(1);
    let table = db.create_table(
        "t",
        [Family::new("age").max_age(hour), Family::new("two").max_versions(2)],
    )?;
    let (row, times) = (|| Mutation::row("k"), [ago(3), ago(2), ago(1)]);
    table.apply((1..).zip(times).fold(row(), |row, (n, time)| row.set_at("two", "q", time, n)))?;
    assert_eq!(ints(table.get_row("k")?), [3, 2]);
    table.apply(row().delete_versions("two", "q", times[2]..))?;
    assert_eq!(ints(table.get_row("k")?), [2]);

    table.apply(Mutation::row("old").set_at("age", "q", ago(7200), 10))?;
    assert_eq!(keys(table.scan(Query::all().reverse().limit(1)))?, "k");
    assert!(!table.apply(Mutation::row("old").when(Condition::row_exists()).delete_row())?.matched);
    assert_eq!(table.increment("old", "age", "q", 1)?, 1);
    assert_eq!(
        kind(table.apply(row().set_at("age", "q", Timestamp::ZERO, 1))),
        ErrorKind::InvalidInput
    );
    Ok(())
}

fn counters_are_exact(db: &Database) -> Result<()> {
    let (table, row) = (plain(db)?, || Mutation::row("k"));
    assert_eq!(table.increment("k", "f", "n", i64::MAX - 1)?, i64::MAX - 1);
    let outcome = table.apply(
        row()
            .increment("f", "n", 1)
            .set("g", "x", "short")
            .append("g", "y", "a")
            .append("g", "y", "b"),
    )?;
    assert_eq!(outcome.counter("f", "n"), Some(i64::MAX));
    assert_eq!(outcome.computed.unwrap().value("g", "y").unwrap().to_text(), Some("ab"));
    let before = table.get_row("k")?;
    for (mutation, expected) in [
        (row().delete_column("g", "x").increment("f", "n", 1), ErrorKind::Overflow),
        (row().increment("f", "other", 1).increment("g", "x", 1), ErrorKind::WrongType),
        (row().increment("f", "n", -1).set("f", "n", 0), ErrorKind::InvalidInput),
        (row().delete_column("g", "x").increment("missing", "n", 1), ErrorKind::NotFound),
    ] {
        assert_eq!((kind(table.apply(mutation)), table.get_row("k")?), (expected, before.clone()));
    }
    let future = ago(0).saturating_add(Duration::from_hours(1));
    table.apply(Mutation::row("ahead").set_at("f", "n", future, 5))?;
    table.increment("ahead", "f", "n", -7)?;
    assert_eq!(ints(table.get_row("ahead")?), [-2]);
    Ok(())
}

fn racing_increments_get_distinct_sums(db: &Database) -> Result<()> {
    let table = db.create_table("t", [Family::new("f").max_versions(1)])?;
    let add = || (0..25).map(|_| table.increment("k", "f", "n", 1)).collect::<Result<Vec<_>>>();
    let sums =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(add)).map(|it| it.join().unwrap()));
    let mut sums = sums.into_iter().collect::<Result<Vec<_>>>()?.concat();
    sums.sort();
    assert_eq!(sums, Vec::from_iter(1..=100));
    Ok(())
}

fn conditions_choose_a_list(db: &Database) -> Result<()> {
    use Comparison::*;
    let table = plain(db)?;
    let holds = |key: &str, condition: &Condition| {
        let mutation =
            Mutation::row(key).when(condition.clone()).delete_column("g", "no").otherwise();
        table.apply(mutation.delete_column("g", "yes")).map(|outcome| outcome.matched)
    };
    for stored in [i64::MIN, -3, 0, 4] {
        table.replace("k", "f", "q", stored)?;
        for comparison in [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] {
            for given in [-3, 0, 5] {
                let expected = comparison.holds(Value::Int(stored), Value::Int(given));
                let condition = Condition::compare("f", "q", comparison, given);
                assert_eq!(holds("k", &condition)?, expected, "{stored} {comparison:?} {given}");
            }
        }
    }
    if db.keeps_types() {
        let values =
            [Value::Int(5), Value::Float(1.0), Value::Text("abcdefgh"), Value::Bytes(b"abcdefgh")];
        for (stored, given) in values.iter().flat_map(|&stored| values.map(|given| (stored, given)))
        {
            table.replace("k", "f", "q", stored)?;
            for comparison in [Equal, NotEqual, Greater] {
                let condition = Condition::compare("f", "q", comparison, given);
                assert_eq!(
                    holds("k", &condition)?,
                    comparison.holds(stored, given),
                    "{condition:?}"
                );
            }
        }
    }
    let (has, lacks) =
        (|it| Condition::column_exists("f", it), |it| !Condition::column_exists("f", it));
    for (condition, expected) in [
        (lacks("q"), [false, true]),
        (Condition::All(vec![lacks("r"), lacks("s")]), [true, true]),
        (Condition::All(vec![has("q"), lacks("r")]), [true, false]),
        (Condition::Any(vec![has("r"), lacks("q")]), [false, true]),
    ] {
        assert_eq!(
            [holds("k", &condition)?, holds("empty", &condition)?],
            expected,
            "{condition:?}"
        );
    }
    let claim =
        Mutation::row("seat").require(lacks("owner")).set("f", "owner", 1).increment("g", "n", 1);
    assert_eq!(table.apply(&claim)?.counter("g", "n"), Some(1));
    assert_eq!(kind(table.apply(&claim)), ErrorKind::ConditionFailed);
    assert_eq!(ints(table.get_row("seat")?), [1, 1]);
    Ok(())
}

fn a_missing_family_is_an_error_wherever_it_is_named(db: &Database) -> Result<()> {
    let (table, row) = (plain(db)?, || Mutation::row("k"));
    let (always, never) = (|| Condition::All(Vec::new()), Condition::row_exists);
    for condition in [
        !Condition::column_exists("ff", "owner"),
        Condition::equals("ff", "q", 1),
        Condition::Any(vec![always(), Condition::equals("ff", "q", 1)]),
        Condition::All(vec![never(), Filter::family("ff").into()]),
        !Condition::from(Filter::columns("ff", "b".."a")),
    ] {
        for tested in [row().when(condition.clone()), row().require(condition.clone())] {
            for mutation in
                [tested.clone().set("f", "q", 1), tested.clone().increment("f", "q", 1), tested]
            {
                assert_eq!(kind(table.apply(&mutation)), ErrorKind::NotFound, "{mutation:?}");
            }
        }
    }
    for mutation in [
        row().when(always()).set("f", "q", 1).otherwise().set("ff", "q", 1),
        row().when(never()).set("ff", "q", 1).otherwise().set("f", "q", 1),
        row().set("f", "q", 1).delete_versions("ff", "q", ..Timestamp::ZERO),
    ] {
        assert_eq!(kind(table.apply(&mutation)), ErrorKind::NotFound, "{mutation:?}");
    }
    assert_eq!(table.get_row("k")?, None);
    Ok(())
}

fn a_chain_that_misleads_is_refused(db: &Database) -> Result<()> {
    let (table, row, exists) = (plain(db)?, || Mutation::row("k"), Condition::row_exists);
    for mutation in [
        row().when(exists()).set("f", "x", 1).otherwise().when(exists()).set("f", "y", 1),
        row().require(!exists()).when(exists()).set("f", "x", 1),
        row().require(exists()).otherwise().set("f", "y", 1),
    ] {
        assert_eq!(kind(table.apply(&mutation)), ErrorKind::InvalidInput, "{mutation:?}");
    }
    Ok(())
}

fn a_repeat_gets_the_first_outcome(db: &Database) -> Result<()> {
    let (table, row) = (plain(db)?, |token| Mutation::row("k").idempotency_token(token));
    let has = |amount| Condition::compare("f", "n", Comparison::GreaterOrEqual, amount);
    table.replace("k", "f", "n", 5)?;
    for mutation in [
        row("declined").when(has(100)).increment("f", "n", -100),
        row("only tested").when(has(100)),
        row("credited").increment("f", "n", 100),
        row("appended").append("g", "log", "x").set("g", "q", 1),
        row("plain set").set("g", "q", 2),
        row("claimed!").require(!Condition::column_exists("g", "owner")).set("g", "owner", 1),
    ] {
        if !db.keeps_types() {
            assert_eq!(kind(table.apply(&mutation)), ErrorKind::Unsupported);
            continue;
        }
        let (mut first, before) = (table.apply(&mutation)?, table.get_row("k")?);
        assert!(!std::mem::replace(&mut first.repeated, true));
        assert_eq!(table.apply(&mutation)?, first);
        assert_eq!(table.apply_each(&[mutation]).remove(0)?, first);
        assert_eq!(table.get_row("k")?, before);
    }
    if db.keeps_types() {
        assert_eq!(
            kind(table.apply(row("credited").increment("f", "n", 1))),
            ErrorKind::InvalidInput
        );
        // A failure does not use up its token.
        let debit = row("debited").require(has(200)).increment("f", "n", -200);
        assert_eq!(kind(table.apply(&debit)), ErrorKind::ConditionFailed);
        table.increment("k", "f", "n", 100)?;
        assert_eq!(table.apply(&debit)?.counter("f", "n"), Some(5));
    }
    Ok(())
}

fn a_write_with_no_timestamp_is_the_latest(db: &Database) -> Result<()> {
    let (table, future) = (plain(db)?, ago(0).saturating_add(Duration::from_hours(1)));
    let set = |key| Mutation::row(key).set("f", "q", 2);
    let by_clock = |key| set(key).dated_by_clock();
    let keys = ["a", "b", "c", "d", "e", "f"];
    for key in keys {
        table.apply(Mutation::row(key).set_at("f", "q", future, 1))?;
    }
    for mutation in [set("a"), by_clock("b")] {
        table.apply(mutation)?;
    }
    let exists = Condition::row_exists;
    let rest = [set("c"), by_clock("d"), set("e").require(exists()), by_clock("f").when(exists())];
    table.apply_each(&rest).into_iter().try_for_each(|result| result.map(drop))?;
    let latest = Vec::from_iter(table.get_rows(keys)?.into_iter().map(|row| ints(row)[0]));
    // On Bigtable the protocol's rule stands.
    assert_eq!(latest, if db.keeps_types() { [2, 1, 2, 1, 2, 1] } else { [1; 6] });
    Ok(())
}

fn cells_too_old_to_keep_are_counted(db: &Database) -> Result<()> {
    let table = db.create_table("t", [Family::new("f").max_age(Duration::from_hours(1))])?;
    let cells = Mutation::row("k").set_at("f", "old", ago(7200), 1).set_at("f", "new", ago(1), 1);
    assert_eq!(table.apply(&cells)?.too_old, 1);
    assert_eq!(table.apply(cells.clone().when(Condition::row_exists()))?.too_old, 1);
    assert_eq!(table.apply(cells.clone().when(!Condition::row_exists()))?.too_old, 0);
    assert_eq!(table.apply_each(&[cells]).remove(0)?.too_old, 1);
    Ok(())
}

fn scans_follow_their_queries(db: &Database) -> Result<()> {
    let table = plain(db)?;
    for (number, key) in (0..).zip(["a", "b", "c", "d", "e"]) {
        table.apply(Mutation::row(key).set("f", "n", number).set("g", key, -1))?;
    }
    for (query, expected) in [
        (Query::all(), "abcde"),
        (Query::range("b"..="d").reverse(), "dcb"),
        (Query::range("b".."b"), ""),
        (Query::ranges([]), ""),
        (Query::keys(["e", "x", "a", "e"]), "ae"),
        (Query::ranges([KeyRange::new("c"..), KeyRange::key("a")]).limit(3), "acd"),
        (Query::all().limit(0), ""),
        (Query::all().filter(Filter::column("g", "d")), "d"),
        (Query::all().filter(Filter::KeyRegex("[bc]".into())).reverse().limit(1), "c"),
        (Query::all().filter(Filter::ValueIs(Comparison::Greater, ValueBuf::Int(2))), "de"),
        (Query::all().filter(Filter::times(..ago(60))), ""),
    ] {
        assert_eq!(keys(table.scan(query.clone()))?, expected, "{query:?}");
    }
    let rows = table.get_rows(["d", "x", "b", "d"])?;
    assert_eq!(Vec::from_iter(rows.into_iter().map(ints)), [&[3, -1][..], &[], &[1, -1], &[3, -1]]);
    let many = (0..3000).map(|n| format!("{n:0200}")).chain(["c".into()]);
    assert_eq!(keys(table.scan(Query::keys(many)))?, "c");
    let labelled = table.get_row_with("a", &Filter::Label("seen".into()))?.unwrap();
    assert!(labelled.cells().all(|cell| cell.label == Some("seen")));
    assert_eq!(kind(table.get_row_with("a", &Filter::latest(0))), ErrorKind::InvalidInput);
    assert_eq!(table.split_points(1)?.last().unwrap().0, b"");
    Ok(())
}

fn counting_and_skipping_lose_no_error(db: &Database) -> Result<()> {
    let table = plain(db)?;
    for key in ["a", "b", "c"] {
        table.apply(Mutation::row(key).set("f", "q", 1).set("g", "q", 2))?;
    }
    let handle = nonblocking::Table::from(table.clone());
    let count = |query| pollster::block_on(handle.scan(query).in_parts(1).count());
    assert_eq!((table.scan(Query::all()).in_parts(1).count()?, count(Query::all())?), (3, 3));
    assert_eq!(table.scan(Query::all()).nth(2).unwrap()?.key(), b"c");
    assert_eq!(table.scan(Query::all()).skip(1).collect::<Result<Vec<_>>>()?.len(), 2);

    let bad = || Query::all().filter(Filter::KeyRegex("(".into()));
    let skipped = table.scan(bad()).skip(2).collect::<Result<Vec<_>>>();
    let third = table.scan(bad()).nth(2).transpose();
    let kinds = [kind(table.scan(bad()).count()), kind(count(bad())), kind(skipped), kind(third)];
    assert_eq!(kinds, [ErrorKind::InvalidInput; 4]);
    Ok(())
}

fn a_wide_row_comes_in_parts_and_resumes(db: &Database) -> Result<()> {
    let table = plain(db)?;
    table.apply((0..500).fold(Mutation::row("a"), |row, n| row.set("f", format!("{n:03}"), n)))?;
    table.replace("b", "f", "q", 500)?;
    let parts = table.scan(Query::all()).in_parts(1000).collect::<Result<Vec<_>>>()?;
    assert!(parts.len() > 2 || !db.keeps_types());
    assert_eq!(parts.iter().filter(|part| !part.continues()).count(), 2);
    assert!(parts.into_iter().flat_map(|part| ints(Some(part))).eq(0..=500));

    let whole = table.get_row("a")?.unwrap();
    let middle = Row::new(b"a", whole.cells().take(498), false).unwrap();
    for (after, expected) in [(middle, &[498, 499][..]), (whole, &[500])] {
        let mut rest = table.scan(Query::all().after(after.bookmark().unwrap()).limit(1));
        assert_eq!(ints(rest.next().transpose()?), expected);
        assert!(rest.next().is_none());
    }
    Ok(())
}

fn a_bookmark_gives_the_next_page(db: &Database) -> Result<()> {
    let table = plain(db)?;
    table.apply((0..50).fold(Mutation::row("a"), |row, n| row.set("f", format!("{n:02}"), n)))?;
    let query = Query::key("a").filter(Filter::FirstCells(20));
    let mut page = table.scan(query.clone()).next().transpose()?;
    for expected in [20..40, 40..50, 0..0] {
        let next = table.scan(query.clone().after(page.unwrap().bookmark().unwrap())).next();
        if !db.keeps_types() {
            assert_eq!(kind(next.transpose()), ErrorKind::Unsupported);
            break;
        }
        page = next.transpose()?;
        assert_eq!(ints(page.clone()), Vec::from_iter(expected));
    }
    Ok(())
}

fn bulk_writes_fail_one_by_one(db: &Database) -> Result<()> {
    let table = plain(db)?;
    let set = |key, family, value| Mutation::row(key).replace(family, "q", value);
    let add = Mutation::row("c").increment("f", "q", 3);
    let mutations = [
        set("a", "f", 0),
        set("", "f", 0),
        set("a", "f", 1),
        set("b", "missing", 0),
        add,
        set("d", "f", 4),
    ];
    let results = table.apply_each(&mutations).into_iter().map(|it| it.err().map(|it| it.kind()));
    assert!(results.eq([
        None,
        Some(ErrorKind::InvalidInput),
        None,
        Some(ErrorKind::NotFound),
        None,
        None
    ]));
    assert_eq!(
        table.get_rows(["a", "b", "c", "d"])?.into_iter().flat_map(ints).collect::<Vec<_>>(),
        [1, 3, 4]
    );
    Ok(())
}

fn a_failed_write_names_its_row(db: &Database) -> Result<()> {
    // Quoted in a message, this key would not fit in a header.
    let (table, key) = (plain(db)?, [0xff; 4096]);
    let row = || Mutation::row(key);
    table.apply(row().set("f", "n", i64::MAX).set("f", "text", "x"))?;
    for (mutation, expected) in [
        (row().require(!Condition::row_exists()).delete_row(), ErrorKind::ConditionFailed),
        (row().increment("f", "n", 1), ErrorKind::Overflow),
        (row().increment("f", "text", 1), ErrorKind::WrongType),
        (row().set("missing", "q", 1), ErrorKind::NotFound),
    ] {
        for result in [table.apply(&mutation), table.apply_each(&[mutation]).remove(0)] {
            let error = result.unwrap_err();
            assert_eq!((error.kind(), error.table()), (expected, Some("t")));
            assert!(error.row_key() == Some(&key));
        }
    }
    Ok(())
}

fn what_cannot_be_done_is_refused(db: &Database) -> Result<()> {
    let (table, is_embedded) = (plain(db)?, db.embedded().is_ok());
    let pair = ["a", "b"].map(|key| Mutation::row(key).set("f", "q", 1));
    for (result, is_possible) in [
        (table.apply_all(&pair).map(drop), is_embedded),
        (table.embedded().and_then(|it| it.snapshot()).map(drop), is_embedded),
        (table.delete_rows(KeyRange::new("c".."x")), db.keeps_types()),
    ] {
        assert_eq!(
            result.err().map(|it| it.kind()),
            (!is_possible).then_some(ErrorKind::Unsupported)
        );
    }
    assert_eq!(keys(table.scan(Query::all()))?, if is_embedded { "ab" } else { "" });
    Ok(())
}

fn async_handles_work_on_any_runtime(db: &Database) -> Result<()> {
    let work = |db: nonblocking::Database, expected| async move {
        let table = db.ensure_table("t", [Family::new("f").max_versions(1)]).await?;
        assert_eq!(table.increment("k", "f", "n", 1).await?, expected);
        assert_eq!(ints(table.scan(Query::all()).next().await.transpose()?), [expected]);
        // Blocking within a task is bad practice, but must not panic.
        assert_eq!(ints(db.table("t").await?.blocking().get_row("k")?), [expected]);
        Ok::<_, Error>(())
    };
    pollster::block_on(work(db.clone().into(), 1))?;
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    tokio.block_on(tokio.spawn(work(db.clone().into(), 2))).unwrap()
}
