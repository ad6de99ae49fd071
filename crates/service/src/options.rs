//! A server's settings, and their defaults.

use std::num::NonZeroUsize;
use std::thread::available_parallelism;
use std::time::Duration;

use crate::{Tls, Token};

/// Settings for all the ports of a [`Server`](crate::Server).
#[derive(Clone, Debug)]
pub struct Options {
    /// If set, every port uses TLS.
    pub tls: Option<Tls>,
    /// The token that [`Context::is_authorized`](crate::Context::is_authorized) requires.
    pub token: Option<Token>,
    /// Allows a port beyond loopback that lacks TLS or authentication.
    pub insecure: bool,
    /// The threads of [`run_until_signal`](crate::Server::run_until_signal); long calls get further
    /// ones. The default leaves one core to the database's own threads and to local clients, since
    /// threads that share a core slow each other.
    pub threads: NonZeroUsize,
    /// The most connections to one port. Further ones wait to be accepted.
    pub max_connections: usize,
    /// The most bytes of requests and responses in flight, over all ports.
    pub budget_bytes: usize,
    /// How long a client may stall: in a handshake, in a request, or in reading a response.
    pub stall_timeout: Duration,
    /// An HTTP/2 connection that starts no request for this long is closed, once its calls have
    /// ended. An idle HTTP/1 connection counts as stalled.
    pub idle_timeout: Duration,
    /// How long running calls get to finish when the server stops.
    pub drain_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let cores = available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            tls: None,
            token: None,
            insecure: false,
            threads: NonZeroUsize::new(cores - 1).unwrap_or(NonZeroUsize::MIN),
            max_connections: 1024,
            budget_bytes: 1 << 30,
            stall_timeout: Duration::from_mins(1),
            idle_timeout: Duration::from_mins(10),
            drain_timeout: Duration::from_secs(10),
        }
    }
}
