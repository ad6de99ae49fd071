//! The messages, as far as widerow reads or writes them. Those of one shape share a struct.
//!
//! Tags from 1000 on belong to the [native dialect](Dialect::Native).

#![allow(missing_docs, reason = "fields and variants have the names that Google documents")]

pub mod admin;
pub mod data;

use std::time::SystemTime;

use bytes::Bytes;
use widerow_service::messages;

/// The paths of the services.
pub const DATA: &str = "/google.bigtable.v2.Bigtable/";
pub const TABLE_ADMIN: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/";
pub const INSTANCE_ADMIN: &str = "/google.bigtable.admin.v2.BigtableInstanceAdmin/";
pub const HEALTH: &str = "/grpc.health.v1.Health/";

/// Asks for the native dialect in a request, and confirms it in the response.
pub const NATIVE_HEADER: &str = "widerow-dialect";
/// The value of that header. A server ignores fields that it does not know, so the client refuses
/// one whose revision is lower than its own.
pub const NATIVE_REVISION: u32 = 2;
/// Names the kind of an error, beside its status.
pub const KIND_HEADER: &str = "widerow-error-kind";

/// What the two ends of a connection may assume of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The protocol as Google defines it.
    Bigtable,
    /// Between widerow's client and server. Values keep their types, counters follow widerow's
    /// rules and go in any mutation, as do tokens, errors keep their kinds, tables carry metadata,
    /// any range can be deleted, and a read can start within a row.
    Native,
}

messages! {
    /// Any message with no fields, or none that matter here.
    Empty {}
    /// Any message of one string, such as a request that only names its subject.
    Name {
        name: String = (string, tag = 1),
    }
    /// Any message of one byte string, such as `BytesValue` or a split.
    Blob {
        value: Bytes = (bytes = "bytes", tag = 1),
    }
    /// `Duration` and `Timestamp`.
    Seconds {
        seconds: i64 = (int64, tag = 1),
        nanos: i32 = (int32, tag = 2),
    }
    FieldMask {
        paths: Vec<String> = (string, repeated, tag = 1),
    }
    Any {
        type_url: String = (string, tag = 1),
        value: Vec<u8> = (bytes = "vec", tag = 2),
    }
    Status {
        code: i32 = (int32, tag = 1),
        message: String = (string, tag = 2),
        details: Vec<Any> = (message, repeated, tag = 3),
        kind: String = (string, tag = 1000),
    }
    ErrorInfo {
        reason: String = (string, tag = 1),
        domain: String = (string, tag = 2),
        metadata: std::collections::BTreeMap<String, String> = (btree_map = "string, string", tag = 3),
    }
    Operation {
        name: String = (string, tag = 1),
        metadata: Option<Any> = (message, optional, tag = 2),
        done: bool = (bool, tag = 3),
        response: Option<Any> = (message, optional, tag = 5),
    }
    /// The `bigtable-features` header.
    FeatureFlags {
        reverse_scans: bool = (bool, tag = 1),
        last_scanned_row_responses: bool = (bool, tag = 4),
    }
    HealthCheckResponse {
        status: i32 = (int32, tag = 1),
    }
}

impl Any {
    /// `name` is the message's full name.
    pub fn new(name: &str, message: &impl prost::Message) -> Self {
        Self { type_url: format!("type.googleapis.com/{name}"), value: message.encode_to_vec() }
    }
}

impl Seconds {
    pub fn now() -> Self {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
    }
}

impl From<std::time::Duration> for Seconds {
    fn from(duration: std::time::Duration) -> Self {
        let seconds = duration.as_secs().try_into().unwrap_or(i64::MAX);
        Self { seconds, nanos: duration.subsec_nanos() as i32 }
    }
}
