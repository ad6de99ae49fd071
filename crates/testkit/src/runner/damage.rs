//! Damaging one file in a copy of the disk.
//!
//! The engine must then give the right answer or an error that names the file. The one exception is
//! the log after its last recorded sync, which may be taken for a torn tail.

use std::path::Path;

use widerow::vfs::sim::SimVfs;
use widerow::{Database, Error, Remedy};

use super::crash::discard;
use super::observe::contents_of;
use super::timeline::Rollback;
use super::{Runner, Verdict, open};
use crate::history::{Damage, DamageKind};

impl Runner<'_> {
    pub(super) fn damage(&mut self, damage: &Damage) -> Verdict {
        if damage.after_close {
            self.reopen(|runner| runner.damage_copy(damage))
        } else {
            self.damage_copy(damage)
        }
    }

    fn damage_copy(&mut self, damage: &Damage) -> Verdict {
        let vfs = self.vfs.fork();
        let mut files = vfs.files();
        files.retain(|path| path.to_string_lossy().ends_with(damage.suffix));
        let Some(index) = damage.file.checked_rem(files.len()) else { return Ok(()) };
        let path = &files[index];
        let offset = damage_file(&vfs, path, damage).map_err(|error| error.to_string())?;
        // With only the lock and the reserve left, the directory passes for a new database.
        let is_reserve = |path: &Path| path.file_stem() == Some("RESERVE".as_ref());
        if vfs.files().iter().all(|path| path.ends_with("LOCK") || is_reserve(path)) {
            return Ok(());
        }
        self.tally.damaged_files += 1;
        let salvaged = self.salvage(&vfs.fork(), path, damage);
        let verdict = match open(self.setup, &vfs) {
            Ok(db) => {
                let verdict = self.judge_damaged(&db, path, damage);
                discard(&vfs, db);
                verdict
            }
            Err(error) => self.judge_report(&error, path),
        };
        verdict
            .and(salvaged)
            .map_err(|problem| format!("with {path:?} damaged at {offset}: {problem}"))
    }

    fn judge_damaged(&mut self, db: &Database, path: &Path, damage: &Damage) -> Verdict {
        // Only truncation can remove whole records and leave no torn tail to report.
        let may_have_lost_tail = damage.suffix == ".log"
            && (db.torn_tail().is_some() || damage.kind == DamageKind::Truncate);
        let rollback = if may_have_lost_tail { Rollback::Unmarked } else { Rollback::Nothing };
        let before = contents_of(db);
        // A compaction must not give damaged bytes a good checksum, nor drop them.
        let after = db.compact().and_then(|()| contents_of(db));
        for answer in [&before, &after] {
            match answer {
                Ok(found) => drop(self.states_with_contents(found, db, rollback)?),
                Err(error) => return self.judge_report(error, path),
            }
        }
        Ok(())
    }

    fn judge_report(&mut self, error: &Error, path: &Path) -> Verdict {
        if error.kind().remedy() != Remedy::Repair || error.path() != Some(path) {
            return Err(format!("the error does not blame the file: {error:?}"));
        }
        self.tally.damage_reports += 1;
        Ok(())
    }
}

/// Damages the file, and returns the offset of the damage.
fn damage_file(vfs: &SimVfs, path: &Path, damage: &Damage) -> widerow::Result<u64> {
    // Most of a log is preallocated zeros, so aim at the part that is in use.
    let bytes = vfs.contents(path)?;
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 20);
    let offset = damage.place.checked_rem(used.min(bytes.len())).unwrap_or(0) as u64;
    match damage.kind {
        DamageKind::FlipBit(bit) if !bytes.is_empty() => vfs.flip_bit(path, offset, bit)?,
        DamageKind::Truncate => vfs.truncate(path, offset)?,
        _ => vfs.delete(path)?,
    }
    Ok(offset)
}
