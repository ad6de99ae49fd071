//! The rows of a memtable, by hash.

use std::ops::RangeInclusive;

use hashbrown::HashTable;
use widerow_model::HashedKey;
use widerow_model::codec::equal;
use widerow_model::delta::{Bounds, Record};

use crate::Inserted;
use crate::chain::{Chain, LINK_BYTES};

/// A row's hash slot and place in key order, with the slack of their containers.
const ROW_BYTES: usize = 64;

/// A row's place in its memtable. Rows are numbered as they first appear.
#[derive(Clone, Copy, Debug)]
pub struct RowId(pub(crate) u32);

#[derive(Default)]
pub(crate) struct Rows {
    /// Half of each key's hash is kept, so that growing the table touches no row.
    index: HashTable<(u32, RowId)>,
    chains: Vec<Chain>,
    /// The sequence number and the row of each insert that had a cell.
    journal: Vec<(u64, RowId)>,
}

/// The table wants entropy in the top bits and the bottom ones.
fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}

impl Rows {
    pub fn len(&self) -> u32 {
        self.chains.len() as u32
    }

    #[inline]
    pub fn chain(&self, row: RowId) -> &Chain {
        &self.chains[row.0 as usize]
    }

    pub fn chain_mut(&mut self, row: RowId) -> &mut Chain {
        &mut self.chains[row.0 as usize]
    }

    #[inline]
    pub fn find(&self, key: HashedKey<'_>) -> Option<RowId> {
        let half = key.hash as u32;
        let is_match = |&(other, row): &_| other == half && equal(self.chain(row).key(), key.bytes);
        self.index.find(spread(half), is_match).map(|&(_, row)| row)
    }

    /// The last commit that brought a cell.
    pub fn last_written(&self) -> u64 {
        self.journal.last().map_or(0, |(sequence, _)| *sequence)
    }

    /// The keys of the rows that gained cells in these commits.
    pub fn written_within(&self, sequences: RangeInclusive<u64>) -> impl Iterator<Item = &[u8]> {
        let first = *sequences.start();
        let latest =
            self.journal.iter().rev().skip_while(move |(sequence, _)| sequence > sequences.end());
        latest
            .take_while(move |(sequence, _)| *sequence >= first)
            .map(|(_, row)| self.chain(*row).key())
    }

    pub fn insert(
        &mut self,
        key: HashedKey<'_>,
        sequence: u64,
        record: Record,
        bounds: &Bounds,
    ) -> Inserted {
        let mut bytes = record.bytes().len() + LINK_BYTES;
        let row = self.find(key).unwrap_or_else(|| {
            let (half, row) = (key.hash as u32, RowId(self.len()));
            self.index.insert_unique(spread(half), (half, row), |&(half, _)| spread(half));
            self.chains.push(Chain::default());
            bytes += ROW_BYTES + key.bytes.len();
            row
        });
        if bounds.depth > 0 {
            self.journal.push((sequence, row));
            bytes += size_of::<(u64, RowId)>();
        }
        let chain = self.chain_mut(row);
        chain.push(sequence, record, bounds.times.newest);
        Inserted { bytes, foldable: chain.is_foldable().then_some(row) }
    }
}
