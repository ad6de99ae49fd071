//! One column's distinct values, collected while a file is written.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use widerow_bytes::codec::put_bytes;
use widerow_bytes::equal;

pub(super) struct Dictionary {
    values: Vec<u8>,
    /// Where each value starts, and then where the last one ends.
    offsets: Vec<u32>,
    codes: HashTable<u16>,
    /// How many lookups have found their value.
    hits: usize,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { values: Vec::new(), offsets: vec![0], codes: HashTable::new(), hits: 0 }
    }
}

fn hash(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}

fn value_of<'a>(values: &'a [u8], offsets: &[u32], code: u16) -> &'a [u8] {
    &values[offsets[usize::from(code)] as usize..offsets[usize::from(code) + 1] as usize]
}

impl Dictionary {
    #[inline]
    pub fn find(&mut self, value: &[u8]) -> Option<u16> {
        let is_match = |code: &u16| equal(value_of(&self.values, &self.offsets, *code), value);
        self.codes.find(hash(value), is_match).copied().inspect(|_| self.hits += 1)
    }

    /// Adds a new value. `None` if the codes have run out.
    pub fn insert(&mut self, value: &[u8]) -> Option<u16> {
        let code = u16::try_from(self.codes.len()).ok()?;
        self.values.extend_from_slice(value);
        self.offsets.push(self.values.len() as u32);
        let rehash = |code: &u16| hash(value_of(&self.values, &self.offsets, *code));
        self.codes.insert_unique(hash(value), code, rehash);
        Some(code)
    }

    /// How many half-bytes the codes so far need.
    #[inline]
    pub fn code_nibbles(&self) -> u8 {
        (usize::BITS - self.codes.len().saturating_sub(1).leading_zeros()).div_ceil(4) as u8
    }

    pub fn size_bytes(&self) -> usize {
        self.values.len() + size_of_val(&*self.offsets)
    }

    /// The size that it would reach with all the column's values. By the birthday problem, `n` draws
    /// from `d` values repeat about `n² / 2d` times.
    pub fn expected_size_bytes(&self) -> usize {
        let growth = self.codes.len() as f64 / (2 * self.hits) as f64;
        (self.size_bytes() as f64 * growth.max(1.0)) as usize
    }

    pub fn values(&self) -> Vec<&[u8]> {
        self.offsets.windows(2).map(|at| &self.values[at[0] as usize..at[1] as usize]).collect()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(out, &Vec::from_iter(self.offsets.iter().flat_map(|at| at.to_le_bytes())));
        put_bytes(out, &self.values);
    }
}
