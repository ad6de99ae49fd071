//! widerow, with default options apart from the durability and the memory budget.

use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use widerow::{
    Batch, Database, Durability, Family, Filter, Mutation, Options, Query, Row, Table, Timestamp,
    Value,
};
use widerow_benches::{Column, Dataset, Key, NewCell, NewRow};

use super::{Engine, Keep, Scan, Setup, Width};
use crate::digest::Digest;

struct Widerow {
    db: Database,
    tables: Vec<Table>,
    columns: Vec<Column>,
}

pub fn options(setup: Setup) -> Options {
    let durability = if setup.synced { Durability::Synced } else { Durability::Buffered };
    Options::default().durability(durability).memory_budget_bytes(setup.memory_bytes)
}

pub fn open(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Engine>> {
    let db = Database::open_with(dir, options(setup))?;
    let family = |name| match setup.keep {
        Keep::Latest => Family::new(name).max_versions(1),
        Keep::All => Family::new(name),
        Keep::For(age) => Family::new(name).max_age(age),
    };
    let families = Vec::from_iter(data.families().into_iter().map(family));
    let tables = (0..data.tables).map(|n| db.create_table(&format!("t{n}"), families.clone()));
    let tables = tables.collect::<Result<_, _>>()?;
    Ok(Box::new(Widerow { db, tables, columns: data.columns.clone() }))
}

impl Widerow {
    fn commit<T>(&self, items: &[T], mutation: impl Fn(&T) -> (usize, Mutation)) -> Result<()> {
        if let [item] = items {
            let (table, mutation) = mutation(item);
            self.tables[table].apply(&mutation)?;
        } else {
            let mutations = items.iter().map(mutation);
            let add = |batch: Batch, (table, mutation)| batch.with(&self.tables[table], mutation);
            self.db.commit(mutations.fold(Batch::new(), add))?;
        }
        Ok(())
    }
}

impl Engine for Widerow {
    fn write_rows(&self, rows: &[NewRow]) -> Result<()> {
        self.commit(rows, |row| {
            let mut mutation = Mutation::row(&row.key);
            for (column, value) in self.columns.iter().zip(row.values()) {
                mutation = mutation.set(&column.family, &column.qualifier, value);
            }
            (row.table, mutation)
        })
    }

    fn replace_cells(&self, cells: &[NewCell]) -> Result<()> {
        if let [cell] = cells {
            let Column { family, qualifier } = &self.columns[cell.column];
            return Ok(self.tables[cell.table].replace(&cell.key, family, qualifier, cell.value)?);
        }
        self.commit(cells, |cell| {
            let Column { family, qualifier } = &self.columns[cell.column];
            (cell.table, Mutation::row(&cell.key).replace(family, qualifier, cell.value))
        })
    }

    fn delete_rows(&self, keys: &[Key]) -> Result<()> {
        self.commit(keys, |key| (0, Mutation::row(key).delete_row()))
    }

    fn increment(&self, key: &[u8]) -> Result<i64> {
        let Column { family, qualifier } = &self.columns[0];
        Ok(self.tables[0].increment(key, family, qualifier, 1)?)
    }

    fn append(&self, key: &[u8], width: Width, first: u64, values: &[&[u8]]) -> Result<()> {
        let Column { family, qualifier } = &self.columns[0];
        let add = |mutation: Mutation, (n, value): (u64, _)| match width {
            Width::Columns => mutation.set(family, (!n).to_be_bytes(), value),
            Width::Versions => {
                mutation.set_at(family, qualifier, Timestamp::from_micros(n as i64), value)
            }
        };
        self.tables[0].apply((first..).zip(values).fold(Mutation::row(key), add))?;
        Ok(())
    }

    fn read_cell(&self, table: usize, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        let Column { family, qualifier } = &self.columns[column];
        if let Some(cell) = self.tables[table].get_cell(key, family, qualifier)? {
            feed_value(cell.value(), got);
        }
        Ok(())
    }

    fn read_row(&self, table: usize, key: &[u8], got: &mut Digest) -> Result<()> {
        if let Some(row) = self.tables[table].get_row(key)? {
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn read_newest(&self, key: &[u8], width: Width, cells: u32, got: &mut Digest) -> Result<()> {
        let filter = match width {
            Width::Columns => Filter::FirstCells(cells.into()),
            Width::Versions => Filter::latest(cells.into()),
        };
        if let Some(row) = self.tables[0].get_row_with(key, &filter)? {
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan, got: &mut Digest) -> Result<()> {
        let mut query = match scan.end {
            Some(end) => Query::range(scan.start..end),
            None => Query::range(scan.start..),
        };
        query.limit = (scan.limit < u64::MAX).then_some(scan.limit);
        query.reverse = scan.reverse;
        query.filter = match scan.filter {
            super::Filter::None => Filter::PassAll,
            super::Filter::Column(n) => {
                Filter::column(&self.columns[n].family, &self.columns[n].qualifier)
            }
            super::Filter::FirstByte(byte) => {
                Filter::ValueRange(Bound::Included(vec![byte]), Bound::Excluded(vec![byte + 1]))
            }
        };
        for row in self.tables[scan.table].scan(query) {
            let row = row?;
            got.add(row.key());
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn wait_for_background(&self) -> Result<()> {
        Ok(self.db.wait_for_background()?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.db.compact()?)
    }
}

#[inline(always)]
fn feed_cells(row: &Row, digest: &mut Digest) {
    for cell in row.cells() {
        feed_value(cell.value, digest);
    }
}

#[inline(always)]
fn feed_value(value: Value, digest: &mut Digest) {
    match value {
        Value::Bytes(bytes) => digest.add(bytes),
        // The benchmark stores nothing else, and the check would notice.
        other => digest.add(&other.as_int().unwrap_or_default().to_be_bytes()),
    }
}
