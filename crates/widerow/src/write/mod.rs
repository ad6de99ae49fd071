//! Commits.
//!
//! A commit locks its rows, resolves its mutations into plain deltas, appends them to the log as
//! one record and inserts them in the memtables. Then it frees the rows, and only then waits for
//! the record to become visible. So the next commit of a hot row builds on the pending value, and
//! both share one sync.

mod arithmetic;
mod check;
mod draft;
pub(crate) mod payload;
mod resolve;
mod staging;
mod throttle;

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use smallvec::SmallVec;
use widerow_model::HashedKey;
use widerow_wal::{Frame, Ticket};

use self::staging::Staging;
use self::throttle::Admission;
pub(crate) use self::throttle::Throttle;
use crate::engine::Engine;
use crate::{Durability, Mutation, Outcome, Result, Table};

/// A thread keeps a frame for its next commit unless it has grown beyond this.
const MAX_KEPT_FRAME_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub table: &'a Table,
    pub mutation: &'a Mutation,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub durability: Durability,
    /// The longest wait for back-pressure.
    pub timeout: Option<Duration>,
}

/// One for each change.
pub(crate) type Outcomes = SmallVec<[Outcome; 1]>;

/// An answer that may be given once its ticket is visible. A refusal waits too, for it may rest on
/// commits that are not durable yet.
struct Pending {
    ticket: Ticket,
    answer: Result<Outcomes>,
}

impl Engine {
    pub(crate) fn commit(&self, changes: &[Change<'_>], settings: Settings) -> Result<Outcomes> {
        let mut admission = Admission::new(check::changes(changes)?, settings.timeout);
        loop {
            while let Some(pause) = admission.next_pause(self)? {
                std::thread::sleep(pause);
            }
            if let Some(Pending { ticket, answer }) =
                self.submit(changes, admission.size_bytes, settings.durability)?
            {
                return self.log.wait(ticket).and(answer);
            }
        }
    }

    pub(crate) async fn commit_async(
        &self,
        changes: &[Change<'_>],
        settings: Settings,
    ) -> Result<Outcomes> {
        let mut admission = Admission::new(check::changes(changes)?, settings.timeout);
        loop {
            poll_fn(|context| match admission.next_pause(self) {
                Err(error) => Poll::Ready(Err(error)),
                Ok(None) if !self.is_changing.load(Relaxed) => Poll::Ready(Ok(())),
                Ok(_) => {
                    self.wake_shortly(context.waker());
                    Poll::Pending
                }
            })
            .await?;
            if let Some(Pending { ticket, answer }) =
                self.submit(changes, admission.size_bytes, settings.durability)?
            {
                return poll_fn(|context| self.log.poll(ticket, context)).await.and(answer);
            }
        }
    }

    /// `None` if the engine has stopped taking writes since the commit was admitted.
    fn submit(
        &self,
        changes: &[Change<'_>],
        size_bytes: usize,
        durability: Durability,
    ) -> Result<Option<Pending>> {
        thread_local!(static FRAME: Cell<Option<Frame>> = const { Cell::new(None) });
        let mut frame = FRAME.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let pending = self.submit_in(&mut frame, changes, size_bytes, durability);
        if frame.capacity() <= MAX_KEPT_FRAME_BYTES {
            let _ = FRAME.try_with(|kept| kept.set(Some(frame)));
        }
        pending
    }

    fn submit_in(
        &self,
        frame: &mut Frame,
        changes: &[Change<'_>],
        size_bytes: usize,
        durability: Durability,
    ) -> Result<Option<Pending>> {
        let keys: SmallVec<[_; 1]> =
            changes.iter().map(|change| HashedKey::new(change.mutation.key())).collect();
        let _rows = self.row_locks.lock(&keys);
        self.check_open()?;
        if !self.is_writable() {
            return Ok(None);
        }
        let state = self.state.load();
        let mut staging = Staging::new(self, &state, frame, size_bytes);
        let resolve = |(change, key): (&Change<'_>, &HashedKey<'_>)| {
            resolve::mutation(&mut staging, self.find(&state, change.table)?, *key, change.mutation)
        };
        let answer: Result<Outcomes> = changes.iter().zip(&keys).map(resolve).collect();
        let ticket = match answer {
            Ok(_) if !staging.is_empty() => staging.log(durability)?,
            _ => Some(self.log.tail()),
        };
        Ok(ticket.map(|ticket| Pending { ticket, answer }))
    }
}
