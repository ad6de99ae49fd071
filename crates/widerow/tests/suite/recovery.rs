//! Crashes, failed syncs and damage, on the simulated disk.

use widerow::vfs::sim::{Call, Fault, SimVfs};
use widerow::*;

use crate::support::*;

/// Runs `work` on copies of a machine, stopping it at its first file call, then at its second, and
/// so on until it finishes. Gives the stopped machines.
fn stopped_at_every_call(
    machine: &SimVfs,
    work: impl Fn(&SimVfs, u64) -> Result<()>,
) -> Vec<SimVfs> {
    let mut stopped = Vec::new();
    for call in 1.. {
        let vfs = machine.fork();
        vfs.reseed(call);
        let result = work(&vfs, call);
        if !vfs.is_stopped() {
            result.unwrap();
            break;
        }
        stopped.push(vfs);
    }
    assert!(stopped.len() > 10);
    stopped
}

#[test]
fn damage_in_the_middle_of_the_log_is_no_torn_tail() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..100)?;
    let vfs = rig.vfs.kill();
    let (log, offset) = locate(&vfs, &value(50)).unwrap();
    vfs.flip_bit(&log, offset, 0)?;
    assert_damage(open(&vfs, stepped()), &log);
    // The failed open destroyed nothing.
    vfs.flip_bit(&log, offset, 0)?;
    assert_eq!(numbers(&Rig::open(vfs, stepped())?.table)?, Vec::from_iter(0..100));
    Ok(())
}

#[test]
fn damage_to_the_last_record_of_an_idle_log_is_no_torn_tail() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.idle(secs(2), 2)?;
    let vfs = rig.vfs.kill();
    let (log, offset) = locate(&vfs, &value(9)).unwrap();
    vfs.flip_bit(&log, offset, 0)?;
    assert_damage(open(&vfs, stepped()), &log);
    Ok(())
}

#[test]
fn an_older_log_that_is_cut_short_or_missing_is_damage() -> Result<()> {
    let rig = Rig::new(stepped().tuning(tiny()), plain())?;
    let mut rows = 0..;
    while files(&rig.vfs, "log").len() < 2 {
        fill(&rig.table, rows.next())?;
        rig.db.step(Worker::Flusher)?;
    }
    fill(&rig.table, rows.take(5))?;
    let (log, offset) = locate(&rig.vfs, &value(20)).unwrap();
    let (cut, emptied, deleted) = (rig.vfs.fork(), rig.vfs.fork(), rig.vfs.fork());
    cut.truncate(&log, offset)?;
    emptied.truncate(&log, 0)?;
    deleted.delete(&log)?;
    for vfs in [cut, emptied, deleted] {
        assert_damage(open(&vfs, stepped()), &log);
    }
    Ok(())
}

#[test]
fn a_failed_read_during_replay_fails_the_open_and_loses_nothing() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..100)?;
    let vfs = rig.vfs.kill();
    vfs.inject(Fault::io().on(Call::Read).path_containing(".log").nth(1));
    let error = open(&vfs, stepped()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Io, Some(&*files(&vfs, "log")[0])));
    assert_eq!(numbers(&Rig::open(vfs, stepped())?.table)?, Vec::from_iter(0..100));
    Ok(())
}

#[test]
fn recovery_from_a_torn_log_can_be_interrupted_anywhere() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..20)?;
    fill(&rig.table.with_durability(Durability::Buffered), 20..60)?;
    let is_torn = |vfs: &SimVfs| open(&vfs.fork(), stepped()).unwrap().torn_tail().is_some();
    let torn = (0..100).map(|_| rig.vfs.power_cut()).find(is_torn).unwrap();
    let survivors = numbers(&Rig::open(torn.fork(), stepped())?.table)?;
    assert!(survivors.len() >= 20);

    let recover = |vfs: &SimVfs, call| {
        vfs.stop_after(call);
        open(vfs, stepped()).map(drop)
    };
    for vfs in stopped_at_every_call(&torn, recover) {
        for next in [vfs.power_cut(), vfs.kill()] {
            assert_eq!(numbers(&Rig::open(next, stepped())?.table)?, survivors);
        }
    }
    Ok(())
}

#[test]
fn a_power_cut_anywhere_in_a_flush_or_a_compaction_loses_nothing() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, (0..40).step_by(2))?;
    rig.reopen()?;
    let flush_and_compact = |vfs: &SimVfs, call| {
        let rig = Rig::open(vfs.clone(), stepped())?;
        fill(&rig.table, (1..40).step_by(2))?;
        vfs.stop_after(call);
        rig.db.compact()
    };
    for vfs in stopped_at_every_call(&rig.vfs, flush_and_compact) {
        for _ in 0..4 {
            let rig = Rig::open(vfs.power_cut(), stepped())?;
            assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..40));
        }
    }
    Ok(())
}

#[test]
fn increments_count_once_wherever_a_flush_is_cut_short() -> Result<()> {
    let count_and_flush = |vfs: &SimVfs, call| {
        let rig = Rig::open(vfs.clone(), stepped())?;
        (0..1000).try_for_each(|_| rig.table.increment("k", "f", "q", 1).map(drop))?;
        vfs.stop_after(call);
        rig.db.flush()
    };
    let empty = Rig::new(stepped(), plain())?;
    for vfs in stopped_at_every_call(&empty.vfs, count_and_flush) {
        let mut rig = Rig::open(vfs.kill(), stepped())?;
        for _ in 0..3 {
            assert_eq!(versions(&rig.table)?, Vec::from_iter((1..=1000).rev()));
            rig.cut_power()?;
        }
    }
    Ok(())
}

#[test]
fn nothing_is_acknowledged_through_a_log_whose_sync_has_failed() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..10)?;
    let failed_log = files(&rig.vfs, "log").remove(0);
    rig.vfs.inject(Fault::lost_pages().path_containing(".log").nth(1));
    assert_eq!(kind(rig.table.apply(numbered(10))), ErrorKind::OutcomeUnknown);
    fill(&rig.table, 11..20)?;
    assert_ne!(locate(&rig.vfs, &value(11)).unwrap().0, failed_log);

    let seen = numbers(&rig.table)?;
    assert!((0..10).chain(11..20).all(|number| seen.contains(&number)));
    rig.cut_power()?;
    assert_eq!(numbers(&rig.table)?, seen);
    Ok(())
}

#[test]
fn recovery_rewrites_what_it_replays_from_pages_that_never_reached_the_disk() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.vfs.inject(Fault::lost_pages().path_containing(".log").nth(1));
    assert_eq!(kind(rig.table.apply(numbered(10))), ErrorKind::OutcomeUnknown);
    rig.kill()?;
    fill(&rig.table, 11..20)?;
    let seen = numbers(&rig.table)?;
    assert!(seen.len() >= 19);
    rig.cut_power()?;
    assert_eq!(numbers(&rig.table)?, seen);
    Ok(())
}

#[test]
fn half_written_records_hide_nothing_that_follows() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.vfs.inject(Fault::no_space().on(Call::Write));
    assert_eq!(kind(rig.table.apply(numbered(99))), ErrorKind::NoSpace);
    rig.vfs.clear_faults();
    fill(&rig.table, 10..20)?;

    rig.vfs.inject(Fault::no_space().on(Call::Write).path_containing("MANIFEST"));
    assert_eq!(kind(rig.db.create_table("refused", plain())), ErrorKind::NoSpace);
    rig.vfs.clear_faults();
    rig.db.create_table("accepted", plain())?;
    fill(&rig.table, 20..30)?;

    rig.cut_power()?;
    assert_eq!(rig.db.table_names(), ["accepted", "t"]);
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..30));
    Ok(())
}

#[test]
fn a_manifest_in_doubt_keeps_both_the_inputs_and_the_outputs_of_a_compaction() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    for first in 0..2 {
        fill(&rig.table, (first..40).step_by(2))?;
        rig.db.flush()?;
    }
    // The first sync is for the new file's name, and the second for the manifest's.
    rig.vfs.inject(Fault::io().on(Call::SyncDir).nth(2));
    assert_eq!(kind(rig.db.compact()), ErrorKind::Io);
    assert_eq!(files(&rig.vfs, "sst").len(), 3);

    let doubtful = rig.vfs.fork();
    for vfs in (0..10).map(|_| doubtful.power_cut()).chain([doubtful.kill()]) {
        assert_eq!(numbers(&Rig::open(vfs, stepped())?.table)?, Vec::from_iter(0..40));
    }
    rig.db.compact()?;
    assert_eq!(files(&rig.vfs, "sst").len(), 1);
    Ok(())
}

#[test]
fn a_sync_that_succeeds_settles_a_drop_of_unknown_outcome() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..10)?;
    rig.vfs.inject(Fault::io().on(Call::SyncDir));
    assert_eq!(kind(rig.db.drop_table("t")), ErrorKind::OutcomeUnknown);
    assert_eq!(kind(rig.db.sync()), ErrorKind::Io);

    rig.vfs.clear_faults();
    rig.db.sync()?;
    assert_eq!(rig.db.table_names(), ["t"]);
    for _ in 0..10 {
        assert_eq!(numbers(&Rig::open(rig.vfs.power_cut(), stepped())?.table)?.len(), 10);
    }
    Ok(())
}

#[test]
fn buffered_commits_survive_a_kill_and_a_prefix_survives_a_power_cut() -> Result<()> {
    let rig = Rig::new(stepped().durability(Durability::Buffered), plain())?;
    fill(&rig.table, 0..10)?;
    rig.db.sync()?;
    fill(&rig.table, 10..30)?;
    assert_eq!(numbers(&Rig::open(rig.vfs.kill(), stepped())?.table)?, Vec::from_iter(0..30));
    let mut fewest = usize::MAX;
    for _ in 0..20 {
        let left = numbers(&Rig::open(rig.vfs.power_cut(), stepped())?.table)?;
        assert_eq!(left, Vec::from_iter(0..left.len()));
        fewest = fewest.min(left.len());
    }
    assert!((10..30).contains(&fewest));
    Ok(())
}

#[test]
fn a_scan_that_meets_a_bad_block_ends_with_an_error() -> Result<()> {
    let rig = Rig::new(stepped().durability(Durability::Buffered), plain())?;
    fill(&rig.table, 0..20_000)?;
    rig.db.close()?;
    let (file, offset) = locate(&rig.vfs, &value(10_000)[..16]).unwrap();
    rig.vfs.flip_bit(&file, offset, 3)?;
    for (memory_map, query) in [(true, Query::all()), (false, Query::all().reverse())] {
        let rig = Rig::open(rig.vfs.fork(), stepped().memory_map(memory_map))?;
        let mut items = Vec::from_iter(rig.table.scan(query));
        assert_damage(items.pop().unwrap(), &file);
        assert!(items.len() > 9_000 && items.iter().all(Result::is_ok));
    }
    Ok(())
}

#[test]
fn a_real_file_shortened_while_closed_gives_an_error_and_no_signal() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::default().durability(Durability::Buffered);
    fill(&Database::open_with(&dir, options)?.create_table("t", plain())?, 0..2000)?;
    let mut paths = dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.extension().is_some_and(|found| found == "sst")).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(10_000).unwrap();
    for memory_map in [true, false] {
        let db = Database::open_with(&dir, Options::default().memory_map(memory_map));
        assert_damage(db.and_then(|db| db.table("t")?.get_row(key(1999))), &path);
    }
    Ok(())
}
