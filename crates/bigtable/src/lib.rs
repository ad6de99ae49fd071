//! A server of Cloud Bigtable's gRPC protocol on a widerow database.
//!
//! `server` reads and authorizes a request, `methods` finds its handler, and `reply` sends the
//! result. Each handler is a method of `Call` that translates its request into library calls.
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

mod call;
mod cost;
mod health;
mod instances;
mod methods;
mod names;
mod read_rows;
mod reply;
mod sample_row_keys;
mod server;
mod tables;
mod writes;

pub use server::Bigtable;
