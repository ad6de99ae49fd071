//! Opens the database, and passes on what opening found.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use widerow::{Database, ErrorKind, Options};

use crate::terminal::report;

const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);
/// A smaller lead is an ordinary correction of the system's clock.
const NOTABLE_CLOCK_LEAD: Duration = Duration::from_mins(1);

pub fn open(directory: &Path, options: Options, create: bool) -> Result<Database> {
    let start = Instant::now();
    let db = loop {
        let error = match Database::open_with(directory, options.clone().create_if_missing(create))
        {
            Ok(db) => break db,
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::Locked if start.elapsed() < LOCK_WAIT => thread::sleep(LOCK_POLL),
            ErrorKind::Locked => bail!("{error}; gave up after {LOCK_WAIT:?}"),
            ErrorKind::NotFound if !create => bail!("{error}; create-table makes a new database"),
            _ => bail!(error),
        }
    };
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
        let (seconds, effect) = (lead.as_secs(), "timestamps and expiry follow the database's");
        let fact = format_args!("the database's clock is {seconds}s ahead of the system's");
        report("warning", format_args!("{fact}; {effect}"));
    }
    Ok(db)
}
