//! A filter compiled for streaming.

use smallvec::{SmallVec, smallvec};
use widerow_model::{Cell, Result, Value};
use widerow_row::{CellLimits, EVERY_CELL, Record, Row, masked_cells, masked_row};

use crate::graph::{Edge, Graph, Node, Shape, Step};
use crate::predicate::Predicate;
use crate::selection::{Needs, Scope};
use crate::{Filter, Selection};

/// What a program wants after a cell. A greater one skips more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// The next cell.
    Next,
    /// The rest of this column can make no difference to this pass.
    NextColumn,
    /// The rest of the row can make no difference to this pass.
    EndOfRow,
}

/// A validated filter and its state within one row.
///
/// A row takes one pass over its cells for each condition that must be decided, and then one that
/// gives the output, so that no row is ever held in memory.
pub struct Program {
    graph: Graph,
    needs: Needs,
    random: fastrand::Rng,
    pass: Pass,
}

struct Pass {
    /// One for each node.
    states: SmallVec<[State; 4]>,
    /// The output, or the verdict that this pass decides.
    goal: Edge,
    /// Rises with each column, so that no count of versions has to be cleared.
    column: u64,
    /// Whether the cell in hand lies up to a bookmark, and so uses up no limit on the output's cells.
    is_before_page: bool,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// For this row: whether its key or the sample lets it through, or a test's verdict.
    answer: Option<bool>,
    /// Whether a cell can get here from the entry. Only for choosing the goal.
    reachable: bool,
    /// Whether a reachable condition needs this verdict. Only for choosing the goal.
    awaited: bool,
    /// Whether a cell can get from here to the goal.
    useful: bool,
    /// The cells that have arrived in this pass or, for versions, in `column`.
    count: u64,
    column: u64,
}

impl Program {
    /// Validates and compiles. `seed` drives row sampling.
    pub fn compile(filter: &Filter, seed: u64) -> Result<Self> {
        let graph = Graph::build(filter)?;
        let states = smallvec![State::default(); graph.nodes.len()];
        let pass = Pass { states, goal: Edge::Output, column: 0, is_before_page: false };
        Ok(Self { graph, needs: Needs::of(filter), random: fastrand::Rng::with_seed(seed), pass })
    }

    /// What to read.
    #[inline]
    pub fn selection(&self) -> &Selection {
        &self.needs.selection
    }

    /// Whether the output can carry labels.
    #[inline]
    pub fn has_labels(&self) -> bool {
        self.graph.has_labels
    }

    /// Whether each column's output depends on that column alone, so a read may start at any.
    #[inline]
    pub fn is_columnwise(&self) -> bool {
        self.needs.scope <= Scope::Column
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

    /// The program as a quota, if all that it does is limit the versions and then the cells.
    pub fn limits(&self) -> Option<CellLimits> {
        let steps = self.graph.nodes.iter().rev().map(|node| &node.step);
        (self.graph.shape == Shape::Path).then_some(steps)?.try_fold(
            CellLimits::ALL,
            |limits, step| match *step {
                Step::Latest(limit) if limits.cells == u64::MAX => {
                    Some(CellLimits { versions: limits.versions.min(limit), ..limits })
                }
                Step::First { limit, .. } => {
                    Some(CellLimits { cells: limits.cells.min(limit), ..limits })
                }
                _ => None,
            },
        )
    }

    /// The output for a row whose kept cells are those of `record`, without copying them. The error
    /// gives the record back, if the filter does more than choose among its first 63 cells.
    #[inline]
    pub fn select(&mut self, record: Record) -> Result<Option<Row>, Record> {
        let shape = self.graph.shape;
        let selected = match shape {
            Shape::Predicates => {
                let mut steps = self.graph.nodes.iter().rev().map(|node| &node.step);
                steps.try_fold(EVERY_CELL, |among, step| match step {
                    Step::Keep(test) if among != 0 => select_by(test, &record, among),
                    _ => Some(among),
                })
            }
            Shape::Path if !self.start_row(record.key()) => Some(0),
            Shape::Path => {
                // The cells of one column share the very bytes of its name.
                let mut column = std::ptr::null();
                select_with(&record, EVERY_CELL, |cell| {
                    let new_column =
                        std::mem::replace(&mut column, cell.qualifier.as_ptr()) != column;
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

    /// Starts a row and its first pass. False if the key alone shows that nothing will come out.
    #[inline]
    pub fn start_row(&mut self, key: &[u8]) -> bool {
        for (node, state) in self.graph.nodes.iter().zip(&mut self.pass.states) {
            state.answer = match &node.step {
                Step::Key(pattern) => Some(pattern.matches(key)),
                Step::Sample(share) => Some(self.random.f64() < *share),
                _ => None,
            };
        }
        self.pass.is_before_page = false;
        self.pass.start(&self.graph);
        self.pass.is_useful(self.graph.entry)
    }

    /// Whether the pass in hand only decides a condition, and emits nothing.
    #[inline]
    pub fn is_deciding(&self) -> bool {
        self.pass.goal != Edge::Output
    }

    /// Ends a deciding pass and starts the next pass.
    pub fn next_pass(&mut self) {
        if let Edge::Node(verdict) = self.pass.goal {
            self.pass.states[verdict].answer.get_or_insert(false);
        }
        self.pass.start(&self.graph);
    }

    /// Says whether the next cells lie up to the bookmark after which the caller wants output.
    #[inline]
    pub fn set_before_page(&mut self, is_before_page: bool) {
        self.pass.is_before_page = is_before_page;
    }

    /// Takes the pass's next cell, and emits what becomes of it. `new_column` is true for the
    /// first cell fed of each column.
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
        let flow = self.pass.send(&self.graph.nodes, self.graph.entry, cell, emit);
        if self.pass.is_decided() { Flow::EndOfRow } else { flow }
    }
}

/// The arms are alike, but each compiles to a loop that knows its predicate.
fn select_by(predicate: &Predicate, record: &Record, among: i64) -> Option<i64> {
    macro_rules! select {
        () => {
            select_with(
                record,
                among,
                #[inline(always)]
                |cell| predicate.rejects(cell).map_or((true, Flow::Next), |flow| (false, flow)),
            )
        };
    }
    match predicate {
        Predicate::Columns(..) => select!(),
        Predicate::ValueRange(_) => select!(),
        _ => select!(),
    }
}

/// Keeps the bits of `among` whose cells pass `judge`. `None` if there are too many to judge.
#[inline(always)]
fn select_with(
    record: &Record,
    mut among: i64,
    mut judge: impl FnMut(&Cell<'_>) -> (bool, Flow),
) -> Option<i64> {
    let mut selected = 0;
    for cell in masked_cells(record, among) {
        let bit = among & among.wrapping_neg();
        if bit < 0 {
            return None;
        }
        let (passed, flow) = judge(&cell);
        selected |= if passed { bit } else { 0 };
        if flow == Flow::EndOfRow {
            break;
        }
        among ^= bit;
    }
    Some(selected)
}

impl Pass {
    fn start(&mut self, graph: &Graph) {
        self.goal = self.first_undecided(graph).map_or(Edge::Output, Edge::Node);
        for index in 0..graph.nodes.len() {
            let useful = self.goal == Edge::Node(index)
                || self.exits(&graph.nodes, index).iter().any(|exit| self.is_useful(*exit));
            let answer = self.states[index].answer;
            self.states[index] = State { answer, useful, ..State::default() };
        }
    }

    /// The first verdict that cells can reach. All that feeds it has a higher index, and so is
    /// decided. A test that no cell can get through is found false on the way, without a pass.
    fn first_undecided(&mut self, graph: &Graph) -> Option<usize> {
        if !graph.has_conditions {
            return None;
        }
        self.reach(&[graph.entry]);
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            let State { reachable, awaited, .. } = self.states[index];
            match node.step {
                Step::Verdict { .. } if reachable => return Some(index),
                Step::Verdict { otherwise, .. } if awaited => {
                    self.states[index].answer = Some(false);
                    self.reach(&[otherwise]);
                }
                Step::Branch { verdict } if reachable && self.states[verdict].answer.is_none() => {
                    self.states[verdict].awaited = true;
                    self.reach(&[node.next]);
                }
                _ if reachable => self.reach(self.exits(&graph.nodes, index)),
                _ => {}
            }
        }
        None
    }

    fn reach(&mut self, edges: &[Edge]) {
        for edge in edges {
            if let Edge::Node(index) = *edge {
                self.states[index].reachable = true;
            }
        }
    }

    /// Where cells can go from a node, given this row's answers so far.
    fn exits<'g>(&self, nodes: &'g [Node], index: usize) -> &'g [Edge] {
        let node = &nodes[index];
        match &node.step {
            Step::Fork(members) => members,
            Step::Key(_) | Step::Sample(_) if self.states[index].answer == Some(false) => &[],
            Step::Branch { verdict } => {
                std::slice::from_ref(self.taken(nodes, *verdict).unwrap_or(&node.next))
            }
            _ => std::slice::from_ref(&node.next),
        }
    }

    /// The branch that a verdict has chosen.
    fn taken<'g>(&self, nodes: &'g [Node], verdict: usize) -> Option<&'g Edge> {
        let Step::Verdict { then, otherwise } = &nodes[verdict].step else { return None };
        Some(if self.states[verdict].answer? { then } else { otherwise })
    }

    #[inline]
    fn is_useful(&self, edge: Edge) -> bool {
        match edge {
            Edge::Node(index) => self.states[index].useful,
            end => end == self.goal,
        }
    }

    #[inline]
    fn is_decided(&self) -> bool {
        matches!(self.goal, Edge::Node(verdict) if self.states[verdict].answer.is_some())
    }

    /// Takes a cell along `edge` as far as it gets. The result holds for that edge alone.
    fn send<'a>(
        &mut self,
        nodes: &'a [Node],
        mut edge: Edge,
        mut cell: Cell<'a>,
        emit: &mut impl FnMut(Cell<'_>),
    ) -> Flow {
        // What the limits passed so far allow, whatever lies beyond them.
        let mut at_least = Flow::Next;
        // A limit on the row's cells must count even those that later nodes have no use for.
        let mut counts_row = false;
        let heed = |flow, counts_row| match flow {
            Flow::NextColumn if counts_row => Flow::Next,
            flow => flow,
        };
        let last = loop {
            if !self.is_useful(edge) {
                break Flow::EndOfRow;
            }
            let Edge::Node(index) = edge else {
                emit(cell);
                break Flow::Next;
            };
            let (node, state) = (&nodes[index], &mut self.states[index]);
            edge = node.next;
            match &node.step {
                Step::Keep(predicate) => {
                    if let Some(flow) = predicate.rejects(&cell) {
                        break flow;
                    }
                }
                Step::Skip(count) => {
                    state.count += 1;
                    if state.count <= *count {
                        break Flow::Next;
                    }
                }
                Step::First { is_page: true, .. } if self.is_before_page => {}
                Step::First { limit, .. } => {
                    state.count += 1;
                    counts_row = true;
                    if state.count >= *limit {
                        at_least = Flow::EndOfRow;
                    }
                    if state.count > *limit {
                        break Flow::EndOfRow;
                    }
                }
                Step::Latest(limit) => {
                    state.count = if state.column == self.column { state.count + 1 } else { 1 };
                    state.column = self.column;
                    if state.count >= *limit {
                        at_least = at_least.max(heed(Flow::NextColumn, counts_row));
                    }
                    if state.count > *limit {
                        break Flow::NextColumn;
                    }
                }
                Step::Strip => cell.value = Value::Bytes(&[]),
                Step::Label(label) => cell.label = Some(label),
                Step::Fork(members) => {
                    let flows = members.iter().map(|member| self.send(nodes, *member, cell, emit));
                    break flows.fold(Flow::EndOfRow, Flow::min);
                }
                Step::Branch { verdict } => edge = *self.taken(nodes, *verdict).unwrap_or(&edge),
                Step::Verdict { .. } => {
                    state.answer = Some(true);
                    break Flow::EndOfRow;
                }
                // A row that these two refuse leaves them useless, so its cells never get here.
                Step::Key(_) | Step::Sample(_) => {}
            }
        };
        at_least.max(heed(last, counts_row))
    }
}
