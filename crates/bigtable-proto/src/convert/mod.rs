//! Conversions from messages to the library's types (`decode`), and back (`encode`).
//!
//! The server decodes requests and encodes responses, and the client does the opposite.

pub mod bookmark;
pub mod chunk_reader;
pub mod chunk_writer;
pub mod filter;
pub mod mutation;
pub mod ranges;
pub mod schema;
pub mod status;
pub mod value;
