//! Rows with very many columns or versions.

use anyhow::Result;
use widerow_benches::{Dataset, Shape};

use crate::bench::Bench;
use crate::engines::{Keep, Setup, Unsupported, Width};
use crate::numbers::count;
use crate::timing::Plan;

const ROWS: u64 = 2;
const NEWEST: u32 = 100;

pub fn run(bench: &mut Bench, width: Width) -> Result<()> {
    let keep = match width {
        Width::Columns => Keep::Latest,
        Width::Versions => Keep::All,
    };
    let data = Dataset::generate(Shape { cells: 1, ..Shape::USUAL }, ROWS);
    let store = bench.open(data, Setup { keep, ..Setup::USUAL })?;
    let cells = bench.args.rows / 10;
    bench.size = format!("{ROWS} rows of {} cells", count(cells));
    let (engine, data) = (&store.engine, &store.data);
    let value = |row, n| data.value(n * ROWS + row, 0, 0);

    for row in 0..ROWS {
        let values = Vec::from_iter((0..cells).map(|n| value(row, n)));
        for (first, batch) in (0..).step_by(1000).zip(values.chunks(1000)) {
            match engine.append(&data.key(row), width, first, batch) {
                Err(error) if error.is::<Unsupported>() => return Ok(()),
                result => result?,
            }
        }
    }
    engine.flush()?;
    store.wait_until_idle()?;

    // Reads come first, so that every engine's rows are of the same length.
    let read_newest = |plan: Plan, appended: u64| {
        let run = plan.run(|n, got| engine.read_newest(&data.key(n % ROWS), width, NEWEST, got))?;
        run.check(|n, expected| {
            let row = n % ROWS;
            let length = cells + (appended + ROWS - 1 - row) / ROWS;
            (0..length).rev().take(NEWEST as usize).for_each(|n| expected.add(value(row, n)));
        })
    };
    let plan = Plan::lasting(bench.args.seconds);
    bench.line("newest-100", || read_newest(plan, 0))?;
    bench.line("append", || {
        let run = store.time_writes(cells * ROWS, bench.time_limit(2), |n| {
            let (row, n) = (n % ROWS, cells + n / ROWS);
            engine.append(&data.key(row), width, n, &[value(row, n)])
        })?;
        read_newest(Plan { operations: ROWS, ..plan }, run.done())?;
        Ok(run)
    })
}
