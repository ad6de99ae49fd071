//! Retention rules as users write them.

use std::mem::discriminant;
use std::time::Duration;

use widerow_base::errors::check_limit;
use widerow_base::{Error, Result};

use crate::limits::{MAX_DEPTH, MAX_RULE_NODES, MIN_MAX_AGE};

/// Says which of a column's cells are removed. A removed cell is never seen again.
///
/// Rules print and parse as text, such as `maxage=30d or maxversions=9`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub enum Rule {
    /// Removes nothing.
    #[default]
    KeepAll,
    /// Removes all but this many of the newest cells. At least 1.
    MaxVersions(u32),
    /// Removes a cell once its timestamp is further back than this. At least a millisecond.
    MaxAge(Duration),
    /// Removes a cell if any member would. With no members, removes nothing.
    Union(Vec<Rule>),
    /// Removes a cell if every member would. With no members, removes nothing.
    Intersection(Vec<Rule>),
}

impl Rule {
    /// Removes a cell if either rule would.
    pub fn or(self, other: Rule) -> Rule {
        match self {
            Rule::KeepAll => other,
            rule => Rule::Union(vec![rule, other]),
        }
    }

    /// Removes a cell only if both rules would.
    pub fn and(self, other: Rule) -> Rule {
        Rule::Intersection(vec![self, other])
    }

    /// As [`Self::or`], but replaces any limit of the same kind that `or` added earlier.
    pub(crate) fn with_limit(self, limit: Rule) -> Rule {
        let is_replaced = |rule: &Rule| discriminant(rule) == discriminant(&limit);
        let members = match self {
            Rule::Union(members) if members.iter().any(is_replaced) => members,
            rule => vec![rule],
        };
        members
            .into_iter()
            .filter(|rule| !is_replaced(rule))
            .fold(Rule::KeepAll, Rule::or)
            .or(limit)
    }

    /// Checks the numbers in the rule, its size and its depth.
    pub fn validate(&self) -> Result<()> {
        self.validate_node(0, &mut 0)
    }

    fn validate_node(&self, depth: usize, nodes: &mut usize) -> Result<()> {
        *nodes += 1;
        check_limit("the rule's nesting", depth, MAX_DEPTH)?;
        check_limit("the number of nodes in the rule", *nodes, MAX_RULE_NODES)?;
        match self {
            Rule::MaxVersions(0) => Err(Error::invalid("a rule must keep at least 1 version")),
            Rule::MaxAge(age) if *age < MIN_MAX_AGE => {
                Err(Error::invalid(format!("a maximum age must be at least 1ms, not {age:?}")))
            }
            Rule::Union(members) | Rule::Intersection(members) => {
                members.iter().try_for_each(|member| member.validate_node(depth + 1, nodes))
            }
            _ => Ok(()),
        }
    }
}
