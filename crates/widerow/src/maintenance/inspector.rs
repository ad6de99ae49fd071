//! Reading a database that may be damaged, for a check or a salvage.
//!
//! No lock is taken and no data file is held, since there may be more of them than descriptors. So
//! a file that fails is damaged only if the manifest still names it.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use widerow_sstable::{Corruption, FileStore, SsTable};
use widerow_vfs::Vfs;
use widerow_wal::{LogItem, LogReader, malformed_record};

use super::{Damage, Loss, unmapped_file_store};
use crate::engine::directory::{self, LOG_EXTENSION, MANIFEST, number_of};
use crate::engine::read_only::capture;
use crate::engine::state::manifest;
use crate::engine::{LogRecord, Manifest};
use crate::{Error, ErrorKind, Result};

/// A database's manifest and log, as far as they can be read.
pub(super) struct Inspector {
    vfs: Arc<dyn Vfs>,
    pub dir: PathBuf,
    store: Arc<FileStore>,
    /// If the catalog is lost, this has only the engine's own table, and names every log segment.
    pub manifest: Manifest,
    pub log: LogReader,
    /// All that has been found so far.
    pub damage: Vec<Damage>,
}

impl Inspector {
    pub fn open(vfs: Arc<dyn Vfs>, dir: &Path) -> Result<Self> {
        let vfs = widerow_vfs::read_only(vfs);
        let dir = vfs.resolve(dir)?;
        directory::require_database(&*vfs, &dir)?;
        let vfs = vfs.bind_dir(&dir)?;
        let (store, path) = (unmapped_file_store(vfs.clone(), &dir)?, dir.join(MANIFEST));
        let (unreadable, mut damage) = (Cell::new(None), None);
        let read = || {
            let (bytes, cause) = manifest::read_around_errors(&*vfs, &path);
            unreadable.set(cause);
            Ok(bytes)
        };
        let (manifest, log) = capture(&*vfs, &dir, read, |bytes| {
            damage = None;
            let decoded =
                unreadable.take().map_or_else(|| manifest::decode(bytes, &path, &store), Err);
            decoded.or_else(|cause| {
                let copy = manifest::decode_any_copy(bytes, &path, &store);
                let loss = if copy.is_some() { Loss::Nothing } else { Loss::Catalog };
                damage = Some(Damage { cause: as_damage(cause)?, loss });
                copy.map_or_else(|| empty_manifest(&*vfs, &dir), Ok)
            })
        })?;
        Ok(Self { vfs, dir, store, manifest, log, damage: Vec::from_iter(damage) })
    }

    /// Why the catalog is lost, if it is.
    pub fn catalog_loss(&self) -> Option<&Error> {
        self.damage.first().filter(|damage| damage.loss == Loss::Catalog).map(|it| &it.cause)
    }

    /// Every data file in the directory.
    pub fn orphan_files(&self) -> Result<Vec<Arc<SsTable>>> {
        let numbers = numbers(&*self.vfs, &self.dir, widerow_sstable::EXTENSION)?;
        numbers.into_iter().map(|number| SsTable::without_metadata(&self.store, number)).collect()
    }

    /// Reads all of a file, and returns its corrupt parts. `None` if a writer has replaced it.
    pub fn verify_file(&self, file: &SsTable) -> Result<Option<Vec<Corruption>>> {
        let (corruptions, number) = (file.corruptions(), file.metadata().number);
        corruptions
            .iter()
            .try_for_each(|corruption| as_damage(corruption.cause.clone()).map(drop))?;
        let is_replaced = || {
            let path = self.dir.join(MANIFEST);
            let bytes = self.vfs.read(&path);
            let now = bytes.and_then(|bytes| manifest::decode(&bytes, &path, &self.store));
            now.is_ok_and(|now| now.state.files().all(|file| file.metadata().number != number))
        };
        Ok((corruptions.is_empty() || !is_replaced()).then_some(corruptions))
    }

    /// Passes the log's intact records to `apply`, which returns `None` for a malformed one.
    pub fn read_log(
        &mut self,
        mut apply: impl FnMut(&mut Manifest, &[u8]) -> Option<()>,
    ) -> Result<()> {
        let (mut after, mut first_open_ended) = (None, self.damage.len());
        self.log.read(|found| {
            let cause = match found {
                LogItem::Payload { path, offset, bytes } => {
                    let payload = apply(&mut self.manifest, bytes).and(LogRecord::decode(bytes));
                    if let Some(payload) = payload {
                        after = Some(payload.clock);
                        for damage in &mut self.damage[first_open_ended..] {
                            if let Loss::Commits { before, .. } = &mut damage.loss {
                                *before = after;
                            }
                        }
                        first_open_ended = self.damage.len();
                        return Ok(());
                    }
                    malformed_record(path, offset)
                }
                LogItem::Damage(cause) => as_damage(cause)?,
            };
            self.damage.push(Damage { cause, loss: Loss::Commits { after, before: None } });
            Ok(())
        })
    }
}

/// Returns `Ok` for an error that is about the file's bytes, and `Err` for any other, such as a lack
/// of descriptors.
fn as_damage(error: Error) -> Result<Error> {
    if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Io) { Ok(error) } else { Err(error) }
}

/// Stands in for a lost manifest: it has no user tables, and names every log segment.
fn empty_manifest(vfs: &dyn Vfs, dir: &Path) -> Result<Manifest> {
    let mut manifest = Manifest::new(vfs.now());
    manifest.state.logs = numbers(vfs, dir, LOG_EXTENSION)?;
    Ok(manifest)
}

fn numbers(vfs: &dyn Vfs, dir: &Path, extension: &str) -> Result<Vec<u64>> {
    let names = vfs.list(dir)?.into_iter().filter(|name| name.ends_with(extension));
    let mut numbers = Vec::from_iter(names.filter_map(|name| number_of(&name)));
    numbers.sort_unstable();
    Ok(numbers)
}
