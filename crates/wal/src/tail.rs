//! Telling a torn tail from damage.
//!
//! The log's *tail* starts at the first place that holds no valid record, and runs through every
//! later segment. A crash may leave anything there, valid records included, because unsynced
//! sectors land in any order. The tail is damage only if the log proves that its start had been
//! synced: that is, if a mark or a valid record has a synced offset beyond it.

use std::fmt;
use std::path::{Path, PathBuf};

use widerow_base::{Error, Result, errors};

use crate::format::FIRST_RECORD_OFFSET;
use crate::segment_reader::SegmentReader;

/// The end of the log that recovery dropped. Nothing in the log says that it was ever synced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    /// The segment in which replay stopped.
    pub path: PathBuf,
    /// Where in that segment it stopped.
    pub offset: u64,
    /// The bytes dropped, there and in later segments, not counting the zeros that end each.
    pub bytes: u64,
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, offset, bytes } = self;
        let path = path.display();
        write!(f, "{path}: {bytes} bytes from offset {offset} on are an unfinished write")
    }
}

/// The evidence about a tail, gathered one segment at a time.
pub(crate) struct Tail<'a> {
    path: &'a Path,
    offset: u64,
    /// The tail's size so far. `None` once a segment has proved that its start was synced.
    unsynced_bytes: Option<u64>,
}

impl<'a> Tail<'a> {
    /// Examines the segment at `path` from `offset`, where it has no valid record.
    pub fn starting_at(segment: &mut SegmentReader, path: &'a Path, offset: u64) -> Result<Self> {
        Ok(Self { path, offset, unsynced_bytes: segment.unsynced_bytes(offset, offset)? })
    }

    /// Examines a later segment. Any synced offset in it covers all of the earlier ones.
    pub fn add_segment(&mut self, later: &mut SegmentReader) -> Result<()> {
        let more = later.unsynced_bytes(FIRST_RECORD_OFFSET.into(), 0)?;
        self.unsynced_bytes = self.unsynced_bytes.zip(more).map(|(bytes, more)| bytes + more);
        Ok(())
    }

    /// The verdict so far: an error for damage, a torn tail, or `None` if there are only zeros.
    pub fn judge(&self) -> Result<Option<TornTail>> {
        let bytes = self.unsynced_bytes.ok_or_else(|| lost_record(self.path, self.offset))?;
        Ok((bytes > 0).then(|| TornTail { path: self.path.into(), offset: self.offset, bytes }))
    }
}

/// The error for a place that was synced but holds no valid record.
pub(crate) fn lost_record(path: &Path, offset: u64) -> Error {
    errors::corrupt(path, offset, "a synced record is missing or unreadable")
}
