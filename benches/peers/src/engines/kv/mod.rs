//! The key-value stores, and two ways of laying rows out in them.

#[cfg(feature = "fjall")]
pub mod fjall;
pub mod key_per_cell;
pub mod key_per_row;
#[cfg(feature = "lmdb")]
pub mod lmdb;
#[cfg(feature = "rocksdb")]
pub mod rocksdb;
#[cfg(feature = "surrealkv")]
pub mod surrealkv;

use std::path::Path;

use anyhow::Result;
use widerow_benches::{Dataset, Key};

use super::{Scan, Setup};

/// An ordered map for each table. The visitors of scans return whether to go on.
pub trait Kv: Sized + Sync + 'static {
    type Batch<'a>: Batch;

    /// `row_prefix_bytes` is given if several keys that start alike make up one row.
    fn open(
        dir: &Path,
        layout: Layout,
        setup: Setup,
        row_prefix_bytes: Option<usize>,
    ) -> Result<Self>;

    fn batch(&self) -> Result<Self::Batch<'_>>;
    fn put(&self, table: usize, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = self.batch()?;
        batch.put(table, key, value)?;
        batch.commit()
    }

    fn get<T>(&self, table: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>>;
    /// Reads the values of those keys that exist, in the order given.
    fn get_many(&self, table: usize, keys: &[Key], mut read: impl FnMut(&[u8])) -> Result<()> {
        keys.iter().try_for_each(|key| self.get(table, key, &mut read).map(drop))
    }
    /// Visits the values of the keys that start with a row's key.
    fn scan_row(&self, table: usize, row: &[u8], visit: impl FnMut(&[u8]) -> bool) -> Result<()>;
    /// Visits the keys and values in the scan's range and direction. The rest is up to the caller.
    fn scan(&self, scan: &Scan, visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()>;

    fn expire_before(&self, _key: &[u8]) -> Result<()> {
        Ok(())
    }
    fn flush(&self) -> Result<()>;
    fn wait_for_background(&self) -> Result<()> {
        Ok(())
    }
    fn compact(&self) -> Result<()>;
    /// Closes the store, so that it can be opened again.
    fn close(self) -> Result<()> {
        Ok(())
    }
}

/// Writes that are committed together.
pub trait Batch {
    fn put(&mut self, table: usize, key: &[u8], value: &[u8]) -> Result<()>;
    fn delete(&mut self, table: usize, key: &[u8]) -> Result<()>;
    fn commit(self) -> Result<()>;
}

/// What a store is told of the data that it will hold.
#[derive(Clone, Copy)]
pub struct Layout {
    pub tables: usize,
    /// Whether the values are so large that an expert would store them apart from the keys.
    pub large_values: bool,
}

impl From<&Dataset> for Layout {
    fn from(data: &Dataset) -> Self {
        Self { tables: data.tables, large_values: data.value(0, 0, 0).len() >= 4096 }
    }
}
