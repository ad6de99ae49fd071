//! Statistics: the database's sizes and counters.

mod figures;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use widerow_tree::Slice;

use crate::engine::{Engine, State, TableState};
use crate::{Error, Result, Timestamp};

pub use self::figures::Figure;

/// The lookups that estimate the reclaimable bytes. Tables share them by size.
const SAMPLES: u64 = 2000;
const MIN_SAMPLES_PER_TABLE: u64 = 32;

/// Sizes as of now, and counts since the database was opened for writing.
///
/// ```
/// # use widerow::*;
/// # let dir = tempfile::tempdir()?;
/// let db = Database::open(&dir)?;
/// db.create_table("pages", [Family::new("f")])?.increment("home", "f", "views", 1)?;
/// db.flush()?;
///
/// let stats = db.full_stats()?;
/// assert_eq!(stats.tables[0].reclaimable_bytes, Some(0));
/// assert!(stats.to_prometheus().contains("widerow_table_files{table=\"pages\"} 1\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// By name.
    pub tables: Vec<TableStats>,
    /// The commits that a recovery would have to replay.
    pub log_bytes: u64,
    /// Memory for recent writes.
    pub memtable_bytes: u64,
    /// Set on a read-only handle, where the counts and the memory below are the writer's, as it
    /// recorded them at this time: that of its last flush, compaction or change of schema.
    pub recorded_at: Option<Timestamp>,
    /// Memory for blocks, indexes and filters.
    pub cache_bytes: u64,
    /// The limit for the memtables and the cache together.
    pub memory_budget_bytes: u64,
    /// The size of the mapped files. Their pages belong to the system's cache, outside the budget.
    pub mapped_bytes: u64,
    /// Blocks that reads found in the cache.
    pub cache_hits: u64,
    /// Blocks that reads took from a file.
    pub cache_misses: u64,
    /// Replaced files that scans and snapshots keep on disk.
    pub pinned_bytes: u64,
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
    /// How long the oldest scan or snapshot of this handle has been held.
    pub oldest_reader_age: Option<Duration>,
    /// See [`Database::clock_doubt`](crate::Database::clock_doubt).
    pub clock_doubt: Option<Duration>,
    /// See [`Database::clock_lead`](crate::Database::clock_lead).
    pub clock_lead: Duration,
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
    /// Each of those, newest first.
    pub by_run: Vec<RunStats>,
    /// Data files.
    pub files: usize,
    /// Their size.
    pub file_bytes: u64,
    /// About how much of that is deleted, expired or surplus cells. Only
    /// [`Database::full_stats`](crate::Database::full_stats) works it out.
    pub reclaimable_bytes: Option<u64>,
    /// Memory for recent writes.
    pub memtable_bytes: u64,
}

/// One run's share of the [`TableStats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunStats {
    /// Data files.
    pub files: usize,
    /// Their size.
    pub file_bytes: u64,
    /// The size of their rows before compression.
    pub data_bytes: u64,
}

impl Stats {
    /// All bytes written to the log and to data files, for each byte logged.
    pub fn write_amplification(&self) -> Option<f64> {
        let to_files = self.flushed_bytes as f64 + self.compacted_bytes as f64;
        (self.logged_bytes > 0).then(|| 1.0 + to_files / self.logged_bytes as f64)
    }

    pub(crate) fn collect(engine: &Engine) -> Self {
        Self::of(engine, &engine.states.load())
    }

    pub(crate) fn collect_fully(engine: &Engine) -> Result<Self> {
        let state = engine.states.load_full();
        engine.env.check_open()?;
        let (mut stats, now) = (Self::of(engine, &state), engine.env.clock.now());
        let all_bytes: u64 = stats.tables.iter().map(|table| table.file_bytes).sum();
        let mut rng = fastrand::Rng::with_seed(engine.env.vfs.random());
        for (table, found) in stats.tables.iter_mut().zip(by_name(&state)) {
            let samples =
                (table.file_bytes / all_bytes.div_ceil(SAMPLES).max(1)).max(MIN_SAMPLES_PER_TABLE);
            let random = &mut || rng.u64(..);
            table.reclaimable_bytes = Some(widerow_compaction::estimate_garbage_bytes(
                &found.tree,
                now,
                samples,
                random,
            )?);
        }
        Ok(stats)
    }

    fn of(engine: &Engine, state: &State) -> Self {
        let Engine { env, pipeline, states, .. } = engine;
        let workers = [&env.workers.flush, &env.workers.compaction, &env.workers.timer];
        let (activity, uptime) = (states.activity(), engine.env.vfs.uptime());
        let now = engine.env.clock.read();
        Self {
            tables: by_name(state).map(TableStats::of).collect(),
            log_bytes: pipeline.log_bytes(),
            memtable_bytes: pipeline.memory.memtable_bytes() as u64,
            recorded_at: states.writer_activity.map(|(time, _)| time),
            cache_bytes: activity.cache_bytes,
            memory_budget_bytes: activity.memory_budget_bytes,
            mapped_bytes: activity.mapped_bytes,
            cache_hits: activity.cache_hits,
            cache_misses: activity.cache_misses,
            pinned_bytes: activity.pinned_bytes,
            delayed_writes: activity.delayed_writes,
            write_delay: Duration::from_micros(activity.write_delay_micros),
            logged_bytes: activity.logged_bytes,
            flushed_bytes: activity.flushed_bytes,
            compacted_bytes: activity.compacted_bytes,
            oldest_reader_age: pipeline
                .snapshots
                .oldest()
                .map(|since| uptime.saturating_sub(since)),
            clock_doubt: now.leap.map(|leap| leap.lead),
            clock_lead: now.apparent().since(engine.env.vfs.now()),
            background_error: workers.into_iter().find_map(|worker| worker.last_error()),
        }
    }
}

fn by_name(state: &State) -> impl Iterator<Item = &TableState> {
    BTreeMap::from_iter(state.user_tables().map(|table| (&table.name, &**table))).into_values()
}

impl TableStats {
    fn of(table: &TableState) -> Self {
        let RunStats { files, file_bytes, .. } = RunStats::of(table.tree.slices());
        Self {
            name: table.name.to_string(),
            runs: table.tree.runs.len(),
            by_run: table.tree.runs.iter().map(|run| RunStats::of(run.slices())).collect(),
            files,
            file_bytes,
            reclaimable_bytes: None,
            memtable_bytes: table.memtable_bytes() as u64,
        }
    }
}

impl RunStats {
    fn of<'a>(slices: impl IntoIterator<Item = &'a Arc<Slice>>) -> Self {
        let summaries = slices.into_iter().map(|slice| slice.file.metadata());
        let files: BTreeMap<_, _> = summaries.map(|file| (file.number, file)).collect();
        Self {
            files: files.len(),
            file_bytes: files.values().map(|file| file.size_bytes).sum(),
            data_bytes: files.values().map(|file| file.data_bytes).sum(),
        }
    }
}
