//! Errors and status codes.

use tonic::{Code, Status};
use widerow::{Error, ErrorKind};

/// Clients send a call again after `Unavailable`, so that is given only when nothing has changed.
pub fn encode(error: &Error) -> Status {
    use ErrorKind::*;
    let code = match error.kind() {
        InvalidInput => Code::InvalidArgument,
        NotFound if error.path().is_none() => Code::NotFound,
        AlreadyExists => Code::AlreadyExists,
        WrongType | ConditionFailed | RowTooLarge | ReadOnly => Code::FailedPrecondition,
        Overflow => Code::OutOfRange,
        Unsupported => Code::Unimplemented,
        Denied => Code::Unauthenticated,
        Busy | Closed | Unavailable | TooManyFiles => Code::Unavailable,
        NoSpace => Code::ResourceExhausted,
        Corrupt | UnsupportedFormat => Code::DataLoss,
        OutcomeUnknown => Code::Unknown,
        _ => Code::Internal,
    };
    Status::new(code, error.to_string())
}

/// A code that does not say what became of the call is [`ErrorKind::OutcomeUnknown`].
pub fn decode(code: Code, message: &str) -> Error {
    use ErrorKind::*;
    let kind = match code {
        Code::InvalidArgument => InvalidInput,
        Code::NotFound => NotFound,
        Code::AlreadyExists => AlreadyExists,
        Code::FailedPrecondition if message.contains("increment") => WrongType,
        Code::FailedPrecondition if message.contains("append") => WrongType,
        Code::FailedPrecondition => ConditionFailed,
        Code::OutOfRange => Overflow,
        Code::Unimplemented => Unsupported,
        Code::Unauthenticated | Code::PermissionDenied => Denied,
        Code::ResourceExhausted => Busy,
        Code::DataLoss => Corrupt,
        _ => return Error::new(OutcomeUnknown, format!("{}: {message}", name(code))),
    };
    Error::new(kind, message)
}

/// As gRPC spells it.
pub fn name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    NAMES[code as usize]
}
