//! Messages to the library's plain data (`decode`), and back (`encode`).
//!
//! The server decodes requests and encodes responses, and the client does the opposite. Each pair
//! stands side by side.

pub mod chunks;
pub mod filter;
pub mod mutation;
pub mod ranges;
pub mod schema;
pub mod status;
pub mod value;

use widerow::{Error, ErrorKind};

/// Refuses the call as invalid, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(widerow::Error::invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

pub fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// For what Bigtable has and the server lacks.
pub fn not_served(feature: &str) -> Error {
    unsupported(format!("widerow does not support {feature}"))
}

/// For a response that breaks the protocol.
pub fn malformed(problem: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the server's response is malformed: {problem}"))
}
