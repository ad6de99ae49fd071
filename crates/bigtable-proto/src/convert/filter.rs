//! Row filters.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bytes::Bytes;
use prost::Message;
use widerow::{AsValue, Comparison, Error, Filter, KeyRange, Result, Value};
use widerow_model::errors::{self, check_limit};

use super::ranges::{decode_times, encode_times};
use super::value;
use crate::errors::{not_served, unsupported};
use crate::messages::data::column_range::{EndQualifier::*, StartQualifier::*};
use crate::messages::data::value_range::{EndValue::*, StartValue::*};
use crate::messages::data::{
    ColumnRange, Condition, FilterKind as Kind, Filters, RowFilter, ValueBitmask, ValueIs,
    ValueRange,
};
use crate::{Dialect, ensure};

const MAX_BYTES: usize = 20_480;
const MAX_DEPTH: usize = 20;
/// A comparison's index here is its number in the native dialect.
const COMPARISONS: [Comparison; 6] = {
    use Comparison::*;
    [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
};

/// Decodes a `RowFilter`, and checks the protocol's limits. [`Filter::validate`] checks the rest.
pub fn decode(encoded: Option<Bytes>) -> Result<Filter> {
    let Some(encoded) = encoded else { return Ok(Filter::PassAll) };
    check_limit("the filter's size in bytes", encoded.len(), MAX_BYTES)?;
    let filter = RowFilter::decode(encoded)
        .map_err(|cause| Error::invalid(format!("the filter is malformed: {cause}")))?;
    decode_node(filter, 0)
}

fn decode_node(filter: RowFilter, depth: usize) -> Result<Filter> {
    check_limit("the filter's nesting", depth, MAX_DEPTH)?;
    if let Some(tag) = filter.unknown_tag {
        return Err(not_served(&format!("the filter with the field number {tag}")));
    }
    let members = |Filters { filters }| {
        ensure!(filters.len() >= 2, "a chain or an interleave must have at least two filters");
        filters.into_iter().map(|member| decode_node(member, depth + 1)).collect()
    };
    let branch = |filter: Option<Box<RowFilter>>, missing| {
        filter.map_or(Ok(missing), |filter| decode_node(*filter, depth + 1))
    };
    let count = |cells: i32| {
        u64::try_from(cells).map_err(|_| Error::invalid("a count of cells may not be negative"))
    };
    let Some(kind) = filter.kind else { return Ok(Filter::PassAll) };
    Ok(match kind {
        Kind::Chain(filters) => Filter::Chain(members(filters)?),
        Kind::Interleave(filters) => Filter::Interleave(members(filters)?),
        Kind::Condition(condition) => Filter::condition(
            branch(condition.predicate_filter, Filter::PassAll)?,
            branch(condition.true_filter, Filter::BlockAll)?,
            branch(condition.false_filter, Filter::BlockAll)?,
        ),
        Kind::RowKeyRegex(pattern) => Filter::KeyRegex(pattern),
        Kind::FamilyNameRegex(pattern) => {
            ensure!(!pattern.contains(':'), "a pattern for a family's name may not contain ':'");
            Filter::FamilyRegex(pattern)
        }
        Kind::ColumnQualifierRegex(pattern) => Filter::QualifierRegex(pattern),
        Kind::ValueRegex(pattern) => Filter::ValueRegex(pattern),
        Kind::ColumnRange(range) => {
            let start = range.start_qualifier.map_or(Unbounded, |start| match start {
                StartQualifierClosed(bytes) => Included(bytes),
                StartQualifierOpen(bytes) => Excluded(bytes),
            });
            let end = range.end_qualifier.map_or(Unbounded, |end| match end {
                EndQualifierClosed(bytes) => Included(bytes),
                EndQualifierOpen(bytes) => Excluded(bytes),
            });
            Filter::Columns(range.family_name, KeyRange::new((start, end)))
        }
        Kind::ValueRange(range) => Filter::ValueRange(
            range.start_value.map_or(Unbounded, |start| match start {
                StartValueClosed(bytes) => Included(bytes.into()),
                StartValueOpen(bytes) => Excluded(bytes.into()),
            }),
            range.end_value.map_or(Unbounded, |end| match end {
                EndValueClosed(bytes) => Included(bytes.into()),
                EndValueOpen(bytes) => Excluded(bytes.into()),
            }),
        ),
        Kind::ValueBitmask(ValueBitmask { mask }) => {
            ensure!(!mask.is_empty(), "a bitmask may not be empty");
            Filter::ValueBitmask(mask)
        }
        Kind::ValueIs(test) => {
            let comparison = COMPARISONS.get(test.comparison as usize);
            let comparison = *comparison.ok_or_else(|| not_served("this comparison"))?;
            Filter::ValueIs(comparison, value::decode(&test.value, test.value_type)?.into())
        }
        Kind::TimestampRange(range) => Filter::Times(decode_times(range)),
        Kind::CellsPerRowOffset(cells) => Filter::SkipCells(count(cells)?),
        Kind::CellsPerRowLimit(cells) => Filter::FirstCells(count(cells)?),
        Kind::CellsPerColumnLimit(cells) => Filter::Latest(count(cells)?),
        Kind::RowSample(probability) => Filter::Sample(probability),
        Kind::ApplyLabel(label) => Filter::Label(label),
        Kind::StripValue(true) => Filter::StripValue,
        Kind::Sink(true) => Filter::Sink,
        Kind::PassAll(true) => Filter::PassAll,
        Kind::BlockAll(true) => Filter::BlockAll,
        Kind::StripValue(_) | Kind::Sink(_) | Kind::PassAll(_) | Kind::BlockAll(_) => {
            return Err(Error::invalid("a filter that is a flag must be true"));
        }
    })
}

/// An encoded `RowFilter`, or `None` for one that passes everything. `step_micros` is the step
/// between the table's timestamps.
pub fn encode(filter: &Filter, dialect: Dialect, step_micros: i64) -> Result<Option<Bytes>> {
    filter.validate()?;
    let node = (*filter != Filter::PassAll).then(|| encode_node(filter, dialect, step_micros));
    Ok(node.transpose()?.map(|node| node.encode_to_vec().into()))
}

fn encode_node(filter: &Filter, dialect: Dialect, step_micros: i64) -> Result<RowFilter> {
    let node = |filter: &Filter| encode_node(filter, dialect, step_micros);
    let members = |members: &[Filter]| {
        members.iter().map(node).collect::<Result<_>>().map(|filters| Filters { filters })
    };
    let count = |cells: &u64| i32::try_from(*cells).unwrap_or(i32::MAX);
    let kind = match filter {
        Filter::Chain(all) | Filter::Interleave(all) if all.len() == 1 => return node(&all[0]),
        Filter::Chain(all) if all.is_empty() => Kind::PassAll(true),
        Filter::Interleave(all) if all.is_empty() => Kind::BlockAll(true),
        Filter::Chain(all) => Kind::Chain(members(all)?),
        Filter::Interleave(all) => Kind::Interleave(members(all)?),
        Filter::Condition { test, then, otherwise } => Kind::Condition(Condition {
            predicate_filter: Some(node(test)?.into()),
            true_filter: Some(node(then)?.into()),
            false_filter: Some(node(otherwise)?.into()),
        }),
        Filter::KeyRegex(pattern) => Kind::RowKeyRegex(pattern.clone()),
        Filter::FamilyRegex(pattern) => Kind::FamilyNameRegex(pattern.clone()),
        Filter::QualifierRegex(pattern) => Kind::ColumnQualifierRegex(pattern.clone()),
        Filter::ValueRegex(pattern) => Kind::ValueRegex(pattern.clone()),
        // Bigtable may refuse an empty range. A widerow server gets it, to check its family.
        Filter::Columns(_, qualifiers) if qualifiers.is_empty() && dialect == Dialect::Bigtable => {
            Kind::BlockAll(true)
        }
        Filter::Columns(family, KeyRange { start, end }) => Kind::ColumnRange(ColumnRange {
            family_name: family.clone(),
            start_qualifier: Some(StartQualifierClosed(start.clone().into())),
            end_qualifier: end.clone().map(|end| EndQualifierOpen(end.into())),
        }),
        Filter::ValueRange(start, end) => Kind::ValueRange(ValueRange {
            start_value: encode_bound(start, StartValueClosed, StartValueOpen),
            end_value: encode_bound(end, EndValueClosed, EndValueOpen),
        }),
        Filter::ValueIs(comparison, given) if dialect == Dialect::Native => {
            Kind::ValueIs(ValueIs {
                comparison: COMPARISONS.iter().take_while(|it| *it != comparison).count() as u32,
                value: given.as_value().to_bytes().into(),
                value_type: value::encode_type(given.as_value(), dialect),
            })
        }
        Filter::ValueIs(comparison, value) => {
            return node(&compare_as_bytes(*comparison, value.as_value())?);
        }
        Filter::ValueBitmask(mask) if mask.is_empty() => Kind::ValueRegex(Vec::new()),
        Filter::ValueBitmask(mask) => Kind::ValueBitmask(ValueBitmask { mask: mask.clone() }),
        Filter::Times(times) => {
            encode_times(*times, step_micros).map_or(Kind::BlockAll(true), Kind::TimestampRange)
        }
        Filter::SkipCells(cells) => Kind::CellsPerRowOffset(count(cells)),
        Filter::FirstCells(cells) => Kind::CellsPerRowLimit(count(cells)),
        Filter::Latest(cells) => Kind::CellsPerColumnLimit(count(cells)),
        Filter::Sample(probability) => Kind::RowSample(*probability),
        Filter::Label(label) => Kind::ApplyLabel(label.clone()),
        Filter::StripValue => Kind::StripValue(true),
        Filter::Sink => Kind::Sink(true),
        Filter::PassAll => Kind::PassAll(true),
        Filter::BlockAll => Kind::BlockAll(true),
        _ => return Err(errors::unknown_variant(filter)),
    };
    Ok(RowFilter { kind: Some(kind), unknown_tag: None })
}

fn encode_bound<T>(
    bound: &Bound<Vec<u8>>,
    closed: fn(Bytes) -> T,
    open: fn(Bytes) -> T,
) -> Option<T> {
    match bound.clone() {
        Included(bytes) => Some(closed(bytes.into())),
        Excluded(bytes) => Some(open(bytes.into())),
        Unbounded => None,
    }
}

/// Whether the filter has a limit on a row's cells, which counts from the query's bookmark. With
/// any other filter, a bookmark only leaves out the start of the output.
pub fn counts_from_bookmark(filter: &Filter) -> bool {
    match filter {
        Filter::FirstCells(_) => true,
        Filter::Chain(all) | Filter::Interleave(all) => all.iter().any(counts_from_bookmark),
        Filter::Condition { then, otherwise, .. } => {
            counts_from_bookmark(then) || counts_from_bookmark(otherwise)
        }
        _ => false,
    }
}

/// Rewrites a typed comparison as ranges of bytes, for a server that keeps no types.
fn compare_as_bytes(comparison: Comparison, value: Value<'_>) -> Result<Filter> {
    use Comparison::*;
    if value.as_float().is_some() {
        return Err(unsupported("Bigtable cannot compare floats"));
    }
    let bytes = || value.to_bytes().into_owned();
    let (start, end) = match comparison {
        Equal => return Ok(Filter::ValueRange(Included(bytes()), Included(bytes()))),
        NotEqual => {
            let below = Filter::ValueRange(Unbounded, Excluded(bytes()));
            let above = Filter::ValueRange(Excluded(bytes()), Unbounded);
            return Ok(Filter::Interleave(vec![below, above]));
        }
        Less => (Unbounded, Excluded(bytes())),
        LessOrEqual => (Unbounded, Included(bytes())),
        Greater => (Excluded(bytes()), Unbounded),
        GreaterOrEqual => (Included(bytes()), Unbounded),
    };
    let Value::Int(number) = value else { return Ok(Filter::ValueRange(start, end)) };

    // As bytes, integers are in order within each sign, but the negative ones come last.
    let of_sign = |is_negative: bool| {
        let (lowest, highest) = if is_negative { (i64::MIN, -1) } else { (0, i64::MAX) };
        let bound = |number: i64| Bound::Included(number.to_be_bytes().to_vec());
        Filter::ValueRange(bound(lowest), bound(highest))
    };
    let mut ranges = vec![of_sign(number < 0).then(Filter::ValueRange(start, end))];
    if matches!(comparison, Less | LessOrEqual) == (number >= 0) {
        ranges.push(of_sign(number >= 0));
    }
    Ok(Filter::ValueRegex(br"\C{8}".into()).then(Filter::Interleave(ranges)))
}
