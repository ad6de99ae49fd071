//! A real row as one value of a key-value store: each field's length and bytes, in order of column.
//! In a sparse data set, a bitmap of the columns that the row has comes first.

use std::path::Path;

use anyhow::{Context, Result};
use widerow_benches::Key;

use super::{ChangedRow, RealEngine, Select};
use crate::digest::Digest;
use crate::engines::kv::key_per_row::{push_value, unpack};
use crate::engines::kv::{Batch, Kv, Layout};
use crate::engines::{Scan, Setup};
use crate::real::data::{Field, Schema};

struct Packed<K> {
    kv: K,
    bitmap_bytes: usize,
}

pub fn open<K: Kv>(dir: &Path, schema: &Schema, setup: Setup) -> Result<Box<dyn RealEngine>> {
    let kv = K::open(dir, Layout { tables: 1, large_values: false }, setup, None)?;
    let bitmap_bytes = if schema.sparse { schema.columns.len().div_ceil(8) } else { 0 };
    Ok(Box::new(Packed { kv, bitmap_bytes }))
}

impl<K> Packed<K> {
    fn pack(&self, fields: &[Field]) -> Vec<u8> {
        let most_bytes: usize = fields.iter().map(|(_, value)| value.len() + 5).sum();
        let mut row = Vec::with_capacity(self.bitmap_bytes + most_bytes);
        row.resize(self.bitmap_bytes, 0);
        for &(column, value) in fields {
            if self.bitmap_bytes > 0 {
                row[column / 8] |= 1 << (column % 8);
            }
            push_value(&mut row, value.as_bytes());
        }
        row
    }

    /// A column's place among the row's values, if the row has it.
    #[inline]
    fn place(&self, row: &[u8], column: usize) -> Option<usize> {
        if self.bitmap_bytes == 0 {
            return Some(column);
        }
        let (byte, bit) = (row[column / 8], 1 << (column % 8));
        let earlier: u32 = row[..column / 8].iter().map(|byte| byte.count_ones()).sum();
        (byte & bit != 0).then(|| (earlier + (byte & (bit - 1)).count_ones()) as usize)
    }

    #[inline]
    fn value<'a>(&self, row: &'a [u8], column: usize) -> Option<&'a [u8]> {
        unpack(&row[self.bitmap_bytes..]).nth(self.place(row, column)?)
    }

    #[inline]
    fn feed_values(&self, row: &[u8], digest: &mut Digest) {
        unpack(&row[self.bitmap_bytes..]).for_each(|value| digest.add_field(value));
    }
}

impl<K: Kv> RealEngine for Packed<K> {
    fn write_row(&self, key: &[u8], fields: &[Field]) -> Result<()> {
        self.kv.put(0, key, &self.pack(fields))
    }

    // These lines have one thread, so the read and the write need no lock.
    fn replace_cell(&self, key: &[u8], (column, value): Field) -> Result<()> {
        let row = self.kv.get(0, key, |old| {
            let place = self.place(old, column)?;
            let (bitmap, values) = old.split_at(self.bitmap_bytes);
            let mut row = Vec::with_capacity(old.len() + value.len() + 5);
            row.extend_from_slice(bitmap);
            for (n, old) in unpack(values).enumerate() {
                push_value(&mut row, if n == place { value.as_bytes() } else { old });
            }
            Some(row)
        })?;
        self.kv.put(0, key, &row.flatten().context("a cell is missing")?)
    }

    fn write_changes(&self, rows: &[ChangedRow]) -> Result<()> {
        let mut batch = self.kv.batch()?;
        rows.iter().try_for_each(|row| batch.put(0, &row.key, &self.pack(&row.fields)))?;
        batch.commit()
    }

    fn read_cell(&self, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        self.kv.get(0, key, |row| self.value(row, column).map(|v| got.add_field(v))).map(drop)
    }

    fn read_row(&self, key: &[u8], got: &mut Digest) -> Result<()> {
        self.kv.get(0, key, |row| self.feed_values(row, got)).map(drop)
    }

    fn read_rows(&self, keys: &[Key], got: &mut Digest) -> Result<()> {
        self.kv.get_many(0, keys, |row| self.feed_values(row, got))
    }

    fn scan(
        &self,
        start: &[u8],
        limit: Option<u64>,
        select: Select,
        got: &mut Digest,
    ) -> Result<()> {
        let (scan, mut left) = (Scan { start, ..Scan::ALL }, limit.unwrap_or(u64::MAX));
        let (column, prefix) = match select {
            Select::Rows => {
                return self.kv.scan(&scan, |key, row| {
                    got.add_field(key);
                    self.feed_values(row, got);
                    left -= 1;
                    left > 0
                });
            }
            Select::Column(column) => (column, &[][..]),
            Select::Prefix(column, prefix) => (column, prefix.as_bytes()),
        };
        // Testing the first byte here saves most calls to `memcmp`.
        let passes = |value: &&[u8]| {
            prefix.is_empty() || value.first() == prefix.first() && value.starts_with(prefix)
        };
        self.kv.scan(&scan, |key, row| {
            if let Some(value) = self.value(row, column).filter(passes) {
                got.add_field(key);
                got.add_field(value);
                left -= 1;
            }
            left > 0
        })
    }

    fn flush(&self) -> Result<()> {
        self.kv.flush()?;
        self.kv.wait_for_background()
    }

    fn compact(&self) -> Result<()> {
        self.kv.compact()?;
        self.kv.wait_for_background()
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.kv.close()
    }
}
