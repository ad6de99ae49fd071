//! The handle on a remote database: creating, listing and dropping its tables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use widerow::{ErrorKind::AlreadyExists, Result, Schema};
use widerow_bigtable_proto::convert::schema;
use widerow_bigtable_proto::errors::unsupported;
use widerow_bigtable_proto::messages::admin::{
    CreateTableRequest, DeleteTableRequest, ListTablesRequest, ListTablesResponse,
};
use widerow_bigtable_proto::{Dialect, ensure};

use super::call::Route;
use super::connection::Connection;
use super::options::RemoteOptions;
use super::retry::Effect;
use super::table::Table;

/// The tables of a widerow server, or of an instance of Bigtable. Clones share the connection.
/// A method that [`widerow::Database`] also has means the same as there.
#[derive(Clone, Debug)]
pub struct Instance(Arc<Connection>);

impl Instance {
    /// Connects to `grpc://HOST:PORT`, `grpcs://HOST:PORT` or `bigtable://PROJECT/INSTANCE`.
    pub async fn connect(address: &str, options: RemoteOptions) -> Result<Self> {
        let instance = Self(Connection::open(address, options).await?.into());
        if instance.keeps_types() {
            // Any call checks that this is a widerow server. Another would ignore native fields.
            instance.list(String::new(), 1).await?;
        }
        Ok(instance)
    }

    /// Whether values come back with their types, and tables with their metadata.
    pub fn keeps_types(&self) -> bool {
        self.0.dialect == Dialect::Native
    }

    pub async fn create_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let (schema, connection) = (schema.into().validated()?, &self.0);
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
        table.forget_schema();
        let route = Route::admin("CreateTable", "parent", &connection.instance);
        connection.call(route, Effect::NotIdempotent, request).await.map(|()| table)
    }

    pub async fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        let mut wanted = schema.into().validated()?;
        let table = match self.create_table(name, wanted.clone()).await {
            Err(error) if error.kind() == AlreadyExists => self.handle(name)?,
            created => return created,
        };
        let mut last_additions = Vec::new();
        loop {
            let found = table.schema().await?;
            if !self.keeps_types() {
                // Bigtable may have made the table with another granularity than was asked for.
                wanted.granularity = found.granularity;
            }
            let additions = found.additions(name, &wanted)?;
            let is_new = additions != last_additions;
            match table.alter(additions.clone()).await {
                // Another client has added one of the families meanwhile.
                Err(error) if error.kind() == AlreadyExists && is_new => last_additions = additions,
                altered => return altered.map(|()| table),
            }
        }
    }

    pub async fn table(&self, name: &str) -> Result<Table> {
        let table = self.handle(name)?;
        table.schema().await.map(|_| table)
    }

    pub async fn table_names(&self) -> Result<Vec<String>> {
        let (mut names, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = self.list(page_token, 0).await?;
            let ids = page.tables.iter().filter_map(|table| table.name.rsplit('/').next());
            names.extend(ids.map(String::from));
            if page.next_page_token.is_empty() {
                names.sort();
                return Ok(names);
            }
            page_token = page.next_page_token;
        }
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        let table = self.handle(name)?;
        table.forget_schema();
        table.administer("DeleteTable", DeleteTableRequest { name: table.path.to_string() }).await
    }

    /// Makes later calls fail, through any handle. The connection ends with the last handle.
    pub fn close(&self) {
        self.0.is_closed.store(true, Relaxed);
    }

    async fn list(&self, page_token: String, page_size: i32) -> Result<ListTablesResponse> {
        let parent = &self.0.instance;
        let request = ListTablesRequest { parent: parent.clone(), view: 0, page_token, page_size };
        self.0.call(Route::admin("ListTables", "parent", parent), Effect::Read, request).await
    }

    /// A handle on the named table, which need not exist.
    fn handle(&self, name: &str) -> Result<Table> {
        ensure!(!name.is_empty() && !name.contains('/'), "{name:?} cannot name a remote table");
        let path = format!("{}/tables/{name}", self.0.instance).into();
        Ok(Table { connection: self.0.clone(), path })
    }
}
