//! Reading a log that another process may be writing, or that may be damaged.
//!
//! A record that is still being written looks bad, and a moment later the log may say that it is
//! synced, which would look like damage. The log says so only after the write is complete. So a bad
//! record is read again after the evidence is gathered, and is damage only if it is still bad.

use std::ops::Range;
use std::path::{Path, PathBuf};

use widerow_base::{Error, Result};
use widerow_vfs::Vfs;

use crate::format::FIRST_RECORD_OFFSET;
use crate::segment_reader::{Record, SegmentReader};
use crate::tail::{Tail, TornTail, lost_record};

const START: u64 = FIRST_RECORD_OFFSET as u64;

/// Reads a log in two passes: [`Self::catch_up`] finds its end and its damage, and [`Self::read`]
/// returns the records up to there. The segments stay open, so the writer may delete them
/// meanwhile. No file is changed.
#[derive(Default)]
pub struct LogReader {
    /// Oldest first.
    segments: Vec<OpenSegment>,
    tail: Option<TornTail>,
}

/// An item that [`LogReader::read`] returns.
pub enum LogItem<'a> {
    /// A record.
    Payload {
        /// Its segment.
        path: &'a Path,
        /// Where it starts.
        offset: u64,
        /// What it holds.
        bytes: &'a [u8],
    },
    /// One or more records that cannot be read. Valid ones may follow.
    Damage(Error),
}

#[derive(Default)]
struct OpenSegment {
    path: PathBuf,
    /// `None` if the segment cannot be opened.
    reader: Option<SegmentReader>,
    /// The error for a truncated file. It is reported after the records that remain.
    truncation: Option<Error>,
    /// How far the first pass has read.
    end: u64,
    /// Whether the first pass is done with this segment, and goes on to the next.
    is_finished: bool,
    /// The damaged ranges, in order, each with its error.
    gaps: Vec<(Range<u64>, Error)>,
}

impl LogReader {
    /// Advances to the end of `paths`, the live segments, and forgets any others. [`Self::read`]
    /// then returns every record that was complete before this call.
    pub fn catch_up(&mut self, vfs: &dyn Vfs, paths: &[PathBuf]) {
        let mut known = std::mem::take(&mut self.segments);
        let follow = |path: &PathBuf| match known.iter().position(|known| known.path == *path) {
            Some(position) => known.remove(position),
            None => OpenSegment::open(vfs, path),
        };
        (self.segments, self.tail) = (paths.iter().map(follow).collect(), None);
        for index in 0..self.segments.len() {
            let Some((segment, later)) = self.segments[index..].split_first_mut() else { break };
            match (segment.advance(later), segment.truncation.take()) {
                (_, Some(error)) | (Err(error), None) => segment.abandon(error),
                (Ok(tail), None) => self.tail = tail,
            }
            if !segment.is_finished {
                break;
            }
        }
        // A truncated segment is damage even if the log ends before it.
        for segment in &mut self.segments {
            segment.truncation.take().into_iter().for_each(|error| segment.abandon(error));
        }
    }

    /// The unsynced bytes that follow the last record: a write under way, or one cut short.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.tail.as_ref()
    }

    /// The size of the records found so far.
    pub fn record_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.end - START).sum()
    }

    /// Makes the records found so far durable, unless the log says that they are.
    pub fn sync(&self) -> Result<()> {
        let used = self.segments.iter().filter(|segment| segment.end > START);
        used.filter_map(|segment| Some((segment.reader.as_ref()?, segment.end)))
            .try_for_each(|(reader, end)| reader.sync_up_to(end))
    }

    /// Passes the records and the damage found so far to `visit`, in log order.
    pub fn read<E>(
        &mut self,
        mut visit: impl FnMut(LogItem<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for OpenSegment { path, reader, end, gaps, .. } in &mut self.segments {
            let (mut offset, mut gaps) = (START, gaps.iter().peekable());
            while offset < *end || gaps.peek().is_some() {
                if let Some((gap, cause)) = gaps.next_if(|(gap, _)| gap.start <= offset) {
                    visit(LogItem::Damage(cause.clone()))?;
                    offset = gap.end;
                    continue;
                }
                match reader.as_mut().map_or(Ok(None), |reader| reader.record_at(offset)) {
                    Ok(Some((Record::Data(bytes), next))) => {
                        visit(LogItem::Payload { path, offset, bytes })?;
                        offset = next;
                    }
                    Ok(Some((Record::End, next))) => offset = next,
                    // The first pass read this record, so the file has changed or failed since.
                    failed => {
                        let cause = failed.err().unwrap_or_else(|| lost_record(path, offset));
                        visit(LogItem::Damage(cause))?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

impl OpenSegment {
    fn open(vfs: &dyn Vfs, path: &Path) -> Self {
        let mut segment = Self { path: path.into(), end: START, ..Self::default() };
        match SegmentReader::open_even_if_short(vfs, &segment.path) {
            Ok((reader, truncation)) => {
                (segment.reader, segment.truncation) = (Some(reader), truncation)
            }
            Err(error) => segment.abandon(error),
        }
        segment
    }

    /// Counts the rest of the segment as damaged.
    fn abandon(&mut self, cause: Error) {
        self.gaps.push((self.end..self.end, cause));
        self.is_finished = true;
    }

    /// Advances, past any damage, to the end of the segment or of the log.
    fn advance(&mut self, later: &mut [Self]) -> Result<Option<TornTail>> {
        let Some(reader) = self.reader.as_mut().filter(|_| !self.is_finished) else {
            return Ok(None);
        };
        reader.refresh()?;
        loop {
            while let Some((record, next)) = reader.record_at(self.end)? {
                (self.end, self.is_finished) = (next, matches!(record, Record::End));
                if self.is_finished {
                    return Ok(None);
                }
            }
            let (path, offset) = (&self.path, self.end);
            let mut tail = Tail::starting_at(reader, path, offset)?;
            for later in later.iter_mut().filter_map(|later| later.reader.as_mut()) {
                later.refresh()?;
                tail.add_segment(later)?;
            }
            reader.refresh()?;
            if reader.record_at(offset)?.is_some() {
                // The record was being written. Stop here, since chasing the writer may never end.
                return Ok(None);
            }
            let damage = match tail.judge() {
                Ok(torn) => return Ok(torn),
                Err(damage) => damage,
            };
            self.end = reader.next_record(offset)?.ok_or_else(|| damage.clone())?;
            self.gaps.push((offset..self.end, damage));
        }
    }
}
