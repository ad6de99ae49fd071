//! A split-block Bloom filter of row keys: one cache line answers a lookup.
//!
//! The filter is an array of buckets, each eight little-endian 32-bit words. The top half of a
//! key's hash picks the bucket. Its bottom half, times `SALTS[i]`, picks a bit of word `i` with
//! the top five bits of the product.

/// About one false match in 200.
const BITS_PER_KEY: usize = 12;
const SALTS: [u32; 8] = [
    0x9e37_79b1,
    0x85eb_ca77,
    0xc2b2_ae3d,
    0x27d4_eb2f,
    0x1656_67b1,
    0xcc9e_2d51,
    0x1b87_3593,
    0x7feb_352d,
];

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Bucket([u32; 8]);

pub(crate) struct Filter(Box<[Bucket]>);

#[inline]
fn bits(hash: u64) -> [u32; 8] {
    SALTS.map(|salt| 1 << ((hash as u32).wrapping_mul(salt) >> 27))
}

impl Filter {
    pub fn new(hashes: &[u64]) -> Self {
        let mut filter =
            Self(vec![Bucket::default(); hashes.len() * BITS_PER_KEY / 256 + 1].into());
        for &hash in hashes {
            let Bucket(words) = &mut filter.0[filter.bucket(hash)];
            words.iter_mut().zip(bits(hash)).for_each(|(word, bit)| *word |= bit);
        }
        filter
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (((hash >> 32) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let Bucket(words) = &self.0[self.bucket(hash)];
        words.iter().zip(bits(hash)).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(|bucket| bucket.0).flat_map(u32::to_le_bytes));
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (buckets @ [_, ..], []) = bytes.as_chunks::<32>() else { return None };
        let bucket = |bytes: &[u8; 32]| {
            Bucket(std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word])))
        };
        Some(Self(buckets.iter().map(bucket).collect()))
    }
}

#[cfg(test)]
mod tests {
    use widerow_model::HashedKey;

    use super::*;

    fn hash(number: u32) -> u64 {
        HashedKey::new(format!("user#{number}").as_bytes()).hash
    }

    #[test]
    fn holds_every_key_and_few_others() {
        let filter = Filter::new(&Vec::from_iter((0..10_000).map(hash)));
        assert!((0..10_000).all(|number| filter.may_contain(hash(number))));
        let false_matches = (10_000..110_000).filter(|&number| filter.may_contain(hash(number)));
        assert!(false_matches.count() < 800);
    }

    /// Stored filters depend on the hash and on the choice of bits.
    #[test]
    fn the_format_is_pinned() {
        assert_eq!(HashedKey::new(b"").hash, 0x2d06_8005_38d3_94c2);
        assert_eq!(bits(1).map(u32::trailing_zeros), [19, 16, 24, 4, 2, 25, 3, 15]);
    }
}
