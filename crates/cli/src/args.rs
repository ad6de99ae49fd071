//! The kinds of argument that several commands share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use clap::Args;
use widerow_client::{Family, Filter, KeyRange, Rule, Table, Timestamp};

use crate::keys::KeyFormat;
use crate::suggest;

/// Row keys. Where several options are given, a key must satisfy them all.
#[derive(Args)]
pub struct Keys {
    /// Only keys that start with this
    #[arg(long)]
    prefix: Option<OsString>,
    /// Only keys from this one on
    #[arg(long, value_name = "KEY")]
    start: Option<OsString>,
    /// Only keys before this one
    #[arg(long, value_name = "KEY")]
    end: Option<OsString>,
}

impl Keys {
    pub fn range(self, format: &KeyFormat) -> Result<KeyRange> {
        let [prefix, start, end] = [self.prefix, self.start, self.end]
            .map(|key| key.map(|key| format.prefix(&key)).transpose());
        let bounds = KeyRange { start: start?.unwrap_or_default(), end: end? };
        Ok(KeyRange::prefix(prefix?.unwrap_or_default()).intersect(&bounds))
    }
}

/// Cells of a row. The options apply in this order.
#[derive(Args)]
pub struct Cells {
    /// Only these families and columns
    #[arg(long, alias = "column", value_name = "FAMILY[:QUALIFIER],...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Only cells from this time on: RFC 3339, microseconds, or an age such as 90m or 7d
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    since: Option<Timestamp>,
    /// Only cells before this time
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    until: Option<Timestamp>,
    /// Only the newest N of what is left of each column
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    versions: Option<u64>,
}

impl Cells {
    pub fn is_all(&self) -> bool {
        self.columns.is_empty() && self.since.or(self.until).is_none() && self.versions.is_none()
    }

    pub fn filter(&self, table: &Table) -> Result<Filter> {
        let mut filter = self.column_filter(table)?;
        if self.since.or(self.until).is_some() {
            let since = self.since.map_or(Bound::Unbounded, Bound::Included);
            let until = self.until.map_or(Bound::Unbounded, Bound::Excluded);
            filter = filter.then(Filter::times((since, until)));
        }
        Ok(self.versions.into_iter().map(Filter::latest).fold(filter, Filter::then))
    }

    fn column_filter(&self, table: &Table) -> Result<Filter> {
        // An interleave repeats a cell that two members pass, so overlapping ranges are merged first.
        let mut families = BTreeMap::<&str, Vec<KeyRange>>::new();
        for name in &self.columns {
            let column = name.split_once(':').map(|(family, name)| (family, KeyRange::key(name)));
            let (family, qualifiers) = column.unwrap_or((name, KeyRange::ALL));
            families.entry(family).or_default().push(qualifiers);
        }
        suggest::families(table, families.keys().copied())?;
        let mut members = Vec::from_iter(families.into_iter().flat_map(|(family, ranges)| {
            KeyRange::union(ranges).into_iter().map(|range| Filter::Columns(family.into(), range))
        }));
        Ok(match members.len() {
            0 | 1 => members.pop().unwrap_or(Filter::PassAll),
            _ => Filter::Interleave(members),
        })
    }
}

/// `FAMILY:QUALIFIER`. The qualifier may hold more colons.
#[derive(Clone)]
pub struct Column {
    pub family: String,
    pub qualifier: String,
}

pub fn column(text: &str) -> Result<Column> {
    let (family, qualifier) = text.split_once(':').context("expected FAMILY:QUALIFIER")?;
    Ok(Column { family: family.into(), qualifier: qualifier.into() })
}

/// Parses `FAMILY:QUALIFIER=VALUE`. The value may hold more equals signs.
pub fn assignment(text: &str) -> Result<(Column, String)> {
    let parts =
        text.split_once('=').and_then(|(name, value)| Some((column(name).ok()?, value.into())));
    parts.context("expected FAMILY:QUALIFIER=VALUE")
}

/// Parses `NAME[:RULE[:AGGREGATE]]`, where an empty rule keeps everything.
pub fn family(text: &str) -> Result<Family> {
    let mut parts = text.splitn(3, ':');
    let mut family = Family::new(parts.next().unwrap_or_default());
    if let Some(rule) = parts.next().filter(|rule| !rule.is_empty()) {
        family = family.rule(rule.parse()?);
    }
    if let Some(name) = parts.next() {
        // `cbt` spells these intsum, intmin and intmax.
        family = family.aggregate(name.strip_prefix("int").unwrap_or(name).parse()?);
    }
    Ok(family)
}

/// Parses RFC 3339, or microseconds since 1970.
pub fn time(text: &str) -> Result<Timestamp> {
    let micros = text.parse().or_else(|_| text.parse().map(jiff::Timestamp::as_microsecond));
    let expected = "expected RFC 3339, such as 2027-01-31T09:30:00Z, or microseconds since 1970";
    micros.map(Timestamp::from_micros).context(expected)
}

/// Parses a [`time`], or an age such as `90m`, in the units of a rule's maximum age.
fn time_or_age(text: &str) -> Result<Timestamp> {
    match (time(text), format!("maxage={text}").parse()) {
        (Ok(time), _) => Ok(time),
        (_, Ok(Rule::MaxAge(age))) => Ok(Timestamp::from(SystemTime::now()).saturating_sub(age)),
        (Err(error), _) => bail!("{error}, or an age such as 90m or 7d"),
    }
}
