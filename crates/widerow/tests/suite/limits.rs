//! Every limit, just within and just beyond.

use std::time::Duration;

use widerow::limits::*;
use widerow::*;

use crate::support::*;

/// What `build` makes at `limit` must survive a kill whole. One more must be refused unlogged.
fn check_commit(limit: usize, build: impl Fn(usize) -> Vec<Mutation>) -> Result<()> {
    let mut rig = Rig::new(stepped().durability(Durability::Buffered), plain())?;
    assert_eq!(kind(rig.table.apply_all(&build(limit + 1))), ErrorKind::InvalidInput);
    assert_eq!((rig.db.stats().logged_bytes, rig.table.scan(Query::all()).count()?), (0, 0));
    let accepted = build(limit);
    rig.table.apply_all(&accepted)?;
    rig.kill()?;
    accepted.iter().try_for_each(|mutation| assert_stored(&rig.table, mutation))
}

/// For a mutation that sets columns in their order.
fn assert_stored(table: &Table, mutation: &Mutation) -> Result<()> {
    let row = table.get_row(mutation.key())?.unwrap();
    let stored = row.cells().map(|Cell { family, qualifier, value, .. }| Operation::Set {
        family,
        qualifier,
        timestamp: None,
        value,
    });
    assert!(stored.eq(mutation.operations(true)));
    Ok(())
}

/// What `build` makes at `limit` must survive a kill and be usable. One more must be refused.
fn check_schema(limit: usize, build: impl Fn(usize) -> Schema) -> Result<()> {
    let mut rig = Rig::new(stepped(), build(limit))?;
    assert_eq!(kind(rig.db.create_table("beyond", build(limit + 1))), ErrorKind::InvalidInput);
    let schema = rig.table.schema()?;
    let family = &schema.families.last().unwrap().name;
    rig.table.replace("k", family, "q", 1)?;
    rig.kill()?;
    rig.db.compact()?;
    assert_eq!(
        (rig.db.table_names(), rig.table.schema()?),
        (vec!["t".into()], build(limit).into())
    );
    assert_eq!(ints(rig.table.get_row("k")?), [1]);
    Ok(())
}

/// What `build` makes at `limit` must pass a cell wherever filters go. One more must be refused.
fn check_filter(limit: usize, build: impl Fn(usize) -> Filter) -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    put(&rig.table, 0, 1)?;
    let uses: [&dyn Fn(Filter) -> Result<bool>; 3] = [
        &|filter| Ok(rig.table.get_row_with("k", &filter)?.is_some()),
        &|filter| Ok(rig.table.scan(Query::all().filter(filter)).next().transpose()?.is_some()),
        &|filter| Ok(rig.table.apply(Mutation::row("k").when(filter))?.matched),
    ];
    for passes in uses {
        assert!(passes(build(limit))?);
        assert_eq!(kind(passes(build(limit + 1))), ErrorKind::InvalidInput);
    }
    Ok(())
}

fn row() -> Mutation {
    Mutation::row("k")
}

#[test]
fn key_length() -> Result<()> {
    check_commit(MAX_KEY_BYTES, |bytes| vec![Mutation::row(noise(0, bytes)).set("f", "q", 1)])?;
    let rig = Rig::new(stepped(), plain())?;
    assert_eq!(kind(rig.table.replace("", "f", "q", 1)), ErrorKind::InvalidInput);
    let longest = [0xff; MAX_KEY_BYTES];
    rig.table.replace(longest, "f", "q", 1)?;
    rig.table.delete_rows(KeyRange::key(longest))?;
    assert_eq!(rig.table.get_row(longest)?, None);
    Ok(())
}

#[test]
fn qualifier_length() -> Result<()> {
    check_commit(MAX_QUALIFIER_BYTES, |bytes| vec![row().set("f", noise(0, bytes), 1)])
}

#[test]
fn lengths_at_the_edges_of_small_integers_are_recovered() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    let mutations = [0, 127, 128, 255, 256, 16_383, 16_384, 65_535, 65_536].map(|bytes| {
        let qualifier = noise(0, bytes.min(MAX_QUALIFIER_BYTES));
        Mutation::row(key(bytes)).set("f", qualifier, noise(1, bytes))
    });
    rig.table.apply_all(&mutations)?;
    for bytes in [65_535, 65_536] {
        assert_eq!(kind(rig.table.replace(noise(0, bytes), "f", "q", 1)), ErrorKind::InvalidInput);
        assert_eq!(kind(rig.table.replace("k", "f", noise(0, bytes), 1)), ErrorKind::InvalidInput);
    }
    rig.kill()?;
    assert_eq!(rig.table.scan(Query::all()).count()?, mutations.len() as u64);
    mutations.iter().try_for_each(|mutation| assert_stored(&rig.table, mutation))
}

#[test]
fn value_length() -> Result<()> {
    check_commit(MAX_VALUE_BYTES, |bytes| vec![row().set("f", "q", vec![7_u8; bytes])])
}

#[test]
fn commit_size() -> Result<()> {
    check_commit(MAX_COMMIT_BYTES, |bytes| {
        // Each has three bytes of key and names.
        let part = |key, bytes: usize| Mutation::row(key).set("f", "q", vec![7_u8; bytes - 3]);
        vec![part("a", bytes / 3), part("b", bytes / 3), part("c", bytes - bytes / 3 * 2)]
    })
}

#[test]
fn results_of_appends_and_rows_read_whole() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let db = Database::open_with(&dir, stepped().durability(Durability::Buffered))?;
    let table = db.create_table("t", [Family::new("f").max_versions(1)])?;
    let set = |qualifier, bytes| table.replace("k", "f", qualifier, vec![7_u8; bytes]);
    let append = |row: Mutation, qualifier| row.append("f", qualifier, "x");
    set("a", MAX_VALUE_BYTES - 1)?;
    table.apply(append(row(), "a"))?;
    assert_eq!(kind(table.apply(append(row(), "a"))), ErrorKind::InvalidInput);

    // The cap counts the cells' names and timestamps too.
    set("b", MAX_VALUE_BYTES)?;
    set("c", MAX_ROW_READ_BYTES - 2 * MAX_VALUE_BYTES - 200)?;
    assert_eq!(table.get_row("k")?.unwrap().cells().count(), 3);
    set("d", 201)?;
    assert_eq!(kind(table.get_row("k")), ErrorKind::RowTooLarge);
    assert_eq!(kind(table.scan(Query::all()).next().unwrap()), ErrorKind::RowTooLarge);
    let parts = table.scan(Query::all()).in_parts(1 << 20);
    assert_eq!(parts.map(|part| part.unwrap().cells().count()).sum::<usize>(), 4);

    let rewrite_all =
        ["a", "b", "c", "d"].iter().fold(row(), |row, name| row.append("f", name, ""));
    assert_eq!(kind(table.apply(rewrite_all)), ErrorKind::InvalidInput);
    Ok(())
}

#[test]
fn operations_in_a_mutation_and_mutations_in_a_batch() -> Result<()> {
    check_commit(MAX_OPERATIONS, |count| {
        vec![(0..count).fold(row(), |row, n| row.set("f", key(n), 1))]
    })?;
    check_commit(MAX_OPERATIONS, |count| {
        Vec::from_iter((0..count).map(|n| Mutation::row(key(n)).set("f", "q", 1)))
    })
}

#[test]
fn token_length() -> Result<()> {
    let longest_row = || Mutation::row([1; MAX_KEY_BYTES]).set("f", "q", 1);
    check_commit(MAX_TOKEN_BYTES, |bytes| vec![longest_row().idempotency_token(noise(0, bytes))])
}

#[test]
fn token_lifetime() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let send = || rig.table.apply(row().set("f", "q", 1).idempotency_token("a"));
    let end = send()?.timestamp.saturating_add(TOKEN_LIFETIME);
    rig.vfs.advance(end.since(at(0)));
    assert!(send()?.repeated);
    rig.vfs.advance(Duration::from_micros(1));
    assert!(!send()?.repeated);
    Ok(())
}

#[test]
fn size_and_depth_of_conditions() -> Result<()> {
    let leaf = || !Condition::equals("f", "q", 0);
    let when = |condition| vec![row().set("f", "q", 1).when(condition)];
    let nest = |inner, _| Condition::All(vec![inner]);
    check_commit(MAX_DEPTH, |depth| when((1..depth).fold(leaf(), nest)))?;
    check_commit(MAX_NODES, |nodes| when(Condition::All(vec![Condition::All(vec![]); nodes - 1])))
}

#[test]
fn family_names_and_their_number() -> Result<()> {
    check_schema(MAX_FAMILY_NAME_BYTES, |bytes| Schema::new([Family::new("f".repeat(bytes))]))?;
    let families = |count| Schema::new((0..count).map(|number| Family::new(key(number))));
    check_schema(MAX_FAMILIES, families)?;
    let full = Rig::new(stepped(), families(MAX_FAMILIES))?;
    assert_eq!(kind(full.table.alter(plain().map(Alteration::AddFamily))), ErrorKind::InvalidInput);
    Ok(())
}

#[test]
fn table_name_length() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    let longest = "x".repeat(MAX_TABLE_NAME_BYTES);
    rig.db.create_table(&longest, plain())?;
    for name in [&format!("{longest}x"), ""] {
        assert_eq!(kind(rig.db.create_table(name, plain())), ErrorKind::InvalidInput);
    }
    rig.kill()?;
    assert_eq!(rig.db.table_names(), ["t", &longest]);
    Ok(())
}

#[test]
fn metadata_size() -> Result<()> {
    check_schema(MAX_METADATA_BYTES, |bytes| {
        Schema::new(plain()).metadata("m", noise(0, bytes - 1))
    })
}

#[test]
fn size_and_depth_of_rules() -> Result<()> {
    let with = |rule| Schema::new([Family::new("f").rule(rule)]);
    let leaf = || Rule::MaxVersions(1);
    check_schema(MAX_RULE_NODES, |nodes| with(Rule::Union(vec![leaf(); nodes - 1])))?;
    check_schema(MAX_DEPTH, |depth| with((0..depth).fold(leaf(), |rule, _| rule.and(leaf()))))
}

#[test]
fn shortest_age() -> Result<()> {
    check_schema(0, |less| {
        Schema::new([Family::new("f").max_age(MIN_MAX_AGE - Duration::from_nanos(less as u64))])
    })
}

#[test]
fn size_and_depth_of_filters() -> Result<()> {
    check_filter(MAX_NODES, |nodes| Filter::Chain(vec![Filter::latest(1); nodes - 1]))?;
    let nest = |inner, _| Filter::Interleave(vec![inner, Filter::BlockAll]);
    check_filter(MAX_DEPTH, |depth| (0..depth).fold(Filter::latest(1), nest))
}

#[test]
fn pattern_and_label_length() -> Result<()> {
    check_filter(MAX_PATTERN_BYTES, |bytes| {
        Filter::KeyRegex(format!("k|{}", "x".repeat(bytes - 2)).into())
    })?;
    check_filter(MAX_LABEL_BYTES, |bytes| Filter::Label("x".repeat(bytes)))
}

#[test]
fn copies_of_a_cell() -> Result<()> {
    let twice = Filter::Interleave(vec![Filter::PassAll; 2]);
    check_filter(MAX_COPIES, |copies| {
        let mut branches = vec![Filter::PassAll; copies - MAX_COPIES];
        branches.push(Filter::Chain(vec![twice.clone(); MAX_COPIES.ilog2() as usize]));
        Filter::Interleave(branches)
    })
}

#[test]
fn size_of_the_copies_of_a_cell() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    rig.table.replace("k", "f", "q", vec![0_u8; 1 << 20])?;
    let copies =
        |doublings| Filter::Chain(vec![Filter::Interleave(vec![Filter::PassAll; 2]); doublings]);
    let part = |doublings| {
        rig.table.scan(Query::all().filter(copies(doublings))).in_parts(1).next().unwrap()
    };
    assert_eq!(part(7)?.cells().count(), 128);
    assert_eq!(kind(part(16)), ErrorKind::RowTooLarge);
    assert_eq!(kind(rig.table.get_row_with("k", &copies(16))), ErrorKind::RowTooLarge);
    Ok(())
}

#[test]
fn compiled_size_of_patterns() -> Result<()> {
    // The smallest pattern that is no literal is charged 16 KiB.
    check_filter(MAX_COMPILED_BYTES / (16 << 10), |patterns| {
        Filter::Chain(vec![Filter::KeyRegex("k.*".into()); patterns])
    })
}
