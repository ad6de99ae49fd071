//! Conditions: the tests of a row on which a mutation can depend.

use widerow_filter::Filter;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_DEPTH, MAX_NODES};
use widerow_model::{AsValue, Comparison, Result, ValueBuf};

/// A test of a row's kept cells, made in one atomic step with the mutation that carries it.
///
/// One that names a family which the table lacks is an error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub enum Condition {
    /// The filter lets at least one cell through.
    Matches(Filter),
    /// The column's latest value compares in this way with `value`. False if it has none.
    Latest {
        /// The column's family.
        family: String,
        /// The column's qualifier.
        qualifier: Vec<u8>,
        /// How the stored value, on the left, must compare.
        comparison: Comparison,
        /// The right-hand side.
        value: ValueBuf,
    },
    /// The inner condition is false.
    Not(Box<Condition>),
    /// Every member is true.
    All(Vec<Condition>),
    /// At least one member is true.
    Any(Vec<Condition>),
}

impl Condition {
    /// The row has a cell.
    pub fn row_exists() -> Self {
        Self::Matches(Filter::PassAll)
    }

    /// The column has a cell.
    pub fn column_exists(family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        Self::Matches(Filter::column(family, qualifier))
    }

    /// The column's latest value is `value`.
    pub fn equals(family: &str, qualifier: impl AsRef<[u8]>, value: impl AsValue) -> Self {
        Self::compare(family, qualifier, Comparison::Equal, value)
    }

    /// The column's latest value, on the left, compares in this way with `value`.
    pub fn compare(
        family: &str,
        qualifier: impl AsRef<[u8]>,
        comparison: Comparison,
        value: impl AsValue,
    ) -> Self {
        let (family, qualifier) = (family.into(), qualifier.as_ref().into());
        Self::Latest { family, qualifier, comparison, value: value.as_value().into() }
    }

    /// A filter that lets some of a row's cells through exactly if the condition holds for them.
    pub fn to_filter(&self) -> Filter {
        let only_if = |member: &Self, wanted: bool| {
            let (then, otherwise) = (Filter::PassAll, Filter::BlockAll);
            let (then, otherwise) = if wanted { (then, otherwise) } else { (otherwise, then) };
            Filter::condition(member.to_filter(), then, otherwise)
        };
        match self {
            Self::Matches(filter) => filter.clone(),
            Self::Latest { family, qualifier, comparison, value } => {
                let latest = Filter::column(family, qualifier).then(Filter::latest(1));
                latest.then(Filter::ValueIs(*comparison, value.clone()))
            }
            Self::Not(inner) => only_if(inner, false),
            Self::All(members) => {
                Filter::Chain(members.iter().map(|it| only_if(it, true)).collect())
            }
            Self::Any(members) => Filter::Interleave(members.iter().map(Self::to_filter).collect()),
        }
    }

    pub(crate) fn unknown_family(&self, is_known: &impl Fn(&str) -> bool) -> Option<&str> {
        match self {
            Self::Matches(filter) => widerow_filter::unknown_family(filter, is_known),
            Self::Latest { family, .. } => Some(&family[..]).filter(|family| !is_known(family)),
            Self::Not(inner) => inner.unknown_family(is_known),
            Self::All(members) | Self::Any(members) => {
                members.iter().find_map(|member| member.unknown_family(is_known))
            }
        }
    }

    /// Checks the condition's size and depth, and each filter in it.
    pub fn validate(&self) -> Result<()> {
        self.validate_node(0, &mut 0)
    }

    fn validate_node(&self, depth: usize, nodes: &mut usize) -> Result<()> {
        *nodes += 1;
        check_limit("the condition's nesting", depth, MAX_DEPTH)?;
        check_limit("the number of nodes in the condition", *nodes, MAX_NODES)?;
        match self {
            Self::Matches(filter) => filter.validate(),
            Self::Latest { .. } => Ok(()),
            Self::Not(inner) => inner.validate_node(depth + 1, nodes),
            Self::All(members) | Self::Any(members) => {
                members.iter().try_for_each(|member| member.validate_node(depth + 1, nodes))
            }
        }
    }
}

impl std::ops::Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl From<Filter> for Condition {
    fn from(filter: Filter) -> Self {
        Self::Matches(filter)
    }
}
