//! A memtable's size, and bounds on what it holds.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

/// These fields are written before the commit that changes them becomes visible. That publication
/// orders them, so relaxed accesses are enough.
#[derive(Default)]
pub(crate) struct Stats {
    pub size_bytes: AtomicUsize,
    pub     /// The latest timestamp of any cell, in microseconds.
    newest: AtomicI64,
    pub     /// Whether any delete covers a range of timestamps.
    deletes_versions: AtomicBool,
}
