//! fjall's optimistic and single-writer transactions.

use std::path::Path;

use anyhow::Result;
use fjall::{OptimisticTxDatabase, Readable, SingleWriterTxDatabase};
use widerow_benches::{Dataset, Key};

use super::{Bank, TABLES, Transfer, decode};
use crate::engines::Setup;
use crate::engines::kv::fjall::{Fjall, options};
use crate::engines::kv::{Batch, Kv};

struct FjallBank<F> {
    /// The same database without transactions, for everything but the transfers.
    plain: Fjall,
    transfer: F,
}

pub fn open_optimistic(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Bank>> {
    let db = OptimisticTxDatabase::builder(dir).cache_size(setup.cache_bytes() as u64).open()?;
    let [first, second] = TABLES.map(|name| db.keyspace(name, || options(data.into(), setup)));
    let tables = [first?, second?];
    let plain =
        Fjall::new(db.inner().clone(), tables.iter().map(|t| t.inner().clone()).collect(), setup);
    let persist = Some(plain.persist);
    let transfer = move |transfer: &Transfer| loop {
        let mut tx = db.write_tx()?.durability(persist);
        let balances = transfer.new_balances(|n, key| decode(tx.get(&tables[n], key)?))?;
        for (n, key) in transfer.keys.iter().enumerate() {
            tx.insert(&tables[n], &key[..], balances[n].to_be_bytes());
        }
        match tx.commit()? {
            Ok(()) => return Ok(()),
            Err(fjall::Conflict) => continue,
        }
    };
    Ok(Box::new(FjallBank { plain, transfer }))
}

pub fn open_single_writer(dir: &Path, data: &Dataset, setup: Setup) -> Result<Box<dyn Bank>> {
    let db = SingleWriterTxDatabase::builder(dir).cache_size(setup.cache_bytes() as u64).open()?;
    let [first, second] = TABLES.map(|name| db.keyspace(name, || options(data.into(), setup)));
    let tables = [first?, second?];
    let plain =
        Fjall::new(db.inner().clone(), tables.iter().map(|t| t.inner().clone()).collect(), setup);
    let persist = Some(plain.persist);
    let transfer = move |transfer: &Transfer| {
        let mut tx = db.write_tx().durability(persist);
        let balances = transfer.new_balances(|n, key| decode(tx.get(&tables[n], key)?))?;
        for (n, key) in transfer.keys.iter().enumerate() {
            tx.insert(&tables[n], &key[..], balances[n].to_be_bytes());
        }
        Ok(tx.commit()?)
    };
    Ok(Box::new(FjallBank { plain, transfer }))
}

impl<F: Fn(&Transfer) -> Result<()> + Sync> Bank for FjallBank<F> {
    fn create(&self, table: usize, keys: &[Key], balance: i64) -> Result<()> {
        let mut batch = self.plain.batch()?;
        keys.iter().try_for_each(|key| batch.put(table, key, &balance.to_be_bytes()))?;
        batch.commit()
    }

    fn transfer(&self, transfer: &Transfer) -> Result<()> {
        (self.transfer)(transfer)
    }

    fn balance(&self, table: usize, key: &[u8]) -> Result<i64> {
        decode(self.plain.get(table, key, <[u8]>::to_vec)?)
    }

    fn flush(&self) -> Result<()> {
        self.plain.flush()
    }

    fn wait_for_background(&self) -> Result<()> {
        self.plain.wait_for_background()
    }
}
