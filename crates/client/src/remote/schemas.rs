//! Fetching the schemas of remote tables, and caching them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use widerow::{Error, ErrorKind, Result, Schema};
use widerow_bigtable_proto::convert::schema;
use widerow_bigtable_proto::messages::admin::{GetTableRequest, NativeTable};

use super::call::Route;
use super::connection::Connection;
use super::retry::Effect;

/// How long a schema is used before it is fetched again. Cloud Bigtable has a quota on admin calls.
const SCHEMA_LIFETIME: Duration = Duration::from_secs(10);

/// The schemas of one instance. Each method takes a table's full name.
#[derive(Debug)]
pub struct SchemaCache {
    connection: Arc<Connection>,
    /// Each with the time at which it was fetched.
    schemas: Mutex<HashMap<String, (Instant, Arc<Schema>)>>,
}

impl SchemaCache {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, schemas: Mutex::default() }
    }

    /// Calls GetTable.
    pub async fn describe(&self, path: &str) -> Result<NativeTable> {
        let route = Route::admin("GetTable", "name", path);
        let request = GetTableRequest { name: path.into(), view: 0 };
        self.connection.call(route, Effect::Read, request).await.map_err(|error| {
            let name = path.rsplit('/').next().unwrap_or_default();
            match error.kind() {
                ErrorKind::NotFound => {
                    Error::new(error.kind(), format!("there is no table {name:?}"))
                        .with_source(error)
                }
                _ => error,
            }
        })
    }

    /// Fetches the current schema, and caches it.
    pub async fn fetch(&self, path: &str) -> Result<Arc<Schema>> {
        let began = Instant::now();
        let mut table = self.describe(path).await?;
        // A family of a type that widerow lacks, such as HLL, can still be read as bytes.
        for family in table.base.column_families.values_mut() {
            if schema::decode_family(String::new(), family.clone()).is_err() {
                family.value_type = None;
            }
        }
        let schema = Arc::new(schema::decode(table)?);
        self.schemas.lock().insert(path.into(), (began, schema.clone()));
        Ok(schema)
    }

    /// A schema no older than [`SCHEMA_LIFETIME`].
    pub async fn recent(&self, path: &str) -> Result<Arc<Schema>> {
        let known = self.schemas.lock().get(path).cloned();
        match known.filter(|(fetched, _)| fetched.elapsed() < SCHEMA_LIFETIME) {
            Some((_, schema)) => Ok(schema),
            None => self.fetch(path).await,
        }
    }

    /// The schema as it was last fetched, however long ago.
    pub fn last(&self, path: &str) -> Option<Arc<Schema>> {
        self.schemas.lock().get(path).map(|(_, schema)| schema.clone())
    }

    pub fn forget(&self, path: &str) {
        self.schemas.lock().remove(path);
    }
}
