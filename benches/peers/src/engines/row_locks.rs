//! Row locks, which make a read-modify-write atomic in an engine that has no call for it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use widerow_benches::mix;

const STRIPES: usize = 256;

pub struct RowLocks([Mutex<()>; STRIPES]);

impl Default for RowLocks {
    fn default() -> Self {
        Self([const { Mutex::new(()) }; STRIPES])
    }
}

impl RowLocks {
    pub fn lock(&self, key: &[u8]) -> MutexGuard<'_, ()> {
        let tail = key.last_chunk().map_or(0, |tail| u64::from_le_bytes(*tail));
        self.0[mix(tail) as usize % STRIPES].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
