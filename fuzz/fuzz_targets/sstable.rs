//! Reads, in every way, a sorted file in which one page was patched and given a valid checksum.

#![no_main]

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use widerow::vfs::sim::SimVfs;
use widerow::{Remedy, Result, TimeRange, Timestamp};
use widerow_fuzz::{FAMILIES, merge, patch};
use widerow_model::HashedKey;
use widerow_row::{Body, Builder, Deletes, Delta, Entry, masked_cells};
use widerow_sstable::{
    BlockOptions, CacheGuard, CacheLookup, Compression, Cursor, FileMetadata, FileStore,
    FileStoreOptions, ReadOptions, RowHint, SsTable, Writer,
};
use widerow_testkit::Choices;

const NUMBER: u64 = 1;
const CHECKSUM_BYTES: usize = 4;

/// An undamaged file.
struct Template {
    bytes: Vec<u8>,
    metadata: FileMetadata,
    /// The pages' ranges without their checksums, the last page first.
    pages: Vec<Range<usize>>,
    rows: u8,
}

/// Many rows in a block, under each codec; more blocks than one partition holds; and packed blocks,
/// with dictionaries and a symbol table. Patches reach the payloads through packed blocks, the pages
/// too small to shrink, and LZ4's literal bytes.
static TEMPLATES: LazyLock<[Template; 4]> = LazyLock::new(|| {
    let (lz4, zstd) = (Compression::Lz4, Compression::Zstd);
    let plain = |bytes| BlockOptions { bytes, max_packed_ratio: 0.0 };
    let packed = BlockOptions { bytes: 48, max_packed_ratio: f64::MAX };
    [
        template(12, plain(200), lz4),
        template(12, plain(400), zstd),
        template(90, plain(1), lz4),
        template(40, packed, zstd),
    ]
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let choices = &mut Choices::Bytes(input);
    let template = &TEMPLATES[choices.below(TEMPLATES.len())];
    let memory_map = choices.one_in(2);
    let read_options =
        ReadOptions { times: TimeRange::new(time(choices.below(4))..), cache: choices.one_in(2) };
    let (key, random) = (key(choices.below(template.rows.into()) as u8), choices.below(1 << 32));

    let page = choices.pick(&template.pages);
    let mut bytes = template.bytes.clone();
    let mut contents = bytes[page.clone()].to_vec();
    patch(choices, &mut contents);
    contents.resize(page.len(), 0);
    contents.extend(checksum(page.start, &contents));
    bytes[page.start..page.end + CHECKSUM_BYTES].copy_from_slice(&contents);

    let vfs = SimVfs::new(0);
    let store = store(&vfs, memory_map);
    store.set_cache_bytes(choices.pick(&[1 << 20, 0]));
    let is_intact = bytes == template.bytes;
    vfs.set_contents(store.path(NUMBER), bytes);
    let file = SsTable::new(store.clone(), template.metadata.clone());
    let results = [
        file.get(HashedKey::new(&key), None, 0, read_options).and_then(read_row),
        file.get(HashedKey::new(&key), hint(&file, &key), 0, read_options).and_then(read_row),
        scan(&file, &key, false, read_options),
        scan(&file, &key, true, read_options),
        file.sample(random as u64).map(drop),
        file.corruptions().pop().map_or(Ok(()), |found| Err(found.cause)),
    ];
    for error in results.into_iter().filter_map(Result::err) {
        assert!(!is_intact, "{error}");
        assert_eq!(error.kind().remedy(), Remedy::Repair);
        assert_eq!(error.path(), Some(&*store.path(NUMBER)));
    }
});

fn scan(file: &Arc<SsTable>, key: &[u8], reverse: bool, read_options: ReadOptions) -> Result<()> {
    let mut cursor = Cursor::new(file.clone(), key, reverse, read_options)?;
    while cursor.key().is_some() {
        read_row(Some(cursor.delta(0)?))?;
        cursor.advance()?;
    }
    Ok(())
}

fn read_row(delta: Option<Delta>) -> Result<()> {
    if let Some(rest) = delta.as_ref().and_then(|delta| delta.rest.as_ref()) {
        rest.fetch(rest.locate(0, FAMILIES[1].as_bytes(), b"q")?.max(1))?;
    }
    if let Some(delta) = delta.clone() {
        masked_cells(&delta.first, 0b1010).for_each(drop);
        delta.probe(FAMILIES[1].as_bytes(), b"q", Timestamp::ZERO);
    }
    merge(Vec::from_iter(delta), Deletes::Keep, usize::MAX).map(drop)
}

fn template(rows: u8, blocks: BlockOptions, compression: Compression) -> Template {
    let vfs = SimVfs::new(0);
    let store = store(&vfs, false);
    let mut writer = Writer::create(store.clone(), NUMBER, blocks, compression).unwrap();
    let mut builder = Builder::default();
    for row in 0..rows {
        let is_wide = row % 6 == 5;
        for family in FAMILIES {
            for version in (0..2).rev().map(|version| time(version + usize::from(row % 3))) {
                if is_wide && !builder.is_empty() {
                    writer.add(&builder.finish(&key(row), true).as_ref()).unwrap();
                }
                let text = match family == FAMILIES[0] {
                    true => format!("value value {row} at {}", version.as_millis()),
                    false => "value".into(),
                };
                builder.push(&Entry::new(
                    family.as_bytes(),
                    b"q",
                    version,
                    Body::Text(text.as_bytes()),
                ));
            }
        }
        writer.add(&builder.finish(&key(row), false).as_ref()).unwrap();
    }
    let metadata = writer.finish().unwrap().metadata().clone();
    let bytes = vfs.contents(store.path(NUMBER)).unwrap();
    Template { pages: find_pages(&bytes), bytes, metadata, rows }
}

/// Finds the pages. Each ends where its checksum first matches.
fn find_pages(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut pages, mut start) = (Vec::new(), 0);
    while start < bytes.len() {
        let is_end = |&end: &usize| bytes[end..].starts_with(&checksum(start, &bytes[start..end]));
        let end = (start + 1..bytes.len()).find(is_end).expect("the page format has changed");
        pages.insert(0, start..end);
        start = end + CHECKSUM_BYTES;
    }
    pages
}

fn checksum(offset: usize, contents: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let seed = (NUMBER as u32).wrapping_mul(0x9e37_79b1) ^ offset as u32;
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(contents);
    hasher.finalize().to_le_bytes()
}

fn store(vfs: &SimVfs, memory_map: bool) -> Arc<FileStore> {
    let options = FileStoreOptions { cache_bytes: 1 << 20, memory_map, max_open_files: 4 };
    FileStore::new(Arc::new(vfs.clone()), "/".into(), options).unwrap()
}

fn key(row: u8) -> [u8; 2] {
    [b'k', row]
}

fn time(seconds: usize) -> Timestamp {
    Timestamp::from_secs(seconds as i64)
}

fn hint(file: &SsTable, key: &[u8]) -> Option<RowHint> {
    CacheGuard::with(|guard| {
        let mut lookup = CacheLookup::start(file, HashedKey::new(key), guard);
        lookup.prefetch_row(HashedKey::new(key));
        lookup.hint()
    })
}
