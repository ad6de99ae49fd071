//! The summary of a file that is kept outside it, in the manifest.

use widerow_model::{Bounds, KeyRange};

use crate::Compression;

/// What the manifest records of a file, so that most questions need not open it.
#[derive(Clone, Debug, PartialEq)]
pub struct FileMetadata {
    /// The number in the file's name.
    pub number: u64,
    /// The file's exact size.
    pub size_bytes: u64,
    /// The size of its records before compression.
    pub data_bytes: u64,
    /// How it was compressed.
    pub compression: Compression,
    /// From its first key to just after its last.
    pub keys: KeyRange,
    /// The bounds of all its records.
    pub bounds: Bounds,
    /// For each family, the bounds of the records that mention it.
    pub families: Vec<(Vec<u8>, Bounds)>,
}

impl FileMetadata {
    /// The metadata of a file whose records are not known yet.
    pub(crate) fn blank(number: u64, compression: Compression) -> Self {
        let (keys, bounds, families) = (KeyRange::ALL, Bounds::EMPTY, Vec::new());
        Self { number, size_bytes: 0, data_bytes: 0, compression, keys, bounds, families }
    }
}
