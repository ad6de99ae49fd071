//! A server for the wide-column protocol of Alibaba Cloud's Tablestore.
//!
//! [`Tablestore`] plugs into a [`widerow_service::Server`]. A request passes through `http`, which
//! checks its signature, to `store`, which turns it into the library's mutations and reads.
//!
//! ```
//! use widerow_service::{Options, Server};
//! use widerow_tablestore::{AccessKey, Tablestore};
//!
//! # let dir = tempfile::tempdir()?;
//! let mut server = Server::new(widerow::Database::open(&dir)?, Options::default());
//! let key = AccessKey::new("id", "secret")?;
//! server.listen("127.0.0.1:0", |context| Tablestore::new(context, Some(key)))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod http;
mod key;
mod limits;
mod store;
pub mod wire;

pub use crate::error::{Code, Error, Result};
pub use crate::http::{AccessKey, DEFAULT_SECRET, Tablestore};
pub use crate::key::KeySchema;
pub use crate::store::OPERATIONS;
