//! Keys that look random and still sort by rank.

use smallvec::SmallVec;

use crate::{draw, mix};

/// A row key. All keys of one dataset have the same length.
pub type Key = SmallVec<[u8; 32]>;

/// How keys look, and in which order they arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// 21 bytes, `user#` and sixteen hex digits, in random order.
    Text,
    /// 200 bytes that differ from the start, in random order.
    Long,
    /// Like `Text`, but close together and in key order, as timestamps are.
    Rising,
}

/// A dataset's own keys are spread evenly below this number. Rows added later lie above it.
const SPREAD: u64 = 0xf << 60;
const CLOSE_GAP: u64 = 1024;

pub(crate) struct KeyMaker {
    keys: Keys,
    rows: u64,
    gap: u64,
}

impl KeyMaker {
    pub fn new(keys: Keys, rows: u64) -> Self {
        let gap = if keys == Keys::Rising { CLOSE_GAP } else { SPREAD / rows.max(1) };
        Self { keys, rows, gap }
    }

    #[inline]
    pub fn key(&self, rank: u64) -> Key {
        let number = match rank.checked_sub(self.rows) {
            None => rank * self.gap + draw(0, rank, self.gap),
            Some(beyond) => SPREAD + beyond * CLOSE_GAP,
        };
        let mut key = Key::new();
        match self.keys {
            Keys::Text | Keys::Rising => key.extend_from_slice(b"user#"),
            Keys::Long => key.reserve(208),
        }
        key.extend_from_slice(&hex(number));
        if self.keys == Keys::Long {
            (0..12).for_each(|part| key.extend_from_slice(&hex(mix(number + part))));
            key.truncate(200);
        }
        key
    }
}

#[inline]
fn hex(number: u64) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(number >> (60 - 4 * digit)) as usize & 15])
}
