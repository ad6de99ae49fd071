//! Turning sealed memtables into runs.

use std::sync::Arc;

use widerow_memtable::Memtable;
use widerow_model::{KeyRange, Result, Timestamp};
use widerow_row::Deletes;
use widerow_sstable::{Compression, ReadOptions, SsTable};
use widerow_tree::{MergingCursor, ReadView, Run, Slice, Tree};

use crate::CompactionContext;

/// The files made of one table's sealed memtables, ready to be installed.
#[derive(Default)]
pub struct FlushOutput {
    /// How many memtables the files replace.
    memtables: usize,
    /// The table's epoch when the files were written. Range tombstones up to it have been applied.
    epoch: u64,
    /// Oldest first, each with its id.
    runs: Vec<(u64, Vec<Arc<Slice>>)>,
}

impl FlushOutput {
    /// Writes what `view` sees of the `count` oldest memtables of `tree`, under the rules at `now`.
    /// Newer memtables were started at `sealed_at`. After an error, [`Self::files`] lists the files
    /// that were finished.
    pub fn write(
        &mut self,
        (tree, count): (&Tree, usize),
        view: &impl ReadView,
        (sealed_at, now): (Timestamp, Timestamp),
        context: CompactionContext<'_>,
    ) -> Result<()> {
        let sealed = &tree.memtables[tree.memtables.len() - count..];
        (self.memtables, self.epoch) = (sealed.len(), tree.epoch);
        let same_layer =
            |a: &Arc<Memtable>, b: &Arc<Memtable>| tree.layer(a.epoch()) == tree.layer(b.epoch());
        for group in sealed.chunk_by(same_layer).rev() {
            let epoch = group[0].epoch();
            let policy = tree.policy_at(epoch, now, sealed_at);
            let is_bottom = tree.runs.is_empty() && self.runs.is_empty();
            let deletes = if is_bottom { Deletes::Drop } else { Deletes::Keep };
            let input = Tree {
                memtables: group.into(),
                range_tombstones: tree.range_tombstones.clone(),
                ..Tree::default()
            };
            let mut rows = MergingCursor::new(&input, view, false, ReadOptions::BACKGROUND);
            rows.seek(KeyRange::ALL)?;
            self.runs.push((context.take_number(), Vec::new()));
            while rows.peek()?.is_some() {
                let warm_cache = tree.has_been_read();
                let file = context.write_file(
                    &mut rows,
                    &policy,
                    deletes,
                    Compression::Lz4,
                    warm_cache,
                )?;
                if let Some((_, slices)) = self.runs.last_mut() {
                    slices.extend(file.map(|file| Slice::whole(file, epoch)));
                }
            }
        }
        Ok(())
    }

    /// The files written.
    pub fn files(&self) -> impl Iterator<Item = &Arc<SsTable>> {
        self.runs.iter().flat_map(|(_, slices)| slices).map(|slice| &slice.file)
    }

    /// Replaces the memtables with the runs, in a tree that may have changed since they were
    /// written.
    pub fn install(&self, tree: &mut Tree) {
        tree.memtables.truncate(tree.memtables.len() - self.memtables);
        for (id, slices) in &self.runs {
            let slices = tree.trim(slices.clone(), self.epoch);
            if !slices.is_empty() {
                tree.runs.insert(0, Run::new(*id, slices));
            }
        }
    }
}
