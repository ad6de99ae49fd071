//! pigeonhole, which has the same data model.

use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use pigeonhole::{Compaction, Durability, Family, Options, Pigeonhole, RowRef, Table, ValueFilter};
use widerow_benches::{Column, Dataset, Key, NewCell, NewRow};

use super::row_locks::RowLocks;
use super::{Engine, Filter, Keep, Scan, Setup, Unsupported, Width, plus_one};
use crate::digest::Digest;

struct Adapter {
    tables: Vec<Table>,
    db: Pigeonhole,
    columns: Vec<Column>,
    locks: RowLocks,
}

pub fn open(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Engine>> {
    let shards = std::thread::available_parallelism()?.get();
    let row_cache_bytes = setup.cache_bytes() / 8;
    let options = Options::default()
        .durability(if setup.synced { Durability::GroupSync } else { Durability::Buffered })
        // A shard's budget also holds the memtables that are being flushed, which the other peers
        // get on top of theirs.
        .memtable_budget((2 * setup.write_buffer_bytes() / shards) as u64)
        .row_cache(row_cache_bytes)
        .block_cache(setup.cache_bytes() - row_cache_bytes);
    let db = Pigeonhole::open(dir.join("data.phdb"), options)?;
    let family = match setup.keep {
        Keep::Latest => Family::default().max_versions(1),
        Keep::All => Family::default(),
        Keep::For(age) => Family::default().ttl(age).compaction(Compaction::FifoByTime),
    };
    let mut tables = Vec::new();
    for n in 0..data.tables {
        let table = db.table(&format!("t{n}"))?;
        let families = data.families().into_iter();
        tables.push(families.fold(table, |t, name| t.family(name, family.clone())).create()?);
    }
    Ok(Box::new(Adapter { tables, db, columns: data.columns.clone(), locks: RowLocks::default() }))
}

impl Engine for Adapter {
    fn write_rows(&self, rows: &[NewRow]) -> Result<()> {
        if let [row] = rows {
            let mut mutation = self.tables[row.table].mutate(&row.key);
            for (column, value) in self.columns.iter().zip(row.values()) {
                mutation = mutation.put(&column.family, &column.qualifier, value);
            }
            return Ok(mutation.commit().map(drop)?);
        }
        let mut batch = self.db.write_batch();
        for row in rows {
            for (Column { family, qualifier }, value) in self.columns.iter().zip(row.values()) {
                batch.put(&self.tables[row.table], &row.key, family, qualifier, value);
            }
        }
        Ok(batch.commit().map(drop)?)
    }

    fn replace_cells(&self, cells: &[NewCell]) -> Result<()> {
        if let [cell] = cells {
            let Column { family, qualifier } = &self.columns[cell.column];
            let mutation = self.tables[cell.table].mutate(&cell.key);
            return Ok(mutation.put(family, qualifier, cell.value).commit().map(drop)?);
        }
        let mut batch = self.db.write_batch();
        for cell in cells {
            let Column { family, qualifier } = &self.columns[cell.column];
            batch.put(&self.tables[cell.table], &cell.key, family, qualifier, cell.value);
        }
        Ok(batch.commit().map(drop)?)
    }

    fn delete_rows(&self, keys: &[Key]) -> Result<()> {
        let mut batch = self.db.write_batch();
        for key in keys {
            batch.delete_row(&self.tables[0], key);
        }
        Ok(batch.commit().map(drop)?)
    }

    // Its own `incr` is blind: it cannot tell the caller which sum was theirs.
    fn increment(&self, key: &[u8]) -> Result<i64> {
        let (table, Column { family, qualifier }) = (&self.tables[0], &self.columns[0]);
        let _lock = self.locks.lock(key);
        let sum =
            table.get(key, family, qualifier)?.map_or(Ok(1), |cell| plus_one(cell.value()))?;
        table.mutate(key).put(family, qualifier, &sum.to_be_bytes()).commit()?;
        Ok(sum)
    }

    fn append(&self, key: &[u8], width: Width, first: u64, values: &[&[u8]]) -> Result<()> {
        let Column { family, qualifier } = &self.columns[0];
        let mut mutation = self.tables[0].mutate(key);
        for (n, value) in (first..).zip(values) {
            mutation = match width {
                Width::Columns => mutation.put(family, &(!n).to_be_bytes(), value),
                Width::Versions => mutation.put_at(family, qualifier, n, value),
            };
        }
        Ok(mutation.commit().map(drop)?)
    }

    fn read_cell(&self, table: usize, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        let Column { family, qualifier } = &self.columns[column];
        if let Some(cell) = self.tables[table].get(key, family, qualifier)? {
            got.add(cell.value());
        }
        Ok(())
    }

    fn read_row(&self, table: usize, key: &[u8], got: &mut Digest) -> Result<()> {
        if let Some(row) = self.tables[table].row(key).read()? {
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn read_newest(&self, key: &[u8], width: Width, cells: u32, got: &mut Digest) -> Result<()> {
        let read = match width {
            Width::Columns => self.tables[0].row(key).column_limit(cells),
            Width::Versions => self.tables[0].row(key).versions(cells),
        };
        if let Some(row) = read.read()? {
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan, got: &mut Digest) -> Result<()> {
        if scan.reverse {
            return Err(Unsupported.into());
        }
        let end = scan.end.map_or(Bound::Unbounded, Bound::Excluded);
        let read = self.tables[scan.table].scan_bounds(Bound::Included(scan.start), end);
        let read = match scan.filter {
            Filter::None => read,
            Filter::Column(n) => {
                let only = Bound::Included(&self.columns[n].qualifier[..]);
                read.family(&self.columns[n].family).qualifier_bounds(only, only)
            }
            Filter::FirstByte(byte) => read.value_filter(ValueFilter::Prefix(vec![byte])),
        };
        let mut rows = read.limit(scan.limit).iter()?;
        while let Some(row) = rows.next_ref()? {
            got.add(row.key());
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn compact(&self) -> Result<()> {
        self.db.compact()?;
        Ok(self.db.shrink().map(drop)?)
    }
}

fn feed_cells(row: &RowRef, digest: &mut Digest) {
    row.iter().for_each(|entry| digest.add(entry.cell.value()));
}
