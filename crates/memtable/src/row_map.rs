//! A memtable's rows, by key and by number. Each has a lock of its own, and lookups take no other.

use std::ops::RangeInclusive;

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use widerow_bytes::{Arena, SharedBytes, equal, prefetch};
use widerow_model::{Bounds, HashedKey};
use widerow_row::Record;

use crate::chain::Chain;
use crate::index::{Index, RowId};
use crate::write_history::WriteHistory;

/// The memory for a row's hash slots and sorted key, with their containers' spare capacity.
const ROW_BYTES: usize = 88;
const CHUNK_ROWS: usize = 32;
/// A row that a caller holds keeps its whole arena alive.
const MAX_ARENA_BYTES: usize = 64 << 10;
/// A larger record could leave too much of an arena unused.
const MAX_ARENA_RECORD_BYTES: usize = MAX_ARENA_BYTES / 8;

/// What an insert did.
pub struct Inserted {
    /// How much the memtable grew.
    pub bytes: usize,
    /// The row, if a fold may find work in it.
    pub foldable: Option<RowId>,
}

#[derive(Default)]
pub(crate) struct RowMap {
    pub index: CachePadded<Index>,
    chains: boxcar::Vec<Box<Chunk>>,
    /// Locked before a chain, never after.
    state: CachePadded<Mutex<InsertState>>,
}

/// Chains of one cache line each. Those beyond the last row are empty.
#[derive(Default)]
#[repr(align(64))]
struct Chunk([RwLock<Chain>; CHUNK_ROWS]);

/// The state that inserts maintain under one lock.
#[derive(Default)]
struct InsertState {
    /// Half of each row's hash, so that growing the index touches no row.
    hashes: Vec<u32>,
    history: WriteHistory,
    arena: Option<Arena>,
}

impl RowMap {
    pub fn len(&self) -> u32 {
        self.index.len()
    }

    #[inline]
    pub fn chain(&self, row: RowId) -> &RwLock<Chain> {
        &self.chains[row.0 as usize / CHUNK_ROWS].0[row.0 as usize % CHUNK_ROWS]
    }

    #[inline]
    pub fn prefetch(&self, row: RowId) {
        prefetch(self.chain(row), 1);
    }

    #[inline]
    pub fn read(&self, key: HashedKey<'_>) -> Option<RwLockReadGuard<'_, Chain>> {
        self.find(key, |row| self.chain(row).read()).map(|(_, chain)| chain)
    }

    /// The row with this key, and its chain as locked by `lock`.
    #[inline]
    pub fn find<G: std::ops::Deref<Target = Chain>>(
        &self,
        key: HashedKey<'_>,
        lock: impl Fn(RowId) -> G,
    ) -> Option<(RowId, G)> {
        self.index.find(key.hash as u32, |row| {
            Some((row, lock(row))).filter(|(_, chain)| equal(chain.key(), key.bytes))
        })
    }

    /// The last commit that wrote a cell.
    pub fn last_written(&self) -> u64 {
        self.state.lock().history.last_sequence()
    }

    /// See [`WriteHistory::keep_after`].
    pub fn keep_history_after(&self, sequence: u64) -> bool {
        self.state.lock().history.keep_after(sequence)
    }

    /// Visits the keys of the rows that gained cells in these commits, which the history must
    /// cover.
    pub fn written_within(&self, sequences: RangeInclusive<u64>, mut visit: impl FnMut(&[u8])) {
        let history = &self.state.lock().history;
        history.within(sequences).for_each(|row| visit(self.chain(row).read().key()));
    }

    #[inline]
    pub fn insert(
        &self,
        key: HashedKey<'_>,
        sequence: u64,
        record: &Record<&[u8]>,
        bounds: &Bounds,
    ) -> Inserted {
        let (state, newest) = (&mut *self.state.lock(), bounds.times.newest);
        let (row, mut bytes, is_foldable) = match self.find(key, |row| self.chain(row).write()) {
            Some((row, mut chain)) => {
                (row, chain.push(sequence, record.to_shared(), newest), chain.is_foldable())
            }
            None => {
                let (row, mut bytes) =
                    (RowId(state.hashes.len() as u32), ROW_BYTES + key.bytes.len());
                if state.hashes.len().is_multiple_of(CHUNK_ROWS) {
                    self.chains.push(Box::default());
                    bytes += size_of::<Chunk>();
                }
                let first =
                    state.copy_to_arena(record, &mut bytes).unwrap_or_else(|| record.to_shared());
                let mut chain = self.chain(row).write();
                bytes += chain.push(sequence, first, newest);
                state.hashes.push(key.hash as u32);
                self.index.add_last(&state.hashes);
                (row, bytes, chain.is_foldable())
            }
        };
        if bounds.depth > 0 {
            bytes += state.history.push(sequence, row);
        }
        Inserted { bytes, foldable: is_foldable.then_some(row) }
    }
}

impl InsertState {
    /// Copies a row's first record, which is often its only one, into an arena shared with other
    /// rows, unless it is large. Adds any memory that it allocates to `bytes`.
    #[inline]
    fn copy_to_arena(&mut self, record: &Record<&[u8]>, bytes: &mut usize) -> Option<Record> {
        let len = record.bytes().len();
        self.arena.as_mut().and_then(|arena| record.copy_to(arena)).or_else(|| {
            // Arenas grow with the memtable, so that a small one stays small.
            let records = self.hashes.len() / 2;
            (records > 1 && len <= MAX_ARENA_RECORD_BYTES).then_some(())?;
            let size = MAX_ARENA_BYTES.min(len.saturating_mul(records));
            *bytes += size + SharedBytes::OVERHEAD_BYTES;
            record.copy_to(self.arena.insert(Arena::new(size)))
        })
    }
}
