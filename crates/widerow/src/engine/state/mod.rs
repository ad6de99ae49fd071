//! The state of a database: its tables, each with a schema and a tree, and its live log segments.
//!
//! LevelDB calls this a version. Here that word is kept for the versions of a cell.

pub(crate) mod manifest;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use widerow_model::limits::TOKEN_LIFETIME;
use widerow_model::retention::Rules;
use widerow_sstable::SsTable;
use widerow_tree::Tree;

pub(super) use self::store::StateEdit;
pub(crate) use self::store::StateStore;
use crate::engine::clock::Leap;
use crate::{Family, Schema, Timestamp};

/// Never used twice, so a table that is dropped and made again is another table.
pub(crate) type TableId = u64;

/// The hidden table of idempotency tokens. They expire by its rule, like any other cell.
pub(crate) const TOKENS: TableId = 0;
pub(crate) const TOKEN_FAMILY: &str = "t";

/// All that the database holds. It is replaced whole, never changed in place.
#[derive(Clone)]
pub(crate) struct State {
    /// By id, the table of tokens first.
    pub tables: Vec<Arc<TableState>>,
    /// The numbers of the log segments that hold what no file does, oldest first.
    pub logs: Vec<u64>,
    /// How often the clock has been lowered. Readings from before the last time do not count.
    pub clock_resets: u64,
    /// The leap of the clock that is in doubt, and by which commits are being dated.
    pub leap: Option<Leap>,
    /// The tables whose cells keep their timestamps if that leap proves false. They already had cells
    /// in its window, which could not be told from new ones.
    pub exempt_tables: Vec<TableId>,
}

#[derive(Clone)]
pub(crate) struct TableState {
    pub id: TableId,
    pub name: Arc<str>,
    /// Its families are in the order of the tree's rules.
    pub schema: Arc<Schema>,
    pub tree: Tree,
    /// Nothing that was dead by this time is still on disk.
    pub swept_at: Timestamp,
    /// In microseconds: no cell that is dated ahead of the clock is dated later than this. A commit
    /// raises it under its row's lock, which orders it for the row's next writer.
    latest_future_cell: Arc<AtomicI64>,
}

impl TableState {
    pub fn new(id: TableId, name: &str, schema: Schema, now: Timestamp) -> Self {
        let rules = Rules::new(&schema.families);
        Self { swept_at: now, ..Self::of(id, name.into(), schema.into(), rules) }
    }

    /// A table with this one's schema and no rows.
    pub fn empty_copy(&self) -> Self {
        Self::of(self.id, self.name.clone(), self.schema.clone(), self.tree.rules.clone())
    }

    fn of(id: TableId, name: Arc<str>, schema: Arc<Schema>, rules: Rules) -> Self {
        let mut tree = Tree { rules, ..Tree::default() };
        tree.seal_memtable();
        Self {
            id,
            name,
            schema,
            tree,
            swept_at: Timestamp::ZERO,
            latest_future_cell: Arc::default(),
        }
    }

    /// Whether a cell may be dated after `now`, a time that the clock has just returned.
    #[inline]
    pub fn may_have_cell_after(&self, now: Timestamp) -> bool {
        self.latest_future_cell.load(Relaxed) > now.as_micros()
    }

    /// Notes a cell that may be dated ahead of the clock.
    pub fn note_future_cell(&self, timestamp: Timestamp) {
        self.latest_future_cell.fetch_max(timestamp.as_micros(), Relaxed);
    }

    pub fn memtable_bytes(&self) -> usize {
        self.tree.memtables.iter().map(|memtable| memtable.size_bytes()).sum()
    }
}

impl State {
    pub fn new(now: Timestamp) -> Self {
        let schema = Schema::new([Family::new(TOKEN_FAMILY).max_age(TOKEN_LIFETIME)]);
        Self {
            tables: vec![TableState::new(TOKENS, "", schema, now).into()],
            logs: Vec::new(),
            clock_resets: 0,
            leap: None,
            exempt_tables: Vec::new(),
        }
    }

    /// Accounts for cells that did not arrive by a commit, and for a clock that has gone back.
    pub fn note_future_cells(&self) {
        self.tables.iter().for_each(|table| table.note_future_cell(table.tree.newest()));
    }

    /// Whether the tables are in order, and that of the tokens is there.
    pub fn is_well_formed(&self) -> bool {
        self.tables.first().is_some_and(|first| first.id == TOKENS)
            && self.tables.is_sorted_by(|a, b| a.id < b.id)
    }

    pub fn tokens(&self) -> &TableState {
        &self.tables[0]
    }

    pub fn user_tables(&self) -> impl Iterator<Item = &Arc<TableState>> {
        self.tables.iter().skip(1)
    }

    /// Each data file once, by number.
    pub fn files(&self) -> impl Iterator<Item = &Arc<SsTable>> {
        let files = self.tables.iter().flat_map(|table| table.tree.slices()).map(|it| &it.file);
        BTreeMap::from_iter(files.map(|file| (file.metadata().number, file))).into_values()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<TableState>> {
        self.user_tables().find(|table| *table.name == *name)
    }

    #[inline]
    pub fn get(&self, id: TableId) -> Option<&Arc<TableState>> {
        self.position(id).map(|position| &self.tables[position])
    }

    pub fn get_mut(&mut self, id: TableId) -> Option<&mut TableState> {
        self.position(id).map(|position| Arc::make_mut(&mut self.tables[position]))
    }

    #[inline]
    fn position(&self, id: TableId) -> Option<usize> {
        self.tables.binary_search_by_key(&id, |table| table.id).ok()
    }
}
