//! A transaction's own writes, for its reads to see.
//!
//! They go into private memtables on top of the snapshot's trees, but only once a read needs them.
//! Most transactions never read a row that they have written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use smallvec::SmallVec;
use widerow_memtable::Memtable;
use widerow_model::HashedKey;

use crate::engine::{TableId, TableState};

#[derive(Default)]
pub(super) struct Overlay {
    /// The rows written, by table and key hash.
    rows: HashSet<(TableId, u64)>,
    /// The records that are in no memtable yet, and their bytes.
    not_inserted: SmallVec<[(TableId, Range<usize>); 2]>,
    bytes: Vec<u8>,
    /// The tables that have private memtables.
    tables: BTreeMap<TableId, TableState>,
}

impl Overlay {
    pub fn add<'a>(
        &mut self,
        table: TableId,
        keys: &[HashedKey<'_>],
        records: impl Iterator<Item = &'a [u8]>,
    ) {
        self.rows.extend(keys.iter().map(|key| (table, key.hash)));
        for record in records {
            self.not_inserted.push((table, self.bytes.len()..self.bytes.len() + record.len()));
            self.bytes.reserve(record.len().max(256));
            self.bytes.extend_from_slice(record);
        }
    }

    pub fn has_row(&self, table: TableId, key: &HashedKey<'_>) -> bool {
        self.rows.contains(&(table, key.hash))
    }

    pub fn has_table(&self, table: TableId) -> bool {
        self.tables.contains_key(&table) || self.not_inserted.iter().any(|(id, _)| *id == table)
    }

    /// `base` with the writes so far. Later ones do not show in it.
    pub fn apply_to(&mut self, base: &TableState) -> Arc<TableState> {
        let push_memtable = |table: &mut TableState| {
            table.tree.memtables.insert(0, Memtable::new(table.tree.epoch).into());
        };
        let table = self.tables.entry(base.id).or_insert_with(|| base.clone());
        for (_, record) in self.not_inserted.iter().filter(|(id, _)| *id == base.id) {
            // The first memtable belongs to the snapshot or to a running scan, and must not change.
            if Arc::strong_count(&table.tree.memtables[0]) > 1 {
                push_memtable(table);
            }
            table.tree.insert_unsequenced(&self.bytes[record.clone()]);
        }
        self.not_inserted.retain(|(id, _)| *id != base.id);
        // Readers cache merged rows and gaps in the first memtable, and use sequence numbers to tell
        // when those are stale. Private deltas have none, so each read gets a disposable memtable.
        let mut view = table.clone();
        push_memtable(&mut view);
        view.into()
    }
}
