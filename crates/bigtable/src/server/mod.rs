//! The server: a translation of each call onto the library.

mod instances;
mod names;
mod reads;
mod reply;
mod samples;
mod tables;
mod writes;

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tonic::Code;
use widerow::{Error, ErrorKind, Result};
use widerow_service::{BodyError, Context, Protocol, Reservation, offload, protobuf, step_aside};

use self::reply::Reply;
use crate::convert::{ensure, not_served, status};
use crate::proto::{self, Dialect, Empty, HealthCheckResponse, NATIVE_HEADER};

/// A gRPC message comes after a byte that says whether it is compressed, and its length.
const FRAME_HEADER_BYTES: usize = 5;
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// An admin request has lists within lists, which take much more room once decoded.
const MAX_ADMIN_REQUEST_BYTES: usize = 2 << 20;
/// A larger request takes long enough to hold up other calls.
const LIGHT_REQUEST_BYTES: usize = 256 << 10;

/// Bigtable's data, table admin and instance admin services, and gRPC's health service.
#[derive(Debug)]
pub struct Bigtable {
    context: Context,
    /// Held through each admin call, so that none acts on a protection that another has changed.
    admin: Arc<Mutex<()>>,
}

/// A call whose message has been read.
struct Call<'a> {
    context: &'a Context,
    headers: &'a HeaderMap,
    dialect: Dialect,
}

/// Lists the methods, each with its handler and the nested lists of its request, for
/// [`protobuf::decode`].
macro_rules! methods {
    ($($service:ident { $($name:literal => $handler:ident $lists:expr,)* })*) => {
        const METHODS: &[(&str, &str)] = &[$($((proto::$service, $name),)*)*];

        impl Call<'_> {
            async fn dispatch(&self, method: &str, message: Bytes) -> Result<Reply> {
                match method {
                    $($($name => {
                        let request = protobuf::decode(message, &$lists).map_err(Error::invalid)?;
                        self.$handler(request).await.map(Reply::from)
                    })*)*
                    _ => Err(not_served("this method")),
                }
            }
        }
    };
}

methods! {
    DATA {
        "ReadRows" => read_rows [2],
        "MutateRow" => mutate_row [],
        "MutateRows" => mutate_rows [2],
        "CheckAndMutateRow" => check_and_mutate_row [],
        "ReadModifyWriteRow" => read_modify_write_row [],
        "SampleRowKeys" => sample_row_keys [],
        "PingAndWarm" => ping [],
    }
    TABLE_ADMIN {
        "CreateTable" => create_table [],
        "GetTable" => get_table [],
        "ListTables" => list_tables [],
        "DeleteTable" => delete_table [],
        "UpdateTable" => update_table [],
        "ModifyColumnFamilies" => modify_column_families [],
        "DropRowRange" => drop_row_range [],
        "GenerateConsistencyToken" => generate_consistency_token [],
        "CheckConsistency" => check_consistency [],
    }
    INSTANCE_ADMIN {
        "CreateInstance" => create_instance [],
        "GetInstance" => get_instance [],
        "ListInstances" => list_instances [],
        "ListClusters" => list_clusters [],
    }
    HEALTH {
        "Check" => check_health [],
        "Watch" => watch_health [],
    }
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
        if service != proto::HEALTH && !self.context.is_authorized(&head.headers) {
            return Err(Error::new(ErrorKind::Denied, "the bearer token is missing or wrong"));
        }
        let limit =
            if service == proto::DATA { MAX_REQUEST_BYTES } else { MAX_ADMIN_REQUEST_BYTES };
        let (body, _held) =
            self.context.read_body(body, limit + FRAME_HEADER_BYTES).await.map_err(|error| {
                let is_too_large = matches!(error, BodyError::TooLarge(_));
                let kind =
                    if is_too_large { ErrorKind::InvalidInput } else { ErrorKind::Unavailable };
                Error::new(kind, error.to_string())
            })?;
        let message = unframe(body)?;
        if service != proto::DATA && service != proto::HEALTH {
            return self.administer(method, message, dialect).await;
        }
        // The others may read a wide row, or wait for the locks of many.
        if !matches!(method, "ReadRows" | "MutateRow") {
            step_aside().await;
        }
        let call = Call { context: &self.context, headers: &head.headers, dialect };
        offload(message.len() > LIGHT_REQUEST_BYTES, call.dispatch(method, message)).await
    }

    /// Admin handlers block, so they run on a thread of their own. Those that wait their turn take
    /// none, and a call that is cancelled keeps its turn until its handler has ended.
    async fn administer(
        &self,
        method: &'static str,
        message: Bytes,
        dialect: Dialect,
    ) -> Result<Reply> {
        let (turn, context) = (self.admin.clone().lock_owned().await, self.context.clone());
        let handler = spawn_blocking(move || {
            let (_turn, headers) = (turn, &HeaderMap::new());
            let call = Call { context: &context, headers, dialect };
            Handle::current().block_on(call.dispatch(method, message))
        });
        handler.await.map_err(|cause| {
            Error::new(ErrorKind::OutcomeUnknown, cause.to_string()).with_source(cause)
        })?
    }

    /// Answers an encoded request of the named method, without a connection. For fuzzing.
    #[doc(hidden)]
    pub async fn exercise(&self, method: usize, message: Bytes, dialect: Dialect) -> Result<()> {
        let call = Call { context: &self.context, headers: &HeaderMap::new(), dialect };
        let (_, name) = METHODS[method % METHODS.len()];
        call.dispatch(name, message).await.map(drop)
    }
}

impl Protocol for Bigtable {
    const NAME: &str = "bigtable";
    type Body = reply::Body;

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

    fn forbid(&self, request: &Request<Incoming>, cause: &'static str) -> Response<Self::Body> {
        let error = status::with_code(ErrorKind::Denied, Code::PermissionDenied, cause);
        reply::respond(Err(error), self.context.begin("Other"), dialect_of(request.headers()))
    }
}

fn dialect_of(headers: &HeaderMap) -> Dialect {
    if headers.contains_key(NATIVE_HEADER) { Dialect::Native } else { Dialect::Bigtable }
}

/// Sets a call's share of the budget. One that can never be had is not to be asked for again.
fn reserve(held: &mut Reservation, bytes: usize) -> Result<()> {
    held.resize(bytes).map_err(|busy| match bytes > held.max_bytes() {
        true => Error::new(
            ErrorKind::RowTooLarge,
            "the call needs more than the server's --in-flight-mib",
        ),
        false => Error::new(ErrorKind::Unavailable, busy.to_string()),
    })
}

/// The one message of a request. tonic's decoder would answer a bad frame with `INTERNAL`, which
/// some clients retry, and would buffer outside the server's budget.
fn unframe(mut body: Bytes) -> Result<Bytes> {
    ensure!(body.len() >= FRAME_HEADER_BYTES, "the request has no message");
    if body.get_u8() != 0 {
        return Err(not_served("compressed requests"));
    }
    ensure!(body.get_u32() as usize == body.len(), "the request is not one whole message");
    Ok(body)
}

const SERVING: HealthCheckResponse = HealthCheckResponse { status: 1 };
const NOT_SERVING: HealthCheckResponse = HealthCheckResponse { status: 2 };

impl Call<'_> {
    async fn ping(&self, _: Empty) -> Result<Empty> {
        Ok(Empty {})
    }

    async fn check_health(&self, _: Empty) -> Result<HealthCheckResponse> {
        Ok(if self.context.is_draining() { NOT_SERVING } else { SERVING })
    }

    async fn watch_health(&self, _: Empty) -> Result<Reply> {
        let context = self.context.clone();
        let last = stream::once(async move {
            context.draining().await;
            NOT_SERVING
        });
        Ok(Reply::stream(stream::iter([SERVING]).chain(last).map(|it| Ok(it.encode_to_vec()))))
    }
}
