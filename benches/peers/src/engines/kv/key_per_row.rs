//! One key for each row, with its values packed together. It has no versions and a fixed schema,
//! and changes a cell by reading and rewriting the row.
//!
//! Each value follows its length: one byte, or 255 and then four bytes.

use std::path::Path;

use anyhow::{Context, Result};
use widerow_benches::{Dataset, Key, NewCell, NewRow};

use super::{Batch, Kv};
use crate::digest::Digest;
use crate::engines::row_locks::RowLocks;
use crate::engines::{Engine, Scan, Setup, Unsupported, Width, plus_one};

struct KeyPerRow<K> {
    kv: K,
    locks: RowLocks,
}

pub fn open<K: Kv>(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Engine>> {
    Ok(Box::new(KeyPerRow {
        kv: K::open(dir, data.into(), setup, None)?,
        locks: RowLocks::default(),
    }))
}

fn pack<'a>(values: impl IntoIterator<Item = &'a [u8]>, about_bytes: usize) -> Vec<u8> {
    let mut packed = Vec::with_capacity(about_bytes + 64);
    values.into_iter().for_each(|value| push_value(&mut packed, value));
    packed
}

#[inline]
pub fn push_value(packed: &mut Vec<u8>, value: &[u8]) {
    packed.push(value.len().min(255) as u8);
    if value.len() >= 255 {
        packed.extend((value.len() as u32).to_le_bytes());
    }
    packed.extend_from_slice(value);
}

#[inline]
pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match *packed.split_off_first()? {
            255 => u32::from_le_bytes(*packed.split_off(..4)?.first_chunk()?) as usize,
            short => short.into(),
        };
        packed.split_off(..length)
    })
}

impl<K: Kv> Engine for KeyPerRow<K> {
    fn write_rows(&self, rows: &[NewRow]) -> Result<()> {
        let mut batch = self.kv.batch()?;
        for row in rows {
            batch.put(row.table, &row.key, &pack(row.values(), row.size_bytes()))?;
        }
        batch.commit()
    }

    // Each cell is a commit of its own here, because the next may be in the same row.
    fn replace_cells(&self, cells: &[NewCell]) -> Result<()> {
        cells.iter().try_for_each(|cell| {
            let _lock = self.locks.lock(&cell.key);
            let packed = self.kv.get(cell.table, &cell.key, |old| {
                let values = unpack(old).enumerate();
                pack(
                    values.map(|(n, old)| if n == cell.column { cell.value } else { old }),
                    old.len(),
                )
            })?;
            self.kv.put(cell.table, &cell.key, &packed.context("a row is missing")?)
        })
    }

    fn delete_rows(&self, keys: &[Key]) -> Result<()> {
        let mut batch = self.kv.batch()?;
        keys.iter().try_for_each(|key| batch.delete(0, key))?;
        batch.commit()
    }

    fn increment(&self, key: &[u8]) -> Result<i64> {
        let _lock = self.locks.lock(key);
        let sum = self.kv.get(0, key, |old| plus_one(unpack(old).next().unwrap_or_default()))?;
        let sum = sum.unwrap_or(Ok(1))?;
        self.kv.put(0, key, &pack([&sum.to_be_bytes()[..]], 8))?;
        Ok(sum)
    }

    fn append(&self, _: &[u8], _: Width, _: u64, _: &[&[u8]]) -> Result<()> {
        Err(Unsupported.into())
    }

    fn read_cell(&self, table: usize, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        self.kv.get(table, key, |row| unpack(row).nth(column).map(|value| got.add(value))).map(drop)
    }

    fn read_row(&self, table: usize, key: &[u8], got: &mut Digest) -> Result<()> {
        self.kv.get(table, key, |row| unpack(row).for_each(|value| got.add(value))).map(drop)
    }

    fn read_newest(&self, _: &[u8], _: Width, _: u32, _: &mut Digest) -> Result<()> {
        Err(Unsupported.into())
    }

    fn scan(&self, scan: &Scan, got: &mut Digest) -> Result<()> {
        let mut rows = 0;
        self.kv.scan(scan, |key, row| {
            rows += u64::from(scan.filter.feed_row(key, unpack(row).enumerate(), got));
            rows < scan.limit
        })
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
