//! Accounts in two tables, kept by each engine's own serializable transactions.
//!
//! A peer maps an account's key straight to its balance, as 8 bytes. One that has two kinds of
//! transaction runs as two engines, each named `peer/kind`.

#[cfg(feature = "fjall")]
mod fjall;
#[cfg(feature = "lmdb")]
mod lmdb;
#[cfg(feature = "rocksdb")]
mod rocksdb;
mod widerow;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use widerow_benches::{Dataset, Key};

use super::{Setup, WIDEROW};

pub const TABLES: [&str; 2] = ["checking", "savings"];

type Open = fn(&Path, &Dataset, Setup) -> Result<Box<dyn Bank>>;

const BANKS: &[(&str, Open)] = &[
    (WIDEROW, widerow::open),
    #[cfg(feature = "rocksdb")]
    ("rocksdb-rows/optimistic", rocksdb::open::<::rocksdb::OptimisticTransactionDB>),
    #[cfg(feature = "rocksdb")]
    ("rocksdb-rows/locking", rocksdb::open::<::rocksdb::TransactionDB>),
    #[cfg(feature = "fjall")]
    ("fjall/optimistic", fjall::open_optimistic),
    #[cfg(feature = "fjall")]
    ("fjall/single-writer", fjall::open_single_writer),
    #[cfg(feature = "lmdb")]
    (super::LMDB, lmdb::open::<false>),
    #[cfg(feature = "lmdb")]
    (super::LMDB_WRITE_MAP, lmdb::open::<true>),
];

/// The engines with transactions that are compiled in.
pub fn names() -> impl Iterator<Item = &'static str> {
    BANKS.iter().map(|(name, _)| *name)
}

pub fn open(name: &str, dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Bank>> {
    let (_, open) = BANKS.iter().find(|(known, _)| *known == name).context("no such engine")?;
    open(dir, data, setup)
}

pub trait Bank: Sync {
    /// Creates accounts in one commit.
    fn create(&self, table: usize, keys: &[Key], balance: i64) -> Result<()>;
    /// Reads both balances and writes both in one transaction, retried until it commits.
    fn transfer(&self, transfer: &Transfer) -> Result<()>;
    fn balance(&self, table: usize, key: &[u8]) -> Result<i64>;

    /// Writes what is held in memory to the engine's files.
    fn flush(&self) -> Result<()>;
    /// Waits for flushes and compactions, as far as the engine has a way to.
    fn wait_for_background(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Transfer {
    /// An account in each table.
    pub keys: [Key; 2],
    /// What moves from the first to the second. If it is negative, money moves the other way.
    pub amount: i64,
}

impl Transfer {
    /// Reads each table's balance in turn, checks the funds, and returns the new balances.
    #[inline]
    pub fn new_balances(
        &self,
        mut read: impl FnMut(usize, &[u8]) -> Result<i64>,
    ) -> Result<[i64; 2]> {
        let first = read(0, &self.keys[0])? - self.amount;
        let second = read(1, &self.keys[1])? + self.amount;
        ensure!(first >= 0 && second >= 0, "an account lacks the funds");
        Ok([first, second])
    }
}

/// The balance in what a peer read.
pub fn decode(stored: Option<impl AsRef<[u8]>>) -> Result<i64> {
    Ok(i64::from_be_bytes(stored.context("an account is missing")?.as_ref().try_into()?))
}
