//! Bringing the manifest, and the cells, in line with what the clock has found of a leap.
//!
//! Cells that are written while a leap is in doubt take the system's time, since most leaps are
//! true. If this one proves false they lie in the future, where they would outrank later writes and
//! outlive their age. So they are moved back by its length, in files that one manifest installs.

use std::sync::Arc;

use widerow_compaction::BulkLoad;
use widerow_row::{Body, Builder, Entry};
use widerow_tree::Tree;

use super::{Engine, Leap, State, TableState, Time};
use crate::read::Reader;
use crate::{Cell, Filter, Query, Result, TimeRange, Timestamp};

impl Engine {
    /// Undoes a false leap, or records that one has begun or ended. False if neither is due.
    pub fn review_clock(&self) -> Result<bool> {
        if !self.clock.needs_review() {
            return Ok(false);
        }
        match false_leap(&self.state.load(), self.clock.time()) {
            Some(leap) => self.undo_leap(leap)?,
            None => self.record_leap()?,
        }
        Ok(true)
    }

    fn record_leap(&self) -> Result<()> {
        self.change(|state, now| {
            if false_leap(state, *now).is_some() {
                return Ok(());
            }
            // Cells that are dated so late already could not be told from those to be moved back.
            state.spared.clear();
            for (leap, table) in
                now.leap.iter().flat_map(|it| state.tables.iter().map(move |table| (it, table)))
            {
                let reader = Reader::of_all_commits(self, &table.tree, now.trusted);
                let mut dated_so =
                    reader.parts(Query::all().filter(Filter::Times(leap.window())))?;
                if table.tree.newest() >= leap.window().oldest
                    && dated_so.next().transpose()?.is_some()
                {
                    state.spared.push(table.id);
                }
            }
            state.leap = now.leap;
            Ok(())
        })
    }

    fn undo_leap(&self, leap: Leap) -> Result<()> {
        let _flusher = self.flush_and_stop_writes()?;
        let (before, now) = self.settled_state();
        let mut loads = Vec::new();
        for table in before.tables.iter().filter(|table| !before.spared.contains(&table.id)) {
            if table.tree.newest() >= leap.window().oldest {
                loads.push((table, Redating::new(self, table, leap, now).run()?));
            }
        }
        let (mut edit, pause) = (self.edit(), self.pause_writes());
        self.check_open()?;
        let is_as_read = |table: &TableState| {
            edit.state.get(table.id).is_some_and(|found| found.tree.epoch == table.tree.epoch)
        };
        // After an overtaking change, the review is still due.
        if edit.state.leap != Some(leap) || !loads.iter().all(|(table, _)| is_as_read(table)) {
            return Ok(());
        }
        edit.adopt(loads.iter().flat_map(|(_, loaded)| loaded.files()));
        self.change_locked(edit, pause, |state, _| {
            for (table, loaded) in loads {
                if let Some(table) = state.get_mut(table.id) {
                    loaded.install(&mut table.tree, self.foreground_context());
                }
            }
            (state.leap, state.spared) = Default::default();
            Ok(())
        })?;
        tracing::info!(dir = ?self.dir, "moved back the cells that a false leap had dated");
        Ok(())
    }
}

/// The recorded leap, if the clock has left it and is not back at its start.
fn false_leap(state: &State, now: Time) -> Option<Leap> {
    state.leap.filter(|leap| now.leap != Some(*leap) && leap.since > now.apparent())
}

/// Writes the deltas that move one table's cells out of a leap's window.
struct Redating<'a> {
    table: &'a TableState,
    reader: Reader<'a>,
    leap: Leap,
    /// The deltas that are not in `loaded` yet.
    private: Tree,
    loaded: BulkLoad,
}

impl<'a> Redating<'a> {
    fn new(engine: &'a Engine, table: &'a Arc<TableState>, leap: Leap, now: Timestamp) -> Self {
        let reader = Reader::of_all_commits(engine, &table.tree, now);
        Self { table, reader, leap, private: table.emptied().tree, loaded: BulkLoad::default() }
    }

    fn run(mut self) -> Result<BulkLoad> {
        let Leap { lead, .. } = self.leap;
        let in_window = Filter::Times(self.leap.window());
        self.for_each(Query::all().filter(in_window.clone().then(Filter::latest(1))), Self::clear)?;
        self.for_each(Query::all().filter(in_window), |this, key, cell| {
            this.push(key, Cell { timestamp: cell.timestamp.saturating_sub(lead), ..cell }.into())
        })?;
        self.spill()?;
        let Reader { engine, now, .. } = self.reader;
        self.loaded
            .reduce_runs(&self.private, now, engine.foreground_context())
            .map(|()| self.loaded)
    }

    /// An aggregate's timestamps name its buckets, and stay.
    fn for_each(
        &mut self,
        query: Query,
        mut visit: impl FnMut(&mut Self, &[u8], Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        let TableState { schema, tree, .. } = self.table;
        let is_plain = |cell: &Cell<'_>| {
            tree.rules
                .find(cell.family.as_bytes())
                .is_some_and(|at| schema.families[at].aggregate.is_none())
        };
        for part in self.reader.parts(query)? {
            let part = part?;
            part.cells().filter(is_plain).try_for_each(|cell| visit(self, part.key(), cell))?;
        }
        Ok(())
    }

    /// Deletes the window in the column of `cell`.
    fn clear(&mut self, key: &[u8], cell: Cell<'_>) -> Result<()> {
        let window @ TimeRange { oldest, newest } = self.leap.window();
        let entry = Entry { timestamp: newest, body: Body::DeleteDownTo(oldest), ..cell.into() };
        if !self.table.tree.rules.of(entry.family).counts_versions() {
            return self.push(key, entry);
        }
        // That delete could lift versions that had been pushed out, so the column is written anew.
        self.push(key, Entry { column_deleted: true, body: Body::Nothing, ..entry })?;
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
        self.private.insert_unsequenced(record.bytes());
        let limit = self.reader.engine.options.tuning.memtable_bytes;
        if self.private.memtables[0].size_bytes() < limit { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        let full = std::mem::replace(&mut self.private, self.table.emptied().tree);
        self.loaded.add(&full, self.reader.now, self.reader.engine.foreground_context())
    }
}
