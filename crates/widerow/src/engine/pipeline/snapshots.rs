//! The sequence numbers at which scans and snapshots are reading.
//!
//! A memtable must not fold two deltas into one if a reader sees only the older. A fold first reads
//! the log's visible sequence number and then looks here. A new reader reads that number under this
//! list's lock, so it either is in the list by then or sees at least as much as the fold does.
//!
//! The flag that lets a fold skip the lock keeps that guarantee: a reader sets it before it reads
//! the number, a fold reads it after, and all four accesses are sequentially consistent.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use widerow_memtable::Snapshots;
use widerow_wal::Log;

/// One reader's entry in the list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pin {
    pub sequence: u64,
    /// The uptime at which the reader began. A read of one row is too brief to record it.
    since: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct SnapshotList {
    /// Sorted.
    pins: CachePadded<Mutex<VecDeque<Pin>>>,
    /// Whether `pins` has any. It is stored under that lock.
    has_pins: AtomicBool,
}

impl SnapshotList {
    /// Registers a reader of all that is visible in `log`.
    pub fn pin(&self, log: &Log, since: Option<Duration>) -> Pin {
        let mut pins = self.pins.lock();
        if pins.is_empty() {
            self.has_pins.store(true, SeqCst);
        }
        let pin = Pin { sequence: log.visible(), since };
        let position = pins.partition_point(|other| *other <= pin);
        pins.insert(position, pin);
        pin
    }

    pub fn unpin(&self, pin: Pin) {
        let mut pins = self.pins.lock();
        if let Ok(position) = pins.binary_search(&pin) {
            pins.remove(position);
        }
        if pins.is_empty() {
            self.has_pins.store(false, Release);
        }
    }

    /// The uptime at which the oldest scan or snapshot began.
    pub fn oldest(&self) -> Option<Duration> {
        self.pins.lock().iter().filter_map(|pin| pin.since).min()
    }

    /// This list as a fold needs it.
    pub fn with_log<'a>(&'a self, log: &'a Log) -> impl Snapshots + 'a {
        ListAndLog(self, log)
    }
}

struct ListAndLog<'a>(&'a SnapshotList, &'a Log);

impl Snapshots for ListAndLog<'_> {
    fn visible(&self) -> u64 {
        self.1.visible()
    }

    fn any_within(&self, range: Range<u64>) -> bool {
        if !self.0.has_pins.load(SeqCst) {
            return false;
        }
        let pins = self.0.pins.lock();
        let first = pins.partition_point(|pin| pin.sequence < range.start);
        pins.get(first).is_some_and(|pin| pin.sequence < range.end)
    }
}
