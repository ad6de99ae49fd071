//! Writing one segment file.
//!
//! The [`Segment`] belongs to whoever holds the append lock, and writes records. Its
//! [`SegmentFile`] is shared with whoever syncs, who writes only the mark, and with whoever lays
//! zeros ahead of the records. Overwriting those is cheaper than appending, and spares a sync the
//! metadata write.

use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use widerow_base::{ErrorKind, Result, errors};
use widerow_vfs::{File, Vfs};

use crate::Frame;
use crate::format::{
    END, FIRST_RECORD_OFFSET, MARK_OFFSET, Mark, RECORD_HEADER_BYTES, RECORD_OVERHEAD_BYTES,
    RecordHeader, Salt, encode_header,
};
use crate::primitives::{AtomicU32, Mutex, lock};

const INITIAL_FILE_BYTES: u32 = 4 << 10;
/// More than a segment holds unless its commits are huge.
const MAPPED_BYTES: usize = 192 << 20;
/// The file doubles up to steps of this size. A sync that makes growth durable is slow.
const MAX_GROWTH_BYTES: u32 = 1 << 20;
/// Zeros laid ahead of a larger record would cost more than they save.
const MAX_RECORD_BYTES_FOR_GROWTH: usize = 16 << 10;
/// One write of zeros. The page cache makes one folio of it, and the larger a folio, the more
/// each small write into it costs: with 1 MiB an append takes twice as long.
static ZEROS: [u8; 64 << 10] = [0; _];

/// A log file that is ready for [`Writer::rotate`](crate::Writer::rotate).
pub struct Segment {
    pub(crate) file: Arc<SegmentFile>,
    pub(crate) extent: Extent,
    /// Where the remains of a failed write may reach.
    stump_end: Option<u32>,
    /// The size that the file was last asked to grow to.
    wanted_bytes: u32,
}

/// How much of a segment there is.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// The end of the last record.
    pub offset: u32,
    /// The file is at least this long.
    pub file_bytes: u32,
}

impl Extent {
    pub fn record_bytes(self) -> u32 {
        self.offset - FIRST_RECORD_OFFSET
    }
}

impl Segment {
    /// Makes the file, with its header written and synced. The caller syncs the directory. With
    /// `memory_map`, most buffered commits need no system call.
    pub fn create(vfs: &dyn Vfs, path: &Path, memory_map: bool) -> Result<Self> {
        let salt = Salt(vfs.random());
        let mark = Mark { synced: 0, file_bytes: INITIAL_FILE_BYTES };
        let mut start = [&encode_header(salt)[..], &mark.encode(salt)].concat();
        start.resize(INITIAL_FILE_BYTES as usize, 0);
        let mut file = vfs.create(path)?;
        file.write_at(0, &start)?;
        file.sync()?;
        if memory_map {
            file.map_for_overwrites(MAPPED_BYTES);
        }
        Ok(Self {
            file: Arc::new(SegmentFile {
                file,
                salt,
                mark: Mutex::new(mark),
                size_bytes: AtomicU32::new(INITIAL_FILE_BYTES),
                growth: Mutex::new(()),
            }),
            extent: Extent { offset: FIRST_RECORD_OFFSET, file_bytes: INITIAL_FILE_BYTES },
            stump_end: None,
            wanted_bytes: INITIAL_FILE_BYTES,
        })
    }

    /// Says if it is time for more zeros. Should nobody lay them in time, it lays a few itself.
    pub(crate) fn write_data(
        &mut self,
        frame: &mut Frame,
        synced: u32,
        will_sync: bool,
    ) -> Result<Option<Growth>> {
        frame.with_record(|record, sum| self.write_record(record, sum, synced, will_sync))?;
        let end = self.extent.offset;
        if frame.payload().len() > MAX_RECORD_BYTES_FOR_GROWTH {
            return Ok(None);
        } else if end == self.extent.file_bytes {
            // The record is in; without zeros ahead the next ones are only slower.
            let _ = self.file.grow(next_size(end, ZEROS.len() as u32));
        }
        let wanted = next_size(end.saturating_add(MAX_GROWTH_BYTES.min(end / 2)), MAX_GROWTH_BYTES);
        let is_news = wanted > std::mem::replace(&mut self.wanted_bytes, wanted);
        Ok(is_news.then(|| Growth(Arc::downgrade(&self.file), wanted)))
    }

    pub(crate) fn write_end(&mut self, synced: u32) -> Result<()> {
        self.write_record(&mut [END; RECORD_OVERHEAD_BYTES], crc32fast::hash(&[END]), synced, true)
    }

    pub(crate) fn has_stump(&self) -> bool {
        self.stump_end.is_some()
    }

    /// Zeroes what a failed write left. The caller must sync before the next record, or a power
    /// cut could join that record's last sector to the stump and complete a commit that failed.
    pub(crate) fn erase_stump(&mut self) -> Result<()> {
        let Some(stump_end) = self.stump_end else { return Ok(()) };
        // Staying inside the file, this needs no space on a full disk.
        let end = self.file.file.size()?.min(stump_end.into()) as u32;
        self.file.write_zeros(self.extent.offset, end)?;
        self.stump_end = None;
        Ok(())
    }

    fn write_record(
        &mut self,
        record: &mut [u8],
        body_checksum: u32,
        synced: u32,
        will_sync: bool,
    ) -> Result<()> {
        let SegmentFile { file, salt, size_bytes, growth, .. } = &*self.file;
        let offset = self.extent.offset;
        let end = u32::try_from(u64::from(offset) + record.len() as u64).map_err(|_| {
            let problem = format!("{} more bytes would take the segment past 4 GiB", record.len());
            errors::in_file(ErrorKind::InvalidInput, file.path(), problem)
        })?;
        let payload_bytes = (record.len() - RECORD_OVERHEAD_BYTES) as u32;
        let header = RecordHeader { payload_bytes, synced, body_checksum };
        record[..RECORD_HEADER_BYTES].copy_from_slice(&header.encode(*salt, offset));
        let written = if end > size_bytes.load(Acquire) {
            let _growth = lock(growth);
            let written = file.write_at(offset.into(), record);
            written.map(|()| _ = size_bytes.fetch_max(end, Release))
        } else if will_sync {
            // Each sync takes a mapped page away again, which costs more than the call saved.
            file.write_at(offset.into(), record)
        } else {
            file.overwrite(offset.into(), record)
        };
        written.inspect_err(|_| self.stump_end = Some(end))?;
        self.extent = Extent { offset: end, file_bytes: size_bytes.load(Acquire) };
        Ok(())
    }
}

/// The next power of two above `bytes`, or the next multiple of `max_step` if that comes first.
#[inline]
fn next_size(bytes: u32, max_step: u32) -> u32 {
    (bytes | (bytes.min(max_step).next_power_of_two() - 1)).saturating_add(1)
}

/// A segment, and the size that it should have before its records come so far.
pub(crate) struct Growth(Weak<SegmentFile>, u32);

impl Growth {
    /// Without the zeros, commits are only slower.
    pub fn carry_out(self) {
        let _ = self.0.upgrade().map(|file| file.grow(self.1));
    }
}

pub(crate) struct SegmentFile {
    file: Box<dyn File>,
    salt: Salt,
    /// The mark last written.
    mark: Mutex<Mark>,
    /// All before this has been written. It is raised under `growth`, which a record that reaches
    /// beyond it holds, lest zeros land on that.
    size_bytes: AtomicU32,
    growth: Mutex<()>,
}

impl SegmentFile {
    /// Syncs, and marks any growth, so that a later truncation shows. `extent` was written before
    /// this call, and every earlier segment is durable.
    pub fn sync(&self, extent: Extent) -> Result<()> {
        self.file.sync()?;
        if extent.file_bytes > lock(&self.mark).file_bytes {
            // The records are safe without it, and the next sync tries again.
            let _ = self.write_mark(extent);
        }
        Ok(())
    }

    /// Records that `synced` and every earlier segment are durable, unless the mark says more.
    pub fn write_mark(&self, synced: Extent) -> Result<()> {
        let mut written = lock(&self.mark);
        let mark = Mark { synced: synced.offset, file_bytes: synced.file_bytes }.max(*written);
        self.file.write_at(MARK_OFFSET as u64, &mark.encode(self.salt))?;
        *written = mark;
        Ok(())
    }

    /// It lets go of the lock after each write, and records may use those zeros at once.
    fn grow(&self, goal: u32) -> Result<()> {
        loop {
            let _growth = lock(&self.growth);
            let size = self.size_bytes.load(Acquire);
            if size >= goal {
                return Ok(());
            }
            let end = goal.min(next_size(size, ZEROS.len() as u32));
            self.write_zeros(size, end)?;
            self.size_bytes.store(end, Release);
        }
    }

    fn write_zeros(&self, mut offset: u32, end: u32) -> Result<()> {
        while offset < end {
            let to_boundary = ZEROS.len() - offset as usize % ZEROS.len();
            let bytes = to_boundary.min((end - offset) as usize);
            self.file.write_at(offset.into(), &ZEROS[..bytes])?;
            offset += bytes as u32;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use widerow_vfs::sim::SimVfs;

    use super::*;

    #[test]
    fn a_record_that_would_overflow_the_offsets_is_refused() {
        let mut segment = Segment::create(&SimVfs::new(0), Path::new("/1.log"), true).unwrap();
        segment.extent = Extent { offset: u32::MAX - 10, file_bytes: u32::MAX };
        let error = segment.write_data(&mut Frame::new(), 0, false).map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(!segment.has_stump());
    }
}
