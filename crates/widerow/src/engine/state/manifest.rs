//! The manifest: the whole [`State`], apart from the memtables, in one checksummed file.
//!
//! ```text
//! file    = copy  zeros to a multiple of 4 KiB  copy  crc32:u32
//! copy    = "widerowM"  version:u32  clock:signed  clock resets  next number  log*  table*
//!           activity*  boot*  leap*  exempt table*  crc32:u32
//! boot    = id  time:signed
//! leap    = since:signed  lead in milliseconds
//! table   = id  name:bytes  swept at:signed  epoch  granularity:u8  family*  (name value)*
//!           barrier*  range tombstone*  run*
//! family  = name:bytes  aggregate:u8  rule
//! barrier = epoch  clock:signed  family*
//! range tombstone = epoch  keys
//! run     = id  slice*
//! slice   = epoch  whole:u8  [keys]  file
//! file    = number  size  data size  zstd:u8  keys  bounds  (family:bytes bounds)*
//! bounds  = oldest:signed  newest:signed  depth  deletes:u8  deletes versions:u8
//! keys    = start:bytes  bounded:u8  [end:bytes]
//! ```
//!
//! Unmarked numbers are varints, and `x*` is a count and that many. There is at most one boot and
//! one leap, and version 1 ends before them. Writing all of it each time
//! costs a few hundred bytes a file, and leaves no torn tail to tell from damage. Nothing else says
//! which rows of the data files count, so a salvage needs the second copy if the first is damaged.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use widerow_bytes::codec::{Decoder, put_bytes, put_list, put_signed, put_varint};
use widerow_model::retention::Barrier;
use widerow_model::{Bounds, errors, rule_codec};
use widerow_sstable::{Compression, FileMetadata, FileStore, SsTable};
use widerow_tree::{RangeTombstone, Run, Slice};
use widerow_vfs::Vfs;

use super::{State, TableState};
use crate::engine::Activity;
use crate::engine::clock::{Boot, Clock, ClockReading, Leap};
use crate::{
    Aggregate, Error, ErrorKind, Family, Granularity, KeyRange, Result, Schema, TimeRange,
    Timestamp,
};

const MAGIC: &[u8; 8] = b"widerowM";
const VERSION: u32 = 2;
const AGGREGATES: [Option<Aggregate>; 4] =
    [None, Some(Aggregate::Sum), Some(Aggregate::Min), Some(Aggregate::Max)];
/// A file system's usual block, which a disk loses as a whole.
const PAGE_BYTES: usize = 4 << 10;

pub(crate) struct Manifest {
    pub state: State,
    /// The trusted time.
    pub clock: Timestamp,
    pub boot: Option<Boot>,
    pub next_number: u64,
    pub activity: Activity,
}

impl Manifest {
    pub fn new(now: Timestamp) -> Self {
        let (state, activity) = (State::new(now), Activity::default());
        Self { state, clock: now, boot: None, next_number: 1, activity }
    }

    /// A clock that resumes from the recorded time.
    pub fn start_clock(&self, vfs: Arc<dyn Vfs>) -> Clock {
        Clock::new(vfs, ClockReading { trusted: self.clock, leap: self.state.leap }, self.boot)
    }
}

pub(crate) fn encode(manifest: &Manifest) -> Vec<u8> {
    let &Manifest { ref state, clock, boot, next_number, mut activity } = manifest;
    let mut copy = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    put_signed(&mut copy, clock.as_micros());
    put_varint(&mut copy, state.clock_resets);
    put_varint(&mut copy, next_number);
    put_list(&mut copy, &state.logs, |out, number| put_varint(out, *number));
    put_list(&mut copy, &state.tables, |out, table| put_table(out, table));
    put_list(&mut copy, activity.fields(), |out, field| put_varint(out, *field));
    put_list(&mut copy, boot, |out, boot| {
        put_varint(out, boot.id);
        put_signed(out, boot.time.as_micros());
    });
    put_list(&mut copy, state.leap, |out, leap| {
        put_signed(out, leap.since.as_micros());
        put_varint(out, leap.lead.as_millis() as u64);
    });
    put_list(&mut copy, &state.exempt_tables, |out, id| put_varint(out, *id));
    copy.extend(crc32fast::hash(&copy).to_le_bytes());

    let mut out = copy.clone();
    out.resize(copy.len().next_multiple_of(PAGE_BYTES), 0);
    out.extend(copy);
    out.extend(crc32fast::hash(&out).to_le_bytes());
    out
}

pub(crate) fn decode(bytes: &[u8], path: &Path, store: &Arc<FileStore>) -> Result<Manifest> {
    let checked =
        bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    let (body, _) =
        checked.ok_or_else(|| errors::corrupt(path, 0, "the checksum does not match"))?;
    decode_copy(body, path, store).map(|(manifest, _)| manifest)
}

/// Decodes a damaged file from whichever copy is intact, if either is.
pub(crate) fn decode_any_copy(
    bytes: &[u8],
    path: &Path,
    store: &Arc<FileStore>,
) -> Option<Manifest> {
    let starts = (0..bytes.len()).step_by(PAGE_BYTES).map(|start| &bytes[start..]);
    starts.filter(|bytes| bytes.starts_with(MAGIC)).find_map(|bytes| {
        let (manifest, rest) = decode_copy(bytes, path, store).ok()?;
        let checksum = crc32fast::hash(&bytes[..bytes.len() - rest.len()]);
        rest.starts_with(&checksum.to_le_bytes()).then_some(manifest)
    })
}

/// Reads the file, with zeros for the pages that cannot be read. Also returns the error, if any.
pub(crate) fn read_around_errors(vfs: &dyn Vfs, path: &Path) -> (Vec<u8>, Option<Error>) {
    let cause = match vfs.read(path) {
        Ok(bytes) => return (bytes, None),
        Err(cause) => errors::missing_is_damage(cause),
    };
    let mut bytes = Vec::new();
    if let Ok(file) = vfs.open(path)
        && let Ok(size) = file.size()
        && bytes.try_reserve_exact(size as usize).is_ok()
    {
        bytes.resize(size as usize, 0);
        for (offset, page) in (0..).step_by(PAGE_BYTES).zip(bytes.chunks_mut(PAGE_BYTES)) {
            file.read_at(offset, page).unwrap_or_else(|_| page.fill(0));
        }
    }
    (bytes, Some(cause))
}

/// Decodes the copy that starts `bytes`. Also returns the rest, which starts with its checksum.
fn decode_copy<'a>(
    bytes: &'a [u8],
    path: &Path,
    store: &Arc<FileStore>,
) -> Result<(Manifest, &'a [u8])> {
    let decoder = &mut Decoder::new(bytes.strip_prefix(MAGIC).unwrap_or_default());
    let version = decoder.array().map_or(VERSION, u32::from_le_bytes);
    if !(1..=VERSION).contains(&version) {
        let problem = format!("format version {version} is not known to this release");
        return Err(errors::in_file(ErrorKind::UnsupportedFormat, path, problem));
    }
    manifest(decoder, version, store).map(|manifest| (manifest, decoder.rest())).ok_or_else(|| {
        let offset = (bytes.len() - decoder.rest().len()) as u64;
        errors::corrupt(path, offset, "the contents are malformed")
    })
}

fn manifest(decoder: &mut Decoder<'_>, version: u32, store: &Arc<FileStore>) -> Option<Manifest> {
    let (clock, clock_resets, next_number) = (time(decoder)?, counter(decoder)?, counter(decoder)?);
    let logs = decoder.list(Decoder::varint)?;
    let tables = decoder.list(|decoder| table(decoder, version, store).map(Arc::new))?;
    let mut activity = Activity::default();
    let recorded = decoder.list(Decoder::varint)?;
    activity.fields().into_iter().zip(recorded).for_each(|(field, value)| *field = value);
    let (mut boots, mut leaps, mut exempt_tables) = Default::default();
    if version >= 2 {
        boots = decoder.list(|it| Some(Boot { id: it.varint()?, time: time(it)? }))?;
        leaps = decoder.list(|it| {
            Some(Leap { since: time(it)?, lead: Duration::from_millis(it.varint()?) })
        })?;
        exempt_tables = decoder.list(Decoder::varint)?;
    }
    let state = State { tables, logs, clock_resets, leap: leaps.pop(), exempt_tables };
    let mut numbers = state.tables.iter().flat_map(|table| {
        let files = table.tree.slices().map(|slice| slice.file.metadata().number);
        files.chain(table.tree.runs.iter().map(|run| run.id())).chain([table.id])
    });
    let is_valid = state.is_well_formed() && numbers.all(|number| number < next_number);
    drop(numbers);
    is_valid.then_some(Manifest { state, clock, boot: boots.pop(), next_number, activity })
}

fn put_table(out: &mut Vec<u8>, table: &TableState) {
    let TableState { id, name, schema, tree, swept_at, .. } = table;
    put_varint(out, *id);
    put_bytes(out, name.as_bytes());
    put_signed(out, swept_at.as_micros());
    put_varint(out, tree.epoch);
    out.push(u8::from(schema.granularity == Granularity::Millis));
    put_list(out, &schema.families, put_family);
    put_list(out, &schema.metadata, |out, (name, value)| {
        put_bytes(out, name.as_bytes());
        put_bytes(out, value);
    });
    put_list(out, &tree.barriers, |out, barrier| {
        put_varint(out, barrier.epoch);
        put_signed(out, barrier.clock.as_micros());
        put_list(out, &*barrier.families, put_family);
    });
    put_list(out, &tree.range_tombstones, |out, tombstone| {
        put_varint(out, tombstone.epoch);
        put_keys(out, &tombstone.keys);
    });
    put_list(out, &tree.runs, |out, run| {
        put_varint(out, run.id());
        put_list(out, run.slices(), |out, slice| put_slice(out, slice));
    });
}

fn table(decoder: &mut Decoder<'_>, version: u32, store: &Arc<FileStore>) -> Option<TableState> {
    let (id, name, swept_at, epoch) =
        (decoder.varint()?, decoder.text()?, time(decoder)?, counter(decoder)?);
    let granularity = if flag(decoder)? { Granularity::Millis } else { Granularity::Micros };
    let mut schema = Schema::new(families(decoder)?).granularity(granularity);
    schema
        .metadata
        .extend(decoder.list(|decoder| Some((decoder.text()?.into(), decoder.bytes()?.into())))?);
    let mut table = TableState::new(id, name, schema, swept_at);
    let tree = &mut table.tree;
    tree.epoch = epoch;
    tree.memtables.clear();
    tree.barriers = decoder.list(|decoder| {
        let (epoch, clock) = (decoder.varint()?, time(decoder)?);
        Some(Barrier::new(epoch, families(decoder)?, clock))
    })?;
    tree.range_tombstones = decoder
        .list(|decoder| Some(RangeTombstone { epoch: decoder.varint()?, keys: keys(decoder)? }))?;
    // Slices of one file must share its handle, which deletes it when the last is gone.
    let mut files = HashMap::new();
    tree.runs = decoder.list(|decoder| {
        let id = decoder.varint()?;
        let slices = decoder.list(|decoder| slice(decoder, version, store, &mut files))?;
        let is_sorted = slices.is_sorted_by(|a, b| !a.keys.ends_after(&b.keys.start));
        is_sorted.then(|| Run::new(id, slices))
    })?;
    let is_valid = tree.runs.is_sorted_by(|a, b| a.id() > b.id())
        && tree.barriers.is_sorted_by(|a, b| a.epoch < b.epoch)
        && tree.barriers.last().is_none_or(|barrier| barrier.epoch <= epoch)
        && tree.slices().all(|slice| slice.epoch <= epoch);
    is_valid.then_some(table)
}

fn put_family(out: &mut Vec<u8>, family: &Family) {
    put_bytes(out, family.name.as_bytes());
    out.push(AGGREGATES.iter().take_while(|kind| **kind != family.aggregate).count() as u8);
    rule_codec::encode(out, &family.rule);
}

fn families(decoder: &mut Decoder<'_>) -> Option<Vec<Family>> {
    let families = decoder.list(|decoder| {
        let mut family = Family::new(decoder.text()?);
        family.aggregate = *AGGREGATES.get(usize::from(decoder.byte()?))?;
        Some(family.rule(rule_codec::decode(decoder)?))
    })?;
    Some(Schema::new(families).validated().ok()?.families)
}

fn put_slice(out: &mut Vec<u8>, slice: &Slice) {
    put_varint(out, slice.epoch);
    out.push(u8::from(slice.is_whole()));
    if !slice.is_whole() {
        put_keys(out, &slice.keys);
    }
    let file = slice.file.metadata();
    [file.number, file.size_bytes, file.data_bytes]
        .into_iter()
        .for_each(|word| put_varint(out, word));
    out.push(u8::from(file.compression == Compression::Zstd));
    put_keys(out, &file.keys);
    put_bounds(out, &file.bounds);
    put_list(out, &file.families, |out, (name, bounds)| {
        put_bytes(out, name);
        put_bounds(out, bounds);
    });
}

fn slice(
    decoder: &mut Decoder<'_>,
    version: u32,
    store: &Arc<FileStore>,
    files: &mut HashMap<u64, Arc<SsTable>>,
) -> Option<Arc<Slice>> {
    let epoch = decoder.varint()?;
    let narrowed = if flag(decoder)? { None } else { Some(keys(decoder)?) };
    let metadata = FileMetadata {
        number: decoder.varint()?,
        size_bytes: counter(decoder)?,
        data_bytes: counter(decoder)?,
        // A sweep rewrites every LZ4 file, so this has it convert those of format 1.
        compression: if flag(decoder)? && version >= 2 {
            Compression::Zstd
        } else {
            Compression::Lz4
        },
        keys: keys(decoder)?,
        bounds: bounds(decoder)?,
        families: decoder.list(|decoder| Some((decoder.bytes()?.into(), bounds(decoder)?)))?,
    };
    let keys = narrowed.unwrap_or_else(|| metadata.keys.clone());
    let file = files
        .entry(metadata.number)
        .or_insert_with(|| SsTable::new(store.clone(), metadata))
        .clone();
    (keys.end.is_some() && !keys.is_empty()).then(|| Arc::new(Slice { file, keys, epoch }))
}

fn put_bounds(out: &mut Vec<u8>, bounds: &Bounds) {
    put_signed(out, bounds.times.oldest.as_micros());
    put_signed(out, bounds.times.newest.as_micros());
    put_varint(out, bounds.depth.into());
    out.extend([bounds.deletes, bounds.deletes_versions].map(u8::from));
}

fn bounds(decoder: &mut Decoder<'_>) -> Option<Bounds> {
    let times = TimeRange { oldest: time(decoder)?, newest: time(decoder)? };
    Some(Bounds {
        times,
        depth: decoder.number()?,
        deletes: flag(decoder)?,
        deletes_versions: flag(decoder)?,
    })
}

fn put_keys(out: &mut Vec<u8>, keys: &KeyRange) {
    put_bytes(out, &keys.start);
    out.push(u8::from(keys.end.is_some()));
    keys.end.iter().for_each(|end| put_bytes(out, end));
}

fn keys(decoder: &mut Decoder<'_>) -> Option<KeyRange> {
    let start = decoder.bytes()?.into();
    Some(KeyRange { start, end: if flag(decoder)? { Some(decoder.bytes()?.into()) } else { None } })
}

fn time(decoder: &mut Decoder<'_>) -> Option<Timestamp> {
    decoder.signed().map(Timestamp::from_micros)
}

fn flag(decoder: &mut Decoder<'_>) -> Option<bool> {
    decoder.byte().filter(|byte| *byte <= 1).map(|byte| byte == 1)
}

/// A number that will be incremented, and so must be far from overflowing.
fn counter(decoder: &mut Decoder<'_>) -> Option<u64> {
    decoder.varint().filter(|number| *number < 1 << 56)
}
