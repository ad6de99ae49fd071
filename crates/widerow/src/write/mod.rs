//! Commits.
//!
//! A commit locks its rows, resolves its mutations into plain deltas, appends them to the log as
//! one record and inserts them in the memtables. Then it frees the rows, and only then waits for
//! the record to become visible. So the next commit of a hot row builds on the pending value, and
//! both share one sync.

mod check;
mod claims;
mod draft;
mod each;
mod loader;
pub(crate) mod payload;
mod resolve;
mod staging;
mod submitted;
mod throttle;
mod token;
mod transaction;

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use smallvec::SmallVec;
use widerow_model::HashedKey;
use widerow_wal::{Frame, Ticket};

pub(crate) use self::claims::Claims;
use self::claims::Rank;
pub use self::loader::Loader;
use self::staging::Staging;
pub use self::submitted::Submitted;
use self::throttle::Admission;
pub(crate) use self::throttle::Throttle;
use self::token::Token;
use self::transaction::Attempt;
pub use self::transaction::{Provisional, Transaction};
use crate::engine::{Engine, State};
use crate::{Durability, Error, Mutation, Operation, Outcome, Result, Table};

/// A thread keeps a frame for its next commit unless it has grown beyond this.
const MAX_KEPT_FRAME_BYTES: usize = 4 << 20;
/// How long an async commit waits for its rows before it lets other tasks have the thread. Without
/// a place in the locks' queues, a stream of large batches could keep them from it for ever.
const ROW_PATIENCE: Duration = Duration::from_micros(100);
/// How long a commit waits before it looks again at a transaction's claim.
const CLAIM_PAUSE: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub table: &'a Table,
    pub mutation: &'a Mutation,
}

impl Change<'_> {
    /// Names the row in an error, unless that is a file's.
    #[cold]
    fn blame(&self, error: Error) -> Error {
        match error.path() {
            None => error.with_row(self.table.name(), self.mutation.key()),
            Some(_) => error,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub durability: Durability,
    /// The longest wait for back-pressure.
    pub timeout: Option<Duration>,
}

impl Settings {
    /// The strictest of those of the changes' tables, or the database's if there are none.
    pub fn of(changes: &[Change<'_>], engine: &Engine) -> Self {
        let of_tables = || changes.iter().map(|change| change.table.settings);
        let strongest = of_tables().map(|table| table.durability).min_by_key(|level| *level as u8);
        let timeout = of_tables().filter_map(|table| table.timeout).min();
        Self { durability: strongest.unwrap_or(engine.options.durability), timeout }
    }
}

/// One for each change.
pub(crate) type Outcomes = SmallVec<[Outcome; 1]>;

/// An answer that may be given once its ticket is visible. A refusal waits too, for it may rest on
/// commits that are not durable yet. The outcomes stay in the caller's list, since moving them up
/// through each call shows in the time of a commit.
struct Pending {
    ticket: Ticket,
    answer: Result<()>,
}

/// Changes that have passed the checks that need no database.
#[derive(Clone, Copy)]
struct Commit<'a> {
    changes: &'a [Change<'a>],
    size_bytes: usize,
    settings: Settings,
    /// The batch's own.
    token: Option<&'a [u8]>,
    /// The transaction that made the changes, whose reads must still hold.
    attempt: Option<&'a Attempt>,
}

impl<'a> Commit<'a> {
    #[inline]
    fn checked(
        changes: &'a [Change<'a>],
        settings: Settings,
        token: Option<&'a [u8]>,
    ) -> Result<Self> {
        let size_bytes = check::changes(changes, token)?;
        Ok(Self { changes, size_bytes, settings, token, attempt: None })
    }

    fn only_deletes(&self) -> bool {
        use Operation::{DeleteFamily, DeleteRow, DeleteVersions};
        let mutations = self.changes.iter().map(|change| change.mutation);
        let mut operations =
            mutations.flat_map(|it| it.operations(true).chain(it.operations(false)));
        operations.all(|it| matches!(it, DeleteRow | DeleteFamily { .. } | DeleteVersions { .. }))
    }
}

impl Engine {
    #[inline]
    pub(crate) fn commit(
        &self,
        changes: &[Change<'_>],
        settings: Settings,
        token: Option<&[u8]>,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        self.complete(Commit::checked(changes, settings, token)?, outcomes)
    }

    pub(crate) async fn commit_async(
        &self,
        changes: &[Change<'_>],
        settings: Settings,
        token: Option<&[u8]>,
    ) -> Result<Outcomes> {
        self.submit_async(Commit::checked(changes, settings, token)?).await?.answer().await
    }

    #[inline]
    fn complete(&self, commit: Commit<'_>, outcomes: &mut Outcomes) -> Result<()> {
        self.wait(self.submit_blocking(commit, outcomes)?)
    }

    #[inline]
    fn wait(&self, Pending { ticket, answer }: Pending) -> Result<()> {
        self.log.wait(ticket).and(answer)
    }

    #[inline]
    fn submit_blocking(&self, commit: Commit<'_>, outcomes: &mut Outcomes) -> Result<Pending> {
        let mut admission = Admission::new(self, &commit)?;
        let mut rank = commit.attempt.and_then(Attempt::rank);
        loop {
            while let Some(pause) = admission.next_pause(self)? {
                std::thread::sleep(pause);
            }
            if self.claims.hold_back(commit.changes, &mut rank) {
                std::thread::sleep(CLAIM_PAUSE);
            } else if let Some(pending) = self.submit(&commit, None, outcomes)? {
                return Ok(pending);
            }
            outcomes.clear();
        }
    }

    async fn submit_async(&self, commit: Commit<'_>) -> Result<Submitted<'_>> {
        let mut admission = Admission::new(self, &commit)?;
        let mut rank: Option<Rank> = commit.attempt.and_then(Attempt::rank);
        poll_fn(|context| {
            while admission.next_pause(self)?.is_none()
                && !self.is_changing.load(Relaxed)
                && !self.claims.hold_back(commit.changes, &mut rank)
            {
                let mut outcomes = Outcomes::new();
                if let Some(pending) = self.submit(&commit, Some(ROW_PATIENCE), &mut outcomes)? {
                    return Poll::Ready(Ok(Submitted::new(&self.log, pending, outcomes)));
                } else if self.is_writable() && self.options.threads {
                    // A row is busy. With no threads there would be nobody to wake the task.
                    break;
                }
            }
            self.wake_shortly(context.waker());
            Poll::Pending
        })
        .await
    }

    /// `None` if the engine has stopped taking writes since the commit was admitted, or its rows
    /// stay locked for longer than `patience`.
    #[inline]
    fn submit(
        &self,
        commit: &Commit<'_>,
        patience: Option<Duration>,
        outcomes: &mut Outcomes,
    ) -> Result<Option<Pending>> {
        match with_frame(|frame| self.submit_in(frame, commit, patience, outcomes)) {
            Err(error) if commit.only_deletes() && self.spend_reserve(&error) => Ok(None),
            pending => pending,
        }
    }

    #[inline]
    fn submit_in(
        &self,
        frame: &mut Frame,
        commit: &Commit<'_>,
        patience: Option<Duration>,
        outcomes: &mut Outcomes,
    ) -> Result<Option<Pending>> {
        let mut keys = SmallVec::<[_; 2]>::new();
        commit.changes.iter().for_each(|change| keys.push(HashedKey::new(change.mutation.key())));
        let token = commit.token.map(|token| Token::of_batch(token, commit.changes));
        let mut read = commit.attempt.map(Attempt::stripes_read);
        token.iter().for_each(|token| read.get_or_insert_default().add(&token.key()));
        let Some(_rows) = self.row_locks.lock(&keys, read, patience) else { return Ok(None) };
        self.check_open()?;
        if !self.is_writable() {
            return Ok(None);
        }
        let state = self.state.load();
        let mut staging = Staging::new(self, &state, frame, commit.size_bytes);
        let answer = match &token {
            Some(token) => token.once(&mut staging, outcomes, |staging, outcomes| {
                self.resolve(staging, &state, commit, &keys, outcomes)
            }),
            None => self.resolve(&mut staging, &state, commit, &keys, outcomes),
        };
        let ticket = match answer {
            // This commit may have been the first to meet a leap.
            _ if self.clock.needs_review() => None,
            Ok(()) if !staging.is_empty() => {
                let on_logged = || commit.attempt.into_iter().for_each(Attempt::end);
                staging.log(commit.settings.durability, on_logged)?
            }
            _ => Some(self.log.tail()),
        };
        Ok(ticket.map(|ticket| Pending { ticket, answer }))
    }

    #[inline(always)]
    fn resolve<'a>(
        &self,
        staging: &mut Staging<'a>,
        state: &'a State,
        commit: &Commit<'_>,
        keys: &[HashedKey<'_>],
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        if let Some(attempt) = commit.attempt {
            attempt.check_reads(state)?;
        }
        for (index, (change, &key)) in commit.changes.iter().zip(keys).enumerate() {
            let table = self.find(state, change.table)?;
            staging.tick();
            commit.attempt.map_or(Ok(()), |attempt| attempt.date(index, staging))?;
            let resolve = |staging: &mut _, outcomes: &mut _| {
                resolve::mutation(staging, table, key, change.mutation, outcomes)
            };
            let mut result = match Token::of_mutation(change) {
                None => resolve(staging, outcomes),
                Some(token) => token.once(staging, outcomes, resolve),
            };
            if let Some(attempt) = commit.attempt {
                result = attempt.check_outcome(index, result.map(|()| &outcomes[index]));
            }
            result.map_err(|error| change.blame(error))?;
        }
        if outcomes.windows(2).any(|pair| pair[0].repeated != pair[1].repeated) {
            return Err(Error::invalid(
                "some idempotency tokens of the batch have been used, before it or in it, and others \
                 have not, so it can be neither applied whole nor taken for a repeat",
            ));
        }
        Ok(())
    }
}

/// Lends out a frame whose memory this thread has used before.
#[inline]
fn with_frame<T>(work: impl FnOnce(&mut Frame) -> T) -> T {
    thread_local!(static FRAME: Cell<Option<Frame>> = const { Cell::new(None) });
    let mut frame = FRAME.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = work(&mut frame);
    if frame.capacity() <= MAX_KEPT_FRAME_BYTES {
        let _ = FRAME.try_with(|kept| kept.set(Some(frame)));
    }
    result
}

fn changes_of<'a>(table: &'a Table, mutations: &'a [Mutation]) -> SmallVec<[Change<'a>; 1]> {
    mutations.iter().map(|mutation| Change { table, mutation }).collect()
}
