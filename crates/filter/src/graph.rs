//! Checks a filter and turns its tree into a graph along which single cells travel.
//!
//! Each node names where its output goes. A chain is thus a path, an interleave is a fork whose
//! paths join again, and a sink is an edge to the output. All copies of a cell arrive before the
//! next cell sets out, so the output is in order without any merging.
//!
//! The graph is built from the output backwards: every edge leads to a lower index.

use widerow_bytes::AbbreviatedKey;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_COPIES, MAX_DEPTH, MAX_LABEL_BYTES, MAX_NODES};
use widerow_model::{Error, KeyRange, Result};

use crate::Filter;
use crate::pattern::Pattern;
use crate::predicate::{Predicate, Span};

/// Where a cell goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Nowhere,
    Output,
    Node(usize),
}

pub(super) struct Node {
    pub step: Step,
    pub next: Edge,
}

pub(super) enum Step {
    Keep(Predicate),
    Key(Pattern),
    Sample(f64),
    Skip(u64),
    First {
        limit: u64,
        /// Whether it counts from a scan's bookmark. In a condition's test it does not.
        is_page: bool,
    },
    Latest(u64),
    Strip,
    Label(String),
    Fork(Vec<Edge>),
    /// A condition's start. Until the node at `verdict` has decided, cells go on to the test.
    Branch {
        verdict: usize,
    },
    /// The end of a condition's test: a cell that gets here makes it true.
    Verdict {
        then: Edge,
        otherwise: Edge,
    },
}

pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub entry: Edge,
    pub has_labels: bool,
    pub has_conditions: bool,
    pub shape: Shape,
}

/// How simple a graph is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// One path through every node, each of which judges a cell alone.
    Predicates,
    /// One path that drops cells and changes none, the same way each time.
    Path,
    Other,
}

impl Graph {
    pub fn build(filter: &Filter) -> Result<Self> {
        let mut builder = Builder::default();
        let Part { entry, has_labels, .. } = builder.add(filter, Edge::Output, Place::default())?;
        let nodes = builder.nodes;
        let has_conditions = nodes.iter().any(|node| matches!(node.step, Step::Branch { .. }));
        let shape = Shape::of(&nodes, entry);
        Ok(Self { nodes, entry, has_labels, has_conditions, shape })
    }
}

impl Shape {
    fn of(nodes: &[Node], entry: Edge) -> Self {
        let edges = nodes.iter().map(|node| node.next).chain([entry]);
        let is_path = edges.eq([Edge::Output].into_iter().chain((0..nodes.len()).map(Edge::Node)));
        nodes.iter().fold(if is_path { Self::Predicates } else { Self::Other }, |shape, node| {
            match node.step {
                Step::Keep(_) => shape,
                Step::Key(_) | Step::Skip(_) | Step::First { .. } | Step::Latest(_)
                    if shape != Self::Other =>
                {
                    Self::Path
                }
                _ => Self::Other,
            }
        })
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    filters: usize,
    compiled_bytes: usize,
}

/// Where a filter stands in the tree.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    in_condition: bool,
    in_test: bool,
}

/// A filter that has been added.
struct Part {
    entry: Edge,
    has_labels: bool,
    /// At least 1, and no fewer than the copies that it makes of a cell.
    copies: usize,
    /// The same for any place within it, such as a test, whose copies never come out.
    peak: usize,
}

impl Part {
    fn plain(entry: Edge) -> Self {
        Self { entry, has_labels: false, copies: 1, peak: 1 }
    }
}

impl Builder {
    /// Adds `filter`, with its output going to `next`.
    fn add(&mut self, filter: &Filter, next: Edge, place: Place) -> Result<Part> {
        self.filters += 1;
        check_limit("the filter's nesting", place.depth, MAX_DEPTH)?;
        check_limit("the number of nodes in the filter", self.filters, MAX_NODES)?;
        let below = Place { depth: place.depth + 1, ..place };
        let part = match filter {
            Filter::Chain(members) => self.chain(members, next, below)?,
            Filter::Interleave(members) => self.interleave(members, next, below)?,
            Filter::Condition { test, then, otherwise } => {
                self.condition([test, then, otherwise], next, below)?
            }
            Filter::Sink if place.in_condition => {
                return Err(Error::invalid("a sink is not allowed inside a condition"));
            }
            leaf => {
                let has_labels = matches!(leaf, Filter::Label(_));
                Part { has_labels, ..Part::plain(self.leaf(leaf, next, place)?) }
            }
        };
        check_limit("the number of copies that the filter makes", part.peak, MAX_COPIES)?;
        Ok(part)
    }

    fn chain(&mut self, members: &[Filter], next: Edge, place: Place) -> Result<Part> {
        members.iter().rev().try_fold(Part::plain(next), |rest, member| {
            let part = self.add(member, rest.entry, place)?;
            if part.has_labels && rest.has_labels {
                return Err(Error::invalid("only one member of a chain may contain a label"));
            }
            let copies = part.copies.saturating_mul(rest.copies);
            let peak = part.peak.max(part.copies.saturating_mul(rest.peak));
            Ok(Part {
                entry: part.entry,
                has_labels: part.has_labels || rest.has_labels,
                copies,
                peak,
            })
        })
    }

    fn interleave(&mut self, members: &[Filter], next: Edge, place: Place) -> Result<Part> {
        let (mut entries, mut has_labels, mut copies, mut peak) = (Vec::new(), false, 0, 0);
        for member in members {
            let part = self.add(member, next, place)?;
            entries.push(part.entry);
            has_labels |= part.has_labels;
            copies += part.copies;
            peak += part.peak;
        }
        // Only a true fork recurses at run time, so the bound on copies also bounds the stack.
        let entry = match entries[..] {
            [] => Edge::Nowhere,
            [only] => only,
            _ => self.push(Step::Fork(entries), Edge::Nowhere),
        };
        Ok(Part { entry, has_labels, copies: copies.max(1), peak: peak.max(1) })
    }

    fn condition(&mut self, parts: [&Filter; 3], next: Edge, place: Place) -> Result<Part> {
        let [test, then, otherwise] = parts;
        let place = Place { in_condition: true, ..place };
        let (then, otherwise) = (self.add(then, next, place)?, self.add(otherwise, next, place)?);
        let verdict = self.nodes.len();
        self.push(Step::Verdict { then: then.entry, otherwise: otherwise.entry }, Edge::Nowhere);
        let test = self.add(test, Edge::Node(verdict), Place { in_test: true, ..place })?;
        Ok(Part {
            entry: self.push(Step::Branch { verdict }, test.entry),
            has_labels: test.has_labels || then.has_labels || otherwise.has_labels,
            copies: then.copies.max(otherwise.copies),
            peak: test.peak.max(then.peak).max(otherwise.peak),
        })
    }

    fn leaf(&mut self, filter: &Filter, next: Edge, place: Place) -> Result<Edge> {
        let mut compile = |pattern: &[u8]| Pattern::compile(pattern, &mut self.compiled_bytes);
        let step = match filter {
            Filter::PassAll => return Ok(next),
            Filter::Sink => return Ok(Edge::Output),
            Filter::KeyRegex(pattern) => Step::Key(compile(pattern)?),
            Filter::Sample(share) if *share > 0.0 && *share < 1.0 => Step::Sample(*share),
            Filter::Sample(share) => {
                let problem = "a sample's probability must lie strictly between 0 and 1";
                return Err(Error::invalid(format!("{problem}, not {share}")));
            }
            Filter::FamilyRegex(pattern) => {
                Step::Keep(Predicate::Family(compile(pattern.as_bytes())?))
            }
            Filter::QualifierRegex(pattern) => Step::Keep(Predicate::Qualifier(compile(pattern)?)),
            Filter::ValueRegex(pattern) => Step::Keep(Predicate::Value(compile(pattern)?)),
            Filter::Columns(family, qualifiers) => Step::Keep(Predicate::Columns(
                AbbreviatedKey::new(family.as_bytes()),
                Span::new(qualifiers),
            )),
            Filter::ValueRange(start, end) => {
                let values = KeyRange::new::<Vec<u8>>((start.as_ref(), end.as_ref()));
                Step::Keep(Predicate::ValueRange(Span::new(&values)))
            }
            Filter::ValueIs(comparison, value) => {
                Step::Keep(Predicate::ValueIs(*comparison, value.clone()))
            }
            Filter::ValueBitmask(mask) => Step::Keep(Predicate::ValueBitmask(mask.clone())),
            Filter::Times(times) => Step::Keep(Predicate::Times(*times)),
            Filter::FirstCells(0) | Filter::Latest(0) => {
                return Err(Error::invalid("a filter's limit on cells must be at least 1"));
            }
            Filter::SkipCells(count) => Step::Skip(*count),
            Filter::FirstCells(count) => Step::First { limit: *count, is_page: !place.in_test },
            Filter::Latest(count) => Step::Latest(*count),
            Filter::StripValue => Step::Strip,
            Filter::Label(label) => Step::Label(checked_label(label)?),
            // `add` deals with the last three.
            Filter::BlockAll
            | Filter::Chain(_)
            | Filter::Interleave(_)
            | Filter::Condition { .. } => return Ok(Edge::Nowhere),
        };
        Ok(self.push(step, next))
    }

    fn push(&mut self, step: Step, next: Edge) -> Edge {
        self.nodes.push(Node { step, next });
        Edge::Node(self.nodes.len() - 1)
    }
}

fn checked_label(label: &str) -> Result<String> {
    check_limit("the label's length in bytes", label.len(), MAX_LABEL_BYTES)?;
    if label.is_empty() || !label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(Error::invalid(format!(
            "the label {label:?} must be made of lower-case letters, digits and '-'"
        )));
    }
    Ok(label.into())
}
