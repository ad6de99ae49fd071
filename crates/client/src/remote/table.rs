//! The handle on a remote table, with its cached schema and its admin calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use widerow::{Alteration, Error, ErrorKind, Filter, Granularity, KeyRange, Result, Schema};
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::convert::{filter, ranges, schema};
use widerow_bigtable_proto::errors::unsupported;
use widerow_bigtable_proto::messages::admin::drop_row_range_request::Target;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::Modification;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::modification::Mod;
use widerow_bigtable_proto::messages::admin::{
    ColumnFamily, GetTableRequest, ModifyColumnFamiliesRequest, NativeDropRowRangeRequest,
    NativeTable,
};
use widerow_bigtable_proto::messages::data::{SampleRowKeysRequest, SampleRowKeysResponse};

use super::call::Route;
use super::connection::{CachedSchema, Connection};
use super::retention;
use super::retry::Effect;

/// How long a schema is used before it is fetched again. Cloud Bigtable has a quota on admin calls.
const SCHEMA_LIFETIME: Duration = Duration::from_secs(10);

/// A remote table. A method that [`widerow::Table`] also has means the same as there.
#[derive(Clone, Debug)]
pub struct Table {
    pub connection: Arc<Connection>,
    /// The full name, `projects/P/instances/I/tables/T`.
    pub path: Arc<str>,
}

impl Table {
    /// The route of a method of the data service.
    pub fn route(&self, method: &'static str) -> Route<'_> {
        Route::data(method, &self.path)
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the server is widerow's own, and so speaks the native dialect.
    pub fn keeps_types(&self) -> bool {
        self.connection.dialect == Dialect::Native
    }

    /// Makes an admin call that changes this table.
    pub async fn administer(
        &self,
        method: &'static str,
        request: impl Message + Clone + 'static,
    ) -> Result<()> {
        let route = Route::admin(method, "name", &self.path);
        self.connection.call(route, Effect::NotIdempotent, request).await
    }

    async fn describe(&self) -> Result<NativeTable> {
        let route = Route::admin("GetTable", "name", &self.path);
        let request = GetTableRequest { name: self.path.to_string(), view: 0 };
        let missing = format!("there is no table {:?}", self.name());
        let described = self.connection.call(route, Effect::Read, request).await;
        described.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::new(error.kind(), missing).with_source(error),
            _ => error,
        })
    }

    /// Fetches the families and settings, and caches them.
    pub async fn schema(&self) -> Result<Arc<Schema>> {
        let began = Instant::now();
        let mut table = self.describe().await?;
        // A family of a type that widerow lacks, such as HLL, can still be read as bytes.
        for family in table.base.column_families.values_mut() {
            if schema::decode_family(String::new(), family.clone()).is_err() {
                family.value_type = None;
            }
        }
        let schema = Arc::new(schema::decode(table)?);
        self.connection.schemas.lock().insert(self.path.clone(), (began, schema.clone()));
        Ok(schema)
    }

    /// The schema as it was last fetched, however long ago.
    pub fn cached_schema(&self) -> Option<CachedSchema> {
        self.connection.schemas.lock().get(&self.path).cloned()
    }

    /// A schema no older than [`SCHEMA_LIFETIME`].
    async fn recent_schema(&self) -> Result<Arc<Schema>> {
        match self.cached_schema() {
            Some((fetched, schema)) if fetched.elapsed() < SCHEMA_LIFETIME => Ok(schema),
            _ => self.schema().await,
        }
    }

    pub fn forget_schema(&self) {
        self.connection.schemas.lock().remove(&self.path);
    }

    pub async fn clock_doubt(&self) -> Result<Option<Duration>> {
        let millis = self.describe().await?.native.clock_doubt_millis;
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
        let name = self.path.to_string();
        let request = ModifyColumnFamiliesRequest { name, modifications, ignore_warnings: false };
        let answer = self.administer("ModifyColumnFamilies", request).await;
        self.forget_schema();
        answer
    }

    /// Deletes a range of rows. On Bigtable it must be a prefix, or the whole table.
    pub async fn delete_rows(&self, keys: KeyRange) -> Result<()> {
        let mut request = NativeDropRowRangeRequest::default();
        request.base.name = self.path.to_string();
        if keys.is_empty() {
            return Ok(());
        } else if keys == KeyRange::ALL {
            request.base.target = Some(Target::DeleteAllDataFromTable(true));
        } else if keys == KeyRange::prefix(&keys.start) {
            request.base.target = Some(Target::RowKeyPrefix(keys.start.into()));
        } else if self.keeps_types() {
            request.native.row_range = Some(ranges::encode_range(&keys));
        } else {
            return Err(unsupported(
                "Bigtable deletes a prefix of rows at once, but no other range",
            ));
        }
        self.administer("DropRowRange", request).await
    }

    /// The server's own samples, thinned out to parts of at least `part_bytes`.
    pub async fn split_points(&self, part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> {
        let request =
            SampleRowKeysRequest { table_name: self.path.to_string(), ..Default::default() };
        let route = self.route("SampleRowKeys");
        let samples = self.connection.call_for_all(route, Effect::Read, request).await?;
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
        let recent = self.recent_schema().await?;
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
        let schema = self.recent_schema().await?;
        let filter = retention::applied_to(filter, &schema);
        filter::encode(&filter, Dialect::Bigtable, step_micros(schema.granularity))
    }
}

/// The step between a table's timestamps.
pub fn step_micros(granularity: Granularity) -> i64 {
    granularity.step().as_micros() as i64
}
