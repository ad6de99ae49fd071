//! An async commit that has been logged, and may not be durable yet.

use std::future::poll_fn;
use std::task::{Context, Waker};
use std::{fmt, mem};

use widerow_wal::Log;

use super::commit::PendingResult;
use super::{Commit, Outcomes, Write};
use crate::{Mutation, Outcome, Result, Table};

/// A commit whose place in the order is fixed. Dropping this does not undo it.
#[must_use = "the commit may have been refused, and is not yet durable"]
pub struct Submitted<'a> {
    log: &'a Log,
    pending: PendingResult,
    outcomes: Outcomes,
    is_awaited: bool,
}

impl Table {
    /// The first half of an async [`Self::apply_all`]: it returns when the mutations have their
    /// place in the order of commits, so later ones see them. Commits that are submitted before
    /// any is awaited share one sync.
    ///
    /// ```
    /// # use widerow::*;
    /// async fn add_twice(table: &Table) -> Result<Option<i64>> {
    ///     let add = [Mutation::row("k").increment("f", "n", 1)];
    ///     let (first, second) = (table.submit(&add).await?, table.submit(&add).await?);
    ///     first.outcomes().await?;
    ///     Ok(second.outcomes().await?[0].counter("f", "n"))
    /// }
    /// ```
    pub async fn submit(&self, mutations: &[Mutation]) -> Result<Submitted<'_>> {
        let (engine, writes) = (self.db.engine(), Write::all(self, mutations));
        Commit::new(engine, &writes, self.options, None)?.submit_async().await
    }
}

impl<'a> Submitted<'a> {
    pub(super) fn new(log: &'a Log, pending: PendingResult, outcomes: Outcomes) -> Self {
        Self { log, pending, outcomes, is_awaited: false }
    }

    /// Waits until this commit and all before it are visible, and gives each mutation's outcome.
    pub async fn outcomes(self) -> Result<Vec<Outcome>> {
        self.result().await.map(Outcomes::into_vec)
    }

    pub(super) async fn result(mut self) -> Result<Outcomes> {
        self.is_awaited = true;
        poll_fn(|context| self.log.poll(self.pending.ticket, context)).await?;
        self.pending.result.clone().map(|()| mem::take(&mut self.outcomes))
    }
}

impl Drop for Submitted<'_> {
    /// Only a poll asks for the sync that makes the commit visible.
    fn drop(&mut self) {
        if !self.is_awaited {
            let _ = self.log.poll(self.pending.ticket, &mut Context::from_waker(Waker::noop()));
        }
    }
}

impl fmt::Debug for Submitted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submitted").finish_non_exhaustive()
    }
}
