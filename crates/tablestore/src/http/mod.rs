//! Handles an HTTP request: authenticates it, reads and checks its body, has the store run the
//! operation, and signs the response.

mod auth;
mod response;

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response};
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use widerow_service::{BodyError, Context, Protocol, RequestBody, Reservation, offload};

use self::auth::Authenticator;
pub use self::auth::{AccessKey, DEFAULT_SECRET};
use self::response::{ResponseBody, UnsignedResponse};
use crate::error::{ensure, quoted};
use crate::limits::{LIGHT_BYTES, MAX_BODY_BYTES};
use crate::store::{OPERATIONS, Store};
use crate::wire::signature::{content_md5, header, value_of};
use crate::{Code, Error, Result};

/// SDKs read no response until they have sent the whole request. So an oversized request below this
/// size is read and discarded, and the client gets to see the error.
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

/// The [`Protocol`] that serves Tablestore's wide-column operations.
pub struct Tablestore {
    context: Context,
    auth: Authenticator,
    store: Store,
    next_request_id: AtomicU64,
}

impl Tablestore {
    /// Serves the context's database to the holders of `key`. With none, any key id is accepted.
    pub fn new(context: Context, key: Option<AccessKey>) -> Self {
        let (store, next_request_id) = (Store::new(context.clone()), fastrand::u64(..).into());
        Self { context, auth: Authenticator::new(key), store, next_request_id }
    }

    /// Does the work of [`Protocol::call`], for a request with any type of body.
    pub async fn respond(&self, request: Request<impl RequestBody>) -> Response<ResponseBody> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let operation = OPERATIONS.into_iter().find(|name| path.strip_prefix('/') == Some(name));
        let call = self.context.begin(operation.unwrap_or("Other"));
        let key = match head.method {
            Method::POST => self.auth.authenticate(path, &head.headers),
            _ => Err(Error::new(Code::MethodNotAllowed, "Only POST is supported.")),
        };
        let (key, result) = match key {
            Ok(key) => (key, self.execute(&head, body).await),
            Err(error) => (auth::key_for_refusals(), Err(error)),
        };
        let response = match result {
            Ok((bytes, reservation)) => UnsignedResponse::success(call, bytes, reservation).await,
            Err(error) => UnsignedResponse::error(call, error),
        };
        response.sign(&key, &head, self.next_request_id.fetch_add(1, Relaxed))
    }

    /// Runs an authenticated request. Gives the encoded response, and the memory reserved for it.
    async fn execute(
        &self,
        head: &Parts,
        body: impl RequestBody,
    ) -> Result<(Vec<u8>, Reservation)> {
        let Parts { uri, headers, .. } = head;
        let (body, mut reservation) = self.read_body(body).await?;
        let is_heavy = body.len() > LIGHT_BYTES || headers.contains_key(header::COMPRESSION);
        let body =
            offload(is_heavy, async { decode_body(headers, body, &mut reservation) }).await?;
        let operation = uri.path().strip_prefix('/').filter(|_| uri.query().is_none());
        let is_heavy = body.len() > LIGHT_BYTES;
        let work = self.store.dispatch(operation.unwrap_or_default(), body, &mut reservation);
        // Pinning this large future here keeps `offload` from holding a second copy of it.
        let bytes = offload(is_heavy, pin!(work)).await?;
        Ok((bytes, reservation))
    }

    async fn read_body(&self, mut body: impl RequestBody) -> Result<(Bytes, Reservation)> {
        if (MAX_BODY_BYTES as u64 + 1..MAX_DISCARDED_BYTES).contains(&body.size_hint().lower()) {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(self.context.options().stall_timeout, discard).await;
            return Err(too_large());
        }
        self.context.read_body(body, MAX_BODY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge(_) => too_large(),
            BodyError::Busy(busy) => busy.into(),
            _ => Error::new(Code::RequestTimeout, error.to_string()),
        })
    }
}

impl Protocol for Tablestore {
    const NAME: &str = "tablestore";
    type Body = ResponseBody;

    fn authenticates(&self) -> bool {
        self.auth.requires_key()
    }

    fn call(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> {
        self.respond(request)
    }

    fn forbid(&self, request: &Parts, cause: &'static str) -> Response<Self::Body> {
        let error = Error::new(Code::AuthFailed, format!("Forbidden: {cause}."));
        let response = UnsignedResponse::error(self.context.begin("Other"), error);
        response.sign(
            &auth::key_for_refusals(),
            request,
            self.next_request_id.fetch_add(1, Relaxed),
        )
    }
}

/// Checks a request's body against its MD5, and decompresses it if it is compressed.
fn decode_body(headers: &HeaderMap, body: Bytes, reservation: &mut Reservation) -> Result<Bytes> {
    if value_of(headers, &header::CONTENT_MD5) != Some(content_md5(&body).as_bytes()) {
        return Err(Error::new(Code::AuthFailed, "The body does not match x-ots-contentmd5."));
    }
    let Some(compression) = value_of(headers, &header::COMPRESSION) else { return Ok(body) };
    ensure!(compression == b"deflate", "The compression {} is unknown.", quoted(compression));
    reservation.resize(body.len() + MAX_BODY_BYTES)?;
    let plain = decompress_to_vec_zlib_with_limit(&body, MAX_BODY_BYTES);
    plain.map(Bytes::from).map_err(|cause| match cause.status {
        TINFLStatus::HasMoreOutput => too_large(),
        _ => Error::invalid(format!("The body does not inflate: {cause}.")),
    })
}

fn too_large() -> Error {
    let message = format!("The request body is larger than {MAX_BODY_BYTES} bytes.");
    Error::new(Code::RequestBodyTooLarge, message)
}
