//! Making a call, and deciding whether to make it again.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use widerow::limits::TOKEN_LIFETIME;
use widerow::{Error, ErrorKind, Result};
use widerow_model::errors;

use super::connect::Connection;
use crate::convert::status;
use crate::proto::{DATA, Dialect, FeatureFlags, NATIVE_HEADER, NATIVE_REVISION};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A write that may have arrived is not sent again once its token is close to being forgotten.
const MAX_RESEND_AGE: Duration = Duration::from_secs(TOKEN_LIFETIME.as_secs() * 2 / 3);
/// Google's emulator sends a whole row in one message.
const MAX_RESPONSE_BYTES: usize = 300 << 20;

/// What it would do to make a call again after it may have arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// A write that comes to the same if it is applied twice.
    Idempotent,
    Once,
}

/// Where a call goes: the service, the method, and the request's field that names its subject,
/// with that name. The cloud routes by the last two.
#[derive(Clone, Copy)]
pub struct Route<'a>(pub &'static str, pub &'static str, pub &'static str, pub &'a str);

/// What the failures so far say of one request, or of one entry of it.
pub struct Failures {
    effect: Effect,
    began: Instant,
    may_have_arrived: bool,
}

impl Failures {
    pub fn new(effect: Effect) -> Self {
        Self { effect, began: Instant::now(), may_have_arrived: false }
    }

    /// Notes a failure. Gives the error with which the call would end now, and whether another
    /// attempt is both safe and likely to help.
    pub fn note(&mut self, failure: &Status) -> (Error, bool) {
        let (error, is_refused, is_passing) = classify(failure);
        self.may_have_arrived |= !is_refused && self.effect != Effect::Read;
        let is_safe = !self.may_have_arrived
            || self.effect == Effect::Idempotent && self.began.elapsed() < MAX_RESEND_AGE;
        let error = match error.kind() {
            ErrorKind::OutcomeUnknown
                if status::stated_kind(failure).is_some() && self.may_have_arrived =>
            {
                error
            }
            _ if self.may_have_arrived => errors::outcome_unknown(&error),
            ErrorKind::OutcomeUnknown => {
                Error::new(ErrorKind::Unavailable, error.to_string()).with_source(failure.clone())
            }
            _ => error,
        };
        (error, is_passing && is_safe)
    }
}

/// A failure's error, whether the attempt surely changed nothing, and whether the cause may pass
/// within seconds.
fn classify(failure: &Status) -> (Error, bool, bool) {
    use ErrorKind::*;
    if let Some(unsent) = failure.source().and_then(|source| source.downcast_ref::<Error>()) {
        return (unsent.clone(), true, false);
    }
    let error = status::decode(failure);
    if let Some(kind) = status::stated_kind(failure) {
        // A full disk and a clock in doubt take minutes to pass, so the caller hears of them.
        let is_passing = matches!(kind, Unavailable | Busy | Closed | TooManyFiles);
        return (error, kind != OutcomeUnknown, is_passing);
    }
    // A status with a cause was made here, of a broken connection.
    let is_broken = failure.source().is_some();
    let was_not_sent = std::iter::successors(failure.source(), |error| (*error).source())
        .any(|cause| cause.is::<tonic::ConnectError>());
    let is_refused = was_not_sent || !is_broken && error.kind() != OutcomeUnknown;
    let is_passing = match failure.code() {
        Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::Cancelled => true,
        Code::ResourceExhausted => true,
        // tonic gives no other sign of a stream that ends within a message.
        Code::Internal if failure.message().contains("EOF") => true,
        _ => is_broken,
    };
    (error, is_refused, is_passing)
}

/// Carries an error that arose before the request was sent.
fn unsent(error: Error) -> Status {
    let mut status = Status::unknown(error.to_string());
    status.set_source(Arc::new(error));
    status
}

/// The attempts at one call.
pub struct Attempts {
    failures: Failures,
    patience: Duration,
    deadline: Instant,
    pause: Duration,
}

impl Attempts {
    /// Waits before the next attempt, or gives the error that ends the call.
    pub async fn after(&mut self, failure: &Status) -> Result<()> {
        let (error, may_retry) = self.failures.note(failure);
        if may_retry && self.wait().await { Ok(()) } else { Err(error) }
    }

    /// Starts the time afresh, as a part of the call has succeeded.
    pub fn note_progress(&mut self) {
        (self.deadline, self.pause) = (Instant::now() + self.patience, FIRST_PAUSE);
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

impl Connection {
    pub fn attempts(&self, effect: Effect) -> Attempts {
        let patience = self.options.timeout.min(Duration::from_hours(24 * 365));
        let deadline = Instant::now() + patience;
        Attempts { failures: Failures::new(effect), patience, deadline, pause: FIRST_PAUSE }
    }

    /// A call with one response.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        route: Route<'_>,
        effect: Effect,
        request: impl Message + Clone + 'static,
    ) -> Result<R> {
        let responses = self.call_for_all(route, effect, request).await?;
        responses.into_iter().next().ok_or_else(|| crate::convert::malformed("it is empty"))
    }

    /// A call with any number of responses, which starts afresh if it breaks.
    pub async fn call_for_all<R: Message + Default + 'static>(
        &self,
        route: Route<'_>,
        effect: Effect,
        request: impl Message + Clone + 'static,
    ) -> Result<Vec<R>> {
        let mut attempts = self.attempts(effect);
        loop {
            let mut responses = Vec::new();
            match self.attempt(route, request.clone(), &mut responses).await {
                Ok(()) => return Ok(responses),
                Err(failure) => attempts.after(&failure).await?,
            }
        }
    }

    /// One attempt, which leaves in `responses` all that came before any failure.
    pub async fn attempt<R: Message + Default + 'static>(
        &self,
        route: Route<'_>,
        request: impl Message + 'static,
        responses: &mut Vec<R>,
    ) -> Result<(), Status> {
        let mut request = Request::new(request);
        request.set_timeout(self.options.attempt_timeout);
        let mut stream = self.start(route, request).await?;
        while let Some(response) = self.next(&mut stream).await? {
            responses.push(response);
        }
        Ok(())
    }

    pub async fn start<R: Message + Default + 'static>(
        &self,
        Route(service, method, field, subject): Route<'_>,
        mut request: Request<impl Message + 'static>,
    ) -> Result<Streaming<R>, Status> {
        if self.is_closed.load(Relaxed) {
            return Err(unsent(Error::new(ErrorKind::Closed, "the database has been closed")));
        }
        let features = FeatureFlags { reverse_scans: true, last_scanned_row_responses: true };
        let token = self.token().await.map_err(unsent)?;
        let routing =
            form_urlencoded::Serializer::new(String::new()).append_pair(field, subject).finish();
        for (name, value) in [
            ("authorization", token.map(|token| format!("Bearer {token}"))),
            ("x-goog-request-params", Some(routing)),
            ("bigtable-features", Some(BASE64_URL_SAFE.encode(features.encode_to_vec()))),
            (NATIVE_HEADER, (self.dialect == Dialect::Native).then(|| NATIVE_REVISION.to_string())),
        ] {
            let Some(value) = value else { continue };
            let unfit = |_| unsent(Error::invalid(format!("the header {name} cannot be sent")));
            request.metadata_mut().insert(name, value.parse().map_err(unfit)?);
        }
        let channel = if service == DATA { &self.data } else { &self.admin };
        let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        let path =
            format!("{service}{method}").try_into().map_err(|_| Status::internal("a bad path"))?;
        let response: Response<_> = self
            .in_time(async {
                grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
                grpc.server_streaming(request, path, ProstCodec::default()).await
            })
            .await?;
        if self.dialect == Dialect::Native {
            check_revision(response.metadata()).map_err(Status::unimplemented)?;
        }
        Ok(response.into_inner())
    }

    pub async fn next<R>(&self, stream: &mut Streaming<R>) -> Result<Option<R>, Status> {
        self.in_time(stream.message()).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let patience = self.options.attempt_timeout;
        let late = |_| Status::deadline_exceeded(format!("no answer within {patience:?}"));
        timeout(patience, work).await.map_err(late)?
    }
}

fn check_revision(headers: &MetadataMap) -> Result<(), &'static str> {
    match headers.get(NATIVE_HEADER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) {
        Some(NATIVE_REVISION..) => Ok(()),
        Some(_) => Err("this widerow server is older than the client; upgrade it first"),
        None => Err("this is not a widerow server; reach it as bigtable://PROJECT/INSTANCE, with \
                     BIGTABLE_EMULATOR_HOST"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_soon_passes_is_tried_again() {
        use ErrorKind::*;
        for kind in [Busy, Unavailable, ClockInDoubt, NoSpace, Conflict, Io, OutcomeUnknown] {
            let refusal = status::encode(&Error::new(kind, ""), Dialect::Native);
            let (error, may_retry) = Failures::new(Effect::Once).note(&refusal);
            assert_eq!((error.kind(), may_retry), (kind, matches!(kind, Busy | Unavailable)));
        }
    }

    #[test]
    fn a_write_is_not_sent_again_when_its_token_may_be_forgotten() {
        let (mut failures, lost) = (Failures::new(Effect::Idempotent), Status::cancelled(""));
        assert!(failures.note(&lost).1);
        let Some(began) = failures.began.checked_sub(MAX_RESEND_AGE) else { return };
        let (error, may_retry) = Failures { began, ..failures }.note(&lost);
        assert_eq!((error.kind(), may_retry), (ErrorKind::OutcomeUnknown, false));
    }

    #[test]
    fn an_older_server_is_refused() {
        for revision in 1..=NATIVE_REVISION + 1 {
            let mut headers = MetadataMap::new();
            headers.insert(NATIVE_HEADER, revision.into());
            assert_eq!(check_revision(&headers).is_ok(), revision >= NATIVE_REVISION);
        }
    }
}
