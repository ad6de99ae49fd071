//! SurrealKV, with one table. Its commits and background work run on Tokio.

use std::path::Path;

use anyhow::{Result, ensure};
use surrealkv::{
    CompactRangeOptions, Durability, LSMIterator, Mode, ReadOptions, Transaction, Tree, TreeBuilder,
};
use tokio::runtime::Runtime;
use widerow_benches::Key;

use super::{Batch, Kv, Layout};
use crate::engines::{Scan, Setup, Unsupported};

pub struct Surreal {
    tree: Tree,
    runtime: Runtime,
    durability: Durability,
}

impl Surreal {
    fn compact_all(&self, options: CompactRangeOptions) -> Result<()> {
        let _runtime = self.runtime.enter();
        Ok(self.tree.compact_range(None, None, &options)?)
    }
}

impl Kv for Surreal {
    type Batch<'a> = (&'a Self, Transaction);

    fn open(dir: &Path, layout: Layout, setup: Setup, _: Option<usize>) -> Result<Self> {
        ensure!(layout.tables == 1, Unsupported);
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        // Its blocks stay at 64 KiB. Smaller ones halve the rate of its scans, where it leads.
        let builder = TreeBuilder::new()
            .with_path(dir.into())
            .with_max_memtable_size(setup.write_buffer_bytes())
            .with_block_cache_capacity(setup.cache_bytes() as u64);
        let tree = runtime.block_on(async { builder.build() })?;
        let durability = if setup.synced { Durability::Immediate } else { Durability::Eventual };
        Ok(Self { tree, runtime, durability })
    }

    fn batch(&self) -> Result<Self::Batch<'_>> {
        Ok((self, self.tree.begin_with_mode(Mode::WriteOnly)?.with_durability(self.durability)))
    }

    fn get<T>(&self, _: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.tree.begin_with_mode(Mode::ReadOnly)?.get(key)?.map(|value| read(&value)))
    }

    fn get_many(&self, _: usize, keys: &[Key], mut read: impl FnMut(&[u8])) -> Result<()> {
        let txn = self.tree.begin_with_mode(Mode::ReadOnly)?;
        for key in keys {
            txn.get(&key[..])?.inspect(|value| read(value));
        }
        Ok(())
    }

    fn scan_row(&self, _: usize, _: &[u8], _: impl FnMut(&[u8]) -> bool) -> Result<()> {
        Err(Unsupported.into())
    }

    fn scan(&self, scan: &Scan, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        ensure!(!scan.reverse, Unsupported);
        let mut options = ReadOptions::new();
        options.set_iterate_lower_bound((!scan.start.is_empty()).then(|| scan.start.into()));
        options.set_iterate_upper_bound(scan.end.map(Vec::from));
        let txn = self.tree.begin_with_mode(Mode::ReadOnly)?;
        let mut cursor = txn.range_with_options(&options)?;
        let mut valid = cursor.seek_first()?;
        while valid && visit(cursor.key().user_key(), &cursor.value_ref()?) {
            valid = cursor.next()?;
        }
        Ok(())
    }

    // It has no public flush, but a compaction down to level 0 does nothing else.
    fn flush(&self) -> Result<()> {
        self.compact_all(CompactRangeOptions { target_level: Some(0), ..Default::default() })
    }

    fn compact(&self) -> Result<()> {
        self.compact_all(CompactRangeOptions::default())
    }

    fn close(self) -> Result<()> {
        Ok(self.runtime.block_on(self.tree.close())?)
    }
}

impl Batch for (&Surreal, Transaction) {
    fn put(&mut self, _: usize, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.1.set(key, value)?)
    }

    fn delete(&mut self, _: usize, key: &[u8]) -> Result<()> {
        Ok(self.1.delete(key)?)
    }

    fn commit(mut self) -> Result<()> {
        Ok(self.0.runtime.block_on(self.1.commit())?)
    }
}
