//! The two [`Source`]s for JSON Lines files: one for flat objects, and one for an export.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use widerow::limits::MAX_VALUE_BYTES;
use widerow::{AsValue, Cell, Mutation, Schema, Timestamp};
use widerow_client::{Database, Table};
use widerow_model::errors;

use super::fields::Field;
use super::header;
use super::mapping::Mapping;
use super::report::Imported;
use super::settings::Import;
use super::source::Source;
use crate::cells::restore;
use crate::json::{Line, Parsed, parse_value};

/// Room for the largest value, with every character escaped.
const MAX_LINE_BYTES: usize = 7 * MAX_VALUE_BYTES;

/// Reads the lines that are not blank.
struct Lines {
    input: BufReader<Box<dyn Read + Send>>,
    text: Vec<u8>,
    number: u64,
}

impl Lines {
    fn new(input: impl Read + Send + 'static) -> Self {
        let input = BufReader::with_capacity(64 << 10, Box::new(input) as _);
        Self { input, text: Vec::new(), number: 0 }
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.number += 1;
            let mut limited = self.input.by_ref().take(MAX_LINE_BYTES as u64);
            let length = limited.read_until(b'\n', &mut self.text)?;
            ensure!(length < MAX_LINE_BYTES, "the line is too long to store");
            if length == 0 || !self.text.trim_ascii().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = str::from_utf8(&self.text).ok().context("the text is not UTF-8")?;
        // Where two files were joined, a later line may start with a byte-order mark.
        serde_json::from_str(text.trim_start_matches('\u{FEFF}')).map_err(|error| {
            let message = error.to_string();
            let (problem, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
            match error.is_eof() {
                true => anyhow!("the line ends within an object; each must be whole on one line"),
                false => anyhow!("at column {}: {problem:.200}", error.column()),
            }
        })
    }
}

/// Objects whose members are columns.
pub struct Objects {
    lines: Lines,
    import: Import,
    /// The last object's names, which the next one's are likely to be.
    names: Vec<String>,
    mapping: Mapping,
    absent_columns: Vec<String>,
    /// For each key column, whether it has had a string, and whether another value.
    key_kinds: Vec<(bool, bool)>,
}

impl Objects {
    pub fn new(input: impl Read + Send + 'static, import: &Import) -> Result<Self> {
        let mut absent_columns = Vec::from_iter(import.columns().cloned());
        absent_columns.dedup();
        // A mapping of only the required columns reports bad settings before any line is read.
        let mut names = Vec::from_iter(import.key.iter().chain(&import.timestamp).cloned());
        names.sort();
        names.dedup();
        let mapping = Mapping::new(&names, import)?;
        Ok(Self {
            lines: Lines::new(input),
            import: import.clone(),
            names: Vec::new(),
            mapping,
            absent_columns,
            key_kinds: vec![(false, false); import.key.len()],
        })
    }
}

impl Source for Objects {
    fn advance(&mut self) -> Result<bool> {
        self.lines.advance()
    }

    fn line(&self) -> u64 {
        self.lines.number
    }

    fn fill(&mut self, mutation: &mut Mutation) -> Result<()> {
        let Members(members) = self.lines.parse()?;
        if self.names.is_empty() || !members.iter().map(|(Name(name), _)| &**name).eq(&self.names) {
            let names = Vec::from_iter(members.iter().map(|(Name(name), _)| name.to_string()));
            (self.mapping, self.names) = (Mapping::new(&names, &self.import)?, names);
            self.absent_columns.retain(|name| header::position(&self.names, name).is_none());
        }
        for (&column, (has_string, has_other)) in self.mapping.key.iter().zip(&mut self.key_kinds) {
            let text = members[column].1.get();
            *has_string |= text.starts_with('"');
            *has_other |= !text.starts_with('"') && text != "null";
        }
        self.mapping.fill(mutation, |column| match members[column].1 {
            raw if raw.get() == "null" => Field::Missing,
            raw => Field::Json(raw),
        })
    }

    fn add_notes(&self, imported: &mut Imported) {
        imported.absent_columns.clone_from(&self.absent_columns);
        let columns = self.import.key.iter().zip(&self.key_kinds);
        let mixed = columns.filter(|(_, kinds)| **kinds == (true, true));
        imported.mixed_key_columns = mixed.map(|(name, _)| name.clone()).collect();
    }
}

/// An object's members in order, with any that repeat.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The rows of an export. Without its first and last lines it is what `scan --json` prints.
struct Exported {
    lines: Lines,
    schema: Arc<Schema>,
    /// Whether the current line is a row that was read while looking for the schema.
    is_line_pending: bool,
    /// Whether the file began with a schema, and its end mark has not come yet.
    awaits_end: bool,
}

/// Reads an export's first line. If that is a schema, makes the table if it is missing.
pub fn open_export(
    input: impl Read + Send + 'static,
    db: &Database,
    name: &str,
) -> Result<(Table, Box<dyn Source>)> {
    let mut lines = Lines::new(input);
    lines.advance()?;
    let advice =
        || format!("line {} is not from an export, so a key column is needed", lines.number);
    let first = lines.parse::<Line<'_>>().with_context(advice)?;
    let schema = first.schema.map(|it| it.into_schema()).transpose()?;
    let has_schema = schema.is_some();
    let table = match schema {
        Some(schema) => db.ensure_table(name, schema)?,
        None => db.table(name)?,
    };
    let schema = table.schema()?;
    let source = Exported { lines, schema, is_line_pending: !has_schema, awaits_end: has_schema };
    Ok((table, Box::new(source)))
}

impl Source for Exported {
    fn advance(&mut self) -> Result<bool> {
        while std::mem::take(&mut self.is_line_pending) || self.lines.advance()? {
            // Only a short line can be the end mark, so rows are not parsed twice.
            let is_end = self.lines.text.len() < 32
                && self.lines.parse::<Line<'_>>().is_ok_and(|it| it.end.is_some());
            if !is_end {
                return Ok(true);
            }
            self.awaits_end = false;
        }
        let end_mark = r#"{"end":true}"#;
        ensure!(!self.awaits_end, "the export is cut short: it lacks its last line, {end_mark}");
        Ok(false)
    }

    fn line(&self) -> u64 {
        self.lines.number
    }

    fn fill(&mut self, mutation: &mut Mutation) -> Result<()> {
        let Line { key: Some(key), cells: Some(cells), schema: None, end: None } =
            self.lines.parse()?
        else {
            bail!("a row must have a key and cells, and no more");
        };
        fn name<'a>(parsed: &'a Parsed<'_>) -> Result<&'a [u8]> {
            parsed.as_value().as_bytes().context("a key or a qualifier must be text or base64")
        }
        mutation.restart(name(&parse_value(key)?)?);
        for cell in cells {
            let (family, qualifier, value) =
                (&*cell.family, parse_value(cell.qualifier)?, parse_value(cell.value)?);
            self.schema.family(family).ok_or_else(|| errors::no_family(family))?;
            let (timestamp, value) = (Timestamp::from_micros(cell.timestamp), value.as_value());
            let qualifier = name(&qualifier)?;
            let cell = Cell { family, qualifier, timestamp, value, label: None };
            restore(mutation, &self.schema, cell);
        }
        Ok(())
    }
}
