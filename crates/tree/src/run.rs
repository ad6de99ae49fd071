//! Sorted runs, and the slices of files that they consist of.

use std::sync::Arc;

use widerow_model::{Bounds, KeyRange, Timestamp};
use widerow_sstable::{Separators, SsTable};

/// A key range of a file. A merge or a range delete narrows a slice without rewriting the file,
/// which is removed when its last slice is dropped.
pub struct Slice {
    /// The file.
    pub file: Arc<SsTable>,
    /// Within the file's keys, and never empty or unbounded.
    pub keys: KeyRange,
    /// The epoch of the rows.
    pub epoch: u64,
}

impl Slice {
    /// All of `file`.
    pub fn whole(file: Arc<SsTable>, epoch: u64) -> Arc<Self> {
        Arc::new(Self { keys: file.metadata().keys.clone(), file, epoch })
    }

    /// Whether this is all of its file.
    pub fn is_whole(&self) -> bool {
        self.keys == self.file.metadata().keys
    }

    /// What is left without the rows in `hole`.
    pub fn without(self: &Arc<Self>, hole: &KeyRange) -> Vec<Arc<Self>> {
        if !self.keys.overlaps(hole) {
            return vec![self.clone()];
        }
        let narrowed = |keys| Arc::new(Self { file: self.file.clone(), keys, epoch: self.epoch });
        self.keys.without(hole).map(narrowed).collect()
    }
}

/// Slices that share no key, in key order.
pub struct Run {
    id: u64,
    slices: Vec<Arc<Slice>>,
    starts: Separators,
    bounds: Bounds,
}

impl Run {
    /// A run of `slices`, given in any order. It keeps `id` as its slices change.
    pub fn new(id: u64, mut slices: Vec<Arc<Slice>>) -> Arc<Self> {
        slices.sort_by(|a, b| a.keys.start.cmp(&b.keys.start));
        let starts = Separators::new(&Vec::from_iter(slices.iter().map(|slice| &slice.keys.start)));
        let mut bounds = Bounds::EMPTY;
        slices.iter().for_each(|slice| bounds.include(&slice.file.metadata().bounds));
        Arc::new(Self { id, slices, starts, bounds })
    }

    /// The run's id, which is unique in its database. Newer runs have higher ids.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The slices, in key order.
    pub fn slices(&self) -> &[Arc<Slice>] {
        &self.slices
    }

    /// The bounds of all the files.
    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// An upper bound on the timestamps of the cells.
    #[inline]
    pub fn newest(&self) -> Timestamp {
        self.bounds.times.newest
    }

    /// The size of the files' records before compression.
    pub fn data_bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.file.metadata().data_bytes).sum()
    }

    /// The lowest epoch of any slice.
    pub fn oldest_epoch(&self) -> u64 {
        self.slices.iter().map(|slice| slice.epoch).min().unwrap_or(u64::MAX)
    }

    /// The slice that holds `key`.
    #[inline(always)]
    pub fn slice_at(&self, key: &[u8]) -> Option<&Slice> {
        let slice = &self.slices[self.starts.find(key)?];
        slice.keys.ends_after(key).then_some(slice)
    }

    /// The positions of the slices that share a key with `keys`.
    pub(crate) fn overlapping(&self, keys: &KeyRange) -> std::ops::Range<usize> {
        let first = self.slices.partition_point(|slice| !slice.keys.ends_after(&keys.start));
        let len = self.slices[first..].partition_point(|slice| keys.ends_after(&slice.keys.start));
        first..first + len
    }

    /// The slices that share a key with `keys`.
    pub fn within(&self, keys: &KeyRange) -> &[Arc<Slice>] {
        &self.slices[self.overlapping(keys)]
    }

    /// This run without the rows in `hole`.
    pub fn without(self: &Arc<Self>, hole: &KeyRange) -> Arc<Self> {
        if self.overlapping(hole).is_empty() {
            return self.clone();
        }
        Self::new(self.id, self.slices.iter().flat_map(|slice| slice.without(hole)).collect())
    }
}
