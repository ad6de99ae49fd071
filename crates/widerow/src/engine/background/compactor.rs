//! Runs the tables' compactions in turn, one step at a time: plan it, write it, install it.
//!
//! What to compact is each table's [`Planner`]'s choice. This module adds the schedule of *sweeps*,
//! the compactions that leave nothing dead on disk and so keep the space deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use widerow_compaction::{Planner, Step};

use super::flusher::Flusher;
use crate::engine::state::{StateStore, TableId, TableState};
use crate::{Result, Timestamp};

pub(crate) struct Compactor {
    states: Arc<StateStore>,
    flusher: Arc<Flusher>,
    schedule: Mutex<Schedule>,
    deadline_check_is_due: AtomicBool,
}

#[derive(Default)]
struct Schedule {
    tables: BTreeMap<TableId, TableProgress>,
    current: Option<PlannedStep>,
    /// The table of the last step.
    last_table: TableId,
}

#[derive(Default)]
struct TableProgress {
    planner: Planner,
    /// Set during a sweep, which removes all that was dead at this time.
    sweeping_from: Option<Timestamp>,
    /// The uptime at which the last sweep began, or else at which the table was first seen.
    swept_at_uptime: Option<Duration>,
    /// Whether the table's last step failed.
    has_failed: bool,
}

struct PlannedStep {
    table: TableId,
    step: Step,
    is_written: bool,
    planned_at_uptime: Duration,
}

impl Compactor {
    pub(super) fn new(states: Arc<StateStore>, flusher: Arc<Flusher>) -> Self {
        Self { states, flusher, schedule: Mutex::default(), deadline_check_is_due: false.into() }
    }

    /// Has the next step look for tables that are due for a sweep.
    pub(super) fn request_deadline_check(&self) {
        self.deadline_check_is_due.store(true, Relaxed);
        self.states.env.workers.compaction.wake();
    }

    /// Plans, writes or installs a step, or samples a file for garbage. Returns false if none is due.
    pub fn step(&self) -> Result<bool> {
        let states = &self.states;
        states.drop_replaced();
        // If the flush before a sweep fails, other work may make room for it, so that comes first.
        let is_due = self.deadline_check_is_due.swap(false, Relaxed);
        let sweeps_started = if is_due { self.start_due_sweeps() } else { Ok(()) };
        let schedule = &mut *self.schedule.lock();
        states.env.check_open()?;
        // A table whose last step failed comes last, so that it cannot hold up the others.
        let has_worked = schedule.advance(states, &states.env.closed)?
            || schedule.plan(states, |_, progress| !progress.has_failed)
            || schedule.sample_garbage(states)?
            || schedule.tables.values().any(|progress| progress.has_failed)
                && schedule.plan(states, |_, _| true);
        if has_worked { Ok(true) } else { sweeps_started.map(|()| false) }
    }

    /// Sweeps one table or all, on this thread.
    pub fn compact(&self, only: Option<TableId>) -> Result<()> {
        let (states, env) = (&self.states, &self.states.env);
        let is_wanted = |table: &TableState| only.is_none_or(|id| id == table.id);
        states.drop_replaced();
        env.files.retry_removals();
        let ids = self.start_sweeps(is_wanted)?;
        loop {
            let schedule = &mut *self.schedule.lock();
            env.check_open()?;
            let is_sweeping =
                |id| schedule.tables.get(id).is_some_and(|table| table.sweeping_from.is_some());
            if !ids.iter().any(is_sweeping) {
                return Ok(());
            }
            if !schedule.advance(states, &env.closed)? {
                schedule.plan(states, |table, _| is_wanted(table));
            }
        }
    }

    /// Has each table swept twice within the space deadline. Uptime counts too, because the clock
    /// stands still for as long as the system's is behind it.
    fn start_due_sweeps(&self) -> Result<()> {
        let env = &self.states.env;
        let (state, now, uptime) = (self.states.load_full(), env.clock.now(), env.vfs.uptime());
        let (mut schedule, mut since_sweep) = (self.schedule.lock(), BTreeMap::new());
        for table in &state.tables {
            let progress = schedule.tables.entry(table.id).or_default();
            let by_uptime = uptime.saturating_sub(*progress.swept_at_uptime.get_or_insert(uptime));
            if progress.sweeping_from.is_none() {
                since_sweep.insert(table.id, by_uptime.max(now.since(table.swept_at)));
            }
        }
        drop(schedule);
        let period = env.options.space_deadline / 2;
        if since_sweep.values().any(|elapsed| *elapsed >= period) {
            // Tables that are half way there are swept too, so that one flush serves many.
            self.start_sweeps(|table| since_sweep.get(&table.id) >= Some(&(period / 2)))?;
        }
        Ok(())
    }

    /// Flushes, starts a sweep of each wanted table, and returns their ids.
    fn start_sweeps(&self, is_wanted: impl Fn(&TableState) -> bool) -> Result<Vec<TableId>> {
        let (states, env) = (&self.states, &self.states.env);
        let (before, from) = states.load_with_time();
        self.flusher.flush()?;
        let schedule = &mut *self.schedule.lock();
        env.check_open()?;
        while schedule.advance(states, &env.closed)? {}
        let (state, mut ids) = (states.load(), Vec::new());
        for old in before.tables.iter().filter(|table| is_wanted(table)) {
            let Some(table) = state.get(old.id) else { continue };
            let progress = schedule.tables.entry(table.id).or_default();
            tracing::debug!(dir = ?env.dir, table = ?table.name, "started a sweep");
            progress.planner.sweep(&table.tree, (old.tree.epoch, from));
            progress.sweeping_from = Some(from);
            progress.swept_at_uptime = Some(env.vfs.uptime());
            ids.push(table.id);
        }
        env.workers.compaction.wake();
        Ok(ids)
    }

    /// Does the compactions that are small enough not to hold up a close. Without this, a program
    /// that is never open for long would pile up runs.
    pub(super) fn compact_before_closing(&self) -> Result<()> {
        let (states, schedule) = (&self.states, &mut *self.schedule.lock());
        schedule.abandon(states);
        schedule.tables.clear();
        let mut budget = states.env.options.tuning.file_bytes as u64 / 4;
        while schedule.plan(states, |_, _| true) {
            let cost = schedule.current.as_ref().map_or(0, |it| it.step.input_bytes().max(1));
            let Some(left) = budget.checked_sub(cost) else { break };
            budget = left;
            while schedule.advance(states, &AtomicBool::new(false))? {}
        }
        schedule.abandon(states);
        Ok(())
    }

    pub(super) fn clear(&self) {
        *self.schedule.lock() = Schedule::default();
    }

    /// Calls `call` on a table's planner, unless a step is under way.
    #[cfg(feature = "testing")]
    pub fn with_planner<T>(
        &self,
        id: TableId,
        call: impl FnOnce(&mut Planner, &widerow_tree::Tree) -> T,
    ) -> Option<T> {
        let schedule = &mut *self.schedule.lock();
        let state = self.states.load();
        let table = state.get(id).filter(|_| schedule.current.is_none())?;
        Some(call(&mut schedule.tables.entry(id).or_default().planner, &table.tree))
    }
}

impl Schedule {
    /// Plans a step for the next wanted table, in round-robin order, that needs one. Returns false
    /// if none does.
    fn plan(
        &mut self,
        states: &StateStore,
        is_wanted: impl Fn(&TableState, &TableProgress) -> bool,
    ) -> bool {
        // The edit keeps range tombstones from being pruned before the step is registered.
        let mut edit = states.edit();
        let (state, now) = states.load_with_time();
        self.tables.retain(|id, _| state.get(*id).is_some());
        let first = state.tables.partition_point(|table| table.id <= self.last_table);
        let mut has_finished_sweep = false;
        for table in state.tables[first..].iter().chain(&state.tables[..first]) {
            let progress = self.tables.entry(table.id).or_default();
            if !is_wanted(table, progress) {
                continue;
            }
            progress.has_failed = false;
            let step = progress.planner.next_step(&table.tree, now, &states.env.options.tuning);
            if !progress.planner.is_sweeping()
                && let Some(from) = progress.sweeping_from.take()
                && let Some(table) = edit.state.get_mut(table.id)
            {
                table.swept_at = from.min(now);
                has_finished_sweep = true;
            }
            if let Some(step) = step {
                edit.set_compacting(Some((table.id, step.planned_epoch())));
                let (table, planned_at_uptime) = (table.id, states.env.vfs.uptime());
                self.current =
                    Some(PlannedStep { table, step, is_written: false, planned_at_uptime });
                self.last_table = table;
                break;
            }
        }
        // The next manifest will record the sweeps. Until then, a restart would only repeat them.
        if has_finished_sweep {
            edit.publish();
        }
        self.current.is_some()
    }

    /// Writes the planned step or, if that is done, installs it. Returns false if there is none.
    fn advance(&mut self, states: &StateStore, cancelled: &AtomicBool) -> Result<bool> {
        if let Some(written) = self.current.take_if(|current| current.is_written) {
            return self.install(states, written).map(|()| true);
        }
        let Some(current) = &mut self.current else { return Ok(false) };
        let write = || current.step.write(states.compaction_context(cancelled));
        if let Err(error) = states.env.reserve.retry_if_full(write) {
            self.tables.entry(current.table).or_default().has_failed = true;
            self.abandon(states);
            return Err(error);
        }
        // Only now: after a panic above, installing would replace the input with nothing.
        current.is_written = true;
        Ok(true)
    }

    fn install(&mut self, states: &StateStore, written: PlannedStep) -> Result<()> {
        let PlannedStep { table: id, step, planned_at_uptime, .. } = written;
        let (env, mut edit) = (&states.env, states.edit());
        edit.set_compacting(None);
        let bytes = edit.adopt(step.new_files());
        env.counters.compacted_bytes.fetch_add(bytes, Relaxed);
        if let Some(table) = edit.state.get_mut(id) {
            step.install(&mut table.tree);
        }
        edit.commit()?;
        self.tables.entry(id).or_default().planner.step_installed(&step);
        if let Some(table) = states.load().get(id) {
            let runs = table.tree.runs.len();
            let elapsed = env.vfs.uptime().saturating_sub(planned_at_uptime);
            tracing::info!(dir = ?env.dir, table = ?table.name, bytes, runs, ?elapsed, "compacted");
        }
        Ok(())
    }

    /// Gives up the planned step, and removes any file that it has written.
    fn abandon(&mut self, states: &StateStore) {
        if let Some(current) = self.current.take() {
            current.step.new_files().for_each(|file| file.mark_obsolete());
            states.edit().set_compacting(None);
        }
    }

    /// Samples a file of each table that is due for that. Returns false if none was.
    fn sample_garbage(&mut self, states: &StateStore) -> Result<bool> {
        let env = &states.env;
        let (state, now, uptime) = (states.load_full(), env.clock.now(), env.vfs.uptime());
        let mut rng = fastrand::Rng::with_seed(env.vfs.random());
        let mut has_sampled = false;
        for table in state.tables.iter().filter(|table| !table.tree.runs.is_empty()) {
            let planner = &mut self.tables.entry(table.id).or_default().planner;
            has_sampled |= planner.sample_garbage(&table.tree, now, uptime, &mut || rng.u64(..))?;
        }
        Ok(has_sampled)
    }
}
