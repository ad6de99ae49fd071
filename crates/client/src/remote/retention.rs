//! A table's retention rules as a filter.
//!
//! Bigtable collects garbage up to a week late, and returns those cells until then.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::SystemTime;

use widerow::{Filter, Schema, Timestamp};
use widerow_model::retention::Retention;

/// A filter that applies `wanted` to only those cells that the rules keep.
pub fn applied_to(wanted: Filter, schema: &Schema) -> Filter {
    let first = match &wanted {
        Filter::Chain(members) => members.first(),
        only => Some(only),
    };
    match first {
        // Rules work on each column alone, so the server need not look at the others.
        Some(columns @ Filter::Columns(family, _)) => {
            columns.clone().then(kept(schema, Some(family))).then(wanted)
        }
        _ => kept(schema, None).then(wanted),
    }
}

/// Passes the cells that the rules keep, by this machine's clock. If `only` names a family, the
/// filter's input must have no other.
fn kept(schema: &Schema, only: Option<&str>) -> Filter {
    let now = Timestamp::from(SystemTime::now());
    let (mut branches, mut ruled) = (Vec::new(), Vec::new());
    for family in schema.families.iter().filter(|it| only.is_none_or(|name| name == it.name)) {
        let retention = Retention::new(&family.rule);
        if !retention.counts_versions() && !retention.expires() {
            continue;
        }
        ruled.push(family.name.as_str());
        // Each step keeps so many versions up to some age. Its branch leaves out the times that the
        // next step covers, so that no cell comes twice.
        let limits = Vec::from_iter(retention.limits());
        let oldest = |step: usize| limits.get(step)?.1.map(|age| now.saturating_sub(age));
        for (step, (versions, _)) in limits.iter().enumerate() {
            let mut chain = vec![Filter::family(&family.name)];
            chain.extend(versions.map(|versions| Filter::latest(versions.into())));
            let start = oldest(step).map_or(Unbounded, Included);
            let times = (start, oldest(step + 1).map_or(Unbounded, Excluded));
            chain.extend((times != (Unbounded, Unbounded)).then(|| Filter::times(times)));
            branches.push(Filter::Chain(chain));
        }
    }
    if ruled.is_empty() {
        return Filter::PassAll;
    }
    // Families that another client has added since the schema was fetched must pass too.
    branches.extend(only.is_none().then(|| Filter::FamilyRegex(none_of(&ruled))));
    Filter::Interleave(branches)
}

/// A pattern for every family name but these. RE2 has no negation.
fn none_of(names: &[&str]) -> String {
    let mut tails = BTreeMap::<_, Vec<_>>::new();
    for (head, tail) in names.iter().filter_map(|name| name.split_at_checked(1)) {
        tails.entry(head.replace('-', r"\-").replace('.', r"\.")).or_default().push(tail);
    }
    let heads = String::from_iter(tails.keys().cloned());
    let mut options = vec![if heads.is_empty() { ".+".into() } else { format!("[^{heads}].*") }];
    options.extend(tails.iter().map(|(head, tails)| format!("{head}({})", none_of(tails))));
    options.extend((!names.contains(&"")).then(String::new));
    options.join("|")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use widerow::{Database, Family, Mutation, Result, Rule};

    use super::*;

    fn random_rule(random: &mut fastrand::Rng, depth: u32) -> Rule {
        match random.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => Rule::KeepAll,
            1 => Rule::MaxVersions(random.u32(1..6)),
            2 => Rule::MaxAge(Duration::from_mins(60 * random.u64(0..6) + 30)),
            3 | 4 => random_rule(random, depth - 1).or(random_rule(random, depth - 1)),
            _ => random_rule(random, depth - 1).and(random_rule(random, depth - 1)),
        }
    }

    #[test]
    fn the_filter_keeps_what_the_engine_does() -> Result<()> {
        let (dir, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(1));
        let (db, now) = (Database::open(&dir)?, Timestamp::from(SystemTime::now()));
        let names = ["a", "ab", "a.", "a-b", "ax", "b"];
        let mut row = Mutation::row("k");
        for (name, hours) in names.iter().flat_map(|name| (0..7).map(move |hours| (name, hours))) {
            row = row.set_at(name, "q", now.saturating_sub(Duration::from_hours(hours)), 0);
        }
        let uncollected = db.create_table("all", names.map(Family::new))?;
        uncollected.apply(&row)?;
        for round in 0..40 {
            let schema =
                Schema::new(names.map(|name| Family::new(name).rule(random_rule(random, 3))));
            let exact = db.create_table(&round.to_string(), schema.clone())?;
            exact.apply(&row)?;
            for wanted in [Filter::PassAll, Filter::family("ab").then(Filter::SkipCells(1))] {
                let sent = applied_to(wanted.clone(), &schema);
                assert_eq!(
                    uncollected.get_row_with("k", &sent)?,
                    exact.get_row_with("k", &wanted)?
                );
            }
        }
        Ok(())
    }
}
