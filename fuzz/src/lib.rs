//! Helpers for the fuzz targets, which patch a file and then recompute its checksums, so that the
//! decoders behind those are reached.

pub mod database;
pub mod log;

use std::sync::{Arc, LazyLock};

use widerow::{Family, Result, Timestamp};
use widerow_model::retention::{Moment, Policy, Rules};
use widerow_row::{Builder, Deletes, Delta, Deltas, Merge, Record};
use widerow_service::{Context, Server};
use widerow_testkit::Choices;

/// The families whose cells [`merge`] keeps.
pub const FAMILIES: [&str; 2] = ["f", "g"];

/// Spends all the remaining choices on overwriting, inserting and removing bytes.
pub fn patch(choices: &mut Choices<'_>, bytes: &mut Vec<u8>) {
    while !choices.is_exhausted() {
        patch_once(choices, bytes);
    }
}

/// As [`patch`], but makes at most three changes.
pub fn patch_briefly(choices: &mut Choices<'_>, bytes: &mut Vec<u8>) {
    (0..choices.pick(&[0, 0, 1, 3])).for_each(|_| patch_once(choices, bytes));
}

fn patch_once(choices: &mut Choices<'_>, bytes: &mut Vec<u8>) {
    let at = choices.below(bytes.len() + 1);
    let (removed, inserted) =
        choices.pick(&[(1, 1), (1, 1), (1, 1), (0, 1), (1, 0), (1, 9), (9, 9), (usize::MAX, 0)]);
    let end = at.saturating_add(removed).min(bytes.len());
    bytes.splice(at..end, vec![choices.below(256) as u8; inserted]);
}

/// Runs `calls` against a server of a new database, with no port.
pub fn serving(calls: impl AsyncFnOnce(Context)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let server = Server::new(database::empty(), Default::default());
    runtime.block_on(calls(server.context("fuzz")));
}

/// The delta made of `records`, if there are any.
pub fn delta_of(records: Vec<Record>) -> Option<Delta> {
    let first = records.first()?.clone();
    Some(Delta {
        first: first.into(),
        rest: (records.len() > 1).then(|| Arc::new(records) as _),
        epoch: 0,
    })
}

/// Merges `deltas`, newest first, into records that are cut once they pass `record_bytes`.
pub fn merge(deltas: Vec<Delta>, deletes: Deletes, record_bytes: usize) -> Result<Vec<Record>> {
    static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(&FAMILIES.map(Family::new)));
    let policy = Policy { barriers: &[], rules: &RULES, at: Moment::exact(Timestamp::ZERO) };
    let (mut row, mut builder, mut records) = (Deltas::default(), Builder::default(), Vec::new());
    deltas.into_iter().for_each(|delta| row.push(delta));
    Merge::default().rewrite(&row, &policy, deletes, &mut builder, |builder| {
        if builder.len() > record_bytes {
            records.push(builder.finish(row.key(), true));
        }
        Ok(record_bytes)
    })?;
    records.push(builder.finish(row.key(), false));
    Ok(records)
}
