//! Sets up the server's structured logging.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Writes this process's events to standard error, as one JSON object a line.
///
/// Other crates log only warnings and errors, since their debug output may show secret headers.
pub fn log_to_stderr(level: LevelFilter) -> io::Result<()> {
    let targets =
        Targets::new().with_target("widerow", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_writer(io::stderr);
    let subscriber = tracing_subscriber::registry().with(lines.log_internal_errors(false));
    subscriber.with(targets).try_init().map_err(io::Error::other)
}
