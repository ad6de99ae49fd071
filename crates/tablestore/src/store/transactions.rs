//! Local transactions: the library's, with a lock on one partition.
//!
//! A write holds its partition's gate, shared, from its look at the locks until it is in the log.
//! A transaction takes its lock with the gate to itself, and then waits until all of the log is
//! visible. So it sees every write that was let in, even one whose client has left.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use smallvec::SmallVec;
use tokio::sync::{Mutex, OwnedMutexGuard, RwLockReadGuard};
use tokio::task::AbortHandle;
use widerow::{KeyRange, Outcome, Provisional, Timestamp, Transaction};
use widerow_service::{Reservation, offload};

use super::Store;
use super::change::Change;
use super::table::{Limits, Table};
use crate::error::ensure;
use crate::http::reserve;
use crate::limits::{LIGHT_BYTES, MAX_WRITE_BYTES};
use crate::wire::messages::{StartLocalTransactionRequest, TransactionId};
use crate::wire::plainbuffer::decode_key;
use crate::{Code, Error, Result};

const LIFETIME: Duration = Duration::from_mins(1);
const GATES: usize = 32;
/// About what a transaction, and each of its requests and changes, takes besides the data.
const OVERHEAD_BYTES: usize = 2 << 10;

/// A table, by its name and when it was made, and the prefix of some of its keys.
type Partition = (String, i64, Vec<u8>);

#[derive(Default)]
pub struct Transactions {
    gates: [tokio::sync::RwLock<()>; GATES],
    hasher: RandomState,
    locked: RwLock<HashSet<Partition>>,
    open: RwLock<HashMap<u128, Arc<Mutex<Open>>>>,
}

pub struct Open {
    /// `None` once it has ended.
    pending: Option<Transaction>,
    lock: Lock,
    /// A change of these ends it.
    limits: Limits,
    written_bytes: usize,
    held: Reservation,
    expiry: AbortHandle,
}

/// Frees its partition when it is dropped.
struct Lock(Partition, std::sync::Weak<Transactions>);

/// A transaction that one request has to itself.
pub struct Entered(OwnedMutexGuard<Open>);

fn partition_of(table: &Table, key: &[u8]) -> Partition {
    (table.handle.name().into(), table.definition.creation_time, table.key.partition(key).into())
}

impl Store {
    pub(super) async fn start_transaction(
        &self,
        request: StartLocalTransactionRequest,
    ) -> Result<TransactionId> {
        let (table, all) = (self.table(&request.table_name)?, &self.transactions);
        ensure!(
            table.definition.allows_transactions,
            "The table does not allow local transactions."
        );
        let (prefix, mut held) =
            (table.key.encode_partition(&decode_key(&request.key)?)?, self.context.reservation());
        reserve(&mut held, OVERHEAD_BYTES)?;
        let gate = all.gates[all.gate(&table, &prefix)].write().await;
        let partition = partition_of(&table, &prefix);
        if !all.locked.write().insert(partition.clone()) {
            return Err(Error::conflict());
        }
        let (lock, id) = (Lock(partition, Arc::downgrade(all)), fastrand::u128(..));
        drop(gate);
        table.handle.submit(&[]).await?.outcomes().await?;
        let (pending, of_timer) = (Some(table.handle.transaction()?), Arc::downgrade(all));
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            drop(of_timer.upgrade().map(|all| all.open.write().remove(&id)));
        });
        let (limits, expiry) = (table.limits, expiry.abort_handle());
        let open = Open { pending, lock, limits, written_bytes: 0, held, expiry };
        all.open.write().insert(id, Mutex::new(open).into());
        Ok(TransactionId { transaction_id: format!("{id:032x}") })
    }

    /// The answer has no fields, but the Node SDK decodes an abort's as a request, which needs its id.
    pub(super) async fn end_transaction(
        &self,
        request: TransactionId,
        commits: bool,
    ) -> Result<TransactionId> {
        let (id, mut entered) = self.transactions.find(&request.transaction_id)?;
        self.transactions.open.write().remove(&id);
        entered.0.expiry.abort();
        let mut pending = entered.0.pending.take().ok_or_else(ended)?;
        if commits {
            let is_heavy = entered.0.held.bytes() > LIGHT_BYTES;
            // The partition stays locked until the commit is visible, even if the client leaves.
            let commit = async move {
                pending.settle();
                (pending.commit_async().await, entered).0
            };
            tokio::spawn(offload(is_heavy, commit))
                .await
                .map_err(|cause| Error::new(Code::InternalServerError, cause.to_string()))??;
        }
        Ok(request)
    }
}

impl Transactions {
    fn gate(&self, table: &Table, key: &[u8]) -> usize {
        self.hasher.hash_one(table.key.partition(key)) as usize % GATES
    }

    /// Keeps transactions from starting on the partitions of `keys` while the result is held.
    pub async fn admit(
        &self,
        table: &Table,
        keys: &[&[u8]],
    ) -> SmallVec<[RwLockReadGuard<'_, ()>; 1]> {
        let mut wanted = keys.iter().fold(0_u64, |wanted, key| wanted | 1 << self.gate(table, key));
        let mut passes = SmallVec::new();
        // In one order, so that batches cannot wait for each other.
        while wanted != 0 {
            passes.push(self.gates[wanted.trailing_zeros() as usize].read().await);
            wanted &= wanted - 1;
        }
        passes
    }

    pub fn is_locked(&self, table: &Table, key: &[u8]) -> bool {
        let locked = self.locked.read();
        !locked.is_empty() && locked.contains(&partition_of(table, key))
    }

    pub fn enter(&self, id: &str, table: &Table) -> Result<Entered> {
        let (id, mut entered) = self.find(id)?;
        let (name, creation_time, _) = &entered.0.lock.0;
        let is_its_table =
            name == table.handle.name() && *creation_time == table.definition.creation_time;
        if !is_its_table {
            return Err(out_of_range());
        } else if entered.0.limits != table.limits {
            entered.0.pending = None;
            self.open.write().remove(&id);
            return Err(ended());
        }
        // The library keeps what each request has read, to check it at the commit.
        let held_bytes = entered.0.held.bytes() + OVERHEAD_BYTES;
        reserve(&mut entered.0.held, held_bytes)?;
        Ok(entered)
    }

    fn find(&self, id: &str) -> Result<(u128, Entered)> {
        let number = u128::from_str_radix(id, 16).ok().filter(|_| id.len() == 32);
        let id = number.ok_or_else(|| Error::invalid("TransactionID is invalid."))?;
        let open = self.open.read().get(&id).cloned().ok_or_else(ended)?;
        let busy =
            |_| Error::new(Code::SessionBusy, "The transaction is in use by another request.");
        Ok((id, Entered(open.try_lock_owned().map_err(busy)?)))
    }
}

impl Entered {
    pub fn pending(&mut self) -> Result<&mut Transaction> {
        self.0.pending.as_mut().ok_or_else(ended)
    }

    fn prefix(&self) -> &[u8] {
        &self.0.lock.0.2
    }

    pub fn check_key(&self, key: &[u8]) -> Result<()> {
        if key.starts_with(self.prefix()) { Ok(()) } else { Err(out_of_range()) }
    }

    pub fn check_range(&self, keys: &KeyRange) -> Result<()> {
        if keys.intersect(&KeyRange::prefix(self.prefix())) == *keys {
            Ok(())
        } else {
            Err(out_of_range())
        }
    }

    /// Adds all of the changes or none.
    pub fn apply(&mut self, changes: &mut [Change<'_>]) -> Result<Vec<Outcome>> {
        changes.iter().try_for_each(|change| self.check_key(&change.key.bytes))?;
        let bytes: usize = changes.iter().map(|change| change.size_bytes).sum();
        if self.0.written_bytes + bytes > MAX_WRITE_BYTES {
            let message = format!("A transaction may write at most {MAX_WRITE_BYTES} bytes.");
            return Err(Error::new(Code::OutOfTransactionDataSizeLimit, message));
        }
        // The library keeps each mutation and its result.
        let held_bytes = self.0.held.bytes() + 2 * bytes + changes.len() * OVERHEAD_BYTES;
        reserve(&mut self.0.held, held_bytes)?;
        let mutations = changes.iter_mut().map(Change::take_mutation).collect();
        let outcomes = self.pending()?.apply_all(mutations)?;
        self.0.written_bytes += bytes;
        // Only the commit dates them, so there is no timestamp to wait for.
        let undated = |it: &Provisional| {
            Outcome::new(it.matched, false, Timestamp::ZERO, it.computed().cloned())
        };
        Ok(outcomes.iter().map(undated).collect())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.1.upgrade().into_iter().for_each(|all| _ = all.locked.write().remove(&self.0));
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

        let entered = store.transactions.find(&id.transaction_id)?;
        assert_eq!(
            store.end_transaction(id.clone(), true).await.unwrap_err().code,
            Code::SessionBusy
        );
        drop(entered);
        tokio::time::sleep(LIFETIME - Duration::from_secs(1)).await;
        assert_eq!(start().await.unwrap_err().code, Code::RowOperationConflict);
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(store.end_transaction(id, true).await.unwrap_err().code, Code::SessionNotExist);
        start().await.map(drop)
    }
}
