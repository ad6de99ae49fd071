//! A job: a merge of neighbouring runs, and the choice of its next step.

use std::ops::RangeInclusive;
use std::sync::Arc;

use widerow_model::{KeyRange, Timestamp};
use widerow_row::Deletes;
use widerow_sstable::Compression;
use widerow_tree::{Run, Slice, Tree};

use crate::Tuning;
use crate::step::{Step, Work};

/// Why a job runs. It decides what becomes of a file that shares no key with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To have fewer runs. Such a file is moved as it is.
    Merge,
    /// To leave nothing dead. It is moved only if its bounds prove it clean.
    Sweep,
    /// To free the space that sampling found dead. It is rewritten.
    Collect,
}

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub purpose: Purpose,
    /// The ids of the input runs. The output goes to the lowest, which is the oldest.
    pub runs: RangeInclusive<u64>,
    /// The keys that are still to be merged.
    pub keys: KeyRange,
    /// For a sweep: an epoch, and a time before which every commit is in the job's runs. It holds
    /// only while the table stays in that epoch.
    pub flushed_at: Option<(u64, Timestamp)>,
}

/// A group of slices that overlap, directly or through one another.
struct Cluster<'a> {
    keys: KeyRange,
    slices: Vec<&'a Arc<Slice>>,
}

impl Job {
    /// A job over `runs`, which are neighbours, newest first.
    pub fn new(purpose: Purpose, runs: &[Arc<Run>], keys: KeyRange) -> Option<Self> {
        Some(Self { purpose, runs: runs.last()?.id()..=runs.first()?.id(), keys, flushed_at: None })
    }

    /// Plans the next step. `None` if the job is done, or cannot go on because of a barrier.
    pub fn next_step(&self, tree: &Tree, now: Timestamp, tuning: &Tuning) -> Option<Step> {
        let clusters = self.clusters(tree);
        let keys = clusters.first()?.keys.hull(&clusters.last()?.keys).intersect(&self.keys);
        let mut step = self.plan_rewrite(tree, keys, now)?;
        let policy = tree.policy_at(step.epoch, now, step.deletes_seen_until);

        let can_move = |cluster: &Cluster<'_>| {
            let [slice] = cluster.slices[..] else { return false };
            let metadata = slice.file.metadata();
            let is_clean = || {
                let mut families = metadata.families.iter();
                (step.deletes == Deletes::Keep || !metadata.bounds.deletes)
                    && families.all(|(name, bounds)| policy.keeps_all(slice.epoch, name, bounds))
            };
            slice.is_whole()
                && slice.keys.intersect(&self.keys) == slice.keys
                && match self.purpose {
                    Purpose::Merge => {
                        tree.layer(slice.epoch) == tree.layer(step.epoch) || is_clean()
                    }
                    Purpose::Sweep => metadata.compression == Compression::Zstd && is_clean(),
                    Purpose::Collect => false,
                }
        };
        // A small file is joined to its neighbours, if any of them is small or is rewritten anyway.
        let is_large = |cluster: &Cluster<'_>| {
            cluster.slices[0].file.metadata().data_bytes >= tuning.file_bytes as u64 / 8
        };
        let can_stay = |cluster: &&Cluster<'_>| is_large(cluster) && can_move(cluster);
        let to_rewrite = clusters.iter().take_while(|cluster| !can_stay(cluster)).count();
        let (count, moves) = match to_rewrite {
            0 => (clusters.iter().take_while(can_stay).count(), true),
            1 => (1, can_move(&clusters[0])),
            count => (count, false),
        };
        step.keys = clusters[0].keys.hull(&clusters[count - 1].keys).intersect(&self.keys);
        if moves {
            let files = clusters[..count].iter().map(|cluster| cluster.slices[0].file.clone());
            step.output = files.map(|file| Slice::whole(file, step.epoch)).collect();
            step.work = Work::Move;
        }
        Some(step)
    }

    /// The job's remaining slices, grouped by overlap, in key order.
    fn clusters<'a>(&self, tree: &'a Tree) -> Vec<Cluster<'a>> {
        let runs = tree.runs.iter().filter(|run| self.runs.contains(&run.id()));
        let mut slices: Vec<_> = runs.flat_map(|run| run.within(&self.keys)).collect();
        slices.sort_by(|a, b| a.keys.start.cmp(&b.keys.start));
        let mut clusters: Vec<Cluster<'_>> = Vec::new();
        for slice in slices {
            match clusters.last_mut().filter(|cluster| cluster.keys.overlaps(&slice.keys)) {
                Some(cluster) => {
                    cluster.keys = cluster.keys.hull(&slice.keys);
                    cluster.slices.push(slice);
                }
                None => clusters.push(Cluster { keys: slice.keys.clone(), slices: vec![slice] }),
            }
        }
        clusters
    }

    /// Plans a rewrite of `keys`. What it may remove depends on the newer and the older sources.
    fn plan_rewrite(&self, tree: &Tree, keys: KeyRange, now: Timestamp) -> Option<Step> {
        let slices_of = |is_wanted: &dyn Fn(u64) -> bool| -> Vec<&Arc<Slice>> {
            let runs = tree.runs.iter().filter(|run| is_wanted(run.id()));
            runs.flat_map(|run| run.within(&keys)).collect()
        };
        let above = slices_of(&|id| id > *self.runs.end());
        let inputs = slices_of(&|id| self.runs.contains(&id));
        let is_bottom = slices_of(&|id| id < *self.runs.start()).is_empty();

        // The output may move to a later epoch, past a barrier, only if nothing lies below the job.
        // It may never move back past one.
        let ceiling =
            above.iter().map(|slice| slice.epoch).fold(tree.oldest_memtable_epoch(), u64::min);
        let lowest = inputs.iter().map(|slice| slice.epoch).min()?;
        let epoch = if is_bottom { ceiling } else { lowest };
        if inputs.iter().any(|slice| tree.layer(slice.epoch) > tree.layer(epoch)) {
            return None;
        }

        let versions_deleted_above =
            tree.memtables.iter().any(|memtable| memtable.deletes_versions())
                || above.iter().any(|slice| slice.file.metadata().bounds.deletes_versions);
        let deletes_seen_until = match self.flushed_at {
            _ if !versions_deleted_above => Timestamp::MAX,
            Some((epoch, time)) if epoch == tree.epoch => time,
            _ => Timestamp::ZERO,
        };
        // Memtables are left out so that a long step does not keep them from being freed.
        let mut input = Tree { memtables: Vec::new(), ..tree.clone() };
        input.runs.retain(|run| self.runs.contains(&run.id()));
        Some(Step {
            work: Work::Rewrite,
            is_part_of_job: true,
            input,
            runs: self.runs.clone(),
            keys,
            epoch,
            now,
            deletes_seen_until,
            deletes: if is_bottom { Deletes::Drop } else { Deletes::Keep },
            compression: match (self.purpose, is_bottom) {
                (Purpose::Sweep, _) | (Purpose::Merge, true) => Compression::Zstd,
                _ => Compression::Lz4,
            },
            output: Vec::new(),
        })
    }
}
