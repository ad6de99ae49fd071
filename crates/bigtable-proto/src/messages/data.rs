//! `google.bigtable.v2`: reads and writes.
//!
//! A message that holds one of those declared here must be declared here too. Where no other reason
//! is given, that is the reason.

use bytes::{Buf, BufMut, Bytes};
use googleapis_tonic_google_bigtable_v2::google::bigtable::v2 as generated;
use googleapis_tonic_google_rpc::google::rpc;
use prost::encoding::{DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message, Oneof};

pub use self::generated::*;
use super::Extended;

pub type NativeCell = Extended<Cell, ValueType>;
pub type NativeReadModifyWriteRule = Extended<ReadModifyWriteRule, ValueType>;
pub type NativeMutateRowResponse = Extended<MutateRowResponse, OutcomeExtension>;
pub type NativeCheckAndMutateRowResponse = Extended<CheckAndMutateRowResponse, OutcomeExtension>;
pub type NativeStatus = Extended<rpc::Status, StatusExtension>;

// The native dialect's own messages.
declare! {
    ValueType {
        value_type: i32 = (int32, tag = 1000),
    }
    StatusExtension {
        kind: String = (string, tag = 1000),
    }
    OutcomeExtension {
        outcome: Option<Outcome> = (message, optional, tag = 1000),
    }
    /// A mutation's [`widerow::Outcome`].
    Outcome {
        timestamp_micros: i64 = (int64, tag = 1),
        repeated: bool = (bool, tag = 2),
        computed: Option<Row> = (message, optional, tag = 3),
        too_old: u32 = (uint32, tag = 4),
    }
    /// The filter that compares typed values.
    ValueIs {
        comparison: u32 = (uint32, tag = 1),
        value: Vec<u8> = (bytes = "vec", tag = 2),
        value_type: i32 = (int32, tag = 3),
    }
}

// Reads.
declare! {
    /// Its filter stays encoded until its size has been checked.
    ReadRowsRequest {
        table_name: String = (string, tag = 1),
        rows: Option<RowSet> = (message, optional, tag = 2),
        filter: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
        rows_limit: i64 = (int64, tag = 4),
        request_stats_view: i32 = (int32, tag = 6),
        reversed: bool = (bool, tag = 7),
        authorized_view_name: String = (string, tag = 9),
        materialized_view_name: String = (string, tag = 11),
        after: Option<Box<CellChunk>> = (message, optional, boxed, tag = 1000),
        last_received: Option<Box<CellChunk>> = (message, optional, boxed, tag = 1001),
    }
    ReadRowsResponse {
        chunks: Vec<CellChunk> = (message, repeated, tag = 1),
        last_scanned_row_key: Bytes = (bytes = "bytes", tag = 2),
        request_stats: Option<RequestStats> = (message, optional, tag = 3),
    }
    /// The generated one would allocate a family's name and a qualifier for each cell.
    CellChunk {
        row_key: Bytes = (bytes = "bytes", tag = 1),
        family_name: Option<Bytes> = (message, optional, tag = 2),
        qualifier: Option<Bytes> = (message, optional, tag = 3),
        timestamp_micros: i64 = (int64, tag = 4),
        labels: Vec<String> = (string, repeated, tag = 5),
        value: Bytes = (bytes = "bytes", tag = 6),
        value_size: i32 = (int32, tag = 7),
        reset_row: bool = (bool, tag = 8),
        commit_row: bool = (bool, tag = 9),
        value_type: i32 = (int32, tag = 1000),
    }
    /// The value of the `bigtable-features` header, which the generated crate lacks.
    FeatureFlags {
        reverse_scans: bool = (bool, tag = 1),
        last_scanned_row_responses: bool = (bool, tag = 4),
    }
    /// The generated one lacks `row_range`.
    SampleRowKeysRequest {
        table_name: String = (string, tag = 1),
        authorized_view_name: String = (string, tag = 4),
        materialized_view_name: String = (string, tag = 5),
        row_range: Option<RowRange> = (message, optional, tag = 6),
    }
}

// Filters.
declare! {
    /// `Chain` and `Interleave`.
    Filters {
        filters: Vec<RowFilter> = (message, repeated, tag = 1),
    }
    Condition {
        predicate_filter: Option<Box<RowFilter>> = (message, optional, boxed, tag = 1),
        true_filter: Option<Box<RowFilter>> = (message, optional, boxed, tag = 2),
        false_filter: Option<Box<RowFilter>> = (message, optional, boxed, tag = 3),
    }
    /// The generated crate lacks it.
    ValueBitmask {
        mask: Vec<u8> = (bytes = "vec", tag = 1),
    }
}

/// Records a kind of filter that it does not know. The generated type would drop that field, and so
/// read as no filter and let every cell through. It also lacks the bitmask filter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowFilter {
    pub kind: Option<FilterKind>,
    pub unknown_tag: Option<u32>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum FilterKind {
    #[prost(message, tag = 1)]
    Chain(Filters),
    #[prost(message, tag = 2)]
    Interleave(Filters),
    #[prost(message, tag = 3)]
    Condition(Condition),
    #[prost(bytes = "vec", tag = 4)]
    RowKeyRegex(Vec<u8>),
    #[prost(string, tag = 5)]
    FamilyNameRegex(String),
    #[prost(bytes = "vec", tag = 6)]
    ColumnQualifierRegex(Vec<u8>),
    #[prost(message, tag = 7)]
    ColumnRange(ColumnRange),
    #[prost(message, tag = 8)]
    TimestampRange(TimestampRange),
    #[prost(bytes = "vec", tag = 9)]
    ValueRegex(Vec<u8>),
    #[prost(int32, tag = 10)]
    CellsPerRowOffset(i32),
    #[prost(int32, tag = 11)]
    CellsPerRowLimit(i32),
    #[prost(int32, tag = 12)]
    CellsPerColumnLimit(i32),
    #[prost(bool, tag = 13)]
    StripValue(bool),
    #[prost(double, tag = 14)]
    RowSample(f64),
    #[prost(message, tag = 15)]
    ValueRange(ValueRange),
    #[prost(bool, tag = 16)]
    Sink(bool),
    #[prost(bool, tag = 17)]
    PassAll(bool),
    #[prost(bool, tag = 18)]
    BlockAll(bool),
    #[prost(string, tag = 19)]
    ApplyLabel(String),
    #[prost(message, tag = 20)]
    ValueBitmask(ValueBitmask),
    #[prost(message, tag = 1000)]
    ValueIs(ValueIs),
}

impl Message for RowFilter {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.kind.iter().for_each(|kind| kind.encode(buffer));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if matches!(tag, 1..=20 | 1000) {
            return FilterKind::merge(&mut self.kind, tag, wire_type, buffer, context);
        }
        self.unknown_tag = Some(tag);
        skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.kind.as_ref().map_or(0, FilterKind::encoded_len)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

// Writes.
declare! {
    /// The generated one lacks `timestamp_origin`.
    Mutation {
        kind: Option<MutationKind> = (oneof = "MutationKind", tags = "1, 2, 3, 4, 5, 6, 1000"),
        timestamp_origin: i32 = (int32, tag = 7),
    }
    /// The generated one would allocate a family's name for each cell.
    SetCell {
        family_name: Bytes = (bytes = "bytes", tag = 1),
        column_qualifier: Bytes = (bytes = "bytes", tag = 2),
        timestamp_micros: i64 = (int64, tag = 3),
        value: Bytes = (bytes = "bytes", tag = 4),
        value_type: i32 = (int32, tag = 1000),
    }
    /// `AddToCell` and `MergeToCell`.
    ToCell {
        family_name: Bytes = (bytes = "bytes", tag = 1),
        column_qualifier: Value = (message, required, tag = 2),
        timestamp: Value = (message, required, tag = 3),
        input: Value = (message, required, tag = 4),
    }
    /// It skips the contents of an array. The generated one would decode them, and turn each two
    /// bytes of a request into a struct of over a hundred.
    Value {
        bytes_value: Option<Bytes> = (bytes = "bytes", optional, tag = 2),
        string_value: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
        array_value: Option<()> = (message, optional, tag = 4),
        int_value: Option<i64> = (int64, optional, tag = 6),
        raw_value: Option<Bytes> = (bytes = "bytes", optional, tag = 8),
        raw_timestamp_micros: Option<i64> = (int64, optional, tag = 9),
        bool_value: Option<bool> = (bool, optional, tag = 10),
        float_value: Option<f64> = (double, optional, tag = 11),
        timestamp_value: Option<()> = (message, optional, tag = 12),
        date_value: Option<()> = (message, optional, tag = 13),
    }
    MutateRowRequest {
        table_name: String = (string, tag = 1),
        row_key: Bytes = (bytes = "bytes", tag = 2),
        mutations: Vec<Mutation> = (message, repeated, tag = 3),
        authorized_view_name: String = (string, tag = 6),
        idempotency: Option<Idempotency> = (message, optional, tag = 8),
        is_dated_by_clock: bool = (bool, tag = 1000),
    }
    MutateRowsRequest {
        table_name: String = (string, tag = 1),
        entries: Vec<Entry> = (message, repeated, tag = 2),
        authorized_view_name: String = (string, tag = 5),
        is_dated_by_clock: bool = (bool, tag = 1000),
    }
    Entry {
        row_key: Bytes = (bytes = "bytes", tag = 1),
        mutations: Vec<Mutation> = (message, repeated, tag = 2),
        idempotency: Option<Idempotency> = (message, optional, tag = 3),
    }
    MutateRowsResponse {
        entries: Vec<EntryResult> = (message, repeated, tag = 1),
    }
    EntryResult {
        index: i64 = (int64, tag = 1),
        status: NativeStatus = (message, required, tag = 2),
        outcome: Option<Outcome> = (message, optional, tag = 1000),
    }
    /// Its filter stays encoded too. If `is_inverted`, it matches when the filter gives no cell.
    CheckAndMutateRowRequest {
        table_name: String = (string, tag = 1),
        row_key: Bytes = (bytes = "bytes", tag = 2),
        true_mutations: Vec<Mutation> = (message, repeated, tag = 4),
        false_mutations: Vec<Mutation> = (message, repeated, tag = 5),
        predicate_filter: Option<Bytes> = (bytes = "bytes", optional, tag = 6),
        authorized_view_name: String = (string, tag = 9),
        is_dated_by_clock: bool = (bool, tag = 1000),
        idempotency: Option<Idempotency> = (message, optional, tag = 1001),
        is_required: bool = (bool, tag = 1002),
        is_inverted: bool = (bool, tag = 1003),
    }
    ReadModifyWriteRowRequest {
        table_name: String = (string, tag = 1),
        row_key: Bytes = (bytes = "bytes", tag = 2),
        rules: Vec<NativeReadModifyWriteRule> = (message, repeated, tag = 3),
        authorized_view_name: String = (string, tag = 6),
    }
    ReadModifyWriteRowResponse {
        row: Option<Row> = (message, optional, tag = 1),
    }
    Row {
        key: Vec<u8> = (bytes = "vec", tag = 1),
        families: Vec<Family> = (message, repeated, tag = 2),
    }
    Family {
        name: String = (string, tag = 1),
        columns: Vec<Column> = (message, repeated, tag = 2),
    }
    Column {
        qualifier: Vec<u8> = (bytes = "vec", tag = 1),
        cells: Vec<NativeCell> = (message, repeated, tag = 2),
    }
}

#[derive(Clone, PartialEq, Oneof)]
pub enum MutationKind {
    #[prost(message, tag = 1)]
    SetCell(SetCell),
    #[prost(message, tag = 2)]
    DeleteFromColumn(mutation::DeleteFromColumn),
    #[prost(message, tag = 3)]
    DeleteFromFamily(mutation::DeleteFromFamily),
    #[prost(message, tag = 4)]
    DeleteFromRow(mutation::DeleteFromRow),
    #[prost(message, tag = 5)]
    AddToCell(Box<ToCell>),
    #[prost(message, tag = 6)]
    MergeToCell(Box<ToCell>),
    #[prost(message, tag = 1000)]
    ReadModifyWrite(NativeReadModifyWriteRule),
}
