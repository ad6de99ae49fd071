//! A write that names no timestamp is its column's latest, whatever is dated ahead.

use widerow::*;

use crate::support::*;

const FAR: i64 = 1_000_000_000;

fn set(value: i64) -> Mutation {
    Mutation::row("k").set("f", "q", value)
}

#[test]
fn a_plain_set_outranks_a_future_version_and_keeps_it() -> Result<()> {
    for granularity in [Granularity::Micros, Granularity::Millis] {
        four_ways(Schema::new(plain()).granularity(granularity), |rig| {
            put(&rig.table, FAR, 1)?;
            rig.stir()?;
            rig.table.apply(set(2))?;
            rig.stir()?;
            rig.table.apply(set(3).require(Condition::equals("f", "q", 2)))?;
            assert_eq!(versions(&rig.table)?, [3, 2, 1]);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn in_a_family_of_one_version_the_new_cell_has_its_own_age() -> Result<()> {
    four_ways([Family::new("f").max_versions(1).max_age(secs(60))], |rig| {
        put(&rig.table, FAR, 1)?;
        rig.stir()?;
        rig.table.apply(set(2))?;
        assert_eq!(versions(&rig.table)?, [2]);
        rig.vfs.advance(secs(61));
        assert_eq!(versions(&rig.table)?, []);
        Ok(())
    })
}

#[test]
fn the_protocols_rule_and_the_end_of_time_are_the_exceptions() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    rig.table.apply(Mutation::row("k").set_at("f", "q", Timestamp::MAX, 1))?;
    assert_eq!(kind(rig.table.apply(set(2))), ErrorKind::InvalidInput);
    rig.table.apply(set(3).dated_by_clock())?;
    assert_eq!(versions(&rig.table)?, [1, 3]);
    Ok(())
}

#[test]
fn a_load_is_refused_rather_than_lose_a_set() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let load = |mutation: Mutation, meanwhile: Mutation| {
        let mut loader = rig.table.loader()?;
        loader.add(&mutation)?;
        rig.table.apply(meanwhile)?;
        loader.finish()
    };
    assert_eq!(kind(load(set(1), set(2))), ErrorKind::Conflict);
    load(set(3), Mutation::row("k").set("f", "other", 0))?;
    assert_eq!(versions(&rig.table)?, [3, 2]);
    load(Mutation::row("k").replace("f", "q", 4), set(5))?;
    assert_eq!(versions(&rig.table)?, [4]);
    Ok(())
}

#[test]
fn a_transaction_reads_its_own_set_before_a_false_leap_is_undone() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let start = rig.db.now();
    rig.vfs.set_time(start.saturating_add(secs(365 * 86_400)));
    rig.table.apply(Mutation::row("k").set("f", "q", 1))?;
    rig.vfs.set_time(start);
    let mut transaction = rig.db.transaction()?;
    transaction.apply(&rig.table, Mutation::row("k").set("f", "q", 2))?;
    assert_eq!(ints(transaction.get_row(&rig.table, "k")?), [2, 1]);
    Ok(())
}
