//! Decodes Tablestore's column filters into the library's conditions.

use bytes::Bytes;
use widerow::{Comparison, Condition, Filter};

use super::table::ATTRIBUTES;
use crate::error::{ensure, refuse_feature};
use crate::limits::{self, MAX_FILTER_NODES};
use crate::wire::decode;
use crate::wire::messages::{
    self, ColumnPaginationFilter, Combinator, Comparator, CompositeColumnValueFilter, FilterType,
    SingleColumnValueFilter,
};
use crate::wire::plainbuffer::{Datum, decode_datum};
use crate::{Error, KeySchema, Result};

pub enum ColumnFilter {
    /// A condition on the values of columns.
    Test(Condition),
    /// Which of a row's columns to return, by their positions.
    Page(std::ops::Range<usize>),
}

impl ColumnFilter {
    pub fn decode(encoded: Bytes, key: &KeySchema) -> Result<Self> {
        let filter: messages::Filter = decode(encoded, &[])?;
        if filter.kind != FilterType::Pagination as i32 {
            return condition(filter, key, &mut 0).map(Self::Test);
        }
        let ColumnPaginationFilter { offset, limit } = decode(filter.filter, &[])?;
        ensure!(
            offset >= 0 && limit > 0,
            "A page of columns needs an offset of 0 or more, and a limit of 1 or more."
        );
        Ok(Self::Page(offset as usize..offset as usize + limit as usize))
    }
}

fn condition(filter: messages::Filter, key: &KeySchema, nodes: &mut usize) -> Result<Condition> {
    *nodes += 1;
    ensure!(*nodes <= MAX_FILTER_NODES, "The count of filter exceeds the max: {MAX_FILTER_NODES}.");
    match FilterType::try_from(filter.kind) {
        Ok(FilterType::SingleColumn) => single(decode(filter.filter, &[])?, key),
        Ok(FilterType::Composite) => {
            let CompositeColumnValueFilter { combinator, sub_filters } =
                decode(filter.filter, &[])?;
            let members = sub_filters.into_iter().map(|member| condition(member, key, nodes));
            let mut members = members.collect::<Result<Vec<_>>>()?;
            match (Combinator::try_from(combinator), members.len()) {
                (Ok(Combinator::Not), 1) => Ok(!members.remove(0)),
                (Ok(Combinator::And), 2..) => Ok(Condition::All(members)),
                (Ok(Combinator::Or), 2..) => Ok(Condition::Any(members)),
                _ => Err(Error::invalid("NOT takes one filter, and AND and OR take two or more.")),
            }
        }
        _ => Err(Error::invalid("Only a single or a composite column filter may be given here.")),
    }
}

fn single(filter: SingleColumnValueFilter, key: &KeySchema) -> Result<Condition> {
    let name = &filter.column_name;
    limits::check_name("column", name)?;
    refuse_feature("a filter's value_trans_rule", filter.value_trans_rule.is_some())?;
    refuse_feature("filters on primary key columns", key.has_column(name.as_bytes()))?;
    let comparison = match Comparator::try_from(filter.comparator) {
        Ok(Comparator::Equal) => Comparison::Equal,
        Ok(Comparator::NotEqual) => Comparison::NotEqual,
        Ok(Comparator::Greater) => Comparison::Greater,
        Ok(Comparator::GreaterEqual) => Comparison::GreaterOrEqual,
        Ok(Comparator::Less) => Comparison::Less,
        Ok(Comparator::LessEqual) => Comparison::LessOrEqual,
        Err(_) => return Err(Error::unsupported(&format!("the comparator {}", filter.comparator))),
    };
    let Datum::Value(value) = decode_datum(&filter.column_value)? else {
        return Err(Error::invalid("A filter must compare with a plain value."));
    };
    limits::check_value(name.as_bytes(), value)?;
    let holds = match filter.latest_version_only {
        true => Condition::compare(ATTRIBUTES, name, comparison, value),
        false => {
            Filter::column(ATTRIBUTES, name).then(Filter::ValueIs(comparison, value.into())).into()
        }
    };
    Ok(match filter.filter_if_missing {
        true => holds,
        false => Condition::Any(vec![holds, !Condition::column_exists(ATTRIBUTES, name)]),
    })
}
