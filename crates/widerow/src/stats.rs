//! What the engine is doing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Error;
use crate::engine::{Engine, TableState};

/// Sizes as of now, and counts since the database was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// By name.
    pub tables: Vec<TableStats>,
    /// The commits that a recovery would have to replay.
    pub log_bytes: u64,
    /// Memory for recent writes.
    pub memtable_bytes: u64,
    /// Memory for blocks, indexes and filters.
    pub cache_bytes: u64,
    /// The limit for those two together.
    pub memory_budget_bytes: u64,
    /// Replaced files that scans and snapshots keep on disk.
    pub pinned_bytes: u64,
    /// How long the oldest scan or snapshot has been held.
    pub oldest_reader_age: Option<Duration>,
    /// Commits that waited for flushes or compactions to catch up.
    pub delayed_writes: u64,
    /// Their waits, added up.
    pub write_delay: Duration,
    /// Written to the log.
    pub logged_bytes: u64,
    /// Written by flushes.
    pub flushed_bytes: u64,
    /// Written by compactions.
    pub compacted_bytes: u64,
    /// Why background work failed, if its last attempt did. It is tried again every second.
    pub background_error: Option<Error>,
}

/// One table's share of the [`Stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableStats {
    /// The table's name.
    pub name: String,
    /// Sorted runs of files. A read may have to look into each.
    pub runs: usize,
    /// Data files.
    pub files: usize,
    /// Their size.
    pub file_bytes: u64,
    /// Memory for recent writes.
    pub memtable_bytes: u64,
}

impl Stats {
    pub(crate) fn gather(engine: &Engine) -> Self {
        let state = engine.state.load();
        let mut tables: Vec<_> = state.user_tables().map(|table| TableStats::of(table)).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let (counters, active_log_bytes) = (&engine.counters, engine.log.segment_bytes());
        let workers = [&engine.flush_worker, &engine.compaction_worker, &engine.timer_worker];
        let uptime = engine.vfs.uptime();
        Self {
            tables,
            log_bytes: counters.sealed_log_bytes.load(Relaxed) + active_log_bytes,
            memtable_bytes: engine.memory.memtable_bytes() as u64,
            cache_bytes: engine.store.cached_bytes() as u64,
            memory_budget_bytes: engine.options.memory_budget_bytes as u64,
            pinned_bytes: engine.store.pinned_bytes(),
            oldest_reader_age: engine.readers.oldest().map(|since| uptime.saturating_sub(since)),
            delayed_writes: counters.delayed_writes.load(Relaxed),
            write_delay: Duration::from_micros(counters.write_delay_micros.load(Relaxed)),
            logged_bytes: counters.logged_bytes.load(Relaxed) + active_log_bytes,
            flushed_bytes: counters.flushed_bytes.load(Relaxed),
            compacted_bytes: counters.compacted_bytes.load(Relaxed),
            background_error: workers.into_iter().find_map(|worker| worker.last_error()),
        }
    }
}

impl TableStats {
    fn of(table: &TableState) -> Self {
        let summaries = table.tree.slices().map(|slice| slice.file.summary());
        let files: BTreeMap<_, _> = summaries.map(|file| (file.number, file.size_bytes)).collect();
        Self {
            name: table.name.to_string(),
            runs: table.tree.runs.len(),
            files: files.len(),
            file_bytes: files.values().sum(),
            memtable_bytes: table.memtable_bytes() as u64,
        }
    }
}
