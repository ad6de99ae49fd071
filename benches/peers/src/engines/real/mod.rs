//! The interface that the lines on real rows drive, and the engines that run them.
//!
//! Real rows are text, may lack columns, and have keys of any length. Each peer packs a row into
//! one value, which is the fastest way to keep it in a key-value store.

pub mod packed;
mod widerow;

use std::path::Path;

use anyhow::{Context, Result};
use widerow_benches::Key;

use super::{Setup, WIDEROW};
use crate::digest::Digest;
use crate::real::data::{Field, Schema};

/// The one peer here that is not log-structured.
pub const LMDB_ROWS: &str = "lmdb-rows";
/// The one peer here that compresses.
pub const ROCKSDB_ROWS: &str = "rocksdb-rows";

type Open = fn(&Path, &Schema, Setup) -> Result<Box<dyn RealEngine>>;

const ENGINES: &[(&str, Open)] = &[
    (WIDEROW, widerow::open),
    #[cfg(feature = "rocksdb")]
    (ROCKSDB_ROWS, packed::open::<super::kv::rocksdb::Rocks>),
    #[cfg(feature = "lmdb")]
    (LMDB_ROWS, |dir, schema, setup| {
        packed::open::<super::kv::lmdb::Lmdb<false>>(
            dir,
            schema,
            Setup { read_ahead: false, ..setup },
        )
    }),
    #[cfg(feature = "surrealkv")]
    ("surrealkv", packed::open::<super::kv::surrealkv::Surreal>),
];

/// The engines for real rows that are compiled in.
pub fn names() -> impl Iterator<Item = &'static str> {
    ENGINES.iter().map(|(name, _)| *name)
}

/// Opens the database in `dir`, or makes one there.
pub fn open(name: &str, dir: &Path, schema: &Schema, setup: Setup) -> Result<Box<dyn RealEngine>> {
    let (_, open) = ENGINES.iter().find(|(known, _)| *known == name).context("no such engine")?;
    open(dir, schema, setup)
}

/// Each write call is one commit. Reads feed values to the digest, and scans each row's key first.
pub trait RealEngine: Sync {
    fn write_row(&self, key: &[u8], fields: &[Field]) -> Result<()>;
    fn replace_cell(&self, key: &[u8], field: Field) -> Result<()>;
    /// Leaves what [`RealEngine::replace_cell`] would for each, by the quickest way.
    fn write_changes(&self, rows: &[ChangedRow]) -> Result<()>;

    fn read_cell(&self, key: &[u8], column: usize, got: &mut Digest) -> Result<()>;
    fn read_row(&self, key: &[u8], got: &mut Digest) -> Result<()>;
    fn read_rows(&self, keys: &[Key], got: &mut Digest) -> Result<()>;
    fn scan(
        &self,
        start: &[u8],
        limit: Option<u64>,
        select: Select,
        got: &mut Digest,
    ) -> Result<()>;

    /// Writes what is held in memory to the engine's files, and waits for the merges that follow.
    fn flush(&self) -> Result<()>;
    fn compact(&self) -> Result<()>;
    fn close(self: Box<Self>) -> Result<()>;
}

pub struct ChangedRow<'a> {
    pub key: Key,
    pub changed: Field<'a>,
    /// The whole row afterwards, which spares a peer the read.
    pub fields: Vec<Field<'a>>,
}

/// The cells that a scan returns. A row left with none is not returned.
#[derive(Clone, Copy)]
pub enum Select {
    Rows,
    Column(usize),
    /// A column's cell, if its value starts with this text, which is not empty.
    Prefix(usize, &'static str),
}

impl Select {
    pub fn passes(self, (column, value): Field) -> bool {
        match self {
            Self::Rows => true,
            Self::Column(wanted) => column == wanted,
            Self::Prefix(wanted, prefix) => column == wanted && value.starts_with(prefix),
        }
    }
}
