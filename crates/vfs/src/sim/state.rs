//! All the state of one simulated process and its disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use widerow_base::Timestamp;

use super::disk::{Disk, InodeId};
use super::fault::{Call, Failure, Fault};

/// No file grows past this, so that a wild offset is an error and not an allocation.
const MAX_FILE_BYTES: u64 = 8 << 30;

/// The state that outlives a process: the disk, the clocks and the random numbers.
#[derive(Clone)]
pub(super) struct Host {
    pub disk: Disk,
    pub rng: Rng,
    pub now: Timestamp,
    pub uptime: Duration,
    pub boot_id: u64,
    pub capacity_bytes: Option<u64>,
}

/// The state that ends with a process.
#[derive(Default)]
pub(super) struct Process {
    pub calls: u64,
    /// The number of the call at which the process stops.
    pub stop_at: Option<u64>,
    pub stopped: bool,
    pub faults: Vec<Fault>,
    pub faults_hit: u64,
    /// One entry for each descriptor.
    pub open: Vec<InodeId>,
    pub locked: Vec<InodeId>,
    pub bytes_read: BTreeMap<PathBuf, u64>,
    /// A sync blocks if its path contains this text.
    pub blocked_paths: Option<String>,
    pub blocked_syncs: usize,
}

pub(super) struct State {
    pub host: Host,
    pub process: Process,
}

impl State {
    /// Counts a call, and decides whether it fails.
    pub fn begin_call(&mut self, call: Call, path: &Path) -> Result<(), Failure> {
        let process = &mut self.process;
        process.calls += 1;
        process.stopped |= process.stop_at.is_some_and(|stop_at| process.calls >= stop_at);
        if process.stopped {
            return Err(Failure::Stopped);
        }
        // Every fault sees the call, to keep its own count.
        let failures = process.faults.iter_mut().filter_map(|fault| fault.failure_for(call, path));
        let Some(failure) = failures.reduce(|first, _| first) else { return Ok(()) };
        process.faults_hit += 1;
        Err(failure)
    }

    /// The largest size that a file can reach.
    pub fn max_size_of(&mut self, id: InodeId) -> u64 {
        let Some(capacity) = self.host.capacity_bytes else { return MAX_FILE_BYTES };
        let free = capacity.saturating_sub(self.host.disk.bytes_stored(&self.process.open));
        free.saturating_add(self.host.disk.inode(id).size() as u64).min(MAX_FILE_BYTES)
    }

    pub fn count_read(&mut self, path: &Path, bytes: usize) {
        *self.process.bytes_read.entry(path.into()).or_default() += bytes as u64;
    }

    pub fn blocks_sync_of(&self, path: &Path) -> bool {
        let matches = |text: &String| path.to_string_lossy().contains(text);
        !self.process.stopped && self.process.blocked_paths.as_ref().is_some_and(matches)
    }
}
