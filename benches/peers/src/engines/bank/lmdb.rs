//! LMDB's transactions, which have one writer at a time and so never conflict.

use std::path::Path;

use anyhow::Result;
use widerow_benches::{Dataset, Key};

use super::{Bank, Transfer, decode};
use crate::engines::Setup;
use crate::engines::kv::lmdb::Lmdb;
use crate::engines::kv::{Batch, Kv};

pub fn open<const WRITE_MAP: bool>(
    dir: &Path,
    data: &Dataset,
    setup: Setup,
) -> Result<Box<dyn Bank>> {
    Ok(Box::new(Lmdb::<WRITE_MAP>::open(dir, data.into(), setup, None)?))
}

impl<const WRITE_MAP: bool> Bank for Lmdb<WRITE_MAP> {
    fn create(&self, table: usize, keys: &[Key], balance: i64) -> Result<()> {
        let mut batch = self.batch()?;
        keys.iter().try_for_each(|key| batch.put(table, key, &balance.to_be_bytes()))?;
        batch.commit()
    }

    fn transfer(&self, transfer: &Transfer) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        let balances = transfer.new_balances(|n, key| decode(self.tables[n].get(&tx, key)?))?;
        for (n, key) in transfer.keys.iter().enumerate() {
            self.tables[n].put(&mut tx, key, &balances[n].to_be_bytes())?;
        }
        Ok(tx.commit()?)
    }

    fn balance(&self, table: usize, key: &[u8]) -> Result<i64> {
        let tx = self.env.read_txn()?;
        decode(self.tables[table].get(&tx, key)?)
    }

    fn flush(&self) -> Result<()> {
        Kv::flush(self)
    }
}
