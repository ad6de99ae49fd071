//! Row keys as people type and read them.

use std::borrow::Cow;
use std::ffi::OsStr;

use anyhow::Result;
use widerow_client::Table;
use widerow_tablestore::KeySchema;

/// How a table's keys are written: as their bytes or, in a Tablestore table, as their columns
/// joined by `#`.
pub struct KeyFormat(Option<KeySchema>);

impl KeyFormat {
    pub fn of(table: &Table) -> Result<Self> {
        Ok(Self(KeySchema::of(&*table.schema()?)))
    }

    /// Parses a whole key.
    pub fn key(&self, text: &OsStr) -> Result<Vec<u8>> {
        self.parse(text, KeySchema::parse)
    }

    /// Parses a prefix of keys, or either end of a range.
    pub fn prefix(&self, text: &OsStr) -> Result<Vec<u8>> {
        self.parse(text, KeySchema::parse_prefix)
    }

    fn parse(
        &self,
        text: &OsStr,
        parse: fn(&KeySchema, &str) -> widerow_tablestore::Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        match &self.0 {
            Some(columns) => Ok(parse(columns, str::from_utf8(text.as_encoded_bytes())?)?),
            None => Ok(text.as_encoded_bytes().into()),
        }
    }

    pub fn show<'a>(&self, key: &'a [u8]) -> Cow<'a, [u8]> {
        self.0
            .as_ref()
            .and_then(|columns| columns.format(key))
            .map_or(key.into(), |it| it.into_bytes().into())
    }
}
