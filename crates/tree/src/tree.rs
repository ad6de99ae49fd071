//! The [`Tree`]: its retention policies, and the changes that start an epoch.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use widerow_memtable::{Memtable, RowId, Snapshots};
use widerow_model::retention::{Barrier, Moment, Policy, Rules};
use widerow_model::{Family, HashedKey, KeyRange, Timestamp};
use widerow_row::Record;

use crate::{Run, Slice};

/// A table's memtables and runs, with the rules and deletes that decide which cells are live.
#[derive(Clone, Default)]
pub struct Tree {
    /// The epoch of new writes.
    pub epoch: u64,
    /// The current retention rules.
    pub rules: Rules,
    /// Past changes of rules that some source is still older than, oldest first.
    pub barriers: Vec<Barrier>,
    /// Deleted row ranges. Runs are trimmed at once, so these apply to memtables, and to files
    /// that were being written at the time.
    pub range_tombstones: Vec<RangeTombstone>,
    /// The memtables, newest first. In a table's own tree the first takes the writes.
    pub memtables: Vec<Arc<Memtable>>,
    /// The runs, newest first.
    pub runs: Vec<Arc<Run>>,
    /// An estimate of the reads so far, in lookups. Compaction weighs it against a merge's cost.
    pub reads: Arc<AtomicU64>,
}

/// The delete of a range of rows.
#[derive(Clone, Debug)]
pub struct RangeTombstone {
    /// It applies to sources of lower epochs.
    pub epoch: u64,
    /// The rows deleted.
    pub keys: KeyRange,
}

impl Tree {
    /// The retention policy for a reader of the whole tree.
    #[inline]
    pub fn policy(&self, now: Timestamp) -> Policy<'_> {
        Policy { barriers: &self.barriers, rules: &self.rules, at: Moment::exact(now) }
    }

    /// The retention policy for a merge of sources of at most `epoch`, which sees no newer source.
    ///
    /// Barriers up to `epoch` are applied, so sources on both sides of one must include everything
    /// below it. The next barrier, if any, replaces the current rules. Newer sources must hold no
    /// delete of versions that was made before `deletes_seen_until`.
    #[inline]
    pub fn policy_at(
        &self,
        epoch: u64,
        now: Timestamp,
        deletes_seen_until: Timestamp,
    ) -> Policy<'_> {
        let at = |now| Moment::with_unseen_deletes(now, deletes_seen_until);
        let (barriers, above) = self.barriers.split_at(self.layer(epoch));
        match above.first() {
            Some(next) => Policy { barriers, rules: &next.rules, at: at(next.clock) },
            None => Policy { barriers, rules: &self.rules, at: at(now) },
        }
    }

    /// The layer of a source of `epoch`: how many barriers it is newer than.
    #[inline]
    pub fn layer(&self, epoch: u64) -> usize {
        self.barriers.partition_point(|barrier| barrier.epoch <= epoch)
    }

    /// The lowest epoch of any memtable. No run's is higher.
    pub fn oldest_memtable_epoch(&self) -> u64 {
        self.memtables.last().map_or(self.epoch, |oldest| oldest.epoch())
    }

    /// An upper bound on the timestamps of the cells.
    pub fn newest(&self) -> Timestamp {
        let in_memory = self.memtables.iter().map(|memtable| memtable.newest());
        in_memory.chain(self.runs.iter().map(|run| run.newest())).fold(Timestamp::ZERO, Ord::max)
    }

    /// Whether this tree differs from `earlier` only by commits that are still in its memtables.
    #[inline]
    pub fn has_all_commits_since(&self, earlier: &Self) -> bool {
        let oldest = self.memtables.last().zip(earlier.memtables.last());
        self.epoch == earlier.epoch && oldest.is_some_and(|(ours, its)| Arc::ptr_eq(ours, its))
    }

    /// Shortens a row's chain in the first memtable, and returns the change in its size. Nothing is
    /// removed for its age, since a reader of these deltas may have an earlier clock.
    #[inline]
    pub fn fold(&self, row: RowId, snapshots: &impl Snapshots) -> isize {
        let memtable = &self.memtables[0];
        let rules = self.policy_at(memtable.epoch(), Timestamp::ZERO, Timestamp::ZERO).rules;
        let policy = Policy { barriers: &[], rules, at: Moment::exact(Timestamp::ZERO) };
        memtable.fold(row, snapshots, &policy)
    }

    /// Adds an encoded record to the first memtable, where every sequence number sees it. No other
    /// thread may be able to reach that memtable, as during a replay or a bulk load.
    pub fn insert_unsequenced(&self, record: &[u8]) {
        let Some(record) = Record::new(record) else { return };
        let inserted = self.memtables[0].insert(HashedKey::new(record.key()), 0, &record);
        if let Some(row) = inserted.foldable {
            self.fold(row, &NoSnapshots);
        }
    }

    /// Seals the active memtable and starts a new one, unless it is empty and of the current epoch.
    pub fn seal_memtable(&mut self) {
        match self.memtables.first() {
            Some(active) if active.is_empty() && active.epoch() == self.epoch => return,
            Some(active) if active.is_empty() => drop(self.memtables.remove(0)),
            _ => {}
        }
        self.memtables.insert(0, Arc::new(Memtable::new(self.epoch)));
    }

    /// Starts a new epoch, with a memtable of its own.
    pub fn start_epoch(&mut self) {
        self.epoch += 1;
        self.seal_memtable();
    }

    /// Adds a barrier, so that what `families`' rules have removed by `now` stays removed after the
    /// rules or the clock change. Older cells of any other family are dropped.
    pub fn add_barrier(&mut self, families: Vec<Family>, now: Timestamp) {
        self.start_epoch();
        self.barriers.push(Barrier::new(self.epoch, families, now));
    }

    /// Deletes the rows in `keys`, without reading any.
    pub fn delete_range(&mut self, keys: KeyRange) {
        self.start_epoch();
        self.runs = self.runs.iter().map(|run| run.without(&keys)).collect();
        self.runs.retain(|run| !run.slices().is_empty());
        self.range_tombstones.push(RangeTombstone { epoch: self.epoch, keys });
    }

    /// The ranges deleted since `epoch`.
    #[inline]
    pub fn deleted_since(&self, epoch: u64) -> impl Iterator<Item = &KeyRange> {
        let later = self.range_tombstones.iter().filter(move |tombstone| tombstone.epoch > epoch);
        later.map(|tombstone| &tombstone.keys)
    }

    /// Takes out of `slices` the rows deleted since `epoch`.
    pub fn trim(&self, slices: Vec<Arc<Slice>>, epoch: u64) -> Vec<Arc<Slice>> {
        self.deleted_since(epoch).fold(slices, |slices, hole| {
            slices.iter().flat_map(|slice| slice.without(hole)).collect()
        })
    }

    /// Drops the barriers and range tombstones that no source is older than. `merging_since` is the
    /// epoch at which a compaction that is still to be installed was planned.
    pub fn prune_history(&mut self, merging_since: Option<u64>) {
        let in_memory = self.oldest_memtable_epoch();
        let oldest_pending = merging_since.map_or(in_memory, |epoch| epoch.min(in_memory));
        self.range_tombstones.retain(|tombstone| tombstone.epoch > oldest_pending);
        let oldest = self.runs.iter().map(|run| run.oldest_epoch()).fold(in_memory, u64::min);
        self.barriers.retain(|barrier| barrier.epoch > oldest);
    }

    #[inline]
    pub(crate) fn count_reads(&self, lookups: u64) {
        self.reads.fetch_add(lookups, Ordering::Relaxed);
    }

    /// Whether the table has been read since it was opened, and so is worth room in the cache.
    pub fn has_been_read(&self) -> bool {
        self.reads.load(Ordering::Relaxed) > 0
    }

    /// Every slice of every run.
    pub fn slices(&self) -> impl Iterator<Item = &Arc<Slice>> {
        self.runs.iter().flat_map(|run| run.slices())
    }
}

/// For a memtable that no reader can reach.
struct NoSnapshots;

impl Snapshots for NoSnapshots {
    fn visible(&self) -> u64 {
        u64::MAX
    }

    fn any_within(&self, _: Range<u64>) -> bool {
        false
    }
}
