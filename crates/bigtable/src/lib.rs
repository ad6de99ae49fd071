//! Cloud Bigtable's gRPC protocol: a server on a widerow database, and a client.
//!
//! [`proto`] declares the messages. `convert` turns them into the library's plain data and back,
//! for both the [server](Bigtable) and the [`client`].
//!
//! ```
//! use widerow_bigtable::Bigtable;
//! use widerow_service::{Options, Server};
//!
//! # let dir = tempfile::tempdir()?;
//! let mut server = Server::new(widerow::Database::open(&dir)?, Options::default());
//! let address = server.listen("127.0.0.1:0", Bigtable::new)?;
//! println!("export BIGTABLE_EMULATOR_HOST={address}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod client;
mod convert;
pub mod proto;
mod server;

pub use server::Bigtable;
