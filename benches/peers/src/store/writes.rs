//! The writes that several scenarios share.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use widerow_benches::draw;

use super::Store;
use crate::timing::{Plan, Run};

const BULK_BATCH_BYTES: usize = 64 << 10;
/// Generation 1 is left to overwrites that race with reads.
const REPLACED: u8 = 2;

impl Store {
    #[inline]
    pub fn write_row(&self, rank: u64) -> Result<()> {
        self.engine.write_rows(&[self.data.row(rank, 0)])
    }

    #[inline]
    pub fn replace_cell(&self, (rank, column): (u64, usize), generation: u8) -> Result<()> {
        self.engine.replace_cells(&[self.data.cell(rank, column, generation)])
    }

    /// The `n`th of a uniform sequence of cells, as a rank and a column.
    #[inline]
    pub fn draw_cell(&self, stream: u64, n: u64) -> (u64, usize) {
        (draw(stream, n, self.data.rows), self.draw_column(n))
    }

    #[inline]
    pub fn draw_column(&self, n: u64) -> usize {
        draw(0xc0, n, self.data.columns.len() as u64) as usize
    }

    /// Times `operations` writes with the flush and compactions that they cause. An engine that
    /// reaches the time limit is rated on what it did.
    pub fn time_writes(
        &self,
        operations: u64,
        time_limit: Duration,
        write: impl Fn(u64) -> Result<()> + Sync,
    ) -> Result<Run> {
        let mut run = Plan { operations, ..Plan::lasting(time_limit) }.run(|n, _| write(n))?;
        run.cut_off = run.done() < operations;
        self.add_flush_time(run)
    }

    /// Times the writing of the dataset, a row to a commit.
    pub fn time_load(&self, time_limit: Duration) -> Result<Run> {
        self.time_writes(self.data.rows, time_limit, |n| self.write_row(self.data.arrival(n)))
    }

    /// As [`Store::time_load`], and then adds whatever was cut off.
    pub fn load(&self, time_limit: Duration) -> Result<Run> {
        let run = self.time_load(time_limit)?;
        self.bulk_load(run.done()..self.data.rows)?;
        Ok(run)
    }

    /// Writes some of the dataset's rows, untimed: sorted, and many to a commit.
    pub fn bulk_load(&self, arrivals: Range<u64>) -> Result<()> {
        let mut ranks = Vec::from_iter(arrivals.map(|n| self.data.arrival(n)));
        ranks.sort_unstable();
        for batch in ranks.chunks(BULK_BATCH_BYTES.div_ceil(self.data.row(0, 0).size_bytes())) {
            self.engine.write_rows(&Vec::from_iter(batch.iter().map(|&r| self.data.row(r, 0))))?;
        }
        Ok(())
    }

    /// Times `count` overwrites of random cells, and then does those that were cut off.
    pub fn overwrite(&mut self, count: u64, time_limit: Duration) -> Result<Run> {
        let replace = |n| self.replace_cell(self.overwritten_cell(n), REPLACED);
        let run = self.time_writes(count, time_limit, replace)?;
        self.note_overwrites(0..run.done());
        self.bulk_overwrite(run.done()..count)?;
        Ok(run)
    }

    /// Continues the sequence of [`Store::overwrite`], untimed and many to a commit.
    pub fn bulk_overwrite(&mut self, numbers: Range<u64>) -> Result<()> {
        let mut cells = Vec::from_iter(numbers.clone().map(|n| self.overwritten_cell(n)));
        cells.sort_unstable();
        cells.dedup();
        for batch in cells.chunks(256) {
            let batch = batch.iter().map(|&(rank, column)| self.data.cell(rank, column, REPLACED));
            self.engine.replace_cells(&Vec::from_iter(batch))?;
        }
        self.note_overwrites(numbers);
        Ok(())
    }

    fn overwritten_cell(&self, n: u64) -> (u64, usize) {
        self.draw_cell(0x0f, n)
    }

    fn note_overwrites(&mut self, numbers: Range<u64>) {
        for n in numbers {
            let (rank, column) = self.overwritten_cell(n);
            self.set_generation(rank, column, REPLACED);
        }
    }
}
