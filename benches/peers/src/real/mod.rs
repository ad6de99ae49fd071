//! A database of real rows together with what it should hold. Each read checks its answers.
//!
//! The keys of a timed line are made beforehand, so that the clock sees little but the engine.

pub mod data;

use std::cell::RefCell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use widerow_benches::{Key, draw};

use self::data::{Change, Data};
use crate::digest::Digest;
use crate::engines::Setup;
use crate::engines::real::{self, ChangedRow, RealEngine, Select};
use crate::process;
use crate::timing::{Plan, Run};

/// More point reads a second than any engine makes. A line ends early if it uses up its keys.
const MOST_READS_PER_SECOND: f64 = 4e6;
const MOST_KEYS: u64 = 1 << 23;
const COLD_ROWS: u64 = 2_000;
const SHORT_SCAN_ROWS: usize = 20;
const CHANGES_PER_COMMIT: usize = 256;

pub struct RealStore {
    pub engine: Box<dyn RealEngine>,
    pub data: Data,
    name: String,
    setup: Setup,
    dir: TempDir,
}

impl RealStore {
    pub fn open(name: &str, data: Data, setup: Setup) -> Result<Self> {
        Self::open_in(TempDir::new()?, name.into(), data, setup)
    }

    fn open_in(dir: TempDir, name: String, data: Data, setup: Setup) -> Result<Self> {
        let engine = real::open(&name, dir.path(), &data.schema, setup)?;
        process::wait_until_quiet()?;
        Ok(Self { engine, data, name, setup, dir })
    }

    /// Closes the database and opens it again, with its files out of the page cache.
    pub fn reopen_cold(self) -> Result<Self> {
        let Self { engine, data, name, setup, dir } = self;
        engine.close()?;
        // The kernel keeps pages that are mapped, so this must come between closing and opening.
        process::drop_from_page_cache(dir.path())?;
        let store = Self::open_in(dir, name, data, setup)?;
        // And again, so that no engine gains from what the kernel read ahead as it opened.
        process::drop_from_page_cache(store.dir.path())?;
        Ok(store)
    }

    pub fn disk_bytes(&self) -> u64 {
        process::disk_bytes(self.dir.path())
    }

    /// Flushes and waits for background work to end. Returns the time that this took.
    pub fn flush(&self) -> Result<Duration> {
        let start = Instant::now();
        self.engine.flush()?;
        Ok(process::wait_until_quiet()? - start)
    }

    /// Returns the time that it took.
    pub fn compact(&self) -> Result<Duration> {
        let start = Instant::now();
        self.engine.compact()?;
        Ok(process::wait_until_quiet()? - start)
    }

    /// Fills the page cache, and then the engine's by reading a row from about every block.
    pub fn warm(&self) -> Result<()> {
        process::read_into_page_cache(self.dir.path())?;
        let step = (1024 * self.data.rows / self.data.field_bytes).max(1) as usize;
        let rows = Vec::from_iter(self.data.sorted_rows().iter().copied().step_by(step));
        self.time_rows(&rows, Duration::MAX).map(drop).context("warming the cache")
    }

    /// Times the writing of every row, one to a commit, with the flush and compactions it causes.
    pub fn load(&self) -> Result<Run> {
        let mut run = plan(self.data.rows as usize, Duration::MAX).run(|row, _| {
            let fields = Vec::from_iter(self.data.loaded_fields(row as u32));
            self.engine.write_row(&self.data.key(row as u32), &fields)
        })?;
        run.elapsed += self.flush()?;
        Ok(run)
    }

    /// Overwrites a cell of a random row for each of `numbers`, untimed and many to a commit.
    pub fn overwrite(&mut self, numbers: Range<u64>) -> Result<()> {
        for first in numbers.clone().step_by(CHANGES_PER_COMMIT) {
            let change = |n| self.data.draw_change(self.data.draw_row(0x0f, n), n);
            let changes = Vec::from_iter((first..numbers.end).take(CHANGES_PER_COMMIT).map(change));
            changes.iter().for_each(|&change| self.data.record(change));
            let rows = changes.iter().map(|&change| ChangedRow {
                key: self.data.key(change.row),
                changed: self.data.new_field(change),
                fields: self.data.fields(change.row).collect(),
            });
            self.engine.write_changes(&Vec::from_iter(rows))?;
        }
        Ok(())
    }

    /// Times these overwrites, one to a commit, with the flush and compactions that they cause.
    pub fn time_changes(&mut self, changes: &[Change]) -> Result<Run> {
        let mut run = plan(changes.len(), Duration::MAX).run(|n, _| {
            let change = changes[n as usize];
            self.engine.replace_cell(&self.data.key(change.row), self.data.new_field(change))
        })?;
        run.elapsed += self.flush()?;
        changes.iter().for_each(|&change| self.data.record(change));
        Ok(run)
    }

    /// Enough uniformly drawn rows for point reads that last `time`.
    pub fn draw_rows(&self, stream: u64, time: Duration) -> Vec<u32> {
        let count = ((time.as_secs_f64() * MOST_READS_PER_SECOND) as u64).min(MOST_KEYS);
        (0..count).map(|n| self.data.draw_row(stream, n)).collect()
    }

    pub fn time_rows(&self, rows: &[u32], time: Duration) -> Result<Run> {
        let keys = self.keys(rows);
        let run =
            plan(rows.len(), time).run(|n, got| self.engine.read_row(&keys[n as usize], got))?;
        run.check(|n, expected| expect_row(&self.data, rows[n as usize], expected))
    }

    /// Times reads of a random cell from each of `rows`.
    pub fn time_cells(&self, rows: &[u32], time: Duration) -> Result<Run> {
        let cell = |(n, &row)| (self.data.key(row), self.data.draw_column(row, n));
        let cells = Vec::from_iter((0..).zip(rows).map(cell));
        let run = plan(rows.len(), time).run(|n, got| {
            let (key, column) = &cells[n as usize];
            self.engine.read_cell(key, *column, got)
        })?;
        run.check(|n, expected| {
            let fields = self.data.fields(rows[n as usize]);
            let wanted = fields.filter(|field| field.0 == cells[n as usize].1);
            wanted.for_each(|(_, value)| expected.add_field(value.as_bytes()));
        })
    }

    /// Times reads of random rows, `group` to a call. Also returns the bytes from the disk for each.
    pub fn time_cold_rows(&self, group: usize) -> Result<(Run, f64)> {
        let rows = Vec::from_iter((0..COLD_ROWS).map(|n| self.data.draw_row(0xcd, n)));
        let keys = self.keys(&rows);
        let before = process::read_bytes()?;
        let mut run = Plan { stride: 1, ..plan(rows.len() / group, Duration::MAX) }.run(
            |n, got| match &keys[n as usize * group..][..group] {
                [key] => self.engine.read_row(key, got),
                keys => self.engine.read_rows(keys, got),
            },
        )?;
        process::wait_until_quiet()?;
        let bytes = process::read_bytes()? - before;
        ensure!(bytes > 0, "nothing was read from a disk: is --dir in memory?");
        run.weight = group as u64;
        let run = run.check(|n, expected| {
            let rows = &rows[n as usize * group..][..group];
            rows.iter().for_each(|&row| expect_row(&self.data, row, expected));
        })?;
        Ok((run, bytes as f64 / rows.len() as f64))
    }

    /// Scans the whole table once, and again until `time` is up. The rate counts every row passed.
    pub fn time_scan(&self, select: Select, time: Duration) -> Result<Run> {
        let mut whole = Digest::default();
        expect_scan(&self.data, self.data.sorted_rows(), select, &mut whole);
        ensure!(whole != Digest::default(), "the scan selects nothing");
        let mut run = Plan::lasting(time).run(|_, _| {
            let mut got = Digest::default();
            self.engine.scan(&[], None, select, &mut got)?;
            ensure!(got == whole, "wrong answers: got {got:?}, expected {whole:?}");
            Ok(())
        })?;
        run.weight = self.data.rows;
        Ok(run)
    }

    /// Times pairs of an overwrite of one cell and a short scan from another place.
    pub fn time_short_scans(&mut self, time: Duration) -> Result<Run> {
        let data = &self.data;
        let starts = data.rows.saturating_sub(SHORT_SCAN_ROWS as u64);
        ensure!(starts > 0, "there are too few rows");
        let steps = Vec::from_iter(
            (0..)
                .zip(self.draw_rows(4, time / 4))
                .map(|(n, row)| (data.draw_change(row, n), draw(5, n, starts) as usize)),
        );
        let calls = Vec::from_iter(steps.iter().map(|&(change, place)| {
            (data.key(change.row), data.new_field(change), data.key(data.sorted_rows()[place]))
        }));
        let mut run = Plan { stride: 1, ..plan(steps.len(), time) }.run(|n, got| {
            let (key, field, start) = &calls[n as usize];
            self.engine.replace_cell(key, *field)?;
            self.engine.scan(start, Some(SHORT_SCAN_ROWS as u64), Select::Rows, got)
        })?;
        let end = Instant::now();
        run.elapsed += process::wait_until_quiet()? - end;

        let data = RefCell::new(&mut self.data);
        run.check(|n, expected| {
            let ((change, place), mut data) = (steps[n as usize], data.borrow_mut());
            data.record(change);
            let rows = &data.sorted_rows()[place..][..SHORT_SCAN_ROWS];
            expect_scan(&data, rows, Select::Rows, expected);
        })
    }

    fn keys(&self, rows: &[u32]) -> Vec<Key> {
        rows.iter().map(|&row| self.data.key(row)).collect()
    }
}

fn plan(operations: usize, time: Duration) -> Plan {
    Plan { operations: operations as u64, stride: 16, ..Plan::lasting(time) }
}

fn expect_row(data: &Data, row: u32, digest: &mut Digest) {
    data.fields(row).for_each(|(_, value)| digest.add_field(value.as_bytes()));
}

fn expect_scan(data: &Data, rows: &[u32], select: Select, digest: &mut Digest) {
    for &row in rows {
        let mut fields = data.fields(row).filter(|&field| select.passes(field)).peekable();
        if fields.peek().is_some() {
            digest.add_field(&data.key(row));
            fields.for_each(|(_, value)| digest.add_field(value.as_bytes()));
        }
    }
}
