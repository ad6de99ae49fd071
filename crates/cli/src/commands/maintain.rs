//! Commands that back up, verify, repair and explain files.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::HumanBytes;
use widerow::{Damage, Loss, StaleRows};

use crate::session::{Access, Session};
use crate::terminal::{self, count, note};

#[derive(Args)]
#[command(after_help = "\
A backup opens as a database. To restore it, point --db at it, or at a backup of it.

Examples:
  widerow backup backups/monday
  widerow backup /mnt/other-disk/monday --no-links")]
pub struct Backup {
    /// A directory that is missing or empty
    dest: PathBuf,
    /// Copy every file. Hard links are quicker, but share any damage with the database
    #[arg(long)]
    no_links: bool,
}

impl Backup {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let db = session.embedded(Access::Read)?;
        let made = match self.no_links {
            true => db.backup_without_links(&self.dest)?,
            false => db.backup(&self.dest)?,
        };
        let files = count(made.files, "file");
        writeln!(session.out, "backed up {} in {files}", HumanBytes(made.file_bytes))?;
        if made.linked_bytes > 0 {
            let linked = HumanBytes(made.linked_bytes);
            note!(
                "{linked} is in hard links, which share any damage with the database; --no-links copies it"
            );
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "\
Example:
  widerow check || widerow salvage data-saved")]
pub struct Check {}

impl Check {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let found = widerow::check(session.directory()?)?;
        if let Some(tail) = &found.torn_tail {
            note!("{tail}, which is no damage");
        }
        if found.replaced_files > 0 {
            note!("the writer replaced {} during the check", count(found.replaced_files, "file"));
        }
        // A closed pipe must not turn damage into success.
        let listed = print_damage(session, &found.damage);
        let is_sound = found.damage.is_empty();
        ensure!(is_sound, "the database is damaged; restore a backup, or run salvage");
        listed?;
        let (bytes, files) = (HumanBytes(found.bytes), found.files);
        Ok(writeln!(session.out, "sound: {bytes} in {files} data files and the log")?)
    }
}

#[derive(Args)]
#[command(after_help = "\
The damaged directory is never changed.

Example:
  widerow --db data salvage data-saved")]
pub struct Salvage {
    /// A directory that is missing or empty
    dest: PathBuf,
    /// Keep older cells of the lost rows, although they may have been deleted or overwritten
    #[arg(long)]
    keep_stale_rows: bool,
}

impl Salvage {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let stale = if self.keep_stale_rows { StaleRows::Keep } else { StaleRows::Drop };
        let done = widerow::salvage(session.directory()?, &self.dest, stale)?;
        print_damage(session, &done.damage)?;
        if done.stale_rows > 0 {
            let fate = match stale {
                StaleRows::Keep => "kept",
                _ => "left out; --keep-stale-rows keeps them",
            };
            let rows = done.stale_rows;
            writeln!(session.out, "{rows} of those rows have older cells, which were {fate}")?;
        }
        let is_whole = done.damage.iter().all(|damage| damage.loss == Loss::Nothing);
        let extent = if is_whole { "everything" } else { "all the rest" };
        Ok(writeln!(session.out, "salvaged {extent}")?)
    }
}

fn print_damage(session: &mut Session, damage: &[Damage]) -> Result<()> {
    for Damage { cause, loss, .. } in damage {
        writeln!(session.out, "{}", terminal::name(cause.to_string().as_bytes()))?;
        let mut line = format!("  lost: {loss}");
        if let Loss::Commits { after, before } = *loss {
            line.extend(after.map(|time| format!("; after {}", terminal::time(time))));
            line.extend(before.map(|time| format!("; before {}", terminal::time(time))));
        }
        writeln!(session.out, "{line}")?;
    }
    Ok(())
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow dump data/MANIFEST
  widerow dump data/000012.sst | less")]
pub struct Dump {
    /// A file of a database, under its own name
    file: PathBuf,
}

impl Dump {
    pub fn run(self, session: &mut Session) -> Result<()> {
        widerow::dump(&self.file, |line| Ok(writeln!(session.out, "{line}")?))
    }
}
