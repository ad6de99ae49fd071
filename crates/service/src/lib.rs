//! What widerow's protocol servers share: ports, TLS, limits, metrics, logs and shutdown.
//!
//! A [`Protocol`] turns an HTTP request into a response. A [`Server`] gives each protocol a port,
//! and a [`Context`] through which it reads bodies, accounts for memory and reports its calls.
//!
//! ```
//! use bytes::Bytes;
//! use http_body_util::Full;
//! use hyper::{Request, Response, body::Incoming};
//! use widerow_service::{Context, Options, Protocol, Server};
//!
//! struct Echo(Context);
//!
//! impl Protocol for Echo {
//!     const NAME: &str = "echo";
//!     type Body = Full<Bytes>;
//!
//!     fn authenticates(&self) -> bool {
//!         false
//!     }
//!
//!     async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
//!         let call = self.0.begin("Echo");
//!         match self.0.read_body(request.into_body(), 1 << 20).await {
//!             Ok((body, _reservation)) => {
//!                 call.succeed();
//!                 Response::new(Full::new(body))
//!             }
//!             Err(error) => {
//!                 call.refuse("BAD_BODY", &error);
//!                 Response::new(error.to_string().into())
//!             }
//!         }
//!     }
//! }
//!
//! # let dir = tempfile::tempdir()?;
//! let mut server = Server::new(widerow::Database::open(&dir)?, Options::default());
//! let address = server.listen("127.0.0.1:0", Echo)?;
//! assert_ne!(address.port(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batched_writes;
mod body;
mod browser_guard;
mod budget;
mod connection;
mod context;
mod logs;
mod metrics;
mod metrics_port;
mod offload;
mod options;
pub mod protobuf;
mod protocol;
mod security;
mod server;

pub use crate::batched_writes::BatchedWrites;
pub use crate::body::{BodyError, RequestBody};
pub use crate::budget::{Busy, Reservation};
pub use crate::context::Context;
pub use crate::logs::log_to_stderr;
pub use crate::metrics::Call;
pub use crate::offload::{offload, yield_to_other_calls};
pub use crate::options::Options;
pub use crate::protocol::Protocol;
pub use crate::security::{Tls, Token};
pub use crate::server::Server;
