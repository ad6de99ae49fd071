//! The handle on a database.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use widerow_model::errors;

use crate::engine::{Engine, RunningEngine, catalog, reconcile, recovery};
use crate::read::EngineRef;
use crate::write::{Commit, Outcomes};
use crate::{
    Batch, ErrorKind, Options, Outcome, Result, Schema, Snapshot, Stats, Table, Timestamp, TornTail,
};

/// A directory of tables. Clones share it, and any thread may use them.
///
/// It closes when the last handle, table, scan or snapshot is dropped, or at [`Self::close`].
#[derive(Clone)]
pub struct Database(Arc<RunningEngine>);

impl Database {
    /// Opens the database in `dir` with default [`Options`], making it if need be.
    ///
    /// Fails with [`ErrorKind::Locked`] if it is open already, here or in another process.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default())
    }

    /// As [`Self::open`], with other settings.
    pub fn open_with(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let dir = dir.as_ref();
        if is_remote(dir) {
            let problem = "this is an address, not a directory; the crate widerow-client opens it";
            return Err(errors::in_file(ErrorKind::InvalidInput, dir, problem));
        }
        Ok(Self(Arc::new(RunningEngine::start(recovery::open(dir, options)?)?)))
    }

    /// A new, empty database that touches no disk and ends with its last handle, as for tests.
    /// [`Self::backup`] writes it to a real directory.
    pub fn in_memory() -> Result<Self> {
        Self::in_memory_with(Options::default())
    }

    /// As [`Self::in_memory`], with other settings, such as a [clock](Options::clock). Its files are
    /// memory too, beyond the budget.
    pub fn in_memory_with(options: Options) -> Result<Self> {
        Self::open_with("(memory)", options.in_memory())
    }

    /// Opens the database in `dir` as it is now, even while another process writes to it.
    ///
    /// The handle shows every commit that had returned before the call, and nothing that happens
    /// after it. It takes no lock and changes no file; a write fails with [`ErrorKind::ReadOnly`].
    /// Files that the writer replaces take up space until it is dropped.
    ///
    /// ```
    /// # use widerow::*;
    /// # let dir = tempfile::tempdir()?;
    /// let pages = Database::open(&dir)?.create_table("pages", [Family::new("f")])?;
    /// pages.increment("home", "f", "views", 1)?;
    ///
    /// let report = Database::open_read_only(&dir)?.table("pages")?;
    /// pages.increment("home", "f", "views", 1)?;
    /// let views = report.get_cell("home", "f", "views")?.expect("written before the open");
    /// assert_eq!(views.value(), Value::Int(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default().read_only(true))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Makes a table. `schema` can be an array of [families](crate::Family).
    pub fn create_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let id = catalog::create_table(self.engine(), name, schema.into().validated()?)?;
        Ok(Table::new(self.clone(), id, name))
    }

    /// Makes a table, or adds to it the families that it lacks.
    ///
    /// A family that exists with a rule of another effect is an [`ErrorKind::AlreadyExists`] error,
    /// because a change of rule can remove cells for good, and so is metadata with another value.
    /// [`Table::alter`] makes those changes.
    pub fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let wanted = schema.into().validated()?;
        let table = match self.create_table(name, wanted.clone()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.table(name)?,
            created => return created,
        };
        catalog::alter_table(&table, |found| found.additions(name, &wanted))?;
        Ok(table)
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Result<Table> {
        let state = self.engine().states.load();
        let table = state.named(name).ok_or_else(|| self.engine().env.no_table(name))?;
        Ok(Table::new(self.clone(), table.id, name))
    }

    /// The names of all tables, sorted.
    pub fn table_names(&self) -> Vec<String> {
        let state = self.engine().states.load();
        let mut names: Vec<_> = state.user_tables().map(|table| table.name.to_string()).collect();
        names.sort();
        names
    }

    /// Removes a table and its rows. Its handles fail from now on, even if the name is used again.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        catalog::drop_table(self.engine(), name)
    }

    /// Applies all of a batch or none of it, and gives each mutation's outcome.
    pub fn commit(&self, batch: Batch) -> Result<Vec<Outcome>> {
        let (writes, token) = (batch.writes(self)?, batch.token.as_deref());
        let mut outcomes = Outcomes::new();
        Commit::new(self.engine(), &writes, batch.options(&writes, self), token)?
            .run(&mut outcomes)?;
        Ok(outcomes.into_vec())
    }

    /// As [`Self::commit`], on any async runtime. See [`Table::apply_async`].
    pub fn commit_async(
        &self,
        batch: Batch,
    ) -> impl Future<Output = Result<Vec<Outcome>>> + Send + use<> {
        let db = self.clone();
        async move {
            let (writes, token) = (batch.writes(&db)?, batch.token.as_deref());
            let commit = Commit::new(db.engine(), &writes, batch.options(&writes, &db), token)?;
            commit.run_async().await.map(Vec::from_iter)
        }
    }

    /// Takes a snapshot of all tables, for several reads of one moment.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::take(self)
    }

    /// Makes every commit that has returned survive a power cut. Once this has succeeded, a read
    /// shows for good whether an earlier change of unknown outcome was applied.
    pub fn sync(&self) -> Result<()> {
        self.engine().sync()
    }

    /// Writes the memtables to files and drops the log. It happens by itself as needed.
    pub fn flush(&self) -> Result<()> {
        self.engine().background.flusher.flush()
    }

    /// Frees now the space of all that is deleted, expired or surplus, and leaves each table as one
    /// compressed run. It happens by itself in time, and changes no answer.
    pub fn compact(&self) -> Result<()> {
        self.engine().background.compactor.compact(None)
    }

    /// Returns when no flush, compaction or undoing of a false leap of the clock is due, helping with
    /// them meanwhile.
    pub fn wait_for_background(&self) -> Result<()> {
        let engine = self.engine();
        engine.env.check_open()?;
        engine.env.clock.read();
        while !engine.env.options.read_only && reconcile::step(engine)? {}
        engine.background.run_until_idle()
    }

    /// Sizes and counts, as of now. No file is read.
    pub fn stats(&self) -> Stats {
        Stats::collect(self.engine())
    }

    /// As [`Self::stats`], with each table's [reclaimable bytes](crate::TableStats::reclaimable_bytes).
    /// Estimating those takes a few thousand lookups.
    pub fn full_stats(&self) -> Result<Stats> {
        Stats::collect_fully(self.engine())
    }

    /// The database's time, by which cells are dated and expire.
    pub fn now(&self) -> Timestamp {
        self.engine().env.clock.report().apparent()
    }

    /// A time later than any that this method has returned. After the next commit that holds
    /// across restarts too, so it can number rows. It does not follow a leap of the system's clock
    /// while that is [in doubt](Self::clock_doubt), and [`Self::lower_clock`] starts it afresh.
    pub fn unique_timestamp(&self) -> Timestamp {
        self.engine().env.clock.read_unique().trusted
    }

    /// The length of a leap forward of the system's clock that is not believed yet, if there is one.
    ///
    /// What it would expire is hidden but kept, and a commit that depends on such a cell fails with
    /// [`ErrorKind::ClockInDoubt`]. The doubt ends when the clock comes back, when it has kept to
    /// its new time for [`LEAP_PROBATION`](crate::limits::LEAP_PROBATION), or at [`Self::accept_clock`].
    pub fn clock_doubt(&self) -> Option<Duration> {
        self.engine().env.clock.report().leap.map(|leap| leap.lead)
    }

    /// Believes the system's clock at once. What has expired by it is then gone for good.
    pub fn accept_clock(&self) -> Result<()> {
        catalog::accept_clock(self.engine())
    }

    /// How far the database's clock, which never runs back, is ahead of the system's.
    pub fn clock_lead(&self) -> Duration {
        self.now().since(self.engine().env.vfs.now())
    }

    /// Sets the clock back to the system's, after a false leap that lasted long enough to be
    /// believed. What has expired stays gone, and cells written meanwhile keep their timestamps.
    pub fn lower_clock(&self) -> Result<()> {
        catalog::lower_clock(self.engine())
    }

    /// The unsynced end of the log that was dropped when the database was opened for writing, if any.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.engine().torn_tail.as_ref()
    }

    /// Makes all commits durable, stops the background work and unlocks the directory. Every handle
    /// gives [`ErrorKind::Closed`] afterwards. Unlike a drop, it reports a failure.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

impl EngineRef for Database {
    fn engine(&self) -> &Engine {
        Self::engine(self)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.engine().env.dir).finish()
    }
}

/// Whether an address names a server, as `grpc://HOST:PORT` does, rather than a directory.
///
/// ```
/// # use widerow::*;
/// assert!(is_remote("grpc://127.0.0.1:8086") && !is_remote("./odd://name"));
/// let refusal = Database::open("grpc://127.0.0.1:8086").unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
/// ```
pub fn is_remote(address: impl AsRef<Path>) -> bool {
    let scheme = address.as_ref().to_str().and_then(|text| text.split_once("://"));
    scheme.is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}
