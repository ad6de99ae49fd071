//! Backing up, checking, salvaging and dumping a database's files.
//!
//! Each call that ends in `_on` takes the file system too, for tests.

mod backup;
mod check;
mod damage;
mod destination;
mod dump;
mod inspector;
mod orphans;
mod salvage;

pub use self::backup::Backup;
pub use self::check::{Check, check};
pub use self::damage::{Damage, Loss};
pub use self::dump::dump;
pub use self::salvage::{Salvage, StaleRows, salvage};
#[cfg(feature = "testing")]
pub use self::{check::check_on, dump::dump_on, salvage::salvage_on};

use std::path::Path;
use std::sync::Arc;

use widerow_sstable::{FileStore, FileStoreOptions};
use widerow_vfs::Vfs;

use crate::Result;

/// A file store that uses no mappings, since a failing disk would raise `SIGBUS` in one.
fn unmapped_file_store(vfs: Arc<dyn Vfs>, dir: &Path) -> Result<Arc<FileStore>> {
    let options = FileStoreOptions { cache_bytes: 16 << 20, memory_map: false, max_open_files: 32 };
    FileStore::new(vfs, dir.into(), options)
}
