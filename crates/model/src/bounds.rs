//! A summary of some cells, from which retention can often be decided without reading them.

use widerow_base::TimeRange;

/// What is known of a record, a block or a file without reading its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// A range that covers the timestamp of every cell.
    pub times: TimeRange,
    /// No column has more cells than this in one delta. Zero only if there are no cells.
    pub depth: u32,
    /// Whether there are deletes of any kind.
    pub deletes: bool,
    /// Whether some of them cover a range of timestamps.
    pub deletes_versions: bool,
}

impl Bounds {
    /// The bounds of nothing.
    pub const EMPTY: Self =
        Self { times: TimeRange::EMPTY, depth: 0, deletes: false, deletes_versions: false };

    /// Widens these bounds to cover `other`.
    #[inline]
    pub fn include(&mut self, other: &Self) {
        self.times = self.times.hull(other.times);
        self.depth = self.depth.max(other.depth);
        self.deletes |= other.deletes;
        self.deletes_versions |= other.deletes_versions;
    }
}

impl Default for Bounds {
    fn default() -> Self {
        Self::EMPTY
    }
}
