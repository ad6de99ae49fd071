//! Errors and status codes.
//!
//! Several kinds of error share a code, so the native dialect also sends the kind's name.

use std::error::Error as _;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use widerow::{Error, ErrorKind};

use crate::messages::any;
use crate::messages::data::{NativeStatus, StatusExtension};
use crate::messages::rpc::{self, ErrorInfo};
use crate::{Dialect, KIND_HEADER};

/// A message may quote a long key, and clients limit the size of headers.
const MAX_MESSAGE_CHARS: usize = 500;
const LARGE_ROW_REASON: &str = "LargeRowReadError";

/// Each kind, with its name in the native dialect and its code. Clients send a call again after
/// `Unavailable` and `Aborted`, so those are given only when nothing has changed.
const KINDS: &[(ErrorKind, &str, Code)] = &[
    (ErrorKind::InvalidInput, "invalid-input", Code::InvalidArgument),
    (ErrorKind::NotFound, "not-found", Code::NotFound),
    (ErrorKind::AlreadyExists, "already-exists", Code::AlreadyExists),
    (ErrorKind::WrongType, "wrong-type", Code::FailedPrecondition),
    (ErrorKind::Overflow, "overflow", Code::OutOfRange),
    (ErrorKind::ConditionFailed, "condition-failed", Code::FailedPrecondition),
    (ErrorKind::RowTooLarge, "row-too-large", Code::FailedPrecondition),
    (ErrorKind::Closed, "closed", Code::Unavailable),
    (ErrorKind::ReadOnly, "read-only", Code::FailedPrecondition),
    (ErrorKind::Unsupported, "unsupported", Code::Unimplemented),
    (ErrorKind::Denied, "denied", Code::Unauthenticated),
    (ErrorKind::Unavailable, "unavailable", Code::Unavailable),
    (ErrorKind::Locked, "locked", Code::Unavailable),
    (ErrorKind::Busy, "busy", Code::Unavailable),
    (ErrorKind::Conflict, "conflict", Code::Aborted),
    (ErrorKind::ClockInDoubt, "clock-in-doubt", Code::Unavailable),
    (ErrorKind::NoSpace, "no-space", Code::ResourceExhausted),
    (ErrorKind::TooManyFiles, "too-many-files", Code::Unavailable),
    (ErrorKind::Io, "io", Code::Internal),
    (ErrorKind::OutcomeUnknown, "outcome-unknown", Code::Unknown),
    (ErrorKind::Corrupt, "corrupt", Code::DataLoss),
    (ErrorKind::UnsupportedFormat, "unsupported-format", Code::DataLoss),
];

/// The status for an error. If its source is a status, as from [`with_code`], that one is used.
pub fn encode(error: &Error, dialect: Dialect) -> Status {
    let known = KINDS.iter().find(|(kind, ..)| *kind == error.kind());
    let code = match known {
        // A missing file is not a missing table.
        Some((ErrorKind::NotFound, ..)) if error.path().is_some() => Code::Internal,
        _ => known.map_or(Code::Internal, |&(.., code)| code),
    };
    let mut status = match error.source().and_then(|source| source.downcast_ref::<Status>()) {
        Some(chosen) => chosen.clone(),
        None => Status::new(code, format!("{:.MAX_MESSAGE_CHARS$}", error.to_string())),
    };
    if let (Dialect::Native, Some((_, name, _))) = (dialect, known) {
        status.metadata_mut().insert(KIND_HEADER, MetadataValue::from_static(name));
    }
    status
}

/// The error for a status. It is [`ErrorKind::OutcomeUnknown`] if the status does not say whether
/// the call took effect.
pub fn decode(status: &Status) -> Error {
    let error = match stated_kind(status).or_else(|| implied_kind(status)) {
        Some(kind) => Error::new(kind, status.message()),
        None => {
            let message = format!("{}: {}", name(status.code()), status.message());
            Error::new(ErrorKind::OutcomeUnknown, message)
        }
    };
    error.with_source(status.clone())
}

/// The kind that a widerow server has named.
pub fn stated_kind(status: &Status) -> Option<ErrorKind> {
    let stated = status.metadata().get(KIND_HEADER)?;
    KINDS.iter().find(|(_, name, _)| stated == *name).map(|&(kind, ..)| kind)
}

/// The kind that a status code stands for, where the server has named none.
fn implied_kind(status: &Status) -> Option<ErrorKind> {
    Some(match status.code() {
        Code::InvalidArgument | Code::OutOfRange => ErrorKind::InvalidInput,
        Code::NotFound => ErrorKind::NotFound,
        Code::AlreadyExists => ErrorKind::AlreadyExists,
        Code::FailedPrecondition if is_about_a_large_row(status) => ErrorKind::RowTooLarge,
        // A setting forbids the call. Bigtable reports a false condition in its response instead.
        Code::FailedPrecondition | Code::Unimplemented => ErrorKind::Unsupported,
        Code::Unauthenticated | Code::PermissionDenied => ErrorKind::Denied,
        Code::ResourceExhausted => ErrorKind::Busy,
        Code::DataLoss => ErrorKind::Corrupt,
        _ => return None,
    })
}

/// The status of one entry of MutateRows.
pub fn encode_entry(error: &Error, dialect: Dialect) -> NativeStatus {
    let status = encode(error, dialect);
    let kind = status.metadata().get(KIND_HEADER).and_then(|name| name.to_str().ok());
    let (code, message) = (status.code() as i32, status.message().into());
    NativeStatus {
        base: rpc::Status { code, message, details: Vec::new() },
        native: StatusExtension { kind: kind.unwrap_or_default().into() },
    }
}

/// The status of one entry of MutateRows, in the form of a whole call's.
pub fn decode_entry(entry: &NativeStatus) -> Status {
    let details = entry.encode_to_vec().into();
    let mut status = Status::with_details(entry.base.code.into(), &entry.base.message, details);
    if let Ok(kind) = entry.native.kind.parse() {
        status.metadata_mut().insert(KIND_HEADER, kind);
    }
    status
}

/// An error for which the protocol has another code than that of its kind.
pub fn with_code(kind: ErrorKind, code: Code, message: &str) -> Error {
    Error::new(kind, message).with_source(Status::new(code, message))
}

/// The error for a row that is too large to read, with the details by which Java's client skips it.
pub fn large_row(key: &[u8], max_bytes: usize) -> Error {
    let message = format!("a row is larger than {max_bytes} bytes; read it with a filter");
    let info = ErrorInfo {
        reason: LARGE_ROW_REASON.into(),
        domain: "bigtable.googleapis.com".into(),
        metadata: [("rowKeyBase64Encoded".into(), BASE64_STANDARD.encode(key))].into(),
    };
    let status = rpc::Status {
        code: Code::FailedPrecondition as i32,
        message: message.clone(),
        details: vec![any("google.rpc.ErrorInfo", &info)],
    };
    let details = status.encode_to_vec().into();
    let status = Status::with_details(Code::FailedPrecondition, &message, details);
    Error::new(ErrorKind::RowTooLarge, message).with_source(status)
}

fn is_about_a_large_row(status: &Status) -> bool {
    let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
    let mut infos = details.iter().filter_map(|any| ErrorInfo::decode(&*any.value).ok());
    infos.any(|info| info.reason == LARGE_ROW_REASON)
}

/// A code's name, as gRPC spells it.
pub fn name(code: Code) -> &'static str {
    rpc::Code::try_from(code as i32).unwrap_or(rpc::Code::Unknown).as_str_name()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_native_dialect() {
        for &(kind, ..) in KINDS {
            let error = Error::new(kind, "cannot increment or append");
            let headers = encode(&error, Dialect::Native).into_http::<()>().into_parts().0.headers;
            let of_call = Status::from_header_map(&headers).unwrap();
            for status in [of_call, decode_entry(&encode_entry(&error, Dialect::Native))] {
                assert_eq!(format!("{:?}", decode(&status)), format!("{error:?}"));
            }
        }
    }

    #[test]
    fn bigtables_failed_precondition_is_never_a_failed_condition() {
        let kind = |error: &Error| decode(&encode(error, Dialect::Bigtable)).kind();
        for sent in [ErrorKind::ReadOnly, ErrorKind::WrongType, ErrorKind::RowTooLarge] {
            assert_eq!(kind(&Error::new(sent, "cannot increment")), ErrorKind::Unsupported);
        }
        assert_eq!(kind(&large_row(b"k", 1)), ErrorKind::RowTooLarge);
    }
}
