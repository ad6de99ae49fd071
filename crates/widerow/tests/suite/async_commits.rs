//! Commits that are awaited, on an executor made of the standard library.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use widerow::vfs::sim::Fault;
use widerow::*;

use crate::faults::{threaded, write_until_stalled};
use crate::support::*;

/// A future that is polled again only once it has been woken, so a lost wake-up fails the test.
struct Task<T> {
    future: Pin<Box<dyn Future<Output = T> + Send>>,
    woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<T> Task<T> {
    fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Flag(true.into())) }
    }

    /// Polls the future once, and requires it to have to wait.
    #[track_caller]
    fn waiting(future: impl Future<Output = T> + Send + 'static) -> Self {
        let mut task = Self::new(future);
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<T> {
        eventually(|| self.woken.0.swap(false, SeqCst));
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.woken.clone())))
    }

    fn finish(mut self) -> T {
        loop {
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }
}

/// Starts increments that all wait for one held sync.
fn behind_a_held_sync(count: usize) -> Result<(Rig, Vec<Task<Result<Outcome>>>)> {
    let rig = Rig::new(Options::default(), plain())?;
    put(&rig.table, -1, 0)?;
    rig.vfs.block_syncs(".log");
    let add = |_| Task::waiting(rig.table.apply_async(Mutation::row("k").increment("f", "q", 1)));
    let tasks = Vec::from_iter((0..count).map(add));
    rig.vfs.wait_for_blocked_sync();
    Ok((rig, tasks))
}

#[test]
fn one_thread_can_have_many_commits_waiting_for_a_sync() -> Result<()> {
    let _watchdog = watchdog();
    let (mut rig, tasks) = behind_a_held_sync(500)?;
    assert_eq!(versions(&rig.table)?, [0]);
    rig.vfs.unblock_syncs();
    for (task, sum) in tasks.into_iter().zip(1..) {
        assert_eq!(task.finish()?.counter("f", "q"), Some(sum));
    }
    rig.cut_power()?;
    assert_eq!(versions(&rig.table)?[0], 500);
    Ok(())
}

#[test]
fn a_failed_sync_tells_every_waiting_commit_that_its_outcome_is_unknown() -> Result<()> {
    let _watchdog = watchdog();
    let (rig, tasks) = behind_a_held_sync(10)?;
    rig.vfs.inject(Fault::lost_pages().path_containing(".log").nth(1));
    rig.vfs.unblock_syncs();
    for task in tasks {
        assert_eq!(kind(task.finish()), ErrorKind::OutcomeUnknown);
    }
    Task::new(rig.table.apply_async(numbered(0))).finish().map(drop)
}

#[test]
fn a_dropped_future_holds_up_nothing() -> Result<()> {
    let _watchdog = watchdog();
    let (rig, tasks) = behind_a_held_sync(3)?;
    drop((tasks, rig.table.apply_async(Mutation::row("k").delete_row())));
    rig.vfs.unblock_syncs();
    assert_eq!(rig.table.increment("k", "f", "q", 1)?, 4);
    Ok(())
}

#[test]
fn a_batch_is_atomic_across_tables() -> Result<()> {
    let _watchdog = watchdog();
    let rig = threaded()?;
    let other = rig.db.create_table("other", plain())?;
    let commit = |first, second| {
        let batch = Batch::new().with(&rig.table, first).with(&other, second);
        Task::new(rig.db.commit_async(batch)).finish()
    };
    assert_eq!(kind(commit(numbered(0), numbered(1).set("unknown", "q", 1))), ErrorKind::NotFound);
    assert_eq!(commit(numbered(2), numbered(3))?.len(), 2);
    assert_eq!((numbers(&rig.table)?, numbers(&other)?), (vec![2], vec![3]));
    Ok(())
}

#[test]
fn back_pressure_holds_the_task_and_not_its_thread() -> Result<()> {
    let _watchdog = watchdog();
    let rig = threaded()?;
    let written = write_until_stalled(&rig);
    let patient = Task::waiting(rig.table.apply_async(numbered(written)));
    let impatient = rig.table.with_timeout(secs(1) / 50).apply_async(numbered(written + 1));
    assert_eq!(kind(Task::new(impatient).finish()), ErrorKind::Busy);
    rig.vfs.unblock_syncs();
    patient.finish()?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..=written));
    Ok(())
}

#[test]
fn closing_completes_the_commits_that_wait_for_a_sync() -> Result<()> {
    let _watchdog = watchdog();
    let (mut rig, tasks) = behind_a_held_sync(10)?;
    in_parallel(2, |thread| {
        if thread == 0 {
            return rig.db.close();
        }
        eventually(|| rig.db.step(Worker::Compactor).is_err());
        rig.vfs.unblock_syncs();
        Ok(())
    })?;
    tasks.into_iter().try_for_each(|task| task.finish().map(drop))?;
    assert_eq!(kind(Task::new(rig.table.apply_async(numbered(0))).finish()), ErrorKind::Closed);
    rig.cut_power()?;
    assert_eq!(versions(&rig.table)?[0], 10);
    Ok(())
}

#[test]
fn closing_turns_away_the_commits_that_are_held_back() -> Result<()> {
    let _watchdog = watchdog();
    let mut rig = threaded()?;
    let written = write_until_stalled(&rig);
    let task = Task::waiting(rig.table.apply_async(numbered(written)));
    let db = rig.db.clone();
    let closer = std::thread::spawn(move || db.close());
    assert_eq!(kind(task.finish()), ErrorKind::Closed);
    rig.vfs.unblock_syncs();
    closer.join().unwrap()?;
    rig.cut_power()?;
    assert_eq!(numbers(&rig.table)?, Vec::from_iter(0..written));
    Ok(())
}

#[test]
fn submitted_commits_keep_their_order_and_need_not_be_awaited() -> Result<()> {
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default(), plain())?;
    let table = rig.table.clone();
    let task = Task::new(async move {
        let add = [Mutation::row("k").increment("f", "q", 1)];
        let (first, second) = (table.submit(&add).await?, table.submit(&add).await?);
        let sums = [second.outcomes().await?, first.outcomes().await?];
        drop(table.submit(&add).await?);
        Ok::<_, Error>(sums.map(|outcomes| outcomes[0].counter("f", "q")))
    });
    assert_eq!(task.finish()?, [Some(2), Some(1)]);
    eventually(|| ints(rig.table.get_row("k").unwrap()) == [3, 2, 1]);
    Ok(())
}

#[test]
fn a_change_of_the_catalog_holds_the_task_and_not_its_thread() -> Result<()> {
    let _watchdog = watchdog();
    for file in [".log", "MANIFEST"] {
        let rig = Rig::new(Options::default(), plain())?;
        fill(&rig.table, [0])?;
        rig.vfs.block_syncs(file);
        let db = rig.db.clone();
        let change = std::thread::spawn(move || db.create_table("other", plain()).map(drop));
        rig.vfs.wait_for_blocked_sync();
        let task = Task::waiting(rig.table.apply_async(numbered(1)));
        rig.vfs.unblock_syncs();
        task.finish()?;
        assert_eq!(numbers(&rig.table)?, [0, 1]);
        change.join().unwrap()?;
    }
    Ok(())
}

/// A task of an executor that has shut down: waking it drops all that it holds.
#[derive(Default)]
struct Abandoned(Mutex<Option<Box<dyn Send>>>);

impl Wake for Abandoned {
    fn wake(self: Arc<Self>) {
        let held = self.0.lock().take();
        drop(held);
    }
}

#[test]
fn waking_a_task_may_drop_the_last_handle() -> Result<()> {
    let _watchdog = watchdog();
    let Rig { vfs, db, table, .. } = threaded()?;
    fill(&table, [0])?;
    // With its sync held, the commit is completed by a flush, which wakes it under its locks.
    vfs.block_syncs(files(&vfs, "log")[0].to_str().unwrap());
    let fills_the_memtable = numbered(1).set("f", "pad", noise(0, tiny().memtable_bytes));
    let mut commit = Box::pin(table.apply_async(fills_the_memtable));
    drop((db, table));
    let task = Arc::new(Abandoned::default());
    let mut held = task.0.lock();
    if commit.as_mut().poll(&mut Context::from_waker(&task.clone().into())).is_pending() {
        *held = Some(Box::new(commit));
        drop(held);
        eventually(|| task.0.lock().is_none());
        vfs.unblock_syncs();
    } else {
        vfs.unblock_syncs();
        drop(commit);
    }
    eventually(|| open(&vfs, stepped()).is_ok());
    assert_eq!(numbers(&Rig::open(vfs, stepped())?.table)?, [0, 1]);
    Ok(())
}

#[test]
fn no_call_of_async_code_waits_for_a_change_of_the_catalog() -> Result<()> {
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default(), plain())?;
    fill(&rig.table, [0])?;
    rig.vfs.block_syncs("MANIFEST");
    std::thread::scope(|scope| {
        let creating = scope.spawn(|| rig.db.create_table("other", plain()).map(drop));
        rig.vfs.wait_for_blocked_sync();

        let batch = Batch::new().with(&rig.table, numbered(1)).with(&rig.table, numbered(2));
        let batch = Task::waiting(rig.db.commit_async(batch));
        let given = [rig.db.unique_timestamp(), rig.db.unique_timestamp()];
        let mut transaction = rig.table.transaction()?;
        transaction.apply(numbered(3))?;
        let transaction = Task::waiting(transaction.commit_async());

        rig.vfs.unblock_syncs();
        creating.join().unwrap().and(batch.finish()).and(transaction.finish())?;
        assert!(given[0] < given[1] && given[1] < rig.db.unique_timestamp());
        assert_eq!(numbers(&rig.table)?, [0, 1, 2, 3]);
        Ok(())
    })
}

#[test]
fn nor_for_the_sync_that_follows_a_failed_write() -> Result<()> {
    let _watchdog = watchdog();
    let rig = Rig::new(Options::default().durability(Durability::Buffered), plain())?;
    fill(&rig.table, [0])?;
    rig.vfs.block_syncs(".log");
    rig.vfs.inject(Fault::io().on(widerow::vfs::sim::Call::Write).path_containing(".log").nth(1));
    assert_eq!(kind(rig.table.apply(numbered(1))), ErrorKind::Io);
    let task = Task::waiting(rig.table.apply_async(numbered(2)));
    rig.vfs.unblock_syncs();
    task.finish()?;
    assert_eq!(numbers(&rig.table)?, [0, 2]);
    Ok(())
}

#[test]
fn an_async_transaction_can_be_spawned_and_is_retried() -> Result<()> {
    let rig = Rig::new(Options::default(), plain())?;
    let (db, table, mut attempts) = (rig.db.clone(), rig.table.clone(), 0);
    let task = Task::new(async move {
        let body = |tx: &mut Transaction<Database>| {
            attempts += 1;
            let seen = ints(tx.get_row(&table, "k")?).len() as i64;
            if attempts == 1 {
                put(&table, -1, 0)?;
            }
            tx.apply(&table, Mutation::row("k").set("f", "q", seen)).map(|_| attempts)
        };
        db.transact_async(body).await
    });
    assert_eq!((task.finish()?, versions(&rig.table)?), (2, vec![1, 0]));
    Ok(())
}
