//! Values cut from a pool of random bytes, so that making one copies nothing.

use crate::draw;

/// Far larger than any engine's block or dictionary, so that none gains from repeats.
const STARTS_BYTES: usize = 4 << 20;
const ALIGN_BYTES: usize = 32;

pub(crate) struct Pool {
    /// The second is the first with each pair of 8-byte words swapped.
    twins: [Vec<u8>; 2],
    row_bytes: usize,
}

impl Pool {
    pub fn new(row_bytes: usize) -> Self {
        let mut bytes = vec![0; (STARTS_BYTES + row_bytes).next_multiple_of(ALIGN_BYTES)];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes.chunks_mut(32).for_each(|chunk| chunk.copy_within(..16, 16));
        let mut twin = bytes.clone();
        twin.chunks_mut(16).for_each(|pair| pair.rotate_left(8));
        Self { twins: [bytes, twin], row_bytes }
    }

    /// All the values of one row, end to end.
    #[inline]
    pub fn row(&self, rank: u64, generation: u8) -> &[u8] {
        let stream = 0x100 + u64::from(generation / 2);
        let start = draw(stream, rank, (STARTS_BYTES / ALIGN_BYTES) as u64) as usize * ALIGN_BYTES;
        &self.twins[usize::from(generation % 2)][start..][..self.row_bytes]
    }
}
