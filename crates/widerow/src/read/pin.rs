//! Fixing a moment to read at.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::pipeline::Pin;
use crate::engine::{ClockReading, Engine, State};

/// A reference to the engine, or a handle that keeps it open.
pub(crate) trait EngineRef {
    fn engine(&self) -> &Engine;
}

impl EngineRef for &Engine {
    fn engine(&self) -> &Engine {
        self
    }
}

/// A sequence number and a time that belong with one state. Memtables do not fold across it.
pub(crate) struct ReadPoint<E: EngineRef> {
    pub owner: E,
    /// Zero unless the clock was read.
    pub time: ClockReading,
    pin: Pin,
    is_pinned: AtomicBool,
}

impl<E: EngineRef> ReadPoint<E> {
    /// Pins the present. `None` if `state` is no longer current, so that the caller must load the
    /// new one and try again. `since` is the uptime, for a reader whose age counts in the stats.
    #[inline]
    pub fn pin(
        owner: E,
        state: &Arc<State>,
        reads_clock: bool,
        since: Option<Duration>,
    ) -> Option<Self> {
        let Engine { env, pipeline, .. } = owner.engine();
        let pin = pipeline.snapshots.pin(&pipeline.log, since);
        let time = if reads_clock { env.clock.read() } else { ClockReading::default() };
        let point = Self { owner, time, pin, is_pinned: true.into() };
        point.owner.engine().states.is_current(state).then_some(point)
    }

    #[inline]
    pub fn sequence(&self) -> u64 {
        self.pin.sequence
    }

    /// Lets memtables fold across this point. Nothing may be read at it afterwards.
    #[inline]
    pub fn unpin(&self) {
        if self.is_pinned.swap(false, Relaxed) {
            self.owner.engine().pipeline.snapshots.unpin(self.pin);
        }
    }
}

impl<E: EngineRef> Drop for ReadPoint<E> {
    fn drop(&mut self) {
        self.unpin();
    }
}
