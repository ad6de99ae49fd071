//! Exporting a table as JSON Lines, CSV or TSV.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::mem::take;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use widerow::{Filter, Query, Row, Value};
use widerow_client::Table;

use crate::cells::{self, PART_BYTES, PART_CELLS};
use crate::json::{self, Line, RowWriter, SchemaForm};
use crate::text::Escaped;

/// The most columns that a spreadsheet takes, less one for the key.
const MAX_COLUMNS: usize = 16_383;

/// The format of an [`export`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Everything, so that an [`Import`](crate::Import) makes the same table again.
    JsonLines,
    /// A line for each row, with the latest value of each column, for spreadsheets. Text that could
    /// start a formula gets a leading `'`. Bytes that are not UTF-8 are in base64.
    Delimited {
        /// The byte between fields, such as a comma or a tab.
        delimiter: u8,
        /// Whether control characters are written as backslash escapes.
        is_for_terminal: bool,
    },
}

/// Writes all of a table, and gives the number of rows. A failure to read is an error whose
/// [inner error](io::Error::get_ref) is a [`widerow::Error`].
pub fn export(table: &Table, format: Format, out: &mut impl Write) -> io::Result<u64> {
    match format {
        Format::JsonLines => json_lines(table, out),
        Format::Delimited { delimiter, is_for_terminal } => {
            let out = csv::WriterBuilder::new().delimiter(delimiter).from_writer(out);
            delimited(table, out, is_for_terminal)
        }
    }
}

fn parts(table: &Table, filter: Filter) -> impl Iterator<Item = io::Result<Row>> {
    let scan = table.scan(Query::all().filter(filter)).in_parts(PART_BYTES);
    scan.map(|part| part.map_err(io::Error::other))
}

fn json_lines(table: &Table, out: &mut impl Write) -> io::Result<u64> {
    let schema = SchemaForm::of(&*table.schema().map_err(io::Error::other)?);
    json::write_line(out, &Line { schema: Some(schema), ..Line::default() })?;
    let (mut writer, mut rows) = (RowWriter::default(), 0);
    let (mut line_cells, mut line_bytes) = (0, 0);
    for part in parts(table, Filter::PassAll) {
        let part = part?;
        for cell in part.cells() {
            // A wide row takes several lines, so that it can be read back in little memory.
            if line_cells >= PART_CELLS || line_bytes >= PART_BYTES {
                writer.end_line(out)?;
                (line_cells, line_bytes) = (0, 0);
            }
            writer.write(out, part.key(), cell)?;
            line_cells += 1;
            line_bytes += cells::size_bytes(&cell);
        }
        if !part.continues() {
            writer.end_line(out)?;
            (rows, line_cells, line_bytes) = (rows + 1, 0, 0);
        }
    }
    json::write_line(out, &Line { end: Some(true), ..Line::default() }).map(|()| rows)
}

fn delimited(
    table: &Table,
    mut out: csv::Writer<impl Write>,
    is_for_terminal: bool,
) -> io::Result<u64> {
    let columns = columns(table)?;
    // Writes a line, and leaves its fields empty.
    let mut write = |fields: &mut [String]| {
        let escape = |text: &String| Escaped { bytes: text.as_bytes(), reserved: &[] }.to_string();
        let shown =
            fields.iter_mut().map(take).map(|it| if is_for_terminal { escape(&it) } else { it });
        out.write_record(shown).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    let names = columns.iter().map(|(family, name)| format!("{family}:{}", text_of(name)));
    let mut fields = vec!["key".to_string()];
    fields.extend(names.map(|name| escape_formulas(&name)));
    write(&mut fields)?;
    let mut rows = 0;
    for part in parts(table, Filter::latest(1)) {
        let part = part?;
        for cell in part.cells() {
            let position =
                columns.binary_search_by(|it| (&*it.0, &*it.1).cmp(&(cell.family, cell.qualifier)));
            let position = position
                .map_err(|_| io::Error::other("the table gained a column during the export"))?;
            fields[position + 1] = match cell.value {
                Value::Bytes(bytes) => escape_formulas(&text_of(bytes)),
                Value::Text(text) => escape_formulas(text),
                Value::Int(number) => number.to_string(),
                Value::Float(number) => escape_formulas(&format!("{number:?}")),
                Value::Bool(truth) => truth.to_string(),
            };
        }
        if !part.continues() {
            fields[0] = escape_formulas(&text_of(part.key()));
            write(&mut fields)?;
            rows += 1;
        }
    }
    out.flush().map(|()| rows)
}

/// Every column that any row has, in order.
fn columns(table: &Table) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut columns = BTreeSet::new();
    for part in parts(table, Filter::latest(1).then(Filter::StripValue)) {
        columns.extend(part?.cells().map(|cell| (cell.family.into(), cell.qualifier.into())));
        if columns.len() > MAX_COLUMNS {
            let message =
                format!("the table has over {MAX_COLUMNS} columns; export it as JSON Lines");
            return Err(io::Error::other(message));
        }
    }
    Ok(Vec::from_iter(columns))
}

fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| STANDARD.encode(bytes).into(), Cow::from)
}

/// Keeps a spreadsheet from taking text for a formula, even one that splits lines at semicolons.
fn escape_formulas(text: &str) -> String {
    Vec::from_iter(text.split(';').map(escape_formula_start)).join(";")
}

/// Puts a `'` before text that could start a formula. A plain number such as `-5` is left alone.
fn escape_formula_start(text: &str) -> Cow<'_, str> {
    let is_number = || text.trim_matches(' ').parse::<f64>().is_ok_and(f64::is_finite);
    let could_start_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if could_start_formula && !is_number() { format!("'{text}").into() } else { text.into() }
}
