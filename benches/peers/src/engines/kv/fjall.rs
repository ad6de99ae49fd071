//! fjall, with a keyspace for each table.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fjall::compaction::Fifo;
use fjall::config::{HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, OwnedWriteBatch, PersistMode,
};

use super::{Batch, Kv, Layout};
use crate::engines::{Keep, Scan, Setup};

pub struct Fjall {
    tables: Vec<Keyspace>,
    db: Database,
    pub persist: PersistMode,
}

pub fn options(layout: Layout, setup: Setup) -> KeyspaceCreateOptions {
    let options = KeyspaceCreateOptions::default()
        .max_memtable_size((setup.write_buffer_bytes() / layout.tables) as u64)
        .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
        // Whole indexes and filters stay in memory, as RocksDB's do.
        .index_block_partitioning_policy(PartitioningPolicy::all(false))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .with_kv_separation(layout.large_values.then(KvSeparationOptions::default));
    match setup.keep {
        Keep::For(age) => {
            options.compaction_strategy(Arc::new(Fifo::new(u64::MAX, Some(age.as_secs()))))
        }
        Keep::Latest | Keep::All => options,
    }
}

impl Fjall {
    pub fn new(db: Database, tables: Vec<Keyspace>, setup: Setup) -> Self {
        let persist = if setup.synced { PersistMode::SyncData } else { PersistMode::Buffer };
        Self { tables, db, persist }
    }
}

impl Kv for Fjall {
    type Batch<'a> = (&'a Self, OwnedWriteBatch);

    fn open(dir: &Path, layout: Layout, setup: Setup, _: Option<usize>) -> Result<Self> {
        let db = Database::builder(dir).cache_size(setup.cache_bytes() as u64).open()?;
        let tables =
            (0..layout.tables).map(|n| db.keyspace(&format!("t{n}"), || options(layout, setup)));
        let tables = tables.collect::<Result<_, _>>()?;
        Ok(Self::new(db, tables, setup))
    }

    fn batch(&self) -> Result<Self::Batch<'_>> {
        Ok((self, self.db.batch().durability(Some(self.persist))))
    }

    fn put(&self, table: usize, key: &[u8], value: &[u8]) -> Result<()> {
        self.tables[table].insert(key, value)?;
        if self.persist != PersistMode::Buffer {
            self.db.persist(self.persist)?;
        }
        Ok(())
    }

    fn get<T>(&self, table: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.tables[table].get(key)?.map(|value| read(&value)))
    }

    fn scan_row(
        &self,
        table: usize,
        row: &[u8],
        mut visit: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        for entry in self.tables[table].prefix(row) {
            if !visit(&entry.value()?) {
                break;
            }
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let range =
            (Bound::Included(scan.start), scan.end.map_or(Bound::Unbounded, Bound::Excluded));
        let mut entries = self.tables[scan.table].range::<&[u8], _>(range);
        while let Some(entry) = if scan.reverse { entries.next_back() } else { entries.next() } {
            let (key, value) = entry.into_inner()?;
            if !visit(&key, &value) {
                break;
            }
        }
        Ok(())
    }

    // Its own call that waits for a flush polls too seldom to be timed.
    fn flush(&self) -> Result<()> {
        for table in &self.tables {
            table.rotate_memtable()?;
        }
        while self.tables.iter().any(|table| table.sealed_memtable_count() > 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn wait_for_background(&self) -> Result<()> {
        while self.db.outstanding_flushes() + self.db.active_compactions() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        Ok(self.tables.iter().try_for_each(Keyspace::major_compact)?)
    }
}

impl Batch for (&Fjall, OwnedWriteBatch) {
    fn put(&mut self, table: usize, key: &[u8], value: &[u8]) -> Result<()> {
        self.1.insert(&self.0.tables[table], key, value);
        Ok(())
    }

    fn delete(&mut self, table: usize, key: &[u8]) -> Result<()> {
        self.1.remove(&self.0.tables[table], key);
        Ok(())
    }

    fn commit(self) -> Result<()> {
        Ok(self.1.commit()?)
    }
}
