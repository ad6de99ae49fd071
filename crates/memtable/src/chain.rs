//! A chain: one row's deltas, and the folds (merges of neighbouring deltas) that keep it short.
//!
//! Deltas are folded when several of like size have gathered, as digits carry in a counter. So a
//! row of `n` cells has about `log n` deltas, and a cell is copied as often.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use smallvec::SmallVec;
use widerow_bytes::SharedBytes;
use widerow_model::retention::{Policy, Rules};
use widerow_model::{Result, Timestamp};
use widerow_row::{Builder, Deletes, Delta, Deltas, Fragments, Merge, Record};

/// The memory that a record takes besides its bytes, with the spare capacity of its chain.
const LINK_BYTES: usize = 2 * size_of::<Link>() + SharedBytes::OVERHEAD_BYTES;
/// The fewest deltas in a fold. Most of a small fold's cost is in starting it.
const FOLD_WIDTH: usize = 6;
/// The most deltas in a fold, since a merge looks at every delta for each cell.
const MAX_FOLD_WIDTH: usize = 64;
/// Deltas up to this size count as being of like size.
const SMALL_BYTES: usize = 256;
/// The most input to one fold, since a commit waits for it.
const MAX_FOLD_BYTES: usize = 2 << 20;
/// A longer delta is cut into records of `FRAGMENT_BYTES`, so that reads can seek to a column.
const MAX_UNCUT_BYTES: usize = 16 << 10;
const FRAGMENT_BYTES: usize = 2 << 10;
/// How far down the chain a fold looks for work.
const MAX_CANDIDATES: usize = 4;

/// The sequence numbers at which the memtable is being read. No fold may cross one.
pub trait Snapshots {
    /// The lowest sequence number at which a reader that starts from now on can read.
    fn visible(&self) -> u64;
    /// Whether a running reader reads at a sequence number in `range`.
    fn any_within(&self, range: Range<u64>) -> bool;
}

/// One delta in a chain.
struct Link {
    sequence: u64,
    /// A bound on the timestamps of this delta and all older ones.
    newest: Timestamp,
    contents: Contents,
}

/// The records of a delta.
struct Contents {
    first: Record,
    /// All the records, if there are several.
    fragments: Option<Arc<Fragmented>>,
}

/// The records of a delta that was cut into several.
struct Fragmented {
    records: Vec<Record>,
    size_bytes: usize,
}

impl Fragments for Fragmented {
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>> {
        self.records.fetch(from)
    }

    fn locate(&self, from: u32, family: &[u8], qualifier: &[u8]) -> Result<u32> {
        self.records.locate(from, family, qualifier)
    }
}

impl Link {
    #[inline]
    fn size_bytes(&self) -> usize {
        let Contents { first, fragments } = &self.contents;
        fragments.as_ref().map_or(first.bytes().len(), |all| all.size_bytes)
    }

    /// The memory that dropping the link frees: none if it lies in an arena, which counts as a
    /// whole.
    #[inline]
    fn own_bytes(&self) -> usize {
        if self.contents.first.has_own_buffer() { self.size_bytes() + LINK_BYTES } else { 0 }
    }

    #[inline]
    fn delta(&self, epoch: u64) -> Delta {
        let Contents { first, fragments } = &self.contents;
        Delta { first: first.clone().into(), rest: fragments.clone().map(|all| all as _), epoch }
    }
}

/// A row's deltas, oldest first. Never empty once the row is in the index.
#[derive(Default)]
pub(crate) struct Chain {
    links: SmallVec<[Link; 1]>,
    merged: Option<Box<MergedRow>>,
}

/// The whole row, files included, as a reader merged it. Later readers use it in place of the
/// deltas that it was made of. Flushes ignore it.
struct MergedRow {
    /// Starts with a row delete, so that readers look at nothing older.
    record: Record,
    /// The last commit that it includes. A fold may later join that commit with newer ones;
    /// applying the joined delta over the merged row is harmless.
    sequence: u64,
    /// The clock at which the rules were applied to it.
    now: Timestamp,
}

impl MergedRow {
    fn size_bytes(&self) -> isize {
        (self.record.bytes().len() + LINK_BYTES) as isize
    }
}

/// Neighbouring deltas to be merged, which is done without the chain's lock.
pub(crate) struct FoldPlan {
    span: Range<usize>,
    deltas: Deltas,
}

/// The delta that replaces the links in `span`.
pub(crate) struct FoldOutput {
    span: Range<usize>,
    contents: Contents,
}

impl Chain {
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.links.last().map_or(&[], |link| link.contents.first.key())
    }

    /// The last commit that wrote the row.
    #[inline]
    pub fn last_write(&self) -> u64 {
        self.links.last().map_or(0, |link| link.sequence)
    }

    #[inline]
    pub fn prefetch_newest(&self) {
        if let Some(link) = self.links.last() {
            link.contents.first.prefetch();
        }
    }

    /// Adds the newest delta. Returns the growth in bytes.
    #[inline]
    pub fn push(&mut self, sequence: u64, first: Record, newest: Timestamp) -> usize {
        let newest = self.links.last().map_or(newest, |older| older.newest.max(newest));
        let contents = Contents { first, fragments: None };
        let link = Link { sequence, newest, contents };
        let bytes = link.own_bytes();
        self.links.push(link);
        bytes
    }

    /// Whether the newest delta has too many entries to be searched one by one.
    #[inline]
    pub fn needs_fragmenting(&self) -> bool {
        let newest = self.links.last().map(|link| &link.contents.first);
        newest.is_some_and(|record| {
            record.bytes().len() > MAX_UNCUT_BYTES && record.entries().nth(512).is_some()
        })
    }

    /// Whether a fold may find work: a cheap test with false positives.
    #[inline]
    pub fn is_foldable(&self) -> bool {
        self.may_hide() || self.may_merge()
    }

    /// Whether the newest deltas are of like size and enough for a fold, or the newest must be cut.
    #[inline]
    fn may_merge(&self) -> bool {
        let are_alike = |[oldest, newer @ ..]: &[Link; FOLD_WIDTH]| {
            oldest.size_bytes() <= SMALL_BYTES.max(newer.iter().map(Link::size_bytes).sum())
        };
        self.needs_fragmenting() || self.links.last_chunk().is_some_and(are_alike)
    }

    /// Whether the newest delta looks as if it could hide the one before, as a counter's does.
    #[inline]
    fn may_hide(&self) -> bool {
        let [.., older, newest] = &self.links[..] else { return false };
        newest.contents.first.row_deleted()
            || newest.size_bytes() <= SMALL_BYTES && older.size_bytes() <= SMALL_BYTES
    }

    /// Drops, without a merge, the deltas that the newest visible one hides, unless a snapshot can
    /// see them. Returns the change in size.
    pub fn drop_hidden(&mut self, snapshots: &impl Snapshots, rules: &Rules) -> isize {
        let [earlier @ .., newest] = self.up_to(snapshots.visible()) else { return 0 };
        let (record, end) = (&newest.contents.first, earlier.len());
        let start = match earlier {
            [_, ..] if record.row_deleted() => 0,
            [.., last]
                if newest.size_bytes().max(last.size_bytes()) <= SMALL_BYTES
                    && record.supersedes(&last.contents.first, rules) =>
            {
                end - 1
            }
            _ => return 0,
        };
        if snapshots.any_within(earlier[start].sequence..newest.sequence) {
            return 0;
        }
        let freed: usize = self.links.drain(start..end).map(|link| link.own_bytes()).sum();
        if self.links.len() == 1 {
            self.links.shrink_to_fit();
        }
        -(freed as isize)
    }

    /// Stores the merged row, unless it lacks the newest delta. Returns the change in size.
    pub fn cache_merged_row(&mut self, record: Record, visible: u64, now: Timestamp) -> isize {
        let newest = self.links.last().map(|link| link.sequence);
        let Some(sequence) = newest.filter(|newest| *newest <= visible) else { return 0 };
        let merged = MergedRow { record, sequence, now };
        merged.size_bytes() - self.merged.replace(merged.into()).map_or(0, |old| old.size_bytes())
    }

    /// Visits the deltas up to `visible`, newest first. Given `now`, a cached merged row may
    /// replace the older ones.
    #[inline]
    pub fn visit<B>(
        &self,
        visible: u64,
        now: Option<Timestamp>,
        epoch: u64,
        mut visit: impl FnMut(Delta, Timestamp) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let merged = self
            .merged
            .as_ref()
            .filter(|merged| merged.sequence <= visible && Some(merged.now) <= now);
        let mut links = self.up_to(visible);
        while let [older @ .., link] = links {
            if let Some(merged) = merged.filter(|merged| link.sequence <= merged.sequence) {
                let delta = Delta { first: merged.record.clone().into(), rest: None, epoch };
                return visit(delta, Timestamp::ZERO);
            }
            visit(link.delta(epoch), older.last().map_or(Timestamp::ZERO, |next| next.newest))?;
            links = older;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn up_to(&self, sequence: u64) -> &[Link] {
        match self.links.last() {
            Some(newest) if newest.sequence <= sequence => &self.links,
            _ => &self.links[..self.links.partition_point(|link| link.sequence <= sequence)],
        }
    }

    /// Picks the deltas to merge next, if any.
    pub fn plan_fold(&self, snapshots: &impl Snapshots, epoch: u64) -> Option<FoldPlan> {
        self.may_merge().then_some(())?;
        // No reader can come between the deltas of one commit, whether it is visible yet or not.
        let newest = self.links.last()?.sequence;
        let earlier = self.up_to(newest.saturating_sub(1)).len();
        let of_commit = || {
            foldable_span(&self.links[earlier..], snapshots)
                .map(|span| span.start + earlier..span.end + earlier)
        };
        let span = match self.needs_fragmenting() {
            true => self.links.len() - 1..self.links.len(),
            false => {
                foldable_span(self.up_to(snapshots.visible()), snapshots).or_else(of_commit)?
            }
        };
        let mut deltas = Deltas::default();
        self.links[span.clone()].iter().rev().for_each(|link| deltas.push(link.delta(epoch)));
        Some(FoldPlan { span, deltas })
    }

    /// Replaces the folded deltas with the fold's output. Returns the change in size.
    pub fn install(&mut self, FoldOutput { span, contents }: FoldOutput) -> isize {
        let freed: usize = self.links[span.clone()].iter().map(Link::own_bytes).sum();
        self.links[span.end - 1].contents = contents;
        let growth = self.links[span.end - 1].own_bytes() as isize - freed as isize;
        self.links.drain(span.start..span.end - 1);
        growth
    }
}

/// The newest span of links that is worth folding and that no snapshot splits.
fn foldable_span(links: &[Link], snapshots: &impl Snapshots) -> Option<Range<usize>> {
    (1..=links.len()).rev().take(MAX_CANDIDATES).find_map(|end| {
        let (mut start, mut bytes) = (end - 1, links[end - 1].size_bytes());
        while let Some(older) = links[..start].last()
            && let older_bytes = older.size_bytes()
            && older_bytes <= SMALL_BYTES.max(bytes)
            && older_bytes + bytes <= MAX_FOLD_BYTES
            && end - start < MAX_FOLD_WIDTH
            && !snapshots.any_within(older.sequence..links[start].sequence)
        {
            (start, bytes) = (start - 1, bytes + older_bytes);
        }
        (end - start >= FOLD_WIDTH).then_some(start..end)
    })
}

impl FoldPlan {
    /// Merges the deltas. They are in memory, so no read error can occur.
    pub fn run(self, policy: &Policy<'_>) -> Option<FoldOutput> {
        let Self { span, deltas } = self;
        let mut records = Vec::new();
        let last = Builder::with_scratch(|builder| {
            let cut = |builder: &mut Builder| {
                if builder.len() >= FRAGMENT_BYTES {
                    records.push(builder.finish(deltas.key(), true));
                }
                Ok(FRAGMENT_BYTES)
            };
            Merge::default().rewrite(&deltas, policy, Deletes::Keep, builder, cut).ok()?;
            Some(builder.finish(deltas.key(), false))
        })?;
        let first = records.first().unwrap_or(&last).clone();
        let fragments = (!records.is_empty()).then(|| {
            records.push(last);
            let size_bytes = records.iter().map(|record| record.bytes().len() + LINK_BYTES).sum();
            Arc::new(Fragmented { records, size_bytes })
        });
        Some(FoldOutput { span, contents: Contents { first, fragments } })
    }
}
