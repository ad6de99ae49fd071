//! The reads that several scenarios share. Each checks its answers.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use widerow_benches::draw;

use super::Store;
use crate::digest::Digest;
use crate::engines::Scan;
use crate::timing::{Plan, Run};

/// A full scan goes in pieces of this many rows, so that it can stop on time.
const PIECE_ROWS: u64 = 20_000;

impl Store {
    #[inline]
    pub fn read_row(&self, rank: u64, digest: &mut Digest) -> Result<()> {
        self.engine.read_row(self.data.table(rank), &self.data.key(rank), digest)
    }

    #[inline]
    pub fn read_cell(&self, (rank, column): (u64, usize), digest: &mut Digest) -> Result<()> {
        self.engine.read_cell(self.data.table(rank), &self.data.key(rank), column, digest)
    }

    /// Reads `limit` rows, from `rank` on.
    pub fn read_from(&self, rank: u64, limit: u64, digest: &mut Digest) -> Result<()> {
        self.engine.scan(&Scan { start: &self.data.key(rank), limit, ..Scan::ALL }, digest)
    }

    pub fn time_cells(&self, time: Duration) -> Result<Run> {
        let run = point_plan(time).run(|n, got| self.read_cell(self.draw_cell(1, n), got))?;
        run.check(|n, expected| {
            let (rank, column) = self.draw_cell(1, n);
            expected.add(self.value(rank, column));
        })
    }

    pub fn time_rows(&self, time: Duration) -> Result<Run> {
        let rank = |n| draw(2, n, self.data.rows);
        let run = point_plan(time).run(|n, got| self.read_row(rank(n), got))?;
        run.check(|n, expected| self.expect_row(rank(n), expected))
    }

    pub fn time_missing_rows(&self, time: Duration) -> Result<Run> {
        let key = |n| self.data.missing_key(draw(3, n, self.data.rows));
        point_plan(time).run(|n, got| self.engine.read_row(0, &key(n), got))?.check(|_, _| ())
    }

    /// Scans the tables over and over, with the direction and filter of `how`.
    pub fn time_scan(&self, time: Duration, how: Scan) -> Result<Run> {
        let tables = self.data.tables as u64;
        let rows = PIECE_ROWS.min(self.data.rows / tables);
        let pieces = self.data.rows / (rows * tables);
        let piece = |n: u64| {
            let forward = n / tables % pieces;
            let first = if how.reverse { pieces - 1 - forward } else { forward } * rows * tables;
            ((n % tables) as usize, first..first + rows * tables)
        };
        let mut run = Plan::lasting(time).run(|n, got| self.scan(piece(n), how, got))?;
        run.weight = rows;
        run.check(|n, expected| self.expect_scan(piece(n), how, expected))
    }

    /// Brings the data into the engine's cache, by reading a row from about every block.
    pub fn warm(&self) -> Result<()> {
        let step = (2048 / self.data.row(0, 0).size_bytes()).max(1);
        self.check_rows((0..self.data.rows).step_by(step))
    }

    /// Fails unless these rows hold what they should.
    pub fn check_rows(&self, ranks: impl Iterator<Item = u64>) -> Result<()> {
        let ranks = Vec::from_iter(ranks);
        let run = untimed(ranks.len()).run(|n, got| self.read_row(ranks[n as usize], got))?;
        let run = run.check(|n, expected| self.expect_row(ranks[n as usize], expected));
        run.map(drop).context("reading rows back")
    }

    /// Fails unless the whole dataset is there, with nothing in between.
    pub fn check_all(&self) -> Result<()> {
        let table = |n| (n as usize, 0..self.data.rows);
        let run = untimed(self.data.tables).run(|n, got| self.scan(table(n), Scan::ALL, got))?;
        let run = run.check(|n, expected| self.expect_scan(table(n), Scan::ALL, expected));
        run.map(drop).context("scanning everything")
    }

    fn scan(&self, (table, ranks): (usize, Range<u64>), how: Scan, got: &mut Digest) -> Result<()> {
        let (start, end) = (self.data.key(ranks.start), self.data.key(ranks.end));
        self.engine.scan(&Scan { table, start: &start, end: Some(&end), ..how }, got)
    }

    fn expect_scan(&self, (table, ranks): (usize, Range<u64>), how: Scan, digest: &mut Digest) {
        let mut ranks = Vec::from_iter(ranks.skip(table).step_by(self.data.tables));
        let mut columns = Vec::from_iter(0..self.data.columns.len());
        if how.reverse {
            ranks.reverse();
            if self.engine.reverses_cells() {
                columns.reverse();
            }
        }
        for rank in ranks {
            let cells = columns.iter().map(|&column| (column, self.value(rank, column)));
            how.filter.feed_row(&self.data.key(rank), cells, digest);
        }
    }
}

fn untimed(operations: usize) -> Plan {
    Plan { operations: operations as u64, ..Plan::lasting(Duration::MAX) }
}

fn point_plan(time: Duration) -> Plan {
    Plan { stride: 16, ..Plan::lasting(time) }
}
