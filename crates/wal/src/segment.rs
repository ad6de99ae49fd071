//! Writing one segment file.
//!
//! The file is *preallocated*: filled with zeros ahead of the records. Overwriting those is cheaper
//! than appending, and spares a sync the metadata write.
//!
//! The holder of the append lock owns the [`Segment`], and writes records. It shares the
//! [`SegmentFile`] with threads that sync, write the mark or preallocate. There:
//!
//! - The `mark` lock is held while the mark is written, so that the mark never goes back.
//! - `extend_lock` is held for each write that ends beyond `size_bytes`, so that zeros never land
//!   on a record. A record that ends within `size_bytes` needs no lock.
//! - `size_bytes` is raised with `Release` after such a write and loaded with `Acquire`, so a
//!   record is written only after the zeros beneath it.

use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use widerow_base::{ErrorKind, Result, errors};
use widerow_vfs::{File, Vfs};

use crate::format::{
    END, FIRST_RECORD_OFFSET, MARK_OFFSET, Mark, RECORD_HEADER_BYTES, RECORD_OVERHEAD_BYTES,
    RecordHeader, Salt, encode_header,
};
use crate::frame::Frame;
use crate::primitives::{AtomicU32, Mutex, lock};

const INITIAL_FILE_BYTES: u32 = 4 << 10;
/// How much of a segment is mapped. That is all of it, unless its commits are huge.
const MAPPED_BYTES: usize = 192 << 20;
/// Preallocation doubles the file, up to steps of this size. Steps are large because the first sync
/// after each is slow.
const MAX_PREALLOCATION_BYTES: u32 = 1 << 20;
/// A larger record causes no preallocation, which would cost more than it saves.
const MAX_PREALLOCATED_RECORD_BYTES: usize = 16 << 10;
/// One write of zeros. The page cache makes one folio of it, and the larger a folio, the more
/// each small write into it costs: with 1 MiB an append takes twice as long.
static ZEROS: [u8; 64 << 10] = [0; _];

/// A log file that is ready for [`Writer::rotate`](crate::Writer::rotate).
pub struct Segment {
    pub(crate) file: Arc<SegmentFile>,
    pub(crate) extent: Extent,
    /// The end of a write that failed, until its remains have been erased.
    partial_write_end: Option<u32>,
    /// The file size that the last preallocation request asked for.
    requested_bytes: u32,
}

/// How far a segment's records reach, and its file.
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
                extend_lock: Mutex::new(()),
            }),
            extent: Extent { offset: FIRST_RECORD_OFFSET, file_bytes: INITIAL_FILE_BYTES },
            partial_write_end: None,
            requested_bytes: INITIAL_FILE_BYTES,
        })
    }

    /// Appends a record. Asks for more preallocation when little is left, and preallocates here if
    /// none is.
    pub(crate) fn write_data(
        &mut self,
        frame: &mut Frame,
        synced: u32,
        will_sync: bool,
    ) -> Result<Option<Preallocation>> {
        frame.with_record(|record, sum| self.write_record(record, sum, synced, will_sync))?;
        let end = self.extent.offset;
        if frame.payload().len() > MAX_PREALLOCATED_RECORD_BYTES {
            return Ok(None);
        } else if end == self.extent.file_bytes {
            // The record is written, so a failure here only makes later ones slower.
            let _ = self.file.preallocate(next_size(end, ZEROS.len() as u32));
        }
        let headroom = MAX_PREALLOCATION_BYTES.min(end / 2);
        let wanted = next_size(end.saturating_add(headroom), MAX_PREALLOCATION_BYTES);
        let is_new = wanted > std::mem::replace(&mut self.requested_bytes, wanted);
        Ok(is_new.then(|| Preallocation(Arc::downgrade(&self.file), wanted)))
    }

    /// Appends the end record, which seals the segment.
    pub(crate) fn write_end(&mut self, synced: u32) -> Result<()> {
        self.write_record(&mut [END; RECORD_OVERHEAD_BYTES], crc32fast::hash(&[END]), synced, true)
    }

    pub(crate) fn has_partial_write(&self) -> bool {
        self.partial_write_end.is_some()
    }

    /// Overwrites the remains of a failed write with zeros. The caller must sync before the next
    /// record. Otherwise a power cut could join that record's last sector to the remains, and so
    /// complete a commit that failed.
    pub(crate) fn erase_partial_write(&mut self) -> Result<()> {
        let Some(partial_write_end) = self.partial_write_end else { return Ok(()) };
        // Staying inside the file, this needs no space on a full disk.
        let end = self.file.file.size()?.min(partial_write_end.into()) as u32;
        self.file.write_zeros(self.extent.offset, end)?;
        self.partial_write_end = None;
        Ok(())
    }

    fn write_record(
        &mut self,
        record: &mut [u8],
        body_checksum: u32,
        synced: u32,
        will_sync: bool,
    ) -> Result<()> {
        let SegmentFile { file, salt, size_bytes, extend_lock, .. } = &*self.file;
        let offset = self.extent.offset;
        let end = u32::try_from(u64::from(offset) + record.len() as u64).map_err(|_| {
            let problem = format!("{} more bytes would take the segment past 4 GiB", record.len());
            errors::in_file(ErrorKind::InvalidInput, file.path(), problem)
        })?;
        let payload_bytes = (record.len() - RECORD_OVERHEAD_BYTES) as u32;
        let header = RecordHeader { payload_bytes, synced, body_checksum };
        record[..RECORD_HEADER_BYTES].copy_from_slice(&header.encode(*salt, offset));
        let written = if end > size_bytes.load(Acquire) {
            let _extending = lock(extend_lock);
            let written = file.write_at(offset.into(), record);
            written.map(|()| _ = size_bytes.fetch_max(end, Release))
        } else if will_sync {
            // A sync write-protects mapped pages, and the next fault costs more than this call.
            file.write_at(offset.into(), record)
        } else {
            file.overwrite(offset.into(), record)
        };
        written.inspect_err(|_| self.partial_write_end = Some(end))?;
        self.extent = Extent { offset: end, file_bytes: size_bytes.load(Acquire) };
        Ok(())
    }
}

/// The next power of two above `bytes`, or the next multiple of `max_step` if that comes first.
fn next_size(bytes: u32, max_step: u32) -> u32 {
    (bytes | (bytes.min(max_step).next_power_of_two() - 1)).saturating_add(1)
}

/// A request to preallocate a segment up to a size. It does not keep a retired segment open.
pub(crate) struct Preallocation(Weak<SegmentFile>, u32);

impl Preallocation {
    /// Preallocates. A failure is ignored, since it only makes commits slower.
    pub fn run(self) {
        let _ = self.0.upgrade().map(|file| file.preallocate(self.1));
    }
}

pub(crate) struct SegmentFile {
    file: Box<dyn File>,
    salt: Salt,
    /// The mark last written.
    mark: Mutex<Mark>,
    /// Every byte before this offset has been written, with records or zeros.
    size_bytes: AtomicU32,
    extend_lock: Mutex<()>,
}

impl SegmentFile {
    /// Syncs, and records any new file size in the mark, so that a later truncation shows. `extent`
    /// must have been written before this call, and every earlier segment must be durable.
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

    /// Fills the file with zeros up to `goal`. It unlocks after each write, so that records can use
    /// those zeros at once.
    fn preallocate(&self, goal: u32) -> Result<()> {
        loop {
            let _extending = lock(&self.extend_lock);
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
        let error = segment.write_data(&mut Frame::default(), 0, false).map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(!segment.has_partial_write());
    }
}
