//! The handle on a remote table, with its schema and its admin calls.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widerow::{Alteration, Filter, Granularity, KeyRange, Result, Schema};
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::convert::{filter, ranges, schema};
use widerow_bigtable_proto::errors::unsupported;
use widerow_bigtable_proto::messages::admin::drop_row_range_request::Target;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::Modification;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::modification::Mod;
use widerow_bigtable_proto::messages::admin::{
    ColumnFamily, ModifyColumnFamiliesRequest, NativeDropRowRangeRequest,
};
use widerow_bigtable_proto::messages::data::{SampleRowKeysRequest, SampleRowKeysResponse};

use super::call::Route;
use super::connection::Connection;
use super::retention;
use super::retry::Effect;
use super::schemas::SchemaCache;

/// A remote table. A method that [`widerow::Table`] also has means the same as there.
#[derive(Clone, Debug)]
pub struct Table {
    pub connection: Arc<Connection>,
    pub schemas: Arc<SchemaCache>,
    /// The full name, `projects/P/instances/I/tables/T`.
    pub path: Arc<str>,
}

impl Table {
    /// The route of a method of the data service.
    pub fn route(&self, method: &'static str) -> Route<'_> {
        Route::data(method, &self.path)
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the server is widerow's own, and so speaks the native dialect.
    pub fn keeps_types(&self) -> bool {
        self.connection.dialect == Dialect::Native
    }

    /// The families and settings, fetched afresh.
    pub async fn schema(&self) -> Result<Arc<Schema>> {
        self.schemas.fetch(&self.path).await
    }

    /// The length of a leap of a widerow server's clock, while that is in doubt.
    pub async fn clock_doubt(&self) -> Result<Option<Duration>> {
        let millis = self.schemas.describe(&self.path).await?.native.clock_doubt_millis;
        Ok((millis > 0).then(|| Duration::from_millis(millis)))
    }

    /// Changes families. A remote table's metadata cannot be changed.
    pub async fn alter(&self, alterations: impl IntoIterator<Item = Alteration>) -> Result<()> {
        let modification = |alteration| {
            let (id, change) = match alteration {
                Alteration::AddFamily(family) => {
                    let create = Mod::Create(schema::encode_family(&family)?);
                    (family.name, create)
                }
                Alteration::SetRule(id, rule) => {
                    rule.validate()?;
                    let gc_rule = Some(schema::encode_rule(&rule)?);
                    (id, Mod::Update(ColumnFamily { gc_rule, value_type: None }))
                }
                Alteration::DropFamily(id) => (id, Mod::Drop(true)),
                _ => return Err(unsupported("a remote table's metadata cannot be changed")),
            };
            Ok(Modification { id, r#mod: Some(change), update_mask: None })
        };
        let modifications =
            alterations.into_iter().map(modification).collect::<Result<Vec<_>>>()?;
        if modifications.is_empty() {
            return Ok(());
        }
        let request = ModifyColumnFamiliesRequest {
            name: self.path.to_string(),
            modifications,
            ignore_warnings: false,
        };
        let route = Route::admin("ModifyColumnFamilies", "name", &self.path);
        let answer = self.connection.call(route, Effect::NotIdempotent, request).await;
        self.schemas.forget(&self.path);
        answer
    }

    /// Deletes a range of rows. On Bigtable it must be a prefix, or the whole table.
    pub async fn delete_rows(&self, keys: KeyRange) -> Result<()> {
        let mut request = NativeDropRowRangeRequest::default();
        request.base.name = self.path.to_string();
        match keys {
            _ if keys.is_empty() => return Ok(()),
            _ if keys == KeyRange::ALL => {
                request.base.target = Some(Target::DeleteAllDataFromTable(true))
            }
            _ if keys == KeyRange::prefix(&keys.start) => {
                request.base.target = Some(Target::RowKeyPrefix(keys.start.into()))
            }
            _ if self.keeps_types() => request.native.row_range = Some(ranges::encode_range(&keys)),
            _ => {
                return Err(unsupported(
                    "Bigtable deletes a prefix of rows at once, but no other range",
                ));
            }
        }
        let route = Route::admin("DropRowRange", "name", &self.path);
        self.connection.call(route, Effect::NotIdempotent, request).await
    }

    /// The server's own samples, thinned out to parts of at least `part_bytes`.
    pub async fn split_points(&self, part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> {
        let request =
            SampleRowKeysRequest { table_name: self.path.to_string(), ..Default::default() };
        let samples = self
            .connection
            .call_for_all(self.route("SampleRowKeys"), Effect::Read, request)
            .await?;
        let (mut points, mut total) = (Vec::<(Vec<u8>, u64)>::new(), 0);
        for SampleRowKeysResponse { row_key, offset_bytes } in samples {
            total = total.max(offset_bytes.max(0) as u64);
            let (last_key, last) = points.last().map_or((&[][..], 0), |it| (&it.0, it.1));
            if *row_key > *last_key && total - last >= part_bytes {
                points.push((row_key.into(), total));
            }
        }
        points.push((Vec::new(), total));
        Ok(points)
    }

    /// A schema that passes `check`. If the cached one fails, the current one is fetched and tried.
    pub async fn checked_schema(
        &self,
        check: impl Fn(&Schema) -> Result<()>,
    ) -> Result<Arc<Schema>> {
        let recent = self.schemas.recent(&self.path).await?;
        if check(&recent).is_ok() {
            return Ok(recent);
        }
        let fresh = self.schema().await?;
        check(&fresh).map(|()| fresh)
    }

    /// Encodes a filter. For Bigtable, adds one that hides the cells that await garbage collection.
    pub async fn encode_filter(&self, filter: Filter) -> Result<Option<Bytes>> {
        if self.keeps_types() {
            return filter::encode(&filter, Dialect::Native, 1);
        }
        let schema = self.schemas.recent(&self.path).await?;
        let filter = retention::applied_to(filter, &schema);
        filter::encode(&filter, Dialect::Bigtable, step_micros(schema.granularity))
    }
}

/// The step between a table's timestamps.
pub fn step_micros(granularity: Granularity) -> i64 {
    granularity.step().as_micros() as i64
}
