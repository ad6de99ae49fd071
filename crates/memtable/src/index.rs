//! From a key's hash to its row, for one writer at a time and readers that take no lock.
//!
//! It is a table with linear probing that is at most half full. Growing makes a new table and leaves
//! the old one to the readers that are in it. They miss only rows that were not visible when they
//! began.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crossbeam::utils::CachePadded;

use crate::RowId;

const FIRST_SLOTS: usize = 16;

/// A slot is 0, or a hash whose low bits, which chose its place, hold the row's number plus one.
type Table = Box<[AtomicU32]>;

#[derive(Default)]
pub(crate) struct Index {
    /// How many tables have been made. The last is in use.
    made: AtomicUsize,
    /// Each is twice the size of the one before.
    tables: [OnceLock<Table>; 28],
    /// Apart from what lookups read, since each new row writes it.
    rows: CachePadded<AtomicU32>,
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.made.load(Acquire) == 0
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.rows.load(Acquire)
    }

    #[inline]
    fn table(&self) -> Option<&Table> {
        self.tables.get(self.made.load(Acquire).wrapping_sub(1))?.get()
    }

    /// The first answer that `test` gives for a row that may have this hash.
    #[inline]
    pub fn find<T>(&self, hash: u32, mut test: impl FnMut(RowId) -> Option<T>) -> Option<T> {
        let table = self.table()?;
        let (mask, mut place) = (table.len() as u32 - 1, hash);
        loop {
            let slot = table[(place & mask) as usize].load(Acquire);
            if slot == 0 {
                return None;
            } else if (slot ^ hash) & !mask == 0
                && let found @ Some(_) = test(RowId((slot & mask) - 1))
            {
                return found;
            }
            place = place.wrapping_add(1);
        }
    }

    /// Adds the last of the rows that have these hashes.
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
        let made = self.made.load(Relaxed);
        let table = Table::from_iter((0..FIRST_SLOTS << made).map(|_| AtomicU32::new(0)));
        (0..hashes.len()).for_each(|row| add(&table, hashes, row));
        self.tables[made].get_or_init(|| table);
        self.made.store(made + 1, Release);
    }
}

#[inline]
fn add(table: &Table, hashes: &[u32], row: usize) {
    let (mask, mut place) = (table.len() as u32 - 1, hashes[row]);
    while table[(place & mask) as usize].load(Relaxed) != 0 {
        place = place.wrapping_add(1);
    }
    table[(place & mask) as usize].store(hashes[row] & !mask | (row as u32 + 1), Release);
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
