//! A filter compiled for streaming.

use super::Filter;
use crate::{Cell, KeyRange, Result, TimeRange};

/// What a program wants after a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The next cell.
    Next,
    /// The rest of this column can make no difference to this pass.
    NextColumn,
    /// The rest of the row can make no difference to this pass.
    EndOfRow,
}

/// The cells that can make a difference. The reader may leave out any others.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// Families and ranges of their qualifiers, sorted and disjoint. `None` for all.
    pub columns: Option<Vec<(String, KeyRange)>>,
    /// The timestamps.
    pub times: TimeRange,
}

/// A validated filter and its state within one row.
///
/// A row takes one pass over its cells for each condition that must be decided, and then one that
/// gives the output, so that no row is ever held in memory.
pub struct Program {}

#[allow(unused_variables)]
impl Program {
    /// Validates and compiles. `seed` drives row sampling.
    pub fn compile(filter: &Filter, seed: u64) -> Result<Self> { todo!() }
    /// What to read.
    pub fn selection(&self) -> &Selection { todo!() }
    /// Whether the output can carry labels.
    pub fn has_labels(&self) -> bool { todo!() }
    /// Whether each column's output depends on that column alone, so a read may start at any.
    pub fn is_columnwise(&self) -> bool { todo!() }
    /// Whether a row with at most `depth` cells in each column comes out unchanged.
    pub fn passes_whole(&self, depth: u32) -> bool { todo!() }
    /// Starts a row and its first pass. False if the key alone shows that nothing will come out.
    pub fn start_row(&mut self, key: &[u8]) -> bool { todo!() }
    /// Whether the pass in hand only decides a condition, and emits nothing.
    pub fn is_deciding(&self) -> bool { todo!() }
    /// Ends a deciding pass and starts the next pass.
    pub fn next_pass(&mut self) { todo!() }
    /// Takes the pass's next cell, and emits what becomes of it. `new_column` is true for the
    /// first cell fed of each column.
    pub fn feed(&mut self, cell: Cell<'_>, new_column: bool, emit: &mut impl FnMut(Cell<'_>)) -> Flow { todo!() }
}
