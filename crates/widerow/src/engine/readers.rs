//! The scans and snapshots that are running.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use widerow_wal::Log;

/// One reader's place in the commit order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pin {
    pub sequence: u64,
    /// The uptime at which it began.
    since: Duration,
}

/// A pin's sequence number is read under the lock. So a fold that read the visible number first,
/// and then finds no pin in its way, cannot be overtaken by one. The same holds if it finds
/// `are_any` clear: a pin sets that before it reads the number, and all four are sequentially
/// consistent.
#[derive(Default)]
pub(crate) struct Readers {
    pins: CachePadded<Mutex<VecDeque<Pin>>>,
    /// Spares most folds the lock. It is stored under that.
    are_any: AtomicBool,
}

impl Readers {
    pub fn pin(&self, log: &Log, since: Duration) -> Pin {
        let mut pins = self.pins.lock();
        if pins.is_empty() {
            self.are_any.store(true, SeqCst);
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
            self.are_any.store(false, Release);
        }
    }

    /// The uptime at which the oldest began.
    pub fn oldest(&self) -> Option<Duration> {
        self.pins.lock().iter().map(|pin| pin.since).min().filter(|since| *since < Duration::MAX)
    }

    pub fn of<'a>(&'a self, log: &'a Log) -> impl widerow_memtable::Snapshots + 'a {
        ReadersOf { readers: self, log }
    }
}

struct ReadersOf<'a> {
    readers: &'a Readers,
    log: &'a Log,
}

impl widerow_memtable::Snapshots for ReadersOf<'_> {
    fn visible(&self) -> u64 {
        self.log.visible()
    }

    fn any_within(&self, range: Range<u64>) -> bool {
        if !self.readers.are_any.load(SeqCst) {
            return false;
        }
        let pins = self.readers.pins.lock();
        let first = pins.partition_point(|pin| pin.sequence < range.start);
        pins.get(first).is_some_and(|pin| pin.sequence < range.end)
    }
}
