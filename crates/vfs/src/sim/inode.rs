//! One simulated file: what the page cache holds, what the disk holds, and the changes between.

use std::sync::Arc;

use fastrand::Rng;

/// The unit that the disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// The contents are shared until written, which makes copies of the disk cheap.
#[derive(Clone, Default)]
pub(super) struct Inode {
    cache: Arc<Vec<u8>>,
    disk: Arc<Vec<u8>>,
    unsynced: Vec<Change>,
    /// How many changes are no longer in `unsynced`, because they were synced or lost.
    completed: usize,
}

#[derive(Clone)]
struct Change {
    size_after: usize,
    /// Where `sectors` starts, on a sector boundary.
    offset: usize,
    /// The sectors touched, whole, as the cache held them afterwards.
    sectors: Vec<u8>,
}

impl Inode {
    pub fn durable(contents: Arc<Vec<u8>>) -> Self {
        Self { cache: contents.clone(), disk: contents, ..Self::default() }
    }

    pub fn contents(&self) -> &[u8] {
        &self.cache
    }

    pub fn size(&self) -> usize {
        self.cache.len()
    }

    /// The number of changes ever made.
    pub fn version(&self) -> usize {
        self.completed + self.unsynced.len()
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        let cache = Arc::make_mut(&mut self.cache);
        let end = offset + data.len();
        let size_after = cache.len().max(end);
        cache.resize(size_after, 0);
        cache[offset..end].copy_from_slice(data);
        let offset = offset - offset % SECTOR_BYTES;
        let sectors = cache[offset..end.next_multiple_of(SECTOR_BYTES).min(size_after)].to_vec();
        self.unsynced.push(Change { size_after, offset, sectors });
    }

    /// Makes the changes up to `version` durable.
    pub fn sync(&mut self, version: usize) {
        let count = version.saturating_sub(self.completed).min(self.unsynced.len());
        self.completed += count;
        for Change { size_after, offset, sectors } in self.unsynced.drain(..count) {
            let disk = Arc::make_mut(&mut self.disk);
            disk.resize(size_after, 0);
            disk[offset..offset + sectors.len()].copy_from_slice(&sectors);
        }
    }

    /// Marks every page clean without writing it, as Linux does when a sync fails.
    pub fn lose_dirty_pages(&mut self) {
        for change in &mut self.unsynced {
            (change.offset, change.sectors) = (0, Vec::new());
        }
    }

    /// Like [`Self::lose_dirty_pages`], but some of the pages reached the disk first.
    pub fn lose_some_dirty_pages(&mut self, rng: &mut Rng) {
        self.disk = self.after_power_cut(rng);
        self.completed += self.unsynced.len();
        self.unsynced = vec![Change { size_after: self.size(), offset: 0, sectors: Vec::new() }];
    }

    /// One of the contents that a power cut could leave.
    pub fn after_power_cut(&self, rng: &mut Rng) -> Arc<Vec<u8>> {
        let all = self.unsynced.len();
        if all == 0 {
            return self.disk.clone();
        }
        // Each number below says how many of the changes reached the disk. Sectors whose number
        // differs from the usual one give torn and reordered writes.
        let usual = pick_count(rng, all);
        let for_size = if rng.bool() { usual } else { pick_count(rng, all) };
        let odd_in_eight = [0, 1, 4, 8][rng.usize(..4)];
        let largest = self.unsynced.iter().map(|change| change.size_after).max().unwrap_or(0);
        let for_sector: Vec<usize> = (0..largest.div_ceil(SECTOR_BYTES))
            .map(|_| if rng.u8(..8) < odd_in_eight { pick_count(rng, all) } else { usual })
            .collect();

        let mut disk = Vec::clone(&self.disk);
        for (index, change) in self.unsynced.iter().enumerate() {
            if index < for_size {
                disk.resize(change.size_after, 0);
            }
            let starts = (change.offset..disk.len()).step_by(SECTOR_BYTES);
            for (start, sector) in starts.zip(change.sectors.chunks(SECTOR_BYTES)) {
                if index < for_sector[start / SECTOR_BYTES] {
                    let bytes = sector.len().min(disk.len() - start);
                    disk[start..start + bytes].copy_from_slice(&sector[..bytes]);
                }
            }
        }
        Arc::new(disk)
    }
}

/// A number up to `all`, favouring the two ends.
fn pick_count(rng: &mut Rng, all: usize) -> usize {
    match rng.u8(..4) {
        0 => 0,
        1 => all,
        _ => rng.usize(..=all),
    }
}
