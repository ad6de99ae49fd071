//! `google.bigtable.admin.v2`.

use std::collections::BTreeMap;

use prost::Oneof;
use widerow_service::messages;

use super::data::Range;
use super::{Blob, Empty, FieldMask, Seconds};

// Tables.
messages! {
    Table {
        name: String = (string, tag = 1),
        cluster_states: BTreeMap<String, ClusterState> = (btree_map = "string, message", tag = 2),
        column_families: BTreeMap<String, ColumnFamily> = (btree_map = "string, message", tag = 3),
        granularity: i32 = (int32, tag = 4),
        change_stream_config: Option<Empty> = (message, optional, tag = 8),
        deletion_protection: bool = (bool, tag = 9),
        automated_backup_policy: Option<Empty> = (message, optional, tag = 13),
        tiered_storage_config: Option<Empty> = (message, optional, tag = 14),
        row_key_schema: Option<Empty> = (message, optional, tag = 15),
        metadata: BTreeMap<String, Vec<u8>> = (btree_map = "string, bytes", tag = 1000),
        clock_doubt_millis: u64 = (uint64, tag = 1001),
    }
    ClusterState {
        replication_state: i32 = (int32, tag = 1),
    }
    ColumnFamily {
        gc_rule: Option<GcRule> = (message, optional, tag = 1),
        value_type: Option<Type> = (message, optional, tag = 3),
    }
    GcRule {
        kind: Option<RuleKind> = (oneof = "RuleKind", tags = "1, 2, 3, 4"),
    }
    /// `Intersection` and `Union`.
    GcRules {
        rules: Vec<GcRule> = (message, repeated, tag = 1),
    }
    Type {
        int64_type: Option<Int64> = (message, optional, tag = 5),
        aggregate_type: Option<Box<Aggregate>> = (message, optional, boxed, tag = 6),
    }
    Int64 {
        encoding: Option<Int64Encoding> = (message, optional, tag = 1),
    }
    Int64Encoding {
        big_endian_bytes: Option<Empty> = (message, optional, tag = 1),
        ordered_code_bytes: Option<Empty> = (message, optional, tag = 2),
    }
    Aggregate {
        input_type: Option<Type> = (message, optional, tag = 1),
        state_type: Option<Type> = (message, optional, tag = 2),
        sum: Option<Empty> = (message, optional, tag = 4),
        hllpp_unique_count: Option<Empty> = (message, optional, tag = 5),
        max: Option<Empty> = (message, optional, tag = 6),
        min: Option<Empty> = (message, optional, tag = 7),
    }
    CreateTableRequest {
        parent: String = (string, tag = 1),
        table_id: String = (string, tag = 2),
        table: Table = (message, required, tag = 3),
        initial_splits: Vec<Blob> = (message, repeated, tag = 4),
    }
    /// How a table's initial splits are kept in its metadata.
    Splits {
        splits: Vec<Blob> = (message, repeated, tag = 1),
    }
    GetTableRequest {
        name: String = (string, tag = 1),
        view: i32 = (int32, tag = 2),
    }
    ListTablesRequest {
        parent: String = (string, tag = 1),
        view: i32 = (int32, tag = 2),
        page_token: String = (string, tag = 3),
        page_size: i32 = (int32, tag = 4),
    }
    ListTablesResponse {
        tables: Vec<Table> = (message, repeated, tag = 1),
        next_page_token: String = (string, tag = 2),
    }
    ModifyColumnFamiliesRequest {
        name: String = (string, tag = 1),
        modifications: Vec<Modification> = (message, repeated, tag = 2),
    }
    Modification {
        id: String = (string, tag = 1),
        create: Option<ColumnFamily> = (message, optional, tag = 2),
        update: Option<ColumnFamily> = (message, optional, tag = 3),
        drop: bool = (bool, tag = 4),
        update_mask: Option<FieldMask> = (message, optional, tag = 6),
    }
    DropRowRangeRequest {
        name: String = (string, tag = 1),
        row_key_prefix: Option<Vec<u8>> = (bytes = "vec", optional, tag = 2),
        delete_all_data_from_table: Option<bool> = (bool, optional, tag = 3),
        row_range: Option<Range> = (message, optional, tag = 1000),
    }
    CheckConsistencyRequest {
        name: String = (string, tag = 1),
        consistency_token: String = (string, tag = 2),
    }
    CheckConsistencyResponse {
        consistent: bool = (bool, tag = 1),
    }
    UpdateTableRequest {
        table: Table = (message, required, tag = 1),
        update_mask: FieldMask = (message, required, tag = 2),
    }
    UpdateTableMetadata {
        name: String = (string, tag = 1),
        start_time: Option<Seconds> = (message, optional, tag = 2),
        end_time: Option<Seconds> = (message, optional, tag = 3),
    }
}

#[derive(Clone, PartialEq, Oneof)]
pub enum RuleKind {
    #[prost(int32, tag = 1)]
    MaxNumVersions(i32),
    #[prost(message, tag = 2)]
    MaxAge(Seconds),
    #[prost(message, tag = 3)]
    Intersection(GcRules),
    #[prost(message, tag = 4)]
    Union(GcRules),
}

// Instances.
messages! {
    Instance {
        name: String = (string, tag = 1),
        display_name: String = (string, tag = 2),
        state: i32 = (int32, tag = 3),
        kind: i32 = (int32, tag = 4),
        labels: BTreeMap<String, String> = (btree_map = "string, string", tag = 5),
    }
    CreateInstanceRequest {
        parent: String = (string, tag = 1),
        instance_id: String = (string, tag = 2),
        instance: Instance = (message, required, tag = 3),
    }
    ListInstancesResponse {
        instances: Vec<Instance> = (message, repeated, tag = 1),
    }
    Cluster {
        name: String = (string, tag = 1),
        location: String = (string, tag = 2),
        state: i32 = (int32, tag = 3),
        serve_nodes: i32 = (int32, tag = 4),
        default_storage_type: i32 = (int32, tag = 5),
    }
    ListClustersResponse {
        clusters: Vec<Cluster> = (message, repeated, tag = 1),
    }
}
