//! A directory that is moved, replaced or removed under an open database.

use std::fs;
use std::time::Duration;

use widerow::*;

use crate::support::*;

#[test]
fn a_database_follows_its_directory_and_leaves_its_successor_alone() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let [dir, old, saved] = ["d", "d.old", "saved"].map(|name| root.path().join(name));
    let db = Database::open(&dir)?;
    let table = db.create_table("t", plain())?;
    fill(&table, 0..10)?;
    db.backup(&saved)?;
    fill(&table, 10..20)?;

    fs::rename(&dir, &old).unwrap();
    Database::open_read_only(&saved)?.backup_without_links(&dir)?;
    fill(&table, 20..30)?;
    db.compact()?;
    db.close()?;

    for (dir, rows) in [(dir, 10), (old, 30)] {
        assert!(check(&dir)?.damage.is_empty());
        assert_eq!(numbers(&Database::open(&dir)?.table("t")?)?, Vec::from_iter(0..rows));
    }
    Ok(())
}

#[test]
fn no_write_is_acknowledged_once_the_files_are_gone() -> Result<()> {
    for durability in [Durability::Synced, Durability::Buffered] {
        for keeps_directory in [false, true] {
            let root = tempfile::tempdir().unwrap();
            let dir = root.path().join("d");
            let db = Database::open_with(&dir, Options::default().durability(durability))?;
            let table = db.create_table("t", plain())?;
            fill(&table, 0..10)?;

            dir.read_dir().unwrap().for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
            if !keeps_directory {
                fs::remove_dir(&dir).unwrap();
            }
            fill(&Database::open(&dir)?.create_table("t", plain())?, 100..101)?;
            std::thread::sleep(Duration::from_millis(1));

            assert_eq!(kind(fill(&table, 10..11)), ErrorKind::Corrupt);
            assert!(db.create_table("u", plain()).is_err() && db.close().is_err());
            assert_eq!(numbers(&Database::open(&dir)?.table("t")?)?, [100]);
        }
    }
    Ok(())
}
