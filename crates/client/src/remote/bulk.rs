//! Bulk writes by MutateRows, in which each mutation succeeds or fails by itself.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::mem::take;

use prost::Message;
use tonic::{Code, Status};
use widerow::limits::MAX_OPERATIONS;
use widerow::{Error, ErrorKind, Mutation, Outcome, Result, Timestamp};
use widerow_bigtable_proto::convert::mutation::decode_outcome;
use widerow_bigtable_proto::convert::status;
use widerow_bigtable_proto::errors::unsupported;
use widerow_bigtable_proto::messages::data::{
    Entry, EntryResult, MutateRowsRequest, MutateRowsResponse,
};

use super::retry::{Effect, Failures};
use super::send::Plain;
use super::table::Table;
use super::write::Plan;

/// The most that Google's own clients put in one request.
const MAX_REQUEST_BYTES: usize = 20 << 20;

/// The entries of one request. Bigtable applies them in any order, so each row comes once.
#[derive(Default)]
struct Bulk {
    entries: Vec<(Entry, Option<Timestamp>)>,
    keys: HashSet<bytes::Bytes>,
    operations: usize,
    bytes: usize,
    is_dated_by_clock: bool,
}

impl Bulk {
    fn accepts(&self, Plain { entry, is_dated_by_clock, .. }: &Plain) -> bool {
        self.operations + entry.mutations.len() <= MAX_OPERATIONS
            && self.bytes + entry.encoded_len() <= MAX_REQUEST_BYTES
            && !self.keys.contains(&entry.row_key)
            && self.is_dated_by_clock == *is_dated_by_clock
    }

    fn push(&mut self, Plain { entry, assigned, is_dated_by_clock, .. }: Plain) {
        self.is_dated_by_clock = is_dated_by_clock;
        self.keys.insert(entry.row_key.clone());
        self.operations += entry.mutations.len();
        self.bytes += entry.encoded_len();
        self.entries.push((entry, assigned));
    }
}

impl Table {
    /// The protocol has no atomic batches, so this takes one mutation at most.
    pub async fn apply_all(&self, mutations: &[Mutation]) -> Result<Vec<Outcome>> {
        if mutations.len() > 1 {
            return Err(unsupported(
                "a remote table has no atomic batches; `apply_each` applies each alone",
            ));
        }
        self.apply_each(mutations).await.into_iter().collect()
    }

    /// Applies each mutation by itself, those of one row in order, and gives each one's result.
    /// Those that are safe to repeat share requests, and only the ones that fail are sent again.
    #[must_use = "any of the mutations may have failed"]
    pub async fn apply_each(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        let (mut bulk, mut results) = (Bulk::default(), Vec::with_capacity(mutations.len()));
        for mutation in mutations {
            match self.plan(mutation).await {
                Ok(Plan::Plain(plain))
                    if plain.effect == Effect::Idempotent && !plain.entry.mutations.is_empty() =>
                {
                    if !bulk.accepts(&plain) {
                        results.extend(self.send(take(&mut bulk)).await);
                    }
                    bulk.push(plain);
                }
                plan => {
                    results.extend(self.send(take(&mut bulk)).await);
                    results.push(async { self.execute(mutation, plan?).await }.await);
                }
            }
        }
        results.extend(self.send(bulk).await);
        mutations.iter().zip(results).map(|(it, result)| self.finish(it, result)).collect()
    }

    /// Sends a request, and then again those of its entries that may yet succeed.
    async fn send(&self, Bulk { entries, is_dated_by_clock, .. }: Bulk) -> Vec<Result<Outcome>> {
        let mut attempts = self.connection.attempts(Effect::Idempotent);
        let mut failures =
            Vec::from_iter(entries.iter().map(|_| Failures::new(Effect::Idempotent)));
        // Each entry's latest result, which stands if it is not sent again.
        let mut results = BTreeMap::new();
        let mut pending = VecDeque::from_iter(0..entries.len());
        // After a malformed entry has failed a whole request, they go one at a time.
        let mut request_size = entries.len();
        while !pending.is_empty() {
            let sent = Vec::from_iter(pending.drain(..request_size.min(pending.len())));
            let request = sent.iter().map(|&position| entries[position].0.clone());
            let (mut answers, failure) =
                self.mutate_rows(request.collect(), is_dated_by_clock).await;
            let mut again = Vec::new();
            if answers.is_empty() && failure.code() == Code::InvalidArgument && sent.len() > 1 {
                request_size = 1;
                pending.extend(sent);
                continue;
            }
            for (index, &position) in (0..).zip(&sent) {
                let mut fail = |failure: &Status| {
                    let (error, may_retry) = failures[position].note(failure);
                    again.extend(may_retry.then_some(position));
                    Err(error)
                };
                let result = match answers.remove(&index) {
                    Some(answer) if answer.status.base.code == Code::Ok as i32 => {
                        decode_outcome(true, answer.outcome, entries[position].1)
                    }
                    Some(answer) => fail(&status::decode_entry(&answer.status)),
                    None => fail(&failure),
                };
                results.insert(position, result);
            }
            if again.len() < sent.len() {
                attempts.note_progress();
            }
            if !again.is_empty() && !attempts.wait().await {
                break;
            }
            pending.extend(again);
        }
        for position in pending {
            let given_up =
                || Err(Error::new(ErrorKind::Unavailable, "the time ran out before it was sent"));
            results.entry(position).or_insert_with(given_up);
        }
        results.into_values().collect()
    }

    /// One attempt: the answers by their entries' indexes, and the failure of those that have none.
    async fn mutate_rows(
        &self,
        entries: Vec<Entry>,
        is_dated_by_clock: bool,
    ) -> (HashMap<i64, EntryResult>, Status) {
        let table_name = self.path.to_string();
        let request =
            MutateRowsRequest { table_name, entries, is_dated_by_clock, ..Default::default() };
        let mut responses = Vec::<MutateRowsResponse>::new();
        let ended =
            self.connection.attempt(self.route("MutateRows"), request, &mut responses).await;
        let answers = responses.into_iter().flat_map(|response| response.entries);
        let left_out = || Status::unknown("the server's response leaves out an entry");
        let answers = answers.map(|answer| (answer.index, answer)).collect();
        (answers, ended.err().unwrap_or_else(left_out))
    }
}
