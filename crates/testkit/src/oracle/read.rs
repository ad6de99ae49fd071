//! Reads of a table.

use std::cmp::Reverse;

use widerow::{Bookmark, ErrorKind, Filter, Query};

use super::table::Columns;
use super::{Cell, Refusal, Row, Table, filter};

impl Table {
    /// The filtered row. A missing row is returned with no cells.
    pub fn get_row(&self, key: &[u8], filter: &Filter) -> Result<Row, Refusal> {
        if !filter::is_valid(filter) {
            return Err(vec![ErrorKind::InvalidInput]);
        }
        let stored = self.rows.get(key).map(|row| cells(row)).unwrap_or_default();
        Ok(Row { key: key.into(), cells: filter::output(filter, key, stored, &|_| true) })
    }

    /// A row that holds the column's latest cell, or no cells.
    pub fn get_cell(&self, key: &[u8], family: &str, qualifier: &[u8]) -> Result<Row, Refusal> {
        self.schema.family(family).ok_or(vec![ErrorKind::NotFound])?;
        self.get_row(key, &Filter::column(family, qualifier).then(Filter::FirstCells(1)))
    }

    pub fn scan(&self, query: &Query) -> Result<Vec<Row>, Refusal> {
        if !filter::is_valid(&query.filter) {
            return Err(vec![ErrorKind::InvalidInput]);
        }
        let mut keys = Vec::from_iter(self.rows.keys());
        keys.retain(|key| query.ranges.iter().any(|range| range.contains(key)));
        if query.reverse {
            keys.reverse();
        }
        let rows = keys.into_iter().map(|key| {
            let is_on_page = |cell: &Cell| {
                query.after.as_ref().is_none_or(|after| is_after(key, cell, after, query.reverse))
            };
            let cells = filter::output(&query.filter, key, cells(&self.rows[key]), &is_on_page);
            Row { key: key.clone(), cells }
        });
        let limit = query.limit.map_or(usize::MAX, |limit| limit as usize);
        Ok(rows.filter(|row| !row.cells.is_empty()).take(limit).collect())
    }
}

fn is_after(key: &[u8], cell: &Cell, bookmark: &Bookmark, reverse: bool) -> bool {
    if key != bookmark.key {
        return (*key < *bookmark.key) == reverse;
    }
    cell.place() > (&bookmark.family, &bookmark.qualifier, Reverse(bookmark.timestamp))
}

/// The row's cells, in the order that reads give.
pub(super) fn cells(row: &Columns) -> Vec<Cell> {
    let columns = row.iter().flat_map(|((family, qualifier), versions)| {
        versions.iter().rev().map(|(&timestamp, value)| Cell {
            family: family.clone(),
            qualifier: qualifier.clone(),
            timestamp,
            value: value.clone(),
            label: None,
        })
    });
    columns.collect()
}
