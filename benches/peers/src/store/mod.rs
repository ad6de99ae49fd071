//! A database together with what it should hold.

mod reads;
mod writes;

use std::time::Instant;

use anyhow::Result;
use tempfile::TempDir;
use widerow_benches::Dataset;

use crate::digest::Digest;
use crate::engines::{self, Engine, Setup};
use crate::process;
use crate::timing::Run;

pub struct Store {
    pub engine: Box<dyn Engine>,
    pub data: Dataset,
    /// The generation that each cell holds, by rank and column. Those past the end hold 0.
    generations: Vec<u8>,
    dir: TempDir,
}

impl Store {
    pub fn open(engine: &str, data: Dataset, setup: Setup) -> Result<Self> {
        let dir = TempDir::new()?;
        let engine = engines::open(engine, dir.path(), &data, setup)?;
        process::wait_until_quiet()?;
        Ok(Self { engine, data, generations: Vec::new(), dir })
    }

    pub fn disk_bytes(&self) -> u64 {
        process::disk_bytes(self.dir.path())
    }

    /// Waits for background work to end, and returns when it did.
    pub fn wait_until_idle(&self) -> Result<Instant> {
        self.engine.wait_for_background()?;
        process::wait_until_quiet()
    }

    /// Adds to a run the time that its background work still takes.
    pub fn add_background_time(&self, mut run: Run) -> Result<Run> {
        let start = Instant::now();
        run.elapsed += self.wait_until_idle()? - start;
        Ok(run)
    }

    /// As [`Store::add_background_time`], after a flush, so that no engine gains by putting work off.
    pub fn add_flush_time(&self, mut run: Run) -> Result<Run> {
        let start = Instant::now();
        self.engine.flush()?;
        run.elapsed += start.elapsed();
        self.add_background_time(run)
    }

    pub fn compact(&self) -> Result<()> {
        self.engine.flush()?;
        self.engine.compact()?;
        self.wait_until_idle().map(drop)
    }

    /// Records that a cell has been overwritten with `generation`.
    pub fn set_generation(&mut self, rank: u64, column: usize, generation: u8) {
        let cell_index = self.cell_index(rank, column);
        if cell_index >= self.generations.len() {
            self.generations.resize(cell_index + 1, 0);
        }
        self.generations[cell_index] = generation;
    }

    /// What a cell should hold.
    pub fn value(&self, rank: u64, column: usize) -> &[u8] {
        let generation = self.generations.get(self.cell_index(rank, column));
        self.data.value(rank, column, generation.copied().unwrap_or(0))
    }

    /// Adds to `digest` what a read of a row should return.
    pub fn expect_row(&self, rank: u64, digest: &mut Digest) {
        (0..self.data.columns.len()).for_each(|column| digest.add(self.value(rank, column)));
    }

    /// Adds to `digest` what a scan over whole rows should return.
    pub fn expect_rows(&self, ranks: impl Iterator<Item = u64>, digest: &mut Digest) {
        for rank in ranks {
            digest.add(&self.data.key(rank));
            self.expect_row(rank, digest);
        }
    }

    fn cell_index(&self, rank: u64, column: usize) -> usize {
        rank as usize * self.data.columns.len() + column
    }
}
