//! Tables, families and rules.

use std::time::Duration;

use prost::Message;
use widerow::{Aggregate, Error, Family, Granularity, Result, Rule, Schema};
use widerow_model::errors::{self, check_limit};

use super::{ensure, not_served};
use crate::proto::admin::{
    self, ColumnFamily, GcRule, GcRules, Int64, Int64Encoding, RuleKind, Table, Type,
};
use crate::proto::{Dialect, Empty, Seconds};

const MAX_RULE_BYTES: usize = 500;
const MILLIS: i32 = 1;
const MICROS: i32 = 2;

pub fn decode(table: Table) -> Result<Schema> {
    let granularity = match table.granularity {
        0 | MILLIS => Granularity::Millis,
        MICROS => Granularity::Micros,
        other => return Err(Error::invalid(format!("the granularity {other} is unknown"))),
    };
    let families = table.column_families.into_iter().map(|(name, it)| decode_family(name, it));
    let mut schema = Schema::new(families.collect::<Result<Vec<_>>>()?).granularity(granularity);
    schema.metadata = table.metadata;
    Ok(schema)
}

pub fn encode(schema: &Schema, dialect: Dialect) -> Result<Table> {
    let families = schema.families.iter().map(|it| Ok((it.name.clone(), encode_family(it)?)));
    let metadata = (dialect == Dialect::Native).then(|| schema.metadata.clone());
    Ok(Table {
        column_families: families.collect::<Result<_>>()?,
        granularity: if schema.granularity == Granularity::Millis { MILLIS } else { MICROS },
        metadata: metadata.unwrap_or_default(),
        ..Table::default()
    })
}

pub fn decode_family(name: String, family: ColumnFamily) -> Result<Family> {
    let plain = Family::new(name).rule(decode_rule(family.gc_rule)?);
    let Some(Type { aggregate_type, .. }) = family.value_type else { return Ok(plain) };
    let aggregate = *aggregate_type.ok_or_else(|| not_served("value types but aggregates"))?;
    let kind = match aggregate {
        admin::Aggregate { sum: Some(_), .. } => Aggregate::Sum,
        admin::Aggregate { min: Some(_), .. } => Aggregate::Min,
        admin::Aggregate { max: Some(_), .. } => Aggregate::Max,
        admin::Aggregate { hllpp_unique_count: Some(_), .. } => return Err(not_served("HLL")),
        _ => return Err(Error::invalid("an aggregate family needs a known aggregator")),
    };
    let input = aggregate.input_type.and_then(|input| input.int64_type);
    ensure!(
        input.is_some_and(|it| it.encoding.is_none_or(|it| it.ordered_code_bytes.is_none())),
        "the input of a sum, min or max must be Int64, as big-endian bytes"
    );
    Ok(plain.aggregate(kind))
}

pub fn encode_family(family: &Family) -> Result<ColumnFamily> {
    let value_type = family.aggregate.map(encode_aggregate).transpose()?;
    Ok(ColumnFamily { gc_rule: Some(encode_rule(&family.rule)?), value_type })
}

fn encode_aggregate(kind: Aggregate) -> Result<Type> {
    let encoding = Int64Encoding { big_endian_bytes: Some(Empty {}), ordered_code_bytes: None };
    let int64 = Type { int64_type: Some(Int64 { encoding: Some(encoding) }), aggregate_type: None };
    let mut aggregate = admin::Aggregate {
        input_type: Some(int64.clone()),
        state_type: Some(int64),
        ..Default::default()
    };
    match kind {
        Aggregate::Sum => aggregate.sum = Some(Empty {}),
        Aggregate::Min => aggregate.min = Some(Empty {}),
        Aggregate::Max => aggregate.max = Some(Empty {}),
        _ => return Err(errors::unknown_variant(&kind)),
    }
    Ok(Type { int64_type: None, aggregate_type: Some(aggregate.into()) })
}

pub fn decode_rule(rule: Option<GcRule>) -> Result<Rule> {
    let rule = rule.unwrap_or_default();
    check_limit("the rule's size in bytes", rule.encoded_len(), MAX_RULE_BYTES)?;
    let members =
        |GcRules { rules }| -> Result<_> { rules.into_iter().map(Some).map(decode_rule).collect() };
    Ok(match rule.kind {
        None => Rule::KeepAll,
        Some(RuleKind::MaxNumVersions(versions)) => Rule::MaxVersions(versions.max(0) as u32),
        Some(RuleKind::MaxAge(Seconds { seconds, nanos })) => {
            ensure!(seconds >= 0 && nanos >= 0, "a maximum age may not be negative");
            let fraction = Duration::from_micros(nanos as u64 / 1000);
            Rule::MaxAge(Duration::from_secs(seconds as u64).saturating_add(fraction))
        }
        Some(RuleKind::Intersection(rules)) => Rule::Intersection(members(rules)?),
        Some(RuleKind::Union(rules)) => Rule::Union(members(rules)?),
    })
}

pub fn encode_rule(rule: &Rule) -> Result<GcRule> {
    let members = |rules: &[Rule]| {
        rules.iter().map(encode_rule).collect::<Result<_>>().map(|rules| GcRules { rules })
    };
    let kind = match rule {
        Rule::KeepAll => return Ok(GcRule::default()),
        Rule::MaxVersions(count) => {
            RuleKind::MaxNumVersions((*count).try_into().unwrap_or(i32::MAX))
        }
        Rule::MaxAge(age) => RuleKind::MaxAge((*age).into()),
        Rule::Intersection(rules) => RuleKind::Intersection(members(rules)?),
        Rule::Union(rules) => RuleKind::Union(members(rules)?),
        _ => return Err(errors::unknown_variant(rule)),
    };
    Ok(GcRule { kind: Some(kind) })
}
