//! What the real and the simulated file system must agree on.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use widerow_base::{ErrorKind, Result};
use widerow_vfs::sim::{START, SimVfs};
use widerow_vfs::{ManualClock, MemoryVfs, OsVfs, Vfs, with_clock};

fn on_each(test: impl Fn(&dyn Vfs, &Path) -> Result<()>) -> Result<()> {
    let os = || Arc::new(OsVfs::default());
    let with_clock = with_clock(os(), ManualClock::new(START));
    let systems: [(Arc<dyn Vfs>, _); _] =
        [(os(), false), (with_clock, true), (Arc::new(SimVfs::new(0)), true)];
    for (vfs, is_bound) in systems {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("a/b");
        vfs.create_dir(&dir)?;
        test(&*if is_bound { vfs.bind_dir(&dir)? } else { vfs }, &dir)?;
    }
    Ok(())
}

#[test]
fn reads_return_what_was_written() -> Result<()> {
    on_each(|vfs, dir| {
        let path = dir.join("file");
        let file = vfs.create(&path)?;
        assert!(vfs.open(&path)?.map()?.is_empty());
        file.write_at(2, b"hell")?;
        file.sync()?;
        assert_eq!(vfs.read(&path)?, b"\0\0hell");
        for offset in [5, 100, u64::MAX] {
            let error = file.read_at(offset, &mut [0; 2]).unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Corrupt, Some(&*path)));
        }
        Ok(())
    })
}

#[test]
fn overwrites_are_read_back_within_the_mapping_and_beyond_it() -> Result<()> {
    on_each(|vfs, dir| {
        let path = dir.join("file");
        let mut file = vfs.create(&path)?;
        file.map_for_overwrites(6);
        file.write_at(0, b"........")?;
        file.overwrite(0, b"wide")?;
        file.overwrite(4, b"row")?;
        file.write_at(1, b"a")?;
        assert_eq!(vfs.read(&path)?, b"waderow.");
        Ok(())
    })
}

#[test]
fn names_are_listed_moved_and_removed() -> Result<()> {
    on_each(|vfs, dir| {
        for name in ["c", "a", "b"] {
            vfs.create(&dir.join(name))?.write_at(0, name.as_bytes())?;
        }
        vfs.create_dir(dir)?;
        vfs.create_dir(&dir.join("sub"))?;
        assert_eq!(vfs.list(dir)?, ["a", "b", "c", "sub"]);
        vfs.rename(&dir.join("a"), &dir.join("b"))?;
        vfs.remove(&dir.join("c"))?;
        vfs.sync_dir(dir)?;
        assert_eq!(vfs.list(dir)?, ["b", "sub"]);
        assert_eq!(vfs.read(&dir.join("b"))?, b"a");
        assert_eq!(vfs.create_dir(&dir.join("b")).unwrap_err().kind(), ErrorKind::Io);
        Ok(())
    })
}

#[test]
fn a_missing_file_is_named_in_the_error() -> Result<()> {
    on_each(|vfs, dir| {
        let path = &*dir.join("no/such");
        let errors = [
            vfs.open(path).err(),
            vfs.create(path).err(),
            vfs.remove(path).err(),
            vfs.rename(path, &dir.join("other")).err(),
            vfs.list(path).err(),
            vfs.sync_dir(path).err(),
            vfs.lock(path).err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert_eq!((error.kind(), error.path()), (ErrorKind::NotFound, Some(path)));
        }
        Ok(())
    })
}

#[test]
fn a_mapping_outlives_its_descriptor_and_its_name() -> Result<()> {
    on_each(|vfs, dir| {
        let path = dir.join("file");
        vfs.create(&path)?.write_at(0, &[7; 10_000])?;
        let mapping = vfs.open(&path)?.map()?;
        assert_eq!(vfs.create(&path)?.size()?, 0);
        vfs.remove(&path)?;
        assert_eq!(mapping, [7; 10_000][..]);
        Ok(())
    })
}

#[test]
fn a_file_opened_for_reading_cannot_be_written() -> Result<()> {
    let test = |vfs: &dyn Vfs, dir: &Path| {
        let path = dir.join("file");
        vfs.create(&path)?.write_at(0, b"hello")?;
        let file = vfs.open(&path)?;
        for error in [file.write_at(0, b"x"), file.overwrite(0, b"x")].map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.path()), (ErrorKind::Io, Some(&*path)));
        }
        assert_eq!(vfs.read(&path)?, b"hello");
        Ok(())
    };
    test(&MemoryVfs::default(), Path::new("/"))?;
    on_each(test)
}

#[test]
fn a_writable_file_cannot_be_mapped() -> Result<()> {
    let test = |vfs: &dyn Vfs, dir: &Path| {
        let path = dir.join("file");
        let file = vfs.create(&path)?;
        file.write_at(0, b"hello")?;
        let error = file.map().unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidInput, Some(&*path)));
        drop(file);
        assert_eq!(vfs.open(&path)?.map()?, b"hello"[..]);
        Ok(())
    };
    test(&MemoryVfs::default(), Path::new("/"))?;
    on_each(test)
}

#[test]
fn a_link_outlives_the_first_name_and_replaces_nothing() -> Result<()> {
    on_each(|vfs, dir| {
        let (first, second) = (dir.join("first"), dir.join("second"));
        vfs.create(&first)?.write_at(0, b"hello")?;
        vfs.link(&first, &second)?;
        assert_eq!(vfs.link(&first, &second).unwrap_err().kind(), ErrorKind::Io);
        vfs.remove(&first)?;
        assert_eq!(vfs.read(&second)?, b"hello");
        Ok(())
    })
}

#[test]
fn a_lock_is_exclusive_until_dropped() -> Result<()> {
    on_each(|vfs, dir| {
        let path = dir.join("LOCK");
        let lock = vfs.lock(&path)?;
        for _ in 0..2 {
            assert_eq!(vfs.lock(&path).unwrap_err().kind(), ErrorKind::Locked);
        }
        drop(lock);
        vfs.lock(&path).map(drop)
    })
}

#[test]
fn random_numbers_differ() -> Result<()> {
    on_each(|vfs, _| {
        assert_ne!(vfs.random(), vfs.random());
        Ok(())
    })
}

#[test]
fn a_settable_clock_is_shared_by_clones() {
    let (clock, hour) = (ManualClock::new(START), Duration::from_hours(1));
    let vfs = with_clock(Arc::new(OsVfs::default()), clock.clone());
    let before = vfs.uptime();
    clock.advance(hour);
    assert_eq!(vfs.now(), START.saturating_add(hour));
    clock.step_to(START);
    assert_eq!(vfs.now(), START);
    assert!(vfs.uptime() >= before + hour);
}
