//! `google.bigtable.admin.v2`: tables and instances.

use std::collections::BTreeMap;

use googleapis_tonic_google_bigtable_admin_v2::google::bigtable::admin::v2 as generated;

pub use self::generated::*;
use super::Extended;
use super::data::RowRange;

pub type NativeTable = Extended<Table, TableExtension>;
pub type NativeDropRowRangeRequest = Extended<DropRowRangeRequest, DropRowRangeExtension>;

declare! {
    TableExtension {
        metadata: BTreeMap<String, Vec<u8>> = (btree_map = "string, bytes", tag = 1000),
        clock_doubt_millis: u64 = (uint64, tag = 1001),
    }
    DropRowRangeExtension {
        row_range: Option<RowRange> = (message, optional, tag = 1000),
    }
    /// Declared here because it holds an extended message.
    CreateTableRequest {
        parent: String = (string, tag = 1),
        table_id: String = (string, tag = 2),
        table: NativeTable = (message, required, tag = 3),
        initial_splits: Vec<create_table_request::Split> = (message, repeated, tag = 4),
    }
    /// Not part of the protocol: how the server stores a table's initial splits in its metadata.
    StoredSplits {
        splits: Vec<create_table_request::Split> = (message, repeated, tag = 1),
    }
}
