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
        let Some(columns) = &self.0 else { return Ok(text.as_encoded_bytes().into()) };
        Ok(columns.parse(str::from_utf8(text.as_encoded_bytes())?)?)
    }

    /// Parses a prefix of keys, or either end of a range.
    pub fn prefix(&self, text: &OsStr) -> Result<Vec<u8>> {
        let Some(columns) = &self.0 else { return Ok(text.as_encoded_bytes().into()) };
        Ok(columns.parse_prefix(str::from_utf8(text.as_encoded_bytes())?)?)
    }

    pub fn show<'a>(&self, key: &'a [u8]) -> Cow<'a, [u8]> {
        let text = self.0.as_ref().and_then(|columns| columns.format(key));
        text.map_or(key.into(), |text| text.into_bytes().into())
    }
}
