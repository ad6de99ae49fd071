//! The real commit path under shuttle's schedules. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Waker};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{self, JoinHandle};
use shuttle::{Config, Runner};
use widerow_base::{ErrorKind, Result};
use widerow_vfs::Vfs;
use widerow_vfs::sim::{Fault, SimVfs};

use crate::{Frame, Log, Segment, Ticket, replay};

const SCHEDULES: usize = 1_000;

fn explore(test: fn(Arc<Fixture>)) {
    let run = move || test(Fixture::new());
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), Config::new()).run(run);
    Runner::new(PctScheduler::new_from_seed(2, 3, SCHEDULES), Config::new()).run(run);
}

/// A log that is writing to its first segment. The counters are `std`'s, so shuttle does not switch
/// threads at them.
struct Fixture {
    vfs: SimVfs,
    log: Log,
    applied: AtomicU64,
    /// The first segment that replay should read.
    oldest_live: AtomicU64,
    newest_live: AtomicU64,
    /// How many records were in the segments retired.
    retired: AtomicU64,
}

impl Fixture {
    fn new() -> Arc<Self> {
        let fixture = Self {
            vfs: SimVfs::new(0),
            log: Log::new(0),
            applied: 0.into(),
            oldest_live: 1.into(),
            newest_live: 0.into(),
            retired: 0.into(),
        };
        fixture.rotate();
        Arc::new(fixture)
    }

    fn spawn<T: Send + 'static>(self: &Arc<Self>, body: fn(&Self) -> T) -> JoinHandle<T> {
        let fixture = self.clone();
        thread::spawn(move || body(&fixture))
    }

    fn rotate(&self) -> u64 {
        let number = self.newest_live.load(SeqCst) + 1;
        let segment = Segment::create(&self.vfs, &segment_path(number), true).unwrap();
        self.vfs.sync_dir(Path::new("/")).unwrap();
        self.newest_live.store(number, SeqCst);
        self.log.writer().rotate(Some(segment))
    }

    /// Rotates and retires, as a flush does. The active segment must not be empty.
    fn rotate_and_retire(&self) {
        let through = self.rotate();
        thread::yield_now();
        self.retired.store(through, SeqCst);
        self.oldest_live.fetch_add(1, SeqCst);
        self.log.retire(through);
    }

    fn append(&self, synced: bool) -> Option<Ticket> {
        let apply = |sequence, _: &[u8]| {
            assert!(self.log.visible() < sequence);
            assert_eq!(self.applied.fetch_add(1, SeqCst) + 1, sequence);
        };
        self.log.writer().append(&mut Frame::default(), synced, apply).unwrap()
    }

    fn commit(&self, synced: bool) -> Result<()> {
        let Some(ticket) = self.append(synced) else { return Ok(()) };
        self.check(ticket, synced, self.log.wait(ticket))
    }

    fn commit_async(&self) -> Result<()> {
        let Some(ticket) = self.append(true) else { return Ok(()) };
        self.check(ticket, true, shuttle::future::block_on(poll_fn(|cx| self.log.poll(ticket, cx))))
    }

    fn check(&self, ticket: Ticket, synced: bool, outcome: Result<()>) -> Result<()> {
        match &outcome {
            Ok(()) => {
                assert!(!synced || self.durable() >= ticket.sequence());
                assert!(self.log.visible() >= ticket.sequence());
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutcomeUnknown),
        }
        outcome
    }

    /// The fewest commits that a few power cuts leave, counting the retired ones.
    fn durable(&self) -> u64 {
        let live = self.oldest_live.load(SeqCst)..=self.newest_live.load(SeqCst);
        let (paths, fork) = (Vec::from_iter(live.map(segment_path)), self.vfs.fork());
        fork.reseed(self.vfs.random());
        let survivors = |_| {
            let mut count = self.retired.load(SeqCst);
            replay(&fork.power_cut(), &paths, |_| {
                count += 1;
                Some(())
            })
            .unwrap();
            count
        };
        (0..3).map(survivors).min().unwrap()
    }
}

fn segment_path(number: u64) -> PathBuf {
    format!("/{number}.log").into()
}

fn join<T>(threads: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn a_reader_sees_commits_in_order_and_never_before_they_are_durable() {
    explore(|fixture| {
        let writers = [(); 3].map(|()| fixture.spawn(|f| f.commit(true).and(f.commit(true))));
        let mut seen = 0;
        for _ in 0..4 {
            let visible = fixture.log.visible();
            assert!(seen <= visible && visible <= fixture.durable());
            seen = visible;
            thread::yield_now();
        }
        assert!(join(writers).iter().all(Result::is_ok));
        assert_eq!(fixture.log.visible(), 6);
    });
}

#[test]
fn commits_syncs_and_marks_all_finish() {
    explore(|fixture| {
        let threads = [
            fixture.spawn(|f| f.commit(true).and(f.commit(false))),
            fixture.spawn(|f| f.commit(false).and(f.commit(true))),
            fixture.spawn(|f| f.log.sync_and_mark().and(f.log.wait(f.log.last_ticket()))),
            fixture.spawn(|f| {
                let ticket = f.append(false).unwrap();
                f.check(ticket, true, f.log.sync())
            }),
        ];
        assert!(join(threads).iter().all(Result::is_ok));
        assert_eq!(fixture.log.visible(), 5);
    });
}

#[test]
fn a_failed_sync_wakes_everybody() {
    explore(|fixture| {
        fixture.vfs.inject(Fault::lost_pages().nth(1));
        let sync_thread = fixture.spawn(|f| f.log.serve_syncs());
        let writers = [
            fixture.spawn(|f| f.commit(true)),
            fixture.spawn(|f| f.commit(true)),
            fixture.spawn(Fixture::commit_async),
        ];
        let failed = join(writers).iter().filter(|outcome| outcome.is_err()).count();
        assert_eq!(failed as u64, fixture.applied.load(SeqCst));
        assert!(fixture.log.visible() == 0 && !fixture.log.is_writable());
        fixture.log.shut_down();
        join([sync_thread]);
    });
}

#[test]
fn rotation_and_retirement_race_with_commits_and_marks() {
    explore(|fixture| {
        fixture.append(false);
        let threads = [
            fixture.spawn(|f| f.commit(true).and(f.commit(true))),
            fixture.spawn(|f| f.commit(false).and(f.commit(true))),
            fixture.spawn(|f| f.log.sync_and_mark()),
        ];
        fixture.rotate_and_retire();
        assert!(join(threads).iter().all(Result::is_ok));
        assert_eq!((fixture.log.visible(), fixture.durable()), (5, 5));
    });
}

#[test]
fn retirement_races_with_a_failed_sync() {
    explore(|fixture| {
        fixture.append(false);
        fixture.vfs.inject(Fault::lost_pages().path_containing("1.log"));
        let writers = [(); 3].map(|()| fixture.spawn(|f| f.commit(true)));
        fixture.rotate_and_retire();
        join(writers);
        if !fixture.log.is_writable() {
            fixture.rotate_and_retire();
        }
        assert!(fixture.log.is_writable());
        assert_eq!(fixture.log.visible(), fixture.applied.load(SeqCst));
        fixture.commit(true).unwrap();
    });
}

#[test]
fn the_sync_thread_finishes_polled_and_abandoned_commits() {
    explore(|fixture| {
        let sync_thread = fixture.spawn(|f| f.log.serve_syncs());
        let writers = [
            fixture.spawn(|f| f.commit_async().and(f.commit_async())),
            fixture.spawn(Fixture::commit_async),
            fixture.spawn(|f| f.commit(true)),
        ];
        assert!(join(writers).iter().all(Result::is_ok));
        let abandoned = fixture.append(true).unwrap();
        let _ = fixture.log.poll(abandoned, &mut Context::from_waker(Waker::noop()));
        fixture.log.shut_down();
        join([sync_thread]);
        assert_eq!((fixture.log.visible(), fixture.durable()), (5, 5));
    });
}

#[test]
fn preallocation_races_with_records_and_harms_none() {
    explore(|fixture| {
        let sync_thread = fixture.spawn(|f| f.log.serve_syncs());
        let mut frame = Frame::default();
        frame.buffer().extend([1; 3000]);
        for _ in 0..6 {
            fixture.log.writer().append(&mut frame, false, |_, _| {}).unwrap();
        }
        fixture.log.shut_down();
        join([sync_thread]);
        fixture.log.sync().unwrap();
        assert_eq!(fixture.durable(), 6);
    });
}
