//! The hash index from keys to rows, for one writer at a time and readers that take no lock.
//!
//! It is a table with linear probing that is at most half full. Growing makes a new table and keeps
//! the old one for the readers that are in it. They miss only rows that were not visible when they
//! began.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crossbeam::utils::CachePadded;

const FIRST_SLOTS: usize = 16;

/// A row's number in its memtable. Rows are numbered as they first appear.
#[derive(Clone, Copy, Debug)]
pub struct RowId(pub(crate) u32);

/// A slot is 0 if empty. Otherwise it holds a hash whose low bits, which chose the slot, are
/// replaced by the row's number plus one.
type Table = Box<[AtomicU32]>;

#[derive(Default)]
pub(crate) struct Index {
    /// How many tables have been made. The last is in use.
    table_count: AtomicUsize,
    /// Each is twice the size of the one before.
    tables: [OnceLock<Table>; 28],
    /// The number of rows. Each new row writes it, so it has a cache line of its own.
    rows: CachePadded<AtomicU32>,
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table_count.load(Acquire) == 0
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.rows.load(Acquire)
    }

    #[inline]
    fn table(&self) -> Option<&Table> {
        self.tables.get(self.table_count.load(Acquire).wrapping_sub(1))?.get()
    }

    /// The first `Some` that `test` returns for a row that may have this hash.
    #[inline]
    pub fn find<T>(&self, hash: u32, mut test: impl FnMut(RowId) -> Option<T>) -> Option<T> {
        let table = self.table()?;
        let (mask, mut position) = (table.len() as u32 - 1, hash);
        loop {
            let slot = table[(position & mask) as usize].load(Acquire);
            if slot == 0 {
                return None;
            } else if (slot ^ hash) & !mask == 0
                && let found @ Some(_) = test(RowId((slot & mask) - 1))
            {
                return found;
            }
            position = position.wrapping_add(1);
        }
    }

    /// Adds the newest row. `hashes` holds every row's hash, by row number.
    #[inline]
    pub fn add_last(&self, hashes: &[u32]) {
        match self.table().filter(|table| 2 * hashes.len() <= table.len()) {
            Some(table) => add(table, hashes, hashes.len() - 1),
            None => self.grow(hashes),
        }
        self.rows.store(hashes.len() as u32, Release);
    }

    #[cold]
    fn grow(&self, hashes: &[u32]) {
        let table_count = self.table_count.load(Relaxed);
        let table = Table::from_iter((0..FIRST_SLOTS << table_count).map(|_| AtomicU32::new(0)));
        (0..hashes.len()).for_each(|row| add(&table, hashes, row));
        self.tables[table_count].get_or_init(|| table);
        self.table_count.store(table_count + 1, Release);
    }
}

#[inline]
fn add(table: &Table, hashes: &[u32], row: usize) {
    let (mask, mut position) = (table.len() as u32 - 1, hashes[row]);
    while table[(position & mask) as usize].load(Relaxed) != 0 {
        position = position.wrapping_add(1);
    }
    table[(position & mask) as usize].store(hashes[row] & !mask | (row as u32 + 1), Release);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_finds_every_row_added_before_it_began_while_the_table_grows() {
        // Pairs of rows share a hash, and some probes pass the table's end.
        let hash = |row: u32| !(row / 2).wrapping_mul(0x9e37_79b1);
        let rows = if cfg!(miri) { 100 } else { 100_000 };
        let (index, added) = (Index::default(), AtomicU32::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let hashes = Vec::from_iter((0..rows).map(hash));
                for count in 1..=hashes.len() {
                    index.add_last(&hashes[..count]);
                    added.store(count as u32, Release);
                }
            });
            for row in 0..rows {
                while added.load(Acquire) <= row {
                    std::thread::yield_now();
                }
                assert!(index.find(hash(row), |found| (found.0 == row).then_some(())).is_some());
            }
        });
    }
}
