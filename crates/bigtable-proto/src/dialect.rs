//! The two dialects of the protocol, and the headers of the native one.

/// Asks for the native dialect in a request, and confirms it in the response.
pub const NATIVE_HEADER: &str = "widerow-dialect";
/// The value of [`NATIVE_HEADER`]. A server ignores fields that it does not know, so the client
/// refuses a server whose revision is lower than its own.
pub const NATIVE_REVISION: u32 = 2;
/// Carries the name of an error's kind, beside its gRPC status.
pub const KIND_HEADER: &str = "widerow-error-kind";

/// Which version of the protocol a call uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The protocol as Google defines it.
    Bigtable,
    /// Google's protocol plus fields numbered from 1000, between widerow's client and server.
    ///
    /// Values keep their types, errors keep their kinds, and tables carry metadata. Any mutation
    /// may have increments, which follow widerow's rules, and an idempotency token. Any range of
    /// rows can be deleted, and a read can start within a row.
    Native,
}
