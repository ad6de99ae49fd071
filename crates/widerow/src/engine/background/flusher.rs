//! Flushes, each in three steps: seal the memtables, write them to files, and install those.
//!
//! All tables' memtables are sealed at one place in the log, where a new segment starts, and are
//! installed by one manifest edit. So the files always hold a prefix of the commit order without
//! the log being synced, and no quiet table keeps an old segment alive.
//!
//! A flush also replaces a log whose sync has failed, and ends every recovery.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use widerow_compaction::FlushOutput;
use widerow_tree::AllCommits;
use widerow_wal::Segment;

use crate::engine::directory::log_path;
use crate::engine::state::{StateStore, TableId};
use crate::{ErrorKind, Result, Timestamp};

pub(crate) struct Flusher {
    states: Arc<StateStore>,
    current: Mutex<Option<Flush>>,
}

/// Whether a new log segment follows the one that a flush seals. Without one, commits wait for the
/// flusher's next step.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum NextLog {
    Start,
    None,
}

/// A flush under way. Its memtables stay sealed, however often writing them fails.
struct Flush {
    /// Each table with its number of sealed memtables. Holding the trees would keep deleted files on
    /// disk.
    tables: Vec<(TableId, usize)>,
    sealed_at: Timestamp,
    sealed_at_uptime: Duration,
    /// The last commit in the memtables.
    last_sequence: u64,
    /// How many of the oldest log segments they replace.
    logs: usize,
    /// The files, between the second step and the third.
    written: Option<Vec<(TableId, FlushOutput)>>,
}

impl Flusher {
    pub(super) fn new(states: Arc<StateStore>) -> Self {
        Self { states, current: Mutex::default() }
    }

    pub(in crate::engine) fn lock(&self) -> FlushLock<'_> {
        FlushLock { states: &self.states, current: self.current.lock() }
    }

    /// Does one step of a flush, or repairs the log or the manifest. Returns false if none is due.
    pub fn step(&self) -> Result<bool> {
        let (mut flush, pipeline) = (self.lock(), &self.states.pipeline);
        self.states.env.check_open()?;
        let needs_seal = pipeline.needs_seal();
        // A failing repair must not hold up a flush, so its error is reported last.
        let repaired = pipeline.repair_log();
        if matches!(repaired, Ok(true)) {
            return repaired;
        } else if flush.current.is_some() {
            flush.advance()?;
        } else if needs_seal {
            flush.seal(NextLog::Start)?;
        } else if !self.states.repair_manifest()? {
            return repaired;
        }
        Ok(true)
    }

    /// Puts every commit so far in files.
    pub fn flush(&self) -> Result<()> {
        self.flush_and_lock(NextLog::Start).map(drop)
    }

    /// As [`Self::flush`], and keeps other flushes out. With [`NextLog::None`] the memtables then
    /// stay empty, so that the caller can install a run as the newest source.
    pub(in crate::engine) fn flush_and_lock(&self, next_log: NextLog) -> Result<FlushLock<'_>> {
        let mut flush = self.lock();
        self.states.env.check_open()?;
        flush.flush_all(next_log).map(|()| flush)
    }
}

/// The sole right to flush.
pub(in crate::engine) struct FlushLock<'a> {
    states: &'a StateStore,
    current: MutexGuard<'a, Option<Flush>>,
}

impl FlushLock<'_> {
    /// Finishes the flush under way, and then flushes all that has been logged since.
    pub fn flush_all(&mut self, next_log: NextLog) -> Result<()> {
        self.finish()?;
        let (logs, log) = (self.states.load().logs.len(), &self.states.pipeline.log);
        let can_keep_log = next_log == NextLog::Start
            && logs == 1
            && log.is_writable()
            && log.segment_bytes() == 0;
        if logs > 0 && !can_keep_log {
            self.seal(next_log)?;
            self.finish()?;
        }
        Ok(())
    }

    pub(super) fn abandon(&mut self) {
        *self.current = None;
    }

    fn finish(&mut self) -> Result<()> {
        while self.current.is_some() {
            self.advance()?;
        }
        Ok(())
    }

    fn seal(&mut self, next_log: NextLog) -> Result<()> {
        let (states, env) = (self.states, &self.states.env);
        let logs = states.load().logs.len();
        let segment = match next_log {
            NextLog::Start => Some(env.reserve.retry_if_full(|| self.create_segment())?),
            NextLog::None => None,
        };
        let mut edit = states.edit();
        let pause = states.pipeline.pause_writes();
        let last_sequence = pause.seal(segment);
        let mut tables = Vec::new();
        for table in edit.state.tables.iter_mut().filter(|table| table.memtable_bytes() > 0) {
            Arc::make_mut(table).tree.seal_memtable();
            tables.push((table.id, table.tree.memtables.len() - 1));
        }
        edit.publish();
        *self.current = (logs > 0).then(|| Flush {
            tables,
            sealed_at_uptime: env.vfs.uptime(),
            sealed_at: env.clock.now(),
            last_sequence,
            logs,
            written: None,
        });
        Ok(())
    }

    /// The manifest names a segment before it is used, so that its loss cannot go unnoticed.
    fn create_segment(&self) -> Result<Segment> {
        let (env, number) = (&self.states.env, self.states.next_number());
        let path = log_path(&env.dir, number);
        let segment = Segment::create(&*env.vfs, &path, env.options.memory_map)
            .inspect_err(|_| env.files.remove(path))?;
        let mut edit = self.states.edit();
        edit.adopt_log(number);
        edit.commit().map(|()| segment)
    }

    /// Writes the sealed memtables or, if that is done, installs the files.
    fn advance(&mut self) -> Result<()> {
        let (states, pipeline) = (self.states, &self.states.pipeline);
        let Some(flush) = &mut *self.current else { return Ok(()) };
        if let Some(written) = flush.written.take() {
            flush.install(states, &written)?;
            *self.current = None;
            pipeline.release_sealed();
            states.replenish_reserve();
            states.env.workers.compaction.wake();
            return Ok(());
        }
        match states.env.reserve.retry_if_full(|| flush.write(states)) {
            Ok(written) => flush.written = Some(written),
            Err(error) => {
                // If later commits are sealed too, their deletes may leave less to write.
                let has_later_commits = pipeline.log.is_writable()
                    && pipeline.log.segment_bytes() > 0
                    && pipeline.memory.active_bytes() > 0;
                if error.kind() == ErrorKind::NoSpace && has_later_commits {
                    self.seal(NextLog::Start)?;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Flush {
    fn write(&self, states: &StateStore) -> Result<Vec<(TableId, FlushOutput)>> {
        let (never_cancelled, mut written) = (AtomicBool::new(false), Vec::new());
        // The latest state and time, so that what was deleted or has expired since is left out.
        let (state, now) = states.load_with_time();
        for &(id, count) in &self.tables {
            let Some(table) = state.get(id) else { continue };
            let (mut output, times) = (FlushOutput::default(), (self.sealed_at, now));
            let context = states.compaction_context(&never_cancelled);
            let result = output.write((&table.tree, count), &AllCommits, times, context);
            written.push((id, output));
            if let Err(error) = result {
                let files = written.iter().flat_map(|(_, output)| output.files());
                files.for_each(|file| file.mark_obsolete());
                return Err(error);
            }
        }
        Ok(written)
    }

    fn install(&self, states: &StateStore, written: &[(TableId, FlushOutput)]) -> Result<()> {
        let (env, mut edit) = (&states.env, states.edit());
        let bytes = edit.adopt(written.iter().flat_map(|(_, output)| output.files()));
        env.counters.flushed_bytes.fetch_add(bytes, Relaxed);
        for (id, output) in written {
            if let Some(table) = edit.state.get_mut(*id) {
                output.install(&mut table.tree);
            }
        }
        edit.state.logs.drain(..self.logs);
        edit.write(env.clock.now())?;
        // Files have no sequence numbers to hide a commit by, so all must be visible first.
        states.pipeline.log.retire(self.last_sequence);
        edit.publish();
        let elapsed = env.vfs.uptime().saturating_sub(self.sealed_at_uptime);
        tracing::info!(dir = ?env.dir, tables = written.len(), bytes, ?elapsed, "flushed");
        Ok(())
    }
}
