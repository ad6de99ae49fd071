//! What the files of one database share: a directory, a cache, and a cap on open handles.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::fast::FixedState;
use parking_lot::RwLock;
use quick_cache::{OptionsBuilder, UnitWeighter};
use widerow_model::{Error, ErrorKind, Result};
use widerow_vfs::{File, Vfs};

use crate::cache::Cache;
use crate::page;

/// A quarter of the mappings that Linux allows a process by default.
const MAX_MAPPINGS: usize = 16_000;

type Handles = quick_cache::sync::Cache<u64, Handle, UnitWeighter, FixedState>;

/// How a [`Store`] reads.
#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    /// The memory for indexes, filters and blocks.
    pub cache_bytes: usize,
    /// Whether files are mapped rather than read with system calls.
    pub memory_map: bool,
    /// The most descriptors to keep open. A mapped file needs none.
    pub max_open_files: usize,
}

/// The home of a database's sorted files.
pub struct Store {
    pub(crate) vfs: Arc<dyn Vfs>,
    dir: PathBuf,
    memory_map: bool,
    pub(crate) cache: Cache,
    handles: Handles,
    /// The top indexes, which stay with their files.
    pub(crate) resident_bytes: AtomicUsize,
    /// Files that the database has replaced and that readers still hold.
    pub(crate) pinned_bytes: AtomicU64,
    /// Files whose removal has failed so far. `None` once the directory is no longer ours.
    leftovers: RwLock<Option<Vec<PathBuf>>>,
}

#[derive(Clone)]
enum Handle {
    Mapped(Bytes),
    Open(Arc<dyn File>),
}

impl Store {
    /// A store for the files in `dir`.
    pub fn new(vfs: Arc<dyn Vfs>, dir: PathBuf, options: StoreOptions) -> Result<Arc<Self>> {
        let StoreOptions { cache_bytes, memory_map, max_open_files } = options;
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
            handles: Handles::with_options(
                limits,
                UnitWeighter,
                FixedState::default(),
                Default::default(),
            ),
            resident_bytes: AtomicUsize::new(0),
            pinned_bytes: AtomicU64::new(0),
            leftovers: RwLock::new(Some(Vec::new())),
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

    /// The size of the replaced files that readers keep on disk.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Ordering::Relaxed)
    }

    /// Lets go of all memory, mappings and descriptors that no reader holds, and removes no file
    /// from now on. The next recovery will find those that readers still hold.
    pub fn release(&self) {
        *self.leftovers.write() = None;
        self.cache.set_capacity(0);
        self.handles.clear();
    }

    /// Removes a file that nothing refers to, or remembers it for [`Self::remove_leftovers`].
    pub fn remove(&self, path: PathBuf) {
        let remove = |_: &_| self.vfs.remove(&path);
        let result = self.leftovers.read().as_ref().map_or(Ok(()), remove);
        if result.is_err_and(|error| error.kind() != ErrorKind::NotFound)
            && let Some(leftovers) = &mut *self.leftovers.write()
        {
            leftovers.push(path);
        }
    }

    /// Tries again to remove the files that could not be.
    pub fn remove_leftovers(&self) {
        let leftovers = self.leftovers.write().as_mut().map(std::mem::take);
        leftovers.into_iter().flatten().for_each(|path| self.remove(path));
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
    ) -> Result<Arc<[u8]>> {
        let damaged = |problem| Error::corrupt(&self.path(number), range.start, problem);
        if range.start > range.end || range.end > size_bytes {
            return Err(damaged("a page is out of bounds"));
        }
        let unpack = |page: &[u8]| page::unpack(number, range.start, page).map_err(damaged);
        match self.handles.get(&number).map_or_else(|| self.open(number, size_bytes), Ok)? {
            Handle::Mapped(mapping) => unpack(&mapping[range.start as usize..range.end as usize]),
            Handle::Open(file) => {
                let mut page = vec![0; (range.end - range.start) as usize];
                file.read_at(range.start, &mut page)?;
                unpack(&page)
            }
        }
    }

    #[cold]
    fn open(&self, number: u64, size_bytes: u64) -> Result<Handle> {
        let file = self.vfs.open(&self.path(number)).map_err(Error::missing_is_damage)?;
        let mapping = self.memory_map.then(|| file.map()).transpose()?;
        let found = mapping.as_ref().map_or_else(|| file.size(), |bytes| Ok(bytes.len() as u64))?;
        check_size(file.as_ref(), found, size_bytes)?;
        let handle = mapping.map_or_else(|| Handle::Open(file.into()), Handle::Mapped);
        self.handles.insert(number, handle.clone());
        Ok(handle)
    }
}

fn check_size(file: &dyn File, found: u64, expected: u64) -> Result<()> {
    if found != expected {
        let problem = format!("the file has {found} bytes instead of {expected}");
        return Err(Error::corrupt(file.path(), found.min(expected), problem));
    }
    Ok(())
}
