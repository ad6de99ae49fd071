//! Column families and their settings.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use widerow_base::errors::check_limit;
use widerow_base::{Error, Result};

use crate::Rule;
use crate::limits::MAX_FAMILY_NAME_BYTES;

/// A named group of columns with one retention rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Family {
    /// 1 to 64 letters, digits, `-`, `_` or `.`.
    pub name: String,
    /// Which cells are removed.
    pub rule: Rule,
    /// If set, the cells are integers that only `accumulate` writes. It cannot be altered.
    pub aggregate: Option<Aggregate>,
}

/// How an aggregate family combines an input with a cell's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Aggregate {
    /// Adds it.
    Sum,
    /// Keeps the lower.
    Min,
    /// Keeps the higher.
    Max,
}

impl Aggregate {
    const NAMES: [(&str, Self); 3] = [("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max)];
}

/// `sum`, `min` or `max`.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|it| it.1 == *self).try_for_each(|it| f.write_str(it.0))
    }
}

impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
        found.ok_or_else(|| {
            Error::invalid(format!("the aggregate must be sum, min or max, not {name:?}"))
        })
    }
}

impl Family {
    /// A family that keeps every cell.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), rule: Rule::KeepAll, aggregate: None }
    }

    /// Adds a limit: removes all but the newest `versions` cells of each column. A second call replaces
    /// the number.
    pub fn max_versions(self, versions: u32) -> Self {
        Self { rule: self.rule.with_limit(Rule::MaxVersions(versions)), ..self }
    }

    /// Adds a limit: removes cells whose timestamps are further back than `age`. A second call
    /// replaces the age.
    pub fn max_age(self, age: Duration) -> Self {
        Self { rule: self.rule.with_limit(Rule::MaxAge(age)), ..self }
    }

    /// Replaces the rule.
    pub fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    /// Makes this an aggregate family.
    pub fn aggregate(self, aggregate: Aggregate) -> Self {
        Self { aggregate: Some(aggregate), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let name = &self.name;
        check_limit("the family name's length in bytes", name.len(), MAX_FAMILY_NAME_BYTES)?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(Error::invalid(format!(
                "the family name {name:?} must be made of letters, digits, '-', '_' and '.'"
            )));
        }
        self.rule.validate()
    }
}
