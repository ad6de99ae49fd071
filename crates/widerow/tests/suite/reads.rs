//! What scans and filters return, and how little they read for it.

use widerow::*;

use crate::support::*;

#[test]
fn a_prefix_of_high_bytes_finds_exactly_its_rows() -> Result<()> {
    let keys: [&[u8]; 11] = [
        b"\0",
        b"a",
        b"a\xfe\xff",
        b"a\xff",
        b"a\xff\xff",
        b"b",
        b"\xfe\xff",
        b"\xff",
        b"\xff\0",
        b"\xff\xff",
        b"\xff\xff\xff",
    ];
    four_ways(plain(), |rig| {
        keys.iter().try_for_each(|key| rig.table.replace(key, "f", "q", 1))?;
        rig.stir()?;
        let scan =
            |query| Vec::from_iter(rig.table.scan(query).map(|row| row.unwrap().key().to_vec()));
        for prefix in [&b""[..], b"\xff", b"\xff\xff", b"a\xff"] {
            let mut expected =
                Vec::from_iter(keys.into_iter().filter(|key| key.starts_with(prefix)));
            assert_eq!(scan(Query::prefix(prefix)), expected);
            expected.reverse();
            assert_eq!(scan(Query::prefix(prefix).reverse()), expected);
        }
        Ok(())
    })
}

#[test]
fn filters_apply_in_the_order_given() -> Result<()> {
    four_ways(plain(), |rig| {
        for version in 1..=3 {
            put(&rig.table, version, version)?;
            rig.stir()?;
        }
        let (past, latest) = (|| Filter::times(..at(3)), || Filter::latest(1));
        assert_eq!(ints(rig.table.get_row_with("k", &past().then(latest()))?), [2]);
        assert_eq!(rig.table.get_row_with("k", &latest().then(past()))?, None);
        Ok(())
    })
}

#[test]
fn a_wide_row_can_be_paged_through_by_bookmarks() -> Result<()> {
    four_ways(plain(), |rig| {
        for first in 0..2 {
            let columns = (first..3000).step_by(2);
            rig.table
                .apply(columns.fold(Mutation::row("k"), |row, n| row.set("f", key(n), n as i64)))?;
            rig.stir()?;
        }
        let (mut query, mut pages) = (Query::key("k"), Vec::new());
        while let Some(page) = rig.table.scan(query).in_parts(1000).next().transpose()? {
            query = Query::key("k").after(page.bookmark().unwrap());
            pages.push(ints(Some(page)));
        }
        assert!(pages.len() > 10);
        assert_eq!(pages.concat(), Vec::from_iter(0..3000));
        Ok(())
    })
}

/// Reads with system calls, which can be counted.
fn unmapped() -> Result<Rig> {
    Rig::new(stepped().memory_map(false).durability(Durability::Buffered), plain())
}

/// Requires a query, with nothing cached, to give `cells` from under a tenth of the files' bytes.
#[track_caller]
fn assert_reads_little(rig: &Rig, query: Query, cells: usize) {
    let cold = Rig::open(rig.vfs.fork(), stepped().memory_map(false)).unwrap();
    let found: usize = cold.table.scan(query).map(|row| row.unwrap().cells().count()).sum();
    let (read, stored) = (cold.vfs.bytes_read(".sst"), cold.stats().file_bytes);
    assert_eq!(found, cells);
    assert!(read < stored / 10, "{read} of {stored} bytes were read");
}

#[test]
fn time_bounds_spare_whole_files() -> Result<()> {
    let rig = unmapped()?;
    for second in 0..20 {
        rig.vfs.set_time(at(second));
        fill(&rig.table, 0..200)?;
        rig.db.flush()?;
    }
    assert_reads_little(&rig, Query::all().filter(Filter::times(at(7)..at(8))), 200);
    assert_reads_little(&rig, Query::all().filter(Filter::times(at(19)..)), 200);
    Ok(())
}

#[test]
fn time_bounds_spare_blocks_within_a_file() -> Result<()> {
    let rig = unmapped()?;
    for second in 0..50 {
        rig.vfs.set_time(at(second as i64));
        fill(&rig.table, second * 100..(second + 1) * 100)?;
    }
    rig.db.compact()?;
    assert_eq!(rig.stats().files, 1);
    assert_reads_little(&rig, Query::all().filter(Filter::times(at(25)..at(26))), 100);
    Ok(())
}

#[test]
fn column_bounds_and_bookmarks_spare_most_of_a_wide_row() -> Result<()> {
    let rig = unmapped()?;
    rig.table
        .apply((0..20_000).fold(Mutation::row("k"), |row, n| row.set("f", key(n), value(n))))?;
    for step in [Database::flush, Database::compact] {
        step(&rig.db)?;
        let columns = Filter::columns("f", key(15_000)..key(15_010));
        assert_reads_little(&rig, Query::key("k").filter(columns.clone()), 10);
        assert_reads_little(&rig, Query::all().filter(columns), 10);
        let bookmark =
            rig.table.get_row_with("k", &Filter::column("f", key(19_989)))?.unwrap().bookmark();
        assert_reads_little(&rig, Query::key("k").after(bookmark.unwrap()), 10);
    }
    Ok(())
}

#[test]
fn a_scan_stops_at_its_bound_beside_a_stretch_of_deleted_rows() -> Result<()> {
    let rig = unmapped()?;
    fill(&rig.table, 0..10_000)?;
    rig.db.flush()?;
    for number in 10..9_990 {
        rig.table.apply(Mutation::row(key(number)).delete_row())?;
    }
    rig.db.flush()?;
    assert_reads_little(&rig, Query::range(key(0)..key(11)), 10);
    assert_reads_little(&rig, Query::range(key(9_989)..).reverse(), 10);

    // The deletes themselves do not stay long.
    rig.idle(secs(10), 10)?;
    assert!(rig.stats().file_bytes < 10_000, "{:?}", rig.stats());
    assert_eq!(numbers(&rig.table)?, Vec::from_iter((0..10).chain(9_990..10_000)));
    Ok(())
}

#[test]
fn deleting_a_range_reads_none_of_it() -> Result<()> {
    let mut rig = unmapped()?;
    fill(&rig.table, 0..5_000)?;
    rig.reopen()?;
    rig.table.delete_rows(KeyRange::new(key(1)..key(4_999)))?;
    assert_eq!(rig.vfs.bytes_read(".sst"), 0);
    assert_eq!(numbers(&rig.table)?, [0, 4_999]);
    Ok(())
}

#[test]
fn a_scan_by_steps_pauses_among_rows_that_give_nothing() -> Result<()> {
    four_ways(plain(), |rig| {
        (0..100).try_for_each(|number| rig.table.replace(key(number), "f", "q", number as i64))?;
        rig.stir()?;
        (0..25).try_for_each(|n| rig.table.apply(Mutation::row(key(n)).delete_row()).map(drop))?;
        let wanted = Filter::ValueIs(Comparison::Equal, ValueBuf::Int(54));
        let mut scan = rig.table.scan(Query::all().filter(wanted));
        let mut steps = Vec::new();
        while let Some(step) = scan.step(10) {
            steps.push(match step? {
                Step::Row(row) => (true, row.key().to_vec()),
                Step::Passed(key) => (false, key),
            });
        }
        let numbers = [9, 19, 29, 39, 49, 54, 64, 74, 84, 94];
        assert_eq!(steps, numbers.map(|number| (number == 54, key(number).into_bytes())));
        assert_eq!(scan.rows_seen(), 100);
        Ok(())
    })
}

#[test]
fn split_points_cut_a_table_into_like_parts() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    assert_eq!(rig.table.split_points(1)?, [(Vec::new(), 0)]);
    for run in 0..2 {
        let mut numbers = (run..12_000).step_by(2);
        numbers.try_for_each(|n| rig.table.replace(key(n), "f", "q", noise(n, 1000)))?;
        rig.db.flush()?;
    }
    let points = rig.table.split_points(3_000_000)?;
    assert!(matches!(&points[..], [_, _, _, (end, 12_000_000..13_000_000)] if end.is_empty()));
    for (key, bytes) in &points[..3] {
        let rows = rig.table.scan(Query::range(..&key[..])).count()?;
        assert!(bytes.abs_diff(rows * 1030) < 600_000, "{rows} rows in {bytes} bytes");
    }
    Ok(())
}
