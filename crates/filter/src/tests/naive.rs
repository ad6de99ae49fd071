//! The filter algebra as its definition reads: each filter maps a whole row to a whole row.

use std::ops::RangeBounds;

use widerow_model::{AsValue, Cell, Value};

use crate::Filter;

/// A cell with its position in the row, and then the member that it took at each interleave.
/// Duplicates may come in any order; sorting by this gives the one that programs use.
type Traced<'a> = (Vec<usize>, Cell<'a>);

/// Filters a row. A sample's probability must be so near 0 or 1 that its result is certain.
pub fn evaluate<'a>(filter: &'a Filter, key: &[u8], row: &[Cell<'a>]) -> Vec<Cell<'a>> {
    let row = row.iter().enumerate().map(|(position, cell)| (vec![position], *cell)).collect();
    let mut result = Vec::new();
    let output = apply(filter, key, row, &mut result);
    result.extend(output);
    result.sort_by(|a, b| a.0.cmp(&b.0));
    result.into_iter().map(|(_, cell)| cell).collect()
}

fn apply<'a>(
    filter: &'a Filter,
    key: &[u8],
    mut row: Vec<Traced<'a>>,
    sunk: &mut Vec<Traced<'a>>,
) -> Vec<Traced<'a>> {
    let mut keep = |test: &dyn Fn(&Cell<'_>) -> bool| row.retain(|(_, cell)| test(cell));
    match filter {
        Filter::PassAll => {}
        Filter::BlockAll => row.clear(),
        Filter::KeyRegex(pattern) => keep(&|_| matches(pattern, key)),
        Filter::Sample(share) => keep(&|_| *share > 0.5),
        Filter::FamilyRegex(name) => keep(&|c| matches(name.as_bytes(), c.family.as_bytes())),
        Filter::QualifierRegex(pattern) => keep(&|c| matches(pattern, c.qualifier)),
        Filter::ValueRegex(pattern) => keep(&|c| matches(pattern, &c.value.to_bytes())),
        Filter::Columns(name, range) => keep(&|c| c.family == name && range.contains(c.qualifier)),
        Filter::ValueRange(start, end) => {
            keep(&|c| (start.clone(), end.clone()).contains(&c.value.to_bytes().to_vec()));
        }
        Filter::ValueIs(relation, value) => keep(&|c| relation.holds(c.value, value.as_value())),
        Filter::ValueBitmask(mask) => keep(&|c| {
            let bytes = c.value.to_bytes();
            bytes.len() == mask.len() && (0..mask.len()).all(|at| mask[at] & !bytes[at] == 0)
        }),
        Filter::Times(times) => keep(&|c| times.contains(c.timestamp)),
        Filter::SkipCells(count) => drop(row.drain(..row.len().min(*count as usize))),
        Filter::FirstCells(count) => row.truncate(*count as usize),
        Filter::Latest(count) => {
            let columns =
                row.chunk_by(|(_, a), (_, b)| (a.family, a.qualifier) == (b.family, b.qualifier));
            return columns.flat_map(|all| all.iter().take(*count as usize).cloned()).collect();
        }
        Filter::StripValue => row.iter_mut().for_each(|(_, c)| c.value = Value::Bytes(b"")),
        Filter::Label(label) => row.iter_mut().for_each(|(_, c)| c.label = Some(label)),
        Filter::Chain(members) => {
            return members.iter().fold(row, |row, member| apply(member, key, row, sunk));
        }
        Filter::Interleave(members) => {
            let mut merged = Vec::new();
            for (number, member) in members.iter().enumerate() {
                let mut copy = row.clone();
                copy.iter_mut().for_each(|(trace, _)| trace.push(number));
                merged.extend(apply(member, key, copy, sunk));
            }
            merged.sort_by(|a, b| a.0.cmp(&b.0));
            return merged;
        }
        Filter::Condition { test, then, otherwise } => {
            let holds = !apply(test, key, row.clone(), sunk).is_empty();
            return apply(if holds { then } else { otherwise }, key, row, sunk);
        }
        Filter::Sink => sunk.append(&mut row),
    }
    row
}

/// Only for patterns that are a choice among literals.
fn matches(pattern: &[u8], subject: &[u8]) -> bool {
    pattern.split(|byte| *byte == b'|').any(|choice| choice == subject)
}
