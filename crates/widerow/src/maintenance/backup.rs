//! A consistent copy while writes go on.
//!
//! A backup is a snapshot written out. Its memtables become new files in the destination, and its
//! files, which never change, are linked or copied. No writer waits for it.

use std::path::Path;
use std::sync::Arc;

use widerow_tree::ReadView;
use widerow_vfs::{OsVfs, Vfs};

use super::destination::Destination;
use crate::engine::{Activity, Manifest};
use crate::{Database, Result, Snapshot, Timestamp};

/// What [`Database::backup`] made.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Backup {
    /// Data files.
    pub files: usize,
    /// Their size.
    pub file_bytes: u64,
    /// How much of that is hard links, which share their blocks with the database.
    pub linked_bytes: u64,
}

impl Database {
    /// Makes `dest`, which must be missing or empty, a database that equals this one at one moment.
    ///
    /// It has every commit that returned before the call, and writes go on meanwhile. A backup that
    /// fails or is cut short does not open. A read-only handle can make one too.
    ///
    /// On the same file system the data files are hard links. That is quick and guards against
    /// mistakes, but not against a bad disk: see [`Self::backup_without_links`].
    ///
    /// ```
    /// # use widerow::*;
    /// # let root = tempfile::tempdir()?;
    /// # let (dir, dest) = (root.path().join("data"), root.path().join("monday"));
    /// let db = Database::open(dir)?;
    /// db.create_table("users", [Family::new("f")])?.replace("ada", "f", "born", 1815)?;
    /// db.backup(&dest)?;
    /// db.drop_table("users")?;
    ///
    /// assert!(Database::open(&dest)?.table("users")?.get_row("ada")?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, dest: impl AsRef<Path>) -> Result<Backup> {
        back_up(self, dest.as_ref(), true)
    }

    /// As [`Self::backup`], but every file is verified and copied, so that damage to one leaves the other sound.
    pub fn backup_without_links(&self, dest: impl AsRef<Path>) -> Result<Backup> {
        back_up(self, dest.as_ref(), false)
    }
}

fn back_up(db: &Database, dest: &Path, may_link: bool) -> Result<Backup> {
    let engine = db.engine();
    engine.env.check_open()?;
    let started = engine.env.vfs.uptime();
    let (vfs, may_link): (Arc<dyn Vfs>, _) = match engine.env.options.is_in_memory {
        true => (Arc::new(OsVfs::default()), false),
        false => (engine.env.options.vfs.clone(), may_link),
    };
    let dest = Destination::claim(vfs, dest, &engine.env.dir)?;
    let Snapshot { state, point } = db.snapshot()?;
    engine.env.clock.mark_used();
    let manifest = engine.states.manifest(Arc::unwrap_or_clone(state), point.time.trusted);
    let mut manifest = Manifest { activity: Activity::default(), ..manifest };
    let first_new_number = manifest.next_number;
    dest.flush(&mut manifest, &CommitsThrough(point.sequence()), &engine.env.options.tuning)?;
    drop(point);

    let mut backup = Backup::default();
    for file in manifest.state.files() {
        let metadata = file.metadata();
        backup.files += 1;
        backup.file_bytes += metadata.size_bytes;
        if metadata.number >= first_new_number {
            continue;
        }
        // Another process may have deleted the name by now, but not the bytes that we hold.
        if may_link && file.link(&dest.store)? {
            backup.linked_bytes += metadata.size_bytes;
        } else if let Some(corruption) = file.corruptions().into_iter().next() {
            return Err(corruption.cause);
        } else {
            file.copy(&dest.store)?;
        }
    }
    let dir = dest.dir.clone();
    dest.finish(&manifest)?;
    let elapsed = engine.env.vfs.uptime().saturating_sub(started);
    tracing::info!(dir = ?engine.env.dir, dest = ?dir, bytes = backup.file_bytes, ?elapsed, "backed up");
    Ok(backup)
}

/// The commits up to a sequence number, as they are stored: cached merged rows are not used.
struct CommitsThrough(u64);

impl ReadView for CommitsThrough {
    fn visible(&self) -> u64 {
        self.0
    }

    fn now(&self) -> Option<Timestamp> {
        None
    }
}
