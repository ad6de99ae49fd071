//! The log's bookkeeping: which commits are appended, durable and visible, and what to sync next.
//!
//! It does no I/O and takes no locks. `Log` keeps it under its `state` lock.

use std::collections::VecDeque;
use std::sync::Arc;

use widerow_base::{Error, Result, errors};

use crate::segment::{Extent, Segment, SegmentFile};

/// What a thread waits for.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// The commit with this sequence number is visible.
    Visible(u64),
    /// This many writes, of any kind, are durable.
    Synced(u64),
}

/// A point in a segment's history, with the log's last sequence number and write count by then.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub extent: Extent,
    sequence: u64,
    writes: u64,
}

/// A segment that has not been retired.
struct LiveSegment {
    file: Arc<SegmentFile>,
    written: Position,
    synced: Position,
    /// The synced offset in the last mark that is known to be durable.
    marked_offset: u32,
    /// The last sequence number when the segment was sealed. Only the active segment has none.
    sealed_at: Option<u64>,
    /// A sync failed or the end record is missing, so replay may never get past this segment.
    is_broken: bool,
}

impl LiveSegment {
    fn is_dirty(&self) -> bool {
        self.written.writes > self.synced.writes
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    /// Oldest first.
    segments: VecDeque<LiveSegment>,
    appended: u64,
    visible: u64,
    /// Counts every write that someone may wait for: records, marks, and zeros over failed writes.
    writes: u64,
    /// The synced commits that are not yet durable, in order. Visibility stops at the first.
    pending: VecDeque<u64>,
    /// The failed sync that has stopped the log.
    failure: Option<Error>,
}

impl Progress {
    pub fn new(last_sequence: u64) -> Self {
        Self { appended: last_sequence, visible: last_sequence, ..Self::default() }
    }

    pub fn appended(&self) -> u64 {
        self.appended
    }

    pub fn visible(&self) -> u64 {
        self.visible
    }

    pub fn pending_commits(&self) -> usize {
        self.pending.len()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.active().is_some() && !self.has_failed() && !self.has_broken_segment()
    }

    pub fn active_record_bytes(&self) -> u32 {
        self.active().map_or(0, |live| live.written.extent.record_bytes())
    }

    /// The highest sequence number that is durable, with all before it.
    pub fn durable(&self) -> u64 {
        self.oldest_dirty().map_or(self.appended, |live| live.synced.sequence)
    }

    /// The synced offset for the next record: zero until every earlier segment is durable.
    pub fn synced_offset(&self) -> u32 {
        let active = self.last_reachable().filter(|live| live.sealed_at.is_none());
        active.map_or(0, |live| live.synced.extent.offset)
    }

    /// The goal that every write so far is durable.
    pub fn all_writes(&self) -> Goal {
        Goal::Synced(self.writes)
    }

    /// How waiting for `goal` ends, or `None` if it takes another sync.
    pub fn outcome(&self, goal: Goal) -> Option<Result<()>> {
        let is_reached = match goal {
            Goal::Visible(sequence) => sequence <= self.visible,
            Goal::Synced(writes) => {
                self.segments.iter().all(|live| !live.is_dirty() || live.synced.writes >= writes)
            }
        };
        if is_reached {
            return Some(Ok(()));
        }
        self.failure.as_ref().map(|cause| Err(errors::outcome_unknown(cause)))
    }

    pub fn start_segment(&mut self, segment: &Segment) {
        let start =
            Position { extent: segment.extent, sequence: self.appended, writes: self.writes };
        self.segments.push_back(LiveSegment {
            file: segment.file.clone(),
            written: start,
            synced: start,
            marked_offset: 0,
            sealed_at: None,
            is_broken: false,
        });
    }

    /// Adds a commit to the active segment, which now reaches to `extent`.
    pub fn append(&mut self, extent: Extent, synced: bool) {
        self.appended += 1;
        self.note_record(extent);
        if synced {
            self.pending.push_back(self.appended);
        }
        self.update_visible();
    }

    /// Seals the active segment. `ended` is its extent if the end record was written.
    pub fn seal_segment(&mut self, ended: Option<Extent>) {
        // Otherwise retiring the segment before an empty one would retire both.
        if self.active_record_bytes() == 0 {
            self.appended += 1;
            self.update_visible();
        }
        if let Some(extent) = ended {
            self.note_record(extent);
        }
        if let Some(live) = self.segments.back_mut() {
            live.sealed_at = Some(self.appended);
            live.is_broken |= ended.is_none();
        }
    }

    /// Counts a write that added no record. Returns the goal that this write is durable.
    pub fn note_rewrite(&mut self, file: &Arc<SegmentFile>) -> Goal {
        self.writes += 1;
        let writes = self.writes;
        if let Some(live) = self.find(file) {
            live.written.writes = writes;
        }
        self.all_writes()
    }

    /// The file to sync next, and what that sync will cover.
    pub fn next_sync(&self) -> Option<(Arc<SegmentFile>, Position)> {
        self.oldest_dirty().map(|live| (live.file.clone(), live.written))
    }

    pub fn finish_sync(&mut self, file: &Arc<SegmentFile>, outcome: Result<Position>) {
        // A segment that was retired meanwhile no longer matters, however its sync went.
        let Some(live) = self.find(file) else { return };
        match outcome {
            Ok(position) => live.synced = position,
            Err(cause) => {
                live.is_broken = true;
                self.failure = Some(cause);
            }
        }
        self.release_pending(self.durable());
    }

    /// The file whose mark should record what is durable, and that extent. `None` if it already
    /// does.
    pub fn next_mark(&self) -> Option<(Arc<SegmentFile>, Extent)> {
        let live = self.last_reachable()?;
        let extent = live.synced.extent;
        let proves_nothing = extent.record_bytes() == 0 && self.segments.len() == 1;
        let is_needed = live.marked_offset < extent.offset && !proves_nothing;
        is_needed.then(|| (live.file.clone(), extent))
    }

    pub fn finish_mark(&mut self, file: &Arc<SegmentFile>, extent: Extent) {
        if let Some(live) = self.find(file) {
            live.marked_offset = live.marked_offset.max(extent.offset);
        }
    }

    /// Forgets the segments sealed up to `through`. Returns their files, for the caller to close
    /// outside its lock.
    pub fn retire(&mut self, through: u64) -> Vec<Arc<SegmentFile>> {
        let is_covered = |live: &&LiveSegment| live.sealed_at.is_some_and(|last| last <= through);
        let covered = self.segments.iter().take_while(is_covered).count();
        let retired = self.segments.drain(..covered).map(|live| live.file).collect();
        self.visible = self.visible.max(through.min(self.appended));
        // Commits whose outcome was reported as unknown stay invisible until they too are retired.
        if !self.has_broken_segment() && self.visible == self.appended {
            self.failure = None;
        }
        self.release_pending(through);
        retired
    }

    fn note_record(&mut self, extent: Extent) {
        self.writes += 1;
        if let Some(live) = self.segments.back_mut() {
            live.written = Position { extent, sequence: self.appended, writes: self.writes };
        }
    }

    fn release_pending(&mut self, durable: u64) {
        self.pending.drain(..self.pending.partition_point(|&sequence| sequence <= durable));
        self.update_visible();
    }

    /// Makes every commit visible up to the first that waits for a sync.
    fn update_visible(&mut self) {
        if !self.has_failed() {
            self.visible = self.pending.front().map_or(self.appended, |first| first - 1);
        }
    }

    fn active(&self) -> Option<&LiveSegment> {
        self.segments.back().filter(|live| live.sealed_at.is_none())
    }

    fn oldest_dirty(&self) -> Option<&LiveSegment> {
        self.segments.iter().find(|live| live.is_dirty())
    }

    /// The last segment that replay is sure to reach: all before it are sealed and durable.
    fn last_reachable(&self) -> Option<&LiveSegment> {
        let first_unsure = self.segments.iter().find(|live| live.is_dirty() || live.is_broken);
        first_unsure.or(self.segments.back())
    }

    fn has_broken_segment(&self) -> bool {
        self.segments.iter().any(|live| live.is_broken)
    }

    fn find(&mut self, file: &Arc<SegmentFile>) -> Option<&mut LiveSegment> {
        self.segments.iter_mut().find(|live| Arc::ptr_eq(&live.file, file))
    }
}
