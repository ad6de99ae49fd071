//! What every handler starts from: the call's context, and the table that its request names.

use hyper::HeaderMap;
use widerow::{Error, ErrorKind, Result, Table};
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::errors::not_served;
use widerow_service::Context;

use crate::names;

/// A call whose request has been read.
pub struct Call<'a> {
    pub context: &'a Context,
    pub headers: &'a HeaderMap,
    pub dialect: Dialect,
}

impl Call<'_> {
    /// The table with this full name.
    pub fn table(&self, name: &str) -> Result<Table> {
        let missing = || Error::new(ErrorKind::NotFound, format!("Table not found: {name:.300}"));
        let table = self.context.db().table(names::stored(name)?);
        table.map_err(|error| if error.kind() == ErrorKind::NotFound { missing() } else { error })
    }

    /// The table of a request that may name a view instead. Views are refused.
    pub fn table_refusing_views(&self, table: &str, views: &[&str]) -> Result<Table> {
        match (table.is_empty(), views.iter().all(|view| view.is_empty())) {
            (_, true) => self.table(table),
            (true, false) => Err(not_served("views")),
            (false, false) => Err(Error::invalid("a request names a table or a view, not both")),
        }
    }
}
