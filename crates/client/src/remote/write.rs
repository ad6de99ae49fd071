//! Applying one mutation: checking it, and choosing how it is sent.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::SystemTime;

use widerow::{Mutation, Operation, Outcome, Result, Schema};
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::convert::mutation::Encoder;
use widerow_bigtable_proto::errors::unsupported;
use widerow_model::errors;
use widerow_model::retention::{Moment, Retention};
use widerow_request::check;

use super::read_modify_write::needs_read;
use super::send::{Plain, all_operations, bigtable_encoder};
use super::table::Table;

/// How a mutation that has passed its checks is to be sent.
pub enum Plan {
    /// By MutateRow, or as one entry of MutateRows.
    Plain(Plain),
    /// By CheckAndMutateRow.
    Conditional(Encoder),
    /// As reads and then a conditional write, since Bigtable cannot take it as it is.
    ReadModifyWrite(Arc<Schema>),
}

impl Table {
    /// Applies a mutation, whole or not at all.
    ///
    /// If the connection breaks, it is sent again only where that can do no harm. Otherwise, as for
    /// a condition on Bigtable, the error is
    /// [`OutcomeUnknown`](widerow::ErrorKind::OutcomeUnknown).
    pub async fn apply(&self, mutation: impl Borrow<Mutation>) -> Result<Outcome> {
        let mutation = mutation.borrow();
        let result = async { self.execute(mutation, self.plan(mutation).await?).await };
        self.finish(mutation, result.await)
    }

    /// Completes a mutation's result with what only the client knows.
    pub fn finish(&self, mutation: &Mutation, result: Result<Outcome>) -> Result<Outcome> {
        let mut outcome = result.map_err(|error| error.with_row(self.name(), mutation.key()))?;
        // A repeat is reported only for the caller's own token, not for one that the client added.
        outcome.repeated &= mutation.token().is_some();
        if !self.keeps_types()
            && let Some((_, schema)) = self.cached_schema()
        {
            let too_old =
                mutation.operations(outcome.matched).filter(|it| is_too_old(&schema, *it));
            outcome.too_old = too_old.count() as u32;
        }
        Ok(outcome)
    }

    /// Checks a mutation, and chooses how to send it.
    pub async fn plan(&self, mutation: &Mutation) -> Result<Plan> {
        check::mutation(mutation)?;
        if mutation.preceding_column().is_some() || mutation.is_untyped() {
            return Err(unsupported("a remote table takes no `later_than` and no `untyped`"));
        }
        let mut encoder = Encoder { dialect: Dialect::Native, step_micros: 1, assigned: None };
        if !self.keeps_types() {
            let has_families =
                |schema: &Schema| check::families(mutation, |name| schema.family(name).is_some());
            let schema = self.checked_schema(has_families).await?;
            all_operations(mutation).try_for_each(|operation| check_write(&schema, operation))?;
            check_token(mutation)?;
            if all_operations(mutation).any(|it| needs_read(&schema, it)) {
                return Ok(Plan::ReadModifyWrite(schema));
            }
            encoder = bigtable_encoder(schema.granularity);
        }
        if mutation.condition().is_some() {
            return Ok(Plan::Conditional(encoder));
        }
        self.encode_plain(mutation, encoder).map(Plan::Plain)
    }

    pub async fn execute(&self, mutation: &Mutation, plan: Plan) -> Result<Outcome> {
        let outcome = match plan {
            Plan::Plain(plain) => self.mutate_row(plain).await?,
            Plan::Conditional(encoder) => self.check_and_mutate(mutation, encoder).await?,
            Plan::ReadModifyWrite(schema) => self.read_modify_write(mutation, &schema).await?,
        };
        if mutation.is_required() && !outcome.matched {
            return Err(errors::condition_failed(mutation.key()));
        }
        Ok(outcome)
    }
}

/// Refuses a token that Bigtable would ignore: it uses one only for inputs to aggregates.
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

/// Refuses what a widerow server would refuse, and Bigtable might not.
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
            let (retention, now) = (Retention::new(&family.rule), SystemTime::now().into());
            check::age((&family.name, &retention), 0, timestamp, now)?;
        }
    }
    Ok(())
}
