//! The report of a copy.

/// What a [`Copy`](struct@crate::Copy) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// The rows that both tables now have.
    pub rows: u64,
    /// Their cells.
    pub cells: u64,
    /// The cells that had to be written.
    pub written_cells: u64,
    /// The source's cells that are not in `cells`, which the target's rules do not keep.
    /// Bigtable shows such cells until it has collected them.
    pub expired_cells: u64,
    /// The cells whose timestamps were changed to fit the target's milliseconds.
    pub redated_cells: u64,
    /// The cells whose types the target cannot keep. It holds their bytes.
    pub untyped_cells: u64,
    /// Whether the target cannot keep the table's metadata.
    pub lost_metadata: bool,
}

impl Copied {
    /// Adds the counts of another range of keys.
    pub(super) fn include(&mut self, other: &Self) {
        self.rows += other.rows;
        self.cells += other.cells;
        self.written_cells += other.written_cells;
        self.expired_cells += other.expired_cells;
        self.redated_cells += other.redated_cells;
        self.untyped_cells += other.untyped_cells;
    }
}
