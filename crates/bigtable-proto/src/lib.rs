//! Cloud Bigtable's gRPC protocol, as widerow's server and client share it. It does no I/O.
//!
//! [`messages`] has the protobuf messages, and [`convert`] turns them into the library's types and
//! back. [`Dialect`] says whether a call may use widerow's additions to the protocol.

pub mod convert;
mod dialect;
pub mod errors;
pub mod messages;

pub use dialect::{Dialect, KIND_HEADER, NATIVE_HEADER, NATIVE_REVISION};

/// The gRPC services. A method's path is its service's path, and then its name.
pub mod service {
    /// Reads and writes.
    pub const DATA: &str = "/google.bigtable.v2.Bigtable/";
    /// Tables and their families.
    pub const TABLE_ADMIN: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/";
    /// Instances and their clusters.
    pub const INSTANCE_ADMIN: &str = "/google.bigtable.admin.v2.BigtableInstanceAdmin/";
    /// gRPC's standard health check.
    pub const HEALTH: &str = "/grpc.health.v1.Health/";
}
