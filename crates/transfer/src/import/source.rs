//! The interface between the readers of each format and the code that stores their lines.

use widerow::Mutation;

use super::report::Imported;

/// A file's lines of data.
pub trait Source: Send {
    /// Moves to the next line. Returns false at the end.
    fn advance(&mut self) -> anyhow::Result<bool>;
    /// The number of the line on which the current record starts, or at which reading failed.
    fn line(&self) -> u64;
    /// Overwrites `mutation` with the current line's.
    fn fill(&mut self, mutation: &mut Mutation) -> anyhow::Result<()>;
    /// Adds notes about the file to the report, once it has been read.
    fn add_notes(&self, _: &mut Imported) {}
}
