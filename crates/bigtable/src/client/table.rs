//! The handle on a remote table.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widerow::{Alteration, CellBuf, Filter, Granularity, KeyRange, Query, Result, Row, Schema};
use widerow_model::errors;

use super::connect::Connection;
use super::retry::{Effect, Route};
use super::{Instance, Scan, retention};
use crate::convert::{filter, ranges, schema, unsupported};
use crate::proto::admin::{
    ColumnFamily, DropRowRangeRequest, Modification, ModifyColumnFamiliesRequest,
};
use crate::proto::data::{SampleRowKeysRequest, SampleRowKeysResponse};
use crate::proto::{DATA, Dialect, Empty, TABLE_ADMIN};

/// A table of an [`Instance`]. Each method is as that of [`widerow::Table`] with its name.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) instance: Instance,
    path: Arc<str>,
}

impl Table {
    pub(super) fn new(instance: Instance, path: String) -> Self {
        Self { instance, path: path.into() }
    }

    /// The full name.
    pub(super) fn path(&self) -> &str {
        &self.path
    }

    pub(super) fn connection(&self) -> &Connection {
        self.instance.connection()
    }

    pub(super) fn route(&self, method: &'static str) -> Route<'_> {
        Route(DATA, method, "table_name", &self.path)
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// See [`Instance::keeps_types`].
    pub fn keeps_types(&self) -> bool {
        self.instance.keeps_types()
    }

    /// The families and settings, fetched afresh.
    pub async fn schema(&self) -> Result<Arc<Schema>> {
        self.instance.fetch_schema(&self.path).await
    }

    /// The length of a leap of a widerow server's clock, while that is in doubt.
    pub async fn clock_doubt(&self) -> Result<Option<Duration>> {
        let millis = self.instance.describe(&self.path).await?.clock_doubt_millis;
        Ok((millis > 0).then(|| Duration::from_millis(millis)))
    }

    /// Changes families. Metadata cannot be changed from afar.
    pub async fn alter(&self, alterations: impl IntoIterator<Item = Alteration>) -> Result<()> {
        let modification = |alteration| {
            Ok(match alteration {
                Alteration::AddFamily(family) => {
                    let create = Some(schema::encode_family(&family)?);
                    Modification { id: family.name, create, ..Modification::default() }
                }
                Alteration::SetRule(id, rule) => {
                    rule.validate()?;
                    let update = ColumnFamily {
                        gc_rule: Some(schema::encode_rule(&rule)?),
                        value_type: None,
                    };
                    Modification { id, update: Some(update), ..Modification::default() }
                }
                Alteration::DropFamily(id) => {
                    Modification { id, drop: true, ..Modification::default() }
                }
                _ => return Err(unsupported("a remote table's metadata cannot be changed")),
            })
        };
        let modifications =
            alterations.into_iter().map(modification).collect::<Result<Vec<_>>>()?;
        if modifications.is_empty() {
            return Ok(());
        }
        let request = ModifyColumnFamiliesRequest { name: self.path().into(), modifications };
        let route = Route(TABLE_ADMIN, "ModifyColumnFamilies", "name", &self.path);
        let answer = self.connection().call(route, Effect::Once, request).await;
        self.instance.forget(&self.path);
        answer.map(|Empty {}| ())
    }

    /// Bigtable deletes only a prefix, or everything.
    pub async fn delete_rows(&self, keys: KeyRange) -> Result<()> {
        let mut request = DropRowRangeRequest { name: self.path().into(), ..Default::default() };
        match keys {
            _ if keys.is_empty() => return Ok(()),
            _ if keys == KeyRange::ALL => request.delete_all_data_from_table = Some(true),
            _ if keys == KeyRange::prefix(&keys.start) => request.row_key_prefix = Some(keys.start),
            _ if self.keeps_types() => request.row_range = Some(ranges::encode_range(&keys)),
            _ => {
                return Err(unsupported(
                    "Bigtable deletes a prefix of rows at once, but no other range",
                ));
            }
        }
        let route = Route(TABLE_ADMIN, "DropRowRange", "name", &self.path);
        self.connection().call(route, Effect::Once, request).await.map(|Empty {}| ())
    }

    /// The server's own samples, thinned out to parts of at least `part_bytes`.
    pub async fn split_points(&self, part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> {
        let request = SampleRowKeysRequest { table_name: self.path().into(), ..Default::default() };
        let samples = self
            .connection()
            .call_for_all(self.route("SampleRowKeys"), Effect::Read, request)
            .await?;
        let (mut points, mut total) = (Vec::<(Vec<u8>, u64)>::new(), 0);
        for SampleRowKeysResponse { row_key, offset_bytes } in samples {
            total = total.max(offset_bytes.max(0) as u64);
            let (last_key, last) = points.last().map_or((&[][..], 0), |it| (&it.0, it.1));
            if *row_key > *last_key && total - last >= part_bytes {
                points.push((row_key, total));
            }
        }
        points.push((Vec::new(), total));
        Ok(points)
    }

    /// The latest cell of a column.
    pub async fn get_cell(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        let latest = Filter::column(family, qualifier).then(Filter::latest(1));
        let row = self.get_row_with(key, &latest).await?;
        match row.as_ref().and_then(|row| row.cells().next()) {
            Some(cell) => Ok(CellBuf::new(cell.timestamp, cell.value)),
            None => {
                let has_family = |schema: &Schema| {
                    schema.family(family).map(drop).ok_or_else(|| errors::no_family(family))
                };
                self.schema_that(has_family).await.map(|_| None)
            }
        }
    }

    /// All the kept cells of a row.
    pub async fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_row_with(key, &Filter::PassAll).await
    }

    /// The cells of a row that pass `filter`.
    pub async fn get_row_with(
        &self,
        key: impl AsRef<[u8]>,
        filter: &Filter,
    ) -> Result<Option<Row>> {
        let mut scan = self.scan(Query::key(key).filter(filter.clone()));
        let row = scan.next().await.transpose()?;
        // A stream that is dropped before its end is reset, and a server counts those against us.
        scan.next().await;
        Ok(row)
    }

    /// Several rows, in the order of `keys`. On Bigtable they need not be of one moment.
    pub async fn get_rows(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<Option<Row>>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.as_ref().to_vec()));
        let (mut scan, mut rows) = (self.scan(Query::keys(&keys)), Vec::new());
        while let Some(row) = scan.next().await {
            rows.push(row?);
        }
        let find = |key: &Vec<u8>| rows.binary_search_by(|row| row.key().cmp(key)).ok();
        Ok(keys.iter().map(|key| find(key).map(|position| rows[position].clone())).collect())
    }

    /// The rows that `query` asks for. A broken stream goes on after the last row.
    pub fn scan(&self, query: Query) -> Scan {
        Scan::new(self.clone(), query)
    }

    /// A recent schema that passes `check`, or else a fresh one, which must.
    pub(super) async fn schema_that(
        &self,
        check: impl Fn(&Schema) -> Result<()>,
    ) -> Result<Arc<Schema>> {
        let recent = self.instance.recent_schema(&self.path).await?;
        if check(&recent).is_ok() {
            return Ok(recent);
        }
        let fresh = self.schema().await?;
        check(&fresh).map(|()| fresh)
    }

    /// A filter as it is sent. For Bigtable it first hides the cells that are still to be collected.
    pub(super) async fn encode_filter(&self, filter: Filter) -> Result<Option<Bytes>> {
        if self.keeps_types() {
            return filter::encode(&filter, Dialect::Native, 1);
        }
        let schema = self.instance.recent_schema(&self.path).await?;
        filter::encode(
            &retention::applied_to(filter, &schema),
            Dialect::Bigtable,
            step_micros(schema.granularity),
        )
    }
}

pub fn step_micros(granularity: Granularity) -> i64 {
    granularity.step().as_micros() as i64
}
