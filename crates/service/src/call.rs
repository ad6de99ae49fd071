//! Each call's entry in the metrics and the log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::{debug, error, field};

/// The upper bounds of the latency histogram.
pub(crate) const BUCKET_SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

/// The ended calls of one method.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub by_code: BTreeMap<&'static str, u64>,
    /// Not cumulative. The last bucket has no upper bound.
    pub buckets: [u64; BUCKET_SECONDS.len() + 1],
    pub seconds: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Tallies {
    pub running: AtomicUsize,
    /// By protocol and method.
    pub ended: Mutex<HashMap<(&'static str, &'static str), Tally>>,
}

/// A running call. If it is just dropped, it counts as `CANCELLED`.
#[derive(Debug)]
#[must_use]
pub struct Call {
    tallies: Arc<Tallies>,
    protocol: &'static str,
    method: &'static str,
    start: Instant,
    code: &'static str,
}

impl Call {
    pub(crate) fn begin(
        tallies: &Arc<Tallies>,
        protocol: &'static str,
        method: &'static str,
    ) -> Self {
        tallies.running.fetch_add(1, Relaxed);
        let (tallies, start) = (tallies.clone(), Instant::now());
        Self { tallies, protocol, method, start, code: "CANCELLED" }
    }

    /// When it began.
    pub fn start(&self) -> Instant {
        self.start
    }

    /// Ends the call with the code `OK`.
    pub fn succeed(self) {
        self.end("OK", None);
    }

    /// Ends a call that the client got wrong, or should try again.
    pub fn refuse(self, code: &'static str, cause: &dyn Display) {
        self.end(code, Some(cause));
    }

    /// Ends a call that the server could not carry out. This is logged as an error.
    pub fn fail(mut self, code: &'static str, cause: &dyn Display) {
        self.code = code;
        error!(protocol = self.protocol, method = self.method, code, %cause, "call failed");
    }

    fn end(mut self, code: &'static str, cause: Option<&dyn Display>) {
        self.code = code;
        debug!(
            protocol = self.protocol,
            method = self.method,
            code,
            cause = cause.map(field::display),
            seconds = self.start.elapsed().as_secs_f64(),
            "call ended"
        );
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let seconds = self.start.elapsed().as_secs_f64();
        let bucket = BUCKET_SECONDS.iter().take_while(|&&bound| bound < seconds).count();
        self.tallies.running.fetch_sub(1, Relaxed);
        let mut ended = self.tallies.ended.lock();
        let tally = ended.entry((self.protocol, self.method)).or_default();
        *tally.by_code.entry(self.code).or_default() += 1;
        tally.buckets[bucket] += 1;
        tally.seconds += seconds;
    }
}
