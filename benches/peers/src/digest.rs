//! The checksum that every engine's reads are fed to.

/// A Fletcher sum over 8-byte words. It makes each engine touch every byte that it returns, at the
/// same small cost, and is compared with the expected one after the clock has stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    items: u64,
    sum: u64,
    sum_of_sums: u64,
}

impl Digest {
    /// Takes in one key or value.
    #[inline]
    pub fn add(&mut self, bytes: &[u8]) {
        let Self { items, mut sum, mut sum_of_sums } = *self;
        let (words, rest) = bytes.as_chunks();
        for word in words {
            sum = sum.wrapping_add(u64::from_le_bytes(*word));
            sum_of_sums = sum_of_sums.wrapping_add(sum);
        }
        let tail = rest.iter().fold(bytes.len() as u64, |tail, &byte| tail << 8 | u64::from(byte));
        sum = sum.wrapping_add(tail);
        *self = Self { items: items + 1, sum, sum_of_sums: sum_of_sums.wrapping_add(sum) };
    }

    /// As [`Digest::add`], with no loop over the last bytes. Real fields are mostly short, and that
    /// loop would cost more than an engine takes to find them.
    #[inline(always)]
    pub fn add_field(&mut self, bytes: &[u8]) {
        let Self { items, mut sum, mut sum_of_sums } = *self;
        let length = bytes.len();
        // The loads of the tail may overlap each other, or the words before them.
        let tail = if length < 4 {
            let byte = |n: usize| bytes.get(n).map_or(0, |&byte| u64::from(byte));
            byte(0) | byte(length / 2) << 8 | byte(length.wrapping_sub(1)) << 16
        } else if let Some(last) = bytes.last_chunk() {
            for word in bytes[..length - 1].as_chunks().0 {
                sum = sum.wrapping_add(u64::from_le_bytes(*word));
                sum_of_sums = sum_of_sums.wrapping_add(sum);
            }
            u64::from_le_bytes(*last)
        } else {
            let half =
                |half: Option<&[u8; 4]>| half.map_or(0, |h| u64::from(u32::from_le_bytes(*h)));
            half(bytes.first_chunk()) | half(bytes.last_chunk()) << 32
        };
        sum = sum.wrapping_add(tail).wrapping_add((length as u64) << 24);
        *self = Self { items: items + 1, sum, sum_of_sums: sum_of_sums.wrapping_add(sum) };
    }

    /// The part that does not depend on the order of the words.
    pub fn unordered(self) -> Self {
        Self { sum_of_sums: 0, ..self }
    }
}
