//! Making a call, and deciding whether to make it again.

use std::error::Error as _;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::client::Grpc;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use widerow::{Error, ErrorKind, Result};

use super::connect::Connection;
use crate::convert::status;
use crate::proto::{DATA, Dialect, FeatureFlags, NATIVE_HEADER};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(2);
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

/// The attempts at one call.
pub struct Attempts {
    effect: Effect,
    patience: Duration,
    deadline: Instant,
    pause: Duration,
    may_have_arrived: bool,
}

impl Attempts {
    /// Waits before the next attempt, or gives the error that ends the call.
    pub async fn after(&mut self, failure: &Status) -> Result<()> {
        let error = status::decode(failure.code(), failure.message());
        let was_not_sent = std::iter::successors(failure.source(), |error| (*error).source())
            .any(|cause| cause.is::<tonic::ConnectError>());
        // A status with a cause was made here, of a broken connection.
        let is_passing = failure.source().is_some()
            || failure.code() == Code::Internal && failure.message().contains("EOF")
            || matches!(
                failure.code(),
                Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::Cancelled
            );
        let is_refused =
            was_not_sent || failure.source().is_none() && error.kind() != ErrorKind::OutcomeUnknown;
        let may_repeat = is_refused || self.effect != Effect::Once;
        self.may_have_arrived |= !is_refused && self.effect != Effect::Read;
        if (is_passing || error.kind() == ErrorKind::Busy) && may_repeat && self.wait().await {
            return Ok(());
        }
        Err(match error.kind() {
            _ if self.may_have_arrived => Error::outcome_unknown(&error),
            ErrorKind::OutcomeUnknown => Error::new(ErrorKind::Unavailable, error.to_string()),
            _ => error,
        })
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
        Attempts { effect, patience, deadline, pause: FIRST_PAUSE, may_have_arrived: false }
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
        let features = FeatureFlags { reverse_scans: true, last_scanned_row_responses: true };
        let token = self.token().await.map_err(|error| status::encode(&error))?;
        let routing =
            form_urlencoded::Serializer::new(String::new()).append_pair(field, subject).finish();
        for (name, value) in [
            ("authorization", token.map(|token| format!("Bearer {token}"))),
            ("x-goog-request-params", Some(routing)),
            ("bigtable-features", Some(BASE64_URL_SAFE.encode(features.encode_to_vec()))),
            (NATIVE_HEADER, (self.dialect == Dialect::Native).then(|| "1".into())),
        ] {
            let Some(value) = value else { continue };
            let unfit = |_| Status::invalid_argument(format!("the header {name} cannot be sent"));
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
        if self.dialect == Dialect::Native && !response.metadata().contains_key(NATIVE_HEADER) {
            let advice = "reach it as bigtable://PROJECT/INSTANCE, with BIGTABLE_EMULATOR_HOST";
            return Err(Status::unimplemented(format!("this is not a widerow server; {advice}")));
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
