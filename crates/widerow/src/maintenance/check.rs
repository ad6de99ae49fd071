//! Reading and verifying everything.

use std::path::Path;
use std::sync::Arc;

use widerow_sstable::SsTable;
use widerow_vfs::{OsVfs, Vfs};

use super::inspector::Inspector;
use super::{Damage, orphans};
use crate::engine::Manifest;
use crate::{KeyRange, Result, TornTail};

/// What [`check`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Check {
    /// Empty if the database is sound.
    pub damage: Vec<Damage>,
    /// The data files that were read.
    pub files: usize,
    /// Their size, with that of the log's records.
    pub bytes: u64,
    /// The data files that a running writer replaced before their turn came.
    pub replaced_files: usize,
    /// The log's unsynced end, which is no damage: a write under way, or one that a crash cut short.
    pub torn_tail: Option<TornTail>,
}

/// Reads and verifies the manifest, the log and every data file of the database in `dir`.
///
/// It changes nothing, takes no lock, and works while the database is open or will not open.
/// Damage is a finding, not an error.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # widerow::Database::open(&dir)?;
/// for damage in widerow::check(&dir)?.damage {
///     eprintln!("{}; this loses {}", damage.cause, damage.loss);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn check(dir: impl AsRef<Path>) -> Result<Check> {
    check_on(Arc::new(OsVfs::default()), dir.as_ref())
}

/// As [`check`], on any file system.
pub fn check_on(vfs: Arc<dyn Vfs>, dir: &Path) -> Result<Check> {
    let mut inspector = Inspector::open(vfs, dir)?;
    let state = inspector.manifest.state.clone();
    if inspector.catalog_loss().is_some() {
        // Nothing says which epochs are right, not even for the engine's own table.
        inspector.manifest.state.tables.clear();
    }
    inspector.read_log(Manifest::replay)?;
    let (bytes, torn_tail) = (inspector.log.record_bytes(), inspector.log.torn_tail().cloned());
    let mut check = Check { bytes, torn_tail, ..Check::default() };
    let mut verify_file = |file: &SsTable, table: &str, in_use: &[&KeyRange]| {
        match inspector.verify_file(file)? {
            Some(corruptions) => {
                check.damage.extend(Damage::of_file(&corruptions, table, in_use));
                check.files += 1;
                check.bytes = check.bytes.saturating_add(file.metadata().size_bytes);
            }
            None => check.replaced_files += 1,
        }
        Ok(())
    };
    // The newest runs come first, since a writer will replace them soonest.
    for table in &state.tables {
        for run in &table.tree.runs {
            for slices in run.slices().chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)) {
                let in_use = Vec::from_iter(slices.iter().map(|slice| &slice.keys));
                verify_file(&slices[0].file, &table.name, &in_use)?;
            }
        }
    }
    if inspector.catalog_loss().is_some() {
        for file in inspector.orphan_files()? {
            verify_file(&file, &orphans::table_name(&file), &[&KeyRange::ALL])?;
        }
    }
    check.damage.splice(..0, inspector.damage);
    Ok(check)
}
