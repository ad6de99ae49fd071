//! Which calls fail, and how.

use std::io;
use std::path::Path;

/// A kind of file call, named after its method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Call {
    CreateDir,
    List,
    Create,
    Open,
    Link,
    Rename,
    Remove,
    SyncDir,
    Lock,
    Size,
    Read,
    Write,
    Sync,
    Map,
}

impl Call {
    /// Completes the words "cannot ...".
    pub(super) fn action(self) -> &'static str {
        match self {
            Self::CreateDir => "create the directory",
            Self::List => "list",
            Self::Create => "create",
            Self::Open => "open",
            Self::Link => "link",
            Self::Rename => "rename",
            Self::Remove => "remove",
            Self::SyncDir => "sync the directory",
            Self::Lock => "lock",
            Self::Size => "measure",
            Self::Read => "read",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Map => "map",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    NoSpace,
    Io,
    LostPages,
    NoDescriptors,
    Panic,
    Stopped,
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        const EMFILE: i32 = 24;
        match failure {
            Failure::NoSpace => io::ErrorKind::StorageFull.into(),
            Failure::Io | Failure::LostPages => Self::other("simulated input/output error"),
            Failure::NoDescriptors => Self::from_raw_os_error(EMFILE),
            Failure::Panic => panic!("a simulated bug"),
            Failure::Stopped => Self::other("the simulated process has stopped"),
        }
    }
}

/// A failure for [`SimVfs::inject`](super::SimVfs::inject). It hits every call unless narrowed.
///
/// A failed write leaves a strict prefix of its bytes. A failed sync may lose some of its dirty
/// pages: they can still be read, but never reach the disk unless they are written again.
#[derive(Clone, Debug)]
pub struct Fault {
    failure: Failure,
    calls: Vec<Call>,
    path_part: String,
    /// Matching calls left until the only one that fails.
    countdown: Option<u64>,
}

impl Fault {
    /// The disk is full.
    pub fn no_space() -> Self {
        Self::new(Failure::NoSpace)
    }

    /// The device reports an error.
    pub fn io() -> Self {
        Self::new(Failure::Io)
    }

    /// A sync fails, and is sure to lose all of its dirty pages.
    pub fn lost_pages() -> Self {
        Self::new(Failure::LostPages).on(Call::Sync)
    }

    /// The process is out of descriptors.
    pub fn no_descriptors() -> Self {
        Self::new(Failure::NoDescriptors)
    }

    /// The call panics, which stands for a bug anywhere in its caller.
    pub fn panic() -> Self {
        Self::new(Failure::Panic)
    }

    /// Hits only this kind of call. Repeat it to name several kinds.
    pub fn on(mut self, call: Call) -> Self {
        self.calls.push(call);
        self
    }

    /// Hits only paths that contain `text`.
    pub fn path_containing(self, text: &str) -> Self {
        Self { path_part: text.into(), ..self }
    }

    /// Hits only the `n`th matching call, counting from 1.
    pub fn nth(self, n: u64) -> Self {
        Self { countdown: Some(n), ..self }
    }

    fn new(failure: Failure) -> Self {
        Self { failure, calls: Vec::new(), path_part: String::new(), countdown: None }
    }

    /// Counts the call if it matches, and returns the failure if it is to fail.
    pub(super) fn failure_for(&mut self, call: Call, path: &Path) -> Option<Failure> {
        let kind_matches = self.calls.is_empty() || self.calls.contains(&call);
        if !kind_matches || !path.to_string_lossy().contains(&self.path_part) {
            return None;
        }
        let Some(left) = &mut self.countdown else { return Some(self.failure) };
        let is_due = *left == 1;
        *left = left.saturating_sub(1);
        is_due.then_some(self.failure)
    }
}
