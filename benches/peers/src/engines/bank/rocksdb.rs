//! RocksDB's optimistic and locking (pessimistic) transactions.
//!
//! Every read is a `get_for_update`, which makes a transfer serializable without the cost of a
//! snapshot. Keys are locked in the order of their tables, so no deadlock needs detecting.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::{
    ColumnFamily, ColumnFamilyDescriptor, Error, ErrorKind, OptimisticTransactionDB,
    OptimisticTransactionOptions, Options, ReadOptions, Transaction, TransactionDB,
    TransactionOptions, WriteOptions,
};
use widerow_benches::{Dataset, Key};

use super::{Bank, Transfer, decode};
use crate::engines::Setup;
use crate::engines::kv::rocksdb::options;

/// The default column family is one of the two, since it always exists.
const FAMILIES: [&str; 2] = ["default", super::TABLES[1]];

/// What the two kinds of database both have, though the crate gives them no common trait.
pub trait Kind: Sized + Sync + 'static {
    type Begin: Default + Sync;

    fn open(options: &Options, dir: &Path, tables: [ColumnFamilyDescriptor; 2]) -> Result<Self>;
    fn family(&self, name: &str) -> Option<&ColumnFamily>;
    fn begin(&self, write: &WriteOptions, begin: &Self::Begin) -> Transaction<'_, Self>;
    fn flush(&self, tables: &[&ColumnFamily]) -> Result<()>;
}

struct RocksBank<K: Kind> {
    db: K,
    begin: K::Begin,
    read: ReadOptions,
    write: WriteOptions,
}

pub fn open<K: Kind>(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Bank>> {
    let options = options(data.into(), setup, None)?;
    let tables = FAMILIES.map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
    let db = K::open(&options, dir, tables)?;
    let mut write = WriteOptions::default();
    write.set_sync(setup.synced);
    Ok(Box::new(RocksBank { db, begin: K::Begin::default(), read: ReadOptions::default(), write }))
}

impl<K: Kind> RocksBank<K> {
    fn tables(&self) -> Result<[&ColumnFamily; 2]> {
        let table = |name| self.db.family(name).context("a column family is missing");
        Ok([table(FAMILIES[0])?, table(FAMILIES[1])?])
    }

    fn try_transfer(&self, transfer: &Transfer) -> Result<()> {
        let (tx, tables) = (self.db.begin(&self.write, &self.begin), self.tables()?);
        let balances = transfer.new_balances(|n, key| {
            decode(tx.get_pinned_for_update_cf_opt(tables[n], key, true, &self.read)?)
        })?;
        for (n, key) in transfer.keys.iter().enumerate() {
            tx.put_cf(tables[n], key, balances[n].to_be_bytes())?;
        }
        Ok(tx.commit()?)
    }
}

fn is_conflict(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Busy | ErrorKind::TryAgain | ErrorKind::TimedOut)
}

impl<K: Kind> Bank for RocksBank<K> {
    fn create(&self, table: usize, keys: &[Key], balance: i64) -> Result<()> {
        let (tx, table) = (self.db.begin(&self.write, &self.begin), self.tables()?[table]);
        keys.iter().try_for_each(|key| tx.put_cf(table, key, balance.to_be_bytes()))?;
        Ok(tx.commit()?)
    }

    fn transfer(&self, transfer: &Transfer) -> Result<()> {
        loop {
            match self.try_transfer(transfer) {
                Err(error) if error.downcast_ref().is_some_and(is_conflict) => continue,
                outcome => return outcome,
            }
        }
    }

    fn balance(&self, table: usize, key: &[u8]) -> Result<i64> {
        let tx = self.db.begin(&self.write, &self.begin);
        decode(tx.get_pinned_cf_opt(self.tables()?[table], key, &self.read)?)
    }

    fn flush(&self) -> Result<()> {
        self.db.flush(&self.tables()?)
    }
}

impl Kind for OptimisticTransactionDB {
    type Begin = OptimisticTransactionOptions;

    fn open(options: &Options, dir: &Path, tables: [ColumnFamilyDescriptor; 2]) -> Result<Self> {
        Ok(Self::open_cf_descriptors(options, dir, tables)?)
    }

    fn family(&self, name: &str) -> Option<&ColumnFamily> {
        self.cf_handle(name)
    }

    fn begin(&self, write: &WriteOptions, begin: &Self::Begin) -> Transaction<'_, Self> {
        self.transaction_opt(write, begin)
    }

    fn flush(&self, tables: &[&ColumnFamily]) -> Result<()> {
        Ok(self.flush_cfs_opt(tables, &Default::default())?)
    }
}

impl Kind for TransactionDB {
    type Begin = TransactionOptions;

    fn open(options: &Options, dir: &Path, tables: [ColumnFamilyDescriptor; 2]) -> Result<Self> {
        Ok(Self::open_cf_descriptors(options, &Default::default(), dir, tables)?)
    }

    fn family(&self, name: &str) -> Option<&ColumnFamily> {
        self.cf_handle(name)
    }

    fn begin(&self, write: &WriteOptions, begin: &Self::Begin) -> Transaction<'_, Self> {
        self.transaction_opt(write, begin)
    }

    fn flush(&self, tables: &[&ColumnFamily]) -> Result<()> {
        Ok(self.flush_cfs_opt(tables, &Default::default())?)
    }
}
