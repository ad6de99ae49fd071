//! Changes that go to the manifest rather than the log: tables, families, range deletes, bulk
//! loads and the clock.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use widerow_compaction::BulkLoad;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_KEY_BYTES, MAX_TABLE_NAME_BYTES};
use widerow_model::retention::Rules;

use super::edit::Edit;
use super::flusher::Flusher;
use super::row_locks::Held;
use super::{Engine, State, TableId, TableState, Time};
use crate::{Alteration, Error, ErrorKind, KeyRange, Result, Schema, Table, Timestamp};

/// Each change leaves a memtable that every read must probe. Beyond this many, they are flushed.
const MAX_MEMTABLES: usize = 8;

/// Holds every row lock through syncs, and tells async commits not to wait for them.
pub(super) struct Pause<'a> {
    is_changing: &'a AtomicBool,
    _rows: Held<'a>,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.is_changing.store(false, Relaxed);
    }
}

impl Engine {
    pub fn create_table(&self, name: &str, schema: Schema) -> Result<TableId> {
        check_limit("the table name's length in bytes", name.len(), MAX_TABLE_NAME_BYTES)?;
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "the table name {name:?} is empty or has control characters"
            )));
        }
        let check_free = |state: &State| match state.named(name) {
            Some(_) => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("the table {name:?} exists already"),
            )),
            None => Ok(()),
        };
        check_free(&self.state.load())?;
        self.change(|state, now| {
            check_free(state)?;
            let id = self.take_number();
            state.tables.push(TableState::new(id, name, schema, now.trusted).into());
            Ok(id)
        })
    }

    pub fn drop_table(&self, name: &str) -> Result<()> {
        self.change(|state, _| {
            let id = state.named(name).ok_or_else(|| self.no_table(name))?.id;
            state.tables.retain(|table| table.id != id);
            Ok(())
        })
    }

    /// Applies the alterations that `choose` finds for the table's schema.
    pub fn alter_table(
        &self,
        table: &Table,
        choose: impl Fn(&Schema) -> Result<Vec<Alteration>>,
    ) -> Result<()> {
        if choose(&self.find(&self.state.load(), table)?.schema)?.is_empty() {
            return Ok(());
        }
        self.change(|state, now| {
            let table = state.get_mut(table.id).ok_or_else(|| self.no_table(table.name()))?;
            let alterations = choose(&table.schema)?;
            let altered = Schema::clone(&table.schema).altered(&alterations)?;
            let mut families = table.schema.families.clone();
            let mut needs_barrier = false;
            for alteration in &alterations {
                match alteration {
                    Alteration::DropFamily(name) => {
                        families.retain(|family| family.name != *name);
                        needs_barrier = true;
                    }
                    Alteration::SetRule(name, rule) => {
                        let changed = families
                            .iter()
                            .any(|family| family.name == *name && family.rule != *rule);
                        needs_barrier |= changed;
                    }
                    _ => {}
                }
            }
            if needs_barrier {
                table.tree.raise_barrier(families, now.trusted);
            } else if altered.families != families {
                // A reader that does not know a new family must not see half of a later mutation.
                table.tree.start_epoch();
            }
            table.tree.rules = Rules::new(&altered.families);
            table.schema = altered.into();
            Ok(())
        })
    }

    pub fn delete_rows(&self, table: &Table, keys: KeyRange) -> Result<()> {
        let longest = keys.end.as_ref().map_or(0, Vec::len).max(keys.start.len());
        check_limit("the length of the range's bound in bytes", longest, MAX_KEY_BYTES + 1)?;
        self.change(|state, _| {
            let table = state.get_mut(table.id).ok_or_else(|| self.no_table(table.name()))?;
            if !keys.is_empty() {
                table.tree.delete_range(keys);
            }
            Ok(())
        })
    }

    /// `check` says whether the load still fits the state and the table, which no commit changes
    /// meanwhile.
    pub fn install_load(
        &self,
        table: &Table,
        loaded: BulkLoad,
        check: impl FnOnce(&State, &TableState, &BulkLoad) -> Result<()>,
    ) -> Result<()> {
        // Most of the flushing is done before the writers are held up.
        self.flush()?;
        let _flusher = self.flush_and_stop_writes()?;
        let (mut edit, pause) = (self.edit(), self.pause_writes());
        self.check_open()?;
        check(&edit.state, self.find(&edit.state, table)?, &loaded)?;
        edit.adopt(loaded.files());
        self.change_locked(edit, pause, |state, _| {
            let found = state.get_mut(table.id).ok_or_else(|| self.no_table(table.name()))?;
            loaded.install(&mut found.tree, self.foreground_context());
            Ok(())
        })
    }

    /// Empties the memtables, so that a run can be the newest source. It starts no log, which holds
    /// the writers back until the flusher is free again.
    pub(super) fn flush_and_stop_writes(&self) -> Result<MutexGuard<'_, Flusher>> {
        let mut flusher = self.flusher.lock();
        self.check_open()?;
        self.flush_all(&mut flusher, false).map(|()| flusher)
    }

    pub fn lower_clock(&self) -> Result<()> {
        self.change(|state, now| {
            let system = self.vfs.now().max(Timestamp::ZERO);
            if system >= now.trusted {
                return Ok(());
            }
            for table in state.tables.iter_mut().map(Arc::make_mut) {
                if table.tree.rules.expires() {
                    table.tree.raise_barrier(table.schema.families.clone(), now.trusted);
                }
                table.swept_at = table.swept_at.min(system);
            }
            state.clock_resets += 1;
            state.leap.take_if(|leap| Some(*leap) == now.leap);
            *now = Time { trusted: system, leap: None };
            Ok(())
        })
    }

    pub fn accept_clock(&self) -> Result<()> {
        self.change(|state, now| {
            state.leap.take_if(|leap| Some(*leap) == now.leap);
            *now = Time { trusted: now.apparent(), leap: None };
            Ok(())
        })
    }

    /// The caller holds the lock on edits.
    pub(super) fn pause_writes(&self) -> Pause<'_> {
        self.is_changing.store(true, Relaxed);
        Pause { is_changing: &self.is_changing, _rows: self.row_locks.lock_all() }
    }

    /// Makes a change at one place in the commit order, with all before it durable and the clock
    /// standing still. `change` may also set the clock.
    pub(super) fn change<T>(
        &self,
        change: impl FnOnce(&mut State, &mut Time) -> Result<T>,
    ) -> Result<T> {
        let (edit, pause) = loop {
            // Most of the syncing is done before the writers are held up.
            self.sync()?;
            let edit = self.edit();
            let pause = self.pause_writes();
            self.check_open()?;
            if self.log.sync().is_ok() {
                break (edit, pause);
            }
        };
        // Unsealed, damage to the last commits would pass for a torn tail, and this change would
        // outlive them. They are durable either way.
        let _ = self.log.seal();
        self.change_locked(edit, pause, change)
    }

    pub(super) fn change_locked<T>(
        &self,
        mut edit: Edit<'_>,
        pause: Pause<'_>,
        change: impl FnOnce(&mut State, &mut Time) -> Result<T>,
    ) -> Result<T> {
        let mut frozen = self.clock.freeze();
        let mut now = frozen.time;
        let result = change(&mut edit.state, &mut now)?;
        edit.write_or_undo(now.trusted, frozen.time.trusted)?;
        self.discarded.lock().push(self.state.load_full());
        edit.state.raise_horizons();
        edit.publish();
        (frozen.time, frozen.recorded) = (now, edit.state.leap);
        drop((frozen, pause));

        let is_cluttered = |table: &Arc<TableState>| {
            let tree = &table.tree;
            tree.memtables.len() > MAX_MEMTABLES
                || tree.range_tombstones.len() > 16 * MAX_MEMTABLES
                || tree.layer(tree.oldest_memtable_epoch()) < tree.barriers.len()
        };
        if edit.state.tables.iter().any(is_cluttered) {
            self.request_flush();
        }
        drop(edit);
        self.compaction_worker.wake();
        // A flush that the disk had no room for may have less to write now.
        self.flush_worker.wake();
        Ok(result)
    }
}
