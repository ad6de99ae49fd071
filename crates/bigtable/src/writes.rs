//! MutateRow, MutateRows, CheckAndMutateRow and ReadModifyWriteRow.

use std::time::SystemTime;

use tonic::Code;
use widerow::limits::{MAX_OPERATIONS, TOKEN_LIFETIME};
use widerow::{
    Condition, Error, ErrorKind, Granularity, Mutation, Operation, Outcome, Result, Table,
};
use widerow_bigtable_proto::convert::{filter, mutation, ranges, status, value};
use widerow_bigtable_proto::messages::Timestamp;
use widerow_bigtable_proto::messages::data::{
    CheckAndMutateRowRequest, CheckAndMutateRowResponse, Entry, EntryResult, Idempotency,
    MutateRowRequest, MutateRowResponse, MutateRowsRequest, MutateRowsResponse,
    NativeCheckAndMutateRowResponse, NativeMutateRowResponse, OutcomeExtension,
    ReadModifyWriteRowRequest, ReadModifyWriteRowResponse,
};
use widerow_bigtable_proto::{Dialect, ensure};
use widerow_model::errors::check_limit;
use widerow_request::check;
use widerow_service::{Reservation, offload};

use crate::call::Call;
use crate::cost::{LIGHT_BYTES, is_heavy, reserve};
use crate::reply::Reply;

const MAX_MUTATION_BYTES: usize = 200 << 20;
const MIN_TOKEN_BYTES: usize = 8;
/// Even with an error for each, this many results make a small response.
const RESULTS_PER_RESPONSE: usize = 1000;

impl Call<'_> {
    pub async fn mutate_row(&self, request: MutateRowRequest) -> Result<NativeMutateRowResponse> {
        let table =
            self.table_refusing_views(&request.table_name, &[&request.authorized_view_name])?;
        let granularity = table.schema()?.granularity;
        let (row_key, mutations) = (request.row_key, request.mutations);
        let entry = Entry { row_key, mutations, idempotency: request.idempotency };
        let mutation = self.decode_entry(entry, request.is_dated_by_clock, granularity)?;
        let outcome = apply(&table, mutation).await?;
        let native = OutcomeExtension { outcome: mutation::encode_outcome(&outcome, self.dialect) };
        Ok(NativeMutateRowResponse { base: MutateRowResponse {}, native })
    }

    pub async fn mutate_rows(&self, request: MutateRowsRequest) -> Result<Reply> {
        let table =
            self.table_refusing_views(&request.table_name, &[&request.authorized_view_name])?;
        let granularity = table.schema()?.granularity;
        ensure!(!request.entries.is_empty(), "No mutations provided");
        let operations = request.entries.iter().map(|entry| entry.mutations.len()).sum();
        check_limit("the number of mutations", operations, MAX_OPERATIONS)?;
        let mut mutations = Vec::with_capacity(request.entries.len());
        for entry in request.entries {
            let mutation = self.decode_entry(entry, request.is_dated_by_clock, granularity)?;
            // One malformed entry fails them all.
            check::mutation(&mutation)?;
            mutations.push(mutation);
        }

        let results = table.apply_each_async(&mutations).await;
        let mut entries = (0..).zip(results).map(|(index, result)| {
            let mut entry = EntryResult { index, ..EntryResult::default() };
            match result.map_err(|error| with_bigtables_message(&table, error)) {
                Ok(outcome) => entry.outcome = mutation::encode_outcome(&outcome, self.dialect),
                Err(error) => entry.status = status::encode_entry(&error, self.dialect),
            }
            entry
        });
        Ok(Reply::list(std::iter::from_fn(|| {
            let entries = Vec::from_iter(entries.by_ref().take(RESULTS_PER_RESPONSE));
            (!entries.is_empty()).then_some(MutateRowsResponse { entries })
        })))
    }

    pub async fn check_and_mutate_row(
        &self,
        request: CheckAndMutateRowRequest,
    ) -> Result<NativeCheckAndMutateRowResponse> {
        let CheckAndMutateRowRequest { true_mutations, false_mutations, .. } = &request;
        let table =
            self.table_refusing_views(&request.table_name, &[&request.authorized_view_name])?;
        let granularity = table.schema()?.granularity;
        let mut mutation = self.new_mutation(&request.row_key, request.is_dated_by_clock)?;
        self.require_operations(true_mutations.len() + false_mutations.len())?;
        let predicate = filter::decode(request.predicate_filter.clone())?;
        let (is_heavy, matches) = (is_heavy(&predicate), Condition::from(predicate));
        let condition = if request.is_inverted { !matches } else { matches };
        let attach = if request.is_required { Mutation::require } else { Mutation::when };
        mutation = mutation::decode(true_mutations, granularity, attach(mutation, condition))?;
        if !false_mutations.is_empty() {
            mutation = mutation::decode(false_mutations, granularity, mutation.otherwise())?;
        }
        let mutation = self.with_token(mutation, request.idempotency)?;
        let outcome = offload(is_heavy, apply(&table, mutation)).await?;
        Ok(NativeCheckAndMutateRowResponse {
            base: CheckAndMutateRowResponse { predicate_matched: outcome.matched },
            native: OutcomeExtension { outcome: mutation::encode_outcome(&outcome, self.dialect) },
        })
    }

    pub async fn read_modify_write_row(&self, request: ReadModifyWriteRowRequest) -> Result<Reply> {
        let table =
            self.table_refusing_views(&request.table_name, &[&request.authorized_view_name])?;
        let mut mutation = self.new_mutation(&request.row_key, false)?;
        ensure!(!request.rules.is_empty(), "No rules provided");
        for rule in &request.rules {
            mutation.push(mutation::decode_rule(rule)?);
        }
        let reservation = self.reserve_for_appends(&table, &mutation)?;
        let is_heavy = reservation.bytes() > LIGHT_BYTES;
        let answer = async {
            let computed = apply(&table, mutation).await?.computed;
            let row = computed.map(|row| value::encode_row(&row, self.dialect));
            Ok(Reply::from(ReadModifyWriteRowResponse { row }).holding(reservation))
        };
        offload(is_heavy, answer).await
    }

    /// Reserves memory for three copies of each value that is appended to: even a small append
    /// computes, logs and returns the whole value. A refusal here leaves the row unchanged.
    fn reserve_for_appends(&self, table: &Table, mutation: &Mutation) -> Result<Reservation> {
        let mut reservation = self.context.reservation();
        for operation in mutation.operations(true) {
            if let Operation::Append { family, qualifier, .. } = operation
                && let Ok(Some(old)) = table.get_cell(mutation.key(), family, qualifier)
            {
                let bytes = reservation.bytes() + 3 * old.value().to_bytes().len();
                reserve(&mut reservation, bytes)?;
            }
        }
        Ok(reservation)
    }

    /// A mutation with no operations yet, under the dialect's rules for types and timestamps.
    fn new_mutation(&self, key: &[u8], is_dated_by_clock: bool) -> Result<Mutation> {
        let mutation = Mutation::row(ranges::decode_key(key)?);
        Ok(match self.dialect {
            Dialect::Bigtable => mutation.untyped().dated_by_clock(),
            Dialect::Native if is_dated_by_clock => mutation.dated_by_clock(),
            Dialect::Native => mutation,
        })
    }

    /// Bigtable refuses a mutation with no operations. The library and the native dialect take it.
    fn require_operations(&self, count: usize) -> Result<()> {
        ensure!(count > 0 || self.dialect == Dialect::Native, "No mutations provided");
        Ok(())
    }

    /// Decodes an unconditional mutation, with its token.
    fn decode_entry(
        &self,
        entry: Entry,
        is_dated_by_clock: bool,
        granularity: Granularity,
    ) -> Result<Mutation> {
        let mutation = self.new_mutation(&entry.row_key, is_dated_by_clock)?;
        self.require_operations(entry.mutations.len())?;
        let mutation = mutation::decode(&entry.mutations, granularity, mutation)?;
        check_size(&mutation)?;
        self.with_token(mutation, entry.idempotency)
    }

    fn with_token(&self, mutation: Mutation, idempotency: Option<Idempotency>) -> Result<Mutation> {
        let Some(Idempotency { token, start_time }) = idempotency.filter(|it| !it.token.is_empty())
        else {
            return Ok(mutation);
        };
        let is_long_enough = token.len() >= MIN_TOKEN_BYTES || self.dialect == Dialect::Native;
        ensure!(is_long_enough, "an idempotency token must have at least {MIN_TOKEN_BYTES} bytes");
        let horizon = Timestamp::from(SystemTime::now()).seconds - TOKEN_LIFETIME.as_secs() as i64;
        if start_time.is_some_and(|start| start.seconds < horizon) {
            let message = "the first attempt is so old that its token may have been forgotten";
            let (kind, code) = (ErrorKind::InvalidInput, Code::FailedPrecondition);
            return Err(status::with_code(kind, code, message));
        }
        Ok(mutation.idempotency_token(token))
    }
}

async fn apply(table: &Table, mutation: Mutation) -> Result<Outcome> {
    check_size(&mutation)?;
    table.apply_async(mutation).await.map_err(|error| with_bigtables_message(table, error))
}

fn check_size(mutation: &Mutation) -> Result<()> {
    check_limit("the mutation's size in bytes", mutation.size_bytes(), MAX_MUTATION_BYTES)
}

/// Gives a missing family Bigtable's own message, which programs written for it look for.
fn with_bigtables_message(table: &Table, error: Error) -> Error {
    if error.kind() == ErrorKind::NotFound && error.path().is_none() && table.schema().is_ok() {
        let message = format!("Requested column family not found: {error}");
        return Error::new(ErrorKind::NotFound, message);
    }
    error
}
