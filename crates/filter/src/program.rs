//! A compiled filter, as reads drive it.

use std::cmp::Ordering;

use foldhash::HashMap;
use widerow_bytes::compare;
use widerow_model::{Cell, Result};
use widerow_row::{
    CellLimits, EVERY_CELL, Encoding, Record, Row, StoredRecord, masked_cells, masked_row,
};

use crate::filter::Filter;
use crate::graph::{Edge, Graph, Node, Shape, Step};
use crate::pass::Pass;
use crate::predicate::{ByteRange, Flow, Predicate};
use crate::selection::{Requirements, Scope, Selection};

/// A scan of many files starts again after this many, which bounds its memory.
const MAX_REMEMBERED_SHAPES: usize = 4096;

/// A compiled filter and its state within one row.
///
/// Call [`start_row`](Self::start_row), then [`feed`](Self::feed) the row's cells. While
/// [`is_deciding`](Self::is_deciding), call [`next_pass`](Self::next_pass) and feed them again.
/// Each condition thus costs a pass, but no row is ever buffered.
pub struct Program {
    graph: Graph,
    requirements: Requirements,
    random: fastrand::Rng,
    pass: Pass,
    /// For each shape met so far, which of its cells pass the predicates on names.
    by_shape: Option<HashMap<(u64, usize), i64>>,
}

impl Program {
    /// Validates and compiles. `seed` drives row sampling.
    pub fn compile(filter: &Filter, seed: u64) -> Result<Self> {
        let graph = Graph::build(filter)?;
        let (requirements, pass) = (Requirements::of(filter), Pass::new(&graph));
        Ok(Self {
            graph,
            requirements,
            random: fastrand::Rng::with_seed(seed),
            pass,
            by_shape: None,
        })
    }

    /// The cells that the read must feed.
    #[inline]
    pub fn selection(&self) -> &Selection {
        &self.requirements.selection
    }

    /// Whether the output can carry labels.
    #[inline]
    pub fn has_labels(&self) -> bool {
        self.graph.has_labels
    }

    /// Whether each column's output depends on that column alone, so a read may start at any.
    #[inline]
    pub fn is_columnwise(&self) -> bool {
        self.requirements.scope <= Scope::Column
    }

    /// Whether a row with at most `depth` cells in each column comes out unchanged.
    #[inline]
    pub fn passes_whole(&self, depth: u32) -> bool {
        let mut edge = self.graph.entry;
        while let Edge::Node(index) = edge {
            match self.graph.nodes[index] {
                Node { step: Step::Latest(limit), next } if limit >= depth.into() => edge = next,
                _ => return false,
            }
        }
        edge == Edge::Output
    }

    /// The program as [`CellLimits`], if it only limits the versions and then the cells.
    pub fn limits(&self) -> Option<CellLimits> {
        if self.graph.shape != Shape::Path {
            return None;
        }
        let CellLimits { mut cells, mut versions, .. } = CellLimits::ALL;
        for node in self.graph.nodes.iter().rev() {
            match node.step {
                Step::Latest(limit) if cells == u64::MAX => versions = versions.min(limit),
                Step::First { limit, .. } => cells = cells.min(limit),
                _ => return None,
            }
        }
        Some(CellLimits { cells, versions, ..CellLimits::ALL })
    }

    /// Filters a record whose cells are all kept by masking them, without a copy. Returns the
    /// record as the error if the filter does more than drop cells, or must test more than the
    /// first 63.
    #[inline]
    pub fn select(&mut self, record: StoredRecord) -> Result<Option<Row>, StoredRecord> {
        let shape = self.graph.shape;
        let selected = match shape {
            Shape::Predicates => self.select_by_predicates(&record),
            Shape::Path if !self.start_row(record.key()) => Some(0),
            Shape::Path => {
                let mut column = None;
                select_with(&record, EVERY_CELL, |cell| {
                    let names = (cell.family, cell.qualifier);
                    let new_column = column.replace(names) != Some(names);
                    let mut passed = false;
                    let flow = self.feed(*cell, new_column, &mut |_| passed = true);
                    (passed, flow)
                })
            }
            Shape::Other => None,
        };
        match selected {
            Some(selected) => Ok((selected != 0).then(|| masked_row(record, selected))),
            None => Err(record),
        }
    }

    #[inline]
    fn select_by_predicates(&mut self, record: &StoredRecord) -> Option<i64> {
        let mut predicates = self.graph.nodes.iter().rev().filter_map(|node| match &node.step {
            Step::Predicate(predicate) => Some(predicate),
            _ => None,
        });
        let (mut candidates, encoding) = (EVERY_CELL, record.encoding());
        if let Encoding::Shaped(shaped) = encoding {
            let (by_shape, shape) = (self.by_shape.get_or_insert_default(), shaped.shape_id());
            candidates = match by_shape.get(&shape) {
                Some(selected) => *selected,
                None => {
                    let mut on_names = predicates.clone().filter(|it| it.tests_names_only());
                    let selected = on_names
                        .try_fold(EVERY_CELL, |so_far, it| select_by(it, record, so_far))?;
                    if by_shape.len() == MAX_REMEMBERED_SHAPES {
                        by_shape.clear();
                    }
                    *by_shape.entry(shape).or_insert(selected)
                }
            };
        }
        predicates.try_fold(candidates, |candidates, predicate| match (predicate, encoding) {
            (_, Encoding::Shaped(_)) if predicate.tests_names_only() => Some(candidates),
            (Predicate::Columns(family, qualifiers), Encoding::Plain(record)) => {
                Some(candidates & select_columns(record, family, qualifiers)?)
            }
            _ if candidates == 0 => Some(0),
            _ => select_by(predicate, record, candidates),
        })
    }

    /// Starts a row and its first pass. False if the key alone shows that nothing will come out.
    #[inline]
    pub fn start_row(&mut self, key: &[u8]) -> bool {
        for (node, state) in self.graph.nodes.iter().zip(&mut self.pass.states) {
            state.decision = match &node.step {
                Step::Key(pattern) => Some(pattern.matches(key)),
                Step::Sample(share) => Some(self.random.f64() < *share),
                _ => None,
            };
        }
        self.pass.is_before_bookmark = false;
        self.pass.start(&self.graph);
        self.pass.leads_to_goal(self.graph.entry)
    }

    /// Whether the current pass only decides a condition, and emits nothing.
    #[inline]
    pub fn is_deciding(&self) -> bool {
        self.pass.goal != Edge::Output
    }

    /// Ends a deciding pass and starts the next pass.
    pub fn next_pass(&mut self) {
        if let Edge::Node(verdict) = self.pass.goal {
            self.pass.states[verdict].decision.get_or_insert(false);
        }
        self.pass.start(&self.graph);
    }

    /// Sets whether the next cells are at or before the scan's bookmark. [`Filter::FirstCells`]
    /// does not count those.
    #[inline]
    pub fn set_before_bookmark(&mut self, is_before_bookmark: bool) {
        self.pass.is_before_bookmark = is_before_bookmark;
    }

    /// Feeds the pass its next cell, and calls `emit` for each cell of output. `new_column` must be
    /// true for the first cell fed of each column.
    #[inline]
    pub fn feed(
        &mut self,
        cell: Cell<'_>,
        new_column: bool,
        emit: &mut impl FnMut(Cell<'_>),
    ) -> Flow {
        self.pass.column += u64::from(new_column);
        if self.pass.is_decided() {
            return Flow::EndOfRow;
        }
        let flow = self.pass.route(&self.graph.nodes, self.graph.entry, cell, emit);
        if self.pass.is_decided() { Flow::EndOfRow } else { flow }
    }
}

/// The bits of the cells that lie in a range of columns. This commonest predicate needs no values,
/// and compares the family only where a new one starts.
fn select_columns(record: &Record, family: &[u8], qualifiers: &ByteRange) -> Option<i64> {
    let (mut entries, mut family_order) = (record.entries(), Ordering::Less);
    let (mut selected, mut bit) = (0, 1);
    while let Some(entry) = entries.next() {
        if entries.started_family() {
            family_order = compare(entry.family, family);
        }
        match family_order.then_with(|| qualifiers.order_of(entry.qualifier)) {
            Ordering::Greater => break,
            _ if !entry.body.is_cell() => continue,
            _ if bit < 0 => return None,
            Ordering::Equal => selected |= bit,
            Ordering::Less => {}
        }
        bit <<= 1;
    }
    Some(selected)
}

/// The bits of `candidates` whose cells pass `predicate`.
fn select_by(predicate: &Predicate, record: &StoredRecord, candidates: i64) -> Option<i64> {
    select_with(
        record,
        candidates,
        #[inline(always)]
        |cell| predicate.rejects(cell).map_or((true, Flow::Next), |flow| (false, flow)),
    )
}

/// The bits of `candidates` whose cells pass `test`. `None` if it reaches the sign bit, which
/// cannot stand for a single cell.
#[inline(always)]
fn select_with<'a>(
    record: &'a StoredRecord,
    mut candidates: i64,
    mut test: impl FnMut(&Cell<'a>) -> (bool, Flow),
) -> Option<i64> {
    let mut selected = 0;
    for cell in masked_cells(record, candidates) {
        let bit = candidates & candidates.wrapping_neg(); // The lowest that is set.
        if bit < 0 {
            return None;
        }
        let (passed, flow) = test(&cell);
        selected |= if passed { bit } else { 0 };
        if flow == Flow::EndOfRow {
            break;
        }
        candidates ^= bit;
    }
    Some(selected)
}
