//! The [`Planner`], which chooses a table's next compaction job.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use widerow_model::{KeyRange, Result, Timestamp};
use widerow_tree::{Run, Tree};

use crate::garbage_sampler::GarbageSampler;
use crate::job::{Job, Purpose};
use crate::{Step, Tuning};

/// A lookup in one more run takes about as long as merging this many bytes.
const BYTES_MERGED_PER_LOOKUP: u64 = 32;
/// A merge's syncs take about as long as merging this many bytes.
const MERGE_OVERHEAD_BYTES: u64 = 256 << 10;

/// One table's compaction in progress. None of it is stored: after a restart, the runs that a job
/// had half merged are simply runs.
#[derive(Default)]
pub struct Planner {
    /// A stack: each job is over newer runs than the one before, and the last runs first.
    jobs: Vec<Job>,
    sampler: GarbageSampler,
    /// For each run, the table's count of reads when it appeared.
    reads_before: BTreeMap<u64, u64>,
}

impl Planner {
    /// The next step, if anything is due. Every commit that was resolved before `now` must have
    /// reached its memtable.
    pub fn next_step(&mut self, tree: &Tree, now: Timestamp, tuning: &Tuning) -> Option<Step> {
        if let Some(step) = Step::drop_expired(tree, now) {
            return Some(step);
        }
        // Once all that is older than a barrier has been flushed, a sweep can remove the barrier.
        let oldest_barrier = tree.barriers.first().map(|barrier| barrier.epoch);
        let is_flushed = oldest_barrier.is_some_and(|epoch| epoch <= tree.oldest_memtable_epoch());
        if self.jobs.is_empty() && is_flushed {
            self.jobs.extend(Job::new(Purpose::Sweep, &tree.runs, KeyRange::ALL));
        }
        let runs = self.free_runs(tree);
        let count = count_by_size(runs, tuning).max(self.count_by_reads(tree, runs));
        self.jobs.extend(Job::new(Purpose::Merge, &runs[..count], KeyRange::ALL));
        while let Some(job) = self.jobs.last() {
            match job.next_step(tree, now, tuning) {
                Some(step) if step.changes_nothing() => self.step_installed(&step),
                Some(step) => return Some(step),
                None => drop(self.jobs.pop()),
            }
        }
        None
    }

    /// How many of the newest runs to merge because reads have spent as much on them as the merge
    /// would cost.
    fn count_by_reads(&mut self, tree: &Tree, runs: &[Arc<Run>]) -> usize {
        let reads = tree.reads.load(Ordering::Relaxed);
        let first_seen =
            |run: &Arc<Run>| (run.id(), self.reads_before.get(&run.id()).copied().unwrap_or(reads));
        self.reads_before = tree.runs.iter().map(first_seen).collect();
        let (mut wasted, mut cost, mut count) = (0, MERGE_OVERHEAD_BYTES, 0);
        for (position, run) in runs.iter().enumerate() {
            cost += run.data_bytes();
            if wasted >= cost {
                count = position + 1;
            }
            wasted += (reads - self.reads_before[&run.id()]) * BYTES_MERGED_PER_LOOKUP;
        }
        count
    }

    /// Notes that `step` has been installed.
    pub fn step_installed(&mut self, step: &Step) {
        let is_its_job = |job: &&mut Job| step.is_part_of_job && job.runs == step.runs;
        if let Some(job) = self.jobs.last_mut().filter(is_its_job) {
            job.keys.start = step.keys.end.clone().unwrap_or_default();
            if job.keys.is_empty() {
                self.jobs.pop();
            }
        }
    }

    /// The newest runs, as far as they belong to no job and lie above every barrier.
    fn free_runs<'a>(&self, tree: &'a Tree) -> &'a [Arc<Run>] {
        let is_free = |run: &&Arc<Run>| {
            self.jobs.last().is_none_or(|job| run.id() > *job.runs.end())
                && tree.layer(run.oldest_epoch()) == tree.barriers.len()
        };
        &tree.runs[..tree.runs.iter().take_while(is_free).count()]
    }

    /// Replaces all jobs with a sweep, which leaves nothing on disk that was dead at `flushed_at`.
    /// The runs must hold every commit before then, and no step may be under way.
    pub fn sweep(&mut self, tree: &Tree, flushed_at: (u64, Timestamp)) {
        let job = Job::new(Purpose::Sweep, &tree.runs, KeyRange::ALL);
        self.jobs = Vec::from_iter(job.map(|job| Job { flushed_at: Some(flushed_at), ..job }));
    }

    /// Whether a sweep is under way.
    pub fn is_sweeping(&self) -> bool {
        self.jobs.first().is_some_and(|job| job.purpose == Purpose::Sweep)
    }

    /// Starts a merge of the runs at these positions, counted from the newest. Returns false if
    /// there is nothing to merge, or if a job has one of these runs or a newer one.
    pub fn merge(&mut self, tree: &Tree, runs: Range<usize>, keys: KeyRange) -> bool {
        let runs = tree.runs.get(runs.start..runs.end.min(tree.runs.len())).unwrap_or_default();
        let is_free =
            |job: &Job| self.jobs.last().is_none_or(|last| job.runs.start() > last.runs.end());
        let job =
            Job::new(Purpose::Merge, runs, keys).filter(|job| !job.keys.is_empty()).filter(is_free);
        job.map(|job| self.jobs.push(job)).is_some()
    }

    /// Samples the next file, if that is due at `uptime`, and starts a job on it if it is largely
    /// dead. `random` picks the bytes to sample. Returns false if nothing was due.
    pub fn sample_garbage(
        &mut self,
        tree: &Tree,
        now: Timestamp,
        uptime: Duration,
        random: &mut dyn FnMut() -> u64,
    ) -> Result<bool> {
        if !self.jobs.is_empty() || !tree.barriers.is_empty() || !self.sampler.is_due(tree, uptime)
        {
            return Ok(false);
        }
        self.jobs.extend(self.sampler.sample_next(tree, now, random)?);
        Ok(true)
    }
}

/// How many of the newest runs to merge so that they stay few: down to the oldest that the newer
/// ones outweigh several times. A row is then rewritten about once each time the table grows by the
/// merge width.
fn count_by_size(runs: &[Arc<Run>], tuning: &Tuning) -> usize {
    let width = tuning.merge_width.max(2);
    let is_crowded = runs.len() >= 2 * width;
    let (mut newer_bytes, mut count) = (0, if is_crowded { width } else { 0 });
    for (position, run) in runs.iter().enumerate() {
        let bytes = run.data_bytes();
        let enough = if is_crowded { bytes } else { bytes * (width as u64 / 2) };
        if position + 1 >= width && newer_bytes >= enough {
            count = position + 1;
        }
        newer_bytes += bytes;
    }
    count
}
