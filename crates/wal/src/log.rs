//! Group commit: many commits share one sync.
//!
//! A thread that needs a sync becomes the *leader* and syncs for everybody. Threads that arrive
//! meanwhile are *followers*, and wait. Async tasks never lead: they leave it to the sync thread.
//!
//! # Locks
//!
//! - `active`, the append lock, guards the active segment. It orders the commits and their writes.
//!   Waiting never needs it, so records go on being written during a sync.
//! - `state` guards [`State`], and is taken after `active`. It is never held through I/O or a
//!   wake-up.
//! - There is one leader at a time, and it syncs the oldest dirty segment. Two syncs of one file
//!   must not overlap, since the kernel may report a lost page to only one of them.
//! - A thread sleeps only while another leads. The end of a sync, or the retirement of a segment,
//!   wakes those who are done and one who is not, to lead next.
//!
//! # Atomics
//!
//! All are stored under `state`, so that they can be read without it.
//!
//! - `visible` and `appended` are stored with `Release` after a commit's `apply` closure has run. A
//!   thread that acquires a sequence number thus sees all that the closures up to it did.
//! - `synced_offset` and `writable` are released and acquired too. A stale offset only claims less.
//!   A stale `writable` admits a record as if it had come just before the failure.
//! - `has_leader` is `Relaxed`: it is exact under `state`, and elsewhere only a hint to yield.
//!   `segment_bytes` is `Relaxed` because no other memory is read on the strength of it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::{Context, Poll};

use widerow_base::{Error, Result};

use crate::adaptive_yield::AdaptiveYield;
use crate::primitives::{
    self, AtomicBool, AtomicU32, AtomicU64, Condvar, Mutex, MutexGuard, lock, thread,
};
use crate::progress::{Goal, Progress};
use crate::segment::{Preallocation, Segment};
use crate::waiters::Waiters;

/// How many times a follower yields before it sleeps.
const FOLLOWER_YIELDS: u32 = if cfg!(test) { 1 } else { 100 };
/// How many yields in a row may bring no new commit before a leader starts its sync.
const GATHER_YIELDS: u32 = if cfg!(test) { 1 } else { 8 };

/// A commit's sequence number, with which to wait until the commit is visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

impl Ticket {
    /// The commit's sequence number.
    pub fn sequence(self) -> u64 {
        self.0
    }
}

/// The writing side of the log.
///
/// Commits become visible in log order. A synced commit is visible once it is durable, with all
/// before it. A buffered one is visible at once, unless it has to wait for an earlier synced one.
///
/// A failed sync is never retried. Every commit that is not yet visible gets an error saying that
/// its outcome is unknown, and the log takes no more until they are all [retired](Self::retire).
pub struct Log {
    pub(crate) active: Mutex<Option<Segment>>,
    state: Mutex<State>,
    /// Wakes the sync thread. It is used with `state`.
    has_work: Condvar,
    yielding: AdaptiveYield,
    visible: AtomicU64,
    appended: AtomicU64,
    writable: AtomicBool,
    has_leader: AtomicBool,
    segment_bytes: AtomicU32,
    synced_offset: AtomicU32,
}

#[derive(Default)]
struct State {
    progress: Progress,
    waiters: Waiters,
    /// How many synced commits were waiting when the last sync ended. The next leader expects about
    /// as many.
    last_group_size: usize,
    /// The highest sequence number that an async task has polled.
    polled: u64,
    /// Work that an append has left for the sync thread.
    preallocation: Option<Preallocation>,
    is_shut_down: bool,
}

impl State {
    /// Whether the sync thread must sync for a polled commit.
    fn owes_sync(&self) -> bool {
        self.polled > self.progress.visible() && !self.progress.has_failed()
    }
}

impl Log {
    /// A log with no segment yet, whose first commit will follow `last_sequence`.
    pub fn new(last_sequence: u64) -> Self {
        Self {
            active: Mutex::new(None),
            state: Mutex::new(State { progress: Progress::new(last_sequence), ..State::default() }),
            has_work: Condvar::new(),
            yielding: AdaptiveYield::new(),
            visible: AtomicU64::new(last_sequence),
            appended: AtomicU64::new(last_sequence),
            writable: AtomicBool::new(false),
            has_leader: AtomicBool::new(false),
            segment_bytes: AtomicU32::new(0),
            synced_offset: AtomicU32::new(0),
        }
    }

    /// The highest sequence number that readers may see. The load is sequentially consistent.
    #[inline]
    pub fn visible(&self) -> u64 {
        self.visible.load(SeqCst)
    }

    /// Whether there is an active segment, and no failure awaits [`Self::retire`].
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable.load(Acquire)
    }

    /// The bytes of the records in the active segment.
    #[inline]
    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes.load(Relaxed).into()
    }

    /// The ticket of the latest append. Waiting for it waits for all the earlier ones too.
    #[inline]
    pub fn last_ticket(&self) -> Ticket {
        Ticket(self.appended.load(Acquire))
    }

    /// Blocks until the commit is visible, leading a sync if nobody does.
    #[inline]
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        if ticket.0 <= self.visible() { Ok(()) } else { self.wait_for(Goal::Visible(ticket.0)) }
    }

    /// Like [`Self::wait`], but leaves the sync to [`Self::serve_syncs`] or [`Self::sync_pending`].
    /// One poll is enough for the commit to become visible.
    pub fn poll(&self, ticket: Ticket, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if ticket.0 <= self.visible() {
            return Poll::Ready(Ok(()));
        }
        let mut state = lock(&self.state);
        if let Some(outcome) = state.progress.outcome(Goal::Visible(ticket.0)) {
            return Poll::Ready(outcome);
        }
        state.waiters.add_task(ticket.0, cx.waker());
        let sync_thread_may_sleep = !state.owes_sync();
        state.polled = state.polled.max(ticket.0.min(state.progress.appended()));
        drop(state);
        if sync_thread_may_sleep {
            self.has_work.notify_one();
        }
        Poll::Pending
    }

    /// The sync thread's loop: runs [`Self::sync_pending`] as needed, until [`Self::shut_down`].
    pub fn serve_syncs(&self) {
        loop {
            let mut state = lock(&self.state);
            while !state.owes_sync() && state.preallocation.is_none() {
                if state.is_shut_down {
                    return;
                }
                state = primitives::wait(&self.has_work, state);
            }
            drop(state);
            self.sync_pending();
        }
    }

    /// Syncs for the tickets polled so far, and does any preallocation that was requested.
    pub fn sync_pending(&self) {
        let polled = lock(&self.state).polled;
        // If the sync fails, each task gets the error from its next poll.
        let _ = self.wait(Ticket(polled));
        let preallocation = lock(&self.state).preallocation.take();
        preallocation.into_iter().for_each(Preallocation::run);
    }

    pub(crate) fn request_preallocation(&self, preallocation: Preallocation) {
        lock(&self.state).preallocation = Some(preallocation);
        self.has_work.notify_one();
    }

    /// Lets [`Self::serve_syncs`] return once it has no work left. Tickets first polled after that
    /// need a call to [`Self::sync`].
    pub fn shut_down(&self) {
        lock(&self.state).is_shut_down = true;
        self.has_work.notify_all();
    }

    /// Makes every commit so far durable and visible. Does no I/O if they already are.
    pub fn sync(&self) -> Result<()> {
        let (tail, unsynced) = self.inspect(|progress| {
            let tail = progress.appended();
            (tail, (progress.durable() < tail).then(|| progress.all_writes()))
        });
        unsynced.map_or(Ok(()), |goal| self.wait_for(goal))?;
        self.wait(Ticket(tail))
    }

    /// Syncs, and then records that sync in the segment's mark and syncs again, so that damage to
    /// the last record is not taken for a torn tail. Does no I/O if the mark is up to date.
    pub fn sync_and_mark(&self) -> Result<()> {
        self.wait_for(self.inspect(Progress::all_writes))?;
        let Some((file, extent)) = self.inspect(Progress::next_mark) else { return Ok(()) };
        file.write_mark(extent)?;
        self.wait_for(self.update(|progress| progress.note_rewrite(&file)))?;
        self.update(|progress| progress.finish_mark(&file, extent));
        Ok(())
    }

    /// Forgets the segments up to a rotation, after a flush. `through` is what that
    /// `Writer::rotate` returned. The caller promises that the commits up to it are durable
    /// elsewhere, and that those segments will never be replayed.
    ///
    /// The commits become visible. A failure is cleared if it touches no later commit or segment.
    pub fn retire(&self, through: u64) {
        let mut state = lock(&self.state);
        let _closed_after_unlocking = state.progress.retire(through);
        self.publish_and_wake(state);
    }

    /// The synced offset for the next record. It refers to the active segment for as long as the
    /// append lock is held, since only a rotation changes that.
    pub(crate) fn synced_offset(&self) -> u32 {
        self.synced_offset.load(Acquire)
    }

    /// Changes the progress and publishes it. It wakes nobody, so the change must end no wait.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let progress = &mut lock(&self.state).progress;
        let result = change(progress);
        self.publish(progress);
        result
    }

    /// Leads or follows syncs until `goal` is reached or one fails.
    pub(crate) fn wait_for(&self, goal: Goal) -> Result<()> {
        let is_visible = || matches!(goal, Goal::Visible(sequence) if sequence <= self.visible());
        let mut yields_left = FOLLOWER_YIELDS;
        while !is_visible() {
            if yields_left > 0 && self.has_leader.load(Relaxed) {
                yields_left = if self.yielding.try_yield() { yields_left - 1 } else { 0 };
                continue;
            }
            let mut state = lock(&self.state);
            if let Some(outcome) = state.progress.outcome(goal) {
                return outcome;
            } else if !self.has_leader.load(Relaxed) {
                self.lead(state)?;
            } else if yields_left == 0 {
                state.waiters.add_current_thread(goal);
                drop(state);
                thread::park();
            }
        }
        Ok(())
    }

    /// Becomes the leader, syncs one segment, and steps down.
    fn lead<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Result<()> {
        if state.progress.next_sync().is_none() {
            return Err(Error::invalid("the ticket is from another log"));
        }
        self.has_leader.store(true, Relaxed);
        let latecomers =
            state.last_group_size.saturating_sub(state.progress.pending_commits().max(1));
        if latecomers > 0 {
            let full_group = state.progress.appended() + latecomers as u64;
            drop(state);
            self.gather(full_group);
            state = lock(&self.state);
        }
        if let Some((file, position)) = state.progress.next_sync() {
            drop(state);
            let outcome = file.sync(position.extent).map(|()| position);
            state = lock(&self.state);
            state.last_group_size = state.progress.pending_commits();
            state.progress.finish_sync(&file, outcome);
        }
        self.has_leader.store(false, Relaxed);
        self.publish_and_wake(state);
        Ok(())
    }

    /// Yields while commits keep arriving, up to `full_group`. Without this, writers split into
    /// two groups that take turns, and each sync serves only half of them.
    fn gather(&self, full_group: u64) {
        let mut idle_yields = 0;
        let mut tail = self.last_ticket();
        while tail.0 < full_group && idle_yields < GATHER_YIELDS && self.yielding.try_yield() {
            let before = std::mem::replace(&mut tail, self.last_ticket());
            idle_yields = if tail == before { idle_yields + 1 } else { 0 };
        }
    }

    /// Publishes a change, unlocks `state`, and wakes the waiters that are done and the next
    /// leader.
    fn publish_and_wake(&self, mut state: MutexGuard<'_, State>) {
        self.publish(&state.progress);
        let wake_through =
            if state.progress.has_failed() { u64::MAX } else { state.progress.visible() };
        let ready = state.waiters.take_ready(wake_through);
        drop(state);
        ready.wake();
    }

    /// Copies the progress into the atomics. The caller holds `state`.
    fn publish(&self, progress: &Progress) {
        self.synced_offset.store(progress.synced_offset(), Release);
        self.segment_bytes.store(progress.active_record_bytes(), Relaxed);
        self.writable.store(progress.is_writable(), Release);
        self.appended.store(progress.appended(), Release);
        self.visible.store(progress.visible(), Release);
    }

    fn inspect<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        look(&lock(&self.state).progress)
    }
}
