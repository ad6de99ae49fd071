//! Group commit.
//!
//! The rules:
//!
//! - `active` is the append lock, which orders the commits and their writes. `state` guards the
//!   rest, is taken second, and is never held through I/O or a wake-up. Waiting never needs
//!   `active`, so records go on being written during a sync.
//! - One thread at a time leads: it syncs the oldest dirty segment for everybody. Two syncs of one
//!   file must not overlap, since the kernel may report a lost page to only one of them.
//! - A thread sleeps only while another leads. When a sync ends or a segment is retired, those who
//!   are done are woken, and one who is not, to lead next. Tasks never lead: they raise `wanted`.
//! - The atomics are copies of `state`, stored under its lock. Storing `visible` releases, and
//!   loading it acquires, all that the `apply` closures of those commits did.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::{Context, Poll};

use widerow_base::{Error, Result};

use crate::ledger::{Goal, Ledger};
use crate::primitives::{
    self, AtomicBool, AtomicU32, AtomicU64, Condvar, Mutex, MutexGuard, lock, thread,
};
use crate::segment::Growth;
use crate::waiters::Waiters;
use crate::yielder::Yielder;
use crate::{Segment, Writer};

/// How often a follower yields before it sleeps.
const FOLLOWER_YIELDS: u32 = if cfg!(test) { 1 } else { 100 };
/// How many yields in a row may bring no new commit before a leader stops gathering.
const GATHER_YIELDS: u32 = if cfg!(test) { 1 } else { 8 };

/// A commit's place in the log.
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
    active: Mutex<Option<Segment>>,
    state: Mutex<State>,
    sync_wanted: Condvar,
    yielder: Yielder,
    visible: AtomicU64,
    appended: AtomicU64,
    writable: AtomicBool,
    has_leader: AtomicBool,
    segment_bytes: AtomicU32,
    synced_offset: AtomicU32,
}

struct State {
    ledger: Ledger,
    waiters: Waiters,
    /// The synced commits in flight when the last sync ended. About as many may come again.
    crowd: usize,
    /// The highest sequence number that was polled.
    wanted: u64,
    growth: Option<Growth>,
    is_shut_down: bool,
}

impl State {
    fn owes_sync(&self) -> bool {
        self.wanted > self.ledger.visible() && !self.ledger.has_failed()
    }
}

impl Log {
    /// A log with no segment yet, in which all up to `last_sequence` is visible.
    pub fn new(last_sequence: u64) -> Self {
        Self {
            active: Mutex::new(None),
            state: Mutex::new(State {
                ledger: Ledger::new(last_sequence),
                waiters: Waiters::default(),
                crowd: 0,
                wanted: 0,
                growth: None,
                is_shut_down: false,
            }),
            sync_wanted: Condvar::new(),
            yielder: Yielder::new(),
            visible: AtomicU64::new(last_sequence),
            appended: AtomicU64::new(last_sequence),
            writable: AtomicBool::new(false),
            has_leader: AtomicBool::new(false),
            segment_bytes: AtomicU32::new(0),
            synced_offset: AtomicU32::new(0),
        }
    }

    /// Takes the append lock. Every other method may be called while it is held.
    #[inline]
    pub fn writer(&self) -> Writer<'_> {
        Writer { log: self, active: lock(&self.active) }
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

    /// A ticket that is done when every append that has returned is visible.
    #[inline]
    pub fn tail(&self) -> Ticket {
        Ticket(self.appended.load(Acquire))
    }

    /// Blocks until the commit is visible, leading a sync if nobody does.
    #[inline]
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        if ticket.0 <= self.visible() { Ok(()) } else { self.reach(Goal::Visible(ticket.0)) }
    }

    /// Like [`Self::wait`], but leaves the sync to [`Self::serve_syncs`] or [`Self::sync_pending`].
    /// One poll is enough for the commit to become visible.
    pub fn poll(&self, ticket: Ticket, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if ticket.0 <= self.visible() {
            return Poll::Ready(Ok(()));
        }
        let mut state = lock(&self.state);
        if let Some(outcome) = state.ledger.outcome(Goal::Visible(ticket.0)) {
            return Poll::Ready(outcome);
        }
        state.waiters.add_task(ticket.0, cx.waker());
        let server_may_sleep = !state.owes_sync();
        state.wanted = state.wanted.max(ticket.0.min(state.ledger.appended()));
        drop(state);
        if server_may_sleep {
            self.sync_wanted.notify_one();
        }
        Poll::Pending
    }

    /// Syncs for polled tickets, and lays zeros ahead of the records, until [`Self::shut_down`]: the
    /// body of a sync thread.
    pub fn serve_syncs(&self) {
        loop {
            let mut state = lock(&self.state);
            while !state.owes_sync() && state.growth.is_none() {
                if state.is_shut_down {
                    return;
                }
                state = primitives::wait(&self.sync_wanted, state);
            }
            drop(state);
            self.sync_pending();
        }
    }

    /// Syncs for the tickets polled so far, and lays the zeros asked for.
    pub fn sync_pending(&self) {
        let wanted = lock(&self.state).wanted;
        // Each poller gets a failure from its next poll.
        let _ = self.wait(Ticket(wanted));
        let growth = lock(&self.state).growth.take();
        growth.into_iter().for_each(Growth::carry_out);
    }

    #[cold]
    pub(crate) fn ask_for(&self, growth: Growth) {
        lock(&self.state).growth = Some(growth);
        self.sync_wanted.notify_one();
    }

    /// Lets [`Self::serve_syncs`] return once it owes nothing. Tickets first polled after that
    /// need a call to [`Self::sync`].
    pub fn shut_down(&self) {
        lock(&self.state).is_shut_down = true;
        self.sync_wanted.notify_all();
    }

    /// Makes all that is appended so far durable and visible. Does no I/O if it already is.
    pub fn sync(&self) -> Result<()> {
        let (tail, unsynced) = self.inspect(|ledger| {
            let tail = ledger.appended();
            (tail, (ledger.durable() < tail).then(|| ledger.all_writes()))
        });
        unsynced.map_or(Ok(()), |goal| self.reach(goal))?;
        self.wait(Ticket(tail))
    }

    /// Syncs, and durably records having done so, so that damage to the last record is not taken
    /// for a torn tail. Does no I/O if the log is sealed already.
    pub fn seal(&self) -> Result<()> {
        self.reach(self.inspect(Ledger::all_writes))?;
        let Some((file, extent)) = self.inspect(Ledger::next_seal) else { return Ok(()) };
        file.write_mark(extent)?;
        self.reach(self.update(|ledger| ledger.note_rewrite(&file)))?;
        self.update(|ledger| ledger.finish_seal(&file, extent));
        Ok(())
    }

    /// Declares that all up to `through`, a result of [`Writer::rotate`], is durable elsewhere, and
    /// that the segments ended up to then will never be replayed. Those commits become visible. A
    /// failure is cleared if it touches no later commit or segment.
    pub fn retire(&self, through: u64) {
        let mut state = lock(&self.state);
        let _closed_after_unlocking = state.ledger.retire(through);
        self.announce(state);
    }

    /// What the next record may claim as synced. It refers to the active segment for as long as
    /// the append lock is held, since only a rotation changes that.
    pub(crate) fn synced_offset(&self) -> u32 {
        self.synced_offset.load(Acquire)
    }

    /// Makes a change that ends nobody's wait.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let ledger = &mut lock(&self.state).ledger;
        let result = change(ledger);
        self.publish(ledger);
        result
    }

    /// Leads or follows syncs until `goal` is reached or one fails.
    pub(crate) fn reach(&self, goal: Goal) -> Result<()> {
        let is_visible = || matches!(goal, Goal::Visible(sequence) if sequence <= self.visible());
        let mut yields_left = FOLLOWER_YIELDS;
        while !is_visible() {
            if yields_left > 0 && self.has_leader.load(Relaxed) {
                yields_left = if self.yielder.try_yield() { yields_left - 1 } else { 0 };
                continue;
            }
            let mut state = lock(&self.state);
            if let Some(outcome) = state.ledger.outcome(goal) {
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

    /// Syncs one segment.
    fn lead<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Result<()> {
        if state.ledger.next_sync().is_none() {
            return Err(Error::invalid("the ticket is from another log"));
        }
        self.has_leader.store(true, Relaxed);
        let latecomers = state.crowd.saturating_sub(state.ledger.pending_commits().max(1));
        if latecomers > 0 {
            let full_group = state.ledger.appended() + latecomers as u64;
            drop(state);
            self.gather(full_group);
            state = lock(&self.state);
        }
        if let Some((file, progress)) = state.ledger.next_sync() {
            drop(state);
            let outcome = file.sync(progress.extent).map(|()| progress);
            state = lock(&self.state);
            state.crowd = state.ledger.pending_commits();
            state.ledger.finish_sync(&file, outcome);
            self.step_down(state);
        } else {
            self.step_down(state);
        }
        Ok(())
    }

    /// Yields while commits keep arriving, up to `full_group`. Without this, writers split into
    /// two groups that take turns, and each sync serves only half of them.
    fn gather(&self, full_group: u64) {
        let mut idle_yields = 0;
        let mut tail = self.tail();
        while tail.0 < full_group && idle_yields < GATHER_YIELDS && self.yielder.try_yield() {
            let before = std::mem::replace(&mut tail, self.tail());
            idle_yields = if tail == before { idle_yields + 1 } else { 0 };
        }
    }

    fn step_down(&self, state: MutexGuard<'_, State>) {
        self.has_leader.store(false, Relaxed);
        self.announce(state);
    }

    /// Publishes a change, unlocks, and wakes those whom it concerns.
    fn announce(&self, mut state: MutexGuard<'_, State>) {
        self.publish(&state.ledger);
        let settled = if state.ledger.has_failed() { u64::MAX } else { state.ledger.visible() };
        let ready = state.waiters.take_ready(settled);
        drop(state);
        ready.wake();
    }

    fn publish(&self, ledger: &Ledger) {
        self.synced_offset.store(ledger.synced_offset(), Release);
        self.segment_bytes.store(ledger.active_record_bytes(), Relaxed);
        self.writable.store(ledger.is_writable(), Release);
        self.appended.store(ledger.appended(), Release);
        self.visible.store(ledger.visible(), Release);
    }

    fn inspect<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&lock(&self.state).ledger)
    }
}
