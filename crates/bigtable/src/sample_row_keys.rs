//! SampleRowKeys: keys that split a table into parts, each with the size of all that precedes it.

use std::collections::BTreeMap;

use prost::Message;
use widerow::{KeyRange, Query, Result};
use widerow_bigtable_proto::convert::ranges;
use widerow_bigtable_proto::messages::admin::StoredSplits;
use widerow_bigtable_proto::messages::data::row_range::EndKey::{EndKeyClosed, EndKeyOpen};
use widerow_bigtable_proto::messages::data::{SampleRowKeysRequest, SampleRowKeysResponse};
use widerow_service::offload;

use crate::call::Call;
use crate::reply::Reply;
use crate::tables::SPLITS;

const PART_BYTES: u64 = 16 << 20;

impl Call<'_> {
    pub async fn sample_row_keys(&self, request: SampleRowKeysRequest) -> Result<Reply> {
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.table_refusing_views(&request.table_name, &views)?;
        // The end as it was given, before it is made exclusive.
        let end = request.row_range.clone().and_then(|range| range.end_key);
        let end = end.map_or(Vec::new(), |(EndKeyOpen(key) | EndKeyClosed(key))| key.into());
        let keys = request.row_range.map_or(Ok(KeyRange::ALL), ranges::decode_range)?;

        let mut points = offload(true, async { table.split_points(PART_BYTES) }).await?;
        let table_bytes = points.pop().map_or(0, |(_, bytes)| bytes);
        let stored =
            table.schema()?.metadata.get(SPLITS).and_then(|it| StoredSplits::decode(&**it).ok());
        let splits = stored.unwrap_or_default().splits.into_iter().map(|it| (it.key.into(), 0));
        let points = BTreeMap::from_iter(splits.chain(points));

        let (mut samples, mut offset) = (Vec::new(), 0);
        for (row_key, bytes) in points.into_iter().take_while(|it| end.is_empty() || it.0 < end) {
            offset = offset.max(bytes);
            if !row_key.is_empty() && keys.contains(&row_key) {
                samples.push(SampleRowKeysResponse {
                    row_key: row_key.into(),
                    offset_bytes: offset as i64,
                });
            }
        }
        let has_no_later_row =
            async { table.scan(Query::range(&end[..]..)).in_parts(1).next().is_none() };
        let is_at_end = end.is_empty() || offload(true, has_no_later_row).await;
        let offset_bytes = if is_at_end { table_bytes } else { offset } as i64;
        samples.push(SampleRowKeysResponse { row_key: end.into(), offset_bytes });
        Ok(Reply::list(samples))
    }
}
