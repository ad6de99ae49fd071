//! One moment, held across reads.

use std::fmt;
use std::sync::Arc;

use crate::engine::{Engine, Pin, State, TableState};
use crate::read::Reader;
use crate::{CellBuf, Database, Filter, Query, Result, Row, Scan, Table, Timestamp};

/// All tables at one moment. Its answers never change, whatever is written or expires later.
///
/// It keeps the memory and the files of that moment from being freed, so do not hold it for long.
#[derive(Clone)]
pub struct Snapshot {
    state: Arc<State>,
    instant: Arc<Instant>,
}

/// One table at one moment. See [`Snapshot`].
#[derive(Clone)]
pub struct TableSnapshot {
    pub(crate) table: Arc<TableState>,
    instant: Arc<Instant>,
}

/// A place in the commit order and on the clock, which memtables will not fold across.
struct Instant {
    db: Database,
    pin: Pin,
    now: Timestamp,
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
            let now = if expires { engine.clock.read() } else { Timestamp::ZERO };
            let instant = Self { db: db.clone(), pin, now };
            if engine.is_current(&state) {
                return Ok((picked, Arc::new(instant)));
            }
        }
    }
}

impl Drop for Instant {
    fn drop(&mut self) {
        self.db.engine().readers.unpin(self.pin);
    }
}

impl Snapshot {
    pub(crate) fn take(db: &Database) -> Result<Self> {
        let (state, instant) = Instant::take(db, |state| {
            db.engine().check_open()?;
            Ok((state.clone(), state.user_tables().any(|table| table.tree.rules.expires())))
        })?;
        Ok(Self { state, instant })
    }

    /// The table that had this name.
    pub fn table(&self, name: &str) -> Result<TableSnapshot> {
        let table =
            self.state.named(name).ok_or_else(|| self.instant.db.engine().no_table(name))?;
        Ok(TableSnapshot { table: table.clone(), instant: self.instant.clone() })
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
    pub(crate) fn engine(&self) -> &Engine {
        self.instant.db.engine()
    }

    #[inline]
    pub(crate) fn sequence(&self) -> u64 {
        self.instant.pin.sequence
    }

    #[inline]
    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        self.engine().check_open()?;
        let (engine, tree) = (self.engine(), &self.table.tree);
        Ok(Reader { engine, tree, now: self.instant.now, sequence: Some(self.sequence()) })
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
