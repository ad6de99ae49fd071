//! Point lookups: reading one row from the memtables and then the runs.

use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;
use widerow_model::retention::Policy;
use widerow_model::{HashedKey, Result, Timestamp};
use widerow_row::{CellBuf, Deletes, Delta, Deltas, Merge, Probe};
use widerow_sstable::{CacheGuard, CacheLookup, ReadOptions, RowHint};

use crate::{ReadView, Slice, Tree};

impl Tree {
    /// Adds the row's deltas to `deltas`.
    #[inline]
    pub fn collect_deltas(
        &self,
        key: HashedKey<'_>,
        view: &impl ReadView,
        read_options: ReadOptions,
        deltas: &mut Deltas,
    ) -> Result<()> {
        self.visit(
            key,
            view,
            read_options,
            #[inline(always)]
            |delta, _| {
                deltas.push(delta);
                Ok(deltas.row_deleted())
            },
        )
    }

    /// The newest kept cell of a column.
    ///
    /// The search ends at a delete of the column, or when no older source can hold a later cell.
    #[inline]
    pub fn latest(
        &self,
        key: HashedKey<'_>,
        (family, qualifier): (&[u8], &[u8]),
        view: &impl ReadView,
        policy: &Policy<'_>,
    ) -> Result<Option<CellBuf>> {
        let (mut deltas, mut latest) = (Deltas::default(), None);
        self.visit(
            key,
            view,
            ReadOptions::FOREGROUND,
            #[inline(always)]
            |mut delta, older| {
                if deltas.is_empty() && policy.barriers.is_empty() {
                    delta = match delta.probe(family, qualifier, older) {
                        Probe::Absent { hides_older } => return Ok(hides_older),
                        Probe::Cell(cell) => {
                            let is_kept = policy.keeps_newest(family, cell.timestamp());
                            latest = is_kept.then_some(cell);
                            return Ok(true);
                        }
                        Probe::NeedsMerge(delta) => delta,
                    };
                }
                deltas.push(delta);
                merge_latest(&mut deltas, (family, qualifier), policy, older, &mut latest)
            },
        )?;
        Ok(latest)
    }

    /// Has the disk start on all that lookups of `keys` will read, so that those reads overlap.
    pub fn will_need(&self, keys: &[HashedKey<'_>]) -> Result<()> {
        let places = keys.iter().flat_map(|&key| {
            self.runs.iter().filter_map(move |run| Some((&run.slice_at(key.bytes)?.file, key)))
        });
        places.clone().try_for_each(|(file, key)| file.will_need_index(key))?;
        places.clone().try_for_each(|(file, key)| file.will_need_row(key))
    }

    /// Visits the row's deltas, newest first, until `on_delta` returns true. Each comes with an upper
    /// bound on the older ones' timestamps.
    #[inline(always)]
    fn visit(
        &self,
        key: HashedKey<'_>,
        view: &impl ReadView,
        read_options: ReadOptions,
        mut on_delta: impl FnMut(Delta, Timestamp) -> Result<bool>,
    ) -> Result<()> {
        let newest_time_from_run =
            |from| self.runs[from..].iter().map(|run| run.newest()).fold(Timestamp::ZERO, Ord::max);
        for (index, memtable) in self.memtables.iter().enumerate() {
            if self.deleted_since(memtable.epoch()).any(|keys| keys.contains(key.bytes)) {
                return Ok(());
            }
            let flow = memtable.visit(
                key,
                || view.visible(),
                view.now(),
                |delta, older| {
                    let in_memory = self.memtables[index + 1..].iter().map(|it| it.newest());
                    stop_if(on_delta(
                        delta,
                        in_memory.fold(older.max(newest_time_from_run(0)), Ord::max),
                    ))
                },
            );
            if let Break(result) = flow {
                return result;
            }
        }
        // Tells the planner how much the table is read. Counting one key in 16 keeps contention low.
        if key.hash >> 12 & 15 == 0 && read_options.cache {
            self.count_reads(16);
        }
        let mut hints = SmallVec::<[_; 4]>::new();
        if !self.runs.is_empty() {
            CacheGuard::with(
                #[inline(always)]
                |guard| self.search_cache(key, read_options, guard, &mut hints),
            );
        }
        for (index, slice, hint) in &mut hints {
            if let Some(delta) = slice.file.get(key, hint.take(), slice.epoch, read_options)?
                && on_delta(delta, newest_time_from_run(*index + 1))?
            {
                break;
            }
        }
        Ok(())
    }

    /// Lists each run that may hold the row: its position, its slice, and any hint from the cache.
    #[inline(always)]
    fn search_cache<'a>(
        &'a self,
        key: HashedKey<'_>,
        read_options: ReadOptions,
        guard: &CacheGuard,
        hints: &mut SmallVec<[(usize, &'a Slice, Option<RowHint>); 4]>,
    ) {
        let mut lookups = SmallVec::<[_; 8]>::new();
        for (index, run) in self.runs.iter().enumerate() {
            if let Some(slice) =
                run.slice_at(key.bytes).filter(|slice| slice.file.is_needed(read_options))
            {
                lookups.push((index, slice, CacheLookup::start(&slice.file, key, guard), true));
            }
        }
        for (_, _, lookup, may_hold) in &mut lookups {
            *may_hold = lookup.prefetch_row(key);
        }
        for (index, slice, lookup, _) in lookups.iter().filter(|(.., may_hold)| *may_hold) {
            hints.push((*index, slice, lookup.hint()));
        }
    }
}

/// Stores the newest kept cell of `deltas` in `latest`, and returns whether that is final, given
/// that older deltas have no cell later than `older`.
#[inline(never)]
fn merge_latest(
    deltas: &mut Deltas,
    (family, qualifier): (&[u8], &[u8]),
    policy: &Policy<'_>,
    older: Timestamp,
    latest: &mut Option<CellBuf>,
) -> Result<bool> {
    let mut merge = Merge::default();
    merge.start(deltas, Deletes::Drop)?;
    if !merge.find(policy, family, qualifier)? {
        deltas.clear();
        return Ok(merge.family_deleted());
    }
    *latest = if merge.next_version(policy)? { merge.cell() } else { None };
    Ok(merge.column_deleted() || latest.as_ref().is_some_and(|cell| cell.timestamp() >= older))
}

#[inline]
fn stop_if(done: Result<bool>) -> ControlFlow<Result<()>> {
    match done {
        Ok(false) => Continue(()),
        done => Break(done.map(drop)),
    }
}
