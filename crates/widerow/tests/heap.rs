//! The memory budget, held against a count of every allocation. The count covers the whole process,
//! so these tests have a binary of their own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use widerow::{Database, Durability, Family, Mutation, Options, Query, Result, Table};

const MIB: usize = 1 << 20;
const BUDGET_BYTES: usize = 64 * MIB;
const WIDE_KEY: &str = "wide";

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_table_and_a_row_larger_than_memory_stay_within_the_budget() -> Result<()> {
    load_scan_and_compact(80 * MIB, 140 * MIB, Options::default().memory_map(false))
}

#[test]
#[ignore = "writes 5 GB; run it with --release"]
fn five_gigabytes_with_a_row_of_one_stay_within_the_budget() -> Result<()> {
    load_scan_and_compact(4_000_000_000, 1_000_000_000, Options::default())
}

fn load_scan_and_compact(narrow_bytes: usize, wide_bytes: usize, options: Options) -> Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let dir = tempfile::tempdir().unwrap();
    let options = options.memory_budget_bytes(BUDGET_BYTES).durability(Durability::Buffered);
    let db = Database::open_with(&dir, options)?;
    let table = db.create_table("t", [Family::new("f")])?;

    let (narrow_cells, wide_cells) = phase("load", || load(&table, narrow_bytes, wide_bytes))?;
    assert_eq!(phase("scan", || count_cells(&table))?, narrow_cells + wide_cells);
    phase("compact", || db.compact())?;
    assert_eq!(phase("scan again", || count_cells(&table))?, narrow_cells + wide_cells);
    phase("read at random", || {
        for number in (0..narrow_cells / 16).step_by(narrow_cells / 16 / 100_000) {
            assert!(table.get_row(narrow_key(number))?.is_some());
        }
        Ok(())
    })?;

    let before = db.stats().tables[0].file_bytes;
    phase("delete the wide row", || {
        table.apply(Mutation::row(WIDE_KEY).delete_row())?;
        db.compact()
    })?;
    assert!(db.stats().tables[0].file_bytes < before - wide_bytes as u64 * 9 / 10);
    assert_eq!(count_cells(&table)?, narrow_cells);
    Ok(())
}

/// Runs `work`, and requires the heap to stay under twice the budget meanwhile.
fn phase<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    let peak = PEAK_BYTES.swap(0, Relaxed);
    println!("{name}: a peak of {} MiB in {:.1?}", peak / MIB, start.elapsed());
    assert!(peak < 2 * BUDGET_BYTES, "{name} took {} MiB", peak / MIB);
    Ok(result)
}

/// Scattered, so that every run overlaps every other.
fn narrow_key(number: usize) -> String {
    format!("{:016x}", (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Writes rows of 16 tiny cells, and between them the cells of one wide row. Gives both cell counts.
fn load(table: &Table, narrow_bytes: usize, wide_bytes: usize) -> Result<(usize, usize)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut tiny, mut large) = ([0; 24], [0; 1000]);
    let (mut rows, mut wide_cells, mut written) = (0, 0, 0);
    while written < narrow_bytes {
        let row = (b'a'..b'a' + 16).fold(Mutation::row(narrow_key(rows)), |row, qualifier| {
            rng.fill(&mut tiny);
            row.set("f", [qualifier], tiny)
        });
        (rows, written) = (rows + 1, written + row.size_bytes());
        table.apply(row)?;
        while (wide_cells * large.len()) as f64 / (wide_bytes as f64)
            < written as f64 / narrow_bytes as f64
        {
            rng.fill(&mut large);
            table.apply(Mutation::row(WIDE_KEY).set("f", narrow_key(wide_cells), large))?;
            wide_cells += 1;
        }
    }
    Ok((rows * 16, wide_cells))
}

fn count_cells(table: &Table) -> Result<usize> {
    table.scan(Query::all()).in_parts(MIB).map(|part| Ok(part?.cells().count())).sum()
}
