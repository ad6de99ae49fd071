//! Deciding whether a failed call is made again, and when.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::{Code, Status};
use widerow::limits::TOKEN_LIFETIME;
use widerow::{Error, ErrorKind, Result};
use widerow_bigtable_proto::convert::status;
use widerow_model::errors;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A write that may have arrived is not sent again once its token is close to being forgotten.
const MAX_RESEND_AGE: Duration = Duration::from_secs(TOKEN_LIFETIME.as_secs() * 2 / 3);

/// A call's effect on the server, which decides whether it is sent again after it may have arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// A write whose result is the same if it is applied twice.
    Idempotent,
    NotIdempotent,
}

/// The failures so far of one request, or of one entry of a bulk request.
pub struct Failures {
    effect: Effect,
    /// Until when an idempotent write that may have arrived can be sent again.
    resend_until: Instant,
    may_have_arrived: bool,
}

impl Failures {
    pub fn new(effect: Effect) -> Self {
        Self { effect, resend_until: Instant::now() + MAX_RESEND_AGE, may_have_arrived: false }
    }

    /// Notes a failure. Gives the error with which the call would end now, and whether another
    /// attempt is both safe and likely to help.
    pub fn note(&mut self, failure: &Status) -> (Error, bool) {
        let (error, is_refused, is_transient) = classify(failure);
        self.may_have_arrived |= !is_refused && self.effect != Effect::Read;
        let is_safe = !self.may_have_arrived
            || self.effect == Effect::Idempotent && Instant::now() < self.resend_until;
        let is_unknown = error.kind() == ErrorKind::OutcomeUnknown;
        let error = match (self.may_have_arrived, is_unknown) {
            (true, true) if status::stated_kind(failure).is_some() => error,
            (true, _) => errors::outcome_unknown(&error),
            (false, true) => {
                Error::new(ErrorKind::Unavailable, error.to_string()).with_source(failure.clone())
            }
            (false, false) => error,
        };
        (error, is_transient && is_safe)
    }
}

/// A failure's error, whether the attempt surely changed nothing, and whether the cause is
/// transient.
fn classify(failure: &Status) -> (Error, bool, bool) {
    use ErrorKind::*;
    if let Some(unsent) = failure.source().and_then(|source| source.downcast_ref::<Error>()) {
        return (unsent.clone(), true, false);
    }
    let error = status::decode(failure);
    if let Some(kind) = status::stated_kind(failure) {
        // A full disk and a clock in doubt last for minutes, so they are reported at once.
        let is_transient = matches!(kind, Unavailable | Busy | Closed | TooManyFiles);
        return (error, kind != OutcomeUnknown, is_transient);
    }
    // A status with a source did not come from the server: tonic made it from a broken connection.
    let is_broken = failure.source().is_some();
    let was_not_sent = std::iter::successors(failure.source(), |error| (*error).source())
        .any(|cause| cause.is::<tonic::ConnectError>());
    let is_refused = was_not_sent || !is_broken && error.kind() != OutcomeUnknown;
    let is_transient = match failure.code() {
        Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::Cancelled => true,
        Code::ResourceExhausted => true,
        // tonic gives no other sign of a stream that ends within a message.
        Code::Internal if failure.message().contains("EOF") => true,
        _ => is_broken,
    };
    (error, is_refused, is_transient)
}

/// Wraps an error that arose before the request was sent.
pub fn unsent(error: Error) -> Status {
    let mut status = Status::unknown(error.to_string());
    status.set_source(Arc::new(error));
    status
}

/// The attempts at one call, with their exponential backoff.
pub struct Attempts {
    failures: Failures,
    timeout: Duration,
    deadline: Instant,
    pause: Duration,
}

impl Attempts {
    /// The call is given up once it has made no progress for `timeout`.
    pub fn new(effect: Effect, timeout: Duration) -> Self {
        // A much longer one would overflow the deadline.
        let timeout = timeout.min(Duration::from_hours(24 * 365));
        let deadline = Instant::now() + timeout;
        Self { failures: Failures::new(effect), timeout, deadline, pause: FIRST_PAUSE }
    }

    /// Waits before the next attempt, or gives the error that ends the call.
    pub async fn after(&mut self, failure: &Status) -> Result<()> {
        let (error, may_retry) = self.failures.note(failure);
        if may_retry && self.wait().await { Ok(()) } else { Err(error) }
    }

    /// Resets the deadline and the backoff, since a part of the call has succeeded.
    pub fn note_progress(&mut self) {
        (self.deadline, self.pause) = (Instant::now() + self.timeout, FIRST_PAUSE);
    }

    /// Backs off, with jitter. False if the time is up.
    pub async fn wait(&mut self) -> bool {
        let pause = self.pause.mul_f64(fastrand::f64());
        self.pause = MAX_PAUSE.min(self.pause * 2);
        Instant::now() + pause < self.deadline && {
            sleep(pause).await;
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use widerow_bigtable_proto::Dialect;

    use super::*;

    #[test]
    fn only_a_refusal_that_soon_passes_is_tried_again() {
        use ErrorKind::*;
        for kind in [Busy, Unavailable, ClockInDoubt, NoSpace, Conflict, Io, OutcomeUnknown] {
            let refusal = status::encode(&Error::new(kind, ""), Dialect::Native);
            let (error, may_retry) = Failures::new(Effect::NotIdempotent).note(&refusal);
            assert_eq!((error.kind(), may_retry), (kind, matches!(kind, Busy | Unavailable)));
        }
    }

    #[test]
    fn a_write_is_not_sent_again_when_its_token_may_be_forgotten() {
        let (mut failures, lost) = (Failures::new(Effect::Idempotent), Status::cancelled(""));
        assert!(failures.note(&lost).1);
        assert!(failures.resend_until < Instant::now() + TOKEN_LIFETIME);
        let (error, may_retry) = Failures { resend_until: Instant::now(), ..failures }.note(&lost);
        assert_eq!((error.kind(), may_retry), (ErrorKind::OutcomeUnknown, false));
    }
}
