//! Turns a line's fields into a row mutation.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use widerow::{AsValue, Mutation, Operation, Value};

use super::fields::{Field, TimeParser, Type};
use super::header;
use super::keys::HashInKey;
use super::settings::Import;

/// The role of each of a file's columns: part of the key, the timestamp, a cell or a counter.
pub struct Mapping {
    /// The positions of the key's columns.
    pub key: Vec<usize>,
    hash_in_key: HashInKey,
    /// The timestamp column's position and name.
    timestamp: Option<(usize, String, TimeParser)>,
    /// In the order of their cells, which spares the engine a sort.
    columns: Vec<Column>,
    /// The family and the name of the counter of lines.
    count: Option<(String, String)>,
    key_bytes: Vec<u8>,
}

struct Column {
    position: usize,
    family: Option<String>,
    name: String,
    kind: Option<Type>,
    /// Whether it is summed into a counter. Its type is then an integer.
    is_sum: bool,
}

impl Mapping {
    pub fn new(names: &[String], import: &Import) -> Result<Self> {
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            bail!("there are two columns named {name:?}");
        }
        import.columns().try_for_each(|wanted| header::check_unique(names, wanted))?;
        let position = |name: &String| header::position(names, name);
        let required =
            |name| position(name).with_context(|| format!("no column is named {name:?}"));
        let key = import.key.iter().map(required).collect::<Result<Vec<_>>>()?;
        let mut timestamp = None;
        if let Some(name) = &import.timestamp {
            let position = required(name)?;
            let parser = TimeParser::new(import.time_format.clone(), import.time_zone.as_deref())?;
            timestamp = Some((position, name.clone(), parser));
        }

        let mut columns = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let names_column = |wanted: &String| position(wanted) == Some(at);
            let family = explicit_family(import, names_column)?;
            let counter = import.add.iter().find(|it| names_column(it));
            let mut kinds = import.types.iter().filter(|it| names_column(&it.0)).map(|it| it.1);
            let is_sum = counter.is_some();
            let kind = if is_sum { Some(Type::Int) } else { kinds.next() };
            ensure!(kinds.all(|it| Some(it) == kind), "the column {name:?} is given two types");
            let is_taken = key.contains(&at) || timestamp.as_ref().is_some_and(|it| it.0 == at);
            // A key or timestamp column is also a cell only if it is given a family or a type.
            if !is_taken || family.is_some() || kind.is_some() {
                let family = family.or(import.family.as_ref()).cloned();
                let name = counter.map_or(&**name, |it| it.trim()).into();
                columns.push(Column { position: at, family, name, kind, is_sum });
            }
        }
        columns.sort_by(|a, b| (&a.family, &a.name).cmp(&(&b.family, &b.name)));

        let mut count = None;
        if let Some(name) = &import.count {
            let named = explicit_family(import, |it| it == name)?;
            let family =
                named.or(import.family.as_ref()).context("the count of lines needs a family")?;
            let is_taken =
                columns.iter().any(|it| it.name == *name && it.family.as_ref() == Some(family));
            ensure!(
                !is_taken,
                "the count needs a name of its own, but a column is stored as {name:?}"
            );
            count = Some((family.clone(), name.clone()));
        }
        let hash_in_key = import.hash_in_key;
        Ok(Self { key, hash_in_key, timestamp, columns, count, key_bytes: Vec::new() })
    }

    /// Overwrites `mutation` with a line's. `field` gives the line's field at a position.
    pub fn fill<'a>(
        &mut self,
        mutation: &mut Mutation,
        field: impl Fn(usize) -> Field<'a>,
    ) -> Result<()> {
        self.key_bytes.clear();
        let mut is_blank = true;
        for (index, &position) in self.key.iter().enumerate() {
            let part = field(position).text()?;
            is_blank &= part.trim_ascii().is_empty();
            if index + 1 < self.key.len() {
                self.hash_in_key.push(&mut self.key_bytes, &part)?;
            } else {
                self.key_bytes.extend_from_slice(part.as_bytes());
            }
        }
        ensure!(!is_blank, "the key is empty");
        mutation.restart(&self.key_bytes);

        let mut timestamp = None;
        if let Some((position, name, parser)) = &self.timestamp {
            let text = field(*position).text()?;
            let named = || format!("{name:?} is {text:.40?}");
            timestamp = Some(parser.parse(text.trim()).with_context(named)?);
        }
        for &Column { position, ref family, ref name, kind, is_sum } in &self.columns {
            let field = field(position);
            if field.is_missing_as(kind) {
                continue;
            }
            ensure!(!name.is_empty(), "field {} has no name", position + 1);
            let family =
                family.as_deref().with_context(|| format!("the column {name:?} needs a family"))?;
            let qualifier = name.as_bytes();
            let named = || format!("{name:?} is {:.40?}", field.text().unwrap_or_default());
            let value = field.value(kind).with_context(named)?;
            mutation.push(match value.as_value() {
                Value::Int(amount) if is_sum => Operation::Increment { family, qualifier, amount },
                value => Operation::Set { family, qualifier, timestamp, value },
            });
        }
        if let Some((family, name)) = &self.count {
            mutation.push(Operation::Increment { family, qualifier: name.as_bytes(), amount: 1 });
        }
        Ok(())
    }
}

/// The family that the settings give to the column whose name passes `names_column`.
fn explicit_family(
    import: &Import,
    names_column: impl Fn(&String) -> bool,
) -> Result<Option<&String>> {
    let mut given = import.families.iter().filter(|it| names_column(&it.0));
    let Some((name, family)) = given.next() else { return Ok(None) };
    ensure!(given.all(|it| it.1 == *family), "the column {name:?} is given two families");
    Ok(Some(family))
}
