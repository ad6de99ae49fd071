//! The files of a bulk load, which no table names until they are installed.

use std::sync::Arc;

use widerow_model::delta::Deletes;
use widerow_model::{KeyRange, Result, Timestamp};
use widerow_sstable::{Access, Compression, SsTable};
use widerow_tree::{Rows, Run, Sealed, Slice, Tree};

use crate::Workshop;

/// Sorted runs in the making. Dropping them deletes the files.
#[derive(Default)]
pub struct Loaded {
    /// Newest first.
    runs: Vec<Arc<Run>>,
}

impl Loaded {
    /// Adds the rows of `input`, which are newer than those so far, under its rules at `now`.
    pub fn add(&mut self, input: &Tree, now: Timestamp, workshop: Workshop<'_>) -> Result<()> {
        let mut rows = Rows::new(input, &Sealed, false, Access::SWEEP);
        rows.seek(KeyRange::ALL)?;
        let policy = input.policy(now);
        while rows.peek()?.is_some() {
            let file = workshop.write_file(
                &mut rows,
                &policy,
                Deletes::Keep,
                Compression::Quick,
                false,
            )?;
            file.into_iter().for_each(|file| self.push(Slice::whole(file, input.epoch)));
        }
        Ok(())
    }

    /// A file joins the oldest run that lies above all that it overlaps, so input that comes in
    /// order makes one run.
    fn push(&mut self, slice: Arc<Slice>) {
        let free = self.runs.iter().take_while(|run| run.within(&slice.keys).is_empty()).count();
        match free.checked_sub(1).map(|position| &mut self.runs[position]) {
            Some(run) => *run = Run::new(0, [run.slices(), &[slice]].concat()),
            None => self.runs.insert(0, Run::new(0, vec![slice])),
        }
    }

    /// Merges the runs into one, if they are so many that writers would be paced.
    pub fn settle(&mut self, rules: &Tree, now: Timestamp, workshop: Workshop<'_>) -> Result<()> {
        if self.runs.len() > 2 * workshop.tuning.merge_width {
            let input = std::mem::take(self);
            self.add(&input.as_tree(rules), now, workshop)?;
        }
        Ok(())
    }

    /// The load alone, under the rules of `tree` and in its epoch.
    pub fn as_tree(&self, tree: &Tree) -> Tree {
        let runs = self.runs.iter().map(|run| in_epoch(run, 0, tree.epoch)).collect();
        Tree { epoch: tree.epoch, rules: tree.rules.clone(), runs, ..Tree::default() }
    }

    /// The files so far.
    pub fn files(&self) -> impl Iterator<Item = &Arc<SsTable>> {
        self.runs.iter().flat_map(|run| run.slices()).map(|slice| &slice.file)
    }

    /// Makes the runs the newest of a tree whose memtables are empty. The files are then the caller's.
    pub fn install(mut self, tree: &mut Tree, workshop: Workshop<'_>) {
        // What readers have noted in the memtable is out of date.
        tree.start_epoch();
        for run in self.runs.drain(..).rev() {
            tree.runs.insert(0, in_epoch(&run, workshop.take_number(), tree.epoch));
        }
    }
}

fn in_epoch(run: &Run, id: u64, epoch: u64) -> Arc<Run> {
    Run::new(id, run.slices().iter().map(|it| Slice::whole(it.file.clone(), epoch)).collect())
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.files().for_each(|file| file.mark_obsolete());
    }
}
