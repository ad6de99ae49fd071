//! Tablestore's error codes, and the mapping of the library's errors to them.

use hyper::StatusCode;
use widerow::ErrorKind;
use widerow_service::Busy;

/// The result of a request, or of a part of one.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($code:ident = $status:ident,)*) => {
        /// The codes that this server answers with.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("`OTS", stringify!($code), "`")] $code,)*
        }

        impl Code {
            /// The code as it is sent.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => concat!("OTS", stringify!($code)),)*
                }
            }

            /// The HTTP status that goes with it.
            pub fn status(self) -> StatusCode {
                match self {
                    $(Self::$code => StatusCode::$status,)*
                }
            }
        }
    };
}

// The SDKs repeat any request after `RowOperationConflict` or `ServerBusy`, even an increment, so
// those two may be given only when nothing has changed.
codes! {
    ParameterInvalid = BAD_REQUEST,
    InvalidPK = BAD_REQUEST,
    DataOutOfRange = BAD_REQUEST,
    OutOfTransactionDataSizeLimit = BAD_REQUEST,
    AuthFailed = FORBIDDEN,
    ConditionCheckFail = FORBIDDEN,
    ObjectNotExist = NOT_FOUND,
    SessionNotExist = NOT_FOUND,
    MethodNotAllowed = METHOD_NOT_ALLOWED,
    RequestTimeout = REQUEST_TIMEOUT,
    ObjectAlreadyExist = CONFLICT,
    RowOperationConflict = CONFLICT,
    SessionBusy = CONFLICT,
    RequestBodyTooLarge = PAYLOAD_TOO_LARGE,
    InternalServerError = INTERNAL_SERVER_ERROR,
    ServerBusy = SERVICE_UNAVAILABLE,
    ServerUnavailable = SERVICE_UNAVAILABLE,
}

/// A refusal or a failure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind it is.
    pub code: Code,
    /// The reason. It has Tablestore's own wording where programs are known to match on that.
    pub message: String,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::ParameterInvalid, message)
    }

    pub(crate) fn unsupported(feature: &str) -> Self {
        Self::invalid(format!("widerow does not support {feature}."))
    }

    pub(crate) fn no_table() -> Self {
        Self::new(Code::ObjectNotExist, "Requested table does not exist.")
    }

    pub(crate) fn conflict() -> Self {
        Self::new(Code::RowOperationConflict, "Data is being modified by the other request.")
    }
}

/// Refuses the request as invalid, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// Refuses the request if it asks for a feature that this server lacks.
pub(crate) fn refuse_feature(feature: &str, is_asked: bool) -> Result<()> {
    if is_asked { Err(Error::unsupported(feature)) } else { Ok(()) }
}

/// Quotes, escapes and truncates a client's text, for use in an error message.
pub(crate) fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    format!("'{}'", text[..text.len().min(300)].escape_ascii())
}

impl From<widerow::Error> for Error {
    fn from(error: widerow::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            InvalidInput | WrongType | Overflow => Self::invalid(error.to_string()),
            RowTooLarge => Self::invalid("The row is too large to read whole. Name its columns."),
            ConditionFailed => Self::new(Code::ConditionCheckFail, "Condition check failed."),
            NotFound if error.path().is_none() => Self::no_table(),
            AlreadyExists => Self::new(Code::ObjectAlreadyExist, "Requested table already exists."),
            Conflict => Self::conflict(),
            ErrorKind::Busy | ClockInDoubt => Self::new(Code::ServerBusy, error.to_string()),
            Closed => Self::new(Code::ServerUnavailable, error.to_string()),
            _ => Self::new(Code::InternalServerError, error.to_string()),
        }
    }
}

/// The SDKs retry on this code, so an operation must reserve its memory before it changes anything.
impl From<Busy> for Error {
    fn from(busy: Busy) -> Self {
        Self::new(Code::ServerBusy, busy.to_string())
    }
}
