//! widerow's transactions, on a family that keeps one version.

use std::path::Path;

use anyhow::{Context, Result};
use widerow::{Batch, CellBuf, Database, Family, Mutation, Table};
use widerow_benches::{Dataset, Key};

use super::{Bank, TABLES, Transfer};
use crate::engines::Setup;
use crate::engines::widerow::options;

const FAMILY: &str = "f";
const BALANCE: &str = "balance";

struct WiderowBank {
    db: Database,
    tables: [Table; 2],
}

pub fn open(dir: &Path, _: &Dataset, setup: Setup) -> Result<Box<dyn Bank>> {
    let db = Database::open_with(dir, options(setup))?;
    let [first, second] =
        TABLES.map(|name| db.create_table(name, [Family::new(FAMILY).max_versions(1)]));
    Ok(Box::new(WiderowBank { db, tables: [first?, second?] }))
}

fn decode(cell: Option<CellBuf>) -> Result<i64> {
    cell.and_then(|cell| cell.value().as_int()).context("an account is missing")
}

impl Bank for WiderowBank {
    fn create(&self, table: usize, keys: &[Key], balance: i64) -> Result<()> {
        let mutations = keys.iter().map(|key| Mutation::row(key).set(FAMILY, BALANCE, balance));
        let add = |batch: Batch, mutation| batch.with(&self.tables[table], mutation);
        self.db.commit(mutations.fold(Batch::new(), add))?;
        Ok(())
    }

    fn transfer(&self, transfer: &Transfer) -> Result<()> {
        self.db.try_transact(|tx| {
            let balances = transfer.new_balances(|n, key| {
                decode(tx.get_cell(&self.tables[n], key, FAMILY, BALANCE)?)
            })?;
            for (n, key) in transfer.keys.iter().enumerate() {
                tx.apply(&self.tables[n], Mutation::row(key).set(FAMILY, BALANCE, balances[n]))?;
            }
            Ok(())
        })
    }

    fn balance(&self, table: usize, key: &[u8]) -> Result<i64> {
        decode(self.tables[table].get_cell(key, FAMILY, BALANCE)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn wait_for_background(&self) -> Result<()> {
        Ok(self.db.wait_for_background()?)
    }
}
