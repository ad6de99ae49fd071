//! The choice that each handle holds, between the library and the gRPC client.

use widerow::{Error, ErrorKind, Result};

/// Where a handle's tables are.
#[derive(Clone, Debug)]
pub enum Backend<E, R> {
    Embedded(E),
    Remote(R),
}

impl<E, R> Backend<E, R> {
    /// The library's handle, or an `Unsupported` error.
    pub fn embedded(&self) -> Result<&E> {
        let message = "only a database in a directory can do this, not a remote one";
        match self {
            Self::Embedded(handle) => Ok(handle),
            Self::Remote(_) => Err(Error::new(ErrorKind::Unsupported, message)),
        }
    }
}
