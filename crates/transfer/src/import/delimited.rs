//! The lines of a CSV or TSV file.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use widerow::Mutation;

use super::fields::Field;
use super::header::{self, Header};
use super::lines::Lines;
use super::mapping::Mapping;
use super::{Import, Imported, Source};

pub struct Delimited {
    lines: Lines<Box<dyn Read + Send>>,
    fields: StringRecord,
    /// Without any unnamed columns at its end.
    header: Header,
    mapping: Mapping,
}

impl Delimited {
    pub fn new(input: impl Read + Send + 'static, import: &Import) -> Result<Self> {
        let (lines, mut header) =
            header::find(input, &Vec::from_iter(import.columns().map(String::as_str)))?;
        while header.names.pop_if(|name| name.is_empty()).is_some() {}
        let mapping = Mapping::new(&header.names, import)
            .with_context(|| format!("line {}", lines.number()))?;
        Ok(Self { lines, fields: StringRecord::new(), header, mapping })
    }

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
        self.lines.read(&mut self.fields)
    }

    fn line(&self) -> u64 {
        self.lines.number()
    }

    fn fill(&mut self, mutation: &mut Mutation) -> Result<()> {
        self.lines.check_encoding().and(self.lines.check_quotes())?;
        if self.header.is_padded {
            // To CSV, such a quote is part of the text.
            let quoted = self.fields.iter().any(|field| field.starts_with(" \""));
            ensure!(!quoted, "a space stands between a delimiter and an opening quote");
            self.fields.trim();
        }
        self.check_shape()?;
        let fields = &self.fields;
        self.mapping.fill(mutation, |column| match &fields[column] {
            "" => Field::Missing,
            text => Field::Text(text),
        })
    }

    fn remark(&self, imported: &mut Imported) {
        imported.titles = self.header.titles;
    }
}
