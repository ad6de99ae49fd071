//! A commit's deltas, buffered in a log record until they are logged and inserted in the memtables.

use std::cell::Cell;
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

use crate::engine::pipeline::log_record;
use crate::engine::{ClockReading, CommitPipeline, State, TableId, TableState};
use crate::read::Reader;
use crate::{Durability, Result, Snapshot, Timestamp};

/// The encoding adds to a commit's own bytes. Only a contrived one comes near this.
const MAX_PAYLOAD_BYTES: usize = 2 * MAX_COMMIT_BYTES;
/// A thread keeps a frame for its next commit unless it has grown beyond this.
const MAX_KEPT_FRAME_BYTES: usize = 4 << 20;

/// Calls `work` with this thread's frame, whose memory is reused from commit to commit.
#[inline]
pub(super) fn with_frame<T>(work: impl FnOnce(&mut Frame) -> T) -> T {
    thread_local!(static FRAME: Cell<Option<Frame>> = const { Cell::new(None) });
    let mut frame = FRAME.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = work(&mut frame);
    if frame.capacity() <= MAX_KEPT_FRAME_BYTES {
        let _ = FRAME.try_with(|kept| kept.set(Some(frame)));
    }
    result
}

pub(super) struct CommitBuffer<'a> {
    pipeline: &'a CommitPipeline,
    state: &'a State,
    frame: &'a mut Frame,
    deltas: SmallVec<[BufferedDelta<'a>; 2]>,
    /// The time at which the current mutation reads, and the apparent time that its cells get.
    time: ClockReading,
    write_time: Timestamp,
    /// The last commit that reads see.
    sequence: u64,
    /// The commit's bytes, with those of the values that appends have read.
    size_bytes: usize,
    own_writes: Option<Box<OwnWrites>>,
}

struct BufferedDelta<'a> {
    table: &'a TableState,
    key_hash: u64,
    /// Within the payload.
    record: Range<usize>,
}

/// Lets a commit read its own earlier deltas. Most commits never need to.
#[derive(Default)]
struct OwnWrites {
    /// Tables' trees, each topped by a private memtable.
    trees: HashMap<TableId, Tree>,
    /// The deltas not yet in those memtables, by table and key hash.
    not_inserted: HashMap<(TableId, u64), SmallVec<[usize; 1]>>,
    /// How many of the buffer's deltas have been added to `not_inserted`.
    seen: usize,
}

impl<'a> CommitBuffer<'a> {
    #[inline]
    pub fn new(
        pipeline: &'a CommitPipeline,
        state: &'a State,
        frame: &'a mut Frame,
        size_bytes: usize,
    ) -> Self {
        log_record::start(frame, state.clock_resets);
        Self {
            pipeline,
            state,
            frame,
            deltas: SmallVec::new(),
            time: ClockReading::default(),
            write_time: Timestamp::ZERO,
            sequence: u64::MAX,
            size_bytes,
            own_writes: None,
        }
    }

    /// Takes a new, unique time for the next mutation.
    #[inline]
    pub fn take_timestamp(&mut self) {
        self.time = self.pipeline.env.clock.read_unique();
        self.write_time = self.time.apparent();
    }

    /// Sets the time for reads, if no mutation has taken one yet.
    pub fn read_clock(&mut self) {
        if self.write_time == Timestamp::ZERO {
            self.time = self.pipeline.env.clock.read();
            self.write_time = self.time.apparent();
        }
    }

    /// Has the next mutation read as `snapshot` does, and take no new time.
    pub fn read_at(&mut self, snapshot: &Snapshot) {
        (self.time, self.sequence) = (snapshot.point.time, snapshot.point.sequence());
    }

    /// Overrides the time that the current mutation's cells get.
    pub fn set_write_time(&mut self, time: Timestamp) {
        self.write_time = time;
    }

    #[inline]
    pub fn time(&self) -> ClockReading {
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
    pub fn add_size(&mut self, bytes: usize) -> Result<()> {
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
        let length = log_record::add(self.frame, table.id, table.tree.epoch, key.bytes, builder);
        let end = self.frame.payload().len();
        self.deltas.push(BufferedDelta { table, key_hash: key.hash, record: end - length..end });
        check_limit("the commit's encoded size in bytes", end, MAX_PAYLOAD_BYTES)
    }

    /// A reader of one row that sees every logged commit, visible or not, and this one so far.
    #[inline]
    pub fn reader(&mut self, table: &'a TableState, key: HashedKey<'_>) -> Reader<'_> {
        let (pipeline, now, sequence) = (self.pipeline, self.time.apparent(), Some(self.sequence));
        if table.tree.rules.expires() {
            pipeline.env.clock.mark_used();
        }
        let tree = if self.deltas.is_empty() {
            &table.tree
        } else {
            self.tree_with_own_writes(table, key)
        };
        Reader { pipeline, tree, now, sequence }
    }

    /// As [`Self::reader`], with the cells that a leap of the clock hides.
    pub fn trusted_reader(&mut self, table: &'a TableState, key: HashedKey<'_>) -> Reader<'_> {
        Reader { now: self.time.trusted, ..self.reader(table, key) }
    }

    fn tree_with_own_writes(&mut self, table: &'a TableState, key: HashedKey<'_>) -> &Tree {
        let own_writes = self.own_writes.get_or_insert_default();
        for (index, delta) in self.deltas.iter().enumerate().skip(own_writes.seen) {
            own_writes
                .not_inserted
                .entry((delta.table.id, delta.key_hash))
                .or_default()
                .push(index);
        }
        own_writes.seen = self.deltas.len();
        for index in own_writes.not_inserted.remove(&(table.id, key.hash)).unwrap_or_default() {
            let tree = own_writes.trees.entry(table.id).or_insert_with(|| {
                let mut tree = table.tree.clone();
                tree.memtables.insert(0, Arc::new(Memtable::new(tree.epoch)));
                tree
            });
            tree.insert_unsequenced(&self.frame.payload()[self.deltas[index].record.clone()]);
        }
        own_writes.trees.get(&table.id).unwrap_or(&table.tree)
    }

    /// The records so far, for a caller who logs nothing.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.deltas.iter().map(|delta| &self.frame.payload()[delta.record.clone()])
    }

    /// Appends the record to the log, and inserts its deltas in the memtables. `None` if the log is
    /// not writable. `on_logged` is called before any row is folded.
    #[inline]
    pub fn log_and_insert(
        &mut self,
        durability: Durability,
        on_logged: impl FnOnce(),
    ) -> Result<Option<Ticket>> {
        let pipeline = self.pipeline;
        pipeline.check_directory_if_due(self.time.trusted)?;
        log_record::finish(self.frame, self.time.trusted);
        let mut growth = 0;
        let snapshots = pipeline.snapshots.with_log(&pipeline.log);
        let mut unfolded = None;
        let fold = |unfolded: Option<(&Tree, RowId)>| {
            unfolded.map_or(0, |(tree, row)| tree.fold(row, &snapshots))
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
        let ticket = pipeline.append(self.frame, durability == Durability::Synced, apply)?;
        growth += fold(unfolded);
        pipeline.record_growth(growth, self.deltas.len());
        Ok(ticket)
    }
}

impl BufferedDelta<'_> {
    /// Inserts the delta in the tree's first memtable. Returns the growth, and the row if it may need folding.
    #[inline]
    fn insert(&self, tree: &Tree, payload: &[u8], sequence: u64) -> (usize, Option<RowId>) {
        let Some(record) = Record::new(&payload[self.record.clone()]) else { return (0, None) };
        let key = HashedKey { bytes: record.key(), hash: self.key_hash };
        let inserted = tree.memtables[0].insert(key, sequence, &record);
        (inserted.bytes, inserted.foldable)
    }
}
