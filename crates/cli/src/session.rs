//! [`Session`] gives a command its output and its database, which is opened on first use.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::error::ErrorKind::MissingRequiredArgument;
use widerow::{ErrorKind, Options};
use widerow_client::{Database, Table, is_remote};
use widerow_transfer::Expiry;

use crate::suggest;
use crate::terminal::{self, warning};

/// How long a command waits for another process to unlock the directory.
const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);
/// The database's clock gets a warning if it is this far ahead. A smaller lead comes from an
/// ordinary correction of the system's clock.
const NOTABLE_CLOCK_LEAD: Duration = Duration::from_mins(1);
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// What a command does with the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Takes no lock, so it works beside a running service.
    Read,
    Write,
    /// Also creates the database if it is missing. Other commands take that for a mistyped path.
    Create,
}

pub struct Session {
    /// Standard output. It is flushed at the end.
    pub out: BufWriter<Stdout>,
    /// A command may change these before it asks for the database.
    pub options: Options,
    address: Option<PathBuf>,
    db: Option<Database>,
}

impl Session {
    pub fn new(address: Option<PathBuf>) -> Self {
        let out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout());
        Self { out, options: Options::default(), address, db: None }
    }

    /// What `--db` names, which must be a directory.
    pub fn directory(&self) -> Result<&Path> {
        ensure!(!is_remote(self.address()?), "this command works on a directory, not on a server");
        self.address()
    }

    fn address(&self) -> Result<&Path> {
        // clap cannot make a global option required, and some commands need none.
        let message = "name the database with --db DIR, or in WIDEROW_DB";
        let unnamed = || clap::Error::raw(MissingRequiredArgument, message).into();
        self.address.as_deref().ok_or_else(unnamed)
    }

    /// The database. The first call opens it, and [`Self::finish`] closes it.
    pub fn database(&mut self, access: Access) -> Result<Database> {
        let db = match self.db.take() {
            Some(db) => db,
            None => open(self.address()?, &self.options, access)?,
        };
        Ok(self.db.insert(db).clone())
    }

    /// The database, for a command that cannot work on a server.
    pub fn embedded(&mut self, access: Access) -> Result<widerow::Database> {
        self.directory()?;
        Ok(self.database(access)?.embedded()?.clone())
    }

    pub fn table(&mut self, name: &str, access: Access) -> Result<Table> {
        suggest::table(&self.database(access)?, name)
    }

    /// Flushes the output and closes the database. Either may fail.
    pub fn finish(mut self) -> [Result<()>; 2] {
        let flushed = self.out.flush().map_err(Into::into);
        [flushed, self.db.map_or(Ok(()), |db| Ok(db.close()?))]
    }
}

/// Opens a database. Waits up to [`LOCK_WAIT`] for a directory that is locked.
pub fn open(address: &Path, options: &Options, access: Access) -> Result<Database> {
    let create = access == Access::Create;
    let embedded = options.clone().create_if_missing(create).read_only(access == Access::Read);
    let mut options = widerow_client::Options::default();
    options.embedded = embedded;
    let start = Instant::now();
    loop {
        let error = match Database::open_with(address, options.clone()) {
            Ok(db) => {
                db.embedded().into_iter().for_each(warn_of_torn_tail_or_clock_lead);
                return Ok(db);
            }
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::Locked if start.elapsed() < LOCK_WAIT => thread::sleep(LOCK_POLL),
            ErrorKind::Locked => bail!("{error}; gave up after {LOCK_WAIT:?}"),
            ErrorKind::NotFound if !create => bail!("{error}; create-table makes a new database"),
            _ => bail!(error),
        }
    }
}

fn warn_of_torn_tail_or_clock_lead(db: &widerow::Database) {
    if let Some(tail) = db.torn_tail() {
        let (path, bytes, offset) = (tail.path.display(), tail.bytes, tail.offset);
        let cause = "a crash left them unfinished";
        warning!("{path}: dropped {bytes} bytes at offset {offset}; {cause}");
    }
    let lead = db.clock_lead();
    if lead >= NOTABLE_CLOCK_LEAD {
        let seconds = lead.as_secs();
        let effect = "timestamps and expiry follow the database's until 'widerow clock --lower'";
        let fact = format_args!("the database's clock is {seconds}s ahead of the system's");
        warning!("{fact}; {effect}");
    }
}

/// Warns if a leap of the clock that is still in doubt may be hiding cells of these tables, and says
/// whether it did. An export or a copy would lack those cells, and a compaction would keep them.
pub fn warn_of_hidden_cells(db: &Database, tables: &[Table]) -> Result<bool> {
    for table in tables {
        if Expiry::new(db, &*table.schema()?).is_possible()
            && let Some(leap) = table.clock_doubt()?
        {
            let (seconds, name) = (leap.as_secs(), terminal::name(table.name().as_bytes()));
            let fact =
                format_args!("the system's clock has leapt {seconds}s, which is not believed yet");
            let effect = format_args!("what that expires in {name} is hidden but kept");
            warning!("{fact}; {effect}; see 'widerow clock --help'");
            return Ok(true);
        }
    }
    Ok(false)
}
