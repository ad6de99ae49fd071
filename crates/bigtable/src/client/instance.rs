//! A remote set of tables.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use widerow::{Error, ErrorKind, Result, Schema};

use super::connect::Connection;
use super::retry::{Effect, Route};
use super::{Options, Table};
use crate::convert::{ensure, schema, unsupported};
use crate::proto::admin::{
    self, CreateTableRequest, GetTableRequest, ListTablesRequest, ListTablesResponse,
};
use crate::proto::{Dialect, Empty, Name, TABLE_ADMIN};

/// How long a schema is used before it is fetched again. The cloud rations admin calls.
const SCHEMA_LIFETIME: Duration = Duration::from_secs(10);

/// The tables of a widerow server, or of an instance of Bigtable. Clones share the connection.
#[derive(Clone)]
pub struct Instance(Arc<Shared>);

struct Shared {
    connection: Connection,
    /// By full name, with when each was fetched.
    schemas: Mutex<HashMap<String, (Instant, Arc<Schema>)>>,
}

impl Instance {
    /// Connects to `grpc://HOST:PORT`, `grpcs://HOST:PORT` or `bigtable://PROJECT/INSTANCE`.
    pub async fn connect(address: &str, options: Options) -> Result<Self> {
        let connection = Connection::open(address, options).await?;
        let instance = Self(Arc::new(Shared { connection, schemas: Mutex::default() }));
        if instance.keeps_types() {
            // Another kind of server would ignore the native fields of a write.
            instance.list(String::new(), 1).await?;
        }
        Ok(instance)
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Whether values come back with their types, and tables with their metadata.
    pub fn keeps_types(&self) -> bool {
        self.connection().dialect == Dialect::Native
    }

    /// See [`widerow::Database::create_table`].
    pub async fn create_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let (schema, connection) = (schema.into().validated()?, self.connection());
        if !schema.metadata.is_empty() && !self.keeps_types() {
            return Err(unsupported("Bigtable keeps no metadata with a table"));
        }
        let table = self.handle(name)?;
        let request = CreateTableRequest {
            parent: connection.instance.clone(),
            table_id: name.into(),
            table: schema::encode(&schema, connection.dialect)?,
            initial_splits: Vec::new(),
        };
        self.forget(table.path());
        let route = Route(TABLE_ADMIN, "CreateTable", "parent", &connection.instance);
        connection.call(route, Effect::Once, request).await.map(|Empty {}| table)
    }

    /// See [`widerow::Database::ensure_table`].
    pub async fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let mut wanted = schema.into().validated()?;
        let table = match self.create_table(name, wanted.clone()).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.handle(name)?,
            created => return created,
        };
        let mut last_additions = Vec::new();
        loop {
            let found = table.schema().await?;
            if !self.keeps_types() {
                // The server had the last word on this when the table was made.
                wanted.granularity = found.granularity;
            }
            let additions = found.additions(name, &wanted)?;
            match table.alter(additions.clone()).await {
                // Another client has added one of the families meanwhile.
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists && additions != last_additions =>
                {
                    last_additions = additions
                }
                altered => return altered.map(|()| table),
            }
        }
    }

    /// See [`widerow::Database::table`].
    pub async fn table(&self, name: &str) -> Result<Table> {
        let table = self.handle(name)?;
        table.schema().await.map(|_| table)
    }

    /// See [`widerow::Database::table_names`].
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let (mut names, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = self.list(page_token, 0).await?;
            names.extend(
                page.tables.iter().filter_map(|it| it.name.rsplit('/').next().map(String::from)),
            );
            if page.next_page_token.is_empty() {
                names.sort();
                return Ok(names);
            }
            page_token = page.next_page_token;
        }
    }

    /// See [`widerow::Database::drop_table`].
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        let name = self.handle(name)?.path().to_string();
        self.forget(&name);
        let route = Route(TABLE_ADMIN, "DeleteTable", "name", &name);
        self.connection()
            .call(route, Effect::Once, Name { name: name.clone() })
            .await
            .map(|Empty {}| ())
    }

    /// Makes later calls fail, through any handle. The connection ends with the last handle.
    pub fn close(&self) {
        self.connection().is_closed.store(true, Relaxed);
    }

    async fn list(&self, page_token: String, page_size: i32) -> Result<ListTablesResponse> {
        let parent = &self.connection().instance;
        let request = ListTablesRequest { parent: parent.clone(), view: 0, page_token, page_size };
        self.connection()
            .call(Route(TABLE_ADMIN, "ListTables", "parent", parent), Effect::Read, request)
            .await
    }

    fn handle(&self, name: &str) -> Result<Table> {
        ensure!(!name.is_empty() && !name.contains('/'), "{name:?} cannot name a remote table");
        Ok(Table::new(self.clone(), format!("{}/tables/{name}", self.connection().instance)))
    }

    pub(super) async fn describe(&self, path: &str) -> Result<admin::Table> {
        let route = Route(TABLE_ADMIN, "GetTable", "name", path);
        let request = GetTableRequest { name: path.into(), view: 0 };
        self.connection().call(route, Effect::Read, request).await.map_err(|error| {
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

    pub(super) async fn fetch_schema(&self, path: &str) -> Result<Arc<Schema>> {
        let began = Instant::now();
        let mut table = self.describe(path).await?;
        // A family of a type that widerow lacks, such as HLL, can still be read as bytes.
        for family in table.column_families.values_mut() {
            if schema::decode_family(String::new(), family.clone()).is_err() {
                family.value_type = None;
            }
        }
        let schema = Arc::new(schema::decode(table)?);
        self.0.schemas.lock().insert(path.into(), (began, schema.clone()));
        Ok(schema)
    }

    /// The schema as it was a short while ago.
    pub(super) async fn recent_schema(&self, path: &str) -> Result<Arc<Schema>> {
        let known = self.0.schemas.lock().get(path).cloned();
        match known.filter(|(fetched, _)| fetched.elapsed() < SCHEMA_LIFETIME) {
            Some((_, schema)) => Ok(schema),
            None => self.fetch_schema(path).await,
        }
    }

    /// The schema as it was last fetched, however long ago.
    pub(super) fn last_schema(&self, path: &str) -> Option<Arc<Schema>> {
        self.0.schemas.lock().get(path).map(|(_, schema)| schema.clone())
    }

    pub(super) fn forget(&self, path: &str) {
        self.0.schemas.lock().remove(path);
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.connection().instance).finish()
    }
}
