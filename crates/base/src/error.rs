//! The error type of every widerow call.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of any widerow call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. [`ErrorKind::remedy`] says what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is malformed, or exceeds one of the `limits`.
    InvalidInput,
    /// The database, table or family does not exist.
    NotFound,
    /// The table or family exists already.
    AlreadyExists,
    /// The stored value's type does not allow the operation.
    WrongType,
    /// A sum does not fit in 64 bits.
    Overflow,
    /// A condition that the mutation requires (`Mutation::require`) does not hold.
    ConditionFailed,
    /// The row is too large to read whole. Scan it in parts.
    RowTooLarge,
    /// The database has been closed.
    Closed,
    /// The database was opened read-only.
    ReadOnly,
    /// This database does not support the call. Usually it is a remote one.
    Unsupported,
    /// The remote database did not accept the credentials, or there are none.
    Denied,
    /// The remote database could not be reached in time.
    Unavailable,
    /// Another handle, in this process or another, has the directory open.
    Locked,
    /// Back-pressure delayed the write for longer than the caller allowed.
    Busy,
    /// The transaction conflicts with another change, and must be run again from its start.
    Conflict,
    /// The system clock has leapt forward and is not trusted yet, and the call depends on a cell
    /// that has expired only if the new time is right.
    ClockInDoubt,
    /// The disk or the quota is full.
    NoSpace,
    /// The process has run out of file descriptors or mappings.
    TooManyFiles,
    /// Any other failure of the file system.
    Io,
    /// A sync or a connection failed, so the change may or may not have been applied.
    OutcomeUnknown,
    /// A file is damaged or missing.
    Corrupt,
    /// A file has a format version that this release cannot read.
    UnsupportedFormat,
}

/// What a caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Remedy {
    /// Nothing changed, and the same call may succeed later.
    Retry,
    /// Nothing changed, and the same call will fail again.
    FixCall,
    /// The change may have been applied. Repeat it only if that is harmless, or read it back. If
    /// the disk failed, a read is conclusive only after a sync or a write has succeeded again.
    Verify,
    /// The files need attention.
    Repair,
}

impl ErrorKind {
    /// What a caller should do about an error of this kind.
    pub fn remedy(self) -> Remedy {
        use ErrorKind::*;
        match self {
            InvalidInput | NotFound | AlreadyExists | WrongType | Overflow | RowTooLarge
            | ConditionFailed | Closed | ReadOnly | Unsupported | Denied => Remedy::FixCall,
            Locked | Busy | Conflict | ClockInDoubt | NoSpace | TooManyFiles | Io | Unavailable => {
                Remedy::Retry
            }
            OutcomeUnknown => Remedy::Verify,
            Corrupt | UnsupportedFormat => Remedy::Repair,
        }
    }
}

/// A failure, with a [kind](Error::kind) for programs and a message for people.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    /// A table's name and a row's key.
    row: Option<(String, Vec<u8>)>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error that concerns no particular file.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, message, path: None, row: None, source: None }))
    }

    /// This error, with the failure behind it as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.edit(|details| details.source = Some(source.into().into()))
    }

    /// This error, naming the row that caused it. See [`Self::row_key`].
    #[must_use]
    pub fn with_row(self, table: &str, key: &[u8]) -> Self {
        self.edit(|details| details.row = Some((table.into(), key.into())))
    }

    pub(crate) fn with_path(self, path: Option<&Path>) -> Self {
        self.edit(|details| details.path = path.map(Into::into))
    }

    #[cold]
    fn edit(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    /// An [`ErrorKind::InvalidInput`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file concerned, if any.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The key of the row that made a commit fail, for instance by a condition, an overflow or a
    /// conflict.
    pub fn row_key(&self) -> Option<&[u8]> {
        self.0.row.as_ref().map(|(_, key)| &key[..])
    }

    /// The name of that row's table.
    pub fn table(&self) -> Option<&str> {
        self.0.row.as_ref().map(|(table, _)| &table[..])
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
