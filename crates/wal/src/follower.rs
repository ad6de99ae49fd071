//! Reading a log that another process may be writing, or that may be damaged.
//!
//! A record that is being written looks like a bad one, and a moment later the log claims that it
//! is synced. Such a claim is made only after the write, so the record is read once more: if it is
//! still bad, it is damaged.

use std::path::{Path, PathBuf};

use widerow_base::{Error, Result};
use widerow_vfs::Vfs;

use crate::TornTail;
use crate::format::FIRST_RECORD_OFFSET;
use crate::reader::{Reader, Record};
use crate::replay::lost_record;

const START: u64 = FIRST_RECORD_OFFSET as u64;

/// Finds how far a log reaches, and then reads that much. It keeps the segments open, so the
/// writer may delete them meanwhile. No file is changed.
#[derive(Default)]
pub struct Follower {
    /// Oldest first.
    segments: Vec<Followed>,
    tail: Option<TornTail>,
}

/// What [`Follower::read`] comes upon.
pub enum Found<'a> {
    /// A record.
    Payload {
        /// Its segment.
        path: &'a Path,
        /// Where it starts.
        offset: u64,
        /// What it holds.
        bytes: &'a [u8],
    },
    /// One or more records that cannot be read. Sound ones may follow.
    Damage(Error),
}

struct Followed {
    path: PathBuf,
    /// `None` if the segment cannot be opened.
    reader: Option<Reader>,
    /// That the file has been cut short, which is told after the records that are left.
    shortfall: Option<Error>,
    /// All before this offset has been looked at.
    end: u64,
    /// Whether the log goes on in the next segment.
    is_finished: bool,
    /// In order: where each starts, where the next sound record does, and the cause.
    gaps: Vec<(u64, u64, Error)>,
}

impl Follower {
    /// Reads on to the end of `paths`, the live segments, and forgets any others. Every record
    /// that was whole before the call is then within reach.
    pub fn catch_up(&mut self, vfs: &dyn Vfs, paths: &[PathBuf]) {
        let mut known = std::mem::take(&mut self.segments);
        let follow = |path: &PathBuf| match known.iter().position(|known| known.path == *path) {
            Some(position) => known.remove(position),
            None => Followed::open(vfs, path),
        };
        (self.segments, self.tail) = (paths.iter().map(follow).collect(), None);
        for index in 0..self.segments.len() {
            let Some((segment, later)) = self.segments[index..].split_first_mut() else { break };
            match (segment.advance(later), segment.shortfall.take()) {
                (_, Some(error)) | (Err(error), None) => segment.give_up(error),
                (Ok(tail), None) => self.tail = tail,
            }
            if !segment.is_finished {
                break;
            }
        }
        // Those beyond the end of the log.
        for segment in &mut self.segments {
            segment.shortfall.take().into_iter().for_each(|error| segment.give_up(error));
        }
    }

    /// The unsynced bytes that follow the last record: a write under way, or one cut short.
    pub fn tail(&self) -> Option<&TornTail> {
        self.tail.as_ref()
    }

    /// The size of the records within reach.
    pub fn record_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.end - START).sum()
    }

    /// Makes the records within reach durable, unless the log says that they are.
    pub fn sync(&self) -> Result<()> {
        let used = self.segments.iter().filter(|segment| segment.end > START);
        used.filter_map(|segment| Some((segment.reader.as_ref()?, segment.end)))
            .try_for_each(|(reader, end)| reader.sync_up_to(end))
    }

    /// Passes all that is within reach to `visit`, in order.
    pub fn read<E>(&mut self, mut visit: impl FnMut(Found<'_>) -> Result<(), E>) -> Result<(), E> {
        for Followed { path, reader, end, gaps, .. } in &mut self.segments {
            let (mut offset, mut gaps) = (START, gaps.iter().peekable());
            while offset < *end || gaps.peek().is_some() {
                if let Some((_, next, cause)) = gaps.next_if(|gap| gap.0 <= offset) {
                    visit(Found::Damage(cause.clone()))?;
                    offset = *next;
                    continue;
                }
                match reader.as_mut().map_or(Ok(None), |reader| reader.record_at(offset)) {
                    Ok(Some((Record::Data(bytes), next))) => {
                        visit(Found::Payload { path, offset, bytes })?;
                        offset = next;
                    }
                    Ok(Some((Record::End, next))) => offset = next,
                    // It was sound a moment ago.
                    failed => {
                        let cause = failed.err().unwrap_or_else(|| lost_record(path, offset));
                        visit(Found::Damage(cause))?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Followed {
    fn open(vfs: &dyn Vfs, path: &Path) -> Self {
        let (path, gaps) = (path.into(), Vec::new());
        let mut segment =
            Self { path, reader: None, shortfall: None, end: START, is_finished: false, gaps };
        match Reader::open_even_if_short(vfs, &segment.path) {
            Ok((reader, shortfall)) => {
                (segment.reader, segment.shortfall) = (Some(reader), shortfall)
            }
            Err(error) => segment.give_up(error),
        }
        segment
    }

    fn give_up(&mut self, cause: Error) {
        self.gaps.push((self.end, self.end, cause));
        self.is_finished = true;
    }

    /// Reads on, past any damage, to the end of the segment or of the log.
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
            let (path, offset) = (self.path.clone(), self.end);
            let mut unsynced = reader.unsynced_bytes(offset, offset)?;
            for later in later.iter_mut().filter_map(|later| later.reader.as_mut()) {
                later.refresh()?;
                unsynced = unsynced.zip(later.unsynced_bytes(START, 0)?).map(|(a, b)| a + b);
            }
            reader.refresh()?;
            if reader.record_at(offset)?.is_some() {
                // Chasing the writer might never end.
                return Ok(None);
            }
            if let Some(bytes) = unsynced {
                return Ok((bytes > 0).then_some(TornTail { path, offset, bytes }));
            }
            self.end = reader.next_record(offset)?.ok_or_else(|| lost_record(&path, offset))?;
            self.gaps.push((offset, self.end, lost_record(&path, offset)));
        }
    }
}
