//! Sorted keys, laid out to be searched with few cache misses.
//!
//! ```text
//! separators = prefix:bytes  count:varint  suffix:bytes * count
//! ```

use widerow_bytes::codec::{Decoder, put_bytes, put_varint};
use widerow_bytes::{abbreviate, compare, equal, shared_prefix};
use widerow_model::KeyRange;

/// Sorted byte strings. A search compares one word of each, taken from behind their shared prefix.
#[derive(Debug, Default)]
pub struct Separators {
    /// The first eight bytes of each suffix, as a number.
    heads: Box<[u64]>,
    /// The shared prefix, then each suffix.
    bytes: Box<[u8]>,
    prefix_len: usize,
    /// Where each suffix ends in `bytes`.
    ends: Box<[u32]>,
}

impl Separators {
    /// Builds the list from keys in ascending order.
    pub fn new(keys: &[impl AsRef<[u8]>]) -> Self {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Self::default() };
        let prefix = &first.as_ref()[..shared_prefix(first.as_ref(), last.as_ref())];
        let suffixes = keys.iter().map(|key| key.as_ref().get(prefix.len()..).unwrap_or_default());
        Self::from_parts(prefix, &Vec::from_iter(suffixes))
    }

    fn from_parts(prefix: &[u8], suffixes: &[&[u8]]) -> Self {
        let mut bytes = prefix.to_vec();
        let ends = suffixes.iter().map(|suffix| {
            bytes.extend_from_slice(suffix);
            bytes.len() as u32
        });
        let ends = ends.collect();
        let heads = suffixes.iter().map(|suffix| abbreviate(suffix)).collect();
        Self { heads, bytes: bytes.into(), prefix_len: prefix.len(), ends }
    }

    pub(crate) fn len(&self) -> usize {
        self.heads.len()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len() + 12 * self.len()
    }

    fn suffix(&self, index: usize) -> &[u8] {
        let start =
            index.checked_sub(1).map_or(self.prefix_len, |before| self.ends[before] as usize);
        &self.bytes[start..self.ends[index] as usize]
    }

    pub(crate) fn key(&self, index: usize) -> Vec<u8> {
        [&self.bytes[..self.prefix_len], self.suffix(index)].concat()
    }

    /// The keys from one separator to the next, or from the last to `end`.
    pub(crate) fn range(&self, index: usize, end: Option<Vec<u8>>) -> KeyRange {
        let next = (index + 1 < self.len()).then(|| self.key(index + 1));
        KeyRange { start: self.key(index), end: next.or(end) }
    }

    /// The index of the last separator that is not above `key`.
    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let prefix = &self.bytes[..self.prefix_len];
        let Some((_, suffix)) =
            key.split_at_checked(prefix.len()).filter(|(start, _)| equal(start, prefix))
        else {
            return self.len().checked_sub(1).filter(|_| compare(key, prefix).is_gt());
        };
        let head = abbreviate(suffix);
        let mut high = self.heads.partition_point(|&other| other <= head);
        if self.heads[high.checked_sub(1)?] == head {
            let mut low = self.heads[..high].partition_point(|&other| other < head);
            while low < high {
                let middle = (low + high) / 2;
                if compare(self.suffix(middle), suffix).is_le() {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
        }
        high.checked_sub(1)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.bytes[..self.prefix_len]);
        put_varint(out, self.len() as u64);
        (0..self.len()).for_each(|index| put_bytes(out, self.suffix(index)));
    }

    pub(crate) fn decode(decoder: &mut Decoder<'_>) -> Option<Self> {
        let prefix = decoder.bytes()?;
        let suffixes = decoder.list(Decoder::bytes)?;
        suffixes.is_sorted().then(|| Self::from_parts(prefix, &suffixes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let shared = vec![1; rng.usize(..12)];
            let mut key = |keep: usize| {
                let tail: Vec<u8> = (0..rng.usize(..14)).map(|_| rng.u8(..12) / 5).collect();
                [&shared[..keep.min(shared.len())], &tail].concat()
            };
            let mut keys: Vec<_> = (0..20).map(|_| key(usize::MAX)).collect();
            keys.sort();
            let separators = Separators::new(&keys);
            for probe in (0..20).map(key).chain(keys.clone()) {
                assert_eq!(separators.find(&probe), keys.iter().rposition(|key| *key <= probe));
            }
        }
    }
}
