//! Turns a line's fields into a row mutation.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use widerow::Mutation;

use super::Import;
use super::header::{self, Header};

pub struct Mapping {
    family: String,
    /// The header, without any unnamed columns at its end.
    names: Vec<String>,
    /// One for each name.
    roles: Vec<Role>,
    key: Vec<usize>,
    count: Option<String>,
    is_padded: bool,
}

#[derive(Clone, PartialEq)]
enum Role {
    Text,
    /// Added to the counter of this name.
    Sum(String),
    /// Stored only as part of the key.
    Key,
}

impl Mapping {
    pub fn new(header: &Header, options: &Import) -> Result<Self> {
        let Header { ref names, is_padded, .. } = *header;
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let names = names[..width].to_vec();
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            bail!("the header has two columns named {name:?}");
        }
        let position = |name: &String| {
            header::position(&names, name).with_context(|| format!("no column is named {name:?}"))
        };
        let key = options.key.iter().map(position).collect::<Result<Vec<_>>>()?;
        let mut roles = vec![Role::Text; width];
        key.iter().for_each(|&column| roles[column] = Role::Key);
        for name in &options.add {
            roles[position(name)?] = Role::Sum(name.trim().into());
        }
        if let Some(count) = &options.count {
            let taken = names.iter().zip(&roles).any(|(name, role)| match role {
                Role::Text => name == count,
                Role::Sum(counter) => counter == count,
                Role::Key => false,
            });
            ensure!(!taken, "--count needs a name of its own, but a column is stored as {count:?}");
        }
        Ok(Self {
            family: options.family.clone(),
            names,
            roles,
            key,
            count: options.count.clone(),
            is_padded,
        })
    }

    pub fn mutation(&self, fields: &mut StringRecord) -> Result<Mutation> {
        if self.is_padded {
            // To CSV, such a quote is part of the text.
            let quoted = fields.iter().any(|field| field.starts_with(" \""));
            ensure!(!quoted, "a space stands between a delimiter and an opening quote");
            fields.trim();
        }
        self.check_shape(fields)?;
        let parts = Vec::from_iter(self.key.iter().map(|&column| &fields[column]));
        ensure!(parts.iter().any(|part| !part.is_empty()), "the key is empty");
        let mut mutation = Mutation::row(parts.join("#"));
        for (column, (name, role)) in self.names.iter().zip(&self.roles).enumerate() {
            let field = &fields[column];
            match role {
                Role::Text if !field.is_empty() => {
                    ensure!(!name.is_empty(), "field {} has no name in the header", column + 1);
                    mutation = mutation.set(&self.family, name, field);
                }
                Role::Sum(counter) if !field.trim().is_empty() => {
                    let amount = field.trim().parse().ok().with_context(|| {
                        format!("{name:?} is {field:?}, but --add needs a 64-bit integer in plain digits")
                    })?;
                    mutation = mutation.increment(&self.family, counter, amount);
                }
                _ => {}
            }
        }
        Ok(match &self.count {
            Some(counter) => mutation.increment(&self.family, counter, 1),
            None => mutation,
        })
    }

    fn check_shape(&self, fields: &StringRecord) -> Result<()> {
        let (found, named) = (fields.len(), self.names.len());
        ensure!(
            found >= named && (named..found).all(|extra| fields[extra].trim().is_empty()),
            "the header has {named} fields, but this line has {found}"
        );
        // As in two files joined together, where the second may also bring a byte-order mark.
        let texts = fields.iter().map(|field| field.trim_start_matches('\u{FEFF}').trim());
        ensure!(named == 1 || !texts.take(named).eq(&self.names), "this line repeats the header");
        Ok(())
    }
}
