//! Running the tables' compactions, a step at a time and in turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use widerow_compaction::{Planner, Step};

use super::{Engine, TableId, TableState};
use crate::{Result, Timestamp};

#[derive(Default)]
pub(super) struct Compactor {
    tables: BTreeMap<TableId, Progress>,
    current: Option<Current>,
    /// The table that was served last.
    last: TableId,
}

#[derive(Default)]
struct Progress {
    planner: Planner,
    /// When the flush for the sweep under way began.
    sweeping_from: Option<Timestamp>,
    /// The uptime at which the last sweep began, or else at which the table was first seen.
    swept_uptime: Option<Duration>,
    has_failed: bool,
}

struct Current {
    table: TableId,
    step: Step,
    is_written: bool,
    /// By the uptime.
    planned_at: Duration,
}

impl Engine {
    /// Plans, writes or installs a step, or samples a file. False if nothing is due.
    pub fn compaction_step(&self) -> Result<bool> {
        self.free_discarded();
        // If the flush for a sweep fails, other work may be what makes room for it.
        let started = if self.deadline_needs_check.swap(false, Relaxed) {
            self.meet_deadline()
        } else {
            Ok(())
        };
        let compactor = &mut *self.compactor.lock();
        self.check_open()?;
        // A table whose last step failed comes last, so that it cannot hold up the others.
        let has_worked = self.advance_compaction(compactor, &self.closed)?
            || self.plan(compactor, |_, progress| !progress.has_failed)
            || self.survey(compactor)?
            || compactor.tables.values().any(|progress| progress.has_failed)
                && self.plan(compactor, |_, _| true);
        if has_worked { Ok(true) } else { started.map(|()| false) }
    }

    /// Has each table swept twice within the space deadline. Uptime counts too, because the clock
    /// stands still for as long as the system's is behind it.
    fn meet_deadline(&self) -> Result<()> {
        let (state, now, uptime) = (self.state.load_full(), self.clock.now(), self.vfs.uptime());
        let mut compactor = self.compactor.lock();
        let mut waits = BTreeMap::new();
        for table in &state.tables {
            let progress = compactor.tables.entry(table.id).or_default();
            let by_uptime = uptime.saturating_sub(*progress.swept_uptime.get_or_insert(uptime));
            if progress.sweeping_from.is_none() {
                waits.insert(table.id, by_uptime.max(now.since(table.swept_at)));
            }
        }
        drop(compactor);
        let period = self.options.space_deadline / 2;
        if waits.values().any(|wait| *wait >= period) {
            // Tables that are nearly due come along, so that one flush serves many.
            self.start_sweeps(|table| {
                waits.get(&table.id).is_some_and(|wait| *wait >= period / 2)
            })?;
        }
        Ok(())
    }

    /// Sweeps one table or all, on this thread.
    pub fn compact(&self, only: Option<TableId>) -> Result<()> {
        let is_wanted = |table: &TableState| only.is_none_or(|id| id == table.id);
        self.free_discarded();
        self.store.remove_leftovers();
        let ids = self.start_sweeps(is_wanted)?;
        loop {
            let compactor = &mut *self.compactor.lock();
            self.check_open()?;
            let is_left =
                |id| compactor.tables.get(id).is_some_and(|table| table.sweeping_from.is_some());
            if !ids.iter().any(is_left) {
                return Ok(());
            }
            if !self.advance_compaction(compactor, &self.closed)? {
                self.plan(compactor, |table, _| is_wanted(table));
            }
        }
    }

    /// Flushes, and starts on the wanted tables a job that leaves nothing dead. Gives their ids.
    fn start_sweeps(&self, is_wanted: impl Fn(&TableState) -> bool) -> Result<Vec<TableId>> {
        let (before, from) = self.settled_state();
        self.flush()?;
        let compactor = &mut *self.compactor.lock();
        self.check_open()?;
        while self.advance_compaction(compactor, &self.closed)? {}
        let state = self.state.load();
        let mut ids = Vec::new();
        for old in before.tables.iter().filter(|table| is_wanted(table)) {
            let Some(table) = state.get(old.id) else { continue };
            let progress = compactor.tables.entry(table.id).or_default();
            tracing::debug!(dir = ?self.dir, table = ?table.name, "started a sweep");
            progress.planner.sweep(&table.tree, (old.tree.epoch, from));
            (progress.sweeping_from, progress.swept_uptime) = (Some(from), Some(self.vfs.uptime()));
            ids.push(table.id);
        }
        self.compaction_worker.wake();
        Ok(ids)
    }

    /// Finishes the merges of tables small enough not to hold up a close. Without this, a program
    /// that is never open for long would pile up runs.
    pub(super) fn compact_before_closing(&self) -> Result<()> {
        let (compactor, never) = (&mut *self.compactor.lock(), AtomicBool::new(false));
        self.abandon(compactor);
        compactor.tables.clear();
        let mut budget = self.options.tuning.file_bytes as u64 / 4;
        while self.plan(compactor, |_, _| true) {
            let cost =
                compactor.current.as_ref().map_or(0, |current| current.step.input_bytes().max(1));
            let Some(left) = budget.checked_sub(cost) else { break };
            budget = left;
            while self.advance_compaction(compactor, &never)? {}
        }
        self.abandon(compactor);
        Ok(())
    }

    #[cfg(feature = "testing")]
    pub fn with_planner<T>(
        &self,
        id: TableId,
        call: impl FnOnce(&mut Planner, &widerow_tree::Tree) -> T,
    ) -> Option<T> {
        let compactor = &mut *self.compactor.lock();
        let state = self.state.load();
        let table = state.get(id).filter(|_| compactor.current.is_none())?;
        Some(call(&mut compactor.tables.entry(id).or_default().planner, &table.tree))
    }

    /// Finds the next step of the first wanted table, after the last one served, that has any.
    fn plan(
        &self,
        compactor: &mut Compactor,
        is_wanted: impl Fn(&TableState, &Progress) -> bool,
    ) -> bool {
        // No range delete may be forgotten between the choice of a step and its registration.
        let mut edit = self.edit();
        let (state, now) = self.settled_state();
        compactor.tables.retain(|id, _| state.get(*id).is_some());
        let (served, waiting) =
            state.tables.split_at(state.tables.partition_point(|table| table.id <= compactor.last));
        let mut swept = false;
        for table in waiting.iter().chain(served) {
            let progress = compactor.tables.entry(table.id).or_default();
            if !is_wanted(table, progress) {
                continue;
            }
            progress.has_failed = false;
            let step = progress.planner.next_step(&table.tree, now, &self.options.tuning);
            if !progress.planner.is_sweeping()
                && let Some(from) = progress.sweeping_from.take()
            {
                edit.state
                    .get_mut(table.id)
                    .into_iter()
                    .for_each(|table| table.swept_at = from.min(now));
                swept = true;
            }
            if let Some(step) = step {
                edit.edits.merging = Some((table.id, step.planned_in()));
                let planned_at = self.vfs.uptime();
                compactor.current =
                    Some(Current { table: table.id, step, is_written: false, planned_at });
                compactor.last = table.id;
                break;
            }
        }
        // The next manifest will record the sweeps. Until then, a restart would only repeat them.
        if swept {
            edit.publish();
        }
        compactor.current.is_some()
    }

    /// Writes or installs the step in hand. False if there is none.
    fn advance_compaction(
        &self,
        compactor: &mut Compactor,
        cancelled: &AtomicBool,
    ) -> Result<bool> {
        let Some(current) = &mut compactor.current else { return Ok(false) };
        if !current.is_written {
            let table = current.table;
            let result = self.with_reserve(|| current.step.write(self.context(cancelled)));
            // Never sooner: after a panic, a step that counted as written would install nothing in
            // place of its input.
            current.is_written = result.is_ok();
            if result.is_err() {
                compactor.tables.entry(table).or_default().has_failed = true;
                self.abandon(compactor);
            }
            return result.map(|()| true);
        }
        let Some(Current { table, step, planned_at, .. }) = compactor.current.take() else {
            return Ok(false);
        };
        let mut edit = self.edit();
        edit.edits.merging = None;
        let bytes = edit.adopt(step.new_files());
        self.counters.compacted_bytes.fetch_add(bytes, Relaxed);
        edit.state.get_mut(table).into_iter().for_each(|table| step.install(&mut table.tree));
        edit.commit()?;
        compactor.tables.entry(table).or_default().planner.record(&step);
        if let Some(TableState { name, tree, .. }) = self.state.load().get(table).map(Arc::as_ref) {
            let (runs, elapsed) = (tree.runs.len(), self.vfs.uptime().saturating_sub(planned_at));
            tracing::info!(dir = ?self.dir, table = ?name, bytes, runs, ?elapsed, "compacted");
        }
        Ok(true)
    }

    fn abandon(&self, compactor: &mut Compactor) {
        if let Some(current) = compactor.current.take() {
            current.step.new_files().for_each(|file| file.mark_obsolete());
            self.edits.lock().merging = None;
        }
    }

    /// Samples a few files. False if none was due.
    fn survey(&self, compactor: &mut Compactor) -> Result<bool> {
        let (state, now, uptime) = (self.state.load_full(), self.clock.now(), self.vfs.uptime());
        let mut rng = fastrand::Rng::with_seed(self.vfs.random());
        let mut sampled = false;
        for table in state.tables.iter().filter(|table| !table.tree.runs.is_empty()) {
            let planner = &mut compactor.tables.entry(table.id).or_default().planner;
            sampled |= planner.sample_garbage(&table.tree, now, uptime, &mut || rng.u64(..))?;
        }
        Ok(sampled)
    }
}
