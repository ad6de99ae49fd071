//! widerow's everyday operations, each on its own, for comparing one commit with the next.
//!
//! Background work that outlasts a sample is not counted here; `benches/peers` counts it.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use tempfile::TempDir;
use widerow::{Database, Durability, Family, Mutation, Options, Query, Row, Table};
use widerow_benches::{Dataset, Shape, draw};

const ROWS: u64 = 100_000;
const COUNTERS: u64 = 1_000;

struct Fixture {
    table: Table,
    db: Database,
    data: Dataset,
    _dir: TempDir,
}

impl Fixture {
    fn empty(durability: Durability) -> Self {
        // The system's temporary directory may be in memory, where a sync costs nothing.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let db =
            Database::open_with(dir.path(), Options::default().durability(durability)).unwrap();
        let data = Dataset::generate(Shape::USUAL, ROWS);
        let family = Family::new(&data.columns[0].family).max_versions(1);
        Self { table: db.create_table("rows", [family]).unwrap(), db, data, _dir: dir }
    }

    fn loaded() -> Self {
        let fixture = Self::empty(Durability::Buffered);
        (0..ROWS).for_each(|n| fixture.write_row(n));
        fixture.db.compact().unwrap();
        fixture
    }

    fn write_row(&self, n: u64) {
        let row = self.data.row(self.data.arrival(n % ROWS), 0);
        let mut mutation = Mutation::row(&row.key);
        for (column, value) in self.data.columns.iter().zip(row.values()) {
            mutation = mutation.set(&column.family, &column.qualifier, value);
        }
        self.table.apply(mutation).unwrap();
    }
}

/// Times `operation`, which is given a number that is new on each call.
fn bench(criterion: &mut Criterion, name: &str, elements: u64, operation: impl Fn(u64)) {
    let mut calls = 0;
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(elements)).bench_function("1 thread", |bencher| {
        bencher.iter(|| {
            calls += 1;
            operation(calls);
        });
    });
}

fn touch(row: &Row) {
    assert_eq!(row.cells().map(black_box).count(), Shape::USUAL.cells);
}

fn writes(criterion: &mut Criterion) {
    let fixture = Fixture::empty(Durability::Buffered);
    bench(criterion, "write_row", 1, |n| fixture.write_row(n));

    let Fixture { table, data, .. } = &Fixture::loaded();
    bench(criterion, "replace_cell", 1, |n| {
        let cell = data.cell(draw(1, n, ROWS), n as usize % data.columns.len(), 2);
        let column = &data.columns[cell.column];
        table.replace(&cell.key, &column.family, &column.qualifier, cell.value).unwrap();
    });
    bench(criterion, "increment", 1, |n| {
        let key = data.key(ROWS + draw(1, n, COUNTERS));
        assert!(table.increment(key, &data.columns[0].family, "count", 1).unwrap() > 0);
    });
}

fn synced_writes(criterion: &mut Criterion) {
    let fixture = &Fixture::empty(Durability::Synced);
    bench(criterion, "write_row_synced", 1, |n| fixture.write_row(n));

    const THREADS: u64 = 16;
    let mut group = criterion.benchmark_group("write_row_synced");
    group.throughput(Throughput::Elements(THREADS)).bench_function("16 threads", |bencher| {
        bencher.iter_custom(|each| {
            let start = Instant::now();
            thread::scope(|scope| {
                for first in (0..THREADS).map(|thread| thread * each) {
                    scope.spawn(move || (first..first + each).for_each(|n| fixture.write_row(n)));
                }
            });
            start.elapsed()
        });
    });
}

fn reads(criterion: &mut Criterion) {
    let Fixture { table, data, .. } = &Fixture::loaded();
    bench(criterion, "read_cell", 1, |n| {
        let (key, column) = (data.key(draw(1, n, ROWS)), n as usize % data.columns.len());
        let column = &data.columns[column];
        black_box(table.get_cell(key, &column.family, &column.qualifier).unwrap().unwrap().value());
    });
    bench(criterion, "read_row", 1, |n| {
        touch(&table.get_row(data.key(draw(1, n, ROWS))).unwrap().unwrap());
    });
    bench(criterion, "read_missing_row", 1, |n| {
        assert!(table.get_row(data.missing_key(draw(1, n, ROWS))).unwrap().is_none());
    });
    bench(criterion, "scan", ROWS, |_| {
        let rows = table.scan(Query::all()).map(|row| touch(&row.unwrap()));
        assert_eq!(rows.count() as u64, ROWS);
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    writes(&mut criterion);
    synced_writes(&mut criterion);
    reads(&mut criterion);
    criterion.final_summary();
}
