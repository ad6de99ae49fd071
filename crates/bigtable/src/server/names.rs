//! Which of the database's tables a name means.
//!
//! The tables of the instance `default`, in any project, have their plain names in the database.
//! Any other has its full name, `projects/P/instances/I/tables/T`.

use widerow::{Error, ErrorKind, Result, Table};

use super::Call;
use crate::convert::not_served;

pub const DEFAULT_INSTANCE: &str = "default";

/// The project and the instance in `projects/P/instances/I`.
pub fn split_instance(name: &str) -> Result<(&str, &str)> {
    let parts = name.strip_prefix("projects/").and_then(|rest| rest.split_once("/instances/"));
    parts.ok_or_else(|| Error::invalid("an instance's name has the form projects/P/instances/I"))
}

/// The name in the database of the table with this full name.
pub fn stored(name: &str) -> Result<&str> {
    let malformed =
        || Error::invalid("a table's name has the form projects/P/instances/I/tables/T");
    let (parent, id) =
        name.rsplit_once("/tables/").filter(|it| !it.1.contains('/')).ok_or_else(malformed)?;
    let (_, instance) = split_instance(parent).map_err(|_| malformed())?;
    Ok(if instance == DEFAULT_INSTANCE { id } else { name })
}

/// The full name, as seen from the instance `parent`, of a table of the database that lies in it.
pub fn full(parent: &str, name: &str) -> Option<String> {
    let full = format!("{parent}/tables/{}", name.rsplit('/').next()?);
    (stored(&full).ok()? == name).then_some(full)
}

impl Call<'_> {
    pub fn table(&self, name: &str) -> Result<Table> {
        self.context.db().table(stored(name)?).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                Error::new(ErrorKind::NotFound, format!("Table not found: {name:.300}"))
            }
            _ => error,
        })
    }

    /// The table of a request that may name a view instead.
    pub fn target(&self, table: &str, views: &[&str]) -> Result<Table> {
        match (table.is_empty(), views.iter().all(|view| view.is_empty())) {
            (_, true) => self.table(table),
            (true, false) => Err(not_served("views")),
            (false, false) => Err(Error::invalid("a request names a table or a view, not both")),
        }
    }
}
