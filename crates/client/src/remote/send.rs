//! Sending a mutation as one call, with a token where that makes it safe to repeat.

use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use widerow::{
    Condition, Filter, Granularity, Mutation, Operation, Outcome, Result, TimeRange, Timestamp,
};
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::convert::mutation::{Encoder, decode_outcome};
use widerow_bigtable_proto::messages::data::{
    CheckAndMutateRowRequest, Entry, Idempotency, MutateRowRequest,
    NativeCheckAndMutateRowResponse, NativeMutateRowResponse,
};

use super::retry::Effect;
use super::table::{Table, step_micros};

/// An encoded mutation with no condition.
pub struct Plain {
    pub entry: Entry,
    pub effect: Effect,
    /// The timestamp that the client gave to cells without one.
    pub assigned: Option<Timestamp>,
    pub is_dated_by_clock: bool,
}

impl Table {
    pub fn encode_plain(&self, mutation: &Mutation, encoder: Encoder) -> Result<Plain> {
        let (idempotency, effect) = idempotency(mutation, encoder.dialect);
        let row_key = Bytes::copy_from_slice(mutation.key());
        let mutations = encoder.encode(mutation.operations(true))?;
        let (entry, assigned) = (Entry { row_key, mutations, idempotency }, encoder.assigned);
        let is_dated_by_clock = self.asks_for_clock_dates(mutation);
        Ok(Plain { entry, effect, assigned, is_dated_by_clock })
    }

    pub async fn mutate_row(&self, plain: Plain) -> Result<Outcome> {
        let Entry { row_key, mutations, idempotency } = plain.entry;
        // Bigtable refuses a mutation with no operations.
        if mutations.is_empty() && !self.keeps_types() {
            return decode_outcome(true, None, plain.assigned);
        }
        let request = MutateRowRequest {
            table_name: self.path.to_string(),
            row_key,
            mutations,
            idempotency,
            is_dated_by_clock: plain.is_dated_by_clock,
            ..Default::default()
        };
        let response: NativeMutateRowResponse =
            self.connection.call(self.route("MutateRow"), plain.effect, request).await?;
        decode_outcome(true, response.native.outcome, plain.assigned)
    }

    /// Whether to set the native field for this. Bigtable always dates cells by the clock.
    fn asks_for_clock_dates(&self, mutation: &Mutation) -> bool {
        mutation.is_dated_by_clock() && self.keeps_types()
    }

    pub async fn check_and_mutate(&self, mutation: &Mutation, encoder: Encoder) -> Result<Outcome> {
        let always = Condition::All(Vec::new());
        let condition = mutation.condition().unwrap_or(&always);
        let (predicate, is_inverted) = predicate(condition);
        // A widerow server inverts the condition itself. For Bigtable the lists change places.
        let swaps_lists = is_inverted && !self.keeps_types();
        let (idempotency, effect) = idempotency(mutation, encoder.dialect);
        let request = CheckAndMutateRowRequest {
            table_name: self.path.to_string(),
            row_key: Bytes::copy_from_slice(mutation.key()),
            true_mutations: encoder.encode(mutation.operations(!swaps_lists))?,
            false_mutations: encoder.encode(mutation.operations(swaps_lists))?,
            predicate_filter: self.encode_filter(predicate).await?,
            authorized_view_name: String::new(),
            is_dated_by_clock: self.asks_for_clock_dates(mutation),
            idempotency,
            // The server must be the one to fail it, so that the failure does not use up the token.
            is_required: mutation.is_required() && self.keeps_types(),
            is_inverted: is_inverted && self.keeps_types(),
        };
        let is_empty = request.true_mutations.is_empty() && request.false_mutations.is_empty();
        if is_empty && !self.keeps_types() {
            let matched = self.holds(mutation.key(), condition).await?;
            return decode_outcome(matched, None, encoder.assigned);
        }
        let response: NativeCheckAndMutateRowResponse =
            self.connection.call(self.route("CheckAndMutateRow"), effect, request).await?;
        let matched = response.base.predicate_matched != swaps_lists;
        decode_outcome(matched, response.native.outcome, encoder.assigned)
    }

    /// Whether a condition holds for a row, found by reading it.
    pub async fn holds(&self, key: &[u8], condition: &Condition) -> Result<bool> {
        let (predicate, is_inverted) = predicate(condition);
        let any_cell = predicate.then(Filter::FirstCells(1)).then(Filter::StripValue);
        Ok(self.get_row_with(key, &any_cell).await?.is_some() != is_inverted)
    }
}

/// A filter that gives a cell exactly when the condition holds or, if the flag is set, exactly when
/// it does not. An empty row gives no cell, so a condition that holds for one has to be inverted.
fn predicate(condition: &Condition) -> (Filter, bool) {
    fn holds_when_empty(condition: &Condition) -> bool {
        match condition {
            Condition::Not(inner) => !holds_when_empty(inner),
            Condition::All(members) => members.iter().all(holds_when_empty),
            Condition::Any(members) => members.iter().any(holds_when_empty),
            _ => false,
        }
    }
    match condition {
        _ if !holds_when_empty(condition) => (condition.to_filter(), false),
        Condition::Not(inner) => (inner.to_filter(), true),
        _ => ((!condition.clone()).to_filter(), true),
    }
}

/// The token to send with a mutation, and whether the mutation may be sent again.
fn idempotency(mutation: &Mutation, dialect: Dialect) -> (Option<Idempotency>, Effect) {
    let is_native = dialect == Dialect::Native;
    let is_unsafe_to_repeat = mutation.condition().is_some()
        || adds_to_stored_cell(mutation)
        || all_operations(mutation).any(|operation| match operation {
            Operation::Increment { .. } | Operation::Append { .. } => true,
            Operation::Set { timestamp: None, .. } => is_native,
            _ => false,
        });
    // A token of our own makes it safe to repeat. An append gets none, since the server would keep
    // the whole new value with each token.
    let appends = all_operations(mutation).any(|it| matches!(it, Operation::Append { .. }));
    let token = mutation.token().map(Bytes::copy_from_slice).or_else(|| {
        let is_wanted = is_native && is_unsafe_to_repeat && !appends;
        is_wanted.then(|| fastrand::u128(..).to_le_bytes().to_vec().into())
    });
    let is_safe = token.is_some() || !is_unsafe_to_repeat;
    let effect = if is_safe { Effect::Idempotent } else { Effect::NotIdempotent };
    (token.map(|token| Idempotency { token, start_time: None }), effect)
}

/// Whether an input to an aggregate adds to what is stored. It does not if the operation before it
/// deletes that very cell, as in a copy.
fn adds_to_stored_cell(mutation: &Mutation) -> bool {
    let before = std::iter::once(None).chain(mutation.operations(true).map(Some));
    before.zip(mutation.operations(true)).any(|pair| match pair {
        (before, Operation::Accumulate { family, qualifier, timestamp, .. }) => {
            let times = TimeRange::new(timestamp..=timestamp);
            before != Some(Operation::DeleteVersions { family, qualifier, times })
        }
        _ => false,
    })
}

/// The encoder for one mutation to Bigtable. It takes a timestamp from this process, as Google's
/// clients do, so that a repeat writes the same cells.
pub fn bigtable_encoder(granularity: Granularity) -> Encoder {
    static LAST_MICROS: Mutex<i64> = Mutex::new(0);
    let mut last = LAST_MICROS.lock();
    *last = Timestamp::from(SystemTime::now()).as_micros().max(*last + 1);
    let assigned = Some(granularity.floor(Timestamp::from_micros(*last)));
    Encoder { dialect: Dialect::Bigtable, step_micros: step_micros(granularity), assigned }
}

/// The operations of both branches.
pub fn all_operations(mutation: &Mutation) -> impl Iterator<Item = Operation<'_>> {
    mutation.operations(true).chain(mutation.operations(false))
}
