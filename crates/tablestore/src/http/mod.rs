//! From an HTTP request to an operation, and from its result to a signed response.

mod auth;
mod seal;

use std::io::Cursor;
use std::pin::pin;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use miniz_oxide::inflate::{DecompressError, TINFLStatus};
use prost::Message;
use widerow_service::{BodyError, Call, Context, Protocol, RequestBody, Reservation, offload};

use self::auth::Keys;
pub use self::auth::{AccessKey, DEFAULT_SECRET};
use self::seal::{Date, Seal};
use crate::error::{ensure, quoted};
use crate::limits::{LIGHT_BYTES, MAX_BODY_BYTES};
use crate::store::{OPERATIONS, Store};
use crate::wire::messages;
use crate::wire::signature::{Base64, Headers, content_md5, header};
use crate::{Code, Error, Result};

/// SDKs read no answer until they have sent all of a request, so this much of an oversized one is
/// read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

type ResponseBody = Full<Cursor<Held>>;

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

    /// Answers a request, which need not come from a connection.
    pub async fn respond(&self, request: Request<impl RequestBody>) -> Response<ResponseBody> {
        let (mut head, body) = request.into_parts();
        let (path, name) = (head.uri.path(), head.uri.path().strip_prefix('/'));
        let call =
            self.context.begin(OPERATIONS.iter().find(|it| name == Some(it)).unwrap_or(&"Other"));
        let (headers, date) = (Headers::of(&head.headers), Date::at(call.start()));
        let key = match head.method {
            Method::POST => self.keys.authenticate(path, &headers, &head.headers, date.second),
            _ => Err(Error::new(Code::MethodNotAllowed, "Only POST is supported.")),
        };
        let id = headers.get(&header::ACCESS_KEY_ID).unwrap_or_default();
        let seal = Seal::new(date, &self.next_request_id, id);
        let (key, answer) = match key {
            Ok(key) => (key, self.answer(&head, &headers, body).await),
            // A stranger gets nothing that was made with the secret.
            Err(error) => (self.keys.public(), Err(error)),
        };
        let (status, digest, body) = match answer {
            Ok(body) => {
                let is_heavy = body.bytes.len() > LIGHT_BYTES;
                let digest = offload(is_heavy, async { seal::digest(&body.bytes) }).await;
                call.succeed();
                (StatusCode::OK, digest, body)
            }
            Err(error) => refuse(call, error),
        };
        // hyper reads the next request into the response's map, so one serves a whole connection.
        head.headers.clear();
        seal.apply(path, &key, &digest, &mut head.headers);
        let mut response = Response::new(Full::new(Cursor::new(body)));
        (*response.status_mut(), *response.headers_mut()) = (status, head.headers);
        response
    }

    async fn answer(
        &self,
        head: &Parts,
        headers: &Headers<'_>,
        body: impl RequestBody,
    ) -> Result<Held> {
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

    async fn read_body(&self, mut body: impl RequestBody) -> Result<(Bytes, Reservation)> {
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
    type Body = ResponseBody;

    fn authenticates(&self) -> bool {
        self.keys.are_required()
    }

    fn call(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> {
        self.respond(request)
    }

    fn forbid(&self, request: &Request<Incoming>, cause: &'static str) -> Response<Self::Body> {
        let call = self.context.begin("Other");
        let headers = Headers::of(request.headers());
        let id = headers.get(&header::ACCESS_KEY_ID).unwrap_or_default();
        let seal = Seal::new(Date::at(call.start()), &self.next_request_id, id);
        let (status, digest, body) =
            refuse(call, Error::new(Code::AuthFailed, format!("Forbidden: {cause}.")));
        let mut response = Response::new(Full::new(Cursor::new(body)));
        *response.status_mut() = status;
        seal.apply(request.uri().path(), &self.keys.public(), &digest, response.headers_mut());
        response
    }
}

#[cold]
fn refuse(call: Call, error: Error) -> (StatusCode, Base64, Held) {
    match error.code {
        Code::InternalServerError => call.fail(error.code.name(), &error),
        code => call.refuse(code.name(), &error),
    }
    let (status, bytes) = (error.code.status(), messages::Error::from(error).encode_to_vec());
    (status, content_md5(&bytes), Held { bytes, _share: None })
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
