//! A file's codebook in the cache. It stays for as long as any of the file's partitions does.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use widerow_model::Result;
use widerow_row::shaped::Codebook;

/// Counts towards the cache's size until it is dropped.
pub(crate) struct CachedCodebook {
    pub codebook: Arc<Codebook>,
    size_bytes: usize,
    cache_bytes: Arc<AtomicUsize>,
}

/// Lets a file's partitions share one copy.
#[derive(Default)]
pub(crate) struct CodebookSlot(Mutex<Weak<CachedCodebook>>);

impl CodebookSlot {
    pub fn get_or_load(
        &self,
        cache_bytes: &Arc<AtomicUsize>,
        load: impl FnOnce() -> Result<Codebook>,
    ) -> Result<Arc<CachedCodebook>> {
        let mut slot = self.0.lock();
        if let Some(cached) = slot.upgrade() {
            return Ok(cached);
        }
        let codebook = Arc::new(load()?);
        let (size_bytes, cache_bytes) = (codebook.size_bytes(), cache_bytes.clone());
        cache_bytes.fetch_add(size_bytes, Relaxed);
        let cached = Arc::new(CachedCodebook { codebook, size_bytes, cache_bytes });
        *slot = Arc::downgrade(&cached);
        Ok(cached)
    }
}

impl Drop for CachedCodebook {
    fn drop(&mut self) {
        self.cache_bytes.fetch_sub(self.size_bytes, Relaxed);
    }
}
