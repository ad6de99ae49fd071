//! The client, for a widerow server or for Cloud Bigtable. Its methods mirror the library's.
//!
//! The `widerow-client` crate puts it behind the same handles as an embedded database.

mod bulk;
mod connect;
mod instance;
mod resolve;
mod retention;
mod retry;
mod scan;
mod table;
mod write;

pub use connect::Options;
pub use instance::Instance;
pub use scan::Scan;
pub use table::Table;

/// Puts the rows of an encoded response together, as a scan would. For fuzzing.
#[doc(hidden)]
pub fn read_chunks(response: &[u8]) {
    let response: crate::proto::data::ReadRowsResponse =
        prost::Message::decode(response).unwrap_or_default();
    let mut reader = crate::convert::chunks::Reader::default();
    let _ = response.chunks.into_iter().try_for_each(|chunk| {
        reader.push(chunk)?;
        reader.take_row(None).and_then(|_| reader.take_part(None)).map(drop)
    });
}
