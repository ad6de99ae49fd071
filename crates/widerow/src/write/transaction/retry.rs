//! Running a closure as a transaction, again after each conflict.

use std::time::{Duration, Instant};

use widerow_model::limits::MAX_TRANSACTION_ATTEMPTS;

use super::{Attempt, Transaction};
use crate::engine::pipeline::Priority;
use crate::{Database, Error, ErrorKind, Result};

/// After this many conflicts a transaction [claims](crate::engine::pipeline) its rows.
const CONFLICTS_BEFORE_CLAIM: u32 = 2;
/// A claim lasts for twice the quickest attempt so far, within these bounds.
const CLAIM_DURATION_LIMITS: (Duration, Duration) =
    (Duration::from_millis(20), Duration::from_secs(1));

impl Database {
    /// Runs `body` as a serializable [`Transaction`] and commits it, or discards it if `body` fails.
    ///
    /// After a conflict `body` runs again, so it should have no other effects. A transaction that
    /// keeps conflicting gets priority on its rows. After
    /// [`MAX_TRANSACTION_ATTEMPTS`](crate::limits::MAX_TRANSACTION_ATTEMPTS) the error is
    /// [`ErrorKind::Conflict`].
    ///
    /// ```
    /// # use widerow::*;
    /// # let db = Database::in_memory()?;
    /// # let users = db.create_table("users", [Family::new("f")])?;
    /// # let emails = db.create_table("emails", [Family::new("f")])?;
    /// let is_new = db.transact(|tx| {
    ///     if tx.get_row(&emails, "ada@example.com")?.is_some() {
    ///         return Ok(false);
    ///     }
    ///     tx.apply(&emails, Mutation::row("ada@example.com").set("f", "user", "ada"))?;
    ///     tx.apply(&users, Mutation::row("ada").set("f", "email", "ada@example.com"))?;
    ///     Ok(true)
    /// })?;
    /// assert!(is_new);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn transact<T>(&self, body: impl FnMut(&mut Transaction<Self>) -> Result<T>) -> Result<T> {
        self.try_transact(body)
    }

    /// As [`Self::transact`], for a `body` that fails with an error type of the caller's.
    pub fn try_transact<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&mut Transaction<Self>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut retry = Retry::new(self);
        loop {
            let mut transaction = retry.begin()?;
            let value = body(&mut transaction)?;
            let committed = transaction.attempt.commit();
            if retry.is_done(&transaction.attempt, committed)? {
                return Ok(value);
            }
        }
    }

    /// As [`Self::transact`], on any async runtime. `body` runs within a poll, and the commit is
    /// awaited. To await other things in between, use [`Self::transaction`].
    pub async fn transact_async<T>(
        &self,
        mut body: impl FnMut(&mut Transaction<Self>) -> Result<T>,
    ) -> Result<T> {
        let mut retry = Retry::new(self);
        loop {
            let mut transaction = retry.begin()?;
            let value = body(&mut transaction)?;
            let committed = transaction.attempt.commit_async().await;
            if retry.is_done(&transaction.attempt, committed)? {
                return Ok(value);
            }
        }
    }
}

struct Retry<'a> {
    db: &'a Database,
    conflicts: u32,
    priority: Option<Priority>,
    /// When the last conflict was found, and the least time between two.
    last_conflict: Option<Instant>,
    quickest: Duration,
}

impl<'a> Retry<'a> {
    fn new(db: &'a Database) -> Self {
        Self {
            db,
            conflicts: 0,
            priority: None,
            last_conflict: None,
            quickest: CLAIM_DURATION_LIMITS.1,
        }
    }

    fn begin(&self) -> Result<Transaction<Database>> {
        let mut transaction = self.db.transaction()?;
        transaction.attempt.priority = self.priority;
        Ok(transaction)
    }

    /// Takes the result of a commit, and returns false if another attempt should follow.
    fn is_done(&mut self, attempt: &Attempt, committed: Result<()>) -> Result<bool> {
        let conflict = match committed {
            Err(error) if error.kind() == ErrorKind::Conflict => error,
            committed => return committed.map(|()| true),
        };
        self.conflicts += 1;
        if self.conflicts == MAX_TRANSACTION_ATTEMPTS {
            return Err(conflict);
        }
        let (engine, now) = (self.db.engine(), Instant::now());
        if let Some(before) = self.last_conflict.replace(now) {
            self.quickest = self.quickest.min(now - before);
        }
        // With no threads, nobody would wake an async commit that waits for the claim.
        if self.conflicts >= CONFLICTS_BEFORE_CLAIM && engine.env.options.threads {
            let priority =
                *self.priority.get_or_insert_with(|| engine.pipeline.claims.next_priority());
            let until =
                now + (2 * self.quickest).clamp(CLAIM_DURATION_LIMITS.0, CLAIM_DURATION_LIMITS.1);
            engine.pipeline.claims.set(priority, Some((attempt.keys(), until)));
        }
        Ok(false)
    }
}

impl Drop for Retry<'_> {
    fn drop(&mut self) {
        self.priority
            .into_iter()
            .for_each(|priority| self.db.engine().pipeline.claims.set(priority, None));
    }
}
