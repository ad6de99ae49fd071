//! What the files of one database share: a directory, a cache, and a cap on open handles.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter, Weighter};
use widerow_model::{Error, ErrorKind, Result};
use widerow_vfs::{File, Vfs};

use crate::partition::Partition;

/// A quarter of the mappings that Linux allows a process by default.
const MAX_MAPPINGS: usize = 16_000;
/// What the cache and the allocator spend on an item besides its contents.
const ITEM_OVERHEAD_BYTES: usize = 192;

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
    pub(crate) memory_map: bool,
    pub(crate) cache: Cache<(u64, Part), Item, ItemWeighter, FixedState>,
    handles: Cache<u64, Handle, UnitWeighter, FixedState>,
    /// The top indexes, which stay with their files.
    pub(crate) resident_bytes: AtomicUsize,
    /// Files that the database has replaced and that readers still hold.
    pub(crate) pinned_bytes: AtomicU64,
    /// Files whose removal has failed so far.
    leftovers: Mutex<Vec<PathBuf>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Partition(u32),
    Block(u32),
}

#[derive(Clone)]
pub(crate) enum Item {
    Partition(Arc<Partition>),
    Block(Bytes),
}

#[derive(Clone)]
pub(crate) struct ItemWeighter;

impl Weighter<(u64, Part), Item> for ItemWeighter {
    fn weight(&self, _: &(u64, Part), item: &Item) -> u64 {
        let contents = match item {
            Item::Partition(partition) => partition.size_bytes(),
            Item::Block(block) => block.len(),
        };
        (contents + ITEM_OVERHEAD_BYTES) as u64
    }
}

#[derive(Clone)]
enum Handle {
    Mapped(Bytes),
    Open(Arc<dyn File>),
}

/// The shard count and the hasher are fixed so that a simulated run replays exactly.
fn new_cache<K: Eq + std::hash::Hash, V: Clone, W: Weighter<K, V> + Clone>(
    capacity: usize,
    items: usize,
    shards: usize,
    weighter: W,
) -> Result<Cache<K, V, W, FixedState>> {
    let mut options = OptionsBuilder::new();
    options.weight_capacity(capacity as u64).estimated_items_capacity(items).shards(shards);
    let options = options.build().map_err(|error| Error::invalid(error.to_string()))?;
    Ok(Cache::with_options(options, weighter, FixedState::default(), DefaultLifecycle::default()))
}

impl Store {
    /// A store for the files in `dir`.
    pub fn new(vfs: Arc<dyn Vfs>, dir: PathBuf, options: StoreOptions) -> Result<Arc<Self>> {
        let StoreOptions { cache_bytes, memory_map, max_open_files } = options;
        let shards = (cache_bytes >> 24).clamp(1, 64);
        let handles = if memory_map { MAX_MAPPINGS } else { max_open_files };
        Ok(Arc::new(Self {
            vfs,
            dir,
            memory_map,
            cache: new_cache(cache_bytes, cache_bytes / 4096 + 1, shards, ItemWeighter)?,
            handles: new_cache(
                handles,
                handles,
                if memory_map { shards } else { 1 },
                UnitWeighter,
            )?,
            resident_bytes: AtomicUsize::new(0),
            pinned_bytes: AtomicU64::new(0),
            leftovers: Mutex::default(),
        }))
    }

    /// The path of the file with this number.
    pub fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:06}.{}", crate::EXTENSION))
    }

    /// Changes the memory for indexes, filters and blocks, evicting what no longer fits.
    pub fn set_cache_bytes(&self, bytes: usize) {
        let resident = self.resident_bytes.load(Ordering::Relaxed);
        self.cache.set_capacity(bytes.saturating_sub(resident) as u64);
    }

    /// The memory that indexes, filters and blocks take now.
    pub fn cached_bytes(&self) -> usize {
        self.cache.weight() as usize + self.resident_bytes.load(Ordering::Relaxed)
    }

    /// The size of the replaced files that readers keep on disk.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Ordering::Relaxed)
    }

    /// Lets go of all memory, mappings and descriptors that no reader holds.
    pub fn release(&self) {
        self.cache.clear();
        self.handles.clear();
    }

    /// Removes a file that nothing refers to, or remembers it for [`Self::remove_leftovers`].
    pub fn remove(&self, path: PathBuf) {
        if self.vfs.remove(&path).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            self.leftovers.lock().push(path);
        }
    }

    /// Tries again to remove the files that could not be.
    pub fn remove_leftovers(&self) {
        let leftovers = std::mem::take(&mut *self.leftovers.lock());
        leftovers.into_iter().for_each(|path| self.remove(path));
    }

    pub(crate) fn close_handle(&self, number: u64) {
        self.handles.remove(&number);
    }

    /// The bytes in `range` of a file that must have `size_bytes`.
    #[inline]
    pub(crate) fn read(&self, number: u64, size_bytes: u64, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > size_bytes {
            return Err(Error::corrupt(&self.path(number), range.start, "a page is out of bounds"));
        }
        let handle = match self.handles.get(&number) {
            Some(handle) => handle,
            None => self.open(number, size_bytes)?,
        };
        match handle {
            Handle::Mapped(mapping) => Ok(mapping.slice(range.start as usize..range.end as usize)),
            Handle::Open(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_at(range.start, &mut bytes)?;
                Ok(bytes.into())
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
