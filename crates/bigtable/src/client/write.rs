//! Sending one mutation.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use widerow::{
    Condition, Error, Filter, Granularity, Mutation, Operation, Outcome, Result, Schema, TimeRange,
    Timestamp,
};
use widerow_model::check;
use widerow_model::retention::Retention;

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
    Resolved(std::sync::Arc<Schema>),
}

impl Table {
    /// Applies a mutation, whole or not at all.
    ///
    /// If the connection breaks, it is sent again only where that can do no harm. Otherwise, as for
    /// an increment or a condition, the error is [`OutcomeUnknown`](widerow::ErrorKind::OutcomeUnknown).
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
        result.map_err(|error| error.with_row(self.name(), mutation.key()))
    }

    pub(super) async fn plan(&self, mutation: &Mutation) -> Result<Plan> {
        check::mutation(mutation)?;
        if mutation.preceding_column().is_some() || mutation.is_untyped() {
            return Err(unsupported("a remote table takes no `later_than` and no `untyped`"));
        }
        let mut encoder = Encoder { dialect: Dialect::Native, step_micros: 1, assigned: None };
        let mut needs_reading = None;
        if !self.keeps_types() {
            let families = Vec::from_iter(all_operations(mutation).filter_map(Operation::family));
            let schema = self.schema_with(families).await?;
            all_operations(mutation).try_for_each(|operation| check_write(&schema, operation))?;
            encoder = bigtable_encoder(schema.granularity);
            needs_reading =
                all_operations(mutation).any(|it| resolve::reads(&schema, it)).then_some(schema);
        }
        if mutation.token().is_some() && (needs_reading.is_some() || mutation.condition().is_some())
        {
            return Err(unsupported(
                "a remote table takes no idempotency token on such a mutation",
            ));
        }
        Ok(match (needs_reading, mutation.condition()) {
            (Some(schema), _) => Plan::Resolved(schema),
            (None, Some(_)) => Plan::Conditional(encoder),
            (None, None) => plain(mutation, encoder)?,
        })
    }

    pub(super) async fn carry_out(&self, mutation: &Mutation, plan: Plan) -> Result<Outcome> {
        let outcome = match plan {
            Plan::Plain(entry, _, assigned) if entry.mutations.is_empty() => {
                decode_outcome(true, None, assigned)?
            }
            Plan::Plain(Entry { row_key, mutations, idempotency }, effect, assigned) => {
                let table_name = self.path().into();
                let request = MutateRowRequest {
                    table_name,
                    row_key,
                    mutations,
                    idempotency,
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
            return Err(Error::condition_failed(mutation.key()));
        }
        Ok(outcome)
    }

    pub(super) async fn check_and_mutate(
        &self,
        mutation: &Mutation,
        encoder: Encoder,
    ) -> Result<Outcome> {
        let always = Condition::All(Vec::new());
        let condition = mutation.condition().unwrap_or(&always);
        let list = |matched| {
            encoder
                .encode(mutation.operations(matched).filter(|_| matched || !mutation.is_required()))
        };
        let (predicate, is_inverted) = predicate(condition);
        let request = CheckAndMutateRowRequest {
            table_name: self.path().into(),
            row_key: Bytes::copy_from_slice(mutation.key()),
            true_mutations: list(!is_inverted)?,
            false_mutations: list(is_inverted)?,
            predicate_filter: self.encode_filter(predicate).await?,
            authorized_view_name: String::new(),
        };
        if request.true_mutations.is_empty() && request.false_mutations.is_empty() {
            let matched = self.test(mutation.key(), condition).await?;
            return decode_outcome(matched, None, encoder.assigned);
        }
        let response: MutateRowResponse =
            self.connection().call(self.route("CheckAndMutateRow"), Effect::Once, request).await?;
        let matched = response.predicate_matched != is_inverted;
        decode_outcome(matched, response.outcome, encoder.assigned)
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

fn plain(mutation: &Mutation, encoder: Encoder) -> Result<Plan> {
    let any = |test: fn(Operation<'_>) -> bool| mutation.operations(true).any(test);
    let computes = any(|it| matches!(it, Operation::Increment { .. } | Operation::Append { .. }));
    let adds_again = folds_into_stored_cell(mutation)
        || encoder.assigned.is_none()
            && any(|it| matches!(it, Operation::Set { timestamp: None, .. }));
    // A token of our own makes it safe to repeat, but a repeat would not tell what was computed.
    let token = mutation.token().map(Bytes::copy_from_slice).or_else(|| {
        let is_wanted = adds_again && !computes && encoder.dialect == Dialect::Native;
        is_wanted.then(|| fastrand::u128(..).to_le_bytes().to_vec().into())
    });
    let effect =
        if token.is_none() && (computes || adds_again) { Effect::Once } else { Effect::Idempotent };
    let entry = Entry {
        row_key: Bytes::copy_from_slice(mutation.key()),
        mutations: encoder.encode(mutation.operations(true))?,
        idempotency: token.map(|token| Idempotency { token, start_time: None }),
    };
    Ok(Plan::Plain(entry, effect, encoder.assigned))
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
