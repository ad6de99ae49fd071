//! Asking the disk for bytes before they are read.
//!
//! Files are mapped for random access, so the kernel reads only the page that faults. A scan asks
//! for a growing window ahead of itself, and a batch of lookups for all of its blocks at once. With
//! mapping off, the kernel notices a scan by itself.

use std::ops::Range;

use widerow_model::{HashedKey, Result};

use crate::SsTable;

/// A shorter scan is left to its page faults.
const BLOCKS_BEFORE_READ_AHEAD: u32 = 3;
const WINDOW_BYTES: Range<u64> = 32 << 10..1 << 20;

/// One scan's read-ahead in one file.
#[derive(Default)]
pub(crate) struct ReadAhead {
    blocks_read: u32,
    window_bytes: u64,
    /// The bytes that have been asked for.
    requested: Range<u64>,
}

impl ReadAhead {
    /// Notes that the scan reads `page` from the file. Half a window before the end of what has
    /// been asked for, it asks for more.
    pub fn note_read(&mut self, file: &SsTable, page: &Range<u64>, reverse: bool) {
        self.blocks_read += 1;
        let reach = |bytes: u64| match reverse {
            true => page.start.saturating_sub(bytes)..page.end,
            false => page.start..page.end.saturating_add(bytes),
        };
        let needed = reach(self.window_bytes / 2);
        let is_covered = self.requested.start <= needed.start && needed.end <= self.requested.end;
        if self.blocks_read > BLOCKS_BEFORE_READ_AHEAD && !is_covered {
            // A reader that has jumped, as within a wide row, starts again with a small window.
            let has_jumped = !self.requested.contains(&page.start);
            let grown = if has_jumped { 0 } else { 2 * self.window_bytes };
            self.window_bytes = grown.clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
            self.requested = reach(self.window_bytes);
            file.will_need(self.requested.clone());
        }
    }
}

impl SsTable {
    pub(crate) fn will_need(&self, bytes: Range<u64>) {
        let metadata = self.metadata();
        // The read that follows will report any error.
        if let Ok(handle) = self.store.handle(metadata.number, metadata.size_bytes) {
            handle.will_need(bytes.start..bytes.end.min(metadata.size_bytes));
        }
    }

    /// Asks for the partition index that a lookup of `key` will read, unless it is cached.
    pub fn will_need_index(&self, key: HashedKey<'_>) -> Result<()> {
        let index = self.index()?;
        let is_cached = |at: &usize| {
            crate::CacheGuard::with(|it| index.cache_entries[*at].loaded(it).is_some())
        };
        if let Some(at) = index.separators.find(key.bytes).filter(|at| !is_cached(at)) {
            self.will_need(index.pages[at].clone());
        }
        Ok(())
    }

    /// Reads that index, and asks for the block that probably holds the row, unless it is cached.
    pub fn will_need_row(&self, key: HashedKey<'_>) -> Result<()> {
        let Some(at) = self.index()?.separators.find(key.bytes) else { return Ok(()) };
        let page = self.with_partition(at as u32, |loaded| {
            let slot = loaded.rows.candidate(key.hash, 0)?.block;
            let info =
                loaded.partition.blocks.get(slot).filter(|_| loaded.block(slot).is_none())?;
            Some(info.page.clone())
        })?;
        page.into_iter().for_each(|page| self.will_need(page));
        Ok(())
    }
}
