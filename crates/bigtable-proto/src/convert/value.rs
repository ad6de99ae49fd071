//! Values, and the cells that hold them. A value travels as its bytes, to which the native dialect
//! adds a number for its type.

use widerow::{Error, Result, Timestamp, Value};

use crate::Dialect;
use crate::messages::data::{Cell, CellChunk, Column, Family, NativeCell, Row, ValueType};

/// The number of a value's type. Zero means bytes.
pub fn encode_type(value: Value<'_>, dialect: Dialect) -> i32 {
    match value {
        _ if dialect == Dialect::Bigtable => 0,
        Value::Bytes(_) => 0,
        Value::Text(_) => 1,
        Value::Int(_) => 2,
        Value::Float(_) => 3,
        Value::Bool(_) => 4,
    }
}

/// The value with these bytes and this type number.
#[inline]
pub fn decode(bytes: &[u8], value_type: i32) -> Result<Value<'_>> {
    let value = match (value_type, bytes) {
        (0, _) => Some(Value::Bytes(bytes)),
        (1, _) => str::from_utf8(bytes).ok().map(Value::Text),
        (2, _) => bytes.try_into().ok().map(i64::from_be_bytes).map(Value::Int),
        (3, _) => bytes.try_into().ok().map(f64::from_be_bytes).map(Value::Float),
        (4, [truth @ (0 | 1)]) => Some(Value::Bool(*truth == 1)),
        _ => None,
    };
    value.ok_or_else(|| Error::invalid("a value's bytes do not fit its type"))
}

/// A family's name.
#[inline]
pub fn decode_name(family: &[u8]) -> Result<&str> {
    str::from_utf8(family).map_err(|_| Error::invalid("a family's name is not UTF-8"))
}

/// The cell in a chunk that has its names and its whole value.
pub fn decode_cell(chunk: &CellChunk) -> Result<widerow::Cell<'_>> {
    let [family, qualifier] =
        [&chunk.family_name, &chunk.qualifier].map(|name| name.as_deref().unwrap_or_default());
    Ok(widerow::Cell {
        family: decode_name(family)?,
        qualifier,
        timestamp: Timestamp::from_micros(chunk.timestamp_micros),
        value: decode(&chunk.value, chunk.value_type)?,
        label: chunk.labels.first().map(String::as_str),
    })
}

/// Encodes the cells that a mutation computed. Each column must have just one.
pub fn encode_row(row: &widerow::Row, dialect: Dialect) -> Row {
    let cells = Vec::from_iter(row.cells());
    let column = |cell: &widerow::Cell<'_>| Column {
        qualifier: cell.qualifier.into(),
        cells: vec![NativeCell {
            base: Cell {
                timestamp_micros: cell.timestamp.as_micros(),
                value: cell.value.to_bytes().into_owned().into(),
                labels: Vec::new(),
            },
            native: ValueType { value_type: encode_type(cell.value, dialect) },
        }],
    };
    let family = |cells: &[widerow::Cell<'_>]| Family {
        name: cells[0].family.into(),
        columns: cells.iter().map(column).collect(),
    };
    let families = cells.chunk_by(|a, b| a.family == b.family).map(family).collect();
    Row { key: row.key().into(), families }
}

/// `None` for a row with no cells.
pub fn decode_row(row: &Row) -> Result<Option<widerow::Row>> {
    let mut cells = Vec::new();
    for Family { name: family, columns } in &row.families {
        for Column { qualifier, cells: versions } in columns {
            for NativeCell { base: cell, native } in versions {
                let timestamp = Timestamp::from_micros(cell.timestamp_micros);
                let value = decode(&cell.value, native.value_type)?;
                cells.push(widerow::Cell { family, qualifier, timestamp, value, label: None });
            }
        }
    }
    Ok(widerow::Row::new(&row.key, cells, false))
}
