//! The trait that each protocol implements.

use std::error::Error;

use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};

/// The handler of the requests on one port, over HTTP/1.1 or HTTP/2.
pub trait Protocol: Send + Sync + 'static {
    /// Its name in logs and metrics.
    const NAME: &'static str;

    /// The body of its responses.
    type Body: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>>
        + Default
        + Send
        + 'static;

    /// Whether it refuses callers who lack a secret. If not, it is served on loopback only, and
    /// the server refuses requests from web pages: see [`Self::forbid`].
    fn authenticates(&self) -> bool;

    /// Answers a request. The future is dropped if the client goes away, and must not block.
    fn call(&self, request: Request<Incoming>)
    -> impl Future<Output = Response<Self::Body>> + Send;

    /// Builds the refusal of a request that may come from a web page. [`Self::call`] never sees it.
    fn forbid(&self, _request: &Parts, _cause: &'static str) -> Response<Self::Body> {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::FORBIDDEN;
        response
    }
}
