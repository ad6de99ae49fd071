//! Tables, families and rules.

use std::time::Duration;

use prost::Message;
use widerow::{Aggregate, Error, Family, Granularity, Result, Rule, Schema};
use widerow_model::errors::{self, check_limit};

use crate::errors::not_served;
use crate::messages::admin::gc_rule::Rule::{Intersection, MaxAge, MaxNumVersions, Union};
use crate::messages::admin::r#type::aggregate::{Aggregator, Max, Min, Sum};
use crate::messages::admin::r#type::int64::encoding::Encoding;
use crate::messages::admin::r#type::{self, Int64, Kind, int64};
use crate::messages::admin::{ColumnFamily, GcRule, NativeTable, Type, gc_rule};
use crate::messages::duration;
use crate::{Dialect, ensure};

const MAX_RULE_BYTES: usize = 500;
/// The values of `TimestampGranularity`, whose generated enum lacks `MICROS`.
const MILLIS: i32 = 1;
const MICROS: i32 = 2;

/// A table's families, granularity and metadata.
pub fn decode(NativeTable { base: table, native }: NativeTable) -> Result<Schema> {
    let granularity = match table.granularity {
        0 | MILLIS => Granularity::Millis,
        MICROS => Granularity::Micros,
        other => return Err(Error::invalid(format!("the granularity {other} is unknown"))),
    };
    let families = table.column_families.into_iter().map(|(name, it)| decode_family(name, it));
    let mut schema = Schema::new(families.collect::<Result<Vec<_>>>()?).granularity(granularity);
    schema.metadata = native.metadata;
    Ok(schema)
}

/// A table with no name. Only the native dialect has metadata.
pub fn encode(schema: &Schema, dialect: Dialect) -> Result<NativeTable> {
    let families = schema.families.iter().map(|it| Ok((it.name.clone(), encode_family(it)?)));
    let mut table = NativeTable::default();
    table.base.column_families = families.collect::<Result<_>>()?;
    table.base.granularity =
        if schema.granularity == Granularity::Millis { MILLIS } else { MICROS };
    if dialect == Dialect::Native {
        table.native.metadata = schema.metadata.clone();
    }
    Ok(table)
}

/// Refuses any value type but a sum, min or max of big-endian integers.
pub fn decode_family(name: String, family: ColumnFamily) -> Result<Family> {
    let plain = Family::new(name).rule(decode_rule(family.gc_rule)?);
    let aggregate = match family.value_type.map(|value_type| value_type.kind) {
        None => return Ok(plain),
        Some(Some(Kind::AggregateType(aggregate))) => aggregate,
        Some(_) => return Err(not_served("value types other than aggregates")),
    };
    let kind = match aggregate.aggregator {
        Some(Aggregator::Sum(_)) => Aggregate::Sum,
        Some(Aggregator::Min(_)) => Aggregate::Min,
        Some(Aggregator::Max(_)) => Aggregate::Max,
        Some(Aggregator::HllppUniqueCount(_)) => return Err(not_served("HLL")),
        None => return Err(Error::invalid("an aggregate family needs a known aggregator")),
    };
    let is_big_endian_int = match aggregate.input_type.and_then(|input| input.kind) {
        Some(Kind::Int64Type(Int64 { encoding })) => {
            !matches!(encoding.and_then(|it| it.encoding), Some(Encoding::OrderedCodeBytes(_)))
        }
        _ => false,
    };
    ensure!(is_big_endian_int, "the input of a sum, min or max must be Int64, as big-endian bytes");
    Ok(plain.aggregate(kind))
}

/// A family's rule and value type.
pub fn encode_family(family: &Family) -> Result<ColumnFamily> {
    let value_type = family.aggregate.map(encode_aggregate).transpose()?;
    Ok(ColumnFamily { gc_rule: Some(encode_rule(&family.rule)?), value_type })
}

fn encode_aggregate(kind: Aggregate) -> Result<Type> {
    let aggregator = Some(match kind {
        Aggregate::Sum => Aggregator::Sum(Sum {}),
        Aggregate::Min => Aggregator::Min(Min {}),
        Aggregate::Max => Aggregator::Max(Max {}),
        _ => return Err(errors::unknown_variant(&kind)),
    });
    let encoding = int64::Encoding { encoding: Some(Encoding::BigEndianBytes(Default::default())) };
    let int64 =
        Some(Box::new(Type { kind: Some(Kind::Int64Type(Int64 { encoding: Some(encoding) })) }));
    let aggregate = r#type::Aggregate { input_type: int64.clone(), state_type: int64, aggregator };
    Ok(Type { kind: Some(Kind::AggregateType(aggregate.into())) })
}

/// A rule that is missing or empty keeps every cell.
pub fn decode_rule(rule: Option<GcRule>) -> Result<Rule> {
    let rule = rule.unwrap_or_default();
    check_limit("the rule's size in bytes", rule.encoded_len(), MAX_RULE_BYTES)?;
    let members =
        |rules: Vec<_>| -> Result<_> { rules.into_iter().map(Some).map(decode_rule).collect() };
    let Some(kind) = rule.rule else { return Ok(Rule::KeepAll) };
    Ok(match kind {
        MaxNumVersions(versions) => Rule::MaxVersions(versions.max(0) as u32),
        MaxAge(age) => {
            ensure!(age.seconds >= 0 && age.nanos >= 0, "a maximum age may not be negative");
            let fraction = Duration::from_micros(age.nanos as u64 / 1000);
            Rule::MaxAge(Duration::from_secs(age.seconds as u64).saturating_add(fraction))
        }
        Intersection(all) => Rule::Intersection(members(all.rules)?),
        Union(any) => Rule::Union(members(any.rules)?),
    })
}

/// A retention rule as a garbage-collection rule.
pub fn encode_rule(rule: &Rule) -> Result<GcRule> {
    let members = |rules: &[Rule]| rules.iter().map(encode_rule).collect::<Result<_>>();
    let kind = match rule {
        Rule::KeepAll => return Ok(GcRule::default()),
        Rule::MaxVersions(count) => MaxNumVersions((*count).try_into().unwrap_or(i32::MAX)),
        Rule::MaxAge(age) => MaxAge(duration(*age)),
        Rule::Intersection(all) => Intersection(gc_rule::Intersection { rules: members(all)? }),
        Rule::Union(any) => Union(gc_rule::Union { rules: members(any)? }),
        _ => return Err(errors::unknown_variant(rule)),
    };
    Ok(GcRule { rule: Some(kind) })
}
