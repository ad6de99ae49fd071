//! Leaps of the system's clock, false and true.

use std::time::Duration;

use widerow::limits::LEAP_PROBATION;
use widerow::vfs::Vfs;
use widerow::vfs::sim::START;
use widerow::*;

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);
const YEAR: Duration = Duration::from_hours(365 * 24);

fn hourly() -> [Family; 1] {
    [Family::new("f").max_age(HOUR)]
}

fn leap(rig: &Rig, by: Duration) {
    rig.vfs.set_time(rig.vfs.now().saturating_add(by));
}

fn come_back(rig: &Rig, by: Duration) {
    rig.vfs.set_time(rig.vfs.now().saturating_sub(by));
}

fn set(rig: &Rig, value: i64) -> Result<()> {
    rig.table.apply(Mutation::row("k").set("f", "q", value)).map(drop)
}

#[test]
fn a_false_leap_costs_nothing_that_lasts() -> Result<()> {
    four_ways(hourly(), |rig| {
        fill(&rig.table, 0..100)?;
        set(rig, 1)?;
        rig.stir()?;

        leap(rig, YEAR);
        assert_eq!(versions(&rig.table)?, []);
        set(rig, 2)?;
        fill(&rig.table, 100..110)?;
        for restart in [Rig::stir, Rig::kill, Rig::cut_power, Rig::reopen] {
            rig.idle(secs(150), 3)?;
            rig.db.compact()?;
            restart(rig)?;
            assert_eq!(versions(&rig.table)?, [2]);
        }

        come_back(rig, YEAR);
        assert_eq!(versions(&rig.table)?, [2, 1]);
        set(rig, 3)?;
        put(&rig.table, 599, 0)?;
        rig.stir()?;
        assert_eq!(versions(&rig.table)?, [3, 0, 2, 1]);
        assert_eq!(rig.table.scan(Query::prefix("row")).collect::<Result<Vec<_>>>()?.len(), 110);

        // What was written during the leap has its true age too.
        rig.vfs.advance(HOUR);
        assert_eq!(versions(&rig.table)?, [3]);
        rig.vfs.advance(secs(1));
        assert!(rig.table.scan(Query::all()).next().is_none());
        Ok(())
    })
}

#[test]
fn real_threads_undo_a_false_leap_unasked() -> Result<()> {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(START));
    let db = Database::open_with(&dir, Options::default().clock(&clock))?;
    let table = db.create_table("t", hourly())?;
    clock.step_to(START.saturating_add(YEAR));
    table.replace("k", "f", "q", 1)?;
    assert!(db.stats().to_prometheus().contains("widerow_clock_doubt_seconds 3153"));
    clock.step_to(at(60));
    eventually(|| table.get_cell("k", "f", "q").unwrap().unwrap().timestamp() < at(60));
    assert_eq!((db.clock_doubt(), db.now()), (None, at(60)));
    Ok(())
}

#[test]
fn cells_that_were_dated_ahead_on_purpose_are_not_moved() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let planned = YEAR.as_secs() as i64 + 60;
    put(&rig.table, planned, 1)?;
    leap(&rig, YEAR);
    fill(&rig.table, 0..1)?;
    come_back(&rig, YEAR);
    fill(&rig.table, 1..2)?;
    assert_eq!(rig.table.get_cell("k", "f", "q")?.unwrap().timestamp(), at(planned));
    Ok(())
}

#[test]
fn nothing_lasting_is_built_on_a_hidden_cell() -> Result<()> {
    let rig = Rig::new(stepped(), hourly())?;
    let once = Mutation::row("other").increment("f", "q", 1).idempotency_token("r");
    rig.table.apply(&once)?;
    set(&rig, 7)?;
    leap(&rig, YEAR);

    let claim = Mutation::row("k").require(!Condition::row_exists()).set("f", "q", 0);
    assert_eq!(kind(rig.table.apply(claim)), ErrorKind::ClockInDoubt);
    assert_eq!(kind(rig.table.increment("k", "f", "q", 1)), ErrorKind::ClockInDoubt);
    let copy = rig.db.transact(|tx| {
        let count = tx.scan(&rig.table, Query::all()).count()?;
        tx.apply(&rig.table, Mutation::row("count").set("f", "q", count as i64))
    });
    assert_eq!(kind(copy), ErrorKind::ClockInDoubt);
    assert!(rig.table.apply(&once)?.repeated);
    assert_eq!(rig.table.increment("new", "f", "q", 1)?, 1);

    come_back(&rig, YEAR);
    assert_eq!(rig.table.increment("k", "f", "q", 1)?, 8);
    Ok(())
}

#[test]
fn a_true_leap_is_believed_once_it_has_lasted_or_is_accepted() -> Result<()> {
    for is_accepted in [false, true] {
        let mut rig = Rig::new(stepped(), hourly())?;
        fill(&rig.table, 0..100)?;
        rig.db.flush()?;
        // A restart after months.
        rig.db.close()?;
        rig.vfs.advance(YEAR / 4);
        rig.cut_power()?;
        assert_eq!((numbers(&rig.table)?, rig.db.clock_doubt().is_some()), (vec![], true));
        fill(&rig.table, 100..101)?;
        match is_accepted {
            true => rig.db.accept_clock()?,
            false => rig.vfs.advance(LEAP_PROBATION),
        }
        rig.db.compact()?;
        assert_eq!((numbers(&rig.table)?, rig.db.clock_doubt()), (vec![100], None));
        assert_eq!(locate(&rig.vfs, &value(5)[40..56]), None);
    }
    Ok(())
}

#[test]
fn time_that_the_uptime_vouches_for_is_no_leap() -> Result<()> {
    let mut rig = Rig::new(stepped(), hourly())?;
    set(&rig, 1)?;
    rig.db.close()?;
    rig.vfs.advance(YEAR);
    rig.kill()?;
    assert_eq!(rig.db.clock_doubt(), None);
    assert_eq!(rig.table.increment("k", "f", "q", 5)?, 5);
    Ok(())
}

#[test]
fn a_boot_in_1970_loses_nothing_and_then_expires_what_it_should() -> Result<()> {
    let mut rig = Rig::new(stepped(), hourly())?;
    set(&rig, 1)?;
    rig.vfs.set_time(Timestamp::from_secs(20));
    rig.cut_power()?;
    set(&rig, 2)?;
    assert_eq!(versions(&rig.table)?, [2, 1]);
    rig.vfs.set_time(at(86_400));
    assert_eq!(versions(&rig.table)?, []);
    rig.idle(LEAP_PROBATION, 3)?;
    rig.db.compact()?;
    assert_eq!((rig.db.clock_doubt(), rig.stats().files), (None, 0));
    Ok(())
}

#[test]
fn a_second_leap_does_not_confirm_the_first() -> Result<()> {
    let rig = Rig::new(stepped(), hourly())?;
    set(&rig, 1)?;
    for _ in 0..2 {
        leap(&rig, YEAR);
        fill(&rig.table, 0..1)?;
        rig.idle(secs(240), 2)?;
        rig.db.compact()?;
    }
    come_back(&rig, 2 * YEAR);
    assert_eq!(versions(&rig.table)?, [1]);
    Ok(())
}
