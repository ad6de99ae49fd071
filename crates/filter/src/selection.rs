//! Works out which cells a filter needs, so that a read can skip the others.

use widerow_model::{KeyRange, TimeRange};

use crate::filter::Filter;

type Columns = Vec<(String, KeyRange)>;

/// Lists of columns are intersected pair by pair, up to this many pairs.
const MAX_PAIRS: usize = 1 << 10;

/// The cells that can affect a filter's output. A read may skip any others.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// Families and ranges of their qualifiers, sorted and disjoint. `None` for all.
    pub columns: Option<Vec<(String, KeyRange)>>,
    /// The timestamps.
    pub times: TimeRange,
}

impl Selection {
    const ALL: Self = Self { columns: None, times: TimeRange::ALL };
    const NOTHING: Self = Self { columns: Some(Vec::new()), times: TimeRange::EMPTY };
}

/// Which cells can affect whether one cell passes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Cell,
    Column,
    Row,
}

/// What a filter needs of its input.
pub(super) struct Requirements {
    pub selection: Selection,
    pub scope: Scope,
    has_sink: bool,
}

impl Requirements {
    /// Analyses a filter, which must have been validated so that the recursion is bounded.
    pub fn of(filter: &Filter) -> Self {
        match filter {
            Filter::BlockAll => Self::only(Selection::NOTHING),
            Filter::Columns(family, qualifiers) => {
                let column = (!qualifiers.is_empty()).then(|| (family.clone(), qualifiers.clone()));
                Self::only(Selection { columns: Some(Vec::from_iter(column)), ..Selection::ALL })
            }
            Filter::Times(times) => {
                Self::only(Selection { columns: None, times: times.intersect(TimeRange::ALL) })
            }
            Filter::Latest(_) => Self::all(Scope::Column),
            Filter::SkipCells(_) | Filter::FirstCells(_) | Filter::Condition { .. } => {
                Self::all(Scope::Row)
            }
            Filter::Sink => Self { has_sink: true, ..Self::all(Scope::Cell) },
            Filter::Chain(members) => {
                members.iter().map(Self::of).fold(Self::all(Scope::Cell), Self::chained)
            }
            Filter::Interleave(members) => {
                let nothing = Self::only(Selection::NOTHING);
                let mut requirements =
                    members.iter().map(Self::of).fold(nothing, Self::interleaved);
                requirements.selection.columns =
                    requirements.selection.columns.map(sorted_and_disjoint);
                requirements
            }
            Filter::PassAll
            | Filter::KeyRegex(_)
            | Filter::Sample(_)
            | Filter::FamilyRegex(_)
            | Filter::QualifierRegex(_)
            | Filter::ValueRegex(_)
            | Filter::ValueRange(..)
            | Filter::ValueIs(..)
            | Filter::ValueBitmask(_)
            | Filter::StripValue
            | Filter::Label(_) => Self::all(Scope::Cell),
        }
    }

    fn all(scope: Scope) -> Self {
        Self { selection: Selection::ALL, scope, has_sink: false }
    }

    fn only(selection: Selection) -> Self {
        Self { selection, scope: Scope::Cell, has_sink: false }
    }

    /// The requirements of `self` followed by `next`. The later filter may narrow the selection
    /// only by cells that the earlier one neither counts nor sends to a sink.
    fn chained(self, next: Self) -> Self {
        let Selection { mut columns, mut times } = self.selection;
        if !self.has_sink && self.scope <= Scope::Column {
            columns = match (columns, next.selection.columns) {
                (Some(left), Some(right)) => Some(intersection(left, right)),
                (left, right) => left.or(right),
            };
        }
        if !self.has_sink && self.scope == Scope::Cell {
            times = times.intersect(next.selection.times);
        }
        let (scope, has_sink) = (self.scope.max(next.scope), self.has_sink || next.has_sink);
        Self { selection: Selection { columns, times }, scope, has_sink }
    }

    /// The requirements of two members of an interleave. Leaves the columns unsorted.
    fn interleaved(self, other: Self) -> Self {
        let columns = self.selection.columns.zip(other.selection.columns).map(|(mut all, more)| {
            all.extend(more);
            all
        });
        let times = self.selection.times.hull(other.selection.times);
        let (scope, has_sink) = (self.scope.max(other.scope), self.has_sink || other.has_sink);
        Self { selection: Selection { columns, times }, scope, has_sink }
    }
}

/// The columns in both lists, or a superset of them if the lists are long.
fn intersection(left: Columns, right: Columns) -> Columns {
    if left.len() * right.len() > MAX_PAIRS {
        return std::cmp::min_by_key(left, right, Vec::len);
    }
    let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
    pairs
        .filter(|(left, right)| left.0 == right.0 && left.1.overlaps(&right.1))
        .map(|(left, right)| (left.0.clone(), left.1.intersect(&right.1)))
        .collect()
}

fn sorted_and_disjoint(mut columns: Columns) -> Columns {
    columns.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut merged = Vec::with_capacity(columns.len());
    for family in columns.chunk_by_mut(|a, b| a.0 == b.0) {
        let ranges = family.iter_mut().map(|(_, range)| std::mem::take(range)).collect();
        merged.extend(KeyRange::union(ranges).into_iter().map(|one| (family[0].0.clone(), one)));
    }
    merged
}
