//! The gRPC client, for a widerow server or for Cloud Bigtable. Its methods mirror the library's.
//!
//! A file depends only on those listed before it:
//!
//! 1. `options`, `retry`, `connection` and `call` make a call, and repeat it where that is safe.
//! 2. `retention`, `table` and `instance` describe and administer tables.
//! 3. `scan` and `read` read rows.
//! 4. `send`, `read_modify_write`, `write` and `bulk` write them.

mod bulk;
mod call;
mod connection;
mod instance;
mod options;
mod read;
mod read_modify_write;
mod retention;
mod retry;
mod scan;
mod send;
mod table;
mod write;

pub use instance::Instance;
pub use options::RemoteOptions;
pub use scan::Scan;
pub use table::Table;
