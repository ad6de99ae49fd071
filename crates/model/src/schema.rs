//! A table's schema, and changes to it.

use std::collections::BTreeMap;
use std::time::Duration;

use widerow_base::errors::{self, check_limit};
use widerow_base::{Error, ErrorKind, Result, Timestamp};

use crate::limits::{MAX_FAMILIES, MAX_METADATA_BYTES};
use crate::retention::Retention;
use crate::{Family, Rule};

/// The finest step between a table's timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Granularity {
    /// Assigned timestamps rise strictly.
    #[default]
    Micros,
    /// Assigned timestamps are rounded down and may tie. Finer timestamps from callers are refused.
    Millis,
}

impl Granularity {
    /// The latest timestamp of this granularity that is not after `time`.
    #[inline]
    pub fn floor(self, time: Timestamp) -> Timestamp {
        match self {
            Self::Micros => time,
            Self::Millis => Timestamp::from_millis(time.as_millis()),
        }
    }

    /// The time between neighbouring timestamps.
    pub fn step(self) -> Duration {
        match self {
            Self::Micros => Duration::from_micros(1),
            Self::Millis => Duration::from_millis(1),
        }
    }
}

/// A table's families and settings. An array or vector of families converts into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Schema {
    /// Sorted by name, once the table exists.
    pub families: Vec<Family>,
    /// Fixed when the table is made.
    pub granularity: Granularity,
    /// Stored with the table and not interpreted.
    pub metadata: BTreeMap<String, Vec<u8>>,
}

/// One change to a table's [`Schema`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alteration {
    /// Adds a family, which starts empty.
    AddFamily(Family),
    /// Gives the named family a new rule. What the old rule removed stays removed.
    SetRule(String, Rule),
    /// Removes the named family and its cells.
    DropFamily(String),
    /// Stores a metadata entry or, with `None`, removes it.
    SetMetadata(String, Option<Vec<u8>>),
}

impl Schema {
    /// These families, at microsecond granularity.
    pub fn new(families: impl IntoIterator<Item = Family>) -> Self {
        Self { families: families.into_iter().collect(), ..Self::default() }
    }

    /// Sets the granularity.
    pub fn granularity(self, granularity: Granularity) -> Self {
        Self { granularity, ..self }
    }

    /// Adds a metadata entry.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }

    /// The family of this name.
    pub fn family(&self, name: &str) -> Option<&Family> {
        self.families.iter().find(|family| family.name == name)
    }

    /// This schema with its families sorted, if names, rules and sizes are all allowed.
    pub fn validated(mut self) -> Result<Self> {
        check_limit("the number of families", self.families.len(), MAX_FAMILIES)?;
        let metadata = self.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        check_limit("the metadata's size in bytes", metadata, MAX_METADATA_BYTES)?;
        self.families.iter().try_for_each(Family::validate)?;
        self.families.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = self.families.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(Error::invalid(format!("the family {:?} is given twice", pair[0].name)));
        }
        Ok(self)
    }

    /// This schema after `alterations`, each of which sees the ones before it.
    pub fn altered(mut self, alterations: &[Alteration]) -> Result<Self> {
        for alteration in alterations {
            match alteration {
                Alteration::AddFamily(family) if self.family(&family.name).is_some() => {
                    let message = format!("the family {:?} exists already", family.name);
                    return Err(Error::new(ErrorKind::AlreadyExists, message));
                }
                Alteration::AddFamily(family) => {
                    family.validate()?;
                    self.families.push(family.clone());
                }
                Alteration::SetRule(name, rule) => {
                    let position = self.position(name)?;
                    rule.validate()?;
                    self.families[position].rule = rule.clone();
                }
                Alteration::DropFamily(name) => drop(self.families.remove(self.position(name)?)),
                Alteration::SetMetadata(name, Some(value)) => {
                    self.metadata.insert(name.clone(), value.clone());
                }
                Alteration::SetMetadata(name, None) => drop(self.metadata.remove(name)),
            }
        }
        self.validated()
    }

    /// The alterations that add the families and metadata of `wanted` that this schema lacks.
    /// Fails, naming `table`, if the two disagree on anything that both have.
    pub fn additions(&self, table: &str, wanted: &Schema) -> Result<Vec<Alteration>> {
        let differs = |what: String| {
            let message = format!("the table {table:?} exists with {what}");
            Err(Error::new(ErrorKind::AlreadyExists, message))
        };
        if self.granularity != wanted.granularity {
            return differs(format!("the granularity {:?}", self.granularity));
        }
        let mut additions = Vec::new();
        for family in &wanted.families {
            match self.family(&family.name) {
                None => additions.push(Alteration::AddFamily(family.clone())),
                Some(found) if found.aggregate != family.aggregate => {
                    let name = &found.name;
                    return differs(format!("another kind of aggregation in the family {name:?}"));
                }
                Some(found) if Retention::new(&found.rule) == Retention::new(&family.rule) => {}
                Some(found) => {
                    let (name, old, new) = (&found.name, &found.rule, &family.rule);
                    return differs(format!(
                        "the rule '{old}' in the family {name:?}, not '{new}'"
                    ));
                }
            }
        }
        for (name, value) in &wanted.metadata {
            match self.metadata.get(name) {
                None => additions.push(Alteration::SetMetadata(name.clone(), Some(value.clone()))),
                Some(found) if found == value => {}
                Some(_) => return differs(format!("another value of the metadata {name:?}")),
            }
        }
        Ok(additions)
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.families.iter().position(|family| family.name == name);
        position.ok_or_else(|| errors::no_family(name))
    }
}

impl<const N: usize> From<[Family; N]> for Schema {
    fn from(families: [Family; N]) -> Self {
        Self::new(families)
    }
}

impl From<Vec<Family>> for Schema {
    fn from(families: Vec<Family>) -> Self {
        Self::new(families)
    }
}
