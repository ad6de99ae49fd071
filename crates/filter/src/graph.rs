//! Validates a filter and compiles its tree into a graph that cells pass through one at a time.
//!
//! Each node names where its output goes. A chain is thus a path, an interleave is a fork whose
//! paths join again, and a sink is an edge to the output. All copies of a cell are emitted before
//! the next cell is fed, so the output is in order without any merging.
//!
//! The graph is built from the output backwards: every edge leads to a lower index.

use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_COPIES, MAX_DEPTH, MAX_LABEL_BYTES, MAX_NODES};
use widerow_model::{Error, KeyRange, Result};

use crate::filter::Filter;
use crate::pattern::Pattern;
use crate::predicate::{ByteRange, Predicate};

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

/// What a node does with a cell. Most variants correspond to one of [`Filter`].
pub(super) enum Step {
    Predicate(Predicate),
    Key(Pattern),
    Sample(f64),
    Skip(u64),
    First {
        limit: u64,
        /// Whether it starts counting after a scan's bookmark. In a condition's test it does not.
        from_bookmark: bool,
    },
    Latest(u64),
    Strip,
    Label(String),
    /// Sends a copy of the cell along each edge.
    Fork(Vec<Edge>),
    /// A condition's start. Cells go to its test until the node at `verdict` is decided, and then
    /// to the chosen branch.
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

/// Which of [`Program::select`](crate::Program::select)'s fast paths a graph allows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// A single path of predicates, each of which looks at one cell alone.
    Predicates,
    /// A single path that may also count cells or test the key, but changes no cell and samples no
    /// row.
    Path,
    Other,
}

impl Filter {
    /// Checks the whole filter: patterns, numbers, labels, sinks, size and depth.
    pub fn validate(&self) -> Result<()> {
        Graph::build(self).map(drop)
    }
}

impl Graph {
    pub fn build(filter: &Filter) -> Result<Self> {
        let mut builder = Builder::default();
        let Subgraph { entry, has_labels, .. } =
            builder.add(filter, Edge::Output, Nesting::default())?;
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
                Step::Predicate(_) => shape,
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

/// What encloses a filter in the tree.
#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    in_condition: bool,
    in_test: bool,
}

/// What the builder knows about the nodes of one filter.
struct Subgraph {
    entry: Edge,
    has_labels: bool,
    /// An upper bound, at least 1, on the copies of one cell that it outputs.
    copies: usize,
    /// The same bound for any point inside it, including tests, whose copies are not output.
    peak_copies: usize,
}

impl Subgraph {
    fn single(entry: Edge) -> Self {
        Self { entry, has_labels: false, copies: 1, peak_copies: 1 }
    }
}

impl Builder {
    /// Adds `filter`, with its output going to `next`.
    fn add(&mut self, filter: &Filter, next: Edge, nesting: Nesting) -> Result<Subgraph> {
        self.filters += 1;
        check_limit("the filter's nesting", nesting.depth, MAX_DEPTH)?;
        check_limit("the number of nodes in the filter", self.filters, MAX_NODES)?;
        let inner = Nesting { depth: nesting.depth + 1, ..nesting };
        let subgraph = match filter {
            Filter::Chain(members) => self.chain(members, next, inner)?,
            Filter::Interleave(members) => self.interleave(members, next, inner)?,
            Filter::Condition { test, then, otherwise } => {
                self.condition([test, then, otherwise], next, inner)?
            }
            Filter::Sink if nesting.in_condition => {
                return Err(Error::invalid("a sink is not allowed inside a condition"));
            }
            leaf => {
                let has_labels = matches!(leaf, Filter::Label(_));
                Subgraph { has_labels, ..Subgraph::single(self.leaf(leaf, next, nesting)?) }
            }
        };
        check_limit(
            "the number of copies that the filter makes",
            subgraph.peak_copies,
            MAX_COPIES,
        )?;
        Ok(subgraph)
    }

    fn chain(&mut self, members: &[Filter], next: Edge, nesting: Nesting) -> Result<Subgraph> {
        members.iter().rev().try_fold(Subgraph::single(next), |rest, member| {
            let subgraph = self.add(member, rest.entry, nesting)?;
            if subgraph.has_labels && rest.has_labels {
                return Err(Error::invalid("only one member of a chain may contain a label"));
            }
            let copies = subgraph.copies.saturating_mul(rest.copies);
            let peak_copies =
                subgraph.peak_copies.max(subgraph.copies.saturating_mul(rest.peak_copies));
            let has_labels = subgraph.has_labels || rest.has_labels;
            Ok(Subgraph { entry: subgraph.entry, has_labels, copies, peak_copies })
        })
    }

    fn interleave(&mut self, members: &[Filter], next: Edge, nesting: Nesting) -> Result<Subgraph> {
        let (mut entries, mut has_labels, mut copies, mut peak_copies) = (Vec::new(), false, 0, 0);
        for member in members {
            let subgraph = self.add(member, next, nesting)?;
            entries.push(subgraph.entry);
            has_labels |= subgraph.has_labels;
            copies += subgraph.copies;
            peak_copies += subgraph.peak_copies;
        }
        // Only a true fork recurses at run time, so the bound on copies also bounds the stack.
        let entry = match entries[..] {
            [] => Edge::Nowhere,
            [only] => only,
            _ => self.push(Step::Fork(entries), Edge::Nowhere),
        };
        Ok(Subgraph { entry, has_labels, copies: copies.max(1), peak_copies: peak_copies.max(1) })
    }

    fn condition(&mut self, parts: [&Filter; 3], next: Edge, nesting: Nesting) -> Result<Subgraph> {
        let [test, then, otherwise] = parts;
        let nesting = Nesting { in_condition: true, ..nesting };
        let (then, otherwise) =
            (self.add(then, next, nesting)?, self.add(otherwise, next, nesting)?);
        let verdict = self.nodes.len();
        self.push(Step::Verdict { then: then.entry, otherwise: otherwise.entry }, Edge::Nowhere);
        let test = self.add(test, Edge::Node(verdict), Nesting { in_test: true, ..nesting })?;
        Ok(Subgraph {
            entry: self.push(Step::Branch { verdict }, test.entry),
            has_labels: test.has_labels || then.has_labels || otherwise.has_labels,
            copies: then.copies.max(otherwise.copies),
            peak_copies: test.peak_copies.max(then.peak_copies).max(otherwise.peak_copies),
        })
    }

    fn leaf(&mut self, filter: &Filter, next: Edge, nesting: Nesting) -> Result<Edge> {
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
                Step::Predicate(Predicate::Family(compile(pattern.as_bytes())?))
            }
            Filter::QualifierRegex(pattern) => {
                Step::Predicate(Predicate::Qualifier(compile(pattern)?))
            }
            Filter::ValueRegex(pattern) => Step::Predicate(Predicate::Value(compile(pattern)?)),
            Filter::Columns(family, qualifiers) => Step::Predicate(Predicate::Columns(
                family.clone().into_bytes(),
                ByteRange::new(qualifiers),
            )),
            Filter::ValueRange(start, end) => {
                let values = KeyRange::new::<Vec<u8>>((start.as_ref(), end.as_ref()));
                Step::Predicate(Predicate::ValueRange(ByteRange::new(&values)))
            }
            Filter::ValueIs(comparison, value) => {
                Step::Predicate(Predicate::ValueIs(*comparison, value.clone()))
            }
            Filter::ValueBitmask(mask) => Step::Predicate(Predicate::ValueBitmask(mask.clone())),
            Filter::Times(times) => Step::Predicate(Predicate::Times(*times)),
            Filter::FirstCells(0) | Filter::Latest(0) => {
                return Err(Error::invalid("a filter's limit on cells must be at least 1"));
            }
            Filter::SkipCells(count) => Step::Skip(*count),
            Filter::FirstCells(count) => {
                Step::First { limit: *count, from_bookmark: !nesting.in_test }
            }
            Filter::Latest(count) => Step::Latest(*count),
            Filter::StripValue => Step::Strip,
            Filter::Label(label) => Step::Label(checked_label(label)?),
            // Only `BlockAll` gets here: `add` handles the other three.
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
