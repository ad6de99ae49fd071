//! What a command runs in: the database, which is opened when it is first asked for, and the output.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use widerow::{ErrorKind, Options};
use widerow_client::{Database, Table, is_remote};
use widerow_transfer::Expiry;

use crate::suggest;
use crate::terminal::{self, report};

const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);
/// A smaller lead is an ordinary correction of the system's clock.
const NOTABLE_CLOCK_LEAD: Duration = Duration::from_mins(1);
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// What a command does with the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Takes no lock, so it works beside a running service.
    Read,
    Write,
    /// Also makes a missing database, which for other commands is more likely a mistyped path.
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
        let unnamed = || crate::usage_error("name the database with --db DIR, or in WIDEROW_DB");
        self.address.as_deref().ok_or_else(unnamed)
    }

    /// The first call opens it, and [`Self::finish`] closes it.
    pub fn database(&mut self, access: Access) -> Result<Database> {
        let db = match self.db.take() {
            Some(db) => db,
            None => open(self.address()?, &self.options, access)?,
        };
        Ok(self.db.insert(db).clone())
    }

    /// For what only a directory can do.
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

/// Waits a while for a directory that is locked.
pub fn open(address: &Path, options: &Options, access: Access) -> Result<Database> {
    let create = access == Access::Create;
    let embedded = options.clone().create_if_missing(create).read_only(access == Access::Read);
    let mut options = widerow_client::Options::default();
    options.embedded = embedded;
    let start = Instant::now();
    loop {
        let error = match Database::open_with(address, options.clone()) {
            Ok(db) => {
                db.embedded().into_iter().for_each(warn_of_findings);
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

fn warn_of_findings(db: &widerow::Database) {
    if let Some(tail) = db.torn_tail() {
        let (path, bytes, offset) = (tail.path.display(), tail.bytes, tail.offset);
        let cause = "a crash left them unfinished";
        report(
            "warning",
            format_args!("{path}: dropped {bytes} bytes at offset {offset}; {cause}"),
        );
    }
    let lead = db.clock_lead();
    if lead >= NOTABLE_CLOCK_LEAD {
        let (seconds, effect) = (
            lead.as_secs(),
            "timestamps and expiry follow the database's until 'widerow clock --lower'",
        );
        let fact = format_args!("the database's clock is {seconds}s ahead of the system's");
        report("warning", format_args!("{fact}; {effect}"));
    }
}

/// For a command whose result lasts, and could lack cells or keep them because of a doubtful clock.
/// Gives whether it has warned.
pub fn warn_of_hidden_cells(db: &Database, tables: &[Table]) -> Result<bool> {
    for table in tables {
        if Expiry::new(db, &*table.schema()?).is_possible()
            && let Some(leap) = table.clock_doubt()?
        {
            let (seconds, name) = (leap.as_secs(), terminal::name(table.name().as_bytes()));
            let fact =
                format_args!("the system's clock has leapt {seconds}s, which is not believed yet");
            let effect = format_args!("what that expires in {name} is hidden but kept");
            report("warning", format_args!("{fact}; {effect}; see 'widerow clock --help'"));
            return Ok(true);
        }
    }
    Ok(false)
}
