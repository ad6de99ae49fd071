//! The protobuf messages, as far as this server reads or writes them.
//!
//! Messages of one shape share a struct. A field that SDKs expect in every answer is `required`
//! here, which makes it present even when it is empty or zero.

#![allow(missing_docs, reason = "fields and variants have the names that the service documents")]

use bytes::Bytes;

/// Declares messages, each field with the arguments of its `#[prost]` attribute.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$note:meta])* $field:ident: $type:ty = $kind:tt,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $($(#[$note])* #[prost $kind] pub $field: $type,)*
        }
    )*};
}

macro_rules! enumerations {
    ($($name:ident { $($variant:ident = $number:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
        #[repr(i32)]
        pub enum $name {
            $($variant = $number,)*
        }
    )*};
}

enumerations! {
    KeyType { Integer = 1, String = 2, Binary = 3 }
    KeyOption { AutoIncrement = 1 }
    DefinedType { Integer = 1, Double = 2, Boolean = 3, String = 4, Blob = 7 }
    TableStatus { Active = 1 }
    RowExistence { Ignore = 0, ExpectExist = 1, ExpectNotExist = 2 }
    ReturnType { None = 0, PrimaryKey = 1, AfterModify = 2 }
    WriteType { Put = 1, Update = 2, Delete = 3 }
    Direction { Forward = 0, Backward = 1 }
    FilterType { SingleColumn = 1, Composite = 2, Pagination = 3 }
    Comparator { Equal = 1, NotEqual = 2, Greater = 3, GreaterEqual = 4, Less = 5, LessEqual = 6 }
    Combinator { Not = 1, And = 2, Or = 3 }
}

messages! {
    /// Any message with no fields, or none that matter here.
    Empty {}
    Error {
        code: String = (string, required, tag = 1),
        message: String = (string, required, tag = 2),
    }
    CapacityUnit {
        read: Option<i32> = (int32, optional, tag = 1),
        write: Option<i32> = (int32, optional, tag = 2),
    }
    /// `ConsumedCapacity` and `ReservedThroughput`.
    Capacity {
        capacity_unit: CapacityUnit = (message, required, tag = 1),
    }
}

impl Capacity {
    /// A capacity of `read` and `write` units.
    pub fn new(read: i32, write: i32) -> Self {
        Self { capacity_unit: CapacityUnit { read: Some(read), write: Some(write) } }
    }
}

// Tables.
messages! {
    /// `PrimaryKeySchema` and, without an option, `DefinedColumnSchema`.
    ColumnSchema {
        name: String = (string, required, tag = 1),
        kind: i32 = (int32, required, tag = 2),
        option: Option<i32> = (int32, optional, tag = 3),
    }
    TableMeta {
        table_name: String = (string, required, tag = 1),
        primary_key: Vec<ColumnSchema> = (message, repeated, tag = 2),
        defined_column: Vec<ColumnSchema> = (message, repeated, tag = 3),
    }
    TableOptions {
        time_to_live: Option<i32> = (int32, optional, tag = 1),
        max_versions: Option<i32> = (int32, optional, tag = 2),
        deviation_cell_version_in_sec: Option<i64> = (int64, optional, tag = 5),
        allow_update: Option<bool> = (bool, optional, tag = 6),
        update_full_row: Option<bool> = (bool, optional, tag = 7),
    }
    ReservedThroughputDetails {
        capacity_unit: CapacityUnit = (message, required, tag = 1),
        last_increase_time: i64 = (int64, required, tag = 2),
        last_decrease_time: Option<i64> = (int64, optional, tag = 3),
    }
    /// The settings of streams or of encryption, of which only the first field matters here.
    Switch {
        enable: bool = (bool, required, tag = 1),
    }
    CreateTableRequest {
        table_meta: TableMeta = (message, required, tag = 1),
        reserved_throughput: Capacity = (message, required, tag = 2),
        table_options: TableOptions = (message, required, tag = 3),
        stream_spec: Switch = (message, required, tag = 5),
        sse_spec: Switch = (message, required, tag = 6),
        index_metas: Vec<Empty> = (message, repeated, tag = 7),
        enable_local_txn: Option<bool> = (bool, optional, tag = 8),
    }
    UpdateTableRequest {
        table_name: String = (string, required, tag = 1),
        reserved_throughput: Capacity = (message, required, tag = 2),
        table_options: TableOptions = (message, required, tag = 3),
        stream_spec: Switch = (message, required, tag = 4),
    }
    UpdateTableResponse {
        reserved_throughput_details: ReservedThroughputDetails = (message, required, tag = 1),
        table_options: TableOptions = (message, required, tag = 2),
        stream_details: Switch = (message, required, tag = 3),
    }
    /// The request of DescribeTable and of DeleteTable.
    TableName {
        table_name: String = (string, required, tag = 1),
    }
    DescribeTableResponse {
        table_meta: TableMeta = (message, required, tag = 1),
        reserved_throughput_details: ReservedThroughputDetails = (message, required, tag = 2),
        table_options: TableOptions = (message, required, tag = 3),
        table_status: i32 = (int32, required, tag = 4),
        stream_details: Switch = (message, required, tag = 5),
        creation_time: i64 = (int64, required, tag = 9),
    }
    /// A table's definition, which is stored in its metadata and never sent. The TTL and the number
    /// of versions are not here, but in the rule of the attributes' family.
    Definition {
        table_meta: TableMeta = (message, required, tag = 1),
        reserved_throughput_details: ReservedThroughputDetails = (message, required, tag = 2),
        max_version_offset_seconds: i64 = (int64, tag = 3),
        allows_update: bool = (bool, tag = 4),
        allows_transactions: bool = (bool, tag = 5),
        /// In microseconds. It is unique among the tables.
        creation_time: i64 = (int64, tag = 6),
    }
    ListTableResponse {
        table_names: Vec<String> = (string, repeated, tag = 1),
    }
}

// Writes.
messages! {
    Condition {
        row_existence: i32 = (int32, required, tag = 1),
        column_condition: Option<Bytes> = (bytes = "bytes", optional, tag = 2),
    }
    ReturnContent {
        return_type: i32 = (int32, tag = 1),
        return_column_names: Vec<Bytes> = (bytes = "bytes", repeated, tag = 2),
    }
    /// The request of PutRow, UpdateRow and DeleteRow.
    WriteRowRequest {
        table_name: String = (string, required, tag = 1),
        row: Bytes = (bytes = "bytes", required, tag = 2),
        condition: Condition = (message, required, tag = 3),
        return_content: ReturnContent = (message, required, tag = 4),
        transaction_id: Option<String> = (string, optional, tag = 5),
    }
    /// The response of GetRow, PutRow, UpdateRow and DeleteRow.
    RowResponse {
        consumed: Capacity = (message, required, tag = 1),
        row: Option<Vec<u8>> = (bytes = "vec", optional, tag = 2),
    }
    RowInBatchWriteRowRequest {
        kind: i32 = (int32, required, tag = 1),
        row_change: Bytes = (bytes = "bytes", required, tag = 2),
        condition: Condition = (message, required, tag = 3),
        return_content: ReturnContent = (message, required, tag = 4),
    }
    TableInBatchWriteRowRequest {
        table_name: String = (string, required, tag = 1),
        rows: Vec<RowInBatchWriteRowRequest> = (message, repeated, tag = 2),
    }
    BatchWriteRowRequest {
        tables: Vec<TableInBatchWriteRowRequest> = (message, repeated, tag = 1),
        transaction_id: Option<String> = (string, optional, tag = 2),
        is_atomic: bool = (bool, tag = 3),
    }
    RowInBatchResponse {
        is_ok: bool = (bool, required, tag = 1),
        error: Option<Error> = (message, optional, tag = 2),
        consumed: Option<Capacity> = (message, optional, tag = 3),
        row: Option<Vec<u8>> = (bytes = "vec", optional, tag = 4),
    }
    TableInBatchResponse {
        table_name: String = (string, required, tag = 1),
        rows: Vec<RowInBatchResponse> = (message, repeated, tag = 2),
    }
    /// The response of BatchGetRow and of BatchWriteRow.
    BatchResponse {
        tables: Vec<TableInBatchResponse> = (message, repeated, tag = 1),
    }
    StartLocalTransactionRequest {
        table_name: String = (string, required, tag = 1),
        key: Bytes = (bytes = "bytes", required, tag = 2),
    }
    /// The response that starts a transaction, and the requests that end one.
    TransactionId {
        transaction_id: String = (string, required, tag = 1),
    }
}

impl From<crate::Error> for Error {
    fn from(crate::Error { code, message }: crate::Error) -> Self {
        Self { code: code.name().into(), message }
    }
}

impl From<crate::Result<RowResponse>> for RowInBatchResponse {
    fn from(result: crate::Result<RowResponse>) -> Self {
        match result {
            Ok(RowResponse { consumed, row }) => {
                Self { is_ok: true, error: None, consumed: Some(consumed), row }
            }
            Err(error) => Self { error: Some(error.into()), ..Self::default() },
        }
    }
}

// Reads.
messages! {
    TimeRange {
        start_time: Option<i64> = (int64, optional, tag = 1),
        end_time: Option<i64> = (int64, optional, tag = 2),
        specific_time: Option<i64> = (int64, optional, tag = 3),
    }
    GetRowRequest {
        table_name: String = (string, required, tag = 1),
        primary_key: Bytes = (bytes = "bytes", required, tag = 2),
        columns_to_get: Vec<String> = (string, repeated, tag = 3),
        time_range: Option<TimeRange> = (message, optional, tag = 4),
        max_versions: Option<i32> = (int32, optional, tag = 5),
        filter: Option<Bytes> = (bytes = "bytes", optional, tag = 7),
        start_column: String = (string, tag = 8),
        end_column: String = (string, tag = 9),
        token: Vec<Bytes> = (bytes = "bytes", repeated, tag = 10),
        transaction_id: Option<String> = (string, optional, tag = 11),
    }
    TableInBatchGetRowRequest {
        table_name: String = (string, required, tag = 1),
        primary_key: Vec<Bytes> = (bytes = "bytes", repeated, tag = 2),
        token: Vec<Bytes> = (bytes = "bytes", repeated, tag = 3),
        columns_to_get: Vec<String> = (string, repeated, tag = 4),
        time_range: Option<TimeRange> = (message, optional, tag = 5),
        max_versions: Option<i32> = (int32, optional, tag = 6),
        filter: Option<Bytes> = (bytes = "bytes", optional, tag = 8),
        start_column: String = (string, tag = 9),
        end_column: String = (string, tag = 10),
    }
    BatchGetRowRequest {
        tables: Vec<TableInBatchGetRowRequest> = (message, repeated, tag = 1),
    }
    GetRangeRequest {
        table_name: String = (string, required, tag = 1),
        direction: i32 = (int32, required, tag = 2),
        columns_to_get: Vec<String> = (string, repeated, tag = 3),
        time_range: Option<TimeRange> = (message, optional, tag = 4),
        max_versions: Option<i32> = (int32, optional, tag = 5),
        limit: Option<i32> = (int32, optional, tag = 6),
        inclusive_start_primary_key: Bytes = (bytes = "bytes", required, tag = 7),
        exclusive_end_primary_key: Bytes = (bytes = "bytes", required, tag = 8),
        filter: Option<Bytes> = (bytes = "bytes", optional, tag = 10),
        start_column: String = (string, tag = 11),
        end_column: String = (string, tag = 12),
        token: Vec<Bytes> = (bytes = "bytes", repeated, tag = 13),
        transaction_id: Option<String> = (string, optional, tag = 14),
    }
    GetRangeResponse {
        consumed: Capacity = (message, required, tag = 1),
        rows: Vec<u8> = (bytes = "vec", required, tag = 2),
        next_start_primary_key: Option<Vec<u8>> = (bytes = "vec", optional, tag = 3),
    }
    Filter {
        kind: i32 = (int32, required, tag = 1),
        filter: Bytes = (bytes = "bytes", required, tag = 2),
    }
    SingleColumnValueFilter {
        comparator: i32 = (int32, required, tag = 1),
        column_name: String = (string, required, tag = 2),
        column_value: Bytes = (bytes = "bytes", required, tag = 3),
        filter_if_missing: bool = (bool, required, tag = 4),
        latest_version_only: bool = (bool, required, tag = 5),
        value_trans_rule: Option<Empty> = (message, optional, tag = 6),
    }
    CompositeColumnValueFilter {
        combinator: i32 = (int32, required, tag = 1),
        sub_filters: Vec<Filter> = (message, repeated, tag = 2),
    }
    ColumnPaginationFilter {
        offset: i32 = (int32, required, tag = 1),
        limit: i32 = (int32, required, tag = 2),
    }
}
