//! The simulated disk must produce every outcome that it promises, and no other.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread;
use std::time::Duration;

use widerow_base::{ErrorKind, Result};
use widerow_vfs::sim::{Call, Fault, START, SimVfs};
use widerow_vfs::{File, Vfs};

fn durable_file(vfs: &SimVfs, path: &str, contents: &[u8]) -> Result<Box<dyn File>> {
    let file = vfs.create(Path::new(path))?;
    file.write_at(0, contents)?;
    file.sync()?;
    vfs.sync_dir(Path::new("/"))?;
    Ok(file)
}

/// All that `observe` sees over many power cuts.
fn outcomes<T: Ord>(vfs: &SimVfs, observe: impl Fn(SimVfs) -> T) -> Vec<T> {
    let outcomes: BTreeSet<T> = (0..1_000).map(|_| observe(vfs.power_cut())).collect();
    outcomes.into_iter().collect()
}

/// The byte that fills each sector of `/f`.
fn sectors(vfs: SimVfs) -> Vec<u8> {
    let contents = vfs.contents("/f").unwrap();
    assert!(contents.chunks(512).all(|sector| sector == [sector[0]; 512]));
    contents.into_iter().step_by(512).collect()
}

#[test]
fn each_sector_may_hold_any_state_since_the_last_sync() -> Result<()> {
    let vfs = SimVfs::new(1);
    let file = durable_file(&vfs, "/f", &[1; 1024])?;
    file.write_at(0, &[2; 1024])?;
    file.write_at(0, &[3; 512])?;
    assert_eq!(outcomes(&vfs, sectors), [[1, 1], [1, 2], [2, 1], [2, 2], [3, 1], [3, 2]]);
    Ok(())
}

#[test]
fn a_size_may_land_without_its_data() -> Result<()> {
    let vfs = SimVfs::new(2);
    durable_file(&vfs, "/f", &[1; 512])?.write_at(512, &[2; 512])?;
    assert_eq!(outcomes(&vfs, sectors), [vec![1], vec![1, 0], vec![1, 2]]);
    Ok(())
}

#[test]
fn directory_changes_land_one_by_one_and_renames_whole() -> Result<()> {
    let vfs = SimVfs::new(3);
    durable_file(&vfs, "/a", b"")?;
    durable_file(&vfs, "/x", b"")?;
    vfs.rename(Path::new("/a"), Path::new("/b"))?;
    vfs.remove(Path::new("/x"))?;
    vfs.create(Path::new("/y"))?;
    let synced = vfs.fork();
    synced.sync_dir(Path::new("/"))?;
    let names = |vfs: SimVfs| vfs.list(Path::new("/")).unwrap().concat();
    assert_eq!(outcomes(&vfs, names), ["a", "ax", "axy", "ay", "b", "bx", "bxy", "by"]);
    assert_eq!(outcomes(&synced, names), ["by"]);
    Ok(())
}

#[test]
fn a_kill_keeps_the_cache_unsynced_and_frees_the_locks() -> Result<()> {
    let vfs = SimVfs::new(4);
    let _lock = vfs.lock(Path::new("/LOCK"))?;
    let file = durable_file(&vfs, "/f", &[1; 512])?;
    file.write_at(0, &[2; 512])?;
    let next = vfs.kill();
    assert!(file.write_at(0, &[3; 512]).is_err() && vfs.remove(Path::new("/f")).is_err());
    assert_eq!((sectors(vfs), sectors(next.clone())), (vec![2], vec![2]));
    assert_eq!(next.open_descriptors(), 0);
    next.lock(Path::new("/LOCK"))?;
    assert_eq!(outcomes(&next, sectors), [[1], [2]]);
    Ok(())
}

#[test]
fn lost_pages_reach_the_disk_only_if_rewritten() -> Result<()> {
    let vfs = SimVfs::new(5);
    let file = durable_file(&vfs, "/f", &[1; 1024])?;
    file.write_at(0, &[2; 1024])?;
    vfs.inject(Fault::lost_pages().nth(1));
    assert_eq!(file.sync().unwrap_err().kind(), ErrorKind::Io);
    file.write_at(600, &[2])?;
    file.sync()?;
    assert_eq!(sectors(vfs.clone()), [2, 2]);
    assert_eq!(outcomes(&vfs, sectors), [[1, 2]]);
    Ok(())
}

#[test]
fn a_stop_fails_that_call_and_all_later_ones() -> Result<()> {
    let vfs = SimVfs::new(6);
    let file = vfs.create(Path::new("/f"))?;
    vfs.stop_after(2);
    file.write_at(0, &[1; 10])?;
    assert!(file.write_at(10, &[2; 10]).is_err() && vfs.is_stopped());
    assert!(file.write_at(20, &[3; 10]).is_err());
    assert!((10..20).contains(&vfs.contents("/f")?.len()));
    assert_eq!(vfs.calls(), 4);
    Ok(())
}

#[test]
fn a_fault_hits_only_what_it_names() -> Result<()> {
    let vfs = SimVfs::new(7);
    let (log, table) = (durable_file(&vfs, "/1.log", b"")?, durable_file(&vfs, "/2.sst", b"")?);
    vfs.inject(Fault::no_space().on(Call::Write).path_containing(".log"));
    vfs.inject(Fault::io().on(Call::Size).nth(2));
    assert_eq!(log.write_at(0, b"abc").unwrap_err().kind(), ErrorKind::NoSpace);
    table.write_at(0, b"abc")?;
    assert!(log.size()? < 3 && log.size().is_err() && log.size().is_ok());
    assert_eq!(vfs.faults_hit(), 2);
    vfs.inject(Fault::no_descriptors().on(Call::Open));
    assert_eq!(vfs.read(log.path()).unwrap_err().kind(), ErrorKind::TooManyFiles);
    vfs.clear_faults();
    log.write_at(0, b"abc")
}

#[test]
fn space_runs_out_and_returns_when_a_removed_file_is_closed() -> Result<()> {
    let (vfs, path) = (SimVfs::new(8), Path::new("/f"));
    vfs.set_capacity(Some(100));
    let file = vfs.create(path)?;
    assert_eq!(file.write_at(0, &[1; 150]).unwrap_err().kind(), ErrorKind::NoSpace);
    file.write_at(0, &[2; 100])?;
    vfs.remove(path)?;
    assert_eq!(vfs.bytes_stored(), 100);
    drop(file);
    assert_eq!((vfs.bytes_stored(), vfs.open_descriptors()), (0, 0));
    Ok(())
}

#[test]
fn a_blocked_sync_covers_only_what_came_before_it() -> Result<()> {
    let vfs = SimVfs::new(9);
    let file = durable_file(&vfs, "/f", &[1; 512])?;
    file.write_at(0, &[2; 512])?;
    vfs.block_syncs("");
    thread::scope(|scope| {
        let sync = scope.spawn(|| file.sync());
        vfs.wait_for_blocked_sync();
        file.write_at(0, &[3; 512])?;
        vfs.unblock_syncs();
        sync.join().unwrap()
    })?;
    assert_eq!(outcomes(&vfs, sectors), [[2], [3]]);
    Ok(())
}

#[test]
fn tampering_is_durable_and_reads_are_counted() -> Result<()> {
    let vfs = SimVfs::new(10);
    durable_file(&vfs, "/f", &[0; 4])?;
    durable_file(&vfs, "/g", b"")?;
    vfs.flip_bit("/f", 1, 3)?;
    vfs.truncate("/f", 2)?;
    vfs.delete("/g")?;
    let vfs = vfs.power_cut();
    assert_eq!(vfs.files(), [Path::new("/f")]);
    assert_eq!(vfs.read(Path::new("/f"))?, [0, 8]);
    vfs.open(Path::new("/f"))?.map()?;
    assert_eq!((vfs.bytes_read("/f"), vfs.bytes_read("/g")), (4, 0));
    Ok(())
}

#[test]
fn clocks_and_random_numbers_are_repeatable() {
    let (vfs, minute) = (SimVfs::new(11), Duration::from_mins(1));
    assert_eq!(vfs.random(), SimVfs::new(11).random());
    vfs.advance(minute);
    assert_eq!(vfs.now(), START.saturating_add(minute));
    vfs.set_time(START);
    let vfs = vfs.power_cut();
    assert_eq!((vfs.now(), vfs.uptime()), (START, minute));
}
