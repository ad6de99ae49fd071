//! Full disks, failing devices and slow ones, with the background threads running.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use widerow::vfs::sim::{Call, Fault};
use widerow::*;

use crate::support::*;

pub fn threaded() -> Result<Rig> {
    Rig::new(Options::default().tuning(tiny()), plain())
}

/// Stalls the flusher, and writes rows from 0 until they are held back. Gives how many got in.
pub fn write_until_stalled(rig: &Rig) -> usize {
    rig.vfs.block_syncs(".sst");
    let impatient = rig.table.with_timeout(Duration::from_millis(300));
    let mut written = 0;
    loop {
        match impatient.apply(numbered(written)) {
            Ok(_) => written += 1,
            Err(error) if error.kind() != ErrorKind::Busy => panic!("{error}"),
            Err(_) if rig.vfs.blocked_syncs() > 0 => return written,
            Err(_) => {}
        }
        assert!(written < 10_000, "nothing holds the writes back");
    }
}

/// As when the reserve for a full disk has been spent, and another program has taken its room.
fn without_reserve() -> Options {
    Options::default().tuning(Tuning { reserve_bytes: 0, ..Tuning::default() })
}

#[test]
fn writes_resume_after_the_disk_fills_in_a_commit_a_flush_or_a_compaction() -> Result<()> {
    let _watchdog = watchdog();
    let stages: [fn(&Rig) -> Result<()>; 3] = [
        |rig| rig.table.replace("large", "f", "q", noise(0, 8 << 20)),
        |rig| fill(&rig.table, 0..200).and_then(|()| rig.db.flush()),
        |rig| rig.db.compact(),
    ];
    for stage in stages {
        let mut rig = Rig::new(without_reserve(), plain())?;
        for first in 0..2 {
            fill(&rig.table, (first..200).step_by(2))?;
            rig.db.flush()?;
        }
        rig.vfs.set_capacity(Some(rig.vfs.bytes_stored() + 5000));
        assert_eq!(kind(stage(&rig)), ErrorKind::NoSpace);
        assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..200));
        eventually(|| files(&rig.vfs, "sst").len() == rig.stats().files);

        rig.vfs.set_capacity(None);
        fill(&rig.table, 200..210)?;
        rig.db.compact()?;
        rig.cut_power()?;
        assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..210));
    }
    Ok(())
}

#[test]
fn a_database_on_a_full_disk_opens_and_reads() -> Result<()> {
    let _watchdog = watchdog();
    let mut rig = Rig::new(without_reserve(), plain())?;
    fill(&rig.table, 0..100)?;
    rig.vfs.set_capacity(Some(rig.vfs.bytes_stored()));
    rig.kill()?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..100));
    assert_eq!(kind(rig.table.apply(numbered(100))), ErrorKind::NoSpace);
    rig.vfs.set_capacity(None);
    fill(&rig.table, [100])?;
    rig.cut_power()?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..101));
    Ok(())
}

#[test]
fn every_lasting_fault_reaches_every_writer_and_writes_resume_after_it() -> Result<()> {
    let _watchdog = watchdog();
    let faults = [
        (Fault::no_space().on(Call::Write), ErrorKind::NoSpace),
        (Fault::no_space().on(Call::Write).path_containing(".sst"), ErrorKind::NoSpace),
        (Fault::no_descriptors().on(Call::Create), ErrorKind::TooManyFiles),
        (Fault::io().on(Call::Write).path_containing(".log"), ErrorKind::Io),
        (Fault::io().on(Call::Rename), ErrorKind::Io),
        (Fault::io().on(Call::SyncDir), ErrorKind::Io),
        (Fault::lost_pages().path_containing(".log"), ErrorKind::Io),
        (Fault::lost_pages().path_containing(".sst"), ErrorKind::Io),
        (Fault::lost_pages().path_containing("MANIFEST"), ErrorKind::Io),
        (Fault::panic().on(Call::Create).path_containing(".sst"), ErrorKind::Io),
    ];
    for (fault, expected) in faults {
        println!("{fault:?}");
        let mut rig = threaded()?;
        fill(&rig.table, 0..100)?;
        rig.vfs.inject(fault);
        let next = AtomicUsize::new(100);
        let ends = in_parallel(4, |_| {
            loop {
                let number = next.fetch_add(1, Relaxed);
                assert!(number < 10_000, "the fault never showed");
                if let Err(error) = rig.table.apply(numbered(number)) {
                    assert!(
                        [expected, ErrorKind::OutcomeUnknown].contains(&error.kind()),
                        "{error:?}"
                    );
                    return Ok((number, error.kind().remedy()));
                }
            }
        })?;
        let end = next.into_inner();
        let failed = |number: &usize| ends.iter().any(|end| end.0 == *number);
        let check = |table: &Table, end: usize| {
            let mut found = numbers(table).unwrap();
            found.retain(|number| !ends.contains(&(*number, Remedy::Verify)));
            assert_eq!(found, Vec::from_iter((0..end).filter(|number| !failed(number))));
        };
        check(&rig.table, end);

        rig.vfs.clear_faults();
        // An attempt that began before the cure may still fail.
        eventually(|| rig.db.flush().is_ok() && rig.table.apply(numbered(end)).is_ok());
        fill(&rig.table, end..end + 500)?;
        eventually(|| rig.db.stats().background_error.is_none());
        rig.cut_power()?;
        check(&rig.table, end + 500);
    }
    Ok(())
}

#[test]
fn passing_faults_at_random_places_lose_no_acknowledged_increment() -> Result<()> {
    let _watchdog = watchdog();
    let mut rig = threaded()?;
    let (acknowledged, unknown, is_done) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    in_parallel(4, |thread| {
        if thread == 0 {
            let mut rng = fastrand::Rng::with_seed(1);
            for hits in 0..200 {
                let fault =
                    rng.choice([Fault::io(), Fault::no_space(), Fault::lost_pages()]).unwrap();
                let path = rng.choice(["", ".sst", "MANIFEST"]).unwrap();
                rig.vfs.inject(fault.path_containing(path).nth(rng.u64(1..4)));
                eventually(|| rig.vfs.faults_hit() > hits);
            }
            is_done.store(true, Relaxed);
        }
        while !is_done.load(Relaxed) {
            let count = Mutation::row("k").increment("f", "q", 1).replace("f", "pad", value(0));
            match rig.table.apply(count).map_err(|error| error.kind().remedy()) {
                Ok(_) => drop(acknowledged.fetch_add(1, Relaxed)),
                Err(Remedy::Verify) => drop(unknown.fetch_add(1, Relaxed)),
                Err(remedy) => assert_eq!(remedy, Remedy::Retry),
            }
        }
        Ok(())
    })?;
    rig.cut_power()?;
    let (least, found) = (acknowledged.into_inner(), versions(&rig.table)?);
    assert!((least..=least + unknown.into_inner()).contains(&found.len()));
    assert!(found.iter().rev().copied().eq(1..=found.len() as i64));
    Ok(())
}

#[test]
fn back_pressure_shows_in_the_statistics_and_a_deadline_changes_nothing() -> Result<()> {
    let _watchdog = watchdog();
    let rig = threaded()?;
    let written = write_until_stalled(&rig);
    let stats = rig.db.stats();
    assert!(stats.delayed_writes > 0 && stats.write_delay > Duration::ZERO, "{stats:?}");
    assert!(stats.memtable_bytes < 3 * tiny().memtable_bytes as u64);
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..written));

    rig.vfs.unblock_syncs();
    fill(&rig.table, written..written + 100)?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..written + 100));
    Ok(())
}

#[test]
fn writes_go_on_after_a_kill_with_memtables_waiting_to_be_flushed() -> Result<()> {
    let _watchdog = watchdog();
    let mut rig = threaded()?;
    let written = write_until_stalled(&rig);
    assert_eq!(files(&rig.vfs, "log").len(), 2);
    rig.kill()?;
    fill(&rig.table, written..written + 2000)?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..written + 2000));
    Ok(())
}

#[test]
fn no_reader_sees_a_commit_before_its_sync() -> Result<()> {
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default(), plain())?;
    fill(&rig.table, [0])?;
    rig.vfs.block_syncs(".log");
    let seen = in_parallel(2, |thread| {
        if thread == 0 {
            return fill(&rig.table, [1]).and_then(|()| numbers(&rig.table));
        }
        eventually(|| locate(&rig.vfs, &value(1)).is_some() && rig.vfs.blocked_syncs() > 0);
        let seen = numbers(&rig.table);
        rig.vfs.unblock_syncs();
        seen
    })?;
    assert_eq!(seen, [&[0, 1][..], &[0]]);
    Ok(())
}

#[test]
fn a_panic_in_a_compaction_loses_none_of_its_input() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    for first in 0..2 {
        fill(&rig.table, (first..200).step_by(2))?;
        rig.db.flush()?;
    }
    rig.vfs.inject(Fault::panic().on(Call::Write).path_containing(".sst").nth(1));
    assert!(catch_unwind(AssertUnwindSafe(|| rig.db.compact())).is_err());
    rig.db.run_background_work()?;
    assert_eq!((rig.stats().runs, files(&rig.vfs, "sst").len()), (1, 1));
    rig.cut_power()?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..200));
    Ok(())
}

#[test]
fn a_failure_of_the_timer_shows_in_the_statistics() -> Result<()> {
    let rig = Rig::new(Options::default().durability(Durability::Buffered), plain())?;
    // The timer records the clock after reads that it could affect.
    let brief = rig.db.create_table("brief", [Family::new("f").max_age(secs(10))])?;
    fill(&brief, [0])?;
    rig.vfs.inject(Fault::io().on(Call::Write));
    eventually(|| brief.get_row(key(0)).is_ok() && rig.db.stats().background_error.is_some());
    rig.vfs.clear_faults();
    eventually(|| rig.db.stats().background_error.is_none());
    Ok(())
}

#[test]
#[ignore = "needs WIDEROW_SMALL_VOLUME: a directory on a volume of 16 to 64 MiB, which it fills"]
fn a_real_volume_that_fills_gives_errors_and_writes_resume() -> Result<()> {
    let _watchdog = watchdog();
    let volume = std::env::var_os("WIDEROW_SMALL_VOLUME").expect("no volume is named");
    let buffered = Options::default().durability(Durability::Buffered);
    let by_flushes = buffered.clone().memory_budget_bytes(2 << 20);
    for options in [Options::default(), buffered, by_flushes] {
        let dir = tempfile::tempdir_in(&volume).unwrap();
        let ballast = tempfile::NamedTempFile::new_in(&volume).unwrap();
        let filling = std::io::copy(&mut std::io::repeat(1).take(65 << 20), &mut &ballast);
        assert!(filling.is_err(), "the volume is too large");
        ballast.as_file().set_len(ballast.as_file().metadata().unwrap().len() * 7 / 8).unwrap();

        let table = Database::open_with(&dir, options.clone())?.create_table("t", plain())?;
        let refused = |number| Some((number, table.apply(numbered(number)).err()?));
        let (written, error) = (0..).find_map(refused).unwrap();
        println!("after {written} rows: {error}");
        assert_eq!(error.kind(), ErrorKind::NoSpace);
        assert_eq!(numbers(&table)?, Vec::from_iter(0..written));
        drop(table);

        let db = Database::open_with(&dir, options)?;
        let table = db.table("t")?;
        assert_eq!(numbers(&table)?, Vec::from_iter(0..written));
        drop(ballast);
        fill(&table, written..written + 1000)?;
        db.compact()?;
        assert_eq!(numbers(&table)?, Vec::from_iter(0..written + 1000));
    }
    Ok(())
}
