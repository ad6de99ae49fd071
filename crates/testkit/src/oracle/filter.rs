//! Filters and conditions, on a whole row at a time.

use std::cmp::Ordering;
use std::ops::RangeBounds;

use widerow::{AsValue, Comparison, Condition, Filter, ValueBuf};

use super::{Cell, sort_cells};

/// Whether a cell lies after the scan's bookmark.
pub(super) type IsOnPage<'a> = &'a dyn Fn(&Cell) -> bool;

/// What a read with `filter` returns of a row.
pub(super) fn output(
    filter: &Filter,
    key: &[u8],
    cells: Vec<Cell>,
    is_on_page: IsOnPage<'_>,
) -> Vec<Cell> {
    let mut sunk = Vec::new();
    let mut cells = apply(filter, (key, is_on_page), cells, &mut sunk);
    cells.extend(sunk);
    cells.retain(is_on_page);
    sort_cells(&mut cells);
    cells
}

fn apply(
    filter: &Filter,
    row: (&[u8], IsOnPage<'_>),
    mut cells: Vec<Cell>,
    sunk: &mut Vec<Cell>,
) -> Vec<Cell> {
    let (key, is_on_page) = row;
    let bytes = |cell: &Cell| cell.value.as_value().to_bytes().into_owned();
    match filter {
        Filter::PassAll => {}
        Filter::BlockAll => cells.clear(),
        Filter::KeyRegex(pattern) => cells.retain(|_| matches(pattern, key)),
        // Histories use only probabilities that are almost 0 or almost 1.
        Filter::Sample(probability) => cells.retain(|_| *probability > 0.5),
        Filter::FamilyRegex(pattern) => {
            cells.retain(|cell| matches(pattern.as_bytes(), cell.family.as_bytes()));
        }
        Filter::QualifierRegex(pattern) => cells.retain(|cell| matches(pattern, &cell.qualifier)),
        Filter::ValueRegex(pattern) => cells.retain(|cell| matches(pattern, &bytes(cell))),
        Filter::Columns(family, qualifiers) => {
            cells.retain(|cell| cell.family == *family && qualifiers.contains(&cell.qualifier));
        }
        Filter::ValueRange(low, high) => {
            cells.retain(|cell| (low.clone(), high.clone()).contains(&bytes(cell)));
        }
        Filter::ValueIs(comparison, value) => {
            cells.retain(|cell| compare(&cell.value, *comparison, value));
        }
        Filter::ValueBitmask(mask) => cells.retain(|cell| {
            let value = bytes(cell);
            value.len() == mask.len() && value.iter().zip(mask).all(|(v, m)| v & m == *m)
        }),
        Filter::Times(times) => {
            cells.retain(|cell| (times.oldest..=times.newest).contains(&cell.timestamp));
        }
        Filter::SkipCells(count) => drop(cells.drain(..cells.len().min(*count as usize))),
        Filter::FirstCells(count) => {
            let before_page = cells.iter().filter(|cell| !is_on_page(cell)).count();
            cells.truncate(before_page.saturating_add(*count as usize));
        }
        Filter::Latest(count) => {
            let columns = cells.chunk_by(|a, b| a.family == b.family && a.qualifier == b.qualifier);
            return columns.flat_map(|it| it.iter().take(*count as usize)).cloned().collect();
        }
        Filter::StripValue => {
            cells.iter_mut().for_each(|cell| cell.value = ValueBuf::Bytes(Vec::new()));
        }
        Filter::Label(label) => cells.iter_mut().for_each(|cell| cell.label = Some(label.clone())),
        Filter::Chain(members) => {
            return members.iter().fold(cells, |cells, member| apply(member, row, cells, sunk));
        }
        Filter::Interleave(members) => {
            cells = members.iter().flat_map(|it| apply(it, row, cells.clone(), sunk)).collect();
            sort_cells(&mut cells);
        }
        Filter::Condition { test, then, otherwise } => {
            let passed = !apply(test, (key, &|_| true), cells.clone(), sunk).is_empty();
            return apply(if passed { then } else { otherwise }, row, cells, sunk);
        }
        Filter::Sink => sunk.append(&mut cells),
        _ => unreachable!("histories hold no other filter"),
    }
    cells
}

pub(super) fn holds(condition: &Condition, key: &[u8], cells: &[Cell]) -> bool {
    match condition {
        Condition::Matches(filter) => !output(filter, key, cells.to_vec(), &|_| true).is_empty(),
        Condition::Latest { family, qualifier, comparison, value } => {
            let latest = cells.iter().find(|it| it.family == *family && it.qualifier == *qualifier);
            latest.is_some_and(|cell| compare(&cell.value, *comparison, value))
        }
        Condition::Not(inner) => !holds(inner, key, cells),
        Condition::All(members) => members.iter().all(|member| holds(member, key, cells)),
        Condition::Any(members) => members.iter().any(|member| holds(member, key, cells)),
        _ => unreachable!("histories hold no other condition"),
    }
}

fn compare(left: &ValueBuf, comparison: Comparison, right: &ValueBuf) -> bool {
    let order = match (left, right) {
        (ValueBuf::Bytes(left), ValueBuf::Bytes(right)) => Some(left.cmp(right)),
        (ValueBuf::Text(left), ValueBuf::Text(right)) => Some(left.cmp(right)),
        (ValueBuf::Int(left), ValueBuf::Int(right)) => Some(left.cmp(right)),
        (ValueBuf::Float(left), ValueBuf::Float(right)) => left.partial_cmp(right),
        (ValueBuf::Bool(left), ValueBuf::Bool(right)) => Some(left.cmp(right)),
        _ => None,
    };
    use Comparison::*;
    match order {
        None => comparison == NotEqual,
        Some(Ordering::Less) => matches!(comparison, Less | LessOrEqual | NotEqual),
        Some(Ordering::Equal) => matches!(comparison, LessOrEqual | Equal | GreaterOrEqual),
        Some(Ordering::Greater) => matches!(comparison, Greater | GreaterOrEqual | NotEqual),
    }
}

/// Matches the small subset of regular expressions that histories use: bytes, `.`, `*` and `|`.
fn matches(pattern: &[u8], subject: &[u8]) -> bool {
    pattern.split(|&byte| byte == b'|').any(|branch| matches_branch(branch, subject))
}

fn matches_branch(pattern: &[u8], subject: &[u8]) -> bool {
    let fits = |atom: u8, byte: u8| if atom == b'.' { byte != b'\n' } else { byte == atom };
    match (pattern, subject) {
        ([atom, b'*', rest @ ..], _) => {
            let repeats = subject.iter().take_while(|&&byte| fits(*atom, byte)).count();
            (0..=repeats).any(|taken| matches_branch(rest, &subject[taken..]))
        }
        ([atom, rest @ ..], [byte, later @ ..]) => {
            fits(*atom, *byte) && matches_branch(rest, later)
        }
        _ => pattern.is_empty() && subject.is_empty(),
    }
}

pub(super) fn is_valid(filter: &Filter) -> bool {
    let has_label = |member: &&Filter| nodes(member).any(|it| matches!(it, Filter::Label(_)));
    nodes(filter).all(|node| match node {
        Filter::FirstCells(0) | Filter::Latest(0) => false,
        Filter::Chain(members) => members.iter().filter(has_label).count() <= 1,
        Filter::Condition { .. } => nodes(node).all(|it| *it != Filter::Sink),
        _ => true,
    })
}

pub(super) fn is_valid_condition(condition: &Condition) -> bool {
    match condition {
        Condition::Matches(filter) => is_valid(filter),
        Condition::Latest { .. } => true,
        Condition::Not(inner) => is_valid_condition(inner),
        Condition::All(members) | Condition::Any(members) => members.iter().all(is_valid_condition),
        _ => unreachable!("histories hold no other condition"),
    }
}

/// The families that a condition names.
pub(super) fn families(condition: &Condition) -> Vec<&str> {
    match condition {
        Condition::Matches(filter) => Vec::from_iter(nodes(filter).filter_map(|node| match node {
            Filter::Columns(family, _) => Some(family.as_str()),
            _ => None,
        })),
        Condition::Latest { family, .. } => vec![family],
        Condition::Not(inner) => families(inner),
        Condition::All(members) | Condition::Any(members) => {
            members.iter().flat_map(families).collect()
        }
        _ => unreachable!("histories hold no other condition"),
    }
}

/// The filter and every filter within it.
fn nodes(filter: &Filter) -> Box<dyn Iterator<Item = &Filter> + '_> {
    let children: Vec<&Filter> = match filter {
        Filter::Chain(members) | Filter::Interleave(members) => members.iter().collect(),
        Filter::Condition { test, then, otherwise } => vec![test, then, otherwise],
        _ => Vec::new(),
    };
    Box::new([filter].into_iter().chain(children.into_iter().flat_map(nodes)))
}
