//! Storing a source's lines, and recording exactly which of them are stored.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use widerow::{Durability, Error, ErrorKind, Loader, Mutation, Remedy, Result};
use widerow_client::{Database, Table};
use widerow_request::check;

use super::keys::SeenKeys;
use super::report::{Imported, Stopped, error_of};
use super::settings::Import;
use super::source::Source;
use crate::cells::PART_BYTES;
use crate::expiry::Expiry;

const BATCH_LINES: usize = 512;
/// How soon an interruption is noticed while the input is silent.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Lines on their way from the reading thread. Their mutations go back, to be used again.
#[derive(Default)]
struct Batch {
    mutations: Vec<Mutation>,
    /// The line number of each mutation that is in use.
    lines: Vec<u64>,
    /// Set in the last batch: the source, or the line at which it failed.
    ending: Option<Result<Box<dyn Source>, (u64, Error)>>,
}

/// Writes batches to the table, through a bulk loader where that is possible.
struct Store {
    table: Table,
    loader: Option<Loader>,
    expiry: Expiry,
    seen_keys: Option<SeenKeys>,
    stored: Imported,
    in_doubt_through: Option<u64>,
}

/// Reads `source` on a new thread, and stores its lines on this one.
pub fn run(
    import: &Import,
    db: &Database,
    table: &Table,
    source: Box<dyn Source>,
) -> Result<Imported, Box<Stopped>> {
    let mut store = Store::new(import, db, table).map_err(Stopped::before_start)?;
    let ((to_store, batches), (to_reader, spent)) = (mpsc::sync_channel(4), mpsc::channel());
    // The reading thread is never joined, since it may be waiting for input that will not come.
    let from_line = import.from_line;
    let reader = thread::Builder::new().spawn(move || read(source, from_line, to_store, spent));
    reader.map_err(|cause| Stopped::before_start(Error::new(ErrorKind::Io, cause.to_string())))?;

    let mut failure = loop {
        let mut batch = match batches.recv_timeout(POLL_INTERVAL) {
            // An interruption also ends the program that feeds a pipe, perhaps within a line.
            _ if import.interrupt.load(Relaxed) => {
                break Some((None, Error::new(ErrorKind::Closed, "interrupted")));
            }
            Ok(batch) => batch,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(_) => break Some((None, Error::new(ErrorKind::Io, "reading ended in a panic"))),
        };
        let written = store.write(&batch.mutations[..batch.lines.len()], &batch.lines);
        match (written, batch.ending.take()) {
            (Err((line, cause)), _) | (_, Some(Err((line, cause)))) => {
                break Some((Some(line), cause));
            }
            (_, Some(Ok(source))) => {
                source.add_notes(&mut store.stored);
                break None;
            }
            (_, None) => drop(to_reader.send(batch.mutations)),
        }
    };
    if let Err(cause) = store.finish(db, failure.is_none() || !import.is_atomic) {
        failure = failure.or(Some((None, cause)));
    }
    let Store { stored, in_doubt_through, .. } = store;
    match failure {
        None => Ok(stored),
        Some((line, cause)) => Err(Stopped { cause, line, stored, in_doubt_through }.into()),
    }
}

/// The reading thread. `spent` brings back mutations, whose memory is used again.
fn read(
    mut source: Box<dyn Source>,
    from_line: u64,
    to_store: SyncSender<Batch>,
    spent: Receiver<Vec<Mutation>>,
) {
    loop {
        let mut batch =
            Batch { mutations: spent.try_recv().unwrap_or_default(), ..Batch::default() };
        let has_more = fill(&mut *source, from_line, &mut batch);
        if !matches!(has_more, Ok(true)) {
            let line = source.line();
            batch.ending = Some(has_more.map(|_| source).map_err(|cause| (line, error_of(cause))));
            return drop(to_store.send(batch));
        } else if to_store.send(batch).is_err() {
            return;
        }
    }
}

/// Fills a batch. Returns false at the end of the source.
fn fill(
    source: &mut dyn Source,
    from_line: u64,
    Batch { mutations, lines, .. }: &mut Batch,
) -> anyhow::Result<bool> {
    // A mutation that has held a large line is dropped, or it would keep that memory.
    mutations.retain(|mutation| mutation.size_bytes() < PART_BYTES / 64);
    let mut bytes = 0;
    while lines.len() < BATCH_LINES && bytes < PART_BYTES {
        if !source.advance()? {
            return Ok(false);
        } else if source.line() >= from_line {
            if mutations.len() == lines.len() {
                mutations.push(Mutation::row([]));
            }
            source.fill(&mut mutations[lines.len()])?;
            bytes += mutations[lines.len()].size_bytes();
            lines.push(source.line());
        }
    }
    Ok(true)
}

impl Store {
    fn new(import: &Import, db: &Database, table: &Table) -> Result<Self> {
        let schema = table.schema()?;
        let aggregates =
            import.key.is_empty() && schema.families.iter().any(|it| it.aggregate.is_some());
        let reads = aggregates || import.has_counters();
        // Keys are meant to repeat in an export's wide rows, and in counters with no timestamp.
        let keys_may_repeat =
            import.key.is_empty() || import.has_counters() && import.timestamp.is_none();
        let embedded = table.embedded().ok();
        let loader = embedded.filter(|_| !reads).map(widerow::Table::loader).transpose()?;
        if import.is_atomic && loader.is_none() {
            let message = "an atomic import needs a directory, and no counters or aggregates";
            return Err(Error::invalid(message));
        }
        let table =
            embedded.map_or(table.clone(), |it| it.with_durability(Durability::Buffered).into());
        Ok(Self {
            table,
            loader,
            expiry: Expiry::new(db, &schema),
            seen_keys: (!keys_may_repeat).then(SeenKeys::default),
            stored: Imported::default(),
            in_doubt_through: None,
        })
    }

    /// Stores the lines up to the first that fails.
    fn write(&mut self, mutations: &[Mutation], lines: &[u64]) -> Result<(), (u64, Error)> {
        let mut sent = self.send_together(mutations).map(Vec::into_iter);
        for (mutation, &line) in mutations.iter().zip(lines) {
            let result = match (&mut self.loader, sent.as_mut().and_then(Iterator::next)) {
                (Some(loader), _) => loader.add(mutation),
                (None, Some(result)) => result,
                (None, None) => self.table.apply(mutation).map(drop),
            };
            if let Err(cause) = result {
                let is_unknown = |error: &Error| error.kind().remedy() == Remedy::Verify;
                let later_may_be_stored = sent.is_some_and(|mut later| {
                    later.any(|it| it.err().is_none_or(|it| is_unknown(&it)))
                });
                let last = lines.last().copied().filter(|_| later_may_be_stored);
                self.in_doubt_through = last.or(is_unknown(&cause).then_some(line));
                return Err((line, cause));
            }
            self.stored.lines += 1;
            self.stored.bare_lines += u64::from(mutation.operations(true).len() == 0);
            self.stored.last_line = line;
            let too_old_cells = self.expiry.too_old_cells(mutation);
            self.stored.too_old_cells += too_old_cells;
            self.stored.too_old_lines += u64::from(too_old_cells > 0);
            if let Some(seen_keys) = &mut self.seen_keys {
                seen_keys.add(mutation, line, &mut self.stored.repeats);
            }
        }
        Ok(())
    }

    /// Sends a batch at once, and gives each line's result. Gives `None` if the lines must go one
    /// by one, so that none is stored after one that is refused.
    fn send_together(&self, mutations: &[Mutation]) -> Option<Vec<Result<()>>> {
        if self.loader.is_some() {
            None
        } else if let Ok(table) = self.table.embedded() {
            match table.apply_all(mutations) {
                Err(error) if error.kind().remedy() != Remedy::Verify => None,
                result => Some(vec![result.map(drop); mutations.len()]),
            }
        } else {
            let is_plain = |it: &Mutation| Loader::takes(it) && check::mutation(it).is_ok();
            let results =
                mutations.iter().all(is_plain).then(|| self.table.apply_each(mutations))?;
            Some(results.into_iter().map(|result| result.map(drop)).collect())
        }
    }

    /// Makes the stored lines durable. If `keeps` is false, discards the bulk load instead.
    fn finish(&mut self, db: &Database, keeps: bool) -> Result<()> {
        let is_load = self.loader.is_some();
        let result = match self.loader.take() {
            Some(loader) if keeps && self.stored.lines > 0 => loader.finish(),
            Some(_) => Ok(()),
            None => db.embedded().map_or(Ok(()), widerow::Database::sync),
        };
        if result.as_ref().is_err_and(|error| !is_load || error.kind().remedy() == Remedy::Verify) {
            self.in_doubt_through = self.in_doubt_through.or(Some(self.stored.last_line));
        }
        if result.is_err() || !keeps {
            self.stored = Imported::default();
        }
        result
    }
}
