//! Commits.
//!
//! A commit locks its rows, resolves its mutations into plain deltas, appends them to the log as
//! one record and inserts them in the memtables. Then it frees the rows, and only then waits for
//! the record to become visible. So the next commit of a hot row builds on the pending value, and
//! both share one sync.

mod check;
mod draft;
mod each;
mod loader;
pub(crate) mod payload;
mod resolve;
mod staging;
mod submitted;
mod throttle;
mod transaction;

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use smallvec::SmallVec;
use widerow_model::HashedKey;
use widerow_wal::{Frame, Ticket};

pub use self::loader::Loader;
use self::staging::Staging;
pub use self::submitted::Submitted;
use self::throttle::Admission;
pub(crate) use self::throttle::Throttle;
pub use self::transaction::Transaction;
use crate::engine::Engine;
use crate::{Database, Durability, Mutation, Outcome, Result, Table, Timestamp};

/// A thread keeps a frame for its next commit unless it has grown beyond this.
const MAX_KEPT_FRAME_BYTES: usize = 4 << 20;
/// How long an async commit first waits for its row before it lets other tasks have the thread.
const ROW_PATIENCE: Duration = Duration::from_micros(50);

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

/// Changes that have passed the checks that need no database.
#[derive(Clone, Copy)]
struct Commit<'a> {
    changes: &'a [Change<'a>],
    size_bytes: usize,
    settings: Settings,
    /// For a transaction, what each change gave when it was applied, and must give again.
    rehearsed: &'a [Outcome],
}

impl<'a> Commit<'a> {
    #[inline]
    fn checked(changes: &'a [Change<'a>], settings: Settings) -> Result<Self> {
        Ok(Self { changes, size_bytes: check::changes(changes)?, settings, rehearsed: &[] })
    }
}

impl Engine {
    #[inline]
    pub(crate) fn commit(&self, changes: &[Change<'_>], settings: Settings) -> Result<Outcomes> {
        self.complete(Commit::checked(changes, settings)?)
    }

    pub(crate) async fn commit_async(
        &self,
        changes: &[Change<'_>],
        settings: Settings,
    ) -> Result<Outcomes> {
        self.submit_async(self.check_async(changes, settings)?).await?.answer().await
    }

    /// A server's other work empties the caches between commits. So this first starts loading what
    /// the first change will need, and the checks hide the wait.
    fn check_async<'a>(&self, changes: &'a [Change<'a>], settings: Settings) -> Result<Commit<'a>> {
        if let Some(Change { table, mutation }) = changes.first() {
            let key = HashedKey::new(mutation.key());
            self.row_locks.prefetch(&key);
            if let Some(table) = self.state.load().get(table.id) {
                table.tree.memtables[0].prefetch_slot(key);
            }
        }
        Commit::checked(changes, settings)
    }

    #[inline]
    fn complete(&self, commit: Commit<'_>) -> Result<Outcomes> {
        self.wait(self.submit_blocking(commit)?)
    }

    #[inline]
    fn wait(&self, Pending { ticket, answer }: Pending) -> Result<Outcomes> {
        self.log.wait(ticket).and(answer)
    }

    #[inline]
    fn submit_blocking(&self, commit: Commit<'_>) -> Result<Pending> {
        let mut admission = Admission::new(commit.size_bytes, commit.settings.timeout);
        loop {
            while let Some(pause) = admission.next_pause(self)? {
                std::thread::sleep(pause);
            }
            if let Some(pending) = self.submit(commit, None)? {
                return Ok(pending);
            }
        }
    }

    async fn submit_async(&self, commit: Commit<'_>) -> Result<Submitted<'_>> {
        let mut admission = Admission::new(commit.size_bytes, commit.settings.timeout);
        // It grows with each try, so that a stream of large batches cannot keep the row for ever.
        let mut patience = Duration::ZERO;
        poll_fn(|context| {
            while admission.next_pause(self)?.is_none() && !self.is_changing.load(Relaxed) {
                patience += ROW_PATIENCE;
                if let Some(pending) = self.submit(commit, Some(patience))? {
                    return Poll::Ready(Ok(Submitted::new(&self.log, pending)));
                } else if self.is_writable() && self.options.threads {
                    // The row is busy. With no threads there would be nobody to wake the task.
                    break;
                }
            }
            self.wake_shortly(context.waker());
            Poll::Pending
        })
        .await
    }

    /// `None` if the engine has stopped taking writes since the commit was admitted, or its row
    /// stays locked for longer than `patience`.
    #[inline]
    fn submit(&self, commit: Commit<'_>, patience: Option<Duration>) -> Result<Option<Pending>> {
        thread_local!(static FRAME: Cell<Option<Frame>> = const { Cell::new(None) });
        let mut frame = FRAME.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let pending = self.submit_in(&mut frame, commit, patience);
        if frame.capacity() <= MAX_KEPT_FRAME_BYTES {
            let _ = FRAME.try_with(|kept| kept.set(Some(frame)));
        }
        pending
    }

    #[inline]
    fn submit_in(
        &self,
        frame: &mut Frame,
        commit: Commit<'_>,
        patience: Option<Duration>,
    ) -> Result<Option<Pending>> {
        let keys = hashed_keys(commit.changes);
        let Some(_rows) = self.row_locks.try_lock(&keys, patience) else { return Ok(None) };
        self.check_open()?;
        if !self.is_writable() {
            return Ok(None);
        }
        let state = self.state.load();
        let mut staging = Staging::new(self, &state, frame, commit.size_bytes);
        let mut outcomes = Outcomes::new();
        let mut changes = commit.changes.iter().zip(&keys).enumerate();
        let answer = changes.try_for_each(|(index, (change, &key))| {
            let table = self.find(&state, change.table)?;
            table.tree.memtables[0].prefetch_row(key);
            outcomes.push(match commit.rehearsed.get(index) {
                None => resolve::mutation(&mut staging, table, key, change.mutation)?,
                Some(first) => {
                    transaction::repeat(&mut staging, table, key, change.mutation, first)?
                }
            });
            Ok(())
        });
        let ticket = match answer {
            Ok(()) if !staging.is_empty() => staging.log(commit.settings.durability)?,
            _ => Some(self.log.tail()),
        };
        Ok(ticket.map(|ticket| Pending { ticket, answer: answer.map(|()| outcomes) }))
    }
}

impl Database {
    /// A time of the database's clock that is later than any that it has given or assigned. Once
    /// a commit has followed, this holds across restarts too, so it can number rows.
    /// [`Self::lower_clock`] starts afresh.
    pub fn unique_timestamp(&self) -> Timestamp {
        // The clock stands still only while every row is locked.
        let _row = self.engine().row_locks.lock(&[HashedKey::new(&[])]);
        self.engine().clock.tick()
    }
}

#[inline]
fn hashed_keys<'a>(changes: &[Change<'a>]) -> SmallVec<[HashedKey<'a>; 1]> {
    let mut keys = SmallVec::new();
    changes.iter().for_each(|change| keys.push(HashedKey::new(change.mutation.key())));
    keys
}

fn changes_of<'a>(table: &'a Table, mutations: &'a [Mutation]) -> SmallVec<[Change<'a>; 1]> {
    mutations.iter().map(|mutation| Change { table, mutation }).collect()
}
