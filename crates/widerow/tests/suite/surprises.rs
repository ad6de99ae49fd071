//! Calls that must do what they read as, or be refused.

use std::error::Error as _;

use widerow::*;

use crate::support::*;

#[test]
fn a_condition_or_an_untaken_branch_may_not_name_a_missing_family() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let row = || Mutation::row("k");
    let nested = Condition::Any(vec![!Condition::row_exists(), Condition::equals("ff", "q", 1)]);
    for mutation in [
        row().require(!Condition::column_exists("ff", "owner")).set("f", "q", 1),
        row().when(nested).set("f", "q", 1),
        row().when(Condition::row_exists()).set("ff", "q", 1).otherwise().set("f", "q", 1),
    ] {
        assert_eq!(kind(rig.table.apply(mutation)), ErrorKind::NotFound);
    }
    assert_eq!(rig.table.get_row("k")?, None);
    Ok(())
}

#[test]
fn a_chain_of_calls_that_hides_a_second_choice_is_refused() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let (row, yes, no) =
        (|| Mutation::row("k"), || !Condition::row_exists(), Condition::row_exists);
    for mutation in [
        row().when(yes()).set("f", "x", 1).otherwise().when(no()).set("f", "y", 1),
        row().when(yes()).set("f", "x", 1).when(no()).set("f", "y", 1),
        row().set("f", "x", 1).when(no()).set("f", "y", 1),
        row().require(yes()).when(no()).set("f", "x", 1),
        row().when(no()).require(yes()).set("f", "x", 1),
        row().require(yes()).set("f", "x", 1).otherwise().set("f", "y", 1),
        row().when(no()).otherwise().set("f", "x", 1).otherwise().set("f", "y", 1),
    ] {
        assert_eq!(kind(rig.table.apply(&mutation)), ErrorKind::InvalidInput, "{mutation:?}");
    }
    assert!(!rig.table.apply(row().when(yes()).when(no()).set("f", "x", 1))?.matched);
    assert!(rig.table.apply(row().set("f", "x", 1).when(yes()).otherwise().delete_row())?.matched);
    Ok(())
}

#[test]
fn counting_and_skipping_rows_cannot_swallow_an_error() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    fill(&rig.table, 0..3)?;
    let bad = || rig.table.scan(Query::all().filter(Filter::KeyRegex(b"(".into())));
    assert_eq!(kind(bad().count()), ErrorKind::InvalidInput);
    assert_eq!(kind(bad().skip(2).collect::<Result<Vec<_>>>()), ErrorKind::InvalidInput);
    assert_eq!(rig.table.scan(Query::all()).nth(2).unwrap()?.key(), key(2).as_bytes());
    Ok(())
}

#[test]
fn only_untyped_bytes_are_read_as_an_integer() {
    assert_eq!([Value::Float(1.5), Value::Text("12345678")].map(Value::to_int), [None; 2]);
    assert_eq!(Value::Bytes(&7_i64.to_be_bytes()).to_int(), Some(7));
}

#[test]
fn first_cells_after_a_bookmark_are_the_next_page() -> Result<()> {
    four_ways(plain(), |rig| {
        let wide = (0..50).fold(Mutation::row("k"), |row, n| row.set("f", key(n), n as i64));
        rig.table.apply(wide)?;
        rig.stir()?;
        for filter in [Filter::PassAll, Filter::QualifierRegex(b"row.*".into())] {
            let mut query = Query::key("k").filter(filter).filter(Filter::FirstCells(20));
            for page in [0..20, 20..40, 40..50] {
                let row = rig.table.scan(query.clone()).next().transpose()?;
                query.after = row.as_ref().and_then(Row::bookmark);
                assert_eq!(ints(row), Vec::from_iter(page));
            }
            assert!(rig.table.scan(query).next().is_none());
        }
        Ok(())
    })
}

#[test]
fn ensure_table_compares_metadata_by_value_and_rules_by_effect() -> Result<()> {
    let family = || Family::new("f");
    let stored = Schema::new([family().max_versions(2).max_age(secs(9))]).metadata("v", "1");
    let rig = Rig::new(stepped(), stored.clone())?;
    assert_eq!(kind(rig.db.ensure_table("t", stored.metadata("v", "2"))), ErrorKind::AlreadyExists);
    rig.db.ensure_table("t", [family().max_age(secs(9)).max_versions(2)])?;

    assert_eq!(family().max_versions(1).max_versions(5), family().max_versions(5));
    let changed = family().max_age(secs(1)).max_versions(2).max_age(secs(9));
    assert_eq!(changed, family().max_versions(2).max_age(secs(9)));
    Ok(())
}

#[test]
fn a_counter_of_eight_untyped_bytes_counts_on() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    rig.table.replace("k", "f", "q", 41_i64.to_be_bytes())?;
    assert_eq!(rig.table.increment("k", "f", "q", 1)?, 42);
    rig.table.replace("k", "f", "q", "12345678")?;
    assert_eq!(kind(rig.table.increment("k", "f", "q", 1)), ErrorKind::WrongType);
    Ok(())
}

#[test]
fn an_outcome_counts_the_cells_that_were_too_old_to_keep() -> Result<()> {
    let rig = Rig::new(stepped(), [Family::new("f").max_age(secs(60))])?;
    let row = Mutation::row("k").set_at("f", "q", at(-61), 1).set_at("f", "q", at(-59), 2);
    assert_eq!(rig.table.apply(row)?.too_old, 1);
    Ok(())
}

#[test]
fn an_error_names_its_row_and_keeps_its_source() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let guarded = [numbered(0), Mutation::row("guard").require(Condition::row_exists())];
    let error = rig.table.apply_all(&guarded).unwrap_err();
    assert_eq!((error.table(), error.row_key()), (Some("t"), Some(&b"guard"[..])));

    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Database::open(file.path().join("db")).unwrap_err();
    let cause = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::NotADirectory));
    Ok(())
}

#[test]
fn a_database_in_memory_is_private_and_backs_up_to_a_real_directory() -> Result<()> {
    let db = Database::in_memory_with(Options::default().tuning(tiny()))?;
    fill(&db.create_table("t", plain())?, 0..2000)?;
    db.compact()?;
    assert!(Database::in_memory()?.table_names().is_empty());

    let dir = tempfile::tempdir().unwrap();
    db.backup(&dir)?;
    assert_eq!(numbers(&Database::open(&dir)?.table("t")?)?, Vec::from_iter(0..2000));
    Ok(())
}
