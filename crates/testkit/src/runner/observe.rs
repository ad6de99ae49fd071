//! Making a read of the engine or of the oracle, and comparing the answers in one form.

use std::collections::BTreeMap;
use std::fmt::Debug;

use widerow::{Database, Filter, Query, Result, Scan, Schema, Table, TableSnapshot, Transaction};

use crate::history::Read;
use crate::oracle::{Cell, Oracle, Refusal, Row, sort_cells};

/// Every table's schema and rows.
pub type Contents = BTreeMap<String, (Schema, Vec<Row>)>;

/// Makes a read. It is a macro because a table, its snapshot and a transaction have the same read
/// methods, but no trait in common. A transaction's take the table first, and lack `get_rows`.
macro_rules! ask {
    ($read:expr, $table:ident) => {
        ask!($read, $table(), |keys| $table.get_rows(keys))
    };
    ($read:expr, $reader:ident($($table:ident)?), $get_rows:expr) => {{
        let scan = |query| $reader.scan($($table,)? query);
        match $read {
            Read::Cell(key, family, qualifier) => {
                let cell = $reader.get_cell($($table,)? key, family, qualifier)?.map(|cell| Cell {
                    family: family.to_string(),
                    qualifier: qualifier.clone(),
                    timestamp: cell.timestamp(),
                    value: cell.value().into(),
                    label: None,
                });
                Ok(vec![Row { key: key.clone(), cells: Vec::from_iter(cell) }])
            }
            Read::Row(key, None) => Ok(vec![copy_or_empty(key, $reader.get_row($($table,)? key)?)]),
            Read::Row(key, Some(filter)) => {
                Ok(vec![copy_or_empty(key, $reader.get_row_with($($table,)? key, filter)?)])
            }
            Read::Rows(keys) => {
                let rows: Result<Vec<_>> = $get_rows(keys);
                Ok(keys.iter().zip(rows?).map(|(key, row)| copy_or_empty(key, row)).collect())
            }
            Read::Scan(query, parts) => join(in_parts(scan(query.clone()), *parts)),
            Read::Pages(query, bytes) => pages(query, |query| scan(query).in_parts(*bytes)),
        }
    }};
}

pub fn ask_database(db: &Database, table: &str, read: &Read) -> Result<Vec<Row>> {
    let table = db.table(table)?;
    match read {
        Read::Pages(..) => ask_snapshot(&table.snapshot()?, read),
        _ => ask!(read, table),
    }
}

pub fn ask_snapshot(table: &TableSnapshot, read: &Read) -> Result<Vec<Row>> {
    ask!(read, table)
}

pub fn ask_transaction(
    transaction: &Transaction<Database>,
    table: &Table,
    read: &Read,
) -> Result<Vec<Row>> {
    let get_rows = |keys: &[_]| keys.iter().map(|key| transaction.get_row(table, key)).collect();
    ask!(read, transaction(table), get_rows)
}

pub fn ask_oracle(oracle: &Oracle, table: &str, read: &Read) -> Result<Vec<Row>, Refusal> {
    let table = oracle.table(table)?;
    match read {
        Read::Cell(key, family, qualifier) => Ok(vec![table.get_cell(key, family, qualifier)?]),
        Read::Row(key, filter) => {
            Ok(vec![table.get_row(key, filter.as_ref().unwrap_or(&Filter::PassAll))?])
        }
        Read::Rows(keys) => keys.iter().map(|key| table.get_row(key, &Filter::PassAll)).collect(),
        Read::Scan(query, _) | Read::Pages(query, _) => table.scan(query),
    }
}

pub fn contents_of(db: &Database) -> Result<Contents> {
    let of_table = |name: String| {
        let table = db.table(&name)?;
        Ok((name, (Schema::clone(&*table.schema()?), join(table.scan(Query::all()))?)))
    };
    db.table_names().into_iter().map(of_table).collect()
}

pub fn contents_of_oracle(oracle: &Oracle) -> Contents {
    let tables = oracle.tables.iter().map(|(name, table)| {
        let rows = table.scan(&Query::all()).expect("a valid query");
        (name.clone(), (table.schema.clone(), rows))
    });
    tables.collect()
}

pub fn in_parts(scan: Scan, bytes: Option<usize>) -> Scan {
    match bytes {
        Some(bytes) => scan.in_parts(bytes),
        None => scan,
    }
}

/// Puts the parts of each row together again.
pub fn join(parts: impl IntoIterator<Item = Result<widerow::Row>>) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    let mut continues = false;
    for part in parts {
        let part = part?;
        assert!(part.cells().next().is_some(), "a scan gave a row or a part with no cells");
        match rows.last_mut().filter(|_| continues) {
            Some(row) => {
                assert_eq!(row.key, part.key(), "a row that was to continue did not");
                row.cells.extend(copy_cells(&part));
            }
            None => rows.push(Row { key: part.key().into(), cells: copy_cells(&part) }),
        }
        continues = part.continues();
    }
    assert!(!continues, "a scan ended in the middle of a row");
    Ok(rows.into_iter().map(order_duplicates).collect())
}

fn pages(query: &Query, scan: impl Fn(Query) -> Scan) -> Result<Vec<Row>> {
    let mut query = query.clone();
    let mut parts = Vec::new();
    while let Some(part) = scan(query.clone()).next().transpose()? {
        assert_ne!(query.after, part.bookmark(), "a scan gave the bookmarked cell again");
        query.after = part.bookmark();
        parts.push(Ok(part));
    }
    join(parts)
}

pub fn copy_cells(row: &widerow::Row) -> Vec<Cell> {
    let copy = |cell: widerow::Cell<'_>| Cell {
        family: cell.family.into(),
        qualifier: cell.qualifier.into(),
        timestamp: cell.timestamp,
        value: cell.value.into(),
        label: cell.label.map(String::from),
    };
    row.cells().map(copy).collect()
}

fn copy_or_empty(key: &[u8], row: Option<widerow::Row>) -> Row {
    let Some(row) = row else { return Row { key: key.into(), cells: Vec::new() } };
    assert!(row.cells().next().is_some(), "a read gave a row with no cells");
    order_duplicates(Row { key: row.key().into(), cells: copy_cells(&row) })
}

fn order_duplicates(mut row: Row) -> Row {
    row.cells.chunk_by_mut(|a, b| a.place() == b.place()).for_each(sort_cells);
    row
}

pub fn agrees<T: PartialEq>(expected: &Result<T, Refusal>, answer: &Result<T>) -> bool {
    match (expected, answer) {
        (Ok(expected), Ok(answer)) => expected == answer,
        (Err(kinds), Err(error)) => kinds.contains(&error.kind()),
        _ => false,
    }
}

pub fn disagreement(answer: &impl Debug, expected: impl IntoIterator<Item: Debug>) -> String {
    let lines = expected.into_iter().map(|expected| format!("\n model: {expected:?}"));
    format!("the answers differ\nengine: {answer:?}{}", String::from_iter(lines))
}
