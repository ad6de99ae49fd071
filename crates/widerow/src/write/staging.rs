//! A commit's deltas, from their resolution to the log and the memtables.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use widerow_memtable::{Memtable, RowId};
use widerow_model::HashedKey;
use widerow_model::errors::check_limit;
use widerow_model::limits::MAX_COMMIT_BYTES;
use widerow_row::{Builder, Record};
use widerow_tree::Tree;
use widerow_wal::{Frame, Ticket};

use super::payload;
use crate::engine::{Engine, State, TableId, TableState, Time};
use crate::read::Reader;
use crate::{Durability, Result, Snapshot, Timestamp};

/// The encoding adds to a commit's own bytes. Only a contrived one comes near this.
const MAX_PAYLOAD_BYTES: usize = 2 * MAX_COMMIT_BYTES;

pub(super) struct Staging<'a> {
    engine: &'a Engine,
    state: &'a State,
    frame: &'a mut Frame,
    deltas: SmallVec<[Staged<'a>; 2]>,
    /// When the mutation in hand reads, and the apparent time at which it writes.
    time: Time,
    write_time: Timestamp,
    /// The last commit that reads see.
    sequence: u64,
    /// The commit's bytes, with those of the values that appends have read.
    size_bytes: usize,
    overlay: Option<Box<Overlay>>,
}

struct Staged<'a> {
    table: &'a TableState,
    key_hash: u64,
    /// Within the payload.
    record: Range<usize>,
}

/// Lets a commit read what it has staged. Most commits never need one.
#[derive(Default)]
struct Overlay {
    /// Tables' trees, each topped by a private memtable.
    trees: HashMap<TableId, Tree>,
    /// The deltas not yet in those memtables, by table and key hash.
    waiting: HashMap<(TableId, u64), SmallVec<[usize; 1]>>,
    /// How many deltas `waiting` has been told of.
    seen: usize,
}

impl<'a> Staging<'a> {
    #[inline]
    pub fn new(
        engine: &'a Engine,
        state: &'a State,
        frame: &'a mut Frame,
        size_bytes: usize,
    ) -> Self {
        payload::start(frame, state.clock_resets);
        Self {
            engine,
            state,
            frame,
            deltas: SmallVec::new(),
            time: Time::default(),
            write_time: Timestamp::ZERO,
            sequence: u64::MAX,
            size_bytes,
            overlay: None,
        }
    }

    /// Moves on to the next mutation's time.
    #[inline]
    pub fn tick(&mut self) {
        self.time = self.engine.clock.tick();
        self.write_time = self.time.apparent();
    }

    /// Gives the reads a time, if no tick has.
    pub fn read_clock(&mut self) {
        if self.write_time == Timestamp::ZERO {
            self.time = self.engine.clock.time();
            self.write_time = self.time.apparent();
        }
    }

    /// In place of a tick: the next mutation reads as `snapshot` does.
    pub fn rehearse(&mut self, snapshot: &Snapshot) {
        (self.time, self.sequence) = (snapshot.time(), snapshot.sequence());
    }

    /// Has the mutation in hand write at another time than its tick's.
    pub fn date(&mut self, time: Timestamp) {
        self.write_time = time;
    }

    #[inline]
    pub fn time(&self) -> Time {
        self.time
    }

    #[inline]
    pub fn write_time(&self) -> Timestamp {
        self.write_time
    }

    pub fn is_empty(&self) -> bool {
        self.deltas.is_empty()
    }

    pub fn tokens(&self) -> &'a TableState {
        self.state.tokens()
    }

    /// Counts bytes that the commit will log and that the caller did not pass.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.size_bytes += bytes;
        check_limit(
            "the commit's size in bytes, with the results of appends,",
            self.size_bytes,
            MAX_COMMIT_BYTES,
        )
    }

    #[inline]
    pub fn add(
        &mut self,
        table: &'a TableState,
        key: HashedKey<'_>,
        builder: &mut Builder,
    ) -> Result<()> {
        let length = payload::add(self.frame, table.id, table.tree.epoch, key.bytes, builder);
        let end = self.frame.payload().len();
        self.deltas.push(Staged { table, key_hash: key.hash, record: end - length..end });
        check_limit("the commit's encoded size in bytes", end, MAX_PAYLOAD_BYTES)
    }

    /// A reader of one row that sees every logged commit, visible or not, and this one so far.
    #[inline]
    pub fn reader(&mut self, table: &'a TableState, key: HashedKey<'_>) -> Reader<'_> {
        let (engine, now, sequence) = (self.engine, self.time.apparent(), Some(self.sequence));
        if table.tree.rules.expires() {
            engine.clock.note_use();
        }
        let tree = if self.deltas.is_empty() { &table.tree } else { self.overlaid(table, key) };
        Reader { engine, tree, now, sequence }
    }

    /// As [`Self::reader`], with the cells that a leap of the clock hides.
    pub fn trusted_reader(&mut self, table: &'a TableState, key: HashedKey<'_>) -> Reader<'_> {
        Reader { now: self.time.trusted, ..self.reader(table, key) }
    }

    fn overlaid(&mut self, table: &'a TableState, key: HashedKey<'_>) -> &Tree {
        let overlay = self.overlay.get_or_insert_default();
        for (index, delta) in self.deltas.iter().enumerate().skip(overlay.seen) {
            overlay.waiting.entry((delta.table.id, delta.key_hash)).or_default().push(index);
        }
        overlay.seen = self.deltas.len();
        for index in overlay.waiting.remove(&(table.id, key.hash)).unwrap_or_default() {
            let tree = overlay.trees.entry(table.id).or_insert_with(|| {
                let mut tree = table.tree.clone();
                tree.memtables.insert(0, Arc::new(Memtable::new(tree.epoch)));
                tree
            });
            tree.insert_unsequenced(&self.frame.payload()[self.deltas[index].record.clone()]);
        }
        overlay.trees.get(&table.id).unwrap_or(&table.tree)
    }

    /// The records so far, for a caller who logs nothing.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.deltas.iter().map(|delta| &self.frame.payload()[delta.record.clone()])
    }

    /// `None` if the log takes no records just now. `on_logged` is called before any row is folded.
    #[inline]
    pub fn log(
        &mut self,
        durability: Durability,
        on_logged: impl FnOnce(),
    ) -> Result<Option<Ticket>> {
        let engine = self.engine;
        engine.check_directory(self.time.trusted)?;
        payload::finish(self.frame, self.time.trusted);
        let mut growth = 0;
        let readers = engine.readers.of(&engine.log);
        let mut unfolded = None;
        let fold = |unfolded: Option<(&Tree, RowId)>| {
            unfolded.map_or(0, |(tree, row)| tree.fold(row, &readers))
        };
        // A batch folds as it goes, or one row could get a long chain. The last fold, which is the
        // only one of most commits, waits until the log is free again.
        let apply = |sequence, payload: &[u8]| {
            on_logged();
            for delta in &self.deltas {
                growth += fold(unfolded.take());
                let (bytes, foldable) = delta.insert(&delta.table.tree, payload, sequence);
                growth += bytes as isize;
                unfolded = foldable.map(|row| (&delta.table.tree, row));
            }
        };
        let ticket = engine.append(self.frame, durability == Durability::Synced, apply)?;
        growth += fold(unfolded);
        engine.note_growth(growth, self.deltas.len());
        Ok(ticket)
    }
}

impl Staged<'_> {
    /// Gives the growth of the tree's first memtable, and the row if it may need folding.
    #[inline]
    fn insert(&self, tree: &Tree, payload: &[u8], sequence: u64) -> (usize, Option<RowId>) {
        let Some(record) = Record::new(&payload[self.record.clone()]) else { return (0, None) };
        let key = HashedKey { bytes: record.key(), hash: self.key_hash };
        let inserted = tree.memtables[0].insert(key, sequence, &record);
        (inserted.bytes, inserted.foldable)
    }
}
