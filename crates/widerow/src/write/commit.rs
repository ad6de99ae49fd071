//! The steps of a commit, for blocking and for async callers.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use smallvec::SmallVec;
use widerow_model::HashedKey;
use widerow_wal::{Frame, Log, Ticket};

use super::admission::Admission;
use super::buffer::{CommitBuffer, with_frame};
use super::token::Token;
use super::transaction::Attempt;
use super::{Outcomes, Submitted, Write, WriteOptions, check, only_deletes, resolve};
use crate::engine::pipeline::Priority;
use crate::engine::{Engine, State};
use crate::{Error, Result};

/// How long an async commit blocks on its row locks before it yields to other tasks. If it never
/// queued for them, a stream of large batches could starve it.
const ASYNC_LOCK_TIMEOUT: Duration = Duration::from_micros(100);
/// How long a commit sleeps before it looks again at a transaction's claim.
const CLAIM_POLL_PERIOD: Duration = Duration::from_micros(100);

/// Writes that apply together, and have passed the checks that need no database.
pub(crate) struct Commit<'e, 'a> {
    pub(super) engine: &'e Engine,
    pub(super) writes: &'a [Write<'a>],
    pub(super) size_bytes: usize,
    pub(super) options: WriteOptions,
    /// The idempotency token of a whole batch.
    pub(super) token: Option<&'a [u8]>,
    /// The transaction that made the writes, whose reads must still hold.
    pub(super) attempt: Option<&'a Attempt>,
}

/// A result that may be reported once its ticket is visible. A refusal waits too, since it may rest
/// on commits that are not durable yet.
pub(super) struct PendingResult {
    pub ticket: Ticket,
    pub result: Result<()>,
}

impl PendingResult {
    #[inline]
    pub fn wait(self, log: &Log) -> Result<()> {
        log.wait(self.ticket).and(self.result)
    }
}

impl<'e, 'a> Commit<'e, 'a> {
    #[inline]
    pub fn new(
        engine: &'e Engine,
        writes: &'a [Write<'a>],
        options: WriteOptions,
        token: Option<&'a [u8]>,
    ) -> Result<Self> {
        let size_bytes = check::writes(writes, token)?;
        Ok(Self { engine, writes, size_bytes, options, token, attempt: None })
    }

    /// Commits, and adds each write's outcome to `outcomes`. Returning them instead would move them
    /// through every call, which shows in the time of a commit.
    #[inline]
    pub fn run(&self, outcomes: &mut Outcomes) -> Result<()> {
        self.submit(outcomes)?.wait(&self.engine.pipeline.log)
    }

    pub async fn run_async(&self) -> Result<Outcomes> {
        self.submit_async().await?.result().await
    }

    /// Blocks until the commit has its place in the log, or has been refused.
    #[inline]
    pub(super) fn submit(&self, outcomes: &mut Outcomes) -> Result<PendingResult> {
        let mut admission =
            Admission::new(self.engine, self.writes, self.size_bytes, self.options.timeout)?;
        let mut priority = self.attempt.and_then(|attempt| attempt.priority);
        loop {
            while let Some(delay) = admission.next_delay()? {
                std::thread::sleep(delay);
            }
            if self.is_blocked_by_claim(&mut priority) {
                std::thread::sleep(CLAIM_POLL_PERIOD);
            } else if let Some(pending) = self.try_submit(None, outcomes)? {
                return Ok(pending);
            }
            outcomes.clear();
        }
    }

    /// As [`Self::submit`], but it yields where that would block.
    pub(super) async fn submit_async(&self) -> Result<Submitted<'e>> {
        let Engine { env, pipeline, states, .. } = self.engine;
        let mut admission =
            Admission::new(self.engine, self.writes, self.size_bytes, self.options.timeout)?;
        let mut priority = self.attempt.and_then(|attempt| attempt.priority);
        poll_fn(|context| {
            while admission.next_delay()?.is_none()
                && !pipeline.is_paused()
                && !self.is_blocked_by_claim(&mut priority)
            {
                let mut outcomes = Outcomes::new();
                if let Some(pending) = self.try_submit(Some(ASYNC_LOCK_TIMEOUT), &mut outcomes)? {
                    return Poll::Ready(Ok(Submitted::new(&pipeline.log, pending, outcomes)));
                } else if states.accepts_commits() && env.options.threads {
                    // A row is busy. With no threads, nobody would wake the task, so it loops.
                    break;
                }
            }
            env.workers.wake_task_soon(context.waker());
            if env.check_open().is_err() {
                // The alarm thread may have ended already.
                env.workers.wake_stalled_tasks();
            }
            Poll::Pending
        })
        .await
    }

    #[inline]
    fn is_blocked_by_claim(&self, priority: &mut Option<Priority>) -> bool {
        let rows = self.writes.iter().map(|write| (write.table.id, write.mutation.key()));
        self.engine.pipeline.claims.blocks(rows, priority)
    }

    /// `None` if the commit must be admitted again: the engine has stopped accepting commits, the
    /// rows stayed locked past `lock_timeout`, or a delete has just made room on a full disk.
    #[inline]
    fn try_submit(
        &self,
        lock_timeout: Option<Duration>,
        outcomes: &mut Outcomes,
    ) -> Result<Option<PendingResult>> {
        let reserve = &self.engine.env.reserve;
        match with_frame(|frame| self.lock_resolve_and_log(frame, lock_timeout, outcomes)) {
            Err(error) if only_deletes(self.writes) && reserve.spend_if_full(&error) => Ok(None),
            pending => pending,
        }
    }

    #[inline]
    fn lock_resolve_and_log(
        &self,
        frame: &mut Frame,
        lock_timeout: Option<Duration>,
        outcomes: &mut Outcomes,
    ) -> Result<Option<PendingResult>> {
        let Engine { env, pipeline, states, .. } = self.engine;
        let mut keys = SmallVec::<[_; 2]>::new();
        self.writes.iter().for_each(|write| keys.push(HashedKey::new(write.mutation.key())));
        let token = self.token.map(|token| Token::of_batch(token, self.writes));
        let mut also_read = self.attempt.map(Attempt::stripes_read);
        if let Some(token) = &token {
            also_read.get_or_insert_default().add(&token.key());
        }
        let Some(_rows) = pipeline.row_locks.lock(&keys, also_read, lock_timeout) else {
            return Ok(None);
        };
        env.check_open()?;
        if !states.accepts_commits() {
            return Ok(None);
        }
        let state = states.load();
        let mut buffer = CommitBuffer::new(pipeline, &state, frame, self.size_bytes);
        let result = match &token {
            Some(token) => token.apply_once(&mut buffer, outcomes, |buffer, outcomes| {
                self.resolve(buffer, &state, &keys, outcomes)
            }),
            None => self.resolve(&mut buffer, &state, &keys, outcomes),
        };
        let ticket = match result {
            // This commit may have been the first to notice a leap of the clock.
            _ if env.clock.needs_reconciling() => None,
            Ok(()) if !buffer.is_empty() => {
                let on_logged = || self.attempt.into_iter().for_each(Attempt::release_snapshot);
                buffer.log_and_insert(self.options.durability, on_logged)?
            }
            _ => Some(pipeline.log.last_ticket()),
        };
        Ok(ticket.map(|ticket| PendingResult { ticket, result }))
    }

    /// Turns each write into deltas in `buffer`, and checks a transaction's reads and outcomes.
    #[inline]
    fn resolve<'s>(
        &self,
        buffer: &mut CommitBuffer<'s>,
        state: &'s State,
        keys: &[HashedKey<'_>],
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        if let Some(attempt) = self.attempt {
            attempt.check_reads(state)?;
        }
        for (index, (write, &key)) in self.writes.iter().zip(keys).enumerate() {
            let table = self.engine.find(state, write.table)?;
            buffer.take_timestamp();
            self.attempt.map_or(Ok(()), |attempt| attempt.keep_timestamp(index, buffer))?;
            let resolve = |buffer: &mut _, outcomes: &mut _| {
                resolve::mutation(buffer, table, key, write.mutation, outcomes)
            };
            let mut result = match Token::of_mutation(write) {
                None => resolve(buffer, outcomes),
                Some(token) => token.apply_once(buffer, outcomes, resolve),
            };
            if let Some(attempt) = self.attempt {
                result = attempt.check_outcome(index, result.map(|()| &outcomes[index]));
            }
            result.map_err(|error| write.name_row_in(error))?;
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
