//! The `export` command. The work is done in `widerow_transfer`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Args, ValueEnum};
use widerow_transfer::Format;

use crate::session::{self, Access, Session};
use crate::terminal;

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow export users > users.jsonl
  widerow export users --format csv > users.csv")]
pub struct Export {
    /// The table's name
    table: String,
    /// What to write
    #[arg(long, value_enum, default_value_t = FormatArg::Jsonl)]
    format: FormatArg,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatArg {
    /// The schema, and every version with its type and timestamp
    Jsonl,
    /// The latest value of each column, for a spreadsheet
    Csv,
    /// The same, with tabs
    Tsv,
}

impl Export {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let (db, table) =
            (session.database(Access::Read)?, session.table(&self.table, Access::Read)?);
        session::warn_of_hidden_cells(&db, std::slice::from_ref(&table))?;
        let is_for_terminal = io::stdout().is_terminal();
        let format = match self.format {
            FormatArg::Jsonl => Format::JsonLines,
            FormatArg::Csv => Format::Delimited { delimiter: b',', is_for_terminal },
            FormatArg::Tsv => Format::Delimited { delimiter: b'\t', is_for_terminal },
        };
        let bar =
            terminal::progress(None, if is_for_terminal { "" } else { "{bytes} {bytes_per_sec}" });
        let mut out = io::BufWriter::with_capacity(256 << 10, bar.wrap_write(&mut session.out));
        widerow_transfer::export(&table, format, &mut out)?;
        Ok(io::Write::flush(&mut out)?)
    }
}
