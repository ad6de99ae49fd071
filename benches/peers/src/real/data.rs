//! A file of real rows, repeated to a given size, and the overwrites made to it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use widerow_benches::{Key, draw};

/// A column's number and its value.
pub type Field<'a> = (usize, &'a str);

/// The columns of a data set, in order of name.
#[derive(Clone)]
pub struct Schema {
    pub columns: Vec<String>,
    /// Whether a row may lack some of them.
    pub sparse: bool,
}

/// An overwrite: a row's cell gets the value that its column has on some line of the file.
#[derive(Clone, Copy)]
pub struct Change {
    pub row: u32,
    column: u32,
    line: u32,
}

/// Rows are numbered in the order of loading: the lines of the first copy, then of the second.
pub struct Data {
    pub schema: Schema,
    pub rows: u64,
    pub field_bytes: u64,
    lines: Vec<FileLine>,
    /// For each column, the lines that have it.
    lines_with: Vec<Vec<u32>>,
    /// The rows in key order.
    sorted: Vec<u32>,
    /// Each change, after the place of the one before it in the same row.
    changes: Vec<(Option<u32>, Change)>,
    last_change: Vec<Option<u32>>,
}

struct FileLine {
    /// The key without the copy's number.
    key: Box<[u8]>,
    /// The values, end to end.
    text: Box<str>,
    /// Each value's column, and its end in `text`.
    ends: Box<[(u32, u32)]>,
}

impl FileLine {
    fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let mut start = 0;
        self.ends.iter().map(move |&(column, end)| {
            (column as usize, &self.text[std::mem::replace(&mut start, end as usize)..end as usize])
        })
    }
}

impl Data {
    /// Takes lines from a file that `fetch_data.py` made, over and over, until their fields come to
    /// `wanted_bytes`.
    pub fn read(path: &Path, wanted_bytes: u64) -> Result<Self> {
        let (columns, lines) = read_lines(path)
            .with_context(|| format!("reading {}; see `run data`", path.display()))?;
        let (mut rows, mut field_bytes) = (0, 0);
        while field_bytes < wanted_bytes {
            field_bytes += lines[rows % lines.len()].text.len() as u64;
            rows += 1;
        }
        ensure!(rows / lines.len() < 1000, "the keys have room for 1,000 copies");

        let mut order = Vec::from_iter(0..lines.len());
        order.sort_unstable_by_key(|&line| &lines[line].key);
        let copies = (0..rows).step_by(lines.len());
        let sorted = copies.flat_map(|first| order.iter().map(move |line| first + line));
        let sorted = sorted.filter(|&row| row < rows).map(|row| row as u32).collect();

        let mut lines_with = vec![Vec::new(); columns.len()];
        for (number, line) in (0..).zip(&lines) {
            line.fields().for_each(|(column, _)| lines_with[column].push(number));
        }
        let sparse = lines.iter().any(|line| line.ends.len() < columns.len());
        Ok(Self {
            schema: Schema { columns, sparse },
            rows: rows as u64,
            field_bytes,
            lines,
            lines_with,
            sorted,
            changes: Vec::new(),
            last_change: vec![None; rows],
        })
    }

    /// How many times the file is there.
    pub fn copies(&self) -> f64 {
        self.rows as f64 / self.lines.len() as f64
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        let place = self.schema.columns.iter().position(|column| column == name);
        place.with_context(|| format!("the data has no column {name}"))
    }

    pub fn sorted_rows(&self) -> &[u32] {
        &self.sorted
    }

    /// `copy#name#line`, where the copy's number has three digits.
    #[inline]
    pub fn key(&self, row: u32) -> Key {
        let copy = row / self.lines.len() as u32;
        let mut key = Key::from_slice(&[100, 10, 1].map(|unit| b'0' + (copy / unit % 10) as u8));
        key.extend_from_slice(&self.line(row).key);
        key
    }

    /// A row's fields as they were loaded, in order of column.
    #[inline]
    pub fn loaded_fields(&self, row: u32) -> impl Iterator<Item = Field<'_>> {
        self.line(row).fields()
    }

    /// A row's fields after the changes that have been recorded.
    pub fn fields(&self, row: u32) -> impl Iterator<Item = Field<'_>> {
        self.loaded_fields(row).map(move |field| {
            let entry = |place: Option<u32>| place.map(|place| self.changes[place as usize]);
            let newest = entry(self.last_change[row as usize]);
            std::iter::successors(newest, |&(earlier, _)| entry(earlier))
                .find(|(_, change)| change.column as usize == field.0)
                .map_or(field, |(_, change)| self.new_field(change))
        })
    }

    /// The `n`th of a uniform sequence of rows.
    pub fn draw_row(&self, stream: u64, n: u64) -> u32 {
        draw(stream, n, self.rows) as u32
    }

    /// The `n`th of a uniform sequence of the columns that `row` has.
    pub fn draw_column(&self, row: u32, n: u64) -> usize {
        let ends = &self.line(row).ends;
        ends[draw(0xc0, n, ends.len() as u64) as usize].0 as usize
    }

    /// The `n`th of a sequence of changes to `row`.
    pub fn draw_change(&self, row: u32, n: u64) -> Change {
        let column = self.draw_column(row, n);
        let lines = &self.lines_with[column];
        let line = lines[draw(0xc1, n, lines.len() as u64) as usize];
        Change { row, column: column as u32, line }
    }

    /// What a change writes.
    pub fn new_field(&self, change: Change) -> Field<'_> {
        let mut fields = self.loaded_fields(change.line);
        fields.find(|field| field.0 == change.column as usize).expect("the line has the column")
    }

    pub fn record(&mut self, change: Change) {
        let earlier = self.last_change[change.row as usize].replace(self.changes.len() as u32);
        self.changes.push((earlier, change));
    }

    #[inline]
    fn line(&self, row: u32) -> &FileLine {
        &self.lines[(row % self.lines.len() as u32) as usize]
    }
}

fn read_lines(path: &Path) -> Result<(Vec<String>, Vec<FileLine>)> {
    let mut reader = csv::Reader::from_path(path)?;
    let columns = Vec::from_iter(reader.headers()?.iter().skip(1).map(String::from));
    ensure!(columns.is_sorted_by(|a, b| a < b), "the columns are not in order of name");
    let mut lines = Vec::new();
    for record in reader.records() {
        let (record, mut text, mut ends) = (record?, String::new(), Vec::new());
        for (column, value) in (0..).zip(record.iter().skip(1)).filter(|(_, v)| !v.is_empty()) {
            text += value;
            ends.push((column, text.len() as u32));
        }
        ensure!(!ends.is_empty(), "a line has no fields");
        let key = format!("#{}#{:06}", &record[0], lines.len()).into_bytes().into();
        lines.push(FileLine { key, text: text.into(), ends: ends.into() });
    }
    ensure!(!lines.is_empty(), "it has no rows");
    Ok((columns, lines))
}
