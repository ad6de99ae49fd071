//! Comparing short byte strings, such as keys and qualifiers, without calling `memcmp`.

/// The first eight bytes, padded with zeros, as a big-endian number. If two strings' numbers
/// differ, the strings are in the same order. If not, the strings must be compared in full.
#[inline(always)]
pub fn abbreviate(bytes: &[u8]) -> u64 {
    // Overlapping loads, because a copy of a variable length would be a function call.
    let len = bytes.len();
    if let Some(word) = bytes.first_chunk() {
        u64::from_be_bytes(*word)
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_be_bytes(*head)) << 32
            | u64::from(u32::from_be_bytes(*tail)) << (64 - 8 * len)
    } else if len > 0 {
        let at = |index: usize| u64::from(bytes[index]) << (56 - 8 * index);
        at(0) | at(len / 2) | at(len - 1)
    } else {
        0
    }
}

/// Orders two byte strings. For short keys and names this is faster than calling `memcmp`, which
/// can also be very slow on the dangling pointer of an empty string.
#[inline(always)]
pub fn compare(mut a: &[u8], mut b: &[u8]) -> std::cmp::Ordering {
    while let (Some((word, rest)), Some((other, other_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if word != other {
            return u64::from_be_bytes(*word).cmp(&u64::from_be_bytes(*other));
        }
        (a, b) = (rest, other_rest);
    }
    abbreviate(a).cmp(&abbreviate(b)).then(a.len().cmp(&b.len()))
}

/// A byte string stored with its abbreviation, to be compared with many others.
#[derive(Clone, Debug)]
pub struct AbbreviatedKey {
    /// See [`abbreviate`].
    pub abbreviation: u64,
    bytes: Box<[u8]>,
}

impl AbbreviatedKey {
    /// Copies `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        Self { abbreviation: abbreviate(bytes), bytes: bytes.into() }
    }

    /// How `other`, whose abbreviation is given, compares with this key.
    #[inline(always)]
    pub fn order_of(&self, abbreviation: u64, other: &[u8]) -> std::cmp::Ordering {
        match abbreviation.cmp(&self.abbreviation) {
            order if order.is_ne() => order,
            _ if self.bytes.len() <= 8 => other.len().cmp(&self.bytes.len()),
            _ => compare(other, &self.bytes),
        }
    }
}

/// Whether two byte strings are equal, without a function call when they are short.
#[inline]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && compare(a, b).is_eq()
}

/// Where `part`, a slice of `whole`, lies in it.
#[inline]
pub fn range_within(part: &[u8], whole: &[u8]) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr());
    start..start.wrapping_add(part.len())
}

/// How many leading bytes `a` and `b` have in common.
pub fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortcuts_agree_with_the_order_of_slices() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes = || -> Vec<u8> { (0..rng.usize(..12)).map(|_| rng.u8(..9) / 8).collect() };
        for _ in 0..if cfg!(miri) { 200 } else { 100_000 } {
            let (a, b) = (bytes(), bytes());
            assert_eq!(compare(&a, &b), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(
                AbbreviatedKey::new(&b).order_of(abbreviate(&a), &a),
                a.cmp(&b),
                "{a:?} {b:?}"
            );
            assert_eq!(equal(&a, &b), a == b, "{a:?} {b:?}");
        }
    }
}
