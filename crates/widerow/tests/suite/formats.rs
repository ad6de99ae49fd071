//! The stored formats stay as they are. `tests/format-1` holds the files that a killed process left.

use std::fs;
use std::path::Path;

use widerow::vfs::sim::SimVfs;
use widerow::*;

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

/// Writes every kind of value, delete, rule and page, a wide row, a barrier and a token.
fn write_sample() -> Result<Rig> {
    let rule = Rule::MaxAge(secs(3600)).and(Rule::MaxVersions(2)).or(Rule::MaxVersions(9));
    let families = [Family::new("f").rule(rule), Family::new("g"), Family::new("h")];
    let tuning = Tuning { block_bytes: 256, ..Tuning::default() };
    let rig = Rig::new(stepped().tuning(tuning), Schema::new(families).metadata("name", "value"))?;
    let (db, table) = (&rig.db, &rig.table);
    let sums = Schema::new([Family::new("f").aggregate(Aggregate::Sum)]);
    let sums = db.create_table("sums", sums.granularity(Granularity::Millis))?;

    // Each round ends in another place: under zstd, under LZ4, and in the log.
    for (round, persist) in [Database::compact, Database::flush, Database::sync].iter().enumerate()
    {
        let number = round as i64 - 300;
        let values = Mutation::row(key(round))
            .set("f", "bytes", b"\0\xff")
            .set("f", "text", "é".repeat(80))
            .set("g", "integer", number)
            .set("g", "float", 0.25)
            .set("g", "false", false)
            .set("g", "true", true);
        let wide = (0..100).fold(Mutation::row("wide"), |row, n| {
            row.set_at("f", key(n), at(number - n as i64), "a value")
        });
        let deletes = Mutation::row("wide")
            .delete_column("f", key(round))
            .delete_versions("f", key(50), at(-349)..)
            .delete_family("h")
            .set("h", key(round), 1);
        let renewed = Mutation::row("renewed").delete_row().set("g", key(round), 1);
        table.apply_all(&[values, wide, deletes, renewed])?;
        table.apply(once(round))?;
        sums.apply(Mutation::row("k").accumulate("f", "q", at(0), 5))?;
        persist(db)?;
    }
    table.delete_rows(KeyRange::key(key(1)))?;
    table.alter([Alteration::SetRule("g".into(), Rule::MaxVersions(1))])?;
    Ok(rig)
}

fn once(round: usize) -> Mutation {
    Mutation::row("counter").increment("g", "q", 1).idempotency_token(key(round))
}

fn stored_sample() -> Result<SimVfs> {
    let vfs = SimVfs::new(1);
    drop(open(&vfs, stepped())?);
    for entry in fs::read_dir(STORED).unwrap().map(|entry| entry.unwrap()) {
        vfs.set_contents(Path::new(DIR).join(entry.file_name()), fs::read(entry.path()).unwrap());
    }
    Ok(vfs)
}

fn assert_same(stored: &Rig, fresh: &Rig) -> Result<()> {
    assert_eq!(stored.db.table_names(), ["sums", "t"]);
    for (name, count) in [("sums", 1), ("t", 5)] {
        let (stored, fresh) = (stored.db.table(name)?, fresh.db.table(name)?);
        assert_eq!(stored.schema()?, fresh.schema()?);
        let rows = fresh.scan(Query::all()).collect::<Result<Vec<_>>>()?;
        assert_eq!(rows.len(), count);
        assert_eq!(stored.scan(Query::all()).collect::<Result<Vec<_>>>()?, rows);
        for row in rows {
            assert_eq!(stored.get_row(row.key())?, Some(row));
        }
    }
    Ok(())
}

#[test]
fn the_stored_sample_reads_as_it_was_written() -> Result<()> {
    let fresh = write_sample()?;
    assert_same(&Rig::open(stored_sample()?, stepped().read_only(true))?, &fresh)?;
    let stored = Rig::open(stored_sample()?, stepped())?;
    assert_same(&stored, &fresh)?;
    for round in 0..3 {
        assert!(stored.table.apply(once(round))?.repeated);
    }
    Ok(())
}

#[test]
fn compact_converts_the_stored_sample_whenever_the_power_is_cut() -> Result<()> {
    let fresh = write_sample()?;
    for calls in 0.. {
        let vfs = stored_sample()?;
        vfs.reseed(calls);
        vfs.stop_after(calls);
        let finished = open(&vfs, stepped()).and_then(|db| db.compact()).is_ok();
        let stored = Rig::open(vfs.power_cut(), stepped())?;
        assert_same(&stored, &fresh)?;
        stored.db.compact()?;
        assert_same(&stored, &fresh)?;
        for path in files(&stored.vfs, "sst") {
            let bytes = stored.vfs.contents(&path)?;
            assert!(position(&bytes, b"\x02\0\0\0widerowT").is_some(), "{path:?} after {calls}");
        }
        if finished {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_record_has_the_bytes_of_the_documented_example() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let row = Mutation::row("k").delete_column("f", "q");
    rig.table.apply(row.set_at("f", "q", Timestamp::from_micros(1), 3))?;
    assert!(locate(&rig.vfs, b"\x01\0\x02k\x01\0\0\0\0\0\0\0\x6a\x01f\x01q\x06").is_some());
    Ok(())
}

#[test]
fn a_manifest_of_a_later_format_is_refused_and_left_alone() -> Result<()> {
    let (vfs, path) = (write_sample()?.vfs.kill(), Path::new(DIR).join("MANIFEST"));
    let mut later = b"widerowM\x03\0\0\0 and whatever follows".to_vec();
    later.extend(crc32fast::hash(&later).to_le_bytes());
    vfs.set_contents(&path, later.clone());
    let names = vfs.files();
    assert_eq!(kind(open(&vfs, stepped())), ErrorKind::UnsupportedFormat);
    assert_eq!((vfs.files(), vfs.contents(path)?), (names, later));
    Ok(())
}
