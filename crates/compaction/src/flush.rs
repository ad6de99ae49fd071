//! Turning sealed memtables into runs.

use std::sync::Arc;

use widerow_memtable::Memtable;
use widerow_model::delta::Deletes;
use widerow_model::{KeyRange, Result, Timestamp};
use widerow_sstable::{Access, Compression, SsTable};
use widerow_tree::{Rows, Run, Slice, Tree, Viewpoint};

use crate::Workshop;

/// The files made of one table's sealed memtables, ready to be installed.
#[derive(Default)]
pub struct Flushed {
    memtables: usize,
    /// The table's epoch when they were written. Range deletes up to it have been applied.
    epoch: u64,
    /// Oldest first, each with its id.
    runs: Vec<(u64, Vec<Arc<Slice>>)>,
}

impl Flushed {
    /// Writes what `view` sees of the `count` oldest memtables of `tree`, as it is at `now`. Later
    /// ones were started at `sealed_at`. After an error, [`Self::files`] lists what was finished.
    pub fn write(
        &mut self,
        (tree, count): (&Tree, usize),
        view: &impl Viewpoint,
        (sealed_at, now): (Timestamp, Timestamp),
        workshop: Workshop<'_>,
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
                erasures: tree.erasures.clone(),
                ..Tree::default()
            };
            let mut rows = Rows::new(&input, view, false, Access::SWEEP);
            rows.seek(KeyRange::ALL)?;
            self.runs.push((workshop.take_number(), Vec::new()));
            while rows.peek()?.is_some() {
                let file = workshop.write_file(
                    &mut rows,
                    &policy,
                    deletes,
                    Compression::Quick,
                    tree.is_read(),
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

    /// Puts the runs in place of the memtables, in a tree that may have moved on since.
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
