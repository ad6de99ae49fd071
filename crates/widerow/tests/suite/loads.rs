//! Bulk loads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use widerow::vfs::sim::Fault;
use widerow::*;

use crate::support::*;

fn shuffled(count: usize) -> Vec<usize> {
    let mut numbers = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    numbers
}

#[test]
fn a_load_of_many_memtables_applies_in_order_on_top_of_the_table() -> Result<()> {
    for (order, runs) in [(shuffled(3000), 1..=5), (Vec::from_iter(0..3000), 1..=4)] {
        let mut rig = Rig::new(Options::default().tuning(tiny()), plain())?;
        let mut loader = rig.table.loader()?;
        loader.add(&Mutation::row(key(5)).set("f", "q", "soon replaced"))?;
        rig.table.replace(key(7), "f", "q", "soon replaced")?;
        for number in order {
            loader.add(&Mutation::row(key(number)).replace("f", "q", value(number)))?;
        }
        assert_eq!(rig.table.scan(Query::all()).count()?, 1);
        loader.finish()?;
        assert!(runs.contains(&rig.stats().runs), "{:?}", rig.stats());
        rig.cut_power()?;
        assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..3000));
        assert!(rig.table.scan(Query::all()).all(|row| row.unwrap().cells().count() == 1));
    }
    Ok(())
}

#[test]
fn a_load_that_is_dropped_overtaken_or_failed_leaves_nothing() -> Result<()> {
    let rig = Rig::new(stepped().tuning(tiny()), plain())?;
    let filled = || {
        let mut loader = rig.table.loader()?;
        (0..1000).try_for_each(|number| loader.add(&numbered(number))).map(|()| loader)
    };
    drop(filled()?);

    let mut loader = filled()?;
    assert_eq!(kind(loader.add(&numbered(0).increment("f", "n", 1))), ErrorKind::InvalidInput);
    rig.table.alter([Alteration::SetRule("f".into(), Rule::MaxVersions(1))])?;
    assert_eq!(kind(loader.finish()), ErrorKind::Conflict);

    let mut loader = filled()?;
    rig.vfs.inject(Fault::io().path_containing(".sst"));
    assert_eq!(kind((0..1000).try_for_each(|n| loader.add(&numbered(n)))), ErrorKind::Io);
    rig.vfs.clear_faults();
    assert_eq!(kind(loader.finish()), ErrorKind::Io);

    rig.db.run_background_work()?;
    assert_eq!((numbers(&rig.table)?, files(&rig.vfs, "sst")), (vec![], vec![]));
    Ok(())
}

#[test]
fn a_load_has_one_place_among_concurrent_increments() -> Result<()> {
    const LOADED: i64 = 1 << 40;
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default().durability(Durability::Buffered), plain())?;
    let is_done = AtomicBool::new(false);
    in_parallel(2, |thread| {
        let mut last = 0;
        while thread == 0 && !is_done.load(Relaxed) {
            let sum = rig.table.increment("k", "f", "q", 1)?;
            assert!(sum == last + 1 || sum > last && sum % LOADED == 1, "{sum} follows {last}");
            last = sum;
        }
        for round in (1..=50).filter(|_| thread == 1) {
            let mut loader = rig.table.loader()?;
            loader.add(&Mutation::row("k").replace("f", "q", round * LOADED))?;
            loader.finish()?;
            assert_eq!(rig.table.increment("k", "f", "q", 0)? / LOADED, round);
        }
        is_done.store(true, Relaxed);
        Ok(())
    })
    .map(drop)
}
