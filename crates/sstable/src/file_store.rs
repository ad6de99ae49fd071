//! The [`FileStore`]: the directory, cache and open handles that a database's sorted files share.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::fast::FixedState;
use parking_lot::RwLock;
use quick_cache::{OptionsBuilder, UnitWeighter};
use widerow_bytes::SharedBytes;
use widerow_model::{Error, ErrorKind, Result, errors};
use widerow_vfs::{File, Vfs};

use crate::cache::Cache;
use crate::counter::StripedCounter;
use crate::{FileMetadata, page};

/// A quarter of the mappings that Linux allows a process by default.
const MAX_MAPPINGS: usize = 16_000;

/// A longer read is asked for as a whole, rather than a page fault at a time.
const MAX_FAULTED_BYTES: u64 = 8 << 10;

type Handles = quick_cache::sync::Cache<u64, Handle, UnitWeighter, FixedState>;

/// The settings of a [`FileStore`].
#[derive(Clone, Copy, Debug)]
pub struct FileStoreOptions {
    /// The memory for indexes, filters and blocks.
    pub cache_bytes: usize,
    /// Whether files are mapped rather than read with system calls.
    pub memory_map: bool,
    /// The most descriptors to keep open. A mapped file needs none.
    pub max_open_files: usize,
}

/// Opens, caches and removes a database's sorted files.
pub struct FileStore {
    pub(crate) vfs: Arc<dyn Vfs>,
    dir: PathBuf,
    pub(crate) memory_map: bool,
    pub(crate) cache: Cache,
    pub(crate) hits: StripedCounter,
    pub(crate) misses: StripedCounter,
    handles: Handles,
    /// Handles that stay open whatever the cap, because another process may delete their files.
    kept_open: RwLock<BTreeMap<u64, Handle>>,
    mapped_bytes: Arc<AtomicU64>,
    /// The size of the top indexes, which stay in memory as long as their files are in use.
    pub(crate) resident_bytes: AtomicUsize,
    /// The size of the obsolete files that readers still pin.
    pub(crate) pinned_bytes: AtomicU64,
    /// Files whose removal has failed so far. `None` after [`Self::release`].
    failed_removals: RwLock<Option<Vec<PathBuf>>>,
}

/// An open file, read through a mapping or with system calls.
#[derive(Clone)]
pub(crate) enum Handle {
    Mapped(Arc<Mapping>),
    Open(Arc<dyn File>),
}

/// A mapped file, and the total of mapped bytes that includes it until it is dropped.
pub(crate) struct Mapping(Bytes, Arc<AtomicU64>);

impl Drop for Mapping {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len() as u64, Ordering::Relaxed);
    }
}

impl Handle {
    /// Has the disk start on `range`, if the file is mapped.
    pub fn will_need(&self, range: Range<u64>) {
        if let Self::Mapped(mapping) = self {
            // Linux reads no more than its read-ahead limit, as a rule 128 KiB, for one request.
            let bytes = mapping.0.get(range.start as usize..range.end as usize).unwrap_or_default();
            bytes.chunks(128 << 10).for_each(widerow_vfs::will_need);
        }
    }

    /// Calls `read` with the bytes in `range`, which must lie within the file.
    #[inline]
    pub fn read<T>(&self, range: Range<u64>, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        match self {
            Self::Mapped(mapping) => {
                if range.end - range.start > MAX_FAULTED_BYTES {
                    self.will_need(range.clone());
                }
                read(&mapping.0[range.start as usize..range.end as usize])
            }
            Self::Open(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_at(range.start, &mut bytes)?;
                read(&bytes)
            }
        }
    }
}

impl FileStore {
    /// A store for the files in `dir`.
    pub fn new(vfs: Arc<dyn Vfs>, dir: PathBuf, options: FileStoreOptions) -> Result<Arc<Self>> {
        let FileStoreOptions { cache_bytes, memory_map, max_open_files } = options;
        let capacity = if memory_map { MAX_MAPPINGS } else { max_open_files };
        // One shard keeps the cap exact, and a fixed hasher lets a simulated run replay.
        let mut limits = OptionsBuilder::new();
        limits.weight_capacity(capacity as u64).estimated_items_capacity(capacity).shards(1);
        let limits = limits.build().map_err(|error| Error::invalid(error.to_string()))?;
        let store = Self {
            vfs,
            dir,
            memory_map,
            cache: Cache::default(),
            hits: StripedCounter::default(),
            misses: StripedCounter::default(),
            kept_open: RwLock::default(),
            mapped_bytes: Arc::default(),
            handles: Handles::with_options(
                limits,
                UnitWeighter,
                FixedState::default(),
                Default::default(),
            ),
            resident_bytes: AtomicUsize::new(0),
            pinned_bytes: AtomicU64::new(0),
            failed_removals: RwLock::new(Some(Vec::new())),
        };
        store.set_cache_bytes(cache_bytes);
        Ok(Arc::new(store))
    }

    /// The path of the file with this number.
    pub fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:06}.{}", crate::EXTENSION))
    }

    /// Changes the memory for indexes, filters and blocks, evicting what no longer fits.
    pub fn set_cache_bytes(&self, bytes: usize) {
        let resident = self.resident_bytes.load(Ordering::Relaxed);
        self.cache.set_capacity(bytes.saturating_sub(resident));
    }

    /// The memory that indexes, filters and blocks take now.
    pub fn cached_bytes(&self) -> usize {
        self.cache.size_bytes() + self.resident_bytes.load(Ordering::Relaxed)
    }

    /// How many blocks readers have found in the cache, and how many they have not.
    pub fn hits_and_misses(&self) -> (u64, u64) {
        (self.hits.total(), self.misses.total())
    }

    /// The size of the files that are mapped now.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_bytes.load(Ordering::Relaxed)
    }

    /// Keeps these files, and no others, readable even if another process deletes them. One that
    /// is missing or has the wrong size is left for its reader to report.
    pub fn keep_open<'a>(&self, files: impl Iterator<Item = &'a FileMetadata>) -> Result<()> {
        let sizes = BTreeMap::from_iter(files.map(|file| (file.number, file.size_bytes)));
        let mut kept_open = self.kept_open.write();
        kept_open.retain(|number, _| sizes.contains_key(number));
        for (number, size_bytes) in sizes {
            if let Entry::Vacant(entry) = kept_open.entry(number) {
                match self.open(number, size_bytes) {
                    Ok(handle) => drop(entry.insert(handle)),
                    Err(error) if error.kind() == ErrorKind::Corrupt => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// The size of the replaced files that readers keep on disk.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Ordering::Relaxed)
    }

    /// Frees all memory, mappings and descriptors that no reader holds, and stops removing files.
    /// The next recovery removes the obsolete files that readers still pin.
    pub fn release(&self) {
        *self.failed_removals.write() = None;
        self.cache.set_capacity(0);
        self.handles.clear();
        self.kept_open.write().clear();
    }

    /// Removes a file that nothing refers to. On failure, queues it for [`Self::retry_removals`].
    pub fn remove(&self, path: PathBuf) {
        let remove = |_: &_| self.vfs.remove(&path);
        let result = self.failed_removals.read().as_ref().map_or(Ok(()), remove);
        if result.is_err_and(|error| error.kind() != ErrorKind::NotFound)
            && let Some(failed_removals) = &mut *self.failed_removals.write()
        {
            failed_removals.push(path);
        }
    }

    /// Retries the removals that have failed.
    pub fn retry_removals(&self) {
        let failed_removals = self.failed_removals.write().as_mut().map(std::mem::take);
        failed_removals.into_iter().flatten().for_each(|path| self.remove(path));
    }

    pub(crate) fn close_handle(&self, number: u64) {
        self.handles.remove(&number);
    }

    /// The verified payload of the page in `range` of a file that must have `size_bytes`.
    #[inline]
    pub(crate) fn page(
        &self,
        number: u64,
        size_bytes: u64,
        range: Range<u64>,
        unpack: impl FnOnce(&[u8]) -> Option<SharedBytes>,
    ) -> Result<SharedBytes> {
        let damaged = |problem| errors::corrupt(&self.path(number), range.start, problem);
        if range.start > range.end || range.end > size_bytes {
            return Err(damaged("a page is out of bounds"));
        }
        let decode = |page: &[u8]| page::decode(number, range.start, page, unpack).map_err(damaged);
        self.handle(number, size_bytes)?.read(range.clone(), decode)
    }

    /// The bytes of `range`, cut short at the file's end or the first failed read.
    pub(crate) fn readable_part(&self, number: u64, range: Range<u64>) -> Vec<u8> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 4 << 10]);
        let Ok(file) = self.vfs.open(&self.path(number)) else { return bytes };
        let end = range.end.min(file.size().unwrap_or(0));
        for offset in (range.start..end).step_by(buffer.len()) {
            let part = &mut buffer[..(end - offset).min(4 << 10) as usize];
            if file.read_at(offset, part).is_err() || bytes.try_reserve(part.len()).is_err() {
                break;
            }
            bytes.extend_from_slice(part);
        }
        bytes
    }

    #[inline]
    pub(crate) fn handle(&self, number: u64, size_bytes: u64) -> Result<Handle> {
        self.handles.get(&number).map_or_else(|| self.load_handle(number, size_bytes), Ok)
    }

    #[cold]
    fn load_handle(&self, number: u64, size_bytes: u64) -> Result<Handle> {
        let kept_open = self.kept_open.read().get(&number).cloned();
        let handle = kept_open.map_or_else(|| self.open(number, size_bytes), Ok)?;
        self.handles.insert(number, handle.clone());
        Ok(handle)
    }

    fn open(&self, number: u64, size_bytes: u64) -> Result<Handle> {
        let file = self.vfs.open(&self.path(number)).map_err(errors::missing_is_damage)?;
        let mapping = self.memory_map.then(|| file.map()).transpose()?;
        let found = mapping.as_ref().map_or_else(|| file.size(), |bytes| Ok(bytes.len() as u64))?;
        if found != size_bytes {
            let problem = format!("the file has {found} bytes instead of {size_bytes}");
            return Err(errors::corrupt(file.path(), found.min(size_bytes), problem));
        }
        let Some(bytes) = mapping else { return Ok(Handle::Open(file.into())) };
        self.mapped_bytes.fetch_add(found, Ordering::Relaxed);
        Ok(Handle::Mapped(Mapping(bytes, self.mapped_bytes.clone()).into()))
    }
}
