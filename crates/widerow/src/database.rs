//! The handle on a database.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Engine, Running};
use crate::{
    Alteration, Batch, Error, ErrorKind, Options, Outcome, Result, Schema, Snapshot, Stats, Table,
    TornTail,
};

/// A directory of tables. Clones share it, and any thread may use them.
///
/// It closes when the last handle, table, scan or snapshot is dropped, or at [`Self::close`].
#[derive(Clone)]
pub struct Database(Arc<Running>);

impl Database {
    /// Opens the database in `dir` with default [`Options`], making it if need be.
    ///
    /// Fails with [`ErrorKind::Locked`] if it is open already, here or in another process.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default())
    }

    /// As [`Self::open`], with other settings.
    pub fn open_with(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Running::start(Engine::open(dir.as_ref(), options)?)?)))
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
        let id = self.engine().create_table(name, schema.into().validated()?)?;
        Ok(Table::new(self.clone(), id, name))
    }

    /// Makes a table, or adds to it the families that it lacks.
    ///
    /// A family that exists with another rule is an [`ErrorKind::AlreadyExists`] error, because a
    /// change of rule can remove cells for good. [`Table::alter`] makes that change.
    pub fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let wanted = schema.into().validated()?;
        let table = match self.create_table(name, wanted.clone()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.table(name)?,
            created => return created,
        };
        self.engine().alter_table(&table, |found| additions(name, found, &wanted))?;
        Ok(table)
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Result<Table> {
        let state = self.engine().state.load();
        let table = state.named(name).ok_or_else(|| self.engine().no_table(name))?;
        Ok(Table::new(self.clone(), table.id, name))
    }

    /// The names of all tables, sorted.
    pub fn table_names(&self) -> Vec<String> {
        let state = self.engine().state.load();
        let mut names: Vec<_> = state.user_tables().map(|table| table.name.to_string()).collect();
        names.sort();
        names
    }

    /// Removes a table and its rows. Its handles fail from now on, even if the name is used again.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        self.engine().drop_table(name)
    }

    /// Applies all of a batch or none of it, and gives each mutation's outcome.
    pub fn commit(&self, batch: Batch) -> Result<Vec<Outcome>> {
        self.engine().commit(&batch.changes(self)?, batch.settings(self)).map(Vec::from_iter)
    }

    /// As [`Self::commit`], on any async runtime. See [`Table::apply_async`].
    pub fn commit_async(
        &self,
        batch: Batch,
    ) -> impl Future<Output = Result<Vec<Outcome>>> + Send + use<> {
        let db = self.clone();
        async move {
            let changes = batch.changes(&db)?;
            db.engine().commit_async(&changes, batch.settings(&db)).await.map(Vec::from_iter)
        }
    }

    /// Holds this moment, of all tables, for later reads.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::take(self)
    }

    /// Makes every commit that has returned survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.engine().sync()
    }

    /// Writes the memtables to files and drops the log. It happens by itself as needed.
    pub fn flush(&self) -> Result<()> {
        self.engine().flush()
    }

    /// Frees now the space of all that is deleted, expired or surplus, and leaves each table as one
    /// compressed run. It happens by itself in time, and changes no answer.
    pub fn compact(&self) -> Result<()> {
        self.engine().compact(None)
    }

    /// Returns when no flush or compaction is due, helping with them meanwhile.
    pub fn wait_for_background(&self) -> Result<()> {
        let engine = self.engine();
        while engine.check_open().and_then(|()| engine.flush_step())? || engine.compaction_step()? {
        }
        Ok(())
    }

    /// Sizes and counts, as of now.
    pub fn stats(&self) -> Stats {
        Stats::gather(self.engine())
    }

    /// How far the database's clock, which never runs back, is ahead of the system's.
    pub fn clock_lead(&self) -> Duration {
        self.engine().clock.lead()
    }

    /// Sets the clock back to the system's, after a false leap forward. What has expired stays gone.
    /// Cells that were written meanwhile keep their timestamps, which are now in the future.
    pub fn lower_clock(&self) -> Result<()> {
        self.engine().lower_clock()
    }

    /// The unsynced end of the log that was dropped when the database was opened, if any.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.engine().torn_tail.as_ref()
    }

    /// Makes all commits durable, stops the background work and unlocks the directory. Every handle
    /// gives [`ErrorKind::Closed`] afterwards. Unlike a drop, it reports a failure.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

/// What `found` lacks of `wanted`, if nothing in it differs.
fn additions(table: &str, found: &Schema, wanted: &Schema) -> Result<Vec<Alteration>> {
    let differs = |what: String| {
        Err(Error::new(ErrorKind::AlreadyExists, format!("the table {table:?} exists with {what}")))
    };
    if found.granularity != wanted.granularity {
        return differs(format!("the granularity {:?}", found.granularity));
    }
    let mut additions = Vec::new();
    for family in &wanted.families {
        match found.family(&family.name) {
            None => additions.push(Alteration::AddFamily(family.clone())),
            Some(found) if found == family => {}
            Some(found) if found.rule == family.rule => {
                return differs(format!(
                    "another kind of aggregation in the family {:?}",
                    found.name
                ));
            }
            Some(found) => {
                let (name, old, new) = (&found.name, &found.rule, &family.rule);
                return differs(format!("the rule '{old}' in the family {name:?}, not '{new}'"));
            }
        }
    }
    let metadata = wanted.metadata.iter().filter(|(name, _)| !found.metadata.contains_key(*name));
    additions.extend(
        metadata.map(|(name, value)| Alteration::SetMetadata(name.clone(), Some(value.clone()))),
    );
    Ok(additions)
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.engine().dir).finish()
    }
}
