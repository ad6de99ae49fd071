//! Shaped records: a compact encoding for files whose rows have the same few lists of columns.
//!
//! A plain [`Record`](crate::Record) spells out every name and value. A shaped one names its
//! *shape*, a list of columns that the file's [`Codebook`] holds once, and gives each value as a
//! code in its column's dictionary or, if the column has too many values for that, inline.
//!
//! A [`Shaper`] makes the codebook and the records as a file is written. On disk the records lie in
//! [packed blocks](PackedBlock), from which any one row can be unpacked without the others. A
//! [`ShapedRecord`] is read in place, and is expanded to a plain record only for a merge.

mod codebook;
mod dictionary;
mod packed;
mod record;
mod shaper;
mod symbols;
#[cfg(test)]
mod tests;

pub use codebook::Codebook;
pub use packed::{PackedBlock, unpack};
pub(crate) use record::ShapedCells;
pub use record::ShapedRecord;
pub(crate) use shaper::MAX_RECORD_BYTES;
pub use shaper::{ShapedTail, Shaper};
