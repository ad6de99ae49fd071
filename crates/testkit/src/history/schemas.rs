//! Generating tables, families and rules.

use std::time::Duration;

use widerow::{Aggregate, Alteration, Family, Granularity, Rule, Schema};

use super::generate::Generator;
use super::{Action, Change, Name};

const TABLES: [Name; 4] = ["t", "u", "v", "w"];
/// These are out of order on purpose, and one is a prefix of another.
const FAMILIES: [&str; 4] = ["f", "e", "ff", "a-family-with-a-long-name"];

impl Generator<'_, '_> {
    pub fn table(&mut self) -> Name {
        self.choices.pick(&TABLES[..self.profile.tables])
    }

    pub fn missing_table(&self) -> Option<Name> {
        TABLES[..self.profile.tables].iter().copied().find(|name| self.catalog.table(name).is_err())
    }

    pub fn family_name(&mut self) -> &'static str {
        self.choices.pick(&FAMILIES[..self.profile.families])
    }

    /// The family as it will be, unless a change fails.
    pub fn known_family(&self, table: Name, family: &str) -> Option<&Family> {
        self.catalog.table(table).ok()?.schema.family(family)
    }

    pub fn create_table(&mut self, name: Name) -> Action {
        let families = FAMILIES[..self.profile.families].iter().map(|name| self.family(name));
        let granularities = [Granularity::Micros, Granularity::Micros, Granularity::Millis];
        let schema = Schema::new(families).granularity(self.choices.pick(&granularities));
        let _ = self.catalog.create_table(name, &schema);
        Action::Change(Change::CreateTable(name, schema))
    }

    pub fn create_or_drop_table(&mut self) -> Action {
        let name = self.table();
        if self.choices.one_in(2) {
            return self.create_table(name);
        }
        let _ = self.catalog.drop_table(name);
        Action::Change(Change::DropTable(name))
    }

    pub fn alter_table(&mut self) -> Action {
        let table = self.table();
        let most = self.choices.pick(&[1, 1, 3]);
        let alterations = self.several(1..=most, |g| g.alterations(table)).concat();
        let mut altered = self.catalog.clone();
        if altered.alter(table, &alterations).is_ok() {
            self.catalog = altered;
        }
        Action::Change(Change::Alter(table, alterations))
    }

    fn alterations(&mut self, table: Name) -> Vec<Alteration> {
        let name = self.family_name();
        let add = Alteration::AddFamily(self.family(name));
        let drop = Alteration::DropFamily(name.into());
        match self.choices.below(16) {
            0 => vec![Alteration::SetMetadata("m".into(), self.sometimes(2, Self::bytes))],
            1 => vec![add],
            2 if self.profile.families > 1 => vec![drop],
            3 => vec![drop, add],
            4.. if self.known_family(table, name).is_none() => vec![add],
            _ => vec![Alteration::SetRule(name.into(), self.rule())],
        }
    }

    fn family(&mut self, name: &str) -> Family {
        let family = Family::new(name).rule(self.rule());
        let aggregates = [Aggregate::Sum, Aggregate::Min, Aggregate::Max];
        if self.choices.one_in(8) {
            family.aggregate(self.choices.pick(&aggregates))
        } else {
            family
        }
    }

    fn rule(&mut self) -> Rule {
        if self.profile.exposes_old_versions && !self.choices.one_in(4) {
            let age = Duration::from_secs(self.choices.within(3..=6) as u64);
            return Rule::MaxAge(age).and(Rule::MaxVersions(self.choices.pick(&[1, 1, 2])));
        }
        match self.choices.below(if self.profile.stresses_rules { 3 } else { 8 }) {
            1 => self.max_age().and(self.max_versions()),
            3 | 4 => Rule::KeepAll,
            _ => self.nested_rule(2),
        }
    }

    fn nested_rule(&mut self, depth: usize) -> Rule {
        let members = |g: &mut Self| {
            let fewest = g.choices.pick(&[2, 2, 2, 0]);
            g.several(fewest..=3, |g| g.nested_rule(depth - 1))
        };
        match self.choices.below(if depth == 0 { 7 } else { 12 }) {
            0 => Rule::KeepAll,
            1..=3 => self.max_versions(),
            4..=6 => self.max_age(),
            7 | 8 => Rule::Union(members(self)),
            _ => Rule::Intersection(members(self)),
        }
    }

    fn max_versions(&mut self) -> Rule {
        let scale = self.choices.within(1..=self.profile.versions_a_second) as u32;
        Rule::MaxVersions(scale * self.choices.pick(&[1, 1, 2, 2, 3, 5]))
    }

    fn max_age(&mut self) -> Rule {
        let millis = self.choices.pick(&[3000, 1000, 2000, 5000, 9000, 60_000, 1]);
        Rule::MaxAge(Duration::from_millis(millis))
    }
}
