//! A memtable's size, and bounds on what it holds.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

/// These fields are written before the commit that changes them becomes visible. That publication
/// orders them, so relaxed accesses are enough.
#[derive(Default)]
pub(crate) struct Stats {
    pub size_bytes: AtomicUsize,
    /// The latest timestamp of any cell, in microseconds.
    pub newest: AtomicI64,
    /// Whether any delete covers a range of timestamps.
    pub deletes_versions: AtomicBool,
}
