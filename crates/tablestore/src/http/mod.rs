//! From an HTTP request to an operation, and from its result to a signed response.

mod auth;

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use jiff::fmt::temporal::DateTimePrinter;
use miniz_oxide::inflate::{DecompressError, TINFLStatus};
use prost::Message;
use widerow_service::{BodyError, Context, Protocol, Reservation, offload};

use self::auth::Keys;
pub use self::auth::{AccessKey, DEFAULT_SECRET};
use crate::error::{ensure, quoted};
use crate::limits::{LIGHT_BYTES, MAX_BODY_BYTES};
use crate::store::{OPERATIONS, Store};
use crate::wire::messages;
use crate::wire::signature::{Base64, Headers, SigningKey, content_md5, header};
use crate::{Code, Error, Result};

/// SDKs read no answer until they have sent all of a request, so this much of an oversized one is
/// read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

const DATES: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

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

    /// Checks the signature of a request, without a connection. For fuzzing.
    #[doc(hidden)]
    pub fn authenticate(&self, path: &str, headers: &HeaderMap) -> Result<()> {
        self.keys.authenticate(path, &Headers::of(headers), headers).map(drop)
    }

    /// The body of the response, and its digest.
    async fn answer(
        &self,
        head: &Parts,
        headers: &Headers<'_>,
        body: Incoming,
    ) -> Result<(Bytes, Base64)> {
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
        let digest = offload(bytes.len() > LIGHT_BYTES, async { content_md5(&bytes) }).await;
        Ok((Bytes::from_owner(Held { bytes, _held: held }), digest))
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

    fn respond(
        &self,
        head: &Parts,
        id: &[u8],
        key: &SigningKey,
        status: StatusCode,
        (body, digest): (Bytes, Base64),
    ) -> Response<Full<Bytes>> {
        let text = |text: &[u8]| text.try_into().unwrap_or(HeaderValue::from_static(""));
        let (mut headers, mut scratch) = (HeaderMap::with_capacity(6), Vec::with_capacity(128));
        let _ = DATES.print_timestamp(&jiff::Timestamp::now(), &mut scratch);
        headers.insert(header::CONTENT_MD5, text(digest.as_bytes()));
        headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("protocol buffer") });
        headers.insert(header::DATE, text(&scratch));
        headers.insert(header::REQUEST_ID, self.next_request_id.fetch_add(1, Relaxed).into());
        let signature = key.sign_response(head.uri.path(), &Headers::of(&headers));
        scratch.clear();
        let id = if id.is_ascii() { id } else { &[] };
        for part in [&b"OTS "[..], id, b":", signature.as_bytes()] {
            scratch.extend_from_slice(part);
        }
        headers.insert(AUTHORIZATION, text(&scratch));
        let mut response = Response::new(Full::new(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

impl Protocol for Tablestore {
    const NAME: &str = "tablestore";
    type Body = Full<Bytes>;

    fn authenticates(&self) -> bool {
        self.keys.are_required()
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        let (head, body) = request.into_parts();
        let name = head.uri.path().strip_prefix('/');
        let call =
            self.context.begin(OPERATIONS.iter().find(|it| name == Some(it)).unwrap_or(&"Other"));
        let headers = Headers::of(&head.headers);
        let id = headers.get(&header::ACCESS_KEY_ID).unwrap_or_default();
        let key = match head.method {
            Method::POST => self.keys.authenticate(head.uri.path(), &headers, &head.headers),
            _ => Err(Error::new(Code::MethodNotAllowed, "Only POST is supported.")),
        };
        let (key, answer) = match key {
            Ok(key) => (key, self.answer(&head, &headers, body).await),
            // A stranger gets nothing that was made with the secret.
            Err(error) => (self.keys.public(), Err(error)),
        };
        match answer {
            Ok(body) => {
                call.succeed();
                self.respond(&head, id, &key, StatusCode::OK, body)
            }
            Err(error) => {
                match error.code {
                    Code::InternalServerError => call.fail(error.code.name(), &error),
                    code => call.refuse(code.name(), &error),
                }
                let (status, message) = (error.code.status(), messages::Error::from(error));
                let body = message.encode_to_vec();
                let digest = content_md5(&body);
                self.respond(&head, id, &key, status, (body.into(), digest))
            }
        }
    }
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
struct Held {
    bytes: Vec<u8>,
    _held: Reservation,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
