//! The [`Source`] for CSV and TSV files.

use std::io::Read;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use widerow::Mutation;

use super::fields::Field;
use super::header::{self, Header};
use super::mapping::Mapping;
use super::records::Records;
use super::report::Imported;
use super::settings::{Import, Quotes};
use super::source::Source;

pub struct Delimited {
    records: Records<Box<dyn Read + Send>>,
    fields: StringRecord,
    /// Without any unnamed columns at its end.
    header: Header,
    mapping: Mapping,
    /// The number of the header's fields, including those unnamed ones.
    width: usize,
    quotes: Option<Quotes>,
    from_line: u64,
    /// How many records have had several lines, and the lines of the first.
    multiline_records: Option<(u64, RangeInclusive<u64>)>,
}

impl Delimited {
    pub fn new(input: impl Read + Send + 'static, import: &Import) -> Result<Self> {
        let Import { quotes, from_line, .. } = *import;
        let wanted = Vec::from_iter(import.columns().map(String::as_str));
        let (records, mut header) = header::find(input, &wanted, quotes)?;
        let (fields, width) = (StringRecord::from(&header.names[..]), header.names.len());
        while header.names.pop_if(|name| name.is_empty()).is_some() {}
        let line = format!("line {}", records.first_line());
        let mapping = Mapping::new(&header.names, import).context(line.clone())?;
        let mut source = Self {
            records,
            fields,
            header,
            mapping,
            width,
            quotes,
            from_line,
            multiline_records: None,
        };
        source.check_line_breaks().context(line)?;
        Ok(source)
    }

    /// Counts a record of several lines, and refuses it if stray quotes may have joined them. That
    /// includes one that starts before `from_line` and ends after it, which would be skipped.
    fn check_line_breaks(&mut self) -> Result<()> {
        let (first, last) = (self.records.first_line(), self.records.last_line());
        if first == last || self.quotes.is_some() {
            return Ok(());
        }
        self.multiline_records.get_or_insert((0, first..=last)).0 += 1;
        if last < self.from_line || self.header.is_of_export() {
            return Ok(());
        }
        self.records.check_quotes()?;
        self.records.check_span(&Vec::from_iter(&self.fields), self.width, self.header.is_padded)
    }

    /// Refuses a record with the wrong number of fields, or one that repeats the header.
    fn check_shape(&self) -> Result<()> {
        let (fields, names) = (&self.fields, &self.header.names);
        let (found, named) = (fields.len(), names.len());
        ensure!(
            found >= named && (named..found).all(|extra| fields[extra].trim().is_empty()),
            "the header has {named} fields, but this line has {found}"
        );
        // As in two files joined together, where the second may also bring a byte-order mark.
        let texts = fields.iter().map(|field| field.trim_start_matches('\u{FEFF}').trim());
        let is_repeat = texts.zip(names).all(|(text, name)| text.eq_ignore_ascii_case(name));
        ensure!(named == 1 || !is_repeat, "this line repeats the header");
        Ok(())
    }
}

impl Source for Delimited {
    fn advance(&mut self) -> Result<bool> {
        let has_record = self.records.read(&mut self.fields)?;
        if has_record {
            self.check_line_breaks()?;
        }
        Ok(has_record)
    }

    fn line(&self) -> u64 {
        self.records.first_line()
    }

    fn fill(&mut self, mutation: &mut Mutation) -> Result<()> {
        self.records.check_encoding().and(self.records.check_quotes())?;
        if self.header.is_padded {
            // To CSV, such a quote is part of the text.
            let quoted = self.fields.iter().any(|field| field.starts_with(" \""));
            let is_text = self.quotes == Some(Quotes::None);
            ensure!(!quoted || is_text, "a space stands between a delimiter and an opening quote");
            self.fields.trim();
        }
        self.check_shape()?;
        let fields = &self.fields;
        self.mapping.fill(mutation, |column| match &fields[column] {
            "" => Field::Missing,
            text => Field::Text(text),
        })
    }

    fn add_notes(&self, imported: &mut Imported) {
        imported.titles = self.header.titles;
        imported.multiline_records.clone_from(&self.multiline_records);
    }
}
