//! The files of a bulk load, which no table names until they are installed.

use std::sync::Arc;

use widerow_model::{KeyRange, Result, Timestamp};
use widerow_row::Deletes;
use widerow_sstable::{Compression, ReadOptions, SsTable};
use widerow_tree::{AllCommits, MergingCursor, Run, Slice, Tree};

use crate::CompactionContext;

/// The runs that a bulk load has written so far. Dropping it deletes their files.
#[derive(Default)]
pub struct BulkLoad {
    /// Newest first.
    runs: Vec<Arc<Run>>,
}

impl BulkLoad {
    /// Adds the rows of `input`, which are newer than those so far, under its rules at `now`.
    pub fn add(
        &mut self,
        input: &Tree,
        now: Timestamp,
        context: CompactionContext<'_>,
    ) -> Result<()> {
        let mut rows = MergingCursor::new(input, &AllCommits, false, ReadOptions::BACKGROUND);
        rows.seek(KeyRange::ALL)?;
        let policy = input.policy(now);
        while rows.peek()?.is_some() {
            let file =
                context.write_file(&mut rows, &policy, Deletes::Keep, Compression::Lz4, false)?;
            file.into_iter().for_each(|file| self.push(Slice::whole(file, input.epoch)));
        }
        Ok(())
    }

    /// Adds a file to the oldest run that is newer than all that it overlaps, so that sorted input
    /// makes one run.
    fn push(&mut self, slice: Arc<Slice>) {
        let free = self.runs.iter().take_while(|run| run.within(&slice.keys).is_empty()).count();
        match free.checked_sub(1).map(|position| &mut self.runs[position]) {
            Some(run) => *run = Run::new(0, [run.slices(), &[slice]].concat()),
            None => self.runs.insert(0, Run::new(0, vec![slice])),
        }
    }

    /// Merges the runs into one, if they are so many that writers would be paced.
    pub fn reduce_runs(
        &mut self,
        rules: &Tree,
        now: Timestamp,
        context: CompactionContext<'_>,
    ) -> Result<()> {
        if self.runs.len() > 2 * context.tuning.merge_width {
            let input = std::mem::take(self);
            self.add(&input.as_tree(rules), now, context)?;
        }
        Ok(())
    }

    /// A tree of only the loaded runs, with the rules and the epoch of `tree`.
    pub fn as_tree(&self, tree: &Tree) -> Tree {
        let runs = self.runs.iter().map(|run| in_epoch(run, 0, tree.epoch)).collect();
        Tree { epoch: tree.epoch, rules: tree.rules.clone(), runs, ..Tree::default() }
    }

    /// The files so far.
    pub fn files(&self) -> impl Iterator<Item = &Arc<SsTable>> {
        self.runs.iter().flat_map(|run| run.slices()).map(|slice| &slice.file)
    }

    /// Makes the runs the newest of a tree whose memtables are empty. The caller then owns the
    /// files.
    pub fn install(mut self, tree: &mut Tree, context: CompactionContext<'_>) {
        // A new memtable drops the gaps that scans recorded, which the new rows may fill.
        tree.start_epoch();
        for run in self.runs.drain(..).rev() {
            tree.runs.insert(0, in_epoch(&run, context.take_number(), tree.epoch));
        }
    }
}

fn in_epoch(run: &Run, id: u64, epoch: u64) -> Arc<Run> {
    Run::new(id, run.slices().iter().map(|it| Slice::whole(it.file.clone(), epoch)).collect())
}

impl Drop for BulkLoad {
    fn drop(&mut self) {
        self.files().for_each(|file| file.mark_obsolete());
    }
}
