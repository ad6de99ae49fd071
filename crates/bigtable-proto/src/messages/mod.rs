//! The protobuf messages.
//!
//! [`data`] and [`admin`] re-export the types that the `googleapis-tonic-*` crates generate from
//! Google's definitions. Where a generated type will not do, those modules declare one of the same
//! name, which shadows it, and say why. [`Extended`] adds widerow's own fields to a generated type.

#![allow(missing_docs, reason = "fields and variants have the names that Google documents")]

/// Declares messages, each field with the arguments of its `#[prost]` attribute.
macro_rules! declare {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = $kind:tt,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost $kind] pub $field: $type,)* }
    )*};
}

pub mod admin;
pub mod data;
mod extended;

pub use extended::Extended;
pub use googleapis_tonic_google_longrunning::google::longrunning;
pub use googleapis_tonic_google_rpc::google::rpc;
pub use prost_types::{Any, Timestamp};

declare! {
    /// The response of gRPC's health service, which is not among Google's API definitions.
    HealthCheckResponse {
        status: i32 = (int32, tag = 1),
    }
}

/// Wraps a message whose full protobuf name is `name`.
pub fn any(name: &str, message: &impl prost::Message) -> Any {
    Any { type_url: format!("type.googleapis.com/{name}"), value: message.encode_to_vec() }
}

/// A protobuf `Duration`. One that is too long saturates.
pub fn duration(duration: std::time::Duration) -> prost_types::Duration {
    let seconds = duration.as_secs().try_into().unwrap_or(i64::MAX);
    prost_types::Duration { seconds, nanos: duration.subsec_nanos() as i32 }
}
