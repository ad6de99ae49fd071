//! Judging backups, salvages, and readers in other processes.

use std::path::Path;
use std::sync::Arc;

use widerow::vfs::sim::SimVfs;
use widerow::{Database, Loss, StaleRows};

use super::crash::discard;
use super::observe::{Contents, contents_of};
use super::timeline::Rollback;
use super::{DIRECTORY, Runner, Verdict, options};
use crate::history::Damage;

impl Runner<'_> {
    /// Makes a backup and cuts the power. If the call succeeded, the backup must open. If the
    /// backup opens, it must equal the database.
    pub(super) fn back_up(&mut self, may_link: bool) -> Verdict {
        self.backups += 1;
        let dest = format!("/backup-{}", self.backups);
        let has_returned = self.run_maintenance(|db| match may_link {
            true => db.backup(&dest),
            false => db.backup_without_links(&dest),
        })?;
        let vfs = self.vfs.fork().power_cut();
        vfs.set_capacity(None);
        match Database::open_with(&dest, options(self.setup, &vfs).create_if_missing(false)) {
            Ok(db) => {
                let found = contents_of(&db).map_err(|error| format!("in a backup: {error:?}"))?;
                self.states_with_contents(&found, &db, Rollback::Nothing)?;
                discard(&vfs, db);
                self.tally.backups += 1;
            }
            Err(error) if has_returned => return Err(format!("a backup fails: {error:?}")),
            Err(_) => {}
        }
        // Remove the backup, since other checks look at every file on the disk.
        let names = self.vfs.files().into_iter().filter(|path| path.starts_with(&dest));
        names.for_each(|path| drop(self.vfs.delete(path)));
        Ok(())
    }

    pub(super) fn read_from_outside(&mut self) -> Verdict {
        if self.disk_may_fail() {
            return Ok(());
        }
        let vfs = self.vfs.fork();
        let failed = |error| format!("from outside: {error:?}");
        let db = Database::open_with(DIRECTORY, options(self.setup, &vfs).read_only(true));
        let db = db.map_err(failed)?;
        self.states_with_contents(&contents_of(&db).map_err(failed)?, &db, Rollback::Nothing)?;
        match &widerow::check_on(Arc::new(vfs), DIRECTORY.as_ref()).map_err(failed)?.damage[..] {
            [] => Ok(()),
            damage => Err(format!("a check of a sound database finds {damage:?}")),
        }
    }

    /// Checks and salvages a damaged copy. The check must blame only the damaged file, and the
    /// salvage must give a sound database. After damage to a data file, every row outside the
    /// ranges reported as lost must be unchanged.
    pub(super) fn salvage(&self, vfs: &SimVfs, damaged: &Path, damage: &Damage) -> Verdict {
        let (disk, dir, dest) = (Arc::new(vfs.clone()), DIRECTORY.as_ref(), "/saved".as_ref());
        let failed = |error| format!("in a salvage: {error:?}");
        let found = widerow::check_on(disk.clone(), dir).map_err(failed)?.damage;
        if found.iter().any(|damage| damage.cause.path() != Some(damaged)) {
            return Err(format!("a check blames another file: {found:?}"));
        }
        let is_catalog = found.iter().any(|damage| damage.loss == Loss::Catalog);
        let stale = if is_catalog { StaleRows::Keep } else { StaleRows::Drop };
        let lost = widerow::salvage_on(disk.clone(), dir, dest, stale).map_err(failed)?.damage;
        if !widerow::check_on(disk, dest).map_err(failed)?.damage.is_empty() {
            return Err("a salvage is damaged".into());
        }
        let mut saved = read(self, vfs, dest).map_err(failed)?;
        if damage.suffix != ".sst" {
            return Ok(());
        }
        let mut sound = read(self, &self.vfs.fork(), dir).map_err(failed)?;
        for damage in lost {
            let Loss::Rows { table, keys } = damage.loss else { continue };
            for (_, rows) in saved.get_mut(&table).into_iter().chain(sound.get_mut(&table)) {
                rows.retain(|row| !keys.contains(&row.key));
            }
        }
        (saved == sound).then_some(()).ok_or_else(|| format!("salvaged {saved:?}, not {sound:?}"))
    }
}

fn read(runner: &Runner<'_>, vfs: &SimVfs, dir: &Path) -> widerow::Result<Contents> {
    contents_of(&Database::open_with(dir, options(runner.setup, vfs).read_only(true))?)
}
