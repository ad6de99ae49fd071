//! One key for each cell: the row's key, then a two-byte code in place of the column's name.

use std::path::Path;

use anyhow::Result;
use widerow_benches::{Dataset, Key, NewCell, NewRow};

use super::{Batch, Kv};
use crate::digest::Digest;
use crate::engines::row_locks::RowLocks;
use crate::engines::{Engine, Scan, Setup, Width, plus_one};

struct KeyPerCell<K> {
    kv: K,
    columns: usize,
    locks: RowLocks,
}

pub fn open<K: Kv>(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Engine>> {
    let kv = K::open(dir, data.into(), setup, Some(data.key(0).len()))?;
    Ok(Box::new(KeyPerCell { kv, columns: data.columns.len(), locks: RowLocks::default() }))
}

/// Makes the keys of one row's cells in one buffer.
struct CellKeys {
    buffer: Key,
    row_bytes: usize,
}

impl CellKeys {
    fn of(row: &[u8]) -> Self {
        Self { buffer: Key::from_slice(row), row_bytes: row.len() }
    }

    fn ending(&mut self, suffix: &[u8]) -> &[u8] {
        self.buffer.truncate(self.row_bytes);
        self.buffer.extend_from_slice(suffix);
        &self.buffer
    }

    fn column(&mut self, column: usize) -> &[u8] {
        self.ending(&(column as u16).to_be_bytes())
    }
}

impl<K: Kv> Engine for KeyPerCell<K> {
    fn write_rows(&self, rows: &[NewRow]) -> Result<()> {
        let mut batch = self.kv.batch()?;
        for row in rows {
            let mut keys = CellKeys::of(&row.key);
            for (column, value) in row.values().enumerate() {
                batch.put(row.table, keys.column(column), value)?;
            }
        }
        batch.commit()
    }

    fn replace_cells(&self, cells: &[NewCell]) -> Result<()> {
        if let [cell] = cells {
            return self.kv.put(
                cell.table,
                CellKeys::of(&cell.key).column(cell.column),
                cell.value,
            );
        }
        let mut batch = self.kv.batch()?;
        for cell in cells {
            batch.put(cell.table, CellKeys::of(&cell.key).column(cell.column), cell.value)?;
        }
        batch.commit()
    }

    fn delete_rows(&self, keys: &[Key]) -> Result<()> {
        let mut batch = self.kv.batch()?;
        for key in keys {
            let mut keys = CellKeys::of(key);
            (0..self.columns).try_for_each(|column| batch.delete(0, keys.column(column)))?;
        }
        batch.commit()
    }

    fn increment(&self, key: &[u8]) -> Result<i64> {
        let _lock = self.locks.lock(key);
        let mut keys = CellKeys::of(key);
        let key = keys.column(0);
        let sum = self.kv.get(0, key, plus_one)?.unwrap_or(Ok(1))?;
        self.kv.put(0, key, &sum.to_be_bytes())?;
        Ok(sum)
    }

    fn append(&self, key: &[u8], _: Width, first: u64, values: &[&[u8]]) -> Result<()> {
        let (mut batch, mut keys) = (self.kv.batch()?, CellKeys::of(key));
        for (n, value) in (first..).zip(values) {
            batch.put(0, keys.ending(&(!n).to_be_bytes()), value)?;
        }
        batch.commit()
    }

    fn read_cell(&self, table: usize, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        self.kv.get(table, CellKeys::of(key).column(column), |value| got.add(value)).map(drop)
    }

    fn read_row(&self, table: usize, key: &[u8], got: &mut Digest) -> Result<()> {
        self.kv.scan_row(table, key, take(self.columns, got))
    }

    fn read_newest(&self, key: &[u8], _: Width, cells: u32, got: &mut Digest) -> Result<()> {
        self.kv.scan_row(0, key, take(cells as usize, got))
    }

    fn scan(&self, scan: &Scan, got: &mut Digest) -> Result<()> {
        // Every row has every column, so the codes show where rows end without comparing keys.
        let last_column = if scan.reverse { 0 } else { self.columns - 1 };
        let (mut rows, mut started) = (0, false);
        self.kv.scan(scan, |key, value| {
            let Some((row, code)) = key.split_last_chunk() else { return false };
            let column = u16::from_be_bytes(*code).into();
            if scan.filter.passes(column, value) {
                if !std::mem::replace(&mut started, true) {
                    got.add(row);
                }
                got.add(value);
            }
            if column == last_column {
                rows += u64::from(std::mem::take(&mut started));
            }
            rows < scan.limit
        })
    }

    fn reverses_cells(&self) -> bool {
        true
    }

    fn expire_before(&self, key: &[u8]) -> Result<()> {
        self.kv.expire_before(key)
    }

    fn flush(&self) -> Result<()> {
        self.kv.flush()
    }

    fn wait_for_background(&self) -> Result<()> {
        self.kv.wait_for_background()
    }

    fn compact(&self) -> Result<()> {
        self.kv.compact()
    }
}

/// A visitor that stops after this many values.
fn take(mut values: usize, digest: &mut Digest) -> impl FnMut(&[u8]) -> bool {
    move |value| {
        digest.add(value);
        values -= 1;
        values > 0
    }
}
