//! Starting and stopping the background threads.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use widerow_model::errors;

use super::{Engine, Worker, reconcile};
use crate::Result;

/// An engine and its threads. Dropping it closes the database.
pub(crate) struct RunningEngine {
    pub engine: Arc<Engine>,
    /// `None` once closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
}

impl RunningEngine {
    pub fn start(engine: Engine) -> Result<Self> {
        let running = Self { engine: Arc::new(engine), threads: Mutex::new(Some(Vec::new())) };
        if !running.engine.env.options.threads {
            return Ok(running);
        }
        // The flush thread tries again if this fails.
        while reconcile::step(&running.engine).unwrap_or(false) {}
        running.spawn("flush", |engine| {
            run_worker(engine, &engine.env.workers.flush, || {
                let has_reconciled = reconcile::step(engine);
                Ok(engine.background.flusher.step()? || has_reconciled?)
            })
        })?;
        running.spawn("compact", |engine| {
            run_worker(engine, &engine.env.workers.compaction, || {
                engine.background.compactor.step()
            })
        })?;
        running.spawn("timer", |engine| {
            let tick = || engine.background.tick().map(|()| false);
            run_worker(engine, &engine.env.workers.timer, tick)
        })?;
        running.spawn("alarm", |Engine { env, .. }| {
            env.workers.run_alarm(|| env.check_open().is_ok())
        })?;
        running.spawn("sync", |engine| engine.pipeline.log.serve_syncs())?;
        Ok(running)
    }

    fn spawn(&self, name: &str, body: fn(&Engine)) -> Result<()> {
        let engine = self.engine.clone();
        let thread = thread::Builder::new()
            .name(format!("widerow-{name}"))
            .spawn(move || body(&engine))
            .map_err(|error| errors::io("start a thread for", &self.engine.env.dir, error))?;
        if let Some(threads) = &mut *self.threads.lock() {
            threads.push(thread);
        }
        Ok(())
    }

    /// Closes the database. A second caller waits for the first, and then has nothing to do.
    pub fn close(&self) -> Result<()> {
        let (engine, mut running) = (&self.engine, self.threads.lock());
        let Some(threads) = running.take() else { return Ok(()) };
        let pause = engine.pipeline.pause_writes();
        engine.env.closed.store(true, Relaxed);
        drop(pause);
        engine.pipeline.log.shut_down();
        engine.env.workers.wake_all();
        for thread in threads {
            let _ = thread.join();
        }
        engine.shut_down()
    }
}

fn run_worker(engine: &Engine, worker: &Worker, step: impl Fn() -> Result<bool>) {
    worker.run(&engine.env.dir, || engine.env.check_open().and_then(|()| step()));
}

impl Drop for RunningEngine {
    fn drop(&mut self) {
        // Waking a task can drop the last handle on a background thread, which holds locks and
        // cannot join itself. A new thread closes the database then.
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
