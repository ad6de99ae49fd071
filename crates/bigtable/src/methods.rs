//! The table of the methods that are served. A new method needs a line here and a handler.

use bytes::Bytes;
use widerow::{Error, Result};
use widerow_bigtable_proto::errors::not_served;
use widerow_bigtable_proto::service;
use widerow_service::protobuf;

use crate::call::Call;
use crate::reply::Reply;

/// Each line has a method's name, its handler, and the tags that lead to the nested lists of its
/// request, whose length [`protobuf::decode`] limits.
macro_rules! methods {
    ($($service:ident { $($name:literal => $handler:ident $lists:expr,)* })*) => {
        /// The service and the name of each method.
        pub const METHODS: &[(&str, &str)] = &[$($((service::$service, $name),)*)*];

        impl Call<'_> {
            /// Decodes the request of the named method, and runs its handler.
            pub async fn dispatch(&self, method: &str, message: Bytes) -> Result<Reply> {
                match method {
                    $($($name => {
                        let request = protobuf::decode(message, &$lists).map_err(Error::invalid)?;
                        self.$handler(request).await.map(Reply::from)
                    })*)*
                    _ => Err(not_served("this method")),
                }
            }
        }
    };
}

methods! {
    DATA {
        "ReadRows" => read_rows [2],
        "MutateRow" => mutate_row [],
        "MutateRows" => mutate_rows [2],
        "CheckAndMutateRow" => check_and_mutate_row [],
        "ReadModifyWriteRow" => read_modify_write_row [],
        "SampleRowKeys" => sample_row_keys [],
        "PingAndWarm" => ping [],
    }
    TABLE_ADMIN {
        "CreateTable" => create_table [],
        "GetTable" => get_table [],
        "ListTables" => list_tables [],
        "DeleteTable" => delete_table [],
        "UpdateTable" => update_table [],
        "ModifyColumnFamilies" => modify_column_families [],
        "DropRowRange" => drop_row_range [],
        "GenerateConsistencyToken" => generate_consistency_token [],
        "CheckConsistency" => check_consistency [],
    }
    INSTANCE_ADMIN {
        "CreateInstance" => create_instance [],
        "GetInstance" => get_instance [],
        "ListInstances" => list_instances [],
        "ListClusters" => list_clusters [],
    }
    HEALTH {
        "Check" => check_health [],
        "Watch" => watch_health [],
    }
}
