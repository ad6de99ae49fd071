//! Serves `/metrics`: the database's figures and then the server's, in Prometheus's text format.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};

use crate::{Context, Protocol, offload};

pub(crate) struct MetricsPort(pub Context);

impl Protocol for MetricsPort {
    const NAME: &str = "metrics";
    type Body = Full<Bytes>;

    fn authenticates(&self) -> bool {
        self.0.options().token.is_some()
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        let mut response = Response::<Self::Body>::default();
        if !self.0.is_authorized(request.headers()) {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if request.uri().path() != "/metrics" {
            *response.status_mut() = StatusCode::NOT_FOUND;
        } else {
            let (db, shared) = (self.0.db(), &self.0.shared);
            // A damaged file stops the estimate of dead data, but must not hide the other figures.
            let stats = offload(true, async { db.full_stats() }).await;
            let of_database = stats.unwrap_or_else(|_| db.stats()).to_prometheus();
            let of_server = shared.metrics.encode(shared.budget.used_bytes());
            *response.body_mut() = (of_database + &of_server).into();
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        }
        response
    }

    fn forbid(&self, _: &Parts, cause: &'static str) -> Response<Self::Body> {
        let mut response = Response::new(cause.into());
        *response.status_mut() = StatusCode::FORBIDDEN;
        response
    }
}
