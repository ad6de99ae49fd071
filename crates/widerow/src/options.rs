//! How a database is opened.

use std::sync::Arc;
use std::time::Duration;

use widerow_compaction::Tuning;
use widerow_sstable::FileStoreOptions;
use widerow_vfs::{ManualClock, MemoryVfs, OsVfs, Vfs};

use crate::{Error, Result};

const MIN_MEMORY_BUDGET_BYTES: usize = 1 << 20;

/// What a commit that has returned survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Durability {
    /// A power cut. No reader sees the commit sooner.
    #[default]
    Synced,
    /// A killed process. After a power cut, a prefix of the commit order is left.
    Buffered,
}

/// Settings for [`Database::open_with`](crate::Database::open_with). None of them is stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) durability: Durability,
    pub(crate) memory_budget_bytes: usize,
    pub(crate) memory_map: bool,
    pub(crate) max_open_files: usize,
    pub(crate) space_deadline: Duration,
    pub(crate) create_if_missing: bool,
    pub(crate) read_only: bool,
    pub(crate) vfs: Arc<dyn Vfs>,
    pub(crate) is_in_memory: bool,
    pub(crate) clock: Option<ManualClock>,
    pub(crate) threads: bool,
    pub(crate) tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::Synced,
            memory_budget_bytes: Self::DEFAULT_MEMORY_BUDGET_BYTES,
            memory_map: true,
            max_open_files: 128,
            space_deadline: Duration::from_hours(24),
            create_if_missing: true,
            read_only: false,
            vfs: Arc::new(OsVfs::default()),
            is_in_memory: false,
            clock: None,
            threads: true,
            tuning: Tuning::default(),
        }
    }
}

impl Options {
    /// See [`Self::memory_budget_bytes`].
    pub const DEFAULT_MEMORY_BUDGET_BYTES: usize = 512 << 20;

    /// The durability of commits that choose none. The default is [`Durability::Synced`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The most memory for memtables, cached blocks, indexes and filters together. The default is
    /// 512 MiB and the least 1 MiB. Mapped pages belong to the system's cache and do not count.
    pub fn memory_budget_bytes(self, memory_budget_bytes: usize) -> Self {
        Self { memory_budget_bytes, ..self }
    }

    /// Whether data files and the log are mapped, as they are by default. Without mapping, a failing
    /// device or a file truncated from outside gives an error where it would raise `SIGBUS`.
    pub fn memory_map(self, memory_map: bool) -> Self {
        Self { memory_map, ..self }
    }

    /// The most descriptors kept open on data files when mapping is off. The default is 128.
    pub fn max_open_files(self, max_open_files: usize) -> Self {
        Self { max_open_files, ..self }
    }

    /// The time within which deleted, expired and surplus cells leave the disk, while the database
    /// is open and no reader pins them. The default is 24 hours.
    pub fn space_deadline(self, space_deadline: Duration) -> Self {
        Self { space_deadline, ..self }
    }

    /// Whether a database is made where there is none, as it is by default.
    pub fn create_if_missing(self, create_if_missing: bool) -> Self {
        Self { create_if_missing, ..self }
    }

    /// Whether to only read, which any number of processes may do beside the writer. See
    /// [`Database::open_read_only`](crate::Database::open_read_only). Such a handle keeps every data
    /// file mapped or, with mapping off, open, whatever [`Self::max_open_files`] says.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Puts a clock that a test moves in place of the system's.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # use widerow::*;
    /// let (clock, hour) = (ManualClock::new(SystemTime::now()), Duration::from_hours(1));
    /// let db = Database::in_memory_with(Options::default().clock(&clock))?;
    /// let sessions = db.create_table("sessions", [Family::new("f").max_age(hour)])?;
    /// sessions.replace("abc", "f", "user", "ada")?;
    /// clock.advance(2 * hour);
    /// assert!(sessions.get_row("abc")?.is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    pub(crate) fn in_memory(self) -> Self {
        let vfs = Arc::new(MemoryVfs::default());
        Self { vfs, is_in_memory: true, memory_map: false, ..self }
    }

    pub(crate) fn for_store(&self) -> FileStoreOptions {
        let Self { memory_budget_bytes: cache_bytes, memory_map, max_open_files, .. } = *self;
        FileStoreOptions { cache_bytes, memory_map, max_open_files }
    }

    /// Checks the settings, and fits the memtables into the budget.
    pub(crate) fn validated(mut self) -> Result<Self> {
        if self.memory_budget_bytes < MIN_MEMORY_BUDGET_BYTES {
            let bytes = self.memory_budget_bytes;
            return Err(Error::invalid(format!("a memory budget of {bytes} bytes is below 1 MiB")));
        }
        if self.max_open_files == 0 {
            return Err(Error::invalid("max_open_files must be at least 1"));
        }
        self.tuning.memtable_bytes = self.tuning.memtable_bytes.min(self.memory_budget_bytes / 5);
        self.threads &= !self.read_only;
        if let Some(clock) = self.clock.take() {
            self.vfs = widerow_vfs::with_clock(self.vfs, clock);
        }
        Ok(self)
    }
}
