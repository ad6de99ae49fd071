//! widerow, with a text cell for each field, in one family that keeps one version.

use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use widerow::{Batch, Database, Family, Filter, Mutation, Query, Row, Table, Value};
use widerow_benches::Key;

use super::{ChangedRow, RealEngine, Select};
use crate::digest::Digest;
use crate::engines::Setup;
use crate::engines::widerow::options;
use crate::real::data::{Field, Schema};

const TABLE: &str = "t";
const FAMILY: &str = "f";

struct Widerow {
    db: Database,
    table: Table,
    columns: Vec<String>,
}

pub fn open(dir: &Path, schema: &Schema, setup: Setup) -> Result<Box<dyn RealEngine>> {
    let is_new = dir.read_dir()?.next().is_none();
    let db = Database::open_with(dir, options(setup))?;
    let table = match is_new {
        true => db.create_table(TABLE, [Family::new(FAMILY).max_versions(1)])?,
        false => db.table(TABLE)?,
    };
    Ok(Box::new(Widerow { db, table, columns: schema.columns.clone() }))
}

impl RealEngine for Widerow {
    fn write_row(&self, key: &[u8], fields: &[Field]) -> Result<()> {
        let mut mutation = Mutation::row(key);
        for &(column, value) in fields {
            mutation = mutation.set(FAMILY, &self.columns[column], value);
        }
        self.table.apply(&mutation)?;
        Ok(())
    }

    fn replace_cell(&self, key: &[u8], (column, value): Field) -> Result<()> {
        Ok(self.table.replace(key, FAMILY, &self.columns[column], value)?)
    }

    fn write_changes(&self, rows: &[ChangedRow]) -> Result<()> {
        let add = |batch: Batch, ChangedRow { key, changed: (column, value), .. }: &ChangedRow| {
            batch.with(
                &self.table,
                Mutation::row(key).replace(FAMILY, &self.columns[*column], *value),
            )
        };
        self.db.commit(rows.iter().fold(Batch::new(), add))?;
        Ok(())
    }

    fn read_cell(&self, key: &[u8], column: usize, got: &mut Digest) -> Result<()> {
        if let Some(cell) = self.table.get_cell(key, FAMILY, &self.columns[column])? {
            feed_text(cell.value(), got);
        }
        Ok(())
    }

    fn read_row(&self, key: &[u8], got: &mut Digest) -> Result<()> {
        if let Some(row) = self.table.get_row(key)? {
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn read_rows(&self, keys: &[Key], got: &mut Digest) -> Result<()> {
        self.table.get_rows(keys)?.iter().flatten().for_each(|row| feed_cells(row, got));
        Ok(())
    }

    fn scan(
        &self,
        start: &[u8],
        limit: Option<u64>,
        select: Select,
        got: &mut Digest,
    ) -> Result<()> {
        let column = |n: usize| Filter::column(FAMILY, &self.columns[n]);
        let mut query = Query::range(start..);
        query.limit = limit;
        query.filter = match select {
            Select::Rows => Filter::PassAll,
            Select::Column(n) => column(n),
            Select::Prefix(n, prefix) => {
                // No UTF-8 text has the byte 255.
                let end = Bound::Excluded([prefix.as_bytes(), &[255]].concat());
                Filter::Chain(vec![
                    column(n),
                    Filter::ValueRange(Bound::Included(prefix.into()), end),
                ])
            }
        };
        for row in self.table.scan(query) {
            let row = row?;
            got.add_field(row.key());
            feed_cells(&row, got);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.db.wait_for_background()?)
    }

    fn compact(&self) -> Result<()> {
        self.db.compact()?;
        Ok(self.db.wait_for_background()?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(self.db.close()?)
    }
}

#[inline(always)]
fn feed_cells(row: &Row, digest: &mut Digest) {
    for cell in row.cells() {
        feed_text(cell.value, digest);
    }
}

/// Leaves out a value of another type, so that the check fails.
#[inline(always)]
fn feed_text(value: Value, digest: &mut Digest) {
    if let Value::Text(text) = value {
        digest.add_field(text.as_bytes());
    }
}
