//! Files whose rows have the same few columns, and so are stored in packed blocks.

use std::fs;
use std::path::{Path, PathBuf};

use widerow::*;

use crate::support::*;

const ROWS: usize = 20_000;
const WORDS: [&str; 8] = ["the", "parcel", "left", "our", "northern", "depot", "late", "today"];

/// Columns that repeat, a unique number, free text, and a column that most rows lack.
fn order(number: usize) -> Mutation {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let note = Vec::from_iter((0..12).map(|_| WORDS[random.usize(..WORDS.len())])).join(" ");
    let row = Mutation::row(key(number))
        .set_at("f", "city", at(0), format!("city {}", random.u8(..40)))
        .set_at("f", "note", at(0), note)
        .set_at("f", "paid", at(0), random.bool())
        .set_at("f", "price", at(0), f64::from(random.u8(..)) / 4.0)
        .set_at("f", "reference", at(0), random.i64(..));
    if number.is_multiple_of(7) { row.set_at("f", "voucher", at(1), b"\0\xff") } else { row }
}

fn load(db: &Database) -> Result<Table> {
    let table = db.create_table("t", plain())?;
    table.apply_all(&Vec::from_iter((0..ROWS).map(order)))?;
    Ok(table)
}

/// Writes the orders to one file in `dir`, and returns its path.
fn write_file(dir: &Path) -> Result<PathBuf> {
    let db = Database::open_with(dir, stepped())?;
    load(&db)?;
    db.compact()?;
    db.close()?;
    let mut paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let file = paths.find(|path| path.extension() == Some("sst".as_ref())).unwrap();
    let mut packed_blocks = 0;
    dump(&file, |line| {
        packed_blocks += usize::from(line.to_string().starts_with("packed block"));
        Result::Ok(())
    })?;
    assert!(packed_blocks > ROWS / 32);
    Ok(file)
}

fn rows(table: &Table, query: Query) -> Result<Vec<Row>> {
    table.scan(query).collect()
}

#[test]
fn they_read_as_the_memtable_does_with_any_cache() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    write_file(dir.path())?;
    let in_memory = Rig::new(stepped(), plain())?;
    in_memory.db.drop_table("t")?;
    let expected = load(&in_memory.db)?;
    let filters = [
        Filter::PassAll,
        Filter::column("f", "reference"),
        Filter::column("f", "voucher"),
        Filter::ValueRegex("city 1.*".into()),
    ];
    let small = || stepped().memory_budget_bytes(1 << 20);
    for (round, options) in [stepped(), small(), small().memory_map(false)].into_iter().enumerate()
    {
        let table = Database::open_with(&dir, options)?.table("t")?;
        for number in (round..ROWS).step_by(1000) {
            let change = Mutation::row(key(number)).delete_column("f", "note");
            let change = change.set_at("f", "city", at(2), "elsewhere");
            table.apply(&change).and(expected.apply(&change))?;
        }
        for filter in &filters {
            for query in [Query::all(), Query::all().reverse()] {
                let query = query.filter(filter.clone());
                assert!(rows(&table, query.clone())? == rows(&expected, query)?, "{filter:?}");
            }
        }
        let keys = Vec::from_iter((0..ROWS + 10).step_by(3).map(key));
        assert!(table.get_rows(&keys)? == expected.get_rows(&keys)?);
        for key in &keys {
            assert_eq!(table.get_cell(key, "f", "note")?, expected.get_cell(key, "f", "note")?);
        }
    }
    Ok(())
}

#[test]
fn damage_to_one_loses_only_its_rows() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let [dir, saved] = ["db", "saved"].map(|name| root.path().join(name));
    let file = write_file(&dir)?;
    let whole = rows(&Database::open_read_only(&dir)?.table("t")?, Query::all())?;
    let mut bytes = fs::read(&file).unwrap();
    bytes[50_000] ^= 1;
    fs::write(&file, bytes).unwrap();

    assert_damage(rows(&Database::open_read_only(&dir)?.table("t")?, Query::all()), &file);
    let [Damage { loss: Loss::Rows { keys, .. }, .. }] = &check(&dir)?.damage[..] else {
        panic!("one range of rows should be lost");
    };
    salvage(&dir, &saved, StaleRows::Drop)?;
    let left = rows(&Database::open(&saved)?.table("t")?, Query::all())?;
    assert!((ROWS - 32..ROWS).contains(&left.len()));
    assert!(left == Vec::from_iter(whole.into_iter().filter(|row| !keys.contains(row.key()))));
    Ok(())
}

#[test]
fn a_salvage_finds_the_codebook_without_the_index_or_the_footer() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("db");
    let file = write_file(&dir)?;
    let whole = rows(&Database::open_read_only(&dir)?.table("t")?, Query::all())?;
    let intact = fs::read(&file).unwrap();
    for from_end in [1, 32] {
        let (mut bytes, saved) = (intact.clone(), root.path().join(from_end.to_string()));
        bytes[intact.len() - from_end] ^= 1;
        fs::write(&file, bytes).unwrap();
        assert_eq!(salvage(&dir, &saved, StaleRows::Drop)?.damage.len(), 1);
        assert!(rows(&Database::open(&saved)?.table("t")?, Query::all())? == whole);
    }
    Ok(())
}
