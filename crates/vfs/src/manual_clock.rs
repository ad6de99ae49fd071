//! A clock that a test moves.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use widerow_base::Timestamp;

use crate::{OsVfs, Vfs};

/// A clock that moves only when it is told to, for tests. Clones share it.
#[derive(Clone, Debug)]
pub struct ManualClock {
    state: Arc<Mutex<State>>,
    pub(crate) boot_id: u64,
}

#[derive(Debug)]
struct State {
    now: Timestamp,
    /// Added to the real uptime, which runs on so that timers still fire.
    skipped: Duration,
}

impl ManualClock {
    /// A clock that shows `start`, which may be a `SystemTime`.
    pub fn new(start: impl Into<Timestamp>) -> Self {
        let state = State { now: start.into(), skipped: Duration::ZERO };
        Self { state: Arc::new(Mutex::new(state)), boot_id: OsVfs::default().random() }
    }

    /// The time that it shows.
    pub fn now(&self) -> Timestamp {
        self.state.lock().now
    }

    /// Lets time pass.
    pub fn advance(&self, duration: Duration) {
        let mut state = self.state.lock();
        state.now = state.now.saturating_add(duration);
        state.skipped = state.skipped.saturating_add(duration);
    }

    /// Sets the clock forward or back with no time passing, as an operator or a fault would. A
    /// database distrusts a long step forward and ignores a step back, so to age cells use
    /// [`Self::advance`].
    pub fn step_to(&self, time: impl Into<Timestamp>) {
        self.state.lock().now = time.into();
    }

    pub(crate) fn skipped(&self) -> Duration {
        self.state.lock().skipped
    }
}
