//! Printing the contents of one file, for debugging.

use std::fmt::{self, Arguments};
use std::path::Path;
use std::sync::Arc;

use widerow_model::errors;
use widerow_row::{Body, Entry, Record};
use widerow_sstable::{FileStore, SsTable, WalkItem};
use widerow_vfs::{OsVfs, Vfs};
use widerow_wal::{LogItem, LogReader, malformed_record};

use super::damage::DisplayRange;
use super::unmapped_file_store;
use crate::engine::clock::Leap;
use crate::engine::directory::{LOG_EXTENSION, MANIFEST, number_of};
use crate::engine::state::manifest;
use crate::engine::{LogRecord, Manifest, TableState};
use crate::{Error, ErrorKind, Family, Result};

/// Explains a log segment, a data file or a manifest, by calling `print` with each line.
///
/// The lines are printable ASCII, for people: their form may change. Times are in microseconds.
/// All that can be read is shown, and then the first damage, if any, is returned as an error.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # widerow::Database::open(&dir)?;
/// widerow::dump(dir.path().join("MANIFEST"), |line| {
///     println!("{line}");
///     Ok::<_, widerow::Error>(())
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn dump<E: From<Error>>(
    path: impl AsRef<Path>,
    print: impl FnMut(Arguments<'_>) -> Result<(), E>,
) -> Result<(), E> {
    dump_on(Arc::new(OsVfs::default()), path.as_ref(), print)
}

/// As [`dump`], on any file system.
pub fn dump_on<E: From<Error>>(
    vfs: Arc<dyn Vfs>,
    path: &Path,
    mut print: impl FnMut(Arguments<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let vfs = widerow_vfs::read_only(vfs);
    vfs.open(path)?;
    let store = unmapped_file_store(vfs.clone(), path.parent().unwrap_or(path))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut dump = Dump { print: &mut print, first_damage: None };
    if name.starts_with(MANIFEST) {
        dump.manifest(&*vfs, path, &store)?;
    } else if path.extension().is_some_and(|extension| extension == LOG_EXTENSION) {
        dump.log(&*vfs, path)?;
    } else if let Some(number) = number_of(&name) {
        dump.data_file(&*SsTable::without_metadata(&store, number)?)?;
    } else {
        // A data file's checksums depend on its number.
        let problem = "expected a file named like MANIFEST, 000012.log or 000013.sst";
        return Err(errors::in_file(ErrorKind::InvalidInput, path, problem).into());
    }
    dump.first_damage.map_or(Ok(()), |damage| Err(damage.into()))
}

struct Dump<'a, E> {
    print: &'a mut dyn FnMut(Arguments<'_>) -> Result<(), E>,
    first_damage: Option<Error>,
}

macro_rules! say {
    ($dump:expr, $($line:tt)*) => { ($dump.print)(format_args!($($line)*)) };
}

impl<E> Dump<'_, E> {
    fn damage(&mut self, cause: Error) -> Result<(), E> {
        say!(self, "DAMAGE {}", cause.to_string().as_bytes().escape_ascii())?;
        self.first_damage.get_or_insert(cause);
        Ok(())
    }

    fn manifest(&mut self, vfs: &dyn Vfs, path: &Path, store: &Arc<FileStore>) -> Result<(), E> {
        let (bytes, unreadable) = manifest::read_around_errors(vfs, path);
        let manifest = match unreadable.map_or_else(|| manifest::decode(&bytes, path, store), Err) {
            Ok(manifest) => Some(manifest),
            Err(cause) => {
                self.damage(cause).map(|()| manifest::decode_any_copy(&bytes, path, store))?
            }
        };
        let Some(Manifest { state, clock, next_number, activity, .. }) = manifest else {
            return Ok(());
        };
        let (clock, resets) = (clock.as_micros(), state.clock_resets);
        say!(self, "manifest: clock @{clock}, lowered {resets} times, next number {next_number}")?;
        if let Some(Leap { since, lead }) = state.leap {
            let (since, exempt_tables) = (since.as_micros(), &state.exempt_tables);
            say!(
                self,
                "in doubt: a leap of {lead:?} to @{since}, which exempts tables {exempt_tables:?}"
            )?;
        }
        say!(self, "{activity:?}")?;
        state.logs.iter().try_for_each(|number| say!(self, "log {number:06}"))?;
        state.tables.iter().try_for_each(|table| self.table(table))
    }

    fn table(&mut self, table: &TableState) -> Result<(), E> {
        let TableState { id, name, schema, tree, swept_at, .. } = table;
        let name = Quoted(if name.is_empty() { b"(idempotency tokens)" } else { name.as_bytes() });
        let (epoch, unit, swept_at) = (tree.epoch, schema.granularity, swept_at.as_micros());
        say!(self, "table {id} {name}: epoch {epoch}, {unit:?}, swept @{swept_at}")?;
        self.families("  ", &schema.families)?;
        for (name, value) in &schema.metadata {
            say!(self, "  metadata {} = {}", Quoted(name.as_bytes()), Quoted(value))?;
        }
        for barrier in &tree.barriers {
            let (epoch, clock) = (barrier.epoch, barrier.clock.as_micros());
            say!(self, "  barrier: below epoch {epoch}, first apply as of @{clock}")?;
            self.families("    ", &barrier.families)?;
        }
        for tombstone in &tree.range_tombstones {
            say!(
                self,
                "  deleted below epoch {}: rows {}",
                tombstone.epoch,
                DisplayRange(&tombstone.keys)
            )?;
        }
        for run in &tree.runs {
            say!(self, "  run {}", run.id())?;
            for slice in run.slices() {
                let (file, epoch, keys) =
                    (slice.file.metadata(), slice.epoch, DisplayRange(&slice.keys));
                let (number, bytes, compression) = (file.number, file.size_bytes, file.compression);
                say!(
                    self,
                    "    file {number:06}: {bytes} bytes, {compression:?}, epoch {epoch}, rows {keys}"
                )?;
            }
        }
        Ok(())
    }

    fn families(&mut self, indent: &str, families: &[Family]) -> Result<(), E> {
        families.iter().try_for_each(|Family { name, rule, aggregate, .. }| match aggregate {
            Some(aggregate) => say!(self, "{indent}family {name}: {rule}, {aggregate:?}"),
            None => say!(self, "{indent}family {name}: {rule}"),
        })
    }

    fn log(&mut self, vfs: &dyn Vfs, path: &Path) -> Result<(), E> {
        let mut log = LogReader::default();
        log.catch_up(vfs, &[path.into()]);
        say!(self, "log segment: {} bytes of records", log.record_bytes())?;
        log.read(|found| match found {
            LogItem::Payload { path, offset, bytes } => match self.payload(offset, bytes)? {
                true => Ok(()),
                false => self.damage(malformed_record(path, offset)),
            },
            LogItem::Damage(cause) => self.damage(cause),
        })?;
        log.torn_tail().map_or(Ok(()), |tail| {
            say!(self, "unfinished write at offset {}: {} bytes", tail.offset, tail.bytes)
        })
    }

    /// Prints one log record. Returns false if it is malformed.
    fn payload(&mut self, offset: u64, bytes: &[u8]) -> Result<bool, E> {
        let Some(mut payload) = LogRecord::decode(bytes) else { return Ok(false) };
        let what = if payload.has_more() { "commit" } else { "clock reading" };
        say!(self, "{what} at offset {offset}: @{}", payload.clock.as_micros())?;
        while payload.has_more() {
            let Some((table, epoch, record)) = payload.next_delta() else { return Ok(false) };
            self.record(format_args!(" of table {table}, epoch {epoch}"), &record)?;
        }
        Ok(true)
    }

    fn data_file(&mut self, file: &SsTable) -> Result<(), E> {
        say!(self, "data file: {} bytes", file.metadata().size_bytes)?;
        file.walk(|part| match part {
            WalkItem::Block { page, is_packed, records } => {
                let kind = if is_packed { "packed block" } else { "block" };
                say!(self, "{kind} at offset {}: {} bytes", page.start, page.end - page.start)?;
                records
                    .iter()
                    .try_for_each(|record| self.record(format_args!(""), &record.as_ref()))
            }
            WalkItem::Corruption(corruption) => self.damage(corruption.cause),
        })
    }

    fn record(&mut self, origin: Arguments<'_>, record: &Record<&[u8]>) -> Result<(), E> {
        let sequel = if record.continued() { ", continued" } else { "" };
        say!(self, "  row {}{origin}{sequel}", Quoted(record.key()))?;
        if record.row_deleted() {
            say!(self, "    delete row")?;
        }
        let mut before: Option<Entry<'_>> = None;
        for entry in record.entries() {
            let (family, qualifier) = (entry.family.escape_ascii(), Quoted(entry.qualifier));
            let before = before.replace(entry).filter(|before| before.family == entry.family);
            if entry.family_deleted && before.is_none() {
                say!(self, "    delete family {family}")?;
            }
            if entry.column_deleted && before.is_none_or(|it| it.qualifier != entry.qualifier) {
                say!(self, "    delete column {family}:{qualifier}")?;
            }
            let cell = format_args!("{family}:{qualifier} @{}", entry.timestamp.as_micros());
            match entry.body {
                Body::Bytes(bytes) => say!(self, "    {cell} = b{}", Quoted(bytes)),
                Body::Text(text) => say!(self, "    {cell} = {}", Quoted(text)),
                Body::Int(number) => say!(self, "    {cell} = {number}"),
                Body::Float(number) => say!(self, "    {cell} = {number:?}"),
                Body::Bool(truth) => say!(self, "    {cell} = {truth}"),
                Body::DeleteDownTo(oldest) => {
                    say!(self, "    delete versions {cell} down to @{}", oldest.as_micros())
                }
                Body::Marker => Ok(()),
            }?;
        }
        Ok(())
    }
}

struct Quoted<'a>(&'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}
