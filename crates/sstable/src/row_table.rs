//! A partition's filter and hash index in one: a cache line says whether a row is there, and where.
//!
//! ```text
//! row table = bucket*
//! bucket    = entry:u32 * 16, filled from the first; 0 is empty
//! entry     = fingerprint:12 bits | block:7 bits | offset:13 bits
//! ```
//!
//! The top half of a key's hash picks a bucket, and its low 12 bits, or 1 if those are zero, are
//! the fingerprint. An entry whose bucket is full goes to the next, or from the last to the first.
//! About one absent key in 250 is a false positive.

use std::sync::Arc;

use widerow_bytes::prefetch;

const ENTRIES: usize = 16;
/// Leaves most buckets with room, so that a search for an absent key ends at the first.
const ROWS_PER_BUCKET: usize = 13;

/// Where a row's first record lies in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowPosition {
    pub block: usize,
    pub offset: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([u32; ENTRIES]);

#[derive(Clone)]
pub(crate) struct RowTable(Arc<[Bucket]>);

#[inline]
fn fingerprint(hash: u64) -> u32 {
    (hash as u32 & 0xfff).max(1)
}

/// The first bucket to try for this hash.
#[inline]
fn home(buckets: &[Bucket], hash: u64) -> usize {
    (((hash >> 32) * buckets.len() as u64) >> 32) as usize
}

impl RowTable {
    /// Builds a table from each row's hash and position.
    pub fn new(rows: &[(u64, RowPosition)]) -> Self {
        let mut buckets = vec![Bucket::default(); rows.len() / ROWS_PER_BUCKET + 1];
        let mut filled = vec![0; buckets.len()];
        for &(hash, RowPosition { block, offset }) in rows {
            let mut bucket = home(&buckets, hash);
            while filled[bucket] == ENTRIES {
                bucket = (bucket + 1) % filled.len();
            }
            buckets[bucket].0[filled[bucket]] =
                fingerprint(hash) << 20 | (block << 13 | offset) as u32;
            filled[bucket] += 1;
        }
        Self(buckets.into())
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.0[home(&self.0, hash)], 2 * size_of::<Bucket>());
    }

    /// A position that may hold the row with this hash, after skipping the first `skip` candidates.
    #[inline(always)]
    pub fn candidate(&self, hash: u64, mut skip: usize) -> Option<RowPosition> {
        let (before, from_home) = self.0.split_at(home(&self.0, hash));
        for Bucket(entries) in from_home.iter().chain(before) {
            let is_match = |(index, entry): (usize, &u32)| {
                u32::from(entry >> 20 == fingerprint(hash)) << index
            };
            let mut matches =
                entries.iter().enumerate().map(is_match).fold(0, |all, one| all | one);
            while matches != 0 {
                if skip == 0 {
                    let entry = entries[matches.trailing_zeros() as usize] as usize;
                    return Some(RowPosition { block: entry >> 13 & 0x7f, offset: entry & 0x1fff });
                }
                (matches, skip) = (matches & (matches - 1), skip - 1);
            }
            if entries[ENTRIES - 1] == 0 {
                break;
            }
        }
        None
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|bucket| {
            out.extend_from_slice(bucket.0.map(u32::to_le_bytes).as_flattened())
        });
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (buckets @ [_, ..], []) = bytes.as_chunks::<{ 4 * ENTRIES }>() else { return None };
        let bucket = |bytes: &[u8; 4 * ENTRIES]| {
            Bucket(std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index])))
        };
        Some(Self(buckets.iter().map(bucket).collect()))
    }
}

#[cfg(test)]
mod tests {
    use widerow_model::HashedKey;

    use super::*;

    fn row(number: usize) -> (u64, RowPosition) {
        let hash = HashedKey::new(format!("user#{number}").as_bytes()).hash;
        (hash, RowPosition { block: number / 32 % 128, offset: number % 32 * 256 })
    }

    #[test]
    fn finds_every_row_and_few_others() {
        let table = RowTable::new(&Vec::from_iter((0..4096).map(row)));
        for (hash, position) in (0..4096).map(row) {
            assert!(
                (0..).map_while(|skip| table.candidate(hash, skip)).any(|found| found == position)
            );
        }
        let false_matches =
            (4096..104_096).filter(|&number| table.candidate(row(number).0, 0).is_some());
        assert!(false_matches.count() < 500);
    }

    /// Stored tables depend on the hash and on how it is split.
    #[test]
    fn the_format_is_pinned() {
        let hash = HashedKey::new(b"").hash;
        assert_eq!(hash, 0x2d06_8005_38d3_94c2);
        let mut bytes = Vec::new();
        RowTable::new(&[(hash, RowPosition { block: 1, offset: 2 })]).encode(&mut bytes);
        assert_eq!((bytes.len(), &bytes[..5]), (64, &[0x02, 0x20, 0x20, 0x4c, 0][..]));
    }
}
