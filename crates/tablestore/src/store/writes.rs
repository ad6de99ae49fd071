//! PutRow, UpdateRow, DeleteRow and BatchWriteRow.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use widerow::{Outcome, Timestamp};

use super::Store;
use super::change::RowChange;
use super::table::Table;
use super::transactions::TransactionGuard;
use crate::error::ensure;
use crate::limits::{self, MAX_BATCH_WRITE_ROWS, MAX_TIMESTAMP_LEAD, MAX_WRITE_BYTES};
use crate::wire::messages::{
    BatchResponse, BatchWriteRowRequest, RowResponse, TableInBatchResponse,
    TableInBatchWriteRowRequest, WriteRowRequest, WriteType,
};
use crate::{Code, Error, Result};

/// The longest wait for the clock. A greater lead is left over from a clock that was set back, and
/// is not waited for at all.
const MAX_PAUSE: Duration = Duration::from_mins(1);

impl Store {
    pub(super) async fn write_row(
        &self,
        kind: WriteType,
        request: WriteRowRequest,
    ) -> Result<RowResponse> {
        let table = self.table(&request.table_name)?;
        let WriteRowRequest { row, condition, return_content, transaction_id, .. } = request;
        let mut changes = [RowChange::new(&table, kind, &row, &condition, &return_content)?];
        check_size(changes[0].size_bytes)?;
        let mut transaction =
            transaction_id.map(|id| self.transactions.acquire(&id, &table)).transpose()?;
        let outcomes = self.commit(&table, &mut changes, transaction.as_mut()).await?;
        Ok(changes[0].respond(&outcomes[0]))
    }

    pub(super) async fn batch_write_row(
        &self,
        request: BatchWriteRowRequest,
    ) -> Result<BatchResponse> {
        let BatchWriteRowRequest { tables: parts, transaction_id, is_atomic } = request;
        ensure!(!parts.is_empty(), "No row is specified in BatchWriteRow.");
        let count = parts.iter().map(|part| part.rows.len()).sum();
        limits::check_row_count(count, MAX_BATCH_WRITE_ROWS)?;
        let (mut names, mut tables) = (HashSet::new(), Vec::new());
        for TableInBatchWriteRowRequest { table_name: name, rows } in &parts {
            tables.push(self.table(name)?);
            ensure!(!rows.is_empty(), "No operation is specified for table: '{name}'.");
            ensure!(names.insert(name), "Duplicated table name: '{name}'.");
        }
        let items = tables.iter().zip(&parts).map(|(table, part)| decode_items(table, part));
        let items = items.collect::<Result<Vec<_>>>()?;
        check_size(items.iter().flatten().flatten().map(|change| change.size_bytes).sum())?;
        let mut transaction =
            transaction_id.map(|id| self.transactions.acquire(&id, &tables[0])).transpose()?;
        if let Some(transaction) = &transaction {
            ensure!(tables.len() == 1, "A batch within a transaction may name only its table.");
            items[0].iter().flatten().try_for_each(|it| transaction.check_key(&it.key.bytes))?;
        }

        let mut responses = Vec::new();
        for (table, items) in tables.iter().zip(items) {
            let rows = match is_atomic {
                true => self.write_together(table, items, transaction.as_mut()).await,
                false => self.write_each(table, items, transaction.as_mut()).await,
            };
            let rows = rows.into_iter().map(Into::into).collect();
            responses.push(TableInBatchResponse { table_name: table.handle.name().into(), rows });
        }
        Ok(BatchResponse { tables: responses })
    }

    /// Writes one table's part of an atomic batch. If a row fails, every row gets its error.
    async fn write_together(
        &self,
        table: &Table,
        items: Vec<Result<RowChange<'_>>>,
        transaction: Option<&mut TransactionGuard>,
    ) -> Vec<Result<RowResponse>> {
        let count = items.len();
        let written = async {
            let mut changes = items.into_iter().collect::<Result<Vec<_>>>()?;
            let partitions = changes.iter().map(|change| table.key.partition(&change.key.bytes));
            if HashSet::<_>::from_iter(partitions).len() > 1 {
                let message = "An atomic batch must have one partition key.";
                return Err(Error::new(Code::DataOutOfRange, message));
            }
            let outcomes = self.commit(table, &mut changes, transaction).await?;
            Ok(changes.iter().zip(&outcomes).map(|(change, it)| Ok(change.respond(it))).collect())
        };
        written.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Writes one table's part of a plain batch, in which each row succeeds or fails alone.
    async fn write_each(
        &self,
        table: &Table,
        mut items: Vec<Result<RowChange<'_>>>,
        transaction: Option<&mut TransactionGuard>,
    ) -> Vec<Result<RowResponse>> {
        let mut outcomes = Vec::new();
        if let Some(transaction) = transaction {
            let apply = |change| Ok(transaction.apply(std::slice::from_mut(change))?.remove(0));
            outcomes.extend(items.iter_mut().flatten().map(apply));
        } else {
            let keys = Vec::from_iter(items.iter().flatten().map(|it| &it.key.bytes[..]));
            let _stripes = self.transactions.lock_stripes(table, &keys).await;
            for item in &mut items {
                if item.as_ref().is_ok_and(|it| self.transactions.is_locked(table, &it.key.bytes)) {
                    *item = Err(Error::conflict());
                }
            }
            let _numbering = self.assign_numbers(table, items.iter_mut().flatten()).await;
            let mutations =
                Vec::from_iter(items.iter_mut().flatten().map(RowChange::take_mutation));
            let results = table.handle.apply_each_async(&mutations).await;
            outcomes.extend(results.into_iter().map(|result| result.map_err(Error::from)));
        }
        self.wait_for_clock(table, outcomes.iter().flatten().map(|it| it.timestamp).max()).await;
        let mut outcomes = outcomes.into_iter();
        let mut next_outcome = || outcomes.next().ok_or_else(Error::conflict)?;
        items.into_iter().map(|item| Ok(item?.respond(&next_outcome()?))).collect()
    }

    /// Applies all of the changes, which share a partition, or none.
    async fn commit(
        &self,
        table: &Table,
        changes: &mut [RowChange<'_>],
        transaction: Option<&mut TransactionGuard>,
    ) -> Result<Vec<Outcome>> {
        let outcomes = match transaction {
            Some(transaction) => transaction.apply(changes)?,
            None => {
                let stripe = self.transactions.lock_stripes(table, &[&changes[0].key.bytes]).await;
                if self.transactions.is_locked(table, &changes[0].key.bytes) {
                    return Err(Error::conflict());
                }
                let numbering = self.assign_numbers(table, changes.iter_mut()).await;
                let mutations = Vec::from_iter(changes.iter_mut().map(RowChange::take_mutation));
                let submitted = table.handle.submit(&mutations).await?;
                drop((numbering, stripe));
                submitted.outcomes().await?
            }
        };
        self.wait_for_clock(table, outcomes.iter().map(|it| it.timestamp).max()).await;
        Ok(outcomes)
    }

    /// Fills in auto-increment numbers. Hold the guard until the rows are submitted. They then
    /// become visible in order of number, so a reader that polls a partition's end misses none.
    async fn assign_numbers<'c, 'a: 'c>(
        &self,
        table: &Table,
        changes: impl Iterator<Item = &'c mut RowChange<'a>>,
    ) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        table.key.has_auto_increment().then_some(())?;
        let numbering = self.auto_increment.lock().await;
        changes
            .for_each(|it| it.assign_number(|| self.context.db().unique_timestamp().as_micros()));
        Some(numbering)
    }

    /// Waits until a write's timestamp is at most [`MAX_TIMESTAMP_LEAD`] ahead of the clock.
    async fn wait_for_clock(&self, table: &Table, timestamp: Option<Timestamp>) {
        let Some(timestamp) = timestamp.filter(|_| table.retention.max_versions > 1) else {
            return;
        };
        let lead = timestamp.since(SystemTime::now().into()).saturating_sub(MAX_TIMESTAMP_LEAD);
        if !lead.is_zero() {
            let pause = lead.saturating_sub(self.context.db().clock_lead());
            tokio::time::sleep(if pause < MAX_PAUSE { pause } else { Duration::ZERO }).await;
        }
    }
}

/// Decodes one table's part of a batch. A key that does not fit the table fails only its own item.
/// Any other error fails the request.
fn decode_items<'a>(
    table: &'a Table,
    part: &'a TableInBatchWriteRowRequest,
) -> Result<Vec<Result<RowChange<'a>>>> {
    let (mut items, mut rows) = (Vec::new(), HashMap::new());
    for item in &part.rows {
        let kind = WriteType::try_from(item.kind)
            .map_err(|_| Error::invalid("An item's type is unknown."))?;
        let change =
            RowChange::new(table, kind, &item.row_change, &item.condition, &item.return_content);
        match &change {
            Ok(change) if !change.key.lacks_number() => {
                let earlier = rows.insert(change.key.bytes.clone(), change.depends_on_row());
                ensure!(
                    !earlier.is_some_and(|earlier| earlier || change.depends_on_row()),
                    "A row with a condition or an increment may appear only once in a batch."
                );
            }
            Err(error) if error.code != Code::InvalidPK => return Err(error.clone()),
            _ => {}
        }
        items.push(change);
    }
    Ok(items)
}

fn check_size(bytes: usize) -> Result<()> {
    let limit = MAX_WRITE_BYTES;
    ensure!(bytes <= limit, "The total data size of the request exceeds the limit: {limit}.");
    Ok(())
}
