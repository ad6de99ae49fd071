//! Translates between the protocol's full table names and the names in the database.
//!
//! The tables of the instance `default`, in any project, have their plain names in the database.
//! Any other instance's table has its full name, `projects/P/instances/I/tables/T`.

use widerow::{Error, Result};

pub const DEFAULT_INSTANCE: &str = "default";
/// The id of the one cluster that each instance has.
pub const CLUSTER: &str = "local";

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

/// The full name of the database's table `name`, or `None` if it is not in the instance `parent`.
pub fn full(parent: &str, name: &str) -> Option<String> {
    let full = format!("{parent}/tables/{}", name.rsplit('/').next()?);
    (stored(&full).ok()? == name).then_some(full)
}
