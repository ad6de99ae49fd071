//! One table's cells, and the rules that remove them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use widerow::{Alteration, ErrorKind, Mutation, Rule, Schema, Timestamp, ValueBuf};

use super::{Outcome, Tokens};

pub(super) type Versions = BTreeMap<Timestamp, ValueBuf>;
/// A row's columns, by family and qualifier. Between operations no column or row is empty.
pub(super) type Columns = BTreeMap<(String, Vec<u8>), Versions>;

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub schema: Schema,
    pub(super) rows: BTreeMap<Vec<u8>, Rc<Columns>>,
    /// By row key and token.
    pub(super) tokens: Tokens<(Vec<u8>, Vec<u8>), Mutation, Outcome>,
    /// Whether the table had cells in the current leap's window before the leap began. If so, no
    /// cells are moved back when the leap proves false.
    pub(super) keeps_dates: bool,
}

impl Table {
    pub(super) fn new(mut schema: Schema) -> Self {
        schema.families.sort_by(|a, b| a.name.cmp(&b.name));
        Self { schema, rows: BTreeMap::new(), tokens: Tokens::default(), keeps_dates: false }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether the engine is free to have forgotten the mutation's token.
    pub fn may_have_forgotten(&self, mutation: &Mutation) -> bool {
        let entry = mutation.token().map(|token| (mutation.key().to_vec(), token.to_vec()));
        entry.is_some_and(|entry| self.tokens.may_have_forgotten(&entry))
    }

    pub(super) fn alter(
        &mut self,
        alterations: &[Alteration],
        clock: Timestamp,
    ) -> Result<(), ErrorKind> {
        for alteration in alterations {
            let Schema { families, metadata, .. } = &mut self.schema;
            let find = |name: &String| families.binary_search_by(|family| family.name.cmp(name));
            match alteration {
                Alteration::AddFamily(family) => {
                    let place = find(&family.name).err().ok_or(ErrorKind::AlreadyExists)?;
                    families.insert(place, family.clone());
                }
                Alteration::SetRule(name, rule) => {
                    let place = find(name).or(Err(ErrorKind::NotFound))?;
                    families[place].rule = rule.clone();
                }
                Alteration::DropFamily(name) => {
                    drop(families.remove(find(name).or(Err(ErrorKind::NotFound))?));
                    self.edit_rows(|_, row| row.retain(|(family, _), _| family != name));
                }
                Alteration::SetMetadata(name, Some(value)) => {
                    metadata.insert(name.clone(), value.clone());
                }
                Alteration::SetMetadata(name, None) => drop(metadata.remove(name)),
                _ => unreachable!("histories hold no other alteration"),
            }
        }
        // The list is one change, so a rule that is replaced within it never takes effect.
        self.edit_rows(|schema, row| apply_rules(schema, row, clock));
        Ok(())
    }

    /// Removes what has expired by `clock`, and copies the table only if there is any.
    pub(super) fn expire(table: &mut Rc<Self>, clock: Timestamp) {
        let loses_oldest = |((family, _), versions): (&(String, _), &Versions)| {
            oldest_is_removed(rule_of(&table.schema, family), versions, clock)
        };
        if table.rows.values().any(|row| row.iter().any(loses_oldest)) {
            Rc::make_mut(table).edit_rows(|schema, row| apply_rules(schema, row, clock));
        }
        if table.tokens.has_old(clock) {
            Rc::make_mut(table).tokens.age(clock);
        }
    }

    pub(super) fn has_cell_in(&self, times: RangeInclusive<Timestamp>) -> bool {
        let mut columns = self.rows.values().flat_map(|row| row.values());
        columns.any(|versions| versions.range(times.clone()).next().is_some())
    }

    /// Moves the cells in `times` back by `by`, except in aggregate families.
    pub(super) fn move_back(
        &mut self,
        times: RangeInclusive<Timestamp>,
        by: Duration,
        clock: Timestamp,
    ) {
        self.edit_rows(|schema, row| {
            for ((family, _), versions) in &mut *row {
                if schema.family(family).is_some_and(|family| family.aggregate.is_none()) {
                    let moved = Vec::from_iter(versions.extract_if(times.clone(), |_, _| true));
                    versions.extend(moved.into_iter().map(|(at, it)| (at.saturating_sub(by), it)));
                }
            }
            apply_rules(schema, row, clock);
        });
    }

    fn edit_rows(&mut self, edit: impl Fn(&Schema, &mut Columns)) {
        self.rows.retain(|_, row| {
            edit(&self.schema, Rc::make_mut(row));
            !row.is_empty()
        });
    }
}

fn rule_of<'a>(schema: &'a Schema, family: &str) -> &'a Rule {
    &schema.family(family).expect("a family's cells go when it does").rule
}

pub(super) fn apply_rules(schema: &Schema, row: &mut Columns, clock: Timestamp) {
    row.retain(|(family, _), versions| {
        while oldest_is_removed(rule_of(schema, family), versions, clock) {
            versions.pop_first();
        }
        !versions.is_empty()
    });
}

/// A rule that keeps a cell keeps every newer one, so only the oldest needs judging.
fn oldest_is_removed(rule: &Rule, versions: &Versions, clock: Timestamp) -> bool {
    versions.keys().next().is_some_and(|&oldest| removes(rule, versions.len() - 1, oldest, clock))
}

/// Whether `rule` removes a cell that has `newer` cells above it in its column.
pub(super) fn removes(rule: &Rule, newer: usize, timestamp: Timestamp, clock: Timestamp) -> bool {
    let by = |member| removes(member, newer, timestamp, clock);
    match rule {
        Rule::KeepAll => false,
        Rule::MaxVersions(versions) => newer >= *versions as usize,
        Rule::MaxAge(age) => clock.since(timestamp) > *age,
        Rule::Union(members) => members.iter().any(by),
        Rule::Intersection(members) => !members.is_empty() && members.iter().all(by),
        _ => unreachable!("histories hold no other rule"),
    }
}
