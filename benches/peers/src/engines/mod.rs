//! The interface that scenarios drive, and an adapter for each engine. Transactions are in [`bank`],
//! and real rows in [`real`].

pub mod bank;
pub mod kv;
#[cfg(feature = "pigeonhole")]
mod pigeonhole;
pub mod real;
pub mod row_locks;
mod widerow;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use widerow_benches::{Dataset, Key, NewCell, NewRow};

use crate::digest::Digest;

pub const WIDEROW: &str = "widerow";
pub const LMDB: &str = "lmdb";
/// Runs only when it is asked for by name, since it is less durable than the others.
pub const LMDB_WRITE_MAP: &str = "lmdb-write-map";

type Open = fn(&Path, &Dataset, Setup) -> Result<Box<dyn Engine>>;

const ENGINES: &[(&str, Open)] = &[
    (WIDEROW, widerow::open),
    #[cfg(feature = "rocksdb")]
    ("rocksdb-cells", kv::key_per_cell::open::<kv::rocksdb::Rocks>),
    #[cfg(feature = "rocksdb")]
    ("rocksdb-rows", kv::key_per_row::open::<kv::rocksdb::Rocks>),
    #[cfg(feature = "fjall")]
    ("fjall", kv::key_per_cell::open::<kv::fjall::Fjall>),
    #[cfg(feature = "pigeonhole")]
    ("pigeonhole", pigeonhole::open),
    #[cfg(feature = "lmdb")]
    (LMDB, kv::key_per_cell::open::<kv::lmdb::Lmdb<false>>),
    #[cfg(feature = "lmdb")]
    (LMDB_WRITE_MAP, kv::key_per_cell::open::<kv::lmdb::Lmdb<true>>),
];

/// The engines for generated rows that are compiled in.
pub fn names() -> impl Iterator<Item = &'static str> {
    ENGINES.iter().map(|(name, _)| *name)
}

/// Every engine that is compiled in, once.
pub fn all_names() -> BTreeSet<&'static str> {
    names().chain(real::names()).collect()
}

/// An engine's name without its kind of transaction.
pub fn base_name(engine: &str) -> &str {
    engine.split_once('/').map_or(engine, |(base, _)| base)
}

pub fn open(name: &str, dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Engine>> {
    let (_, open) = ENGINES.iter().find(|(known, _)| *known == name).context("no such engine")?;
    open(dir, data, setup)
}

/// Each write call is one commit. Reads feed values to the digest, and scans each row's key first.
pub trait Engine: Sync {
    fn write_rows(&self, rows: &[NewRow]) -> Result<()>;
    fn replace_cells(&self, cells: &[NewCell]) -> Result<()>;
    fn delete_rows(&self, keys: &[Key]) -> Result<()>;
    /// Atomically adds 1 to a row's only cell, which reads as 8 big-endian bytes. Returns the sum.
    fn increment(&self, key: &[u8]) -> Result<i64>;
    /// Adds cells, numbered from `first`, to a wide row.
    fn append(&self, key: &[u8], width: Width, first: u64, values: &[&[u8]]) -> Result<()>;

    fn read_cell(&self, table: usize, key: &[u8], column: usize, got: &mut Digest) -> Result<()>;
    fn read_row(&self, table: usize, key: &[u8], got: &mut Digest) -> Result<()>;
    /// Reads the cells of a wide row that have the highest numbers, from the top down.
    fn read_newest(&self, key: &[u8], width: Width, cells: u32, got: &mut Digest) -> Result<()>;
    fn scan(&self, scan: &Scan, got: &mut Digest) -> Result<()>;
    /// Whether a reverse scan also gives each row's cells last first.
    fn reverses_cells(&self) -> bool {
        false
    }

    /// Says that the rows before `key` are past their TTL, for an engine that has no TTL.
    fn expire_before(&self, _key: &[u8]) -> Result<()> {
        Ok(())
    }
    /// Writes what is held in memory to the engine's files.
    fn flush(&self) -> Result<()>;
    /// Waits for flushes and compactions, as far as the engine has a way to.
    fn wait_for_background(&self) -> Result<()> {
        Ok(())
    }
    fn compact(&self) -> Result<()>;
}

/// What every engine is asked to provide.
#[derive(Clone, Copy)]
pub struct Setup {
    /// Whether a commit must survive a power cut, and not only a killed process.
    pub synced: bool,
    pub memory_bytes: usize,
    pub keep: Keep,
    /// Whether LMDB lets the kernel read ahead in its mapping.
    pub read_ahead: bool,
}

impl Setup {
    pub const USUAL: Self =
        Self { synced: false, memory_bytes: 512 << 20, keep: Keep::Latest, read_ahead: true };

    /// The part of the memory that a peer's write buffers get.
    pub fn write_buffer_bytes(self) -> usize {
        (self.memory_bytes / 8).max(4 << 20)
    }

    /// The part that its caches get.
    pub fn cache_bytes(self) -> usize {
        self.memory_bytes - self.write_buffer_bytes()
    }
}

/// Which versions of a column stay.
#[derive(Clone, Copy)]
pub enum Keep {
    Latest,
    All,
    For(Duration),
}

/// What a wide row has many of. Columns are named so that the newest sorts first.
#[derive(Clone, Copy)]
pub enum Width {
    Columns,
    Versions,
}

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub table: usize,
    /// The lowest key.
    pub start: &'a [u8],
    /// The key above the highest.
    pub end: Option<&'a [u8]>,
    /// The most rows to return.
    pub limit: u64,
    pub reverse: bool,
    pub filter: Filter,
}

impl Scan<'_> {
    pub const ALL: Self = Self {
        table: 0,
        start: &[],
        end: None,
        limit: u64::MAX,
        reverse: false,
        filter: Filter::None,
    };
}

/// The cells that a scan returns. A row left with none is not returned.
#[derive(Clone, Copy)]
pub enum Filter {
    None,
    Column(usize),
    /// Cells whose value starts with this byte, which is below 255.
    FirstByte(u8),
}

impl Filter {
    #[inline]
    pub fn passes(self, column: usize, value: &[u8]) -> bool {
        match self {
            Self::None => true,
            Self::Column(wanted) => column == wanted,
            Self::FirstByte(byte) => value.first() == Some(&byte),
        }
    }

    /// Feeds the digest what a scan returns of one row, and says whether that was anything.
    #[inline]
    pub fn feed_row<'a>(
        self,
        key: &[u8],
        cells: impl Iterator<Item = (usize, &'a [u8])>,
        digest: &mut Digest,
    ) -> bool {
        let mut started = false;
        for (_, value) in cells.filter(|&(column, value)| self.passes(column, value)) {
            if !std::mem::replace(&mut started, true) {
                digest.add(key);
            }
            digest.add(value);
        }
        started
    }
}

/// The error of an engine that cannot do a line at all, and is left out of it.
#[derive(Debug)]
pub struct Unsupported;

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the engine cannot do this")
    }
}

impl std::error::Error for Unsupported {}

/// The next value of a counter that a peer keeps as bytes.
pub fn plus_one(stored: &[u8]) -> Result<i64> {
    Ok(i64::from_be_bytes(stored.try_into()?) + 1)
}
