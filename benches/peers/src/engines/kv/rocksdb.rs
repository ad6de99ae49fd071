//! RocksDB, with a column family for each table.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, CompactOptions, DB,
    DBCompactionStyle, DBCompressionType, DataBlockIndexType, FifoCompactOptions, Options,
    ReadOptions, SliceTransform, WaitForCompactOptions, WriteBatch, WriteOptions,
};
use widerow_benches::Key;

use super::{Batch, Kv, Layout};
use crate::engines::{Keep, Scan, Setup};

pub struct Rocks {
    db: DB,
    names: Vec<String>,
    read: ReadOptions,
    write: WriteOptions,
}

pub fn options(layout: Layout, setup: Setup, row_prefix_bytes: Option<usize>) -> Result<Options> {
    let cache = Cache::new_hyper_clock_cache(setup.cache_bytes(), 0);
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&cache);
    blocks.set_bloom_filter(10.0, false);
    blocks.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.increase_parallelism(std::thread::available_parallelism()?.get().max(2) as i32);
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(setup.write_buffer_bytes() / layout.tables);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    if let Some(bytes) = row_prefix_bytes {
        options.set_prefix_extractor(SliceTransform::create_fixed_prefix(bytes));
    }
    if setup.synced {
        // Overwriting an old log spares each sync a metadata write.
        options.set_recycle_log_file_num(2);
    }
    if layout.large_values {
        options.set_enable_blob_files(true);
        options.set_enable_blob_gc(true);
        options.set_blob_cache(&cache);
    }
    if let Keep::For(age) = setup.keep {
        let mut fifo = FifoCompactOptions::default();
        fifo.set_max_table_files_size(1 << 40);
        options.set_compaction_style(DBCompactionStyle::Fifo);
        options.set_fifo_compaction_options(&fifo);
        options.set_ttl(age.as_secs());
    }
    Ok(options)
}

impl Rocks {
    fn table(&self, table: usize) -> Result<&ColumnFamily> {
        self.db.cf_handle(&self.names[table]).context("a column family is missing")
    }
}

impl Kv for Rocks {
    type Batch<'a> = (&'a Self, WriteBatch);

    fn open(dir: &Path, layout: Layout, setup: Setup, prefix: Option<usize>) -> Result<Self> {
        let options = options(layout, setup, prefix)?;
        let name = |n| if n == 0 { "default".into() } else { format!("t{n}") };
        let names = Vec::from_iter((0..layout.tables).map(name));
        let tables = names.iter().map(|name| (name, options.clone()));
        let db = DB::open_cf_with_opts(&options, dir, tables)?;
        let mut write = WriteOptions::default();
        write.set_sync(setup.synced);
        Ok(Self { db, names, read: ReadOptions::default(), write })
    }

    fn batch(&self) -> Result<Self::Batch<'_>> {
        Ok((self, WriteBatch::with_capacity_bytes(512)))
    }

    fn get<T>(&self, table: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.db.get_pinned_cf_opt(self.table(table)?, key, &self.read)?.map(|v| read(&v)))
    }

    fn get_many(&self, table: usize, keys: &[Key], mut read: impl FnMut(&[u8])) -> Result<()> {
        for value in self.db.batched_multi_get_cf_opt(self.table(table)?, keys, false, &self.read) {
            value?.inspect(|value| read(value));
        }
        Ok(())
    }

    fn scan_row(
        &self,
        table: usize,
        row: &[u8],
        mut visit: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_prefix_same_as_start(true);
        let mut cursor = self.db.raw_iterator_cf_opt(self.table(table)?, options);
        cursor.seek(row);
        while cursor.value().is_some_and(&mut visit) {
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    fn scan(&self, scan: &Scan, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_total_order_seek(true);
        if let Some(end) = scan.end {
            options.set_iterate_upper_bound(end);
        }
        if scan.reverse {
            options.set_iterate_lower_bound(scan.start);
        }
        let mut cursor = self.db.raw_iterator_cf_opt(self.table(scan.table)?, options);
        if scan.reverse {
            cursor.seek_to_last()
        } else {
            cursor.seek(scan.start)
        }
        while cursor.item().is_some_and(|(key, value)| visit(key, value)) {
            if scan.reverse { cursor.prev() } else { cursor.next() }
        }
        Ok(cursor.status()?)
    }

    fn flush(&self) -> Result<()> {
        let tables = (0..self.names.len()).map(|n| self.table(n)).collect::<Result<Vec<_>>>()?;
        Ok(self.db.flush_cfs_opt(&tables, &Default::default())?)
    }

    fn wait_for_background(&self) -> Result<()> {
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn compact(&self) -> Result<()> {
        // Rewriting the last level too clears its sequence numbers, which saves space.
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        for n in 0..self.names.len() {
            self.db.compact_range_cf_opt(self.table(n)?, None::<&[u8]>, None::<&[u8]>, &options);
        }
        Ok(())
    }
}

impl Batch for (&Rocks, WriteBatch) {
    fn put(&mut self, table: usize, key: &[u8], value: &[u8]) -> Result<()> {
        self.1.put_cf(self.0.table(table)?, key, value);
        Ok(())
    }

    fn delete(&mut self, table: usize, key: &[u8]) -> Result<()> {
        self.1.delete_cf(self.0.table(table)?, key);
        Ok(())
    }

    fn commit(self) -> Result<()> {
        Ok(self.0.db.write_opt(self.1, &self.0.write)?)
    }
}
