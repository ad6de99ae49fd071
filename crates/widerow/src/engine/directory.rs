//! The names in a database's directory.

use std::path::{Path, PathBuf};

use widerow_model::errors;
use widerow_vfs::Vfs;

use crate::{ErrorKind, Result};

pub(crate) const LOCK: &str = "LOCK";
pub(crate) const MANIFEST: &str = "MANIFEST";
pub(super) const NEW_MANIFEST: &str = "MANIFEST.tmp";
/// The first file of a backup or a salvage. It becomes the manifest when all else is durable.
pub(crate) const UNFINISHED: &str = "UNFINISHED";
/// Space that is set aside for a full disk.
pub(super) const RESERVE: &str = "RESERVE";
pub(super) const MANIFEST_RESERVE: &str = "RESERVE.manifest";
pub(crate) const LOG_EXTENSION: &str = "log";

pub(super) fn log_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:06}.{LOG_EXTENSION}"))
}

pub(crate) fn log_paths(dir: &Path, numbers: &[u64]) -> Vec<PathBuf> {
    numbers.iter().map(|&number| log_path(dir, number)).collect()
}

/// The number in the name of a log segment or a data file.
pub(crate) fn number_of(name: &str) -> Option<u64> {
    let (digits, extension) = name.split_once('.')?;
    let number = digits
        .parse()
        .ok()
        .filter(|number| *number < 1 << 56 && format!("{number:06}") == digits)?;
    [LOG_EXTENSION, widerow_sstable::EXTENSION].contains(&extension).then_some(number)
}

/// Whether `names`, the listing of `dir`, are those of a database, however damaged.
pub(crate) fn holds_database(dir: &Path, names: &[String]) -> Result<bool> {
    if names.iter().any(|name| name == UNFINISHED) {
        let problem = "this is a backup or a salvage that is still running or was cut short";
        return Err(errors::in_file(ErrorKind::Corrupt, dir, problem));
    }
    Ok(names.iter().any(|name| name == MANIFEST || number_of(name).is_some()))
}

pub(crate) fn require_database(vfs: &dyn Vfs, dir: &Path) -> Result<()> {
    match vfs.list(dir) {
        Ok(names) if holds_database(dir, &names)? => Ok(()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Err(errors::in_file(ErrorKind::NotFound, dir, "there is no database here")),
    }
}
