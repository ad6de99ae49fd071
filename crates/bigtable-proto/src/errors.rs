//! Constructors of the errors that both the server and the client raise.

use widerow::{Error, ErrorKind};

/// Returns an `InvalidInput` error with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(widerow::Error::invalid(format!($($message)+)));
        }
    };
}

/// An `Unsupported` error.
pub fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// The error for a feature that Bigtable has and widerow's server lacks.
pub fn not_served(feature: &str) -> Error {
    unsupported(format!("widerow does not support {feature}"))
}

/// The error for a response that breaks the protocol.
pub fn malformed(problem: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the server's response is malformed: {problem}"))
}
