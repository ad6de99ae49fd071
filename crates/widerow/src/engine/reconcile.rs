//! Recording a leap of the clock in the manifest, and undoing one that proves false.
//!
//! Cells that are written while a leap is in doubt take the system's time, since most leaps are
//! true. If this one proves false they lie in the future, where they would outrank later writes and
//! outlive their age. So they are moved back by its length, in files that one manifest installs.

use widerow_compaction::BulkLoad;
use widerow_row::{Body, Builder, Entry};
use widerow_tree::Tree;

use super::Engine;
use super::background::NextLog;
use super::catalog::CatalogChange;
use super::clock::{ClockReading, Leap};
use super::state::{State, StateStore, TableState};
use crate::read::Reader;
use crate::{Cell, Filter, Query, Result, TimeRange, Timestamp};

/// Undoes a false leap, or records that one has begun or ended. Returns false if neither is due.
pub(crate) fn step(engine: &Engine) -> Result<bool> {
    if !engine.env.clock.needs_reconciling() {
        return Ok(false);
    }
    match false_leap(&engine.states.load(), engine.env.clock.read()) {
        Some(leap) => undo_leap(engine, leap)?,
        None => record_leap(engine)?,
    }
    Ok(true)
}

fn record_leap(engine: &Engine) -> Result<()> {
    CatalogChange::after_sync(engine)?.apply(|state, now| {
        if false_leap(state, *now).is_some() {
            return Ok(());
        }
        (state.leap, state.exempt_tables) = (now.leap, Vec::new());
        let Some(window) = now.leap.map(Leap::window) else { return Ok(()) };
        for table in &state.tables {
            let reader = Reader::of_all_commits(&engine.pipeline, &table.tree, now.trusted);
            let mut in_window = reader.parts(Query::all().filter(Filter::Times(window)))?;
            if table.tree.newest() >= window.oldest && in_window.next().transpose()?.is_some() {
                state.exempt_tables.push(table.id);
            }
        }
        Ok(())
    })
}

fn undo_leap(engine: &Engine, leap: Leap) -> Result<()> {
    let _flush = engine.background.flusher.flush_and_lock(NextLog::None)?;
    let (before, now) = engine.states.load_with_time();
    let mut loads = Vec::new();
    for table in before.tables.iter().filter(|table| !before.exempt_tables.contains(&table.id)) {
        if table.tree.newest() >= leap.window().oldest {
            loads.push((table, Redating::new(&engine.states, table, leap, now).run()?));
        }
    }
    let mut change = CatalogChange::begin(engine)?;
    let state = &change.edit.state;
    let is_unchanged = |table: &TableState| {
        state.get(table.id).is_some_and(|found| found.tree.epoch == table.tree.epoch)
    };
    // If another change has come between, the next step starts over.
    if state.leap != Some(leap) || !loads.iter().all(|(table, _)| is_unchanged(table)) {
        return Ok(());
    }
    change.edit.adopt(loads.iter().flat_map(|(_, load)| load.files()));
    change.apply(|state, _| {
        for (table, load) in loads {
            if let Some(table) = state.get_mut(table.id) {
                load.install(&mut table.tree, engine.states.context_until_close());
            }
        }
        (state.leap, state.exempt_tables) = Default::default();
        Ok(())
    })?;
    tracing::info!(dir = ?engine.env.dir, "moved back the cells that a false leap had dated");
    Ok(())
}

/// The recorded leap, if it has proved false: the system's clock is back before its start.
fn false_leap(state: &State, now: ClockReading) -> Option<Leap> {
    state.leap.filter(|leap| now.leap != Some(*leap) && leap.since > now.apparent())
}

/// Writes the deltas that move one table's cells out of a leap's window.
struct Redating<'a> {
    states: &'a StateStore,
    table: &'a TableState,
    reader: Reader<'a>,
    leap: Leap,
    /// The deltas that are not in `load` yet.
    unwritten: Tree,
    load: BulkLoad,
}

impl<'a> Redating<'a> {
    fn new(states: &'a StateStore, table: &'a TableState, leap: Leap, now: Timestamp) -> Self {
        let reader = Reader::of_all_commits(&states.pipeline, &table.tree, now);
        Self {
            states,
            table,
            reader,
            leap,
            unwritten: table.empty_copy().tree,
            load: BulkLoad::default(),
        }
    }

    fn run(mut self) -> Result<BulkLoad> {
        let Leap { lead, .. } = self.leap;
        let in_window = Filter::Times(self.leap.window());
        self.for_each(
            Query::all().filter(in_window.clone().then(Filter::latest(1))),
            Self::delete_window,
        )?;
        self.for_each(Query::all().filter(in_window), |this, key, cell| {
            this.push(key, Cell { timestamp: cell.timestamp.saturating_sub(lead), ..cell }.into())
        })?;
        self.spill()?;
        let (now, context) = (self.reader.now, self.states.context_until_close());
        self.load.reduce_runs(&self.unwritten, now, context).map(|()| self.load)
    }

    /// Visits the cells of `query`, except those of aggregate families, whose timestamps name buckets.
    fn for_each(
        &mut self,
        query: Query,
        mut visit: impl FnMut(&mut Self, &[u8], Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        let TableState { schema, tree, .. } = self.table;
        let is_not_aggregate = |cell: &Cell<'_>| {
            tree.rules
                .find(cell.family.as_bytes())
                .is_some_and(|at| schema.families[at].aggregate.is_none())
        };
        for part in self.reader.parts(query)? {
            let part = part?;
            part.cells()
                .filter(is_not_aggregate)
                .try_for_each(|cell| visit(self, part.key(), cell))?;
        }
        Ok(())
    }

    /// Deletes the window in the column of `cell`.
    fn delete_window(&mut self, key: &[u8], cell: Cell<'_>) -> Result<()> {
        let window @ TimeRange { oldest, newest } = self.leap.window();
        let entry = Entry { timestamp: newest, body: Body::DeleteDownTo(oldest), ..cell.into() };
        if !self.table.tree.rules.of(entry.family).counts_versions() {
            return self.push(key, entry);
        }
        // Deleting versions could bring older ones back within the rule's limit, so the whole column
        // is deleted and its other kept cells are written again.
        self.push(key, Entry { column_deleted: true, body: Body::Marker, ..entry })?;
        let column = Query::key(key).filter(Filter::column(cell.family, cell.qualifier));
        self.for_each(column, |this, key, cell| match window.contains(cell.timestamp) {
            true => Ok(()),
            false => this.push(key, cell.into()),
        })
    }

    fn push(&mut self, key: &[u8], entry: Entry<'_>) -> Result<()> {
        let record = Builder::with_scratch(|builder| {
            builder.push(&entry);
            builder.finish(key, false)
        });
        self.unwritten.insert_unsequenced(record.bytes());
        let limit = self.states.env.options.tuning.memtable_bytes;
        if self.unwritten.memtables[0].size_bytes() < limit { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        let full = std::mem::replace(&mut self.unwritten, self.table.empty_copy().tree);
        self.load.add(&full, self.reader.now, self.states.context_until_close())
    }
}
