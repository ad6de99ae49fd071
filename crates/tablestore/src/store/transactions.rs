//! Local transactions. Each is a transaction of the library, plus a lock on one partition (the rows
//! that share their first key column). Other writes to a locked partition are refused.
//!
//! A write must not find a partition unlocked and then commit after a transaction has started on
//! it. So each partition hashes to a *stripe*, a read-write lock. A write holds its stripe shared,
//! from checking the partition until the write is in the log. A transaction locks its partition
//! while it holds the stripe exclusively, and then waits until the whole log is visible. It thus
//! sees every write that was accepted, even one whose client has left.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard, RwLockReadGuard};
use tokio::task::AbortHandle;
use widerow::{KeyRange, Outcome, Provisional, Timestamp, Transaction};
use widerow_service::{Reservation, offload};

use super::Store;
use super::change::RowChange;
use super::table::{Retention, Table};
use crate::error::ensure;
use crate::limits::{LIGHT_BYTES, MAX_WRITE_BYTES};
use crate::wire::messages::{StartLocalTransactionRequest, TransactionId};
use crate::wire::plainbuffer::decode_key;
use crate::{Code, Error, Result};

const LIFETIME: Duration = Duration::from_mins(1);
const STRIPES: usize = 32;
/// Roughly the memory that a transaction, a request in it or a change takes, apart from its data.
const OVERHEAD_BYTES: usize = 2 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Partition {
    table_name: String,
    /// Tells the table from an earlier one of the same name.
    creation_time: i64,
    key_prefix: Vec<u8>,
}

impl Partition {
    fn of(table: &Table, key: &[u8]) -> Self {
        Self {
            table_name: table.handle.name().into(),
            creation_time: table.definition.creation_time,
            key_prefix: table.key.partition(key).into(),
        }
    }
}

/// The open transactions of a server, and their locks.
#[derive(Default)]
pub struct Transactions {
    stripes: [tokio::sync::RwLock<()>; STRIPES],
    hasher: RandomState,
    locked: RwLock<HashSet<Partition>>,
    by_id: RwLock<HashMap<u128, Arc<Mutex<LocalTransaction>>>>,
}

struct LocalTransaction {
    /// `None` once the transaction has ended.
    inner: Option<Transaction>,
    lock: PartitionLock,
    /// The table's retention at the start. The transaction ends if that changes.
    retention: Retention,
    written_bytes: usize,
    reservation: Reservation,
    /// The task that aborts the transaction after [`LIFETIME`].
    timer: AbortHandle,
}

/// Unlocks its partition when it is dropped.
struct PartitionLock {
    partition: Partition,
    transactions: Weak<Transactions>,
}

/// One request's exclusive access to a transaction.
pub struct TransactionGuard(OwnedMutexGuard<LocalTransaction>);

impl Store {
    pub(super) async fn start_transaction(
        &self,
        request: StartLocalTransactionRequest,
    ) -> Result<TransactionId> {
        let (table, all) = (self.table(&request.table_name)?, &self.transactions);
        let is_allowed = table.definition.allows_transactions;
        ensure!(is_allowed, "The table does not allow local transactions.");
        let prefix = table.key.encode_partition(&decode_key(&request.key)?)?;
        let mut reservation = self.context.reservation();
        reservation.resize(OVERHEAD_BYTES)?;
        let stripe = all.stripes[all.stripe_of(&table, &prefix)].write().await;
        let partition = Partition::of(&table, &prefix);
        if !all.locked.write().insert(partition.clone()) {
            return Err(Error::conflict());
        }
        let lock = PartitionLock { partition, transactions: Arc::downgrade(all) };
        drop(stripe);
        // An empty commit waits until every earlier one is visible.
        table.handle.submit(&[]).await?.outcomes().await?;
        let inner = Some(table.handle.transaction()?);
        let (id, weak) = (fastrand::u128(..), Arc::downgrade(all));
        let timer = tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            drop(weak.upgrade().map(|all| all.by_id.write().remove(&id)));
        });
        let (retention, timer) = (table.retention, timer.abort_handle());
        let local =
            LocalTransaction { inner, lock, retention, written_bytes: 0, reservation, timer };
        all.by_id.write().insert(id, Mutex::new(local).into());
        Ok(TransactionId { transaction_id: format!("{id:032x}") })
    }

    /// Commits or aborts. The protocol's response has no fields, but this one repeats the id: the
    /// Node SDK decodes an abort's response as a request, in which the id is required.
    pub(super) async fn end_transaction(
        &self,
        request: TransactionId,
        commits: bool,
    ) -> Result<TransactionId> {
        let (id, mut guard) = self.transactions.find(&request.transaction_id)?;
        self.transactions.by_id.write().remove(&id);
        guard.0.timer.abort();
        let mut pending = guard.0.inner.take().ok_or_else(ended)?;
        if commits {
            let is_heavy = guard.0.reservation.bytes() > LIGHT_BYTES;
            // The partition stays locked until the commit is visible, even if the client leaves.
            let commit = async move {
                pending.settle();
                (pending.commit_async().await, guard).0
            };
            tokio::spawn(offload(is_heavy, commit))
                .await
                .map_err(|cause| Error::new(Code::InternalServerError, cause.to_string()))??;
        }
        Ok(request)
    }
}

impl Transactions {
    fn stripe_of(&self, table: &Table, key: &[u8]) -> usize {
        self.hasher.hash_one(table.key.partition(key)) as usize % STRIPES
    }

    /// Keeps transactions from starting on the partitions of `keys` while the guards are held.
    pub async fn lock_stripes(
        &self,
        table: &Table,
        keys: &[&[u8]],
    ) -> Vec<RwLockReadGuard<'_, ()>> {
        let mut guards = Vec::new();
        // Stripes are locked in ascending order, so that batches cannot deadlock.
        for stripe in BTreeSet::from_iter(keys.iter().map(|key| self.stripe_of(table, key))) {
            guards.push(self.stripes[stripe].read().await);
        }
        guards
    }

    /// Whether a transaction has locked the partition of `key`.
    pub fn is_locked(&self, table: &Table, key: &[u8]) -> bool {
        let locked = self.locked.read();
        !locked.is_empty() && locked.contains(&Partition::of(table, key))
    }

    /// Takes a transaction for one request on `table`. Fails if another request is using it.
    pub fn acquire(&self, id: &str, table: &Table) -> Result<TransactionGuard> {
        let (id, mut guard) = self.find(id)?;
        let Partition { table_name, creation_time, .. } = &guard.0.lock.partition;
        if table_name != table.handle.name() || *creation_time != table.definition.creation_time {
            return Err(out_of_range());
        } else if guard.0.retention != table.retention {
            guard.0.inner = None;
            self.by_id.write().remove(&id);
            return Err(ended());
        }
        // The library keeps what each request has read, to check it at the commit.
        guard.reserve_more(OVERHEAD_BYTES)?;
        Ok(guard)
    }

    fn find(&self, id: &str) -> Result<(u128, TransactionGuard)> {
        let number = u128::from_str_radix(id, 16).ok().filter(|_| id.len() == 32);
        let id = number.ok_or_else(|| Error::invalid("TransactionID is invalid."))?;
        let local = self.by_id.read().get(&id).cloned().ok_or_else(ended)?;
        let busy =
            |_| Error::new(Code::SessionBusy, "The transaction is in use by another request.");
        Ok((id, TransactionGuard(local.try_lock_owned().map_err(busy)?)))
    }
}

impl TransactionGuard {
    pub fn transaction(&mut self) -> Result<&mut Transaction> {
        self.0.inner.as_mut().ok_or_else(ended)
    }

    fn reserve_more(&mut self, bytes: usize) -> Result<()> {
        let reservation = &mut self.0.reservation;
        Ok(reservation.resize(reservation.bytes() + bytes)?)
    }

    /// Fails unless `key` is in the transaction's partition.
    pub fn check_key(&self, key: &[u8]) -> Result<()> {
        key.starts_with(&self.0.lock.partition.key_prefix).then_some(()).ok_or_else(out_of_range)
    }

    /// Fails unless all of `keys` are in the transaction's partition.
    pub fn check_range(&self, keys: &KeyRange) -> Result<()> {
        let partition = KeyRange::prefix(&self.0.lock.partition.key_prefix);
        (keys.intersect(&partition) == *keys).then_some(()).ok_or_else(out_of_range)
    }

    /// Adds all of the changes to the transaction, or none.
    pub fn apply(&mut self, changes: &mut [RowChange<'_>]) -> Result<Vec<Outcome>> {
        changes.iter().try_for_each(|change| self.check_key(&change.key.bytes))?;
        let bytes: usize = changes.iter().map(|change| change.size_bytes).sum();
        if self.0.written_bytes + bytes > MAX_WRITE_BYTES {
            let message = format!("A transaction may write at most {MAX_WRITE_BYTES} bytes.");
            return Err(Error::new(Code::OutOfTransactionDataSizeLimit, message));
        }
        // The library keeps each mutation and its result.
        self.reserve_more(2 * bytes + changes.len() * OVERHEAD_BYTES)?;
        let mutations = changes.iter_mut().map(RowChange::take_mutation).collect();
        let outcomes = self.transaction()?.apply_all(mutations)?;
        self.0.written_bytes += bytes;
        // The changes get their timestamp at the commit, so the caller has none to wait for.
        let undated = |it: &Provisional| {
            Outcome::new(it.matched, false, Timestamp::ZERO, it.computed().cloned())
        };
        Ok(outcomes.iter().map(undated).collect())
    }
}

impl Drop for PartitionLock {
    fn drop(&mut self) {
        if let Some(transactions) = self.transactions.upgrade() {
            transactions.locked.write().remove(&self.partition);
        }
    }
}

fn ended() -> Error {
    Error::new(Code::SessionNotExist, "The transaction has ended, or never began.")
}

fn out_of_range() -> Error {
    Error::new(Code::DataOutOfRange, "The data lies outside the transaction's partition key.")
}

#[cfg(test)]
mod tests {
    use widerow::{Database, Value};
    use widerow_service::Server;

    use super::*;
    use crate::wire::messages::{ColumnSchema, CreateTableRequest};
    use crate::wire::plainbuffer::{Cell, encode_row};

    #[tokio::test(start_paused = true)]
    async fn a_transaction_serves_one_request_at_a_time_and_ends_after_a_minute() -> Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let store =
            Store::new(Server::new(Database::open(&dir)?, Default::default()).context("test"));
        let mut create = CreateTableRequest::default();
        create.table_meta.table_name = "t".into();
        create.table_meta.primary_key.push(ColumnSchema {
            name: "k".into(),
            kind: 1,
            option: None,
        });
        (create.table_options.time_to_live, create.table_options.max_versions) =
            (Some(-1), Some(1));
        store.create_table(create)?;
        let key = encode_row([Cell::new("k", Value::Int(1))], []).into();
        let request = StartLocalTransactionRequest { table_name: "t".into(), key };
        let start = async || store.start_transaction(request.clone()).await;
        let id = start().await?;

        let guard = store.transactions.find(&id.transaction_id)?;
        assert_eq!(
            store.end_transaction(id.clone(), true).await.unwrap_err().code,
            Code::SessionBusy
        );
        drop(guard);
        tokio::time::sleep(LIFETIME - Duration::from_secs(1)).await;
        assert_eq!(start().await.unwrap_err().code, Code::RowOperationConflict);
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(store.end_transaction(id, true).await.unwrap_err().code, Code::SessionNotExist);
        start().await.map(drop)
    }
}
