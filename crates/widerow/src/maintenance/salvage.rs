//! Copying what is still sound to a new directory.
//!
//! A damaged file may have held a delete or an overwrite of any row in its lost range, so older
//! versions of such a row are *stale*: there is no telling whether they still count. Where the
//! file's row table is sound, it narrows this down to the few rows that the lost block held.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use widerow_compaction::Tuning;
use widerow_model::{HashedKey, errors};
use widerow_row::Deltas;
use widerow_sstable::{Corruption, ReadOptions, SsTable};
use widerow_tree::{AllCommits, MergingCursor, Run, Slice, Tree};
use widerow_vfs::{OsVfs, Vfs};

use super::destination::Destination;
use super::inspector::Inspector;
use super::{Damage, orphans};
use crate::engine::{Activity, Manifest, TableState};
use crate::{Error, ErrorKind, KeyRange, Result, TornTail};

/// What a [`salvage`] does with sound rows that a lost delete or overwrite may have replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StaleRows {
    /// Leaves them out, so that damage to a data file brings nothing back.
    #[default]
    Drop,
    /// Keeps them, so the lost ranges may show deleted or overwritten cells. If the catalog is
    /// lost, each file becomes a table of its own.
    Keep,
}

/// What [`salvage`] found and did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Salvage {
    /// Empty if the copy is complete.
    pub damage: Vec<Damage>,
    /// How many rows of the lost ranges had older cells that were dropped or kept as [`StaleRows`].
    pub stale_rows: u64,
    /// The log's unsynced end, which was dropped as any recovery would.
    pub torn_tail: Option<TornTail>,
}

/// Makes `dest`, which must be missing or empty, a sound database of all that can be read in `dir`.
///
/// The original is never changed, and the copy shares no file with it. The result names every
/// [`Loss`](crate::Loss). A salvage that fails or is cut short does not open.
///
/// ```
/// use widerow::{Database, StaleRows};
///
/// # let root = tempfile::tempdir()?;
/// # let (dir, dest) = (root.path().join("data"), root.path().join("saved"));
/// # Database::open(&dir)?;
/// for damage in widerow::salvage(&dir, &dest, StaleRows::Drop)?.damage {
///     eprintln!("lost: {}", damage.loss);
/// }
/// let db = Database::open(&dest)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn salvage(dir: impl AsRef<Path>, dest: impl AsRef<Path>, stale: StaleRows) -> Result<Salvage> {
    salvage_on(Arc::new(OsVfs::default()), dir.as_ref(), dest.as_ref(), stale)
}

/// As [`salvage`], on any file system.
pub fn salvage_on(vfs: Arc<dyn Vfs>, dir: &Path, dest: &Path, stale: StaleRows) -> Result<Salvage> {
    let mut inspector = Inspector::open(vfs.clone(), dir)?;
    if let Some(cause) = inspector.catalog_loss().filter(|_| stale == StaleRows::Drop) {
        let problem = "without it nothing says which rows still count, so restore a backup, or \
                       keep stale rows (--keep-stale-rows) to get each file as a table of its own";
        return Err(Error::new(ErrorKind::Corrupt, format!("{cause}; {problem}")));
    }
    let dest = Destination::claim(vfs, dest, &inspector.dir)?;
    let mut stale_rows = 0;
    if inspector.catalog_loss().is_some() {
        orphans::recover_as_tables(&mut inspector, &dest)?;
    } else {
        let mut tables = inspector.manifest.state.tables.clone();
        for table in &mut tables {
            stale_rows += copy_runs(Arc::make_mut(table), &mut inspector, &dest, stale)?;
        }
        inspector.manifest.state.tables = tables;
        inspector.read_log(Manifest::replay)?;
    }
    let Inspector { mut manifest, log, damage, .. } = inspector;
    manifest.activity = Activity::default();
    dest.flush(&mut manifest, &AllCommits, &Tuning::default())?;
    dest.finish(&manifest)?;
    Ok(Salvage { damage, stale_rows, torn_tail: log.torn_tail().cloned() })
}

/// Copies a table's runs to `dest`, oldest first, and points the table at the copies. Returns the
/// number of stale rows.
fn copy_runs(
    table: &mut TableState,
    inspector: &mut Inspector,
    dest: &Destination,
    stale: StaleRows,
) -> Result<u64> {
    let (mut older, mut stale_rows) = (Tree::default(), 0);
    for run in table.tree.runs.iter().rev() {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        for slice in run.slices() {
            by_file.entry(slice.file.metadata().number).or_default().push(slice);
        }
        let (mut copied, mut holes) = (Vec::new(), Vec::new());
        for slices in by_file.values() {
            let (file, in_use) =
                (&slices[0].file, Vec::from_iter(slices.iter().map(|it| &it.keys)));
            let corruptions = verify_file(inspector, file, &table.name, &in_use)?;
            let copy = match corruptions.is_empty() {
                true => Some(file.copy(&dest.store)?),
                false => file.copy_intact_rows(&corruptions, &dest.store)?,
            };
            for slice in slices {
                copied.extend(copy.clone().and_then(|file| {
                    let keys = slice.keys.intersect(&file.metadata().keys);
                    (!keys.is_empty()).then(|| Arc::new(Slice { file, keys, epoch: slice.epoch }))
                }));
                stale_rows += find_stale(&older, slice, &corruptions, &mut holes)?;
            }
        }
        if stale == StaleRows::Drop {
            let holes = KeyRange::union(holes);
            older.runs = older.runs.iter().map(|run| without(run, &holes)).collect();
        }
        older.runs.insert(0, Run::new(run.id(), copied));
        older.runs.retain(|run| !run.slices().is_empty());
    }
    table.tree.runs = older.runs;
    Ok(stale_rows)
}

/// Reads all of a file, and adds its corrupt parts to the report.
pub(super) fn verify_file(
    inspector: &mut Inspector,
    file: &SsTable,
    table: &str,
    in_use: &[&KeyRange],
) -> Result<Vec<Corruption>> {
    let problem = "a writer is replacing the files; stop it, and salvage again";
    let corruptions = inspector.verify_file(file)?;
    let corruptions =
        corruptions.ok_or_else(|| errors::in_file(ErrorKind::Busy, &inspector.dir, problem))?;
    inspector.damage.extend(Damage::of_file(&corruptions, table, in_use));
    Ok(corruptions)
}

/// Adds to `holes` the rows of `older` that the corrupt parts of `slice` may hold, and counts them.
fn find_stale(
    older: &Tree,
    slice: &Slice,
    corruptions: &[Corruption],
    holes: &mut Vec<KeyRange>,
) -> Result<u64> {
    let (mut deltas, mut count) = (Deltas::default(), 0);
    let lost = KeyRange::union(
        corruptions.iter().map(|corruption| corruption.keys.intersect(&slice.keys)).collect(),
    );
    let is_indexed = corruptions.iter().any(|corruption| corruption.is_indexed);
    for keys in lost {
        let mut rows = MergingCursor::new(older, &AllCommits, false, ReadOptions::BACKGROUND);
        rows.seek(keys)?;
        let mut follows_stale = false;
        while rows.next(&mut deltas)? {
            let lookup =
                || slice.file.get(HashedKey::new(deltas.key()), None, 0, ReadOptions::BACKGROUND);
            let is_stale = !is_indexed || !matches!(lookup(), Ok(None));
            if is_stale {
                let row = KeyRange::key(deltas.key());
                match holes.last_mut().filter(|_| follows_stale) {
                    Some(hole) => hole.end = row.end,
                    None => holes.push(row),
                }
                count += 1;
            }
            follows_stale = is_stale;
        }
    }
    Ok(count)
}

/// `run` without the rows in `holes`, which are sorted and disjoint.
fn without(run: &Run, holes: &[KeyRange]) -> Arc<Run> {
    let mut kept = Vec::new();
    for slice in run.slices() {
        let first = holes.partition_point(|hole| !hole.ends_after(&slice.keys.start));
        let mut pieces = vec![slice.clone()];
        for hole in holes[first..].iter().take_while(|hole| slice.keys.ends_after(&hole.start)) {
            let last = pieces.pop();
            pieces.extend(last.iter().flat_map(|last| last.without(hole)));
        }
        kept.append(&mut pieces);
    }
    Run::new(run.id(), kept)
}
