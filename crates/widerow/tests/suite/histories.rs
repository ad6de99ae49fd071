//! Concurrent histories must fit one serial order that respects real time.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use widerow::*;

use crate::support::*;

const ROWS: usize = 3;
const THREADS: usize = 5;
const FIRST_LIMIT: u32 = 3;

#[derive(Clone, Copy, Debug)]
enum Call {
    Increment(usize),
    /// Replaces the row's owner unless that is below 500, in which case it counts.
    Claim(usize, i64),
    Replace(usize, i64),
    /// Replaces the owners of all rows in one batch.
    ReplaceAll(i64),
    Read(usize),
    Snapshot,
    DeleteFrom(usize),
    LimitVersions(u32),
    Flush,
    Compact,
}

#[derive(Clone, Debug, PartialEq)]
enum Answer {
    Done,
    Sum(i64),
    Rows(Vec<Contents>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Contents {
    /// Newest first.
    counts: Vec<i64>,
    owner: Option<i64>,
}

/// The database as one thread would find it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Model {
    rows: [Contents; ROWS],
    limit: u32,
}

/// A call, between two readings of a shared count.
#[derive(Debug)]
struct Event {
    began: u64,
    call: Call,
    answer: Answer,
    ended: u64,
}

impl Call {
    fn random(rng: &mut Rng) -> Self {
        let (row, owner) = (rng.usize(..ROWS), rng.i64(0..1000));
        match rng.u8(..100) {
            ..25 => Self::Increment(row),
            25..40 => Self::Claim(row, owner),
            40..50 => Self::Replace(row, owner),
            50..55 => Self::ReplaceAll(owner),
            55..80 => Self::Read(row),
            80..92 => Self::Snapshot,
            92..94 => Self::DeleteFrom(row),
            94..97 => Self::LimitVersions(rng.u32(1..6)),
            97..99 => Self::Flush,
            _ => Self::Compact,
        }
    }

    fn run(self, db: &Database, table: &Table) -> Result<Answer> {
        let contents = |row: Option<Row>| {
            let of = |qualifier: &'static str| {
                let cells = row.iter().flat_map(Row::cells);
                let cells = cells.filter(move |cell| cell.qualifier == qualifier.as_bytes());
                Vec::from_iter(cells.map(|cell| cell.value.as_int().unwrap()))
            };
            assert!(of("owner").len() <= 1);
            Contents { counts: of("count"), owner: of("owner").pop() }
        };
        let replace = |row, owner| Mutation::row(key(row)).replace("f", "owner", owner);
        match self {
            Self::Increment(row) => {
                return table.increment(key(row), "f", "count", 1).map(Answer::Sum);
            }
            Self::Claim(row, owner) => {
                let is_taken = Condition::compare("f", "owner", Comparison::Less, 500);
                let claim =
                    replace(row, owner).when(!is_taken).otherwise().increment("f", "count", 1);
                return Ok(table
                    .apply(claim)?
                    .counter("f", "count")
                    .map_or(Answer::Done, Answer::Sum));
            }
            Self::Read(row) => return Ok(Answer::Rows(vec![contents(table.get_row(key(row))?)])),
            Self::Snapshot => {
                let snapshot = db.snapshot()?.table("t")?;
                let read = |row| {
                    std::thread::yield_now();
                    snapshot.get_row(key(row)).map(contents)
                };
                return (0..ROWS).map(read).collect::<Result<_>>().map(Answer::Rows);
            }
            Self::Replace(row, owner) => drop(table.apply(replace(row, owner))?),
            Self::ReplaceAll(owner) => {
                table.apply_all(&Vec::from_iter((0..ROWS).map(|row| replace(row, owner))))?;
            }
            Self::DeleteFrom(row) => table.delete_rows(KeyRange::new(key(row)..))?,
            Self::LimitVersions(limit) => {
                table.alter([Alteration::SetRule("f".into(), Rule::MaxVersions(limit))])?
            }
            Self::Flush => db.flush()?,
            Self::Compact => db.compact()?,
        }
        Ok(Answer::Done)
    }
}

impl Model {
    fn apply(&mut self, call: Call) -> Answer {
        let rows = &mut self.rows;
        match call {
            Call::Increment(row) => {
                let counts = &mut rows[row].counts;
                counts.insert(0, counts.first().unwrap_or(&0) + 1);
                counts.truncate(self.limit as usize);
                return Answer::Sum(counts[0]);
            }
            Call::Claim(row, _) if rows[row].owner.is_some_and(|owner| owner < 500) => {
                return self.apply(Call::Increment(row));
            }
            Call::Read(row) => return Answer::Rows(vec![rows[row].clone()]),
            Call::Snapshot => return Answer::Rows(rows.to_vec()),
            Call::Claim(row, owner) | Call::Replace(row, owner) => rows[row].owner = Some(owner),
            Call::ReplaceAll(owner) => rows.iter_mut().for_each(|row| row.owner = Some(owner)),
            Call::DeleteFrom(row) => rows[row..].fill(Contents::default()),
            Call::LimitVersions(limit) => {
                self.limit = limit;
                rows.iter_mut().for_each(|row| row.counts.truncate(limit as usize));
            }
            Call::Flush | Call::Compact => {}
        }
        Answer::Done
    }
}

/// Searches the orders in which no call comes before one that had ended when it began.
fn has_serial_order(threads: &[Vec<Event>]) -> bool {
    let start = (vec![0; threads.len()], Model { rows: Default::default(), limit: FIRST_LIMIT });
    let (mut stack, mut seen) = (vec![start], HashSet::new());
    while let Some((done, model)) = stack.pop() {
        let next = || (0..threads.len()).filter_map(|n| Some((n, threads[n].get(done[n])?)));
        let Some(first_end) = next().map(|(_, event)| event.ended).min() else { return true };
        for (thread, event) in next().filter(|(_, event)| event.began < first_end) {
            let (mut done, mut model) = (done.clone(), model.clone());
            done[thread] += 1;
            if model.apply(event.call) == event.answer && seen.insert((done.clone(), model.clone()))
            {
                stack.push((done, model));
            }
        }
    }
    false
}

fn record(seed: u64, db: &Database) -> Result<Vec<Vec<Event>>> {
    let table = db.create_table("t", [Family::new("f").max_versions(FIRST_LIMIT)])?;
    let (moments, start) = (AtomicU64::new(0), std::sync::Barrier::new(THREADS));
    in_parallel(THREADS, |thread| {
        let mut rng = Rng::with_seed(seed * 100 + thread as u64);
        let table = table.with_durability([Durability::Synced, Durability::Buffered][thread % 2]);
        start.wait();
        let event = |_| {
            let (call, began) = (Call::random(&mut rng), moments.fetch_add(1, SeqCst));
            let answer = call.run(db, &table)?;
            Ok(Event { began, call, answer, ended: moments.fetch_add(1, SeqCst) })
        };
        (0..300).map(event).collect()
    })
}

#[test]
fn concurrent_histories_fit_a_serial_order() -> Result<()> {
    let _watchdog = watchdog();
    let options = Options::default().tuning(Tuning { memtable_bytes: 2 << 10, ..tiny() });
    for seed in 0..24 {
        // Real syncs are slow enough for calls to pile up; simulated ones give many more flushes.
        let dir = tempfile::tempdir().unwrap();
        let db = match seed % 8 {
            0 => Database::open_with(&dir, options.clone())?,
            _ => open(&vfs::sim::SimVfs::new(seed), options.clone())?,
        };
        let history = record(seed, &db)?;
        assert!(has_serial_order(&history), "seed {seed}: {history:?}");
    }
    Ok(())
}

#[test]
fn the_search_refuses_a_stale_read_and_a_lost_increment() {
    let event = |began, call, answer, ended| vec![Event { began, call, answer, ended }];
    let increment = |began, ended| event(began, Call::Increment(0), Answer::Sum(1), ended);
    let read_nothing =
        |began, ended| event(began, Call::Read(0), Answer::Rows(vec![Contents::default()]), ended);
    assert!(has_serial_order(&[increment(0, 2), read_nothing(1, 3)]));
    assert!(!has_serial_order(&[increment(0, 1), read_nothing(2, 3)]));
    assert!(!has_serial_order(&[increment(0, 2), increment(1, 3)]));
}
