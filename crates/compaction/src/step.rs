//! A step: the part of a compaction that is written and installed as one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use widerow_model::{KeyRange, Result, Timestamp};
use widerow_row::Deletes;
use widerow_sstable::{Compression, ReadOptions, SsTable};
use widerow_tree::{AllCommits, MergingCursor, Run, Slice, Tree};

use crate::CompactionContext;

/// How a step makes its output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// The input is merged into a new file.
    Rewrite,
    /// The output is known from the start, and no file is read.
    Move,
}

/// Replaces a range of keys in neighbouring runs with slices in the oldest of them.
pub struct Step {
    pub(crate) work: Work,
    /// False for a drop of expired files, which advances no job.
    pub(crate) is_part_of_job: bool,
    /// The runs, with the rules, as they were when the step was planned.
    pub(crate) input: Tree,
    pub(crate) runs: RangeInclusive<u64>,
    pub(crate) keys: KeyRange,
    /// The epoch of the output.
    pub(crate) epoch: u64,
    pub(crate) now: Timestamp,
    /// See [`Tree::policy_at`].
    pub(crate) deletes_seen_until: Timestamp,
    pub(crate) deletes: Deletes,
    pub(crate) compression: Compression,
    pub(crate) output: Vec<Arc<Slice>>,
}

impl Step {
    /// The step that drops, without reading them, neighbouring files whose cells are all dead.
    pub(crate) fn drop_expired(tree: &Tree, now: Timestamp) -> Option<Self> {
        let policy = tree.policy(now);
        tree.runs.iter().enumerate().rev().find_map(|(position, run)| {
            let is_dead = |slice: &&Arc<Slice>| {
                let (metadata, older) = (slice.file.metadata(), &tree.runs[position + 1..]);
                let mut families = metadata.families.iter();
                families.all(|(name, bounds)| policy.keeps_none(slice.epoch, name, bounds))
                    && (!metadata.bounds.deletes
                        || older.iter().all(|run| run.within(&slice.keys).is_empty()))
            };
            let dead = run.slices().iter().skip_while(|slice| !is_dead(slice)).take_while(is_dead);
            let keys = dead.map(|slice| slice.keys.clone()).reduce(|a, b| a.hull(&b))?;
            Some(Self {
                work: Work::Move,
                is_part_of_job: false,
                input: Tree { epoch: tree.epoch, runs: vec![run.clone()], ..Tree::default() },
                runs: run.id()..=run.id(),
                keys,
                epoch: tree.epoch,
                now,
                deletes_seen_until: now,
                deletes: Deletes::Drop,
                compression: Compression::Lz4,
                output: Vec::new(),
            })
        })
    }

    /// The table's epoch when the step was planned.
    pub fn planned_epoch(&self) -> u64 {
        self.input.epoch
    }

    /// The size of the records in the files that the step would read.
    pub fn input_bytes(&self) -> u64 {
        let slices = self.input.runs.iter().flat_map(|run| run.within(&self.keys));
        slices
            .filter(|_| self.work == Work::Rewrite)
            .map(|slice| slice.file.metadata().data_bytes)
            .sum()
    }

    /// Writes at most one file, and narrows the step to the keys that this covered.
    pub fn write(&mut self, context: CompactionContext<'_>) -> Result<()> {
        if self.work == Work::Move {
            return Ok(());
        }
        let mut rows = MergingCursor::new(&self.input, &AllCommits, false, ReadOptions::BACKGROUND);
        rows.seek(self.keys.clone())?;
        let policy = self.input.policy_at(self.epoch, self.now, self.deletes_seen_until);
        let warm_cache = self.input.has_been_read();
        let file =
            context.write_file(&mut rows, &policy, self.deletes, self.compression, warm_cache)?;
        self.output = Vec::from_iter(file.map(|file| Slice::whole(file, self.epoch)));
        if let Some(next) = rows.peek()? {
            self.keys.end = Some(next.into());
        }
        Ok(())
    }

    /// The file written, if any.
    pub fn new_files(&self) -> impl Iterator<Item = &Arc<SsTable>> {
        self.output.iter().filter(|_| self.work == Work::Rewrite).map(|slice| &slice.file)
    }

    /// Whether the step would only move files to where they are.
    pub(crate) fn changes_nothing(&self) -> bool {
        let is_in_place = |run: &Arc<Run>, slice: &Arc<Slice>| {
            run.id() == *self.runs.start()
                && self.input.layer(slice.epoch) == self.input.layer(self.epoch)
        };
        let mut runs = self.input.runs.iter();
        self.work == Work::Move
            && runs.all(|run| run.within(&self.keys).iter().all(|slice| is_in_place(run, slice)))
    }

    /// Replaces the input with the output, in a tree that may have changed since the step was
    /// planned.
    pub fn install(&self, tree: &mut Tree) {
        let target = *self.runs.start();
        let mut slices = tree.trim(self.output.clone(), self.planned_epoch());
        for run in tree.runs.iter_mut().filter(|run| self.runs.contains(&run.id())) {
            *run = run.without(&self.keys);
            if run.id() == target {
                slices.extend_from_slice(run.slices());
            }
        }
        tree.runs.retain(|run| run.id() != target);
        let position = tree.runs.partition_point(|run| run.id() > target);
        tree.runs.insert(position, Run::new(target, slices));
        tree.runs.retain(|run| !run.slices().is_empty());
    }
}
