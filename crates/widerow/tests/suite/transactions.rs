//! Transactions, required conditions and timestamps that may not tie.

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
fn a_transaction_keeps_its_timestamps_and_outlives_a_refusal_and_a_flush() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    put(&rig.table, -1, 10)?;
    let mut transaction = rig.table.transaction()?;
    transaction.apply(add(1))?;
    let other = Mutation::row("other").set("f", "q", 1);
    assert_eq!(kind(transaction.apply_all(vec![other, add(i64::MAX)])), ErrorKind::Overflow);
    rig.db.flush()?;
    let last = transaction.apply(add(1))?;
    assert_eq!(versions(&rig.table)?, [10]);
    rig.vfs.advance(secs(5));
    transaction.commit()?;
    assert_eq!(versions(&rig.table)?, [12, 11, 10]);
    assert_eq!(rig.table.get_cell("k", "f", "q")?.unwrap().timestamp(), last.timestamp);
    assert_eq!(rig.table.get_row("other")?, None);
    Ok(())
}

#[test]
fn an_overtaken_transaction_changes_nothing() -> Result<()> {
    let unset = || Mutation::row("k").require(!Condition::row_exists()).set("f", "q", 5);
    for mutation in [add(1), unset()] {
        let rig = Rig::new(stepped(), plain())?;
        let mut transaction = rig.table.transaction()?;
        transaction.apply_all(vec![Mutation::row("other").set("f", "q", 1), mutation])?;
        put(&rig.table, -1, 10)?;
        assert_eq!(kind(transaction.commit()), ErrorKind::Conflict);
        assert_eq!((versions(&rig.table)?, rig.table.get_row("other")?), (vec![10], None));

        let mut transaction = rig.table.transaction()?;
        rig.table.delete_rows(KeyRange::ALL)?;
        assert_eq!(kind(transaction.apply(add(1))), ErrorKind::Conflict);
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
