//! The one error type.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// The result of any widerow call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. [`ErrorKind::remedy`] says what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is malformed, or passes one of the [limits](crate::limits).
    InvalidInput,
    /// The database, table or family does not exist.
    NotFound,
    /// The table or family exists already.
    AlreadyExists,
    /// The stored value's type does not allow the operation.
    WrongType,
    /// A sum does not fit in 64 bits.
    Overflow,
    /// A condition that the mutation [requires](crate::Mutation::require) does not hold.
    ConditionFailed,
    /// The row is too large to read whole. Scan it in parts.
    RowTooLarge,
    /// The database has been closed.
    Closed,
    /// The database was opened read-only.
    ReadOnly,
    /// This database, as a rule a remote one, cannot do this.
    Unsupported,
    /// The remote database did not accept the credentials, or there are none.
    Denied,
    /// The remote database could not be reached in time.
    Unavailable,
    /// Another handle, in this process or another, has the directory open.
    Locked,
    /// The write was held back for longer than the caller allowed.
    Busy,
    /// Another change has overtaken the transaction, which must be made again from its start.
    Conflict,
    /// The call depends on a cell that has expired only if a leap of the system's clock is true,
    /// which is not known yet.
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
    /// the disk failed, a read settles it only once a sync or a write has succeeded again.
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

    /// This error, as that of one row. See [`Self::row_key`].
    #[must_use]
    pub fn with_row(self, table: &str, key: &[u8]) -> Self {
        self.edit(|details| details.row = Some((table.into(), key.into())))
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

    /// The error for a family that the table lacks.
    #[doc(hidden)]
    pub fn no_family(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("the table has no family {name:?}"))
    }

    /// The error for a variant, of an enum that may grow, which the code at hand cannot serve.
    #[doc(hidden)]
    pub fn unknown_variant(variant: &impl fmt::Debug) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{variant:?} is not supported here"))
    }

    /// The error for a row that fails a required condition.
    #[doc(hidden)]
    pub fn condition_failed(key: &[u8]) -> Self {
        let message = format!("the row \"{}\" fails its condition", key.escape_ascii());
        Self::new(ErrorKind::ConditionFailed, message)
    }

    /// An error about the file at `path`, which the message starts with.
    #[cold]
    #[doc(hidden)]
    pub fn in_file(kind: ErrorKind, path: &Path, problem: impl fmt::Display) -> Self {
        let error = Self::new(kind, format!("{}: {problem}", path.display()));
        error.edit(|details| details.path = Some(path.into()))
    }

    /// Damage found in `path` at byte `offset`.
    #[doc(hidden)]
    pub fn corrupt(path: &Path, offset: u64, problem: impl fmt::Display) -> Self {
        let problem = format_args!("damaged at offset {offset}: {problem}");
        Self::in_file(ErrorKind::Corrupt, path, problem)
    }

    /// A failed file call. `action` completes the words "cannot ...".
    #[doc(hidden)]
    pub fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        // ENFILE and EMFILE have these numbers on every Unix, and no `io::ErrorKind`.
        let out_of_descriptors = cfg!(unix) && matches!(cause.raw_os_error(), Some(23 | 24));
        let kind = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::NoSpace,
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            _ if out_of_descriptors => ErrorKind::TooManyFiles,
            _ => ErrorKind::Io,
        };
        Self::in_file(kind, path, format_args!("cannot {action}: {cause}")).with_source(cause)
    }

    /// Wraps the failure that left a change's fate open.
    #[doc(hidden)]
    pub fn outcome_unknown(cause: &Error) -> Self {
        let message = format!("the change may or may not have been applied: {cause}");
        let error = Self::new(ErrorKind::OutcomeUnknown, message).with_source(cause.clone());
        error.edit(|details| details.path.clone_from(&cause.0.path))
    }

    /// For a file that must exist: turns "not found" into damage.
    #[doc(hidden)]
    pub fn missing_is_damage(self) -> Self {
        match (self.kind(), self.path()) {
            (ErrorKind::NotFound, Some(path)) => Self::corrupt(path, 0, "the file is missing"),
            _ => self,
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file concerned, if any.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The key of the row that failed a commit, as by its condition, an overflow or a conflict.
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
