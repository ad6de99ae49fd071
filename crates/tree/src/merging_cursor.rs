//! The [`MergingCursor`]: a scan over all of a tree's memtables and runs in key order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use widerow_bytes::{compare, equal};
use widerow_memtable as memtable;
use widerow_model::{KeyRange, Result};
use widerow_row::{Delta, Deltas};
use widerow_sstable as sstable;
use widerow_sstable::ReadOptions;

use crate::{ReadView, Run, Tree};

/// The cost of a short scan in each run, in lookups. No row table lets a scan skip a run.
const LOOKUPS_PER_SCAN: u64 = 12;

/// Walks a key range, and gathers each row's deltas.
pub struct MergingCursor {
    /// Newest first.
    sources: Vec<Source>,
    /// The sources that have rows left, by their next key and then by age.
    queue: SmallVec<[usize; 16]>,
    /// How many sources at the front of the queue have yielded their row. They advance at the next
    /// call, so that a scan that ends here reads nothing further.
    taken: usize,
    /// If the last row came from one run alone: that source, and the key at which it meets another
    /// source or the range's end. The key is empty if there is neither.
    limit: Option<(usize, SmallVec<[u8; 32]>)>,
    keys: KeyRange,
    reverse: bool,
}

impl MergingCursor {
    /// A cursor over `tree` as `view` sees it. Call [`Self::seek`] first.
    pub fn new(
        tree: &Tree,
        view: &impl ReadView,
        reverse: bool,
        read_options: ReadOptions,
    ) -> Self {
        tree.count_reads(if read_options.cache { LOOKUPS_PER_SCAN } else { 0 });
        let mut sources = Vec::with_capacity(tree.memtables.len() + tree.runs.len());
        for memtable in tree.memtables.iter().filter(|memtable| !memtable.is_empty()) {
            let deleted = KeyRange::union(tree.deleted_since(memtable.epoch()).cloned().collect());
            let cursor =
                memtable::Cursor::new(memtable.clone(), view.visible(), view.now(), reverse);
            sources.push(Source::Memtable(MemtableCursor { cursor, deleted }));
        }
        sources.extend(tree.runs.iter().map(|run| {
            Source::Run(RunCursor { run: run.clone(), read_options, slices: 0..0, current: None })
        }));
        Self {
            sources,
            queue: SmallVec::new(),
            taken: 0,
            limit: None,
            keys: KeyRange::ALL,
            reverse,
        }
    }

    /// Starts on a range of keys, at its end if the walk is in reverse.
    pub fn seek(&mut self, keys: KeyRange) -> Result<()> {
        (self.keys, self.taken, self.limit) = (keys, 0, None);
        self.queue.clear();
        for index in 0..self.sources.len() {
            self.sources[index].seek(&self.keys, self.reverse)?;
            self.queue.insert(0, index);
            self.requeue(0);
        }
        Ok(())
    }

    /// The key of the next row, or `None` at the end of the range.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<&[u8]>> {
        while self.taken > 0 {
            self.limit = None;
            self.taken -= 1;
            self.sources[self.queue[self.taken]].advance(&self.keys, self.reverse)?;
            self.requeue(self.taken);
        }
        let key = self.queue.first().and_then(|&first| self.sources[first].key());
        Ok(key.filter(|key| is_before_end(&self.keys, key, self.reverse)))
    }

    /// The next row, if it is in the same run as the last and in no other source, as most are.
    #[inline(always)]
    pub fn next_unmerged(&mut self) -> Result<Option<Delta>> {
        let Some((front, limit)) = &self.limit else { return Ok(None) };
        if let Source::Run(source) = &mut self.sources[*front] {
            source.advance(&self.keys, self.reverse)?;
            let before = if self.reverse { Ordering::Greater } else { Ordering::Less };
            if let Some(SliceCursor { cursor, epoch, .. }) = &mut source.current
                && (limit.is_empty()
                    || cursor.key().is_some_and(|key| compare(key, limit) == before))
            {
                return cursor.delta(*epoch).map(Some);
            }
        }
        (self.taken, self.limit) = (0, None);
        self.requeue(0);
        Ok(None)
    }

    /// Fills `deltas` with the next row's, at least one. Returns false at the end of the range.
    #[inline]
    pub fn next(&mut self, deltas: &mut Deltas) -> Result<bool> {
        deltas.clear();
        match self.next_unmerged()? {
            Some(delta) => deltas.push(delta),
            None => return self.next_of_all(deltas),
        }
        Ok(true)
    }

    /// The general case of [`Self::next`], which compares all the sources.
    fn next_of_all(&mut self, deltas: &mut Deltas) -> Result<bool> {
        while deltas.is_empty() {
            if self.peek()?.is_none() {
                return Ok(false);
            }
            let key_at = |position: usize| self.sources[*self.queue.get(position)?].key();
            let is_same = |at: &usize| key_at(*at).zip(key_at(0)).is_some_and(|(a, b)| equal(a, b));
            self.taken = 1 + (1..self.queue.len()).take_while(is_same).count();
            if self.taken == 1 && matches!(self.sources[self.queue[0]], Source::Run(_)) {
                let next_key = key_at(1);
                let end = if self.reverse {
                    Some(&self.keys.start[..])
                } else {
                    self.keys.end.as_deref()
                };
                let limit =
                    next_key.filter(|key| is_before_end(&self.keys, key, self.reverse)).or(end);
                self.limit = Some((self.queue[0], SmallVec::from_slice(limit.unwrap_or_default())));
            }
            for &index in &self.queue[..self.taken] {
                if !deltas.row_deleted() {
                    self.sources[index].collect_deltas(deltas)?;
                }
            }
        }
        Ok(true)
    }

    /// Moves the source at `position` back to its place in the rest of the queue.
    fn requeue(&mut self, mut position: usize) {
        let index = self.queue[position];
        let Some(key) = self.sources[index].key() else {
            self.queue.remove(position);
            return;
        };
        while let Some(&next) = self.queue.get(position + 1) {
            let order =
                self.sources[next].key().map_or(Ordering::Less, |other| compare(key, other));
            let order = if self.reverse { order.reverse() } else { order };
            if order.then(index.cmp(&next)).is_lt() {
                break;
            }
            self.queue.swap(position, position + 1);
            position += 1;
        }
    }
}

/// Whether `key` comes before the end of `keys`, in the scan's direction.
#[inline]
fn is_before_end(keys: &KeyRange, key: &[u8], reverse: bool) -> bool {
    if reverse { compare(key, &keys.start).is_ge() } else { keys.ends_after(key) }
}

/// A cursor over one memtable or run.
#[allow(clippy::large_enum_variant, reason = "most sources are runs")]
enum Source {
    Memtable(MemtableCursor),
    Run(RunCursor),
}

impl Source {
    fn seek(&mut self, keys: &KeyRange, reverse: bool) -> Result<()> {
        match self {
            Self::Memtable(source) => {
                source.cursor.seek(keys);
                source.skip_deleted(keys, reverse);
                Ok(())
            }
            Self::Run(source) => {
                source.slices = source.run.overlapping(keys);
                source.next_slice(keys, reverse)
            }
        }
    }

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Memtable(source) => source.cursor.key(),
            Self::Run(source) => source.current.as_ref()?.cursor.key(),
        }
    }

    #[inline]
    fn collect_deltas(&mut self, deltas: &mut Deltas) -> Result<()> {
        match self {
            Self::Memtable(source) => source.cursor.visit(|delta| deltas.push(delta)),
            Self::Run(RunCursor { current: Some(source), .. }) => {
                deltas.push(source.cursor.delta(source.epoch)?)
            }
            Self::Run(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self, keys: &KeyRange, reverse: bool) -> Result<()> {
        match self {
            Self::Memtable(source) => {
                source.cursor.advance(keys);
                source.skip_deleted(keys, reverse);
            }
            Self::Run(source) => source.advance(keys, reverse)?,
        }
        Ok(())
    }
}

struct MemtableCursor {
    cursor: memtable::Cursor,
    /// The ranges that later range tombstones delete, sorted and disjoint.
    deleted: Vec<KeyRange>,
}

impl MemtableCursor {
    #[inline]
    fn skip_deleted(&mut self, keys: &KeyRange, reverse: bool) {
        while !self.deleted.is_empty()
            && let Some(key) = self.cursor.key()
            && let at = self.deleted.partition_point(|keys| !keys.ends_after(key))
            && let Some(hole) = self.deleted.get(at).filter(|keys| keys.contains(key))
        {
            let beyond = match (reverse, hole.end.clone()) {
                (true, _) => KeyRange::new(..&hole.start[..]),
                (false, Some(start)) => KeyRange { start, end: None },
                (false, None) => KeyRange::NONE,
            };
            self.cursor.seek(&beyond.intersect(keys));
        }
    }
}

struct RunCursor {
    run: Arc<Run>,
    read_options: ReadOptions,
    /// The positions of the slices not yet opened.
    slices: Range<usize>,
    current: Option<SliceCursor>,
}

struct SliceCursor {
    cursor: sstable::Cursor,
    epoch: u64,
    /// The slice's keys, if its file has rows outside them.
    limit: Option<KeyRange>,
}

impl SliceCursor {
    #[inline(always)]
    fn has_row(&self, reverse: bool) -> bool {
        match &self.limit {
            Some(keys) => self.cursor.key().is_some_and(|key| is_before_end(keys, key, reverse)),
            None => self.cursor.has_row(),
        }
    }
}

impl RunCursor {
    #[inline(always)]
    fn advance(&mut self, keys: &KeyRange, reverse: bool) -> Result<()> {
        let Some(current) = &mut self.current else { return Ok(()) };
        current.cursor.advance()?;
        if current.has_row(reverse) { Ok(()) } else { self.next_slice(keys, reverse) }
    }

    fn next_slice(&mut self, keys: &KeyRange, reverse: bool) -> Result<()> {
        self.current = None;
        while let Some(at) = if reverse { self.slices.next_back() } else { self.slices.next() } {
            let slice = &self.run.slices()[at];
            if !slice.file.is_needed(self.read_options) {
                continue;
            }
            let from = match reverse {
                true => [&slice.keys.end, &keys.end]
                    .into_iter()
                    .flatten()
                    .min()
                    .map_or(&[][..], |end| end),
                false => (&slice.keys.start).max(&keys.start),
            };
            let cursor =
                sstable::Cursor::new(slice.file.clone(), from, reverse, self.read_options)?;
            let limit = (!slice.is_whole()).then(|| slice.keys.clone());
            let source = SliceCursor { cursor, epoch: slice.epoch, limit };
            if source.has_row(reverse) {
                self.current = Some(source);
                break;
            }
        }
        Ok(())
    }
}
