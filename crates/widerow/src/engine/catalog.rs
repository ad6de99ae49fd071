//! Changes that go to the manifest rather than the log: tables, families, range deletes, bulk
//! loads and the clock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use widerow_compaction::Loaded;
use widerow_model::limits::{self, MAX_KEY_BYTES, MAX_TABLE_NAME_BYTES};
use widerow_model::retention::Rules;

use super::edit::Edit;
use super::row_locks::Held;
use super::{Engine, State, TableId, TableState};
use crate::{Alteration, Error, ErrorKind, KeyRange, Result, Schema, Table, Timestamp};

/// Each change leaves a memtable that every read must probe. Beyond this many, they are flushed.
const MAX_MEMTABLES: usize = 8;

impl Engine {
    pub fn create_table(&self, name: &str, schema: Schema) -> Result<TableId> {
        limits::check("the table name's length in bytes", name.len(), MAX_TABLE_NAME_BYTES)?;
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
            state.tables.push(TableState::new(id, name, schema, *now).into());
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
                table.tree.raise_barrier(families, *now);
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
        limits::check("the length of the range's bound in bytes", longest, MAX_KEY_BYTES + 1)?;
        self.change(|state, _| {
            let table = state.get_mut(table.id).ok_or_else(|| self.no_table(table.name()))?;
            if !keys.is_empty() {
                table.tree.erase(keys);
            }
            Ok(())
        })
    }

    /// `schema` and `clock_resets` are as they were when the load began.
    pub fn install_load(
        &self,
        table: &Table,
        loaded: Loaded,
        schema: &Schema,
        clock_resets: u64,
    ) -> Result<()> {
        // Memtables are newer than any run, so they must be empty. The second flush starts no log,
        // which holds the writers back until the flusher is free again.
        self.flush()?;
        let mut flusher = self.flusher.lock();
        self.check_open()?;
        self.flush_all(&mut flusher, false)?;
        let (mut edit, rows) = (self.edit(), self.row_locks.lock_all());
        self.check_open()?;
        let found = self.find(&edit.state, table)?;
        if found.schema.families != schema.families || edit.state.clock_resets != clock_resets {
            let message = "the table's families, or the clock, were changed during the bulk load";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        edit.adopt(loaded.files());
        self.change_locked(edit, rows, |state, _| {
            let found = state.get_mut(table.id).ok_or_else(|| self.no_table(table.name()))?;
            loaded.install(&mut found.tree, self.foreground_workshop());
            Ok(())
        })
    }

    pub fn lower_clock(&self) -> Result<()> {
        self.change(|state, now| {
            let system = self.vfs.now().max(Timestamp::ZERO);
            for table in state.tables.iter_mut().map(Arc::make_mut).filter(|_| system < *now) {
                if table.tree.rules.expires() {
                    table.tree.raise_barrier(table.schema.families.clone(), *now);
                }
                table.swept_at = table.swept_at.min(system);
            }
            state.clock_resets += 1;
            *now = system.min(*now);
            Ok(())
        })
    }

    /// Makes a change at one place in the commit order, with all before it durable and the clock
    /// standing still. `change` may also set the clock.
    fn change<T>(&self, change: impl FnOnce(&mut State, &mut Timestamp) -> Result<T>) -> Result<T> {
        let (edit, rows) = loop {
            // Most of the syncing is done before the writers are held up.
            self.sync()?;
            let (edit, rows) = (self.edit(), self.row_locks.lock_all());
            self.check_open()?;
            if self.log.sync().is_ok() {
                break (edit, rows);
            }
        };
        // Unsealed, damage to the last commits would pass for a torn tail, and this change would
        // outlive them. They are durable either way.
        let _ = self.log.seal();
        self.change_locked(edit, rows, change)
    }

    fn change_locked<T>(
        &self,
        mut edit: Edit<'_>,
        rows: Held<'_>,
        change: impl FnOnce(&mut State, &mut Timestamp) -> Result<T>,
    ) -> Result<T> {
        let mut frozen = self.clock.freeze();
        let mut now = frozen.time;
        let result = change(&mut edit.state, &mut now)?;
        self.is_changing.store(true, Relaxed);
        let written = edit.write_or_undo(now, frozen.time);
        self.is_changing.store(false, Relaxed);
        written?;
        self.discarded.lock().push(self.state.load_full());
        edit.publish();
        frozen.time = now;
        drop((frozen, rows));

        let is_cluttered = |table: &Arc<TableState>| {
            let tree = &table.tree;
            tree.memtables.len() > MAX_MEMTABLES
                || tree.erasures.len() > 16 * MAX_MEMTABLES
                || tree.layer(tree.oldest_memtable_epoch()) < tree.barriers.len()
        };
        if edit.state.tables.iter().any(is_cluttered) {
            self.request_flush();
        }
        drop(edit);
        self.compaction_worker.wake();
        Ok(result)
    }
}
