//! From an HTTP request to an operation, and from its result to a signed response.

mod auth;
mod seal;

use std::io::Cursor;
use std::pin::pin;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use miniz_oxide::inflate::{DecompressError, TINFLStatus};
use prost::Message;
use widerow_service::{BodyError, Call, Context, Protocol, Reservation, offload};

use self::auth::Keys;
pub use self::auth::{AccessKey, DEFAULT_SECRET};
use self::seal::Seal;
use crate::error::{ensure, quoted};
use crate::limits::{LIGHT_BYTES, MAX_BODY_BYTES};
use crate::store::{OPERATIONS, Store};
use crate::wire::messages;
use crate::wire::signature::{Headers, content_md5, header};
use crate::{Code, Error, Result};

/// SDKs read no answer until they have sent all of a request, so this much of an oversized one is
/// read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

/// Tablestore's wide-column operations.
pub struct Tablestore {
    context: Context,
    keys: Keys,
    store: Store,
    next_request_id: AtomicU64,
}

impl Tablestore {
    /// Serves the context's database to the holders of `key`. With none, any key id is accepted.
    pub fn new(context: Context, key: Option<AccessKey>) -> Self {
        let (store, next_request_id) = (Store::new(context.clone()), fastrand::u64(..).into());
        Self { context, keys: Keys::new(key), store, next_request_id }
    }

    /// Answers an encoded request for one of the operations, without a connection. For fuzzing.
    #[doc(hidden)]
    pub async fn exercise(&self, operation: usize, body: Bytes) -> Result<Vec<u8>> {
        let operation = OPERATIONS[operation % OPERATIONS.len()];
        self.store.dispatch(operation, body, &mut self.context.reservation()).await
    }

    /// Does all that a request's headers lead to, whichever check fails, and gives the body. For fuzzing.
    #[doc(hidden)]
    pub fn exercise_headers(&self, all: &HeaderMap, body: Bytes, second: i64) -> Result<Bytes> {
        let (headers, now) = (Headers::of(all), Timestamp::from_second(second).unwrap_or_default());
        let key = self.keys.authenticate("/GetRow", &headers, all, now);
        let id = headers.get(&header::ACCESS_KEY_ID).unwrap_or_default();
        let (seal, digest) = (Seal::new(now, &self.next_request_id, id), content_md5(&body));
        seal.apply("/GetRow", &self.keys.public(), &digest, &mut HeaderMap::new());
        key.and(unpack(&headers, body, &mut self.context.reservation()))
    }

    async fn answer(&self, head: &Parts, headers: &Headers<'_>, body: Incoming) -> Result<Held> {
        let (body, mut held) = self.read_body(body).await?;
        let is_heavy = body.len() > LIGHT_BYTES || headers.get(&header::COMPRESSION).is_some();
        let body = offload(is_heavy, async { unpack(headers, body, &mut held) }).await?;
        let operation = head.uri.path().strip_prefix('/').filter(|_| head.uri.query().is_none());
        let is_heavy = body.len() > LIGHT_BYTES;
        let bytes = {
            // Pinned here, it is not stored a second time inside the other future.
            let answer = pin!(self.store.dispatch(operation.unwrap_or_default(), body, &mut held));
            offload(is_heavy, answer).await?
        };
        Ok(Held { bytes, _share: Some(held) })
    }

    async fn read_body(&self, mut body: Incoming) -> Result<(Bytes, Reservation)> {
        if (MAX_BODY_BYTES as u64 + 1..MAX_DISCARDED_BYTES).contains(&body.size_hint().lower()) {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(self.context.options().stall_timeout, discard).await;
            return Err(too_large());
        }
        self.context.read_body(body, MAX_BODY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge(_) => too_large(),
            BodyError::Busy => Error::new(Code::ServerBusy, error.to_string()),
            BodyError::TimedOut | BodyError::Broken(_) => {
                Error::new(Code::RequestTimeout, error.to_string())
            }
        })
    }
}

impl Protocol for Tablestore {
    const NAME: &str = "tablestore";
    type Body = Full<Cursor<Held>>;

    fn authenticates(&self) -> bool {
        self.keys.are_required()
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        let ((mut head, body), now) = (request.into_parts(), Timestamp::now());
        let (path, name) = (head.uri.path(), head.uri.path().strip_prefix('/'));
        let call =
            self.context.begin(OPERATIONS.iter().find(|it| name == Some(it)).unwrap_or(&"Other"));
        let headers = Headers::of(&head.headers);
        let id = headers.get(&header::ACCESS_KEY_ID).unwrap_or_default();
        let seal = Seal::new(now, &self.next_request_id, id);
        let key = match head.method {
            Method::POST => self.keys.authenticate(path, &headers, &head.headers, now),
            _ => Err(Error::new(Code::MethodNotAllowed, "Only POST is supported.")),
        };
        let (key, answer) = match key {
            Ok(key) => (key, self.answer(&head, &headers, body).await),
            // A stranger gets nothing that was made with the secret.
            Err(error) => (self.keys.public(), Err(error)),
        };
        let (status, body) = match answer {
            Ok(body) => {
                call.succeed();
                (StatusCode::OK, body)
            }
            Err(error) => refuse(call, error),
        };
        let is_heavy = body.bytes.len() > LIGHT_BYTES;
        let digest = offload(is_heavy, async { content_md5(&body.bytes) }).await;
        // hyper reads the next request into the response's map, so one serves a whole connection.
        head.headers.clear();
        seal.apply(path, &key, &digest, &mut head.headers);
        let mut response = Response::new(Full::new(Cursor::new(body)));
        (*response.status_mut(), *response.headers_mut()) = (status, head.headers);
        response
    }
}

#[cold]
fn refuse(call: Call, error: Error) -> (StatusCode, Held) {
    match error.code {
        Code::InternalServerError => call.fail(error.code.name(), &error),
        code => call.refuse(code.name(), &error),
    }
    let (status, bytes) = (error.code.status(), messages::Error::from(error).encode_to_vec());
    (status, Held { bytes, _share: None })
}

/// Checks a request's body against its digest, and inflates it if it is compressed.
fn unpack(headers: &Headers<'_>, mut body: Bytes, held: &mut Reservation) -> Result<Bytes> {
    if headers.get(&header::CONTENT_MD5) != Some(content_md5(&body).as_bytes()) {
        return Err(Error::new(Code::AuthFailed, "The body does not match x-ots-contentmd5."));
    }
    if let Some(compression) = headers.get(&header::COMPRESSION) {
        ensure!(compression == b"deflate", "The compression {} is unknown.", quoted(compression));
        reserve(held, body.len() + MAX_BODY_BYTES)?;
        let plain = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(&body, MAX_BODY_BYTES);
        let refusal = |cause: DecompressError| match cause.status {
            TINFLStatus::HasMoreOutput => too_large(),
            _ => Error::invalid(format!("The body does not inflate: {cause}.")),
        };
        body = plain.map_err(refusal)?.into();
    }
    Ok(body)
}

fn too_large() -> Error {
    let message = format!("The request body is larger than {MAX_BODY_BYTES} bytes.");
    Error::new(Code::RequestBodyTooLarge, message)
}

/// Sets a call's share of the server's memory. Call it only while nothing has changed.
pub(crate) fn reserve(held: &mut Reservation, bytes: usize) -> Result<()> {
    held.resize(bytes).map_err(|busy| Error::new(Code::ServerBusy, busy.to_string()))
}

/// A response's body, which counts against the budget until it has been sent.
pub struct Held {
    bytes: Vec<u8>,
    /// An error's message takes none.
    _share: Option<Reservation>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
