//! Dead data leaves the disk.

use std::time::Duration;

use widerow::vfs::sim::START;
use widerow::*;

use crate::support::*;

/// Enough for the manifest and a file or two with a cell each.
/// The manifest alone takes over 4 KiB, to keep its two copies in different pages.
/// The manifest, and the reserve for a full disk.
const NEXT_TO_NOTHING: u64 = 84 << 10;

fn buffered() -> Options {
    stepped().durability(Durability::Buffered)
}

fn directory_bytes(dir: &tempfile::TempDir) -> u64 {
    let entries = dir.path().read_dir().unwrap();
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

#[test]
fn a_column_replaced_a_million_times_takes_next_to_no_disk() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let db = Database::open_with(&dir, Options::default().durability(Durability::Buffered))?;
    let table = db.create_table("t", plain())?;
    (1..=1_000_000).try_for_each(|round| table.replace("k", "f", "q", round))?;
    db.compact()?;
    assert_eq!(versions(&table)?, [1_000_000]);
    db.close()?;
    assert!(directory_bytes(&dir) < NEXT_TO_NOTHING, "{} bytes", directory_bytes(&dir));
    Ok(())
}

#[test]
fn an_expired_family_takes_next_to_no_disk_after_compaction() -> Result<()> {
    let rig = Rig::new(buffered(), [Family::new("f").max_age(secs(60)), Family::new("g")])?;
    fill(&rig.table, 0..20_000)?;
    rig.table.replace(key(10_000), "g", "q", 1)?;
    rig.db.compact()?;
    assert!(rig.stats().file_bytes > 2_000_000);
    rig.vfs.advance(secs(61));
    rig.db.compact()?;
    assert_eq!(ints(rig.table.get_row(key(10_000))?), [1]);
    rig.db.close()?;
    assert!(rig.vfs.bytes_stored() < NEXT_TO_NOTHING, "{} bytes", rig.vfs.bytes_stored());
    Ok(())
}

#[test]
fn a_wholly_expired_file_is_dropped_unread() -> Result<()> {
    let mut rig = Rig::new(buffered().memory_map(false), [Family::new("f").max_age(secs(60))])?;
    fill(&rig.table, 0..2000)?;
    rig.reopen()?;
    assert_eq!(files(&rig.vfs, "sst").len(), 1);
    rig.idle(secs(61), 1)?;
    assert_eq!((files(&rig.vfs, "sst").len(), rig.vfs.bytes_read(".sst")), (0, 0));
    Ok(())
}

/// The ways for a cell of `f:q` to die, under [`mortal`].
#[derive(Clone, Copy, Debug)]
enum Death {
    DeleteVersions,
    DeleteColumn,
    DeleteFamily,
    DeleteRow,
    DeleteRange,
    Overwrite,
    NewerVersion,
    Expiry,
}

const DEATHS: [Death; 8] = {
    use Death::*;
    [
        DeleteVersions,
        DeleteColumn,
        DeleteFamily,
        DeleteRow,
        DeleteRange,
        Overwrite,
        NewerVersion,
        Expiry,
    ]
};
const LIFE: Duration = Duration::from_hours(1000);

fn mortal() -> [Family; 1] {
    [Family::new("f").max_versions(1).max_age(LIFE)]
}

impl Death {
    /// Writes the rows that are to die, between as many bystanders as `all` leaves.
    fn prepare(self, table: &Table, all: usize, is_doomed: impl Fn(usize) -> bool) -> Result<()> {
        (0..all).try_for_each(|number| {
            let time = if is_doomed(number) { self.timestamp() } else { at(0) };
            table.apply(Mutation::row(key(number)).set_at("f", "q", time, value(number))).map(drop)
        })
    }

    /// Half a minute before its end, for a cell that is to expire.
    fn timestamp(self) -> Timestamp {
        if matches!(self, Self::Expiry) { at(30).saturating_sub(LIFE) } else { at(0) }
    }

    fn strike(self, table: &Table, numbers: std::ops::Range<usize>) -> Result<()> {
        let kill = |row: Mutation| match self {
            Self::DeleteVersions => row.delete_versions("f", "q", ..at(1)),
            Self::DeleteColumn => row.delete_column("f", "q"),
            Self::DeleteFamily => row.delete_family("f"),
            Self::DeleteRow => row.delete_row(),
            Self::Overwrite => row.set_at("f", "q", at(0), 0),
            Self::NewerVersion => row.set_at("f", "q", at(1), 0),
            Self::DeleteRange | Self::Expiry => row,
        };
        if matches!(self, Self::DeleteRange) {
            table.delete_rows(KeyRange::new(key(numbers.start)..key(numbers.end)))?;
        }
        numbers.map(|n| kill(Mutation::row(key(n)))).try_for_each(|row| table.apply(row).map(drop))
    }
}

#[test]
fn a_large_dead_share_goes_within_a_minute_of_idleness() -> Result<()> {
    for death in DEATHS {
        let rig = Rig::new(buffered(), mortal())?;
        death.prepare(&rig.table, 3000, |number| number >= 100)?;
        rig.db.compact()?;
        let before = rig.stats().file_bytes;
        death.strike(&rig.table, 100..3000)?;
        rig.idle(secs(60), 60)?;
        assert!(rig.stats().file_bytes < before / 4, "{death:?} left {:?}", rig.stats());
        assert_eq!(files(&rig.vfs, "sst").len(), rig.stats().files);
        assert!(rig.table.get_row(key(99))?.is_some());
    }
    Ok(())
}

#[test]
fn one_dead_cell_is_gone_from_every_file_by_the_deadline() -> Result<()> {
    let secret = &value(150)[40..56];
    for death in DEATHS {
        four_ways(mortal(), |rig| {
            death.prepare(&rig.table, 300, |number| number == 150)?;
            rig.stir()?;
            death.strike(&rig.table, 150..151)?;
            assert!(locate(&rig.vfs, secret).is_some());
            rig.idle(Duration::from_hours(24), 24)?;
            assert_eq!(locate(&rig.vfs, secret), None, "{death:?}");
            assert!(locate(&rig.vfs, &value(151)[40..56]).is_some());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn what_a_change_of_schema_kills_is_gone_by_the_deadline() -> Result<()> {
    let changes: [fn(&Rig) -> Result<()>; 3] = [
        |rig| rig.table.alter([Alteration::SetRule("f".into(), Rule::MaxAge(secs(1)))]),
        |rig| rig.table.alter([Alteration::DropFamily("f".into())]),
        |rig| rig.db.drop_table("t"),
    ];
    changes.iter().try_for_each(|change| {
        four_ways(plain(), |rig| {
            fill(&rig.table, 0..100)?;
            rig.stir()?;
            assert!(locate(&rig.vfs, &value(50)[40..56]).is_some());
            change(rig)?;
            rig.idle(Duration::from_hours(24), 24)?;
            assert_eq!(locate(&rig.vfs, &value(50)[40..56]), None);
            Ok(())
        })
    })
}

#[test]
fn the_deadline_holds_under_steady_writes_and_hourly_restarts() -> Result<()> {
    let mut rig = Rig::new(buffered(), plain())?;
    fill(&rig.table, 0..3000)?;
    rig.db.compact()?;
    rig.table.apply(Mutation::row(key(1500)).delete_row())?;
    assert!(locate(&rig.vfs, &value(1500)[40..56]).is_some());
    for hour in 0..24 {
        fill(&rig.table, [3000 + hour])?;
        rig.idle(Duration::from_hours(1), 1)?;
        rig.reopen()?;
    }
    assert_eq!(locate(&rig.vfs, &value(1500)[40..56]), None);
    Ok(())
}

#[test]
fn real_threads_reclaim_space_and_meet_the_deadline_unasked() -> Result<()> {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(START));
    let options = Options::default().durability(Durability::Buffered).clock(&clock);
    let db = Database::open_with(&dir, options)?;
    let table = db.create_table("t", plain())?;
    fill(&table, 0..5000)?;
    db.compact()?;
    let file_bytes = || db.stats().tables[0].file_bytes;
    let before = file_bytes();
    Death::DeleteRow.strike(&table, 500..5000)?;
    eventually(|| {
        clock.advance(Duration::from_millis(20));
        file_bytes() < before / 4
    });

    let is_on_disk = |number| {
        let files = dir.path().read_dir().unwrap().map(|entry| std::fs::read(entry?.path()));
        files.flatten().any(|bytes| position(&bytes, &value(number)[40..56]).is_some())
    };
    fill(&table, [9999])?;
    Death::DeleteRow.strike(&table, 9999..10_000)?;
    Death::DeleteRow.strike(&table, 250..251)?;
    assert!(is_on_disk(250) && is_on_disk(9999));
    clock.advance(Duration::from_hours(23));
    eventually(|| !is_on_disk(250) && !is_on_disk(9999));
    assert_eq!(numbers(&table)?.len(), 499);
    Ok(())
}

#[test]
fn a_quiet_table_keeps_no_old_log_alive() -> Result<()> {
    let rig = Rig::new(buffered().tuning(tiny()), plain())?;
    rig.db.create_table("quiet", plain())?.replace("k", "f", "q", 1)?;
    for round in 0..20_000 {
        // Replacing one cell fills the log, but not the memtable.
        rig.table.replace("k", "f", "q", round)?;
        assert!(rig.db.stats().log_bytes < 3 * tiny().memtable_bytes as u64);
    }
    assert!(rig.db.stats().logged_bytes > 20 * tiny().memtable_bytes as u64);
    assert!(files(&rig.vfs, "log").len() <= 2);
    Ok(())
}

#[test]
fn tiny_commits_are_flushed_by_their_number_so_that_recovery_is_short() -> Result<()> {
    let rig = Rig::new(buffered().tuning(tiny()), plain())?;
    // These would not fill the log or the memtable.
    for round in 0..tiny().memtable_bytes as i64 / 100 {
        rig.table.replace("k", "f", "q", round)?;
    }
    assert!(rig.db.stats().log_bytes < tiny().memtable_bytes as u64);
    rig.db.wait_for_background()?;
    assert_eq!(rig.stats().files, 1);
    Ok(())
}

#[test]
fn an_old_scan_is_reported_and_dropping_it_frees_its_files() -> Result<()> {
    let rig = Rig::new(buffered(), [Family::new("f").max_versions(1)])?;
    fill(&rig.table, 0..1000)?;
    rig.db.flush()?;
    let pinned = rig.stats().file_bytes;
    let mut scan = rig.table.scan(Query::all());
    for _ in 0..10 {
        rig.vfs.advance(secs(1));
        fill(&rig.table, 0..1000)?;
        rig.db.compact()?;
    }
    assert!(scan.nth(500).unwrap()?.cells().all(|cell| cell.timestamp < at(1)));
    let stats = rig.db.stats();
    assert_eq!((stats.pinned_bytes, stats.oldest_reader_age), (pinned, Some(secs(10))));
    assert_eq!(files(&rig.vfs, "sst").len(), 2);

    drop(scan);
    let stats = rig.db.stats();
    assert_eq!((stats.pinned_bytes, stats.oldest_reader_age), (0, None));
    assert_eq!(files(&rig.vfs, "sst").len(), 1);
    Ok(())
}

/// A table whose every compaction and survey fails, and a sound one with 3,000 rows.
fn beside_a_damaged_table(ages: bool) -> Result<(Rig, Table)> {
    let family = if ages { Family::new("f").max_age(LIFE) } else { Family::new("f") };
    let mut rig = Rig::new(buffered(), [family])?;
    Death::Expiry.prepare(&rig.table, 10, |number| number == 0)?;
    rig.db.flush()?;
    let damaged = files(&rig.vfs, "sst").remove(0);
    fill(&rig.table, 0..10)?;
    fill(&rig.db.create_table("sound", plain())?, 100..3100)?;
    rig.db.close()?;
    rig.vfs.delete(damaged)?;
    rig.kill()?;
    let sound = rig.db.table("sound")?;
    Ok((rig, sound))
}

/// As [`Rig::idle`], but like the threads it goes on at the next tick after a failure.
fn idle_despite_damage(rig: &Rig, tick: Duration, ticks: usize) {
    let failures = (0..ticks).filter_map(|_| rig.idle(tick, 1).err()).collect::<Vec<_>>();
    assert!(!failures.is_empty() && failures.iter().all(|it| it.kind() == ErrorKind::Corrupt));
}

#[test]
fn a_damaged_table_holds_up_the_space_of_no_other() -> Result<()> {
    for ages in [false, true] {
        let (rig, sound) = beside_a_damaged_table(ages)?;
        let stored =
            || rig.vfs.bytes_stored() - rig.vfs.contents("/db/RESERVE").unwrap().len() as u64;
        let free_a_share = |numbers| {
            let before = stored();
            Death::DeleteRow.strike(&sound, numbers).unwrap();
            idle_despite_damage(&rig, secs(1), 60);
            assert!(stored() < before / 2, "{:?}", rig.db.stats());
        };
        rig.vfs.advance(secs(60));
        free_a_share(1000..3100);

        // From here on, the damaged table has a sweep that never ends.
        idle_despite_damage(&rig, Duration::from_hours(1), 24);
        free_a_share(200..1000);
        Death::DeleteRow.strike(&sound, 150..151)?;
        idle_despite_damage(&rig, Duration::from_hours(1), 24);
        assert_eq!(locate(&rig.vfs, &value(150)[40..56]), None);
        assert_eq!(numbers(&sound)?.len(), 99);
    }
    Ok(())
}

#[test]
fn the_deadline_holds_while_the_clock_stands_still() -> Result<()> {
    let rig = Rig::new(buffered(), plain())?;
    fill(&rig.table, 0..300)?;
    rig.db.compact()?;
    rig.vfs.set_time(at(-365 * 86_400));
    Death::DeleteRow.strike(&rig.table, 150..151)?;
    assert!(locate(&rig.vfs, &value(150)[40..56]).is_some());
    rig.idle(Duration::from_hours(24), 24)?;
    assert_eq!(locate(&rig.vfs, &value(150)[40..56]), None);
    Ok(())
}

#[test]
fn the_files_of_a_dropped_table_are_freed_by_the_compactor_and_not_by_the_caller() -> Result<()> {
    let rig = Rig::new(buffered(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.db.flush()?;
    rig.db.drop_table("t")?;
    assert_eq!(files(&rig.vfs, "sst").len(), 1);
    rig.db.step(Worker::Compactor)?;
    assert_eq!(files(&rig.vfs, "sst").len(), 0);
    Ok(())
}

#[test]
fn a_reader_that_outlives_the_close_leaves_the_directory_alone() -> Result<()> {
    let mut rig = Rig::new(buffered(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.db.flush()?;
    let snapshot = rig.db.snapshot()?;
    fill(&rig.table, 5..20)?;
    rig.db.compact()?;
    rig.db.close()?;
    // The directory may be another database's by now, with files of the same names.
    let calls = rig.vfs.calls();
    drop(snapshot);
    assert_eq!((rig.vfs.calls(), files(&rig.vfs, "sst").len()), (calls, 2));
    rig.kill()?;
    assert_eq!(files(&rig.vfs, "sst").len(), 1);
    Ok(())
}
