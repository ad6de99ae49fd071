//! The server's own metrics, and [`Call`], which records each call in them and in the log.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use prometheus::{HistogramVec, IntCounterVec, IntGauge, Registry, TextEncoder};
use tracing::{debug, error, field};

/// The upper bounds of the latency histogram's buckets.
const BUCKET_SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

#[derive(Debug)]
pub(crate) struct Metrics {
    registry: Registry,
    pub connections: IntGauge,
    in_flight_bytes: IntGauge,
    requests_in_flight: IntGauge,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
}

impl Metrics {
    /// Fails only if a name below is invalid or repeated.
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("widerow".into()), None)?;
        let gauge =
            |name, help| prometheus::register_int_gauge_with_registry!(name, help, registry);
        Ok(Self {
            connections: gauge("connections", "Open connections.")?,
            in_flight_bytes: gauge("in_flight_bytes", "Memory that running calls hold.")?,
            requests_in_flight: gauge("requests_in_flight", "Running calls.")?,
            requests: prometheus::register_int_counter_vec_with_registry!(
                "requests_total",
                "Calls that have ended.",
                &["protocol", "method", "code"],
                registry
            )?,
            request_seconds: prometheus::register_histogram_vec_with_registry!(
                "request_duration_seconds",
                "How long calls took.",
                &["protocol", "method"],
                BUCKET_SECONDS.into(),
                registry
            )?,
            registry,
        })
    }

    /// Gives the metrics in Prometheus's text format. `in_flight_bytes` comes from the budget.
    pub fn encode(&self, in_flight_bytes: usize) -> String {
        self.in_flight_bytes.set(in_flight_bytes as i64);
        let families = self.registry.gather();
        TextEncoder.encode_to_string(&families).expect("a registry gives no empty family")
    }
}

/// A running call. If it is dropped before one of its methods ends it, it counts as `CANCELLED`.
#[derive(Debug)]
#[must_use]
pub struct Call {
    metrics: Arc<Metrics>,
    protocol: &'static str,
    method: &'static str,
    start: Instant,
    code: &'static str,
}

impl Call {
    pub(crate) fn begin(
        metrics: Arc<Metrics>,
        protocol: &'static str,
        method: &'static str,
    ) -> Self {
        metrics.requests_in_flight.inc();
        Self { metrics, protocol, method, start: Instant::now(), code: "CANCELLED" }
    }

    /// Ends the call with the code `OK`.
    pub fn succeed(self) {
        self.end("OK", None);
    }

    /// Ends a call that the client got wrong, or should try again.
    pub fn refuse(self, code: &'static str, cause: &dyn Display) {
        self.end(code, Some(cause));
    }

    /// Ends a call that the server could not carry out. This is logged as an error.
    pub fn fail(mut self, code: &'static str, cause: &dyn Display) {
        self.code = code;
        error!(protocol = self.protocol, method = self.method, code, %cause, "call failed");
    }

    fn end(mut self, code: &'static str, cause: Option<&dyn Display>) {
        self.code = code;
        debug!(
            protocol = self.protocol,
            method = self.method,
            code,
            cause = cause.map(field::display),
            seconds = self.start.elapsed().as_secs_f64(),
            "call ended"
        );
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let Self { metrics, protocol, method, start, code } = &*self;
        let seconds = start.elapsed().as_secs_f64();
        metrics.requests_in_flight.dec();
        metrics.requests.with_label_values(&[protocol, method, code]).inc();
        metrics.request_seconds.with_label_values(&[protocol, method]).observe(seconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_counted_by_protocol_method_and_code() {
        let metrics = Arc::new(Metrics::new().unwrap());
        let [succeeded, dropped, _running] =
            [(); 3].map(|()| Call::begin(metrics.clone(), "p", "m"));
        succeeded.succeed();
        drop(dropped);
        let text = metrics.encode(7);
        for line in [
            "widerow_in_flight_bytes 7",
            "widerow_requests_in_flight 1",
            r#"widerow_requests_total{code="OK",method="m",protocol="p"} 1"#,
            r#"widerow_requests_total{code="CANCELLED",method="m",protocol="p"} 1"#,
            r#"widerow_request_duration_seconds_bucket{method="m",protocol="p",le="30"} 2"#,
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
        }
    }
}
