//! One row's deltas, and the folding that keeps them few.
//!
//! A delta is folded into the one before it only while they are of like size, as digits carry in
//! a counter. So a row of `n` cells has about `log n` deltas, and a cell is copied as often.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use widerow_model::Timestamp;
use widerow_model::delta::{Builder, Deletes, Delta, Merge, Record, split_key};
use widerow_model::retention::Policy;

pub(crate) const LINK_BYTES: usize = size_of::<Link>();
/// A delta this small is always folded, so that a hot small row is a single record.
const SMALL_BYTES: usize = 512;
/// Folds run on a writer's time, so none takes in more than this.
const MAX_FOLD_BYTES: usize = 2 << 20;
/// A longer delta is cut into records, so that reads can enter it at a column.
const WHOLE_BYTES: usize = 16 << 10;
const FRAGMENT_BYTES: usize = 2 << 10;
/// How far down the chain a fold looks for work.
const MAX_CANDIDATES: usize = 16;

/// What a fold must know of those who read the memtable.
pub trait Readers {
    /// No reader that starts from now on will stop short of this sequence number.
    fn visible(&self) -> u64;
    /// Whether a running reader sees the sequence numbers up to one in `range`, and no further.
    fn any_within(&self, range: Range<u64>) -> bool;
}

struct Link {
    sequence: u64,
    /// A bound on the timestamps of this delta and all older ones.
    newest: Timestamp,
    first: Bytes,
    /// All the records, if there are several.
    fragments: Option<Arc<Vec<Record>>>,
    size_bytes: u32,
    /// Whether a fold made it. If not, its bytes may lie in the arena and cannot be freed alone.
    folded: bool,
}

impl Link {
    #[inline]
    fn delta(&self, epoch: u64) -> Option<Delta> {
        let rest = self.fragments.clone().map(|fragments| fragments as _);
        Some(Delta { first: Record::new(self.first.clone())?, rest, epoch })
    }
}

/// Oldest first, and never empty once its row is in the table.
#[derive(Default)]
pub(crate) struct Chain(SmallVec<[Link; 1]>);

/// Adjacent deltas on their way to becoming one.
pub(crate) struct Fold {
    span: Range<usize>,
    merge: Merge,
}

pub(crate) struct Folded {
    span: Range<usize>,
    first: Bytes,
    fragments: Option<Arc<Vec<Record>>>,
    size_bytes: usize,
}

impl Chain {
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.0.last().map_or(&[], |link| split_key(&link.first).0)
    }

    pub fn push(&mut self, sequence: u64, record: Bytes, newest: Timestamp) {
        let newest = self.0.last().map_or(newest, |older| older.newest.max(newest));
        let size_bytes = record.len() as u32;
        self.0.push(Link {
            sequence,
            newest,
            first: record,
            fragments: None,
            size_bytes,
            folded: false,
        });
    }

    /// Whether the newest delta has too many entries to be searched one by one.
    pub fn is_unwieldy(&self) -> bool {
        let newest = self.0.last().filter(|link| !link.folded && link.first.len() > WHOLE_BYTES);
        let record = newest.and_then(|link| Record::new(&link.first[..]));
        record.is_some_and(|record| record.entries().nth(512).is_some())
    }

    #[inline]
    pub fn visit<B>(
        &self,
        visible: u64,
        epoch: u64,
        mut visit: impl FnMut(Delta, Timestamp) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut links = self.up_to(visible);
        while let [older @ .., link] = links {
            if let Some(delta) = link.delta(epoch) {
                visit(delta, older.last().map_or(Timestamp::ZERO, |next| next.newest))?;
            }
            links = older;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn up_to(&self, sequence: u64) -> &[Link] {
        match self.0.last() {
            Some(newest) if newest.sequence <= sequence => &self.0,
            _ => &self.0[..self.0.partition_point(|link| link.sequence <= sequence)],
        }
    }

    pub fn plan_fold(&self, readers: &impl Readers, epoch: u64) -> Option<Fold> {
        let span = match self.is_unwieldy() {
            true => self.0.len() - 1..self.0.len(),
            false => foldable_span(self.up_to(readers.visible()), readers)?,
        };
        let mut merge = Merge::default();
        for link in self.0[span.clone()].iter().rev() {
            merge.push(link.delta(epoch)?);
        }
        Some(Fold { span, merge })
    }

    /// Gives the change in size.
    pub fn install(&mut self, folded: Folded) -> isize {
        let Folded { span, first, fragments, size_bytes } = folded;
        let freeable = self.0[span.clone()].iter().filter(|link| link.folded);
        let freed = freeable.map(|link| link.size_bytes as usize).sum::<usize>();
        let newest = &mut self.0[span.end - 1];
        *newest = Link { first, fragments, size_bytes: size_bytes as u32, folded: true, ..*newest };
        self.0.drain(span.start..span.end - 1);
        size_bytes as isize - (freed + (span.len() - 1) * LINK_BYTES) as isize
    }
}

/// The newest span of two or more links that is worth folding and that no reader splits.
fn foldable_span(links: &[Link], readers: &impl Readers) -> Option<Range<usize>> {
    (1..=links.len()).rev().take(MAX_CANDIDATES).find_map(|end| {
        let (mut start, mut bytes) = (end - 1, links[end - 1].size_bytes as usize);
        while let Some(older) = links[..start].last()
            && let older_bytes = older.size_bytes as usize
            && older_bytes <= SMALL_BYTES.max(bytes + bytes / 2)
            && older_bytes + bytes <= MAX_FOLD_BYTES
            && !readers.any_within(older.sequence..links[start].sequence)
        {
            (start, bytes) = (start - 1, bytes + older_bytes);
        }
        (end - start > 1).then_some(start..end)
    })
}

impl Fold {
    /// Merges the deltas. Those in memory cannot fail to be read.
    pub fn run(mut self, policy: &Policy<'_>) -> Option<Folded> {
        Builder::with_scratch(|builder| {
            let mut records = Vec::new();
            let cut = |key: &[u8], builder: &mut Builder| {
                if builder.len() >= FRAGMENT_BYTES {
                    records.push(builder.finish(key, true));
                }
                Ok(())
            };
            self.merge.rewrite(policy, Deletes::Keep, builder, cut).ok()?;
            let last = builder.finish(self.merge.key(), false);
            let (span, mut size_bytes) = (self.span, last.bytes().len());
            let Some(first) = records.first().cloned() else {
                return Some(Folded {
                    span,
                    first: last.into_buffer(),
                    fragments: None,
                    size_bytes,
                });
            };
            size_bytes += records.iter().map(|record| record.bytes().len() + 128).sum::<usize>();
            records.push(last);
            Some(Folded {
                span,
                first: first.into_buffer(),
                fragments: Some(records.into()),
                size_bytes,
            })
        })
    }
}
