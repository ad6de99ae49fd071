//! The `copy` command: its options, progress and messages. The work is done in `widerow_transfer`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use widerow_client::{Database, ErrorKind, Remedy, Table};
use widerow_transfer::Copied;

use crate::session::{self, Access, Session};
use crate::suggest;
use crate::terminal::{self, note, warning};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(after_help = "\
A copy that was cut short goes on when it is run again.

Examples:
  widerow copy data grpc://db.internal:8086
  widerow copy bigtable://my-project/my-instance data users")]
pub struct Copy {
    /// A directory, grpc://HOST:PORT, grpcs://HOST:PORT or bigtable://PROJECT/INSTANCE
    source: PathBuf,
    /// Another such address. A missing directory or table is made
    dest: PathBuf,
    /// Every table of the directory or the instance, if none is named
    table: Option<String>,
    /// Delete the cells that a table of DEST has and the source lacks, rather than stop
    #[arg(long)]
    overwrite: bool,
    /// Where DEST keeps milliseconds and versions share one, move the older ones back, rather than stop
    #[arg(long)]
    spread_versions: bool,
    /// How many ranges of keys to copy at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
}

impl Copy {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let source = session::open(&self.source, &session.options, Access::Read)?;
        let tables = suggest::tables(&source, self.table.as_deref())?;
        let may_hide = session::warn_of_hidden_cells(&source, &tables)?;
        let may_delete_hidden = may_hide && self.overwrite;
        ensure!(!may_delete_hidden, "--overwrite could delete cells that are only hidden");
        let dest = session::open(&self.dest, &session.options, Access::Create)?;
        for table in tables {
            let name = terminal::name(table.name().as_bytes());
            if self.table.is_none() && dest.embedded().is_err() && table.name().contains('/') {
                let advice = "copy another instance from grpc://HOST:PORT/PROJECT/INSTANCE";
                note!("{name} is left out; {advice}");
                continue;
            }
            let copied = self.copy(&table, &dest).map_err(|error| {
                let advice = match (error.kind(), error.kind().remedy()) {
                    (ErrorKind::AlreadyExists, _) if error.to_string().contains("a cell") => {
                        "; --overwrite deletes such cells"
                    }
                    (ErrorKind::InvalidInput, _) if error.to_string().contains("spread") => {
                        " (--spread-versions)"
                    }
                    (_, Remedy::Retry | Remedy::Verify) => "; run the copy again to go on",
                    _ => "",
                };
                anyhow!("{name}: {error}{advice}")
            })?;
            let Copied { rows, cells, written_cells, .. } = copied;
            let (rows, cells) = (terminal::count(rows, "row"), terminal::count(cells, "cell"));
            let written = terminal::count(written_cells, "cell");
            writeln!(session.out, "{name}: {rows} and {cells} verified; {written} written")?;
            session.out.flush()?;
            print_notes(&copied);
        }
        Ok(dest.close()?)
    }

    /// Copies one table, and shows its progress.
    fn copy(&self, table: &Table, dest: &Database) -> widerow::Result<Copied> {
        let (overwrite, spread_versions, threads) =
            (self.overwrite, self.spread_versions, self.threads.into());
        let copy =
            &widerow_transfer::Copy { overwrite, spread_versions, threads, ..Default::default() };
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let bar = terminal::progress(None, "{msg} {human_pos} rows, {elapsed}");
                while ended.recv_timeout(REDRAW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let is_verifying = copy.is_verifying.load(Relaxed);
                    bar.set_message(if is_verifying { "verifying" } else { "copying" });
                    bar.set_position(copy.rows_read.load(Relaxed));
                }
            });
            // Dropping the sender ends the thread that draws the progress.
            let _running = running;
            copy.run(table, dest)
        })
    }
}

/// Prints notes and warnings about what the destination could not keep exactly.
fn print_notes(Copied { expired_cells, redated_cells, untyped_cells, lost_metadata, .. }: &Copied) {
    if *expired_cells > 0 {
        let cells = terminal::count(*expired_cells, "cell");
        warning!("the target lacks {cells} of the source, too old for the family's rule to keep");
    }
    if *redated_cells > 0 {
        note!("{redated_cells} timestamps were moved back to whole milliseconds");
    }
    if *untyped_cells > 0 {
        note!("Bigtable keeps no types, so {untyped_cells} values became bytes");
    }
    if *lost_metadata {
        note!("Bigtable keeps no metadata, so the table's was left out");
    }
}
