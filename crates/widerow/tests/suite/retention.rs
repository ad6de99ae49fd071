//! Deletes, versions, expiry and the clock.

use std::time::Duration;

use widerow::vfs::Vfs;
use widerow::*;

use crate::support::*;

#[test]
fn merging_the_upper_runs_keeps_a_delete_that_hides_the_bottom_one() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    put(&rig.table, 1, 1)?;
    rig.db.compact()?;
    for mutation in [Mutation::row("k").delete_row(), Mutation::row("k").set("f", "other", 2)] {
        rig.table.apply(mutation)?;
        rig.db.flush()?;
    }
    assert!(rig.db.start_merge("t", 0..2, KeyRange::ALL));
    rig.db.wait_for_background()?;
    assert!(rig.db.stats().compacted_bytes > 0);
    assert_eq!(ints(rig.table.get_row("k")?), [2]);
    rig.reopen()?;
    assert_eq!(ints(rig.table.get_row("k")?), [2]);
    Ok(())
}

#[test]
fn a_wide_row_is_right_after_every_step_of_compactions_into_tiny_files() -> Result<()> {
    let tuning = Tuning { memtable_bytes: 1 << 20, file_bytes: 1 << 10, ..tiny() };
    let rig = Rig::new(stepped().tuning(tuning), [Family::new("f").max_versions(1)])?;
    let mut snapshots = Vec::new();
    for round in 0..12 {
        // Each delete is followed by fewer columns, so a cell that it misses would show.
        let (start, columns) = match round % 3 {
            0 => (Mutation::row(key(25)), 600),
            1 => (Mutation::row(key(25)).delete_family("f"), 400),
            _ => (Mutation::row(key(25)).delete_row(), 200),
        };
        rig.table.apply((0..columns).fold(start, |row, n| row.set("f", key(n), round)))?;
        fill(&rig.table, (0..50).filter(|number| *number != 25))?;
        rig.db.flush()?;
        let expected = vec![round; columns];
        while rig.db.step(Worker::Compactor)? {
            assert_eq!(ints(rig.table.get_row(key(25))?), expected);
        }
        snapshots.push((rig.table.snapshot()?, expected));
    }
    assert!(rig.stats().files > rig.stats().runs);
    for (snapshot, expected) in snapshots {
        assert_eq!(ints(snapshot.get_row(key(25))?), expected);
    }
    Ok(())
}

#[test]
fn a_delete_never_hides_a_later_put() -> Result<()> {
    let row = || Mutation::row("k");
    let deletes = [
        row().delete_column("f", "q"),
        row().delete_versions("f", "q", ..at(9)),
        row().delete_family("f"),
        row().delete_row(),
    ];
    deletes.iter().try_for_each(|delete| {
        four_ways(plain(), |rig| {
            put(&rig.table, 0, 1)?;
            rig.stir()?;
            rig.table.apply(delete)?;
            rig.stir()?;
            put(&rig.table, 0, 2)?;
            put(&rig.table, -5, 3)?;
            assert_eq!(versions(&rig.table)?, [2, 3]);
            rig.stir()?;
            assert_eq!(versions(&rig.table)?, [2, 3]);
            Ok(())
        })
    })
}

#[test]
fn a_version_once_pushed_out_stays_out() -> Result<()> {
    four_ways([Family::new("f").max_versions(2)], |rig| {
        for version in 1..=3 {
            put(&rig.table, version, version)?;
            rig.stir()?;
        }
        rig.table.apply(Mutation::row("k").delete_versions("f", "q", at(3)..))?;
        assert_eq!(versions(&rig.table)?, [2]);
        rig.stir()?;
        rig.table.alter([Alteration::SetRule("f".into(), Rule::KeepAll)])?;
        rig.stir()?;
        assert_eq!(versions(&rig.table)?, [2]);
        Ok(())
    })
}

#[test]
fn reads_conditions_and_increments_apply_the_rule_at_once() -> Result<()> {
    four_ways([Family::new("f").max_age(secs(10)).max_versions(1)], |rig| {
        put(&rig.table, -1, 1)?;
        rig.stir()?;
        put(&rig.table, 0, 2)?;
        rig.stir()?;
        assert_eq!(versions(&rig.table)?, [2]);
        let has = |value| {
            let filter = Filter::ValueIs(Comparison::Equal, ValueBuf::Int(value));
            rig.table.apply(Mutation::row("k").when(filter)).unwrap().matched
        };
        assert_eq!((has(1), has(2)), (false, true));
        rig.vfs.advance(secs(11));
        assert_eq!(rig.table.get_row("k")?, None);
        assert!(!has(2));
        assert_eq!(rig.table.increment("k", "f", "q", 5)?, 5);
        Ok(())
    })
}

#[test]
fn a_snapshot_never_changes() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_age(secs(10))])?;
    put(&rig.table, -1, 1)?;
    rig.db.flush()?;
    put(&rig.table, 0, 2)?;
    let snapshot = rig.db.snapshot()?.table("t")?;
    let changes: [&dyn Fn() -> Result<()>; 6] = [
        &|| put(&rig.table, 0, 3),
        &|| rig.table.apply(Mutation::row("k").delete_row()).map(drop),
        &|| rig.idle(secs(60), 2),
        &|| rig.table.delete_rows(KeyRange::ALL),
        &|| rig.table.alter([Alteration::DropFamily("f".into())]),
        &|| rig.db.drop_table("t"),
    ];
    for change in changes {
        change()?;
        assert_eq!(ints(snapshot.get_row("k")?), [2, 1]);
        rig.db.compact()?;
        assert_eq!(ints(snapshot.scan(Query::all()).next().transpose()?), [2, 1]);
    }
    Ok(())
}

#[test]
fn long_ages_and_extreme_timestamps_expire_nothing_early() -> Result<()> {
    let set = |time, value| Mutation::row("k").set_at("f", "q", time, value);
    let twenty_years = Duration::from_hours(20 * 365 * 24);
    for (age, kept) in [(twenty_years, &[3, 2][..]), (Duration::MAX, &[3, 2, 1])] {
        four_ways([Family::new("f").max_age(age)], |rig| {
            assert_eq!(rig.table.apply(set(Timestamp::ZERO, 1)).is_ok(), age == Duration::MAX);
            rig.table.apply_all(&[set(at(0), 2), set(Timestamp::MAX, 3)])?;
            rig.vfs.advance(twenty_years - secs(1));
            rig.stir()?;
            assert_eq!(versions(&rig.table)?, kept);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_clock_does_not_run_back_across_a_restart() -> Result<()> {
    for is_clean in [true, false] {
        let mut rig =
            Rig::new(stepped(), [Family::new("f"), Family::new("brief").max_age(secs(10))])?;
        let first = rig.table.apply(Mutation::row("k").set("f", "q", 1).set("brief", "q", 1))?;
        rig.vfs.advance(secs(11));
        assert_eq!(rig.table.get_cell("k", "brief", "q")?, None);
        if is_clean { rig.db.close() } else { rig.db.step(Worker::Timer).map(drop) }?;
        rig.vfs.set_time(at(-3600));
        rig.cut_power()?;

        assert!(rig.db.clock_lead() >= secs(3611));
        let second = rig.table.apply(Mutation::row("k").set("f", "q", 2))?;
        assert!(second.timestamp > first.timestamp);
        assert_eq!(versions(&rig.table)?, [2, 1]);
        assert_eq!(rig.table.get_cell("k", "brief", "q")?, None);
    }
    Ok(())
}

#[test]
fn lowering_the_clock_after_a_false_leap_that_lasted_brings_nothing_back() -> Result<()> {
    four_ways([Family::new("f").max_age(secs(100))], |rig| {
        put(&rig.table, 0, 1)?;
        rig.stir()?;
        rig.vfs.set_time(at(1_000_000));
        assert_eq!(versions(&rig.table)?, []);
        rig.vfs.advance(limits::LEAP_PROBATION);
        assert_eq!(rig.db.clock_doubt(), None);
        rig.vfs.set_time(at(1));
        rig.db.lower_clock()?;
        rig.stir()?;
        assert_eq!(rig.db.clock_lead(), Duration::ZERO);
        put(&rig.table, 1, 2)?;
        assert_eq!(versions(&rig.table)?, [2]);
        Ok(())
    })
}

#[test]
fn versions_a_microsecond_apart_stay_apart() -> Result<()> {
    four_ways(plain(), |rig| {
        let time = |offset| Timestamp::from_micros(at(0).as_micros() + offset);
        for offset in 0..3 {
            rig.table.apply(Mutation::row("k").set_at("f", "q", time(offset), offset))?;
        }
        rig.stir()?;
        let row = rig.table.get_row("k")?.unwrap();
        assert_eq!(Vec::from_iter(row.cells().map(|cell| cell.timestamp)), [2, 1, 0].map(time));
        Ok(())
    })
}

#[test]
fn a_timestamp_in_the_wrong_unit_is_refused_where_it_would_lose_the_cell() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_age(secs(3600))])?;
    let mistaken = Timestamp::from_micros(rig.vfs.now().as_millis());
    let error = rig.table.apply(Mutation::row("k").set_at("f", "q", mistaken, 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("milliseconds"), "{error}");
    // Any other cell that is too old is accepted, and never seen.
    put(&rig.table, -7200, 1)?;
    assert_eq!(versions(&rig.table)?, []);
    Ok(())
}
