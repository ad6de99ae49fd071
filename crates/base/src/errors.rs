//! Constructors for the errors that several crates raise. They are not part of the public API.

use std::path::Path;
use std::{fmt, io};

use crate::{Error, ErrorKind, Result};

/// Refuses a `size` above `limit`. `what` names the quantity, with its unit.
#[inline]
pub fn check_limit(what: &str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        return Err(Error::invalid(format!("{what} is {size}; the limit is {limit}")));
    }
    Ok(())
}

/// The error for a family that the table lacks.
pub fn no_family(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the table has no family {name:?}"))
}

/// The error for a variant of a non-exhaustive enum that the caller does not handle.
pub fn unknown_variant(variant: &impl fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{variant:?} is not supported here"))
}

/// The error for a row that fails a required condition.
pub fn condition_failed(key: &[u8]) -> Error {
    let message = format!("the row \"{}\" fails its condition", key.escape_ascii());
    Error::new(ErrorKind::ConditionFailed, message)
}

/// An error about the file at `path`, which the message starts with.
#[cold]
pub fn in_file(kind: ErrorKind, path: &Path, problem: impl fmt::Display) -> Error {
    Error::new(kind, format!("{}: {problem}", path.display())).with_path(Some(path))
}

/// Corruption found in `path` at byte `offset`.
pub fn corrupt(path: &Path, offset: u64, problem: impl fmt::Display) -> Error {
    in_file(ErrorKind::Corrupt, path, format_args!("damaged at offset {offset}: {problem}"))
}

/// A failed file call. `action` completes the words "cannot ...".
pub fn io(action: &str, path: &Path, cause: io::Error) -> Error {
    // ENFILE and EMFILE have these numbers on every Unix, and no `io::ErrorKind`.
    let out_of_descriptors = cfg!(unix) && matches!(cause.raw_os_error(), Some(23 | 24));
    let kind = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::NoSpace,
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        _ if out_of_descriptors => ErrorKind::TooManyFiles,
        _ => ErrorKind::Io,
    };
    in_file(kind, path, format_args!("cannot {action}: {cause}")).with_source(cause)
}

/// Wraps a failure after which a change may or may not have been applied.
pub fn outcome_unknown(cause: &Error) -> Error {
    let message = format!("the change may or may not have been applied: {cause}");
    let error = Error::new(ErrorKind::OutcomeUnknown, message);
    error.with_source(cause.clone()).with_path(cause.path())
}

/// Turns "not found" into corruption, for a file that must exist.
pub fn missing_is_damage(error: Error) -> Error {
    match (error.kind(), error.path()) {
        (ErrorKind::NotFound, Some(path)) => corrupt(path, 0, "the file is missing"),
        _ => error,
    }
}
