//! A cell, and its address within a table.

use std::fmt;

use widerow_base::Timestamp;

use crate::Value;

/// One version of one column, borrowed from its `Row`.
#[derive(Clone, Copy, PartialEq)]
pub struct Cell<'a> {
    /// The column's family.
    pub family: &'a str,
    /// The column's name within the family.
    pub qualifier: &'a [u8],
    /// The timestamp, which identifies the version.
    pub timestamp: Timestamp,
    /// The contents.
    pub value: Value<'a>,
    /// Set by `Filter::Label`; never stored.
    pub label: Option<&'a str>,
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { family, qualifier, timestamp, value, label } = self;
        write!(f, "{family}:{} = {value:?} at {timestamp:?}", qualifier.escape_ascii())?;
        label.map_or(Ok(()), |label| write!(f, ", labelled {label:?}"))
    }
}

/// The address of a cell, after which a later scan can resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    /// The row's key.
    pub key: Vec<u8>,
    /// The family of the last cell seen.
    pub family: String,
    /// Its qualifier.
    pub qualifier: Vec<u8>,
    /// Its timestamp.
    pub timestamp: Timestamp,
}
