//! Snapshots: several reads of one moment.

use std::fmt;
use std::sync::Arc;

use widerow_model::HashedKey;
use widerow_tree::Tree;

use crate::engine::{State, TableState};
use crate::read::{ReadPoint, Reader};
use crate::{CellBuf, Database, Filter, Query, Result, Row, Scan, Table};

/// All tables at one moment. Its answers never change, whatever is written or expires later.
///
/// It keeps the memory and the files of that moment from being freed, so do not hold it for long.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) state: Arc<State>,
    pub(crate) point: SharedPoint,
}

/// One table at one moment. See [`Snapshot`].
#[derive(Clone)]
pub struct TableSnapshot {
    table: Arc<TableState>,
    point: SharedPoint,
}

type SharedPoint = Arc<ReadPoint<Database>>;

/// Pins the present, and returns it with what `pick` takes from its state. `pick` also says whether
/// the clock is needed.
fn pin<T>(
    db: &Database,
    pick: impl Fn(&Arc<State>) -> Result<(T, bool)>,
) -> Result<(T, SharedPoint)> {
    let engine = db.engine();
    loop {
        let state = engine.states.load();
        let (picked, reads_clock) = pick(&state)?;
        let since = Some(engine.env.vfs.uptime());
        if let Some(point) = ReadPoint::pin(db.clone(), &state, reads_clock, since) {
            return Ok((picked, point.into()));
        }
    }
}

#[inline]
fn reader_at<'a>(point: &'a ReadPoint<Database>, tree: &'a Tree) -> Reader<'a> {
    let pipeline = &*point.owner.engine().pipeline;
    if tree.rules.expires() {
        pipeline.env.clock.mark_used();
    }
    Reader { pipeline, tree, now: point.time.apparent(), sequence: Some(point.sequence()) }
}

impl Snapshot {
    pub(crate) fn take(db: &Database) -> Result<Self> {
        let pick =
            |state: &Arc<State>| db.engine().env.check_open().map(|()| (state.clone(), true));
        pin(db, pick).map(|(state, point)| Self { state, point })
    }

    /// Lets memtables fold across the snapshot, unless a scan shares it. The caller will read no more.
    pub(crate) fn unpin(&self) {
        if Arc::strong_count(&self.point) == 1 {
            self.point.unpin();
        }
    }

    pub(crate) fn db(&self) -> &Database {
        &self.point.owner
    }

    /// A reader of any tree as of this snapshot.
    #[inline]
    pub(crate) fn reader<'a>(&'a self, tree: &'a Tree) -> Reader<'a> {
        reader_at(&self.point, tree)
    }

    /// A view of any table as of this snapshot.
    pub(crate) fn of(&self, table: Arc<TableState>) -> TableSnapshot {
        TableSnapshot { table, point: self.point.clone() }
    }

    /// The table that had this name.
    pub fn table(&self, name: &str) -> Result<TableSnapshot> {
        let table = self.state.named(name).ok_or_else(|| self.db().engine().env.no_table(name))?;
        Ok(self.of(table.clone()))
    }
}

impl TableSnapshot {
    pub(crate) fn take(table: &Table) -> Result<Self> {
        let (table, point) = pin(&table.db, |state| {
            let found = table.db.engine().find(state, table)?;
            Ok((found.clone(), found.tree.rules.expires()))
        })?;
        Ok(Self { table, point })
    }

    #[inline]
    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        self.point
            .owner
            .engine()
            .env
            .check_open()
            .map(|()| reader_at(&self.point, &self.table.tree))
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
        let keys = Vec::from_iter(keys);
        self.reader()?.rows(&Vec::from_iter(keys.iter().map(|key| HashedKey::new(key.as_ref()))))
    }

    /// See [`Table::scan`].
    pub fn scan(&self, query: Query) -> Scan {
        Scan::new(Ok(self.clone()), query)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.point.owner).finish()
    }
}

impl fmt::Debug for TableSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableSnapshot").field(&self.table.name).finish()
    }
}
