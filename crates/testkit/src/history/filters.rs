//! Generating reads, filters and conditions.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use widerow::{Bookmark, Comparison, Condition, Filter, KeyRange, Query};

use super::Read;
use super::generate::Generator;

const PATTERNS: [&str; 8] = ["a.*", "b|f", ".", "..*", "a*", ".*b", "f*|e", "b.|a"];
const MASKS: [&[u8]; 2] = [&[0, 0, 0, 0, 0, 0, 0, 1], &[1]];

/// What the filters that cells pass through before this one may have done to them.
#[derive(Default)]
struct Upstream {
    duplicates: bool,
    transforms: bool,
    /// Whether the filter is in a mutation's condition, where the meaning of a sink is unspecified.
    in_mutation: bool,
}

impl Generator<'_, '_> {
    pub fn read(&mut self) -> Read {
        match self.choices.below(12) {
            0..3 => Read::Cell(self.key(), self.family_name(), self.qualifier()),
            3 => Read::Row(self.key(), None),
            4 | 5 => Read::Row(self.key(), Some(self.filter(2, &mut Upstream::default()))),
            6 => Read::Rows(self.several(0..=4, Self::key)),
            7 => {
                // A bookmark cannot tell the duplicates of one version apart, and `FirstCells`
                // counts from it.
                let mut leaves = self.several(0..=2, |g| g.leaf(&mut Upstream::default()));
                leaves.retain(|leaf| !matches!(leaf, Filter::FirstCells(_)));
                let mut query = self.query();
                (query.filter, query.limit) = (Filter::Chain(leaves), None);
                Read::Pages(query, self.choices.pick(&[100, 1, 30]))
            }
            _ => Read::Scan(self.query(), self.parts()),
        }
    }

    pub fn parts(&mut self) -> Option<usize> {
        self.sometimes(3, |g| g.choices.pick(&[1, 0, 30, 200]))
    }

    pub fn query(&mut self) -> Query {
        let ranges = self.sometimes(2, |g| g.several(0..=4, Self::key_range));
        let mut query = Query::ranges(ranges.unwrap_or(vec![KeyRange::ALL]));
        if !self.choices.one_in(3) {
            query.filter = self.filter(3, &mut Upstream::default());
        }
        query.reverse = self.choices.one_in(3);
        query.limit = self.sometimes(4, |g| g.choices.below(5) as u64);
        query.after = self.sometimes(5, |g| Bookmark {
            key: g.key(),
            family: g.family_name().into(),
            qualifier: g.qualifier(),
            timestamp: g.timestamp(false),
        });
        query
    }

    pub fn condition(&mut self, depth: usize) -> Condition {
        match self.choices.below(if depth == 0 { 7 } else { 10 }) {
            0 => Condition::row_exists(),
            1 => Condition::column_exists(self.family_name(), self.qualifier()),
            2..5 => {
                let (family, qualifier) = (self.family_name(), self.qualifier());
                Condition::compare(family, qualifier, self.comparison(), self.value())
            }
            5 | 6 => {
                self.filter(2, &mut Upstream { in_mutation: true, ..Upstream::default() }).into()
            }
            7 => !self.condition(depth - 1),
            8 => Condition::All(self.several(0..=2, |g| g.condition(depth - 1))),
            _ => Condition::Any(self.several(0..=2, |g| g.condition(depth - 1))),
        }
    }

    fn comparison(&mut self) -> Comparison {
        use Comparison::*;
        self.choices.pick(&[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual])
    }

    fn filter(&mut self, depth: usize, upstream: &mut Upstream) -> Filter {
        let inner = |g: &mut Self, upstream: &mut Upstream| g.filter(depth - 1, upstream);
        match if depth == 0 { 0 } else { self.choices.below(12) } {
            0..6 => self.leaf(upstream),
            6..9 => Filter::Chain(self.several(0..=3, |g| inner(g, upstream))),
            9 | 10 => {
                upstream.duplicates = true;
                Filter::Interleave(self.several(1..=3, |g| inner(g, upstream)))
            }
            _ => Filter::condition(
                inner(self, upstream),
                inner(self, upstream),
                inner(self, upstream),
            ),
        }
    }

    fn leaf(&mut self, upstream: &mut Upstream) -> Filter {
        // The order of duplicates is unspecified, so a filter that counts cells must not be given
        // duplicates that differ.
        let may_count = !(upstream.duplicates && upstream.transforms);
        let count = self.choices.weighted(&[(20, 1), (10, 2), (5, 3), (4, 9), (1, 0)]);
        let pattern = self.choices.pick(&PATTERNS);
        let filter = match self.choices.below(40) {
            0..5 if may_count => Filter::Latest(count),
            5..8 if may_count => Filter::FirstCells(count),
            8..10 if may_count => Filter::SkipCells(count),
            10..13 => Filter::family(self.family_name()),
            13..16 => Filter::column(self.family_name(), self.qualifier()),
            16..19 => Filter::Columns(self.family_name().into(), self.range_of(Self::qualifier)),
            19 => Filter::KeyRegex(pattern.into()),
            20 => Filter::FamilyRegex(pattern.into()),
            21 => Filter::QualifierRegex(pattern.into()),
            22 => Filter::ValueRegex(pattern.into()),
            23 => Filter::ValueRange(self.bound(), self.bound()),
            24 | 25 => Filter::ValueIs(self.comparison(), self.value()),
            26 => Filter::ValueBitmask(self.choices.pick(&MASKS).into()),
            27 => Filter::Sample(self.choices.pick(&[1.0 - f64::EPSILON, f64::EPSILON])),
            28 | 29 => Filter::StripValue,
            30 | 31 => Filter::Label(self.choices.pick(&["x", "y"]).into()),
            32 if !upstream.in_mutation => Filter::Sink,
            33 => Filter::PassAll,
            34 => Filter::BlockAll,
            _ => Filter::Times(self.time_range()),
        };
        upstream.transforms |= matches!(filter, Filter::StripValue | Filter::Label(_));
        filter
    }

    fn bound(&mut self) -> Bound<Vec<u8>> {
        let bytes = self.bytes();
        self.choices.pick(&[Unbounded, Included(bytes.clone()), Excluded(bytes)])
    }
}
