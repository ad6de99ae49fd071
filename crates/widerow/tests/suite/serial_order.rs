//! Concurrent transactions, with scans, must have seen what they would have seen one at a time.
//!
//! Each also writes a row of a log, whose timestamp proposes the order. Nothing is assumed of it: a
//! replay in that order shows that a serial order exists.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use widerow::*;

use crate::support::*;

const THREADS: usize = 6;
const KEYS: usize = 12;

/// By table and key.
type Contents = BTreeMap<(usize, usize), i64>;

#[derive(Debug)]
enum Step {
    /// The first so many rows of a range, and their values.
    Saw(usize, Range<usize>, usize, Vec<(usize, i64)>),
    Wrote(usize, usize, Option<i64>),
    Added(usize, usize),
}

fn random_step(
    tx: &mut Transaction<Database>,
    tables: &[Table],
    random: &mut fastrand::Rng,
    may_write: bool,
) -> Result<Step> {
    let (which, number) = (random.usize(..2), random.usize(..KEYS));
    let (table, row) = (&tables[which], Mutation::row(key(number)));
    let int = |value: Value<'_>| value.as_int().unwrap();
    Ok(match random.u8(..if may_write { 8 } else { 4 }) {
        0 | 1 => {
            let found =
                tx.get_cell(table, key(number), "f", "q")?.map(|it| (number, int(it.value())));
            Step::Saw(which, number..number + 1, 1, Vec::from_iter(found))
        }
        2 | 3 => {
            let (end, limit) = (number + random.usize(2..6), random.usize(1..5));
            let entry = |row: Row| {
                let number = str::from_utf8(&row.key()[3..]).unwrap().parse().unwrap();
                (number, int(row.value("f", "q").unwrap()))
            };
            let rows = tx.scan(table, Query::range(key(number)..key(end))).take(limit);
            Step::Saw(
                which,
                number..end,
                limit,
                rows.map(|row| row.map(entry)).collect::<Result<_>>()?,
            )
        }
        4 => tx.apply(table, row.increment("f", "q", 1)).map(|_| Step::Added(which, number))?,
        5 => tx.apply(table, row.delete_row()).map(|_| Step::Wrote(which, number, None))?,
        _ => {
            let value = random.i64(..1 << 40);
            tx.apply(table, row.set("f", "q", value))?;
            Step::Wrote(which, number, Some(value))
        }
    })
}

/// Applies the writes, and says whether each read saw what it would have.
fn replay(steps: &[Step], contents: &mut Contents) -> bool {
    let is_right = |step: &Step| {
        match *step {
            Step::Saw(table, ref keys, limit, ref seen) => {
                let rows = contents.range((table, keys.start)..(table, keys.end)).take(limit);
                return rows.map(|((_, key), value)| (*key, *value)).eq(seen.iter().copied());
            }
            Step::Wrote(table, key, Some(value)) => drop(contents.insert((table, key), value)),
            Step::Wrote(table, key, None) => drop(contents.remove(&(table, key))),
            Step::Added(table, key) => *contents.entry((table, key)).or_default() += 1,
        }
        true
    };
    steps.iter().map(is_right).fold(true, |all, one| all & one)
}

#[test]
fn concurrent_transactions_fit_a_serial_order() -> Result<()> {
    let _watchdog = watchdog();
    for durability in [Durability::Synced, Durability::Buffered] {
        let rig = Rig::new(Options::default().tuning(tiny()).durability(durability), plain())?;
        let schema = || [Family::new("f").max_versions(1)];
        let tables = [rig.db.create_table("a", schema())?, rig.db.create_table("b", schema())?];
        let log = &rig.table;
        let work = |thread: usize| {
            let (mut random, mut writers, mut readers) =
                (fastrand::Rng::with_seed(thread as u64), Vec::new(), Vec::new());
            for round in 0..400 {
                let (name, may_write) = (key(round * THREADS + thread), round % 40 != 39);
                let (steps, logged) = rig.db.transact(|tx| {
                    let mut steps = Vec::new();
                    for _ in 0..random.usize(2..6) {
                        steps.push(random_step(tx, &tables, &mut random, may_write)?);
                        std::thread::yield_now();
                    }
                    if may_write {
                        tx.apply(log, Mutation::row(&name).set("f", "q", 0))?;
                        return Ok((steps, BTreeSet::new()));
                    }
                    let logged = tx.scan(log, Query::all()).map(|row| Ok(row?.key().to_vec()));
                    Ok((steps, logged.collect::<Result<_>>()?))
                })?;
                match log.get_cell(&name, "f", "q")? {
                    Some(cell) => writers.push((cell.timestamp(), name, steps)),
                    None => readers.push((logged, steps)),
                }
            }
            Ok((writers, readers))
        };
        let (writers, readers): (Vec<_>, Vec<_>) = in_parallel(THREADS, work)?.into_iter().unzip();
        let mut writers = Vec::from_iter(writers.into_iter().flatten());
        writers.sort_by_key(|(timestamp, ..)| *timestamp);
        assert_eq!(writers.len(), THREADS * 390);

        let mut contents = Contents::new();
        for (_, name, steps) in &writers {
            assert!(replay(steps, &mut contents), "{name} saw {steps:?}");
        }
        for ((table, number), value) in contents {
            assert_eq!(ints(tables[table].get_row(key(number))?), [value]);
        }
        // A reader comes after just those that it saw in the log.
        for (logged, steps) in readers.into_iter().flatten() {
            let mut contents = Contents::new();
            let mut earlier =
                writers.iter().filter(|(_, name, _)| logged.contains(name.as_bytes()));
            assert!(earlier.all(|(.., steps)| replay(steps, &mut contents)));
            assert!(replay(&steps, &mut contents), "a reader saw {steps:?}");
        }
    }
    Ok(())
}
