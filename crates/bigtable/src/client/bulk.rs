//! Sending many mutations, of which each stands or falls alone.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;

use prost::Message;
use tonic::{Code, Status};
use widerow::limits::MAX_OPERATIONS;
use widerow::{Mutation, Outcome, Result, Timestamp};

use super::Table;
use super::retry::Effect;
use super::write::Plan;
use crate::convert::mutation::decode_outcome;
use crate::convert::{malformed, status};
use crate::proto::data::{Entry, MutateRowsRequest, MutateRowsResponse};

/// What Google's clients put in one request.
const MAX_REQUEST_BYTES: usize = 20 << 20;

/// The entries of one request. Bigtable applies them in any order, so each row comes once.
#[derive(Default)]
struct Bulk {
    entries: Vec<(Entry, Option<Timestamp>)>,
    keys: HashSet<bytes::Bytes>,
    operations: usize,
    bytes: usize,
}

impl Bulk {
    fn has_room_for(&self, entry: &Entry) -> bool {
        self.operations + entry.mutations.len() <= MAX_OPERATIONS
            && self.bytes + entry.encoded_len() <= MAX_REQUEST_BYTES
            && !self.keys.contains(&entry.row_key)
    }

    fn push(&mut self, entry: Entry, assigned: Option<Timestamp>) {
        self.keys.insert(entry.row_key.clone());
        self.operations += entry.mutations.len();
        self.bytes += entry.encoded_len();
        self.entries.push((entry, assigned));
    }
}

impl Table {
    /// Applies each mutation by itself, those of one row in order, and gives each one's result.
    /// Those that are safe to repeat share requests, and only the ones that fail are sent again.
    pub async fn apply_each(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        let (mut bulk, mut results) = (Bulk::default(), Vec::with_capacity(mutations.len()));
        for mutation in mutations {
            match self.plan(mutation).await {
                Ok(Plan::Plain(entry, Effect::Idempotent, assigned))
                    if !entry.mutations.is_empty() =>
                {
                    if !bulk.has_room_for(&entry) {
                        results.extend(self.send(take(&mut bulk)).await);
                    }
                    bulk.push(entry, assigned);
                }
                plan => {
                    results.extend(self.send(take(&mut bulk)).await);
                    results.push(async { self.carry_out(mutation, plan?).await }.await);
                }
            }
        }
        results.extend(self.send(bulk).await);
        results
    }

    async fn send(&self, Bulk { entries, .. }: Bulk) -> Vec<Result<Outcome>> {
        let (mut attempts, mut results) =
            (self.connection().attempts(Effect::Idempotent), BTreeMap::new());
        let mut pending = Vec::from_iter(0..entries.len());
        // After a malformed entry has failed a whole request, they go one at a time.
        let mut request_size = entries.len();
        while !pending.is_empty() {
            let sent = &pending[..request_size.min(pending.len())];
            let request = MutateRowsRequest {
                table_name: self.path().into(),
                entries: sent.iter().map(|&position| entries[position].0.clone()).collect(),
                authorized_view_name: String::new(),
            };
            let mut responses = Vec::<MutateRowsResponse>::new();
            let mut failure = self
                .connection()
                .attempt(self.route("MutateRows"), request, &mut responses)
                .await
                .err();
            for result in responses.into_iter().flat_map(|response| response.entries) {
                let Some(&position) = sent.get(result.index as usize) else { continue };
                let (code, message) = (Code::from(result.status.code), result.status.message);
                let result = match code {
                    Code::Ok => decode_outcome(true, result.outcome, entries[position].1),
                    Code::Unavailable
                    | Code::DeadlineExceeded
                    | Code::Aborted
                    | Code::ResourceExhausted => {
                        failure.get_or_insert(Status::new(code, message));
                        continue;
                    }
                    _ => Err(status::decode(code, &message)),
                };
                results.insert(position, result);
            }
            let open = Vec::from_iter(sent.iter().copied().filter(|it| !results.contains_key(it)));
            if open.len() < sent.len() {
                attempts.note_progress();
            }
            let (error, given_up) = match failure {
                _ if open.is_empty() => (None, open),
                Some(failure) if failure.code() == Code::InvalidArgument && sent.len() > 1 => {
                    request_size = 1;
                    (None, open)
                }
                Some(failure) if failure.code() == Code::InvalidArgument => {
                    (Some(status::decode(failure.code(), failure.message())), open)
                }
                Some(failure) => (attempts.after(&failure).await.err(), pending.clone()),
                None => (
                    Some(widerow::Error::outcome_unknown(&malformed("it leaves out an entry"))),
                    open,
                ),
            };
            for (position, error) in given_up.into_iter().zip(error.iter().cycle()) {
                results.entry(position).or_insert_with(|| Err(error.clone()));
            }
            pending.retain(|position| !results.contains_key(position));
        }
        results.into_values().collect()
    }
}
