//! Keys as people read and type them: the columns joined by `#`, as in `alice#42#00ff`.
//!
//! An integer is decimal and a binary is hexadecimal. A string is itself, but with any `#` or `%`
//! written `%23` or `%25`, which shells, JSON and CSV all leave alone.

use widerow::{AsValue, Value, ValueBuf};

use super::{KeySchema, put_value};
use crate::error::{ensure, quoted};
use crate::wire::messages::KeyType;
use crate::{Error, Result};

impl KeySchema {
    /// A row key as text. `None` for a key that does not fit these columns.
    pub fn format(&self, key: &[u8]) -> Option<String> {
        let text = |value| match value {
            Value::Int(number) => number.to_string(),
            Value::Text(text) => text.replace('%', "%25").replace('#', "%23"),
            binary => hex::encode(binary.to_bytes()),
        };
        Some(Vec::from_iter(self.decode(key)?.values().map(text)).join("#"))
    }

    /// The row key that [`Self::format`] shows as `text`.
    pub fn parse(&self, text: &str) -> Result<Vec<u8>> {
        let parts = Vec::from_iter(text.split('#'));
        ensure!(parts.len() == self.columns.len(), "{}", self.usage(text));
        self.parse_columns(&parts, text)
    }

    /// The encoded prefix of the keys that start like `text`. The text may stop after any column
    /// or `#`, or within a string or a binary. The result also serves as either end of a range.
    pub fn parse_prefix(&self, text: &str) -> Result<Vec<u8>> {
        let mut parts = Vec::from_iter(text.split('#'));
        ensure!(parts.len() <= self.columns.len(), "{}", self.usage(text));
        let ends_within_column = parts.pop_if(|last| last.is_empty()).is_none()
            && self.columns[parts.len() - 1].kind != KeyType::Integer;
        let mut prefix = self.parse_columns(&parts, text)?;
        prefix.truncate(prefix.len() - usize::from(ends_within_column));
        Ok(prefix)
    }

    fn parse_columns(&self, parts: &[&str], text: &str) -> Result<Vec<u8>> {
        let (mut key, refusal) = (Vec::new(), || Error::invalid(self.usage(text)));
        for (column, part) in self.columns.iter().zip(parts) {
            let value = match column.kind {
                KeyType::Integer => ValueBuf::Int(part.parse().map_err(|_| refusal())?),
                KeyType::String => ValueBuf::Text(part.replace("%23", "#").replace("%25", "%")),
                KeyType::Binary => ValueBuf::Bytes(hex::decode(part).map_err(|_| refusal())?),
            };
            put_value(&mut key, value.as_value());
        }
        Ok(key)
    }

    fn usage(&self, text: &str) -> String {
        format!("the table's keys have the form {self}, and {} does not", quoted(text))
    }
}

/// Lists the columns, as in `user:STRING#id:INTEGER`.
impl std::fmt::Display for KeySchema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let columns = self.columns.iter().map(|column| match column.kind {
            KeyType::Integer => format!("{}:INTEGER", column.name),
            KeyType::String => format!("{}:STRING", column.name),
            KeyType::Binary => format!("{}:HEX", column.name),
        });
        f.write_str(&Vec::from_iter(columns).join("#"))
    }
}
