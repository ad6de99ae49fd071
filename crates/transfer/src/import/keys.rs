//! Joining fields into a row key, and noticing a key that comes again.

use std::collections::HashSet;
use std::hash::BuildHasher;

use anyhow::{Result, bail};
use widerow::{Mutation, Operation};

/// How many lines are remembered, which takes about 20 MB.
const MAX_REMEMBERED: usize = 1_000_000;

/// What to do with a `#` in a key field other than the last, where it looks like the field's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HashInKey {
    /// It stops the import.
    #[default]
    Refuse,
    /// It is written `%23`, and the `%` of a `%23` or `%25` is written `%25`.
    Escape,
    /// It stays, so `x#y` and `z` make the same key as `x` and `y#z`.
    Keep,
}

impl HashInKey {
    /// Appends a field that is not the key's last, and the `#` after it. The rule depends on no
    /// other line, so it also holds between files.
    pub(super) fn push(self, key: &mut Vec<u8>, field: &str) -> Result<()> {
        match self {
            Self::Refuse if field.contains('#') => bail!(
                "the key field {field:.40?} has a #, which also joins the key's fields, so two keys \
                 could become one row (--hash-in-key escape writes it as %23, and --hash-in-key \
                 keep leaves it)"
            ),
            // Any other % stays, so that as few keys as possible depend on the setting.
            Self::Escape if field.contains(['#', '%']) => {
                let field = field.replace("%25", "%2525").replace("%23", "%2523");
                key.extend_from_slice(field.replace('#', "%23").as_bytes());
            }
            _ => key.extend_from_slice(field.as_bytes()),
        }
        key.push(b'#');
        Ok(())
    }
}

/// The lines that had the key of an earlier one and, with a timestamp column, its timestamp too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repeats {
    /// How many there were.
    pub lines: u64,
    /// The line number of the first.
    pub first_line: u64,
    /// Whether there may be more, since only the first million keys are remembered.
    pub is_lower_bound: bool,
}

/// Hashes of the keys and times that lines have set cells at.
#[derive(Default)]
pub struct SeenKeys(HashSet<u64>);

impl SeenKeys {
    /// Remembers a line, and counts it in `repeats` if it is one.
    pub fn add(&mut self, mutation: &Mutation, line: u64, repeats: &mut Repeats) {
        let time = mutation.operations(true).find_map(|operation| match operation {
            Operation::Set { timestamp, .. } => Some(timestamp),
            _ => None,
        });
        let Some(time) = time else { return };
        let hash = self.0.hasher().hash_one((mutation.key(), time));
        let is_full = self.0.len() >= MAX_REMEMBERED;
        let is_repeat = if is_full { self.0.contains(&hash) } else { !self.0.insert(hash) };
        if is_repeat && repeats.lines == 0 {
            repeats.first_line = line;
        }
        repeats.lines += u64::from(is_repeat);
        repeats.is_lower_bound = is_full;
    }
}
