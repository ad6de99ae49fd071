//! Dividing a table's keys into parts of like size.

use widerow_model::Result;

use crate::Tree;

impl Tree {
    /// Ascending keys about `part_bytes` apart, each with the size of the files' data before it.
    /// The last is the empty key, with the size of the whole tree.
    pub fn split_points(&self, part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> {
        let mut pieces = Vec::new();
        for slice in self.slices() {
            let size_bytes = slice.file.metadata().size_bytes;
            if slice.is_whole() && size_bytes <= part_bytes / 8 {
                pieces.push((slice.keys.start.clone(), size_bytes));
            } else {
                pieces.extend(
                    slice.file.partition_sizes()?.filter(|(key, _)| slice.keys.contains(key)),
                );
            }
        }
        pieces.sort_unstable();
        let (mut points, mut before, mut last_cut) = (Vec::new(), 0, 0);
        for alike in pieces.chunk_by(|a, b| a.0 == b.0) {
            if before - last_cut >= part_bytes.max(1) {
                points.push((alike[0].0.clone(), before));
                last_cut = before;
            }
            before += alike.iter().map(|(_, bytes)| bytes).sum::<u64>();
        }
        let in_memory: usize = self.memtables.iter().map(|memtable| memtable.size_bytes()).sum();
        points.push((Vec::new(), before + in_memory as u64));
        Ok(points)
    }
}
