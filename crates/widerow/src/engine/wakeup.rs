//! How the background threads are woken, and how they report failures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

const TIMER_PERIOD: Duration = Duration::from_secs(1);
/// How long a stalled async commit waits before it is polled again.
const TASK_RETRY_DELAY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct Workers {
    pub flush: Worker,
    pub compaction: Worker,
    pub timer: Worker,
    alarm: Worker,
    /// Stalled async commits, which the alarm thread wakes.
    stalled_tasks: Mutex<Vec<Waker>>,
}

/// One background thread's wake-up channel and health.
pub(crate) struct Worker {
    wakeups: (Sender<()>, Receiver<()>),
    /// How many steps have failed, and the error if the latest one did.
    health: Mutex<(u64, Option<Error>)>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { wakeups: bounded(1), health: Mutex::default() }
    }
}

impl Worker {
    pub fn wake(&self) {
        // A full channel means that a wake-up is pending already.
        let _ = self.wakeups.0.try_send(());
    }

    pub fn failures(&self) -> u64 {
        self.health.lock().0
    }

    pub fn last_error(&self) -> Option<Error> {
        self.health.lock().1.clone()
    }

    /// The body of the thread. It repeats `step` until that fails with `Closed`, and sleeps until
    /// woken after a step that fails or finds no work.
    pub(super) fn run(&self, dir: &Path, step: impl Fn() -> Result<bool>) {
        loop {
            // A bug must reach the waiting writers as an error, not leave them waiting.
            let panicked = |_| Err(Error::new(ErrorKind::Io, "background work panicked"));
            match catch_unwind(AssertUnwindSafe(&step)).unwrap_or_else(panicked) {
                Ok(true) => continue,
                Ok(false) => self.health.lock().1 = None,
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => {
                    tracing::warn!(?dir, %error, "background work failed and will be tried again");
                    let mut health = self.health.lock();
                    *health = (health.0 + 1, Some(error));
                }
            }
            let _ = self.wakeups.1.recv();
        }
    }
}

impl Workers {
    /// Has an async commit polled again after a short delay.
    pub fn wake_task_soon(&self, waker: &Waker) {
        self.stalled_tasks.lock().push(waker.clone());
        self.alarm.wake();
    }

    pub fn wake_stalled_tasks(&self) {
        let tasks = std::mem::take(&mut *self.stalled_tasks.lock());
        tasks.into_iter().for_each(Waker::wake);
    }

    pub(super) fn wake_all(&self) {
        [&self.flush, &self.compaction, &self.timer, &self.alarm]
            .into_iter()
            .for_each(Worker::wake);
    }

    /// The body of the alarm thread, which wakes the timer each period and the stalled tasks in
    /// between. It is a thread of its own so that neither waits for the disk.
    pub(super) fn run_alarm(&self, is_open: impl Fn() -> bool) {
        let mut next_tick = Instant::now() + TIMER_PERIOD;
        while is_open() {
            if self.alarm.wakeups.1.recv_deadline(next_tick).is_ok() {
                thread::sleep(TASK_RETRY_DELAY);
            }
            self.wake_stalled_tasks();
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TIMER_PERIOD;
                self.timer.wake();
            }
        }
        self.wake_stalled_tasks();
    }
}
