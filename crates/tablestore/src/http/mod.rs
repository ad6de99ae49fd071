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
use hyper::{Method, Request, Response, Uri};
use miniz_oxide::inflate::{DecompressError, TINFLStatus};
use widerow_service::{BodyError, Context, Protocol, RequestBody, Reservation, offload};

use self::auth::Authenticator;
pub use self::auth::{AccessKey, DEFAULT_SECRET};
use self::response::{ResponseBody, UnsignedResponse};
use crate::error::{ensure, quoted};
use crate::limits::{LIGHT_BYTES, MAX_BODY_BYTES};
use crate::store::{OPERATIONS, Store};
use crate::wire::signature::{Headers, content_md5, header};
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
        let (path, headers) = (head.uri.path(), Headers::of(&head.headers));
        let operation = OPERATIONS.into_iter().find(|name| path.strip_prefix('/') == Some(name));
        let call = self.context.begin(operation.unwrap_or("Other"));
        let key = match head.method {
            Method::POST => self.auth.authenticate(path, &headers, &head.headers),
            _ => Err(Error::new(Code::MethodNotAllowed, "Only POST is supported.")),
        };
        let (key, result) = match key {
            Ok(key) => (key, self.execute(&head.uri, &headers, body).await),
            Err(error) => (auth::key_for_refusals(), Err(error)),
        };
        let response = match result {
            Ok((bytes, reservation)) => UnsignedResponse::success(call, bytes, reservation).await,
            Err(error) => UnsignedResponse::error(call, error),
        };
        response.sign(&key, path, &headers, self.next_request_id.fetch_add(1, Relaxed))
    }

    /// Runs an authenticated request. Gives the encoded response, and the memory reserved for it.
    async fn execute(
        &self,
        uri: &Uri,
        headers: &Headers<'_>,
        body: impl RequestBody,
    ) -> Result<(Vec<u8>, Reservation)> {
        let (body, mut reservation) = self.read_body(body).await?;
        let is_heavy = body.len() > LIGHT_BYTES || headers.get(&header::COMPRESSION).is_some();
        let body =
            offload(is_heavy, async { decode_body(headers, body, &mut reservation) }).await?;
        let operation = uri.path().strip_prefix('/').filter(|_| uri.query().is_none());
        let is_heavy = body.len() > LIGHT_BYTES;
        let bytes = {
            // Pinning this large future here keeps `offload` from holding a second copy of it.
            let work =
                pin!(self.store.dispatch(operation.unwrap_or_default(), body, &mut reservation));
            offload(is_heavy, work).await?
        };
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
        self.auth.requires_key()
    }

    fn call(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> {
        self.respond(request)
    }

    fn forbid(&self, request: &Request<Incoming>, cause: &'static str) -> Response<Self::Body> {
        let error = Error::new(Code::AuthFailed, format!("Forbidden: {cause}."));
        let response = UnsignedResponse::error(self.context.begin("Other"), error);
        let (key, headers) = (auth::key_for_refusals(), Headers::of(request.headers()));
        response.sign(
            &key,
            request.uri().path(),
            &headers,
            self.next_request_id.fetch_add(1, Relaxed),
        )
    }
}

/// Checks a request's body against its MD5, and decompresses it if it is compressed.
fn decode_body(
    headers: &Headers<'_>,
    mut body: Bytes,
    reservation: &mut Reservation,
) -> Result<Bytes> {
    if headers.get(&header::CONTENT_MD5) != Some(content_md5(&body).as_bytes()) {
        return Err(Error::new(Code::AuthFailed, "The body does not match x-ots-contentmd5."));
    }
    if let Some(compression) = headers.get(&header::COMPRESSION) {
        ensure!(compression == b"deflate", "The compression {} is unknown.", quoted(compression));
        reservation.resize(body.len() + MAX_BODY_BYTES)?;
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
