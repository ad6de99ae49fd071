//! Recovery: reading the log back, and telling a torn tail from damage.

use std::fmt;
use std::path::{Path, PathBuf};

use widerow_base::{Error, Result, errors};
use widerow_vfs::Vfs;

use crate::format::FIRST_RECORD_OFFSET;
use crate::reader::{Reader, Record};

/// The end of the log that replay dropped. Nothing in the log says that it was ever synced.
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
    for (index, path) in segments.iter().enumerate() {
        let mut reader = Reader::open(vfs, path)?;
        let mut offset = FIRST_RECORD_OFFSET.into();
        loop {
            match reader.record_at(offset)? {
                Some((Record::Data(payload), next)) => {
                    apply(payload).ok_or_else(|| malformed_record(path, offset))?;
                    offset = next;
                }
                Some((Record::End, _)) => break,
                None => return judge_tail(vfs, reader, path, offset, &segments[index + 1..]),
            }
        }
    }
    Ok(None)
}

/// The error for a record with a good checksum whose payload makes no sense.
pub fn malformed_record(path: &Path, offset: u64) -> Error {
    errors::corrupt(path, offset, "the record is malformed")
}

pub(crate) fn lost_record(path: &Path, offset: u64) -> Error {
    errors::corrupt(path, offset, "a synced record is missing or unreadable")
}

fn judge_tail(
    vfs: &dyn Vfs,
    reader: Reader,
    path: &Path,
    offset: u64,
    later_segments: &[PathBuf],
) -> Result<Option<TornTail>> {
    let unsynced_bytes = |mut reader: Reader, from: u64, synced: u64| {
        reader.unsynced_bytes(from, synced)?.ok_or_else(|| lost_record(path, offset))
    };
    let mut bytes = unsynced_bytes(reader, offset, offset)?;
    for later in later_segments {
        // Any claim at all in a later segment covers the whole of this one.
        bytes += unsynced_bytes(Reader::open(vfs, later)?, FIRST_RECORD_OFFSET.into(), 0)?;
    }
    Ok((bytes > 0).then(|| TornTail { path: path.into(), offset, bytes }))
}
