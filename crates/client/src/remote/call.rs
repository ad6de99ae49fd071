//! Making gRPC calls on a connection, with their headers, timeouts and retries.

use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use prost::Message;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;
use widerow::{Error, ErrorKind, Result};
use widerow_bigtable_proto::errors::malformed;
use widerow_bigtable_proto::messages::data::FeatureFlags;
use widerow_bigtable_proto::service::{DATA, TABLE_ADMIN};
use widerow_bigtable_proto::{Dialect, NATIVE_HEADER, NATIVE_REVISION};

use super::connection::Connection;
use super::retry::{Attempts, Effect, unsent};

/// Google's emulator sends a whole row in one message.
const MAX_RESPONSE_BYTES: usize = 300 << 20;

/// Where a call goes.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    service: &'static str,
    method: &'static str,
    /// The request's field that names its table or instance, and that name. Cloud Bigtable routes
    /// by a header that repeats them.
    field: &'static str,
    subject: &'a str,
}

impl<'a> Route<'a> {
    pub fn data(method: &'static str, table: &'a str) -> Self {
        Self { service: DATA, method, field: "table_name", subject: table }
    }

    pub fn admin(method: &'static str, field: &'static str, subject: &'a str) -> Self {
        Self { service: TABLE_ADMIN, method, field, subject }
    }
}

impl Connection {
    pub fn attempts(&self, effect: Effect) -> Attempts {
        Attempts::new(effect, self.options.timeout)
    }

    /// A call with one response.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        route: Route<'_>,
        effect: Effect,
        request: impl Message + Clone + 'static,
    ) -> Result<R> {
        let responses = self.call_for_all(route, effect, request).await?;
        responses.into_iter().next().ok_or_else(|| malformed("it is empty"))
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

    /// Sends a request, and waits for the headers of its response.
    pub async fn start<R: Message + Default + 'static>(
        &self,
        Route { service, method, field, subject }: Route<'_>,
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
        let send = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.server_streaming(request, path, ProstCodec::default()).await
        };
        let response = self.with_timeout(send).await?;
        if self.dialect == Dialect::Native {
            check_revision(response.metadata()).map_err(Status::unimplemented)?;
        }
        Ok(response.into_inner())
    }

    /// A stream's next response, within the timeout of an attempt.
    pub async fn next<R>(&self, stream: &mut Streaming<R>) -> Result<Option<R>, Status> {
        self.with_timeout(stream.message()).await
    }

    async fn with_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let limit = self.options.attempt_timeout;
        let late = |_| Status::deadline_exceeded(format!("no answer within {limit:?}"));
        timeout(limit, work).await.map_err(late)?
    }
}

/// Refuses a server that would ignore some of this client's native fields.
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
    fn an_older_server_is_refused() {
        for revision in 1..=NATIVE_REVISION + 1 {
            let mut headers = MetadataMap::new();
            headers.insert(NATIVE_HEADER, revision.into());
            assert_eq!(check_revision(&headers).is_ok(), revision >= NATIVE_REVISION);
        }
    }
}
