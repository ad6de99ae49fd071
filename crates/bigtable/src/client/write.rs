//! Sending one mutation.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use bytes::Bytes;
use widerow::{
    Condition, Filter, Granularity, Mutation, Operation, Outcome, Result, Schema, TimeRange,
    Timestamp,
};
use widerow_model::errors;
use widerow_model::retention::{Moment, Retention};
use widerow_request::check;

use super::retry::Effect;
use super::table::step_micros;
use super::{Table, resolve};
use crate::convert::mutation::{Encoder, decode_outcome};
use crate::convert::unsupported;
use crate::proto::Dialect;
use crate::proto::data::{
    CheckAndMutateRowRequest, Entry, Idempotency, MutateRowRequest, MutateRowResponse,
};

/// How a mutation that has passed its checks is to be sent.
pub enum Plan {
    /// As one call, or as one entry of a bulk write.
    Plain(Entry, Effect, Option<Timestamp>),
    Conditional(Encoder),
    /// Only after reading: see [`resolve`].
    Resolved(Arc<Schema>),
}

impl Table {
    /// Applies a mutation, whole or not at all.
    ///
    /// If the connection breaks, it is sent again only where that can do no harm. Otherwise, as for
    /// a condition on Bigtable, the error is [`OutcomeUnknown`](widerow::ErrorKind::OutcomeUnknown).
    pub async fn apply(&self, mutation: impl Borrow<Mutation>) -> Result<Outcome> {
        let mutation = mutation.borrow();
        let result = async { self.carry_out(mutation, self.plan(mutation).await?).await };
        self.finish(mutation, result.await)
    }

    /// The protocol has no atomic batches, so this takes one mutation at most.
    pub async fn apply_all(&self, mutations: &[Mutation]) -> Result<Vec<Outcome>> {
        if mutations.len() > 1 {
            return Err(unsupported(
                "a remote table has no atomic batches; `apply_each` applies each alone",
            ));
        }
        self.apply_each(mutations).await.into_iter().collect()
    }

    /// Completes a mutation's result with what only this side knows.
    pub(super) fn finish(&self, mutation: &Mutation, result: Result<Outcome>) -> Result<Outcome> {
        let mut outcome = result.map_err(|error| error.with_row(self.name(), mutation.key()))?;
        // The repeat of a token of our own is none of the caller's.
        outcome.repeated &= mutation.token().is_some();
        if !self.keeps_types()
            && let Some(schema) = self.instance.last_schema(self.path())
        {
            let too_old =
                mutation.operations(outcome.matched).filter(|it| is_too_old(&schema, *it));
            outcome.too_old = too_old.count() as u32;
        }
        Ok(outcome)
    }

    pub(super) async fn plan(&self, mutation: &Mutation) -> Result<Plan> {
        check::mutation(mutation)?;
        if mutation.preceding_column().is_some() || mutation.is_untyped() {
            return Err(unsupported("a remote table takes no `later_than` and no `untyped`"));
        }
        let mut encoder = Encoder { dialect: Dialect::Native, step_micros: 1, assigned: None };
        if !self.keeps_types() {
            let has_families =
                |schema: &Schema| check::families(mutation, |name| schema.family(name).is_some());
            let schema = self.schema_that(has_families).await?;
            all_operations(mutation).try_for_each(|operation| check_write(&schema, operation))?;
            check_token(mutation)?;
            if all_operations(mutation).any(|it| resolve::reads(&schema, it)) {
                return Ok(Plan::Resolved(schema));
            }
            encoder = bigtable_encoder(schema.granularity);
        }
        if mutation.condition().is_some() {
            return Ok(Plan::Conditional(encoder));
        }
        let (idempotency, effect) = idempotency(mutation, encoder.dialect);
        let (row_key, mutations) =
            (Bytes::copy_from_slice(mutation.key()), encoder.encode(mutation.operations(true))?);
        Ok(Plan::Plain(Entry { row_key, mutations, idempotency }, effect, encoder.assigned))
    }

    pub(super) async fn carry_out(&self, mutation: &Mutation, plan: Plan) -> Result<Outcome> {
        let outcome = match plan {
            Plan::Plain(entry, _, assigned)
                if entry.mutations.is_empty() && !self.keeps_types() =>
            {
                decode_outcome(true, None, assigned)?
            }
            Plan::Plain(Entry { row_key, mutations, idempotency }, effect, assigned) => {
                let request = MutateRowRequest {
                    table_name: self.path().into(),
                    row_key,
                    mutations,
                    idempotency,
                    is_dated_by_clock: self.asks_for_clock_dates(mutation),
                    ..Default::default()
                };
                let response: MutateRowResponse =
                    self.connection().call(self.route("MutateRow"), effect, request).await?;
                decode_outcome(true, response.outcome, assigned)?
            }
            Plan::Conditional(encoder) => self.check_and_mutate(mutation, encoder).await?,
            Plan::Resolved(schema) => self.resolve_and_mutate(mutation, &schema).await?,
        };
        if mutation.is_required() && !outcome.matched {
            return Err(errors::condition_failed(mutation.key()));
        }
        Ok(outcome)
    }

    /// Bigtable dates by the clock without being asked.
    pub(super) fn asks_for_clock_dates(&self, mutation: &Mutation) -> bool {
        mutation.is_dated_by_clock() && self.keeps_types()
    }

    pub(super) async fn check_and_mutate(
        &self,
        mutation: &Mutation,
        encoder: Encoder,
    ) -> Result<Outcome> {
        let always = Condition::All(Vec::new());
        let condition = mutation.condition().unwrap_or(&always);
        let (predicate, is_inverted) = predicate(condition);
        // A widerow server inverts the condition itself. For Bigtable the lists change places.
        let swaps_lists = is_inverted && !self.keeps_types();
        let (idempotency, effect) = idempotency(mutation, encoder.dialect);
        let request = CheckAndMutateRowRequest {
            table_name: self.path().into(),
            row_key: Bytes::copy_from_slice(mutation.key()),
            true_mutations: encoder.encode(mutation.operations(!swaps_lists))?,
            false_mutations: encoder.encode(mutation.operations(swaps_lists))?,
            predicate_filter: self.encode_filter(predicate).await?,
            authorized_view_name: String::new(),
            is_dated_by_clock: self.asks_for_clock_dates(mutation),
            idempotency,
            // It must fail there, so as not to use up its token.
            is_required: mutation.is_required() && self.keeps_types(),
            is_inverted: is_inverted && self.keeps_types(),
        };
        let is_empty = request.true_mutations.is_empty() && request.false_mutations.is_empty();
        if is_empty && !self.keeps_types() {
            let matched = self.test(mutation.key(), condition).await?;
            return decode_outcome(matched, None, encoder.assigned);
        }
        let response: MutateRowResponse =
            self.connection().call(self.route("CheckAndMutateRow"), effect, request).await?;
        decode_outcome(
            response.predicate_matched != swaps_lists,
            response.outcome,
            encoder.assigned,
        )
    }

    pub(super) async fn test(&self, key: &[u8], condition: &Condition) -> Result<bool> {
        let (predicate, is_inverted) = predicate(condition);
        let any_cell = predicate.then(Filter::FirstCells(1)).then(Filter::StripValue);
        Ok(self.get_row_with(key, &any_cell).await?.is_some() != is_inverted)
    }
}

/// A filter that gives a cell just if the condition holds or, if inverted, just if it does not.
/// No filter gives a cell of an empty row, so a condition that holds for one has to be inverted.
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

/// The token that a mutation goes with, and whether it may be sent again.
fn idempotency(mutation: &Mutation, dialect: Dialect) -> (Option<Idempotency>, Effect) {
    let is_native = dialect == Dialect::Native;
    let differs_again = mutation.condition().is_some()
        || folds_into_stored_cell(mutation)
        || all_operations(mutation).any(|operation| match operation {
            Operation::Increment { .. } | Operation::Append { .. } => true,
            Operation::Set { timestamp: None, .. } => is_native,
            _ => false,
        });
    // A token of our own makes it safe to repeat. An append gets none, since the server would keep
    // the whole new value with each token.
    let appends = all_operations(mutation).any(|it| matches!(it, Operation::Append { .. }));
    let token = mutation.token().map(Bytes::copy_from_slice).or_else(|| {
        let is_wanted = is_native && differs_again && !appends;
        is_wanted.then(|| fastrand::u128(..).to_le_bytes().to_vec().into())
    });
    let effect = if token.is_none() && differs_again { Effect::Once } else { Effect::Idempotent };
    (token.map(|token| Idempotency { token, start_time: None }), effect)
}

/// Bigtable looks at a token only for inputs to aggregates. It would apply anything else again.
fn check_token(mutation: &Mutation) -> Result<()> {
    let only_accumulates = mutation.condition().is_none()
        && all_operations(mutation).all(|it| matches!(it, Operation::Accumulate { .. }));
    if mutation.token().is_some() && !only_accumulates {
        return Err(unsupported(
            "Bigtable honours an idempotency token only on a mutation that does nothing but accumulate",
        ));
    }
    Ok(())
}

/// An input to a cell that has just been deleted, as in a copy, is as good as a set.
fn folds_into_stored_cell(mutation: &Mutation) -> bool {
    let before = std::iter::once(None).chain(mutation.operations(true).map(Some));
    before.zip(mutation.operations(true)).any(|pair| match pair {
        (before, Operation::Accumulate { family, qualifier, timestamp, .. }) => {
            let times = TimeRange::new(timestamp..=timestamp);
            before != Some(Operation::DeleteVersions { family, qualifier, times })
        }
        _ => false,
    })
}

/// Timestamps come from this process, as with Google's clients, so that a repeat writes the same cells.
pub fn bigtable_encoder(granularity: Granularity) -> Encoder {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let next = |last: i64| Timestamp::from(SystemTime::now()).as_micros().max(last + 1);
    let mut now = 0;
    let _ = LAST.fetch_update(Relaxed, Relaxed, |last| {
        now = next(last);
        Some(now)
    });
    let assigned = Some(granularity.floor(Timestamp::from_micros(now)));
    Encoder { dialect: Dialect::Bigtable, step_micros: step_micros(granularity), assigned }
}

fn all_operations(mutation: &Mutation) -> impl Iterator<Item = Operation<'_>> {
    mutation.operations(true).chain(mutation.operations(false))
}

/// Whether the operation writes a cell that its family's maximum age hides at once.
fn is_too_old(schema: &Schema, operation: Operation<'_>) -> bool {
    let (Operation::Set { family, timestamp: Some(timestamp), .. }
    | Operation::Accumulate { family, timestamp, .. }) = operation
    else {
        return false;
    };
    let now = Moment::exact(SystemTime::now().into());
    schema.family(family).is_some_and(|it| !Retention::new(&it.rule).keeps(0, timestamp, now))
}

/// What a widerow server would refuse, and Bigtable might not.
fn check_write(schema: &Schema, operation: Operation<'_>) -> Result<()> {
    let Some(family) = operation.family().and_then(|name| schema.family(name)) else {
        return Ok(());
    };
    check::aggregation(family, operation)?;
    if let Operation::Set { timestamp: Some(timestamp), .. }
    | Operation::Accumulate { timestamp, .. } = operation
    {
        check::granularity(schema.granularity, timestamp)?;
        if timestamp < check::END_OF_1970 {
            check::age(
                (&family.name, &Retention::new(&family.rule)),
                0,
                timestamp,
                SystemTime::now().into(),
            )?;
        }
    }
    Ok(())
}
