//! The background threads.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use widerow_model::errors;

use super::Engine;
use crate::{Error, ErrorKind, Result};

const TICK: Duration = Duration::from_secs(1);
/// How long a held-back async commit waits before it asks again.
const TASK_PAUSE: Duration = Duration::from_micros(500);

/// A thread's doorbell, and the record of its failures.
pub(crate) struct Worker {
    bell: (Sender<()>, Receiver<()>),
    /// How many attempts have failed, and why if the last one did.
    health: Mutex<(u64, Option<Error>)>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { bell: bounded(1), health: Mutex::default() }
    }
}

impl Worker {
    pub fn wake(&self) {
        // If the bell is full, it has been rung already.
        let _ = self.bell.0.try_send(());
    }

    pub fn failures(&self) -> u64 {
        self.health.lock().0
    }

    pub fn last_error(&self) -> Option<Error> {
        self.health.lock().1.clone()
    }

    /// Steps until the engine closes, sleeping whenever there is nothing to do or a step fails.
    fn run(&self, engine: &Engine, step: impl Fn() -> Result<bool>) {
        while engine.check_open().is_ok() {
            // A bug must reach the waiting writers as an error, not leave them waiting.
            let result = catch_unwind(AssertUnwindSafe(&step));
            match result
                .unwrap_or_else(|_| Err(Error::new(ErrorKind::Io, "background work panicked")))
            {
                Ok(true) => continue,
                Ok(false) => self.health.lock().1 = None,
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => {
                    tracing::warn!(dir = ?engine.dir, %error, "background work failed and will be tried again");
                    let mut health = self.health.lock();
                    *health = (health.0 + 1, Some(error));
                }
            }
            let _ = self.bell.1.recv();
        }
    }
}

impl Engine {
    /// Has an async commit polled again after a short pause.
    pub fn wake_shortly(&self, waker: &Waker) {
        self.paused_tasks.lock().push(waker.clone());
        self.alarm.wake();
        if self.check_open().is_err() {
            self.wake_paused_tasks();
        }
    }

    fn wake_paused_tasks(&self) {
        let tasks = std::mem::take(&mut *self.paused_tasks.lock());
        tasks.into_iter().for_each(Waker::wake);
    }

    /// Rings for the timer, and between rings wakes the paused tasks. It never waits for the disk.
    fn run_alarm(&self) {
        let mut next_tick = Instant::now() + TICK;
        while self.check_open().is_ok() {
            if self.alarm.bell.1.recv_deadline(next_tick).is_ok() {
                thread::sleep(TASK_PAUSE);
            }
            self.wake_paused_tasks();
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.timer_worker.wake();
            }
        }
        self.wake_paused_tasks();
    }
}

/// An engine and its threads. Dropping it closes the database.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    /// `None` once closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
}

impl Running {
    pub fn start(engine: Engine) -> Result<Self> {
        let running = Self { engine: Arc::new(engine), threads: Mutex::new(Some(Vec::new())) };
        if running.engine.options.threads {
            // The flusher tries again if this fails.
            while running.engine.review_clock().unwrap_or(false) {}
            running.spawn("flush", |engine| {
                engine.flush_worker.run(engine, || {
                    let has_reviewed = engine.review_clock();
                    Ok(engine.flush_step()? || has_reviewed?)
                })
            })?;
            running.spawn("compact", |engine| {
                engine.compaction_worker.run(engine, || engine.compaction_step())
            })?;
            running.spawn("timer", |engine| {
                engine.timer_worker.run(engine, || engine.tick().map(|()| false))
            })?;
            running.spawn("alarm", Engine::run_alarm)?;
            running.spawn("sync", |engine| engine.log.serve_syncs())?;
        }
        Ok(running)
    }

    fn spawn(&self, name: &str, body: fn(&Engine)) -> Result<()> {
        let engine = self.engine.clone();
        let thread =
            thread::Builder::new().name(format!("widerow-{name}")).spawn(move || body(&engine));
        let thread =
            thread.map_err(|error| errors::io("start a thread for", &self.engine.dir, error))?;
        if let Some(threads) = &mut *self.threads.lock() {
            threads.push(thread);
        }
        Ok(())
    }

    /// A second caller waits for the first, and then has nothing to do.
    pub fn close(&self) -> Result<()> {
        let (engine, mut running) = (&self.engine, self.threads.lock());
        let Some(threads) = running.take() else { return Ok(()) };
        let rows = engine.row_locks.lock_all();
        engine.closed.store(true, Relaxed);
        drop(rows);
        engine.log.shut_down();
        for worker in
            [&engine.flush_worker, &engine.compaction_worker, &engine.timer_worker, &engine.alarm]
        {
            worker.wake();
        }
        for thread in threads {
            let _ = thread.join();
        }
        engine.shut_down()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Waking a task can drop the last handle on one of our own threads, under its locks.
        let threads = self.threads.get_mut();
        if threads.iter().flatten().any(|ours| ours.thread().id() == thread::current().id()) {
            let rest = ManuallyDrop::new(Self {
                engine: self.engine.clone(),
                threads: Mutex::new(threads.take()),
            });
            let _ = thread::Builder::new().spawn(move || drop(ManuallyDrop::into_inner(rest)));
        } else if let Err(error) = self.close() {
            tracing::warn!(%error, "the database did not close cleanly");
        }
    }
}
