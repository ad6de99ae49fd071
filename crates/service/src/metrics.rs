//! The metrics port, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode};
use widerow::Stats;

use crate::call::BUCKET_SECONDS;
use crate::context::Shared;
use crate::{Context, Protocol};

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
            let mut page = Page::default();
            write_server(&mut page, &self.0.shared);
            write_engine(&mut page, &self.0.db().stats());
            *response.body_mut() = page.0.into();
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        }
        response
    }
}

fn write_engine(page: &mut Page, stats: &Stats) {
    page.gauge("log_bytes", "Commits that a recovery would replay.", stats.log_bytes);
    page.gauge("memtable_bytes", "Memory for recent writes.", stats.memtable_bytes);
    page.gauge("cache_bytes", "Memory for blocks, indexes and filters.", stats.cache_bytes);
    page.gauge("pinned_bytes", "Replaced files that readers keep on disk.", stats.pinned_bytes);
    let failing = u8::from(stats.background_error.is_some());
    page.gauge("background_failing", "Whether background work last failed.", failing);
    page.counter("delayed_writes_total", "Commits that were paced.", stats.delayed_writes);
    page.counter("logged_bytes_total", "Written to the log.", stats.logged_bytes);
    page.counter("flushed_bytes_total", "Written by flushes.", stats.flushed_bytes);
    page.counter("compacted_bytes_total", "Written by compactions.", stats.compacted_bytes);
    page.declare("table_file_bytes", "gauge", "The size of a table's files.");
    for table in &stats.tables {
        page.sample("table_file_bytes", &[("table", &table.name)], table.file_bytes);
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
#[derive(Default)]
struct Page(String);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.declare(name, "gauge", help);
        self.sample(name, &[], value);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.declare(name, "counter", help);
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
