//! Random tables come out of an export, or a copy, as they went in.

use std::io::Cursor;
use std::time::Duration;

use fastrand::Rng;
use widerow_client::*;
use widerow_transfer::{Copy, Format, Import, export};

fn database() -> (Database, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let embedded = widerow::Options::default().durability(widerow::Durability::Buffered);
    let mut options = Options::default();
    options.embedded = embedded;
    (Database::open_with(&dir, options).unwrap(), dir)
}

fn rule(random: &mut Rng, depth: u32) -> Rule {
    match random.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => Rule::MaxVersions(random.u32(1..4)),
        1 => Rule::MaxAge(Duration::from_micros(random.u64(1 << 52..1 << 53))),
        2 => Rule::KeepAll,
        3 => Rule::Union(vec![rule(random, depth - 1), rule(random, depth - 1)]),
        _ => Rule::Intersection(vec![rule(random, depth - 1), rule(random, depth - 1)]),
    }
}

fn text(random: &mut Rng) -> String {
    let pieces =
        ["a", "7", "\"", "\\", "\n", "\0", "\u{7f}", "\u{202E}", "é", "😀", "{\"end\":true}"];
    (0..random.usize(..4)).filter_map(|_| random.choice(pieces)).collect()
}

fn bytes(random: &mut Rng) -> Vec<u8> {
    if random.bool() {
        text(random).into()
    } else {
        (0..random.usize(..4)).map(|_| random.u8(..)).collect()
    }
}

fn value(random: &mut Rng) -> ValueBuf {
    let floats =
        [0.0, -0.0, 1.0, 1e300, f64::NAN, f64::NEG_INFINITY, f64::from_bits(random.u64(..1 << 62))];
    match random.u8(..5) {
        0 => ValueBuf::Bytes(bytes(random)),
        1 => ValueBuf::Text(text(random)),
        2 => ValueBuf::Int(random.choice([0, -1, i64::MIN, i64::MAX]).unwrap()),
        3 => ValueBuf::Float(random.choice(floats).unwrap()),
        _ => ValueBuf::Bool(random.bool()),
    }
}

fn random_table(random: &mut Rng, db: &Database, name: &str) -> Result<Table> {
    let mut families = ["f", "g", "h"].map(|name| Family::new(name).rule(rule(random, 2)));
    families[2].aggregate =
        random.choice([None, None, Some(Aggregate::Sum), Some(Aggregate::Min)]).unwrap();
    let granularity = random.choice([Granularity::Micros, Granularity::Millis]).unwrap();
    let schema = Schema::new(families.clone())
        .granularity(granularity)
        .metadata(text(random), bytes(random));
    let table = db.create_table(name, schema)?;
    for _ in 0..random.usize(..60) {
        let mut row = Mutation::row([b"k", &*bytes(random)].concat());
        let width = if random.u8(..) == 0 { 12_000 } else { random.u32(1..6) };
        for column in 0..width {
            let family = random.choice(&families).unwrap();
            let micros = random.choice([0, 1, 2_001, 1 << 50, i64::MAX]).unwrap();
            let time = granularity.floor(Timestamp::from_micros(micros));
            let qualifier = if width > 6 { column.to_be_bytes().into() } else { bytes(random) };
            row = match family.aggregate {
                Some(_) => row.accumulate(&family.name, qualifier, time, random.i64(-9..9)),
                None => row.set_at(&family.name, qualifier, time, value(random)),
            };
        }
        table.apply(row)?;
    }
    Ok(table)
}

/// Everything about a table, in a form in which a NaN equals itself and 0.0 is not -0.0.
fn contents(table: &Table) -> Result<String> {
    Ok(format!("{:?} {:?}", table.schema()?, table.scan(Query::all()).collect::<Result<Vec<_>>>()?))
}

#[test]
fn an_export_imports_as_the_identical_table() -> Result<()> {
    let ((source, _a), (dest, _b)) = (database(), database());
    for seed in 0..100 {
        let (name, mut file) = (seed.to_string(), Vec::new());
        let table = random_table(&mut Rng::with_seed(seed), &source, &name)?;
        export(&table, Format::JsonLines, &mut file).unwrap();
        // A second import changes nothing, even in a sum.
        for _ in 0..2 {
            Import::default().run(&dest, &name, Cursor::new(file.clone())).unwrap();
            assert_eq!(contents(&dest.table(&name)?)?, contents(&table)?, "seed {seed}");
        }
    }
    Ok(())
}

#[test]
fn a_copy_writes_only_what_is_missing_and_overwrites_only_when_asked() -> Result<()> {
    let ((source, _a), (dest, _b)) = (database(), database());
    let mut refusals = 0;
    for seed in 0..60 {
        let (name, random) = (seed.to_string(), &mut Rng::with_seed(seed));
        let table = random_table(random, &source, &name)?;
        let first = Copy::default().run(&table, &dest)?;
        let copy = dest.table(&name)?;
        assert_eq!((first.written_cells, contents(&copy)?), (first.cells, contents(&table)?));

        let lost = KeyRange::new("k7".."ka");
        let missing: usize =
            copy.scan(Query::ranges([lost.clone()])).map(|it| it.unwrap().cells().count()).sum();
        copy.delete_rows(lost)?;
        assert_eq!(Copy::default().run(&table, &dest)?.written_cells, missing as u64);

        copy.apply(Mutation::row("k").set("f", "", "foreign").dated_by_clock())?;
        let before = contents(&copy)?;
        if before != contents(&table)? {
            assert_eq!(
                Copy::default().run(&table, &dest).unwrap_err().kind(),
                ErrorKind::AlreadyExists
            );
            assert_eq!(contents(&copy)?, before);
            refusals += 1;
        }
        Copy { overwrite: true, ..Copy::default() }.run(&table, &dest)?;
        assert_eq!(contents(&copy)?, contents(&table)?, "seed {seed}");
    }
    assert!(refusals > 0);
    Ok(())
}

#[test]
fn versions_that_share_a_millisecond_are_never_merged() -> Result<()> {
    let ((source, _a), (dest, _b)) = (database(), database());
    let table = source.create_table("t", [Family::new("f")])?;
    let copy =
        dest.create_table("t", Schema::new([Family::new("f")]).granularity(Granularity::Millis))?;
    let micros = [9_500, 9_100, 8_700, 2_001];
    table.apply(micros.iter().fold(Mutation::row("k"), |row, at| {
        row.set_at("f", "q", Timestamp::from_micros(*at), at)
    }))?;
    let refusal = Copy::default().run(&table, &dest).unwrap_err().to_string();
    assert!(refusal.contains(r#"f:q of the row "k" at 9100 would be merged"#), "{refusal}");

    assert_eq!(
        Copy { spread_versions: true, ..Copy::default() }.run(&table, &dest)?.redated_cells,
        4
    );
    let row = copy.get_row("k")?.unwrap();
    let versions =
        row.cells().map(|cell| (cell.timestamp.as_millis(), cell.value.as_int().unwrap()));
    assert!(versions.eq([9, 8, 7, 2].into_iter().zip(micros)));
    Ok(())
}
