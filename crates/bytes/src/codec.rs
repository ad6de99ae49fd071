//! The primitives of every stored format: LEB128 varints, length-prefixed bytes and lists.

/// Appends `number` in groups of seven bits, lowest first.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// How many bytes [`put_varint`] appends.
pub fn varint_len(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// Appends `number` zigzagged, so that small negative numbers stay short.
#[inline]
pub fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_varint(out, ((number << 1) ^ (number >> 63)) as u64);
}

/// Appends the length of `bytes`, then `bytes`.
#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends a count, and then each item.
pub fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    let items = items.into_iter();
    put_varint(out, items.len() as u64);
    items.for_each(|item| put(out, item));
}

/// Reads what the `put_` functions wrote. Every method gives `None` for malformed input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder<'a> {
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*taken)
    }

    /// The next byte.
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(|[byte]| byte)
    }

    /// See [`put_varint`].
    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let first = self.byte()?;
        if first < 0x80 {
            return Some(first.into());
        }
        let (number, len) = long_varint(first, self.rest)?;
        self.take(len).map(|_| number)
    }

    /// A varint that must fit a narrower type.
    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.varint()?.try_into().ok()
    }

    /// See [`put_signed`].
    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        self.varint().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    /// See [`put_bytes`].
    #[inline(always)]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        match self.byte()? {
            len @ ..0x80 => self.take(len.into()),
            first => {
                std::hint::cold_path();
                let (len, extra) = long_varint(first, self.rest)?;
                self.take(extra)?;
                self.take(len.try_into().ok()?)
            }
        }
    }

    /// Length-prefixed bytes that must be UTF-8.
    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A count, then that many items. Each item must take at least one byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.number().filter(|&count: &usize| count <= self.rest.len())?;
        (0..count).map(|_| item(self)).collect()
    }
}

/// Decodes a varint of several bytes. Returns it, and how many bytes of `rest` it used.
#[inline]
fn long_varint(first: u8, rest: &[u8]) -> Option<(u64, usize)> {
    let mut number = u64::from(first & 0x7f);
    for (len, &byte) in (1..10).zip(rest) {
        number |= u64::from(byte & 0x7f) << (7 * len);
        if byte < 0x80 {
            return Some((number, len));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_trip() {
        for number in [0, 1, -1, 63, 64, -65, 1 << 35, i64::MAX, i64::MIN] {
            let mut out = Vec::new();
            put_signed(&mut out, number);
            put_varint(&mut out, number as u64);
            let mut decoder = Decoder::new(&out);
            assert_eq!((decoder.signed(), decoder.varint()), (Some(number), Some(number as u64)));
            assert_eq!(decoder.byte(), None);
        }
        assert_eq!(Decoder::new(&[0xff; 11]).varint(), None);
    }
}
