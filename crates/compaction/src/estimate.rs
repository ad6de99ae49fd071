//! Estimating how much space a full compaction would free.

use std::collections::BTreeMap;

use widerow_model::{Result, Timestamp};
use widerow_tree::Tree;

use crate::garbage_sampler::LivenessCheck;

/// Estimates the dead bytes in the files of `tree`, from `samples` evenly spread places.
pub fn estimate_garbage_bytes(
    tree: &Tree,
    now: Timestamp,
    samples: u64,
    random: &mut dyn FnMut() -> u64,
) -> Result<u64> {
    let mut files = BTreeMap::new();
    for (position, run) in tree.runs.iter().enumerate() {
        let of_run = run.slices().iter().map(|slice| &slice.file);
        files.extend(of_run.map(|file| (file.metadata().number, (position, file))));
    }
    let total: u64 = files.values().map(|(_, file)| file.metadata().size_bytes).sum();
    let stride = total.div_ceil(samples.max(1)).max(1);
    let (mut next, mut passed, mut taken, mut dead) = (random() % stride, 0, 0, 0);
    for (position, file) in files.into_values() {
        let liveness = LivenessCheck::new(tree, position, now).with_memtables();
        passed += file.metadata().size_bytes;
        while next < passed {
            dead += u128::from(!liveness.is_alive(file, random())?);
            (next, taken) = (next + stride, taken + 1);
        }
    }
    Ok((u128::from(total) * dead).checked_div(taken).unwrap_or(0) as u64)
}
