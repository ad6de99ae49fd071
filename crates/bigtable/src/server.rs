//! Takes a gRPC request through authorization and framing to its handler, on a suitable thread.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tonic::Code;
use widerow::{Error, ErrorKind, Result};
use widerow_bigtable_proto::convert::status;
use widerow_bigtable_proto::errors::not_served;
use widerow_bigtable_proto::service::{DATA, HEALTH};
use widerow_bigtable_proto::{Dialect, NATIVE_HEADER, ensure};
use widerow_service::{BodyError, Context, Protocol, offload, yield_to_other_calls};

use crate::call::Call;
use crate::cost::LIGHT_BYTES;
use crate::methods::METHODS;
use crate::reply::{self, Reply};

/// A gRPC message comes after a byte that says whether it is compressed, and its length.
const FRAME_HEADER_BYTES: usize = 5;
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// An admin request has lists within lists, which take much more room once decoded.
const MAX_ADMIN_REQUEST_BYTES: usize = 2 << 20;

/// Bigtable's data, table admin and instance admin services, and gRPC's health service.
#[derive(Debug)]
pub struct Bigtable {
    context: Context,
    /// Serializes admin calls, so that a table's deletion protection cannot change between its
    /// check and the deletion.
    admin: Arc<Mutex<()>>,
}

impl Bigtable {
    /// Serves the context's database.
    pub fn new(context: Context) -> Self {
        Self { context, admin: Arc::default() }
    }

    async fn answer(
        &self,
        (service, method): (&str, &'static str),
        request: Request<Incoming>,
        dialect: Dialect,
    ) -> Result<Reply> {
        let (head, body) = request.into_parts();
        if service != HEALTH && !self.context.is_authorized(&head.headers) {
            return Err(Error::new(ErrorKind::Denied, "the bearer token is missing or wrong"));
        }
        let limit = if service == DATA { MAX_REQUEST_BYTES } else { MAX_ADMIN_REQUEST_BYTES };
        let read = self.context.read_body(body, limit + FRAME_HEADER_BYTES).await;
        let (body, _reservation) = read.map_err(|error| match error {
            BodyError::TooLarge(_) => Error::invalid(error.to_string()),
            _ => Error::new(ErrorKind::Unavailable, error.to_string()),
        })?;
        let message = unframe(body)?;
        if service != DATA && service != HEALTH {
            return self.administer(method, message, dialect).await;
        }
        // Other methods may read a wide row or wait for many row locks, so they leave the
        // connection's task.
        if !matches!(method, "ReadRows" | "MutateRow") {
            yield_to_other_calls().await;
        }
        let call = Call { context: &self.context, headers: &head.headers, dialect };
        offload(message.len() > LIGHT_BYTES, call.dispatch(method, message)).await
    }

    /// Runs an admin handler on a thread of its own, since it blocks. A call takes no thread while
    /// it waits for the admin lock, and a cancelled call keeps the lock until its handler ends.
    async fn administer(&self, name: &'static str, body: Bytes, dialect: Dialect) -> Result<Reply> {
        let (guard, context) = (self.admin.clone().lock_owned().await, self.context.clone());
        let handler = spawn_blocking(move || {
            let (_guard, headers) = (guard, &HeaderMap::new());
            let call = Call { context: &context, headers, dialect };
            Handle::current().block_on(call.dispatch(name, body))
        });
        handler.await.map_err(|cause| {
            Error::new(ErrorKind::OutcomeUnknown, cause.to_string()).with_source(cause)
        })?
    }

    /// Answers an encoded request without a connection. Any number in `method` picks some method.
    #[cfg(feature = "fuzzing")]
    pub async fn answer_directly(
        &self,
        method: usize,
        message: Bytes,
        dialect: Dialect,
    ) -> Result<()> {
        let call = Call { context: &self.context, headers: &HeaderMap::new(), dialect };
        let (_, name) = METHODS[method % METHODS.len()];
        call.dispatch(name, message).await.map(drop)
    }
}

impl Protocol for Bigtable {
    const NAME: &str = "bigtable";
    type Body = tonic::body::Body;

    fn authenticates(&self) -> bool {
        self.context.options().token.is_some()
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        let path = request.uri().path();
        let method =
            METHODS.iter().find(|(service, name)| path.strip_suffix(name) == Some(service));
        let call = self.context.begin(method.map_or("Other", |(_, name)| name));
        let dialect = dialect_of(request.headers());
        let reply = match method {
            Some(method) => self.answer(*method, request, dialect).await,
            None => Err(not_served(path)),
        };
        reply::respond(reply, call, dialect)
    }

    fn forbid(&self, request: &Parts, cause: &'static str) -> Response<Self::Body> {
        let error = status::with_code(ErrorKind::Denied, Code::PermissionDenied, cause);
        reply::respond(Err(error), self.context.begin("Other"), dialect_of(&request.headers))
    }
}

fn dialect_of(headers: &HeaderMap) -> Dialect {
    if headers.contains_key(NATIVE_HEADER) { Dialect::Native } else { Dialect::Bigtable }
}

/// Extracts a request's one message. tonic's decoder would answer a bad frame with `INTERNAL`,
/// which some clients retry, and would buffer outside the server's budget.
fn unframe(mut body: Bytes) -> Result<Bytes> {
    ensure!(body.len() >= FRAME_HEADER_BYTES, "the request has no message");
    if body.get_u8() != 0 {
        return Err(not_served("compressed requests"));
    }
    ensure!(body.get_u32() as usize == body.len(), "the request is not one whole message");
    Ok(body)
}
