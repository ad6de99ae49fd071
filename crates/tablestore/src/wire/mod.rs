//! The protocol's encodings, for both servers and clients: messages, rows and signatures.

pub mod messages;
pub mod plainbuffer;
pub mod signature;

use bytes::Bytes;

use crate::{Error, Result};

/// See [`widerow_service::protobuf::decode`].
pub(crate) fn decode<M: prost::Message + Default>(bytes: Bytes, path: &[u32]) -> Result<M> {
    widerow_service::protobuf::decode(bytes, path).map_err(Error::invalid)
}
