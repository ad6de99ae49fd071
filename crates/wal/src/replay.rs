//! Recovery: reading the log back, up to its first bad record.

use std::path::{Path, PathBuf};

use widerow_base::{Error, Result, errors};
use widerow_vfs::Vfs;

use crate::format::FIRST_RECORD_OFFSET;
use crate::segment_reader::{Record, SegmentReader};
use crate::tail::{Tail, TornTail};

/// Passes each payload in `segments`, which are listed oldest first, to `apply`. That returns
/// `None` for a malformed payload, which is then reported as damage. No file is changed.
///
/// Replay stops at the first bad record or missing end record. If the log proves that this place
/// had been synced, that is damage, and the caller must discard what was applied. Otherwise all
/// that follows is a torn tail, which is returned unless it is only zeros.
pub fn replay(
    vfs: &dyn Vfs,
    segments: &[PathBuf],
    mut apply: impl FnMut(&[u8]) -> Option<()>,
) -> Result<Option<TornTail>> {
    'segments: for (index, path) in segments.iter().enumerate() {
        let mut reader = SegmentReader::open(vfs, path)?;
        let mut offset = FIRST_RECORD_OFFSET.into();
        while let Some((record, next)) = reader.record_at(offset)? {
            let Record::Data(payload) = record else { continue 'segments };
            apply(payload).ok_or_else(|| malformed_record(path, offset))?;
            offset = next;
        }
        let mut tail = Tail::starting_at(&mut reader, path, offset)?;
        drop(reader);
        for later in &segments[index + 1..] {
            // Damage that is already proved is reported before any fault of a later segment.
            tail.judge()?;
            tail.add_segment(&mut SegmentReader::open(vfs, later)?)?;
        }
        return tail.judge();
    }
    Ok(None)
}

/// The error for a record with a good checksum whose payload makes no sense.
pub fn malformed_record(path: &Path, offset: u64) -> Error {
    errors::corrupt(path, offset, "the record is malformed")
}
