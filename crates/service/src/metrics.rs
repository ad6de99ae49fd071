//! The metrics port, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode};

use crate::call::BUCKET_SECONDS;
use crate::context::Shared;
use crate::{Context, Protocol, offload};

pub(crate) struct Metrics(pub Context);

impl Protocol for Metrics {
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
            let db = self.0.db();
            // A damaged file stops the estimate of dead data, but must not hide the other figures.
            let stats = offload(true, async { db.full_stats() }).await;
            let mut page = Page(stats.unwrap_or_else(|_| db.stats()).to_prometheus());
            write_server(&mut page, &self.0.shared);
            *response.body_mut() = page.0.into();
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        }
        response
    }

    fn forbid(&self, _: &Request<Incoming>, cause: &'static str) -> Response<Self::Body> {
        let mut response = Response::new(cause.into());
        *response.status_mut() = StatusCode::FORBIDDEN;
        response
    }
}

fn write_server(page: &mut Page, shared: &Shared) {
    page.gauge("connections", "Open connections.", shared.connections.load(Relaxed));
    page.gauge("requests_in_flight", "Running calls.", shared.tallies.running.load(Relaxed));
    page.gauge("in_flight_bytes", "Memory that running calls hold.", shared.budget.used_bytes());

    let ended = BTreeMap::from_iter(shared.tallies.ended.lock().clone());
    page.declare("requests_total", "counter", "Calls that have ended.");
    for (&(protocol, method), tally) in &ended {
        for (code, count) in &tally.by_code {
            let labels = [("protocol", protocol), ("method", method), ("code", code)];
            page.sample("requests_total", &labels, count);
        }
    }
    page.declare("request_duration_seconds", "histogram", "How long calls took.");
    for (&(protocol, method), tally) in &ended {
        let labels = [("protocol", protocol), ("method", method)];
        let bounds = BUCKET_SECONDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let mut count = 0;
        for (bound, calls) in bounds.zip(tally.buckets) {
            count += calls;
            let labels = [labels[0], labels[1], ("le", &bound)];
            page.sample("request_duration_seconds_bucket", &labels, count);
        }
        page.sample("request_duration_seconds_sum", &labels, tally.seconds);
        page.sample("request_duration_seconds_count", &labels, count);
    }
}

/// Metrics as text. Every name gets the prefix `widerow_`.
struct Page(String);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.declare(name, "gauge", help);
        self.sample(name, &[], value);
    }

    fn declare(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP widerow_{name} {help}\n# TYPE widerow_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels = Vec::from_iter(labels.iter().map(|(label, text)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{label}=\"{text}\"")
        }));
        self.0 += &match labels.join(",").as_str() {
            "" => format!("widerow_{name} {value}\n"),
            labels => format!("widerow_{name}{{{labels}}} {value}\n"),
        };
    }
}
