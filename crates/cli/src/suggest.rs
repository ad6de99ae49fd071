//! "Did you mean" for the names of tables and families.

use anyhow::{Result, anyhow};
use widerow_client::{Database, ErrorKind, Table};
use widerow_model::errors;

/// How similar, from 0 to 1, a known name must be to be suggested.
const MIN_SIMILARITY: f64 = 0.5;
/// If no name is similar, all are listed, unless there are more than this.
const MAX_LISTED: usize = 8;

/// Opens a table. If there is none of that name, the error suggests another.
pub fn table(db: &Database, name: &str) -> Result<Table> {
    db.table(name).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("{error}{}", hint(name, &db.table_names().unwrap_or_default()))
        }
        _ => error.into(),
    })
}

/// Opens the named table or, with no name, all of them.
pub fn tables(db: &Database, name: Option<&str>) -> Result<Vec<Table>> {
    let names = name.map_or_else(|| db.table_names(), |name| Ok(vec![name.into()]))?;
    names.iter().map(|name| table(db, name)).collect()
}

/// Fails unless `table` has all the named families.
pub fn families<'a>(table: &Table, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let known = Vec::from_iter(table.schema()?.families.iter().map(|family| family.name.clone()));
    match names.into_iter().find(|name| !known.iter().any(|known| known == name)) {
        Some(name) => Err(anyhow!("{}{}", errors::no_family(name), hint(name, &known))),
        None => Ok(()),
    }
}

fn hint(wanted: &str, known: &[String]) -> String {
    let wanted = wanted.to_lowercase();
    let similarity =
        |name: &String| strsim::normalized_damerau_levenshtein(&wanted, &name.to_lowercase());
    let scored = known.iter().map(|name| (similarity(name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score >= MIN_SIMILARITY => format!("; did you mean {name:?}?"),
        Some(_) if known.len() <= MAX_LISTED => format!(", only {known:?}"),
        _ => String::new(),
    }
}
