//! Changes that go to the manifest rather than the log: tables, families, range deletes, bulk
//! loads and corrections of the clock.

use std::sync::Arc;

use widerow_compaction::BulkLoad;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_KEY_BYTES, MAX_TABLE_NAME_BYTES};
use widerow_model::retention::Rules;

use super::Engine;
use super::background::NextLog;
use super::clock::ClockReading;
use super::pipeline::WritePause;
use super::state::{State, StateEdit, TableId, TableState};
use crate::{Alteration, Error, ErrorKind, KeyRange, Result, Schema, Table, Timestamp};

/// Each change leaves a memtable that every read must probe. Beyond this many, they are flushed.
const MAX_MEMTABLES: usize = 8;
const MAX_RANGE_TOMBSTONES: usize = 128;

pub(crate) fn create_table(engine: &Engine, name: &str, schema: Schema) -> Result<TableId> {
    check_limit("the table name's length in bytes", name.len(), MAX_TABLE_NAME_BYTES)?;
    if name.is_empty() || name.contains(char::is_control) {
        let message = format!("the table name {name:?} is empty or has control characters");
        return Err(Error::invalid(message));
    }
    let check_free = |state: &State| {
        let exists =
            Error::new(ErrorKind::AlreadyExists, format!("the table {name:?} exists already"));
        if state.named(name).is_some() { Err(exists) } else { Ok(()) }
    };
    check_free(&engine.states.load())?;
    CatalogChange::after_sync(engine)?.apply(|state, now| {
        check_free(state)?;
        let id = engine.states.next_number();
        state.tables.push(TableState::new(id, name, schema, now.trusted).into());
        Ok(id)
    })
}

pub(crate) fn drop_table(engine: &Engine, name: &str) -> Result<()> {
    CatalogChange::after_sync(engine)?.apply(|state, _| {
        let id = state.named(name).ok_or_else(|| engine.env.no_table(name))?.id;
        state.tables.retain(|table| table.id != id);
        Ok(())
    })
}

/// Applies the alterations that `choose` returns for the table's current schema.
pub(crate) fn alter_table(
    table: &Table,
    choose: impl Fn(&Schema) -> Result<Vec<Alteration>>,
) -> Result<()> {
    let engine = table.db.engine();
    if choose(&engine.find(&engine.states.load(), table)?.schema)?.is_empty() {
        return Ok(());
    }
    CatalogChange::after_sync(engine)?.apply(|state, now| {
        let table = find_mut(state, table)?;
        let alterations = choose(&table.schema)?;
        let altered = Schema::clone(&table.schema).altered(&alterations)?;
        // The families that outlive the change, with their old rules.
        let mut families = table.schema.families.clone();
        let mut needs_barrier = false;
        for alteration in &alterations {
            match alteration {
                Alteration::DropFamily(name) => {
                    families.retain(|family| family.name != *name);
                    needs_barrier = true;
                }
                Alteration::SetRule(name, rule) => {
                    needs_barrier |= families.iter().any(|it| it.name == *name && it.rule != *rule);
                }
                _ => {}
            }
        }
        if needs_barrier {
            table.tree.add_barrier(families, now.trusted);
        } else if altered.families != families {
            // A reader that does not know a new family must not see half of a later mutation.
            table.tree.start_epoch();
        }
        table.tree.rules = Rules::new(&altered.families);
        table.schema = altered.into();
        Ok(())
    })
}

pub(crate) fn delete_rows(table: &Table, keys: KeyRange) -> Result<()> {
    let longest = keys.end.as_ref().map_or(0, Vec::len).max(keys.start.len());
    check_limit("the length of the range's bound in bytes", longest, MAX_KEY_BYTES + 1)?;
    CatalogChange::after_sync(table.db.engine())?.apply(|state, _| {
        let table = find_mut(state, table)?;
        if !keys.is_empty() {
            table.tree.delete_range(keys);
        }
        Ok(())
    })
}

/// Makes a bulk load the table's newest runs, if `check` accepts it. Writes are paused meanwhile.
pub(crate) fn install_load(
    table: &Table,
    load: BulkLoad,
    check: impl FnOnce(&State, &TableState, &BulkLoad) -> Result<()>,
) -> Result<()> {
    let engine = table.db.engine();
    // Most of the flushing is done before the writers are held up.
    engine.background.flusher.flush()?;
    let _flush = engine.background.flusher.flush_and_lock(NextLog::None)?;
    let mut change = CatalogChange::begin(engine)?;
    check(&change.edit.state, engine.find(&change.edit.state, table)?, &load)?;
    change.edit.adopt(load.files());
    change.apply(|state, _| {
        load.install(&mut find_mut(state, table)?.tree, engine.states.context_until_close());
        Ok(())
    })
}

/// Sets the clock back to the system's. A barrier keeps what has expired from coming back.
pub(crate) fn lower_clock(engine: &Engine) -> Result<()> {
    CatalogChange::after_sync(engine)?.apply(|state, now| {
        let system = engine.env.vfs.now().max(Timestamp::ZERO);
        if system >= now.trusted {
            return Ok(());
        }
        for table in state.tables.iter_mut().map(Arc::make_mut) {
            if table.tree.rules.expires() {
                table.tree.add_barrier(table.schema.families.clone(), now.trusted);
            }
            table.swept_at = table.swept_at.min(system);
        }
        state.clock_resets += 1;
        state.leap.take_if(|leap| Some(*leap) == now.leap);
        *now = ClockReading { trusted: system, leap: None };
        Ok(())
    })
}

/// Trusts the leap of the system's clock that is in doubt, if there is one.
pub(crate) fn accept_clock(engine: &Engine) -> Result<()> {
    CatalogChange::after_sync(engine)?.apply(|state, now| {
        state.leap.take_if(|leap| Some(*leap) == now.leap);
        *now = ClockReading { trusted: now.apparent(), leap: None };
        Ok(())
    })
}

fn find_mut<'a>(state: &'a mut State, table: &Table) -> Result<&'a mut TableState> {
    state.get_mut(table.id).ok_or_else(|| table.db.engine().env.no_table(table.name()))
}

/// An edit that changes answers, and so must take effect at one place in the commit order.
pub(super) struct CatalogChange<'a> {
    engine: &'a Engine,
    // The pause ends first, since the edit may have files to delete as it is dropped.
    pause: WritePause<'a>,
    pub edit: StateEdit<'a>,
}

impl<'a> CatalogChange<'a> {
    /// Pauses writes. The caller sees to it that all earlier commits are durable.
    pub fn begin(engine: &'a Engine) -> Result<Self> {
        let edit = engine.states.edit();
        let pause = engine.pipeline.pause_writes();
        engine.env.check_open().map(|()| Self { engine, pause, edit })
    }

    /// Pauses writes, with all earlier commits durable in the log.
    pub fn after_sync(engine: &'a Engine) -> Result<Self> {
        loop {
            // Most of the syncing is done before the writers are held up.
            engine.sync()?;
            let change = Self::begin(engine)?;
            if engine.pipeline.log.sync().is_ok() {
                // Unless the log records this sync, damage to its last commits would pass for a torn
                // tail, and the change would outlive them. They are durable either way.
                let _ = engine.pipeline.log.sync_and_mark();
                return Ok(change);
            }
        }
    }

    /// Calls `change` with the clock frozen, and writes and publishes the result. `change` may also
    /// set the clock.
    pub fn apply<T>(
        self,
        change: impl FnOnce(&mut State, &mut ClockReading) -> Result<T>,
    ) -> Result<T> {
        let Self { engine, mut edit, pause } = self;
        let mut frozen = engine.env.clock.freeze();
        let mut now = frozen.resume_at;
        let result = change(&mut edit.state, &mut now)?;
        edit.write_or_undo(now.trusted, frozen.resume_at.trusted)?;
        engine.states.defer_drop();
        edit.state.note_future_cells();
        edit.publish();
        (frozen.resume_at, frozen.recorded_leap) = (now, edit.state.leap);
        drop((frozen, pause));

        if edit.state.tables.iter().any(|table| needs_flush(table)) {
            engine.pipeline.request_flush();
        }
        drop(edit);
        engine.env.workers.compaction.wake();
        // A flush that the disk had no room for may have less to write now.
        engine.env.workers.flush.wake();
        Ok(result)
    }
}

/// Whether past changes have left so much for reads to look through that a flush is due.
fn needs_flush(TableState { tree, .. }: &TableState) -> bool {
    tree.memtables.len() > MAX_MEMTABLES
        || tree.range_tombstones.len() > MAX_RANGE_TOMBSTONES
        || tree.layer(tree.oldest_memtable_epoch()) < tree.barriers.len()
}
