//! Harming one file of a copy of the disk. What follows is the right answer or an error that
//! names the file, except that the unsealed end of the log may be taken for a torn tail.

use std::path::Path;

use widerow::vfs::sim::SimVfs;
use widerow::{Database, Error, Remedy};

use super::crash::discard;
use super::observe::contents_of;
use super::timeline::Loss;
use super::{Run, Verdict, open};
use crate::history::{Damage, Harm};

impl Run<'_> {
    pub(super) fn damage(&mut self, damage: &Damage) -> Verdict {
        if damage.after_close {
            self.reopen(|run| run.damage_copy(damage))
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
        let offset = harm(&vfs, path, damage).map_err(|error| error.to_string())?;
        // Without its manifest or any other file of substance, this is a new database.
        if vfs
            .files()
            .iter()
            .all(|path| path.ends_with("LOCK") || path.file_stem() == Some("RESERVE".as_ref()))
        {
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
            .map_err(|problem| format!("with {path:?} harmed at {offset}: {problem}"))
    }

    fn judge_damaged(&mut self, db: &Database, path: &Path, damage: &Damage) -> Verdict {
        // Only a cut can remove whole records and leave no trace to report.
        let may_have_lost_tail = db.torn_tail().is_some() || damage.harm == Harm::Truncate;
        let loss = if damage.suffix == ".log" && may_have_lost_tail {
            Loss::Unsealed
        } else {
            Loss::Nothing
        };
        let before = contents_of(db);
        // A compaction must not give damaged bytes a good checksum, nor drop them.
        let after = db.compact().and_then(|()| contents_of(db));
        for answer in [&before, &after] {
            match answer {
                Ok(found) => drop(self.states_that_show(found, db, loss)?),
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

/// Returns the offset.
fn harm(vfs: &SimVfs, path: &Path, damage: &Damage) -> widerow::Result<u64> {
    // Most of a log is the zeros that lie ahead of its records.
    let bytes = vfs.contents(path)?;
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 20);
    let offset = damage.place.checked_rem(used.min(bytes.len())).unwrap_or(0) as u64;
    match damage.harm {
        Harm::FlipBit(bit) if !bytes.is_empty() => vfs.flip_bit(path, offset, bit)?,
        Harm::Truncate => vfs.truncate(path, offset)?,
        _ => vfs.delete(path)?,
    }
    Ok(offset)
}
