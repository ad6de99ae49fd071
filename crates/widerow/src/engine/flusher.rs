//! Flushes.
//!
//! All tables' memtables are sealed at one place in the log, where a new segment starts, and are
//! installed by one manifest edit. So the files always hold a prefix of the commit order without
//! the log being synced, and no quiet table keeps an old segment alive.
//!
//! A flush is also the cure for a log that has failed, and the end of every recovery.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use widerow_compaction::FlushOutput;
use widerow_tree::AllCommits;
use widerow_wal::Segment;

use super::directory::log_path;
use super::{Engine, TableId};
use crate::{ErrorKind, Result, Timestamp};

#[derive(Default)]
pub(super) struct Flusher {
    sealed: Option<Sealed>,
    written: Option<Vec<(TableId, FlushOutput)>>,
}

/// The memtables being flushed. They stay sealed, however often writing them fails.
struct Sealed {
    /// The tables that have any, and how many. Holding their trees would keep deleted files on disk.
    tables: Vec<(TableId, usize)>,
    at: Timestamp,
    uptime: Duration,
    /// The last commit in them, and how many log segments they fill.
    through: u64,
    logs: usize,
}

impl Engine {
    #[inline]
    pub(super) fn request_flush(&self) {
        if !self.flush_is_wanted.load(Relaxed) {
            self.flush_is_wanted.store(true, Relaxed);
            self.flush_worker.wake();
        }
    }

    /// Seals, writes or installs, whichever is due. False if nothing is.
    pub fn flush_step(&self) -> Result<bool> {
        self.step_flusher(&mut self.flusher.lock())
    }

    fn step_flusher(&self, flusher: &mut Flusher) -> Result<bool> {
        self.check_open()?;
        let needs_log = self.write_is_waiting.load(Relaxed) && !self.log.is_writable();
        // Neither this nor a flush may hold up the other by failing.
        let repaired = self.repair_log();
        if matches!(repaired, Ok(true)) {
            return repaired;
        } else if flusher.sealed.is_some() {
            self.advance_flush(flusher)?;
        } else if needs_log || self.flush_is_wanted.load(Relaxed) {
            self.seal(flusher, true)?;
        } else if self.manifest_in_doubt.load(Relaxed) {
            self.rewrite_manifest()?;
        } else {
            return repaired;
        }
        Ok(true)
    }

    /// Clears up after a failed write to the log. That takes a sync, which no commit should make
    /// under the append lock. False if there was none.
    fn repair_log(&self) -> Result<bool> {
        if !self.log_needs_repair.load(Relaxed) {
            return Ok(false);
        }
        let mut writer = self.log.writer();
        writer.repair()?;
        self.log_needs_repair.store(false, Relaxed);
        Ok(true)
    }

    /// Does on this thread what a waiting commit would ask of the flusher.
    pub fn make_writable(&self) -> Result<()> {
        while !self.is_writable() {
            self.write_is_waiting.store(true, Relaxed);
            if !self.review_clock()? {
                self.flush_step()?;
            }
        }
        Ok(())
    }

    /// Puts every commit so far in files.
    pub fn flush(&self) -> Result<()> {
        let mut flusher = self.flusher.lock();
        self.check_open()?;
        self.flush_all(&mut flusher, true)
    }

    /// With `go_on`, a log that is in use is followed by a new one.
    pub(super) fn flush_all(&self, flusher: &mut Flusher, go_on: bool) -> Result<()> {
        self.finish_flush(flusher)?;
        let logs = self.state.load().logs.len();
        let is_fresh =
            go_on && logs == 1 && self.log.is_writable() && self.log.segment_bytes() == 0;
        if logs > 0 && !is_fresh {
            self.seal(flusher, go_on)?;
            self.finish_flush(flusher)?;
        }
        Ok(())
    }

    fn finish_flush(&self, flusher: &mut Flusher) -> Result<()> {
        while flusher.sealed.is_some() {
            self.advance_flush(flusher)?;
        }
        Ok(())
    }

    fn seal(&self, flusher: &mut Flusher, go_on: bool) -> Result<()> {
        let logs = self.state.load().logs.len();
        let segment = go_on.then(|| self.with_reserve(|| self.start_segment())).transpose()?;
        let mut edit = self.edit();
        let _rows = self.row_locks.lock_all();
        let log_bytes = self.log.segment_bytes();
        let through = self.log.writer().rotate(segment);
        self.counters.logged_bytes.fetch_add(log_bytes, Relaxed);
        self.counters.sealed_log_bytes.fetch_add(log_bytes, Relaxed);
        self.memory.seal();
        self.flush_is_wanted.store(false, Relaxed);
        self.write_is_waiting.store(false, Relaxed);

        let mut tables = Vec::new();
        for table in edit.state.tables.iter_mut().filter(|table| table.memtable_bytes() > 0) {
            Arc::make_mut(table).tree.seal_memtable();
            tables.push((table.id, table.tree.memtables.len() - 1));
        }
        edit.publish();
        let uptime = self.vfs.uptime();
        flusher.sealed =
            (logs > 0).then(|| Sealed { tables, at: self.clock.now(), uptime, through, logs });
        Ok(())
    }

    /// The manifest names a segment before it is used, so that its loss cannot go unnoticed.
    fn start_segment(&self) -> Result<Segment> {
        let number = self.take_number();
        let path = log_path(&self.dir, number);
        let segment = Segment::create(&*self.vfs, &path, self.options.memory_map)
            .inspect_err(|_| self.store.remove(path))?;
        let mut edit = self.edit();
        edit.adopt_log(number);
        edit.commit().map(|()| segment)
    }

    fn advance_flush(&self, flusher: &mut Flusher) -> Result<()> {
        let Some(sealed) = &flusher.sealed else { return Ok(()) };
        match flusher.written.take() {
            None => match self.with_reserve(|| self.write_sealed(sealed)) {
                Ok(written) => flusher.written = Some(written),
                Err(error) => {
                    // With the deletes since the seal, the next try may have less to write.
                    let has_more = self.log.is_writable() && self.log.segment_bytes() > 0;
                    if error.kind() == ErrorKind::NoSpace
                        && has_more
                        && self.memory.active_bytes() > 0
                    {
                        self.seal(flusher, true)?;
                    }
                    return Err(error);
                }
            },
            Some(written) => {
                self.install_sealed(sealed, &written)?;
                flusher.sealed = None;
                self.counters.sealed_log_bytes.store(0, Relaxed);
                self.release_sealed_memory();
                self.keep_reserve();
                self.compaction_worker.wake();
            }
        }
        Ok(())
    }

    fn write_sealed(&self, sealed: &Sealed) -> Result<Vec<(TableId, FlushOutput)>> {
        let never = AtomicBool::new(false);
        let mut written = Vec::new();
        // What has been deleted or has expired since the seal needs no room.
        let (state, now) = self.settled_state();
        for &(id, count) in &sealed.tables {
            let Some(table) = state.get(id) else { continue };
            let (mut flushed, times) = (FlushOutput::default(), (sealed.at, now));
            let result =
                flushed.write((&table.tree, count), &AllCommits, times, self.context(&never));
            written.push((id, flushed));
            if let Err(error) = result {
                written
                    .iter()
                    .flat_map(|(_, flushed)| flushed.files())
                    .for_each(|file| file.mark_obsolete());
                return Err(error);
            }
        }
        Ok(written)
    }

    fn install_sealed(&self, sealed: &Sealed, written: &[(TableId, FlushOutput)]) -> Result<()> {
        let mut edit = self.edit();
        let bytes = edit.adopt(written.iter().flat_map(|(_, flushed)| flushed.files()));
        self.counters.flushed_bytes.fetch_add(bytes, Relaxed);
        for (id, flushed) in written {
            edit.state.get_mut(*id).into_iter().for_each(|table| flushed.install(&mut table.tree));
        }
        edit.state.logs.drain(..sealed.logs);
        edit.write(self.clock.now())?;
        // Files show all that they hold, so their commits must be visible first.
        self.log.retire(sealed.through);
        edit.publish();
        let elapsed = self.vfs.uptime().saturating_sub(sealed.uptime);
        tracing::info!(dir = ?self.dir, tables = written.len(), bytes, ?elapsed, "flushed");
        Ok(())
    }
}
