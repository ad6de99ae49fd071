//! One pass of a row's cells through a filter's graph.
//!
//! A condition cannot route any cell until its test has seen the whole row. So each pass has a
//! *goal*: the verdict of the first undecided condition that cells can reach or, once none is left,
//! the output. A cell is dropped as soon as it is on an edge that does not lead to the goal.

use smallvec::{SmallVec, smallvec};
use widerow_model::{Cell, Value};

use crate::graph::{Edge, Graph, Node, Step};
use crate::predicate::Flow;

/// The state of the current pass, and the decisions made so far for the row.
pub(super) struct Pass {
    /// One for each node.
    pub states: SmallVec<[NodeState; 4]>,
    /// The output, or the verdict that this pass decides.
    pub goal: Edge,
    /// A serial number for the current column, so that counts of versions need no clearing.
    pub column: u64,
    /// Whether the current cell is at or before a scan's bookmark.
    pub is_before_bookmark: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct NodeState {
    /// For a key or sample node, whether the row passes. For a verdict, the result once it is
    /// known. It lasts for all of the row's passes.
    pub decision: Option<bool>,
    /// Whether a cell can get here from the entry. Used only to choose the goal.
    reachable: bool,
    /// Whether a reachable condition depends on this verdict. Used only to choose the goal.
    needed: bool,
    /// Whether a cell can get from here to the goal.
    reaches_goal: bool,
    /// The cells that have arrived in this pass or, for `Step::Latest`, in the column `column`.
    count: u64,
    column: u64,
}

impl Pass {
    pub fn new(graph: &Graph) -> Self {
        let states = smallvec![NodeState::default(); graph.nodes.len()];
        Self { states, goal: Edge::Output, column: 0, is_before_bookmark: false }
    }

    /// Chooses the next goal, marks the nodes that lead to it, and resets the counts.
    pub fn start(&mut self, graph: &Graph) {
        self.goal = self.first_undecided(graph).map_or(Edge::Output, Edge::Node);
        for index in 0..graph.nodes.len() {
            let reaches_goal = self.goal == Edge::Node(index)
                || self
                    .successors(&graph.nodes, index)
                    .iter()
                    .any(|edge| self.leads_to_goal(*edge));
            let decision = self.states[index].decision;
            self.states[index] = NodeState { decision, reaches_goal, ..NodeState::default() };
        }
    }

    /// The first undecided verdict that cells can reach. Every condition before it has a higher
    /// index, and so is decided. A test that no cell can get through is decided as false here,
    /// without a pass.
    fn first_undecided(&mut self, graph: &Graph) -> Option<usize> {
        if !graph.has_conditions {
            return None;
        }
        self.mark_reachable(&[graph.entry]);
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            let NodeState { reachable, needed, .. } = self.states[index];
            match node.step {
                Step::Verdict { .. } if reachable => return Some(index),
                Step::Verdict { otherwise, .. } if needed => {
                    self.states[index].decision = Some(false);
                    self.mark_reachable(&[otherwise]);
                }
                Step::Branch { verdict }
                    if reachable && self.states[verdict].decision.is_none() =>
                {
                    self.states[verdict].needed = true;
                    self.mark_reachable(&[node.next]);
                }
                _ if reachable => self.mark_reachable(self.successors(&graph.nodes, index)),
                _ => {}
            }
        }
        None
    }

    fn mark_reachable(&mut self, edges: &[Edge]) {
        for edge in edges {
            if let Edge::Node(index) = *edge {
                self.states[index].reachable = true;
            }
        }
    }

    /// Where cells can go from a node, given the decisions so far.
    fn successors<'g>(&self, nodes: &'g [Node], index: usize) -> &'g [Edge] {
        let node = &nodes[index];
        match &node.step {
            Step::Fork(members) => members,
            Step::Key(_) | Step::Sample(_) if self.states[index].decision == Some(false) => &[],
            Step::Branch { verdict } => {
                std::slice::from_ref(self.chosen_branch(nodes, *verdict).unwrap_or(&node.next))
            }
            _ => std::slice::from_ref(&node.next),
        }
    }

    /// The branch that a verdict has chosen, if it is decided.
    fn chosen_branch<'g>(&self, nodes: &'g [Node], verdict: usize) -> Option<&'g Edge> {
        let Step::Verdict { then, otherwise } = &nodes[verdict].step else { return None };
        Some(if self.states[verdict].decision? { then } else { otherwise })
    }

    #[inline]
    pub fn leads_to_goal(&self, edge: Edge) -> bool {
        match edge {
            Edge::Node(index) => self.states[index].reaches_goal,
            end => end == self.goal,
        }
    }

    /// Whether the goal is a verdict that a cell has already reached.
    #[inline]
    pub fn is_decided(&self) -> bool {
        matches!(self.goal, Edge::Node(verdict) if self.states[verdict].decision.is_some())
    }

    /// Sends a cell along `edge` until it is emitted or dropped. Returns what can be skipped as far
    /// as that edge is concerned.
    pub fn route<'a>(
        &mut self,
        nodes: &'a [Node],
        mut edge: Edge,
        mut cell: Cell<'a>,
        emit: &mut impl FnMut(Cell<'_>),
    ) -> Flow {
        // What can be skipped because a limit on the way is used up, whatever later nodes say.
        let mut from_limits = Flow::Next;
        // A limit on the row's cells must count every cell, so no node after it may skip a column.
        let mut counts_row = false;
        let allowed = |flow, counts_row| match flow {
            Flow::NextColumn if counts_row => Flow::Next,
            flow => flow,
        };
        let last = loop {
            if !self.leads_to_goal(edge) {
                break Flow::EndOfRow;
            }
            let Edge::Node(index) = edge else {
                emit(cell);
                break Flow::Next;
            };
            let (node, state) = (&nodes[index], &mut self.states[index]);
            edge = node.next;
            match &node.step {
                Step::Predicate(predicate) => {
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
                Step::First { from_bookmark: true, .. } if self.is_before_bookmark => {}
                Step::First { limit, .. } => {
                    state.count += 1;
                    counts_row = true;
                    if state.count >= *limit {
                        from_limits = Flow::EndOfRow;
                    }
                    if state.count > *limit {
                        break Flow::EndOfRow;
                    }
                }
                Step::Latest(limit) => {
                    state.count = if state.column == self.column { state.count + 1 } else { 1 };
                    state.column = self.column;
                    if state.count >= *limit {
                        from_limits = from_limits.max(allowed(Flow::NextColumn, counts_row));
                    }
                    if state.count > *limit {
                        break Flow::NextColumn;
                    }
                }
                Step::Strip => cell.value = Value::Bytes(&[]),
                Step::Label(label) => cell.label = Some(label),
                Step::Fork(members) => {
                    let flows = members.iter().map(|member| self.route(nodes, *member, cell, emit));
                    break flows.fold(Flow::EndOfRow, Flow::min);
                }
                Step::Branch { verdict } => {
                    edge = *self.chosen_branch(nodes, *verdict).unwrap_or(&edge)
                }
                Step::Verdict { .. } => {
                    state.decision = Some(true);
                    break Flow::EndOfRow;
                }
                // If these reject a row they do not lead to the goal, so its cells never get here.
                Step::Key(_) | Step::Sample(_) => {}
            }
        };
        from_limits.max(allowed(last, counts_row))
    }
}
