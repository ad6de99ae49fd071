//! The kinds of argument that several commands share.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::Args;
use widerow::{Aggregate, Family, KeyRange, Timestamp};

pub const AGGREGATES: [(&str, Aggregate); 3] =
    [("sum", Aggregate::Sum), ("min", Aggregate::Min), ("max", Aggregate::Max)];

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
    pub fn range(self) -> KeyRange {
        let [prefix, start, end] =
            [self.prefix, self.start, self.end].map(|key| key.map(OsString::into_encoded_bytes));
        let bounds = KeyRange { start: start.unwrap_or_default(), end };
        KeyRange::prefix(prefix.unwrap_or_default()).intersect(&bounds)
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

/// `FAMILY:QUALIFIER=VALUE`. The value may hold more equals signs.
pub fn assignment(text: &str) -> Result<(Column, String)> {
    let parts =
        text.split_once('=').and_then(|(name, value)| Some((column(name).ok()?, value.into())));
    parts.context("expected FAMILY:QUALIFIER=VALUE")
}

/// `NAME[:RULE[:AGGREGATE]]`, where an empty rule keeps everything.
pub fn family(text: &str) -> Result<Family> {
    let mut parts = text.splitn(3, ':');
    let mut family = Family::new(parts.next().unwrap_or_default());
    if let Some(rule) = parts.next().filter(|rule| !rule.is_empty()) {
        family = family.rule(rule.parse()?);
    }
    if let Some(name) = parts.next() {
        // `cbt` spells these intsum, intmin and intmax.
        let short = name.strip_prefix("int").unwrap_or(name);
        let Some((_, aggregate)) = AGGREGATES.into_iter().find(|(known, _)| *known == short) else {
            bail!("the aggregate must be sum, min or max, not {name:?}");
        };
        family = family.aggregate(aggregate);
    }
    Ok(family)
}

/// RFC 3339, or microseconds since 1970.
pub fn time(text: &str) -> Result<Timestamp> {
    let micros = text.parse().or_else(|_| text.parse().map(jiff::Timestamp::as_microsecond));
    let expected = "expected RFC 3339, such as 2027-01-31T09:30:00Z, or microseconds since 1970";
    micros.map(Timestamp::from_micros).context(expected)
}
