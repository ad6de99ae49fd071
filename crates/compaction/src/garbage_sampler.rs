//! Finding dead space by sampling.
//!
//! A cell dies by a delete, an overwrite, a newer version or the clock, often because of another
//! file. Rather than keep statistics on each cause, the sampler picks stored bytes at random and
//! asks the merge whether they are still alive.

use std::sync::Arc;
use std::time::Duration;

use widerow_model::retention::Policy;
use widerow_model::{HashedKey, Result, TimeRange, Timestamp};
use widerow_row::{Deletes, Deltas, Entry, Merge};
use widerow_sstable::{ReadOptions, SsTable};
use widerow_tree::{AllCommits, Slice, Tree};

use crate::job::{Job, Purpose};

/// A file with this share of dead bytes is rewritten, with those neighbours that have half of it.
const DEAD_SHARE: f64 = 0.3;
/// The sizes of a file's first sample, and of the second that is taken if the first finds garbage.
const SAMPLES: [usize; 2] = [24, 96];
/// The pause between rounds, for each file. It keeps sampling to about 1% of a core.
const PAUSE_PER_FILE: Duration = Duration::from_millis(50);
/// A cell further down its column than this is taken to be alive.
const MAX_VERSIONS_WALKED: usize = 10_000;

/// Samples a table's files in rounds, oldest run first.
#[derive(Default)]
pub(crate) struct GarbageSampler {
    /// The numbers of the files still to be sampled, the next one last.
    pending: Vec<u64>,
    /// The table's epoch and files when the round began. While they stay the same, cells can die
    /// only by expiry.
    seen: (u64, Vec<u64>),
    changed: bool,
    next_round: Duration,
}

impl GarbageSampler {
    /// Whether any file waits to be sampled. Starts a round if it is time for one.
    pub fn is_due(&mut self, tree: &Tree, uptime: Duration) -> bool {
        if self.pending.is_empty() && uptime >= self.next_round {
            let files: Vec<_> = tree.slices().map(|slice| slice.file.metadata().number).collect();
            self.next_round =
                uptime + PAUSE_PER_FILE * files.len() as u32 + Duration::from_millis(500);
            self.changed = (tree.epoch, &files) != (self.seen.0, &self.seen.1);
            if self.changed || tree.rules.expires() {
                self.pending.clone_from(&files);
            }
            self.seen = (tree.epoch, files);
        }
        !self.pending.is_empty()
    }

    /// Samples the next file. Returns a job that rewrites it, if enough of it is dead.
    pub fn sample_next(
        &mut self,
        tree: &Tree,
        now: Timestamp,
        random: &mut dyn FnMut() -> u64,
    ) -> Result<Option<Job>> {
        let number = self.pending.pop();
        let found = tree.runs.iter().enumerate().find_map(|(position, run)| {
            let is_wanted = |slice: &Arc<Slice>| Some(slice.file.metadata().number) == number;
            Some((position, run.slices().iter().position(is_wanted)?))
        });
        let Some((position, index)) = found else { return Ok(None) };
        let liveness = LivenessCheck::new(tree, position, now);
        let slices = tree.runs[position].slices();
        let slice = &slices[index];
        let mut families = slice.file.metadata().families.iter();
        if !self.changed
            && families.all(|(name, bounds)| liveness.policy.keeps_all(slice.epoch, name, bounds))
            || !liveness.has_dead_share(&slice.file, DEAD_SHARE, random)?
        {
            return Ok(None);
        }
        let mut keys = slice.file.metadata().keys.clone();
        for side in [slices[..index].iter().rev().collect(), Vec::from_iter(&slices[index + 1..])] {
            for neighbour in side {
                if !liveness.has_dead_share(&neighbour.file, DEAD_SHARE / 2.0, random)? {
                    break;
                }
                keys = keys.hull(&neighbour.keys);
            }
        }
        Ok(Job::new(Purpose::Collect, &tree.runs[..=position], keys))
    }
}

/// Tests whether bytes of one run would survive a merge of that run with all newer ones.
pub(crate) struct LivenessCheck<'a> {
    tree: &'a Tree,
    position: usize,
    newer: Tree,
    policy: Policy<'a>,
}

impl<'a> LivenessCheck<'a> {
    pub fn new(tree: &'a Tree, position: usize, now: Timestamp) -> Self {
        let versions_deleted = tree.memtables.iter().any(|memtable| memtable.deletes_versions());
        let deletes_seen_until = if versions_deleted { Timestamp::ZERO } else { now };
        let newer = Tree { runs: tree.runs[..position].into(), ..Tree::default() };
        Self { tree, position, newer, policy: tree.policy_at(tree.epoch, now, deletes_seen_until) }
    }

    /// Also takes the memtables into account, as a merge after a flush would.
    pub fn with_memtables(mut self) -> Self {
        self.newer.memtables.clone_from(&self.tree.memtables);
        self.newer.range_tombstones.clone_from(&self.tree.range_tombstones);
        self
    }

    /// Whether samples show at least `share` of the file to be dead.
    fn has_dead_share(
        &self,
        file: &Arc<SsTable>,
        share: f64,
        random: &mut dyn FnMut() -> u64,
    ) -> Result<bool> {
        for (samples, threshold) in SAMPLES.into_iter().zip([share / 2.0, share]) {
            let mut dead = 0;
            for _ in 0..samples {
                dead += usize::from(!self.is_alive(file, random())?);
            }
            if (dead as f64) < threshold * samples as f64 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the stored byte that `random` picks belongs to a live cell or a needed delete.
    pub fn is_alive(&self, file: &Arc<SsTable>, random: u64) -> Result<bool> {
        let (record, offset) = file.sample(random)?;
        let slice = self.tree.runs[self.position].slice_at(record.key());
        let Some(slice) = slice.filter(|slice| Arc::ptr_eq(&slice.file, file)) else {
            return Ok(false);
        };
        let (mut entries, after) = (record.entries(), record.bytes().len() - offset);
        let mut entry = entries.next();
        while entries.bytes_left() >= after
            && let Some(next) = entries.next()
        {
            entry = Some(next);
        }
        match entry.filter(|entry| entry.body.is_cell()) {
            Some(cell) => self.is_kept(slice, HashedKey::new(record.key()), &cell),
            // A delete is needed for as long as anything may lie below it.
            None => {
                let older = &self.tree.runs[self.position + 1..];
                Ok(older.iter().any(|run| !run.within(&file.metadata().keys).is_empty()))
            }
        }
    }

    /// Whether `cell`, which lies in `slice`, survives a merge with the newer sources.
    fn is_kept(&self, slice: &Slice, key: HashedKey<'_>, cell: &Entry<'_>) -> Result<bool> {
        let (policy, timestamp) = (&self.policy, cell.timestamp);
        let retention = policy.rules.of(cell.family);
        let newest = if retention.counts_versions() { Timestamp::MAX } else { timestamp };
        let read_options =
            ReadOptions { times: TimeRange { oldest: timestamp, newest }, cache: false };
        let (mut deltas, mut merge) = (Deltas::default(), Merge::default());
        self.newer.collect_deltas(key, &AllCommits, read_options, &mut deltas)?;
        if deltas.row_deleted() || !retention.keeps(0, timestamp, policy.at) {
            return Ok(false);
        }
        let source = deltas.len();
        if let Some(delta) = slice.file.get(key, None, slice.epoch, read_options)? {
            deltas.push(delta);
        }
        merge.start(&deltas, Deletes::Drop)?;
        if !merge.find(policy, cell.family, cell.qualifier)? {
            return Ok(false);
        }
        for _ in 0..MAX_VERSIONS_WALKED {
            if !merge.next_version(policy)? {
                return Ok(false);
            }
            if merge.entry().timestamp <= timestamp {
                return Ok(merge.entry().timestamp == timestamp && merge.source() == Some(source));
            }
        }
        Ok(true)
    }
}
