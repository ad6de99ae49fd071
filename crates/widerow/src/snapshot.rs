//! One moment, held across reads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use widerow_tree::Tree;

use crate::engine::{Pin, State, TableState, Time};
use crate::read::Reader;
use crate::{CellBuf, Database, Filter, Query, Result, Row, Scan, Table};

/// All tables at one moment. Its answers never change, whatever is written or expires later.
///
/// It keeps the memory and the files of that moment from being freed, so do not hold it for long.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) state: Arc<State>,
    instant: Arc<Instant>,
}

/// One table at one moment. See [`Snapshot`].
#[derive(Clone)]
pub struct TableSnapshot {
    table: Arc<TableState>,
    instant: Arc<Instant>,
}

/// A place in the commit order and on the clock, which memtables will not fold across.
struct Instant {
    db: Database,
    pin: Pin,
    is_pinned: AtomicBool,
    time: Time,
}

impl Instant {
    /// Gives what `pick` takes from the state of that instant, and whether that needs the clock.
    fn take<T>(
        db: &Database,
        pick: impl Fn(&Arc<State>) -> Result<(T, bool)>,
    ) -> Result<(T, Arc<Self>)> {
        let engine = db.engine();
        loop {
            let state = engine.state.load();
            let (picked, expires) = pick(&state)?;
            let pin = engine.readers.pin(&engine.log, engine.vfs.uptime());
            let time = if expires { engine.clock.time() } else { Time::default() };
            let instant = Self { db: db.clone(), pin, is_pinned: true.into(), time };
            if engine.is_current(&state) {
                return Ok((picked, Arc::new(instant)));
            }
        }
    }

    #[inline]
    fn reader<'a>(&'a self, tree: &'a Tree) -> Reader<'a> {
        let engine = self.db.engine();
        if tree.rules.expires() {
            engine.clock.note_use();
        }
        Reader { engine, tree, now: self.time.apparent(), sequence: Some(self.pin.sequence) }
    }
}

impl Drop for Instant {
    fn drop(&mut self) {
        if *self.is_pinned.get_mut() {
            self.db.engine().readers.unpin(self.pin);
        }
    }
}

impl Snapshot {
    pub(crate) fn take(db: &Database) -> Result<Self> {
        let pick = |state: &Arc<State>| db.engine().check_open().map(|()| (state.clone(), true));
        Instant::take(db, pick).map(|(state, instant)| Self { state, instant })
    }

    /// Lets memtables fold across it, unless it is shared. The caller will read no more.
    pub(crate) fn unpin(&self) {
        if Arc::strong_count(&self.instant) == 1 && self.instant.is_pinned.swap(false, Relaxed) {
            self.db().engine().readers.unpin(self.instant.pin);
        }
    }

    pub(crate) fn db(&self) -> &Database {
        &self.instant.db
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.instant.pin.sequence
    }

    pub(crate) fn time(&self) -> Time {
        self.instant.time
    }

    /// Any tree, as of this instant.
    #[inline]
    pub(crate) fn reader<'a>(&'a self, tree: &'a Tree) -> Reader<'a> {
        self.instant.reader(tree)
    }

    /// Any table, as of this instant.
    pub(crate) fn of(&self, table: Arc<TableState>) -> TableSnapshot {
        TableSnapshot { table, instant: self.instant.clone() }
    }

    /// The table that had this name.
    pub fn table(&self, name: &str) -> Result<TableSnapshot> {
        let table =
            self.state.named(name).ok_or_else(|| self.instant.db.engine().no_table(name))?;
        Ok(self.of(table.clone()))
    }
}

impl TableSnapshot {
    pub(crate) fn take(table: &Table) -> Result<Self> {
        let (table, instant) = Instant::take(&table.db, |state| {
            let found = table.db.engine().find(state, table)?;
            Ok((found.clone(), found.tree.rules.expires()))
        })?;
        Ok(Self { table, instant })
    }

    #[inline]
    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        self.instant.db.engine().check_open().map(|()| self.instant.reader(&self.table.tree))
    }

    /// See [`Table::get_cell`].
    pub fn get_cell(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        self.reader()?.cell(key.as_ref(), family, qualifier.as_ref())
    }

    /// See [`Table::get_row`].
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.reader()?.row(key.as_ref(), None)
    }

    /// See [`Table::get_row_with`].
    pub fn get_row_with(&self, key: impl AsRef<[u8]>, filter: &Filter) -> Result<Option<Row>> {
        self.reader()?.row(key.as_ref(), Some(filter))
    }

    /// See [`Table::get_rows`].
    pub fn get_rows(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<Option<Row>>> {
        keys.into_iter().map(|key| self.get_row(key)).collect()
    }

    /// See [`Table::scan`].
    pub fn scan(&self, query: Query) -> Scan {
        Scan::new(Ok(self.clone()), query)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.instant.db).finish()
    }
}

impl fmt::Debug for TableSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableSnapshot").field(&self.table.name).finish()
    }
}
