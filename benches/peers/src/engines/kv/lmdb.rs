//! LMDB, with a named database for each table. Its cache is the system's, so it has no budget.

use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{Database, Env, EnvFlags, EnvOpenOptions, RwTxn};
use widerow_benches::Key;

use super::{Batch, Kv, Layout};
use crate::engines::{Scan, Setup};

/// With `WRITE_MAP`, buffered commits go through a writable mapping and make no system call. By
/// LMDB's manual a power cut can then corrupt the database, where without it only the last commits
/// are lost. The latter is what widerow promises.
pub struct Lmdb<const WRITE_MAP: bool> {
    pub env: Env,
    pub tables: Vec<Database<Bytes, Bytes>>,
}

impl<const WRITE_MAP: bool> Kv for Lmdb<WRITE_MAP> {
    type Batch<'a> = (&'a Self, RwTxn<'a>);

    fn open(dir: &Path, layout: Layout, setup: Setup, _: Option<usize>) -> Result<Self> {
        let mut flags = EnvFlags::empty();
        flags.set(EnvFlags::NO_SYNC, !setup.synced);
        flags.set(EnvFlags::WRITE_MAP, WRITE_MAP && !setup.synced);
        flags.set(EnvFlags::NO_READ_AHEAD, !setup.read_ahead);
        let mut options = EnvOpenOptions::new();
        options.map_size(256 << 30).max_dbs(layout.tables as u32);
        // SAFETY: nothing else has the directory open. These flags risk the data in a
        // power cut, which a buffered commit need not survive.
        let env = unsafe { options.flags(flags).open(dir)? };
        let mut txn = env.write_txn()?;
        let tables =
            (0..layout.tables).map(|n| env.create_database(&mut txn, Some(&format!("t{n}"))));
        let tables = tables.collect::<Result<_, _>>()?;
        txn.commit()?;
        Ok(Self { env, tables })
    }

    fn batch(&self) -> Result<Self::Batch<'_>> {
        Ok((self, self.env.write_txn()?))
    }

    fn get<T>(&self, table: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let txn = self.env.read_txn()?;
        Ok(self.tables[table].get(&txn, key)?.map(read))
    }

    fn get_many(&self, table: usize, keys: &[Key], mut read: impl FnMut(&[u8])) -> Result<()> {
        let txn = self.env.read_txn()?;
        for key in keys {
            self.tables[table].get(&txn, key)?.map(&mut read);
        }
        Ok(())
    }

    fn scan_row(
        &self,
        table: usize,
        row: &[u8],
        mut visit: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        let txn = self.env.read_txn()?;
        visit_all(self.tables[table].prefix_iter(&txn, row)?, |_, value| visit(value))
    }

    fn scan(&self, scan: &Scan, visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        // LMDB refuses an empty key, even as a bound.
        let start =
            if scan.start.is_empty() { Bound::Unbounded } else { Bound::Included(scan.start) };
        let range = (start, scan.end.map_or(Bound::Unbounded, Bound::Excluded));
        let (txn, table) = (self.env.read_txn()?, self.tables[scan.table]);
        if scan.reverse {
            visit_all(table.rev_range(&txn, &range)?, visit)
        } else {
            visit_all(table.range(&txn, &range)?, visit)
        }
    }

    fn expire_before(&self, key: &[u8]) -> Result<()> {
        let mut txn = self.env.write_txn()?;
        self.tables[0].delete_range(&mut txn, &(Bound::Unbounded, Bound::Excluded(key)))?;
        Ok(txn.commit()?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }

    // A B-tree has nothing to merge.
    fn compact(&self) -> Result<()> {
        Ok(())
    }

    fn close(self) -> Result<()> {
        self.env.prepare_for_closing().wait();
        Ok(())
    }
}

fn visit_all<'a>(
    entries: impl Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>,
    mut visit: impl FnMut(&[u8], &[u8]) -> bool,
) -> Result<()> {
    for entry in entries {
        let (key, value) = entry?;
        if !visit(key, value) {
            break;
        }
    }
    Ok(())
}

impl<const WRITE_MAP: bool> Batch for (&Lmdb<WRITE_MAP>, RwTxn<'_>) {
    fn put(&mut self, table: usize, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.tables[table].put(&mut self.1, key, value)?)
    }

    fn delete(&mut self, table: usize, key: &[u8]) -> Result<()> {
        Ok(self.0.tables[table].delete(&mut self.1, key).map(drop)?)
    }

    fn commit(self) -> Result<()> {
        Ok(self.1.commit()?)
    }
}
