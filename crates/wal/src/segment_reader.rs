//! Reading and verifying the records of one segment file, through a bounded buffer.

use std::ops::Range;
use std::path::Path;

use widerow_base::{Error, ErrorKind, Result, errors};
use widerow_vfs::{File, Vfs};

use crate::format::{
    DATA, END, FIRST_RECORD_OFFSET, MARK_OFFSET, Mark, RECORD_HEADER_BYTES, RecordHeader, Salt,
    decode_header,
};

const READ_AHEAD_BYTES: u64 = 256 << 10;

pub(crate) enum Record<'a> {
    Data(&'a [u8]),
    End,
}

pub(crate) struct SegmentReader {
    window: Window,
    salt: Salt,
    mark: Mark,
}

impl SegmentReader {
    /// Opens a segment, and checks its header and its size.
    pub fn open(vfs: &dyn Vfs, path: &Path) -> Result<Self> {
        let (reader, truncation) = Self::open_even_if_short(vfs, path)?;
        truncation.map_or(Ok(reader), Err)
    }

    /// Like [`Self::open`], but returns the error for a truncated file beside the reader.
    pub fn open_even_if_short(vfs: &dyn Vfs, path: &Path) -> Result<(Self, Option<Error>)> {
        let file = vfs.open(path).map_err(errors::missing_is_damage)?;
        let file_bytes = file.size()?;
        let mut window = Window { file, file_bytes, start: 0, bytes: Vec::new() };
        let too_short = |expected: u32| {
            let problem = format_args!("the file ends here, but it held {expected} bytes");
            errors::corrupt(path, file_bytes, problem)
        };
        let header = window.array(0)?.ok_or_else(|| too_short(FIRST_RECORD_OFFSET))?;
        let salt = decode_header(&header, path)?;
        let mark = window.array(MARK_OFFSET as u64)?;
        let mark = mark.ok_or_else(|| too_short(FIRST_RECORD_OFFSET))?;
        // A mark with a bad checksum may be half rewritten. It is ignored.
        let mark = Mark::decode(&mark, salt).unwrap_or_default();
        // A live writer may have grown the file, and marked that, since it was measured.
        let is_short =
            file_bytes < mark.file_bytes.into() && window.file.size()? < mark.file_bytes.into();
        Ok((Self { window, salt, mark }, is_short.then(|| too_short(mark.file_bytes))))
    }

    /// Drops the buffered bytes and measures the file again, to see what has been written since.
    pub fn refresh(&mut self) -> Result<()> {
        self.window.bytes.clear();
        self.window.file.size().map(|size| self.window.file_bytes = size)
    }

    /// Makes the file durable up to `end`, unless its mark says that it is.
    pub fn sync_up_to(&self, end: u64) -> Result<()> {
        if end <= self.mark.synced.into() { Ok(()) } else { self.window.file.sync() }
    }

    /// The valid record at `offset`, if there is one, and the offset of the next.
    pub fn record_at(&mut self, offset: u64) -> Result<Option<(Record<'_>, u64)>> {
        let Some(header) = self.header_at(offset)? else { return Ok(None) };
        Ok(self.body_at(offset, header)?.map(|record| (record, offset + header.record_bytes())))
    }

    /// The offset of the first valid record from `offset` on.
    pub fn next_record(&mut self, offset: u64) -> Result<Option<u64>> {
        self.find_record(offset..self.window.file_bytes, |_| true)
    }

    /// The number of bytes from `from` to the zeros that end the file. `None` if the mark, or a
    /// record among those bytes, has a synced offset above `synced`.
    pub fn unsynced_bytes(&mut self, from: u64, synced: u64) -> Result<Option<u64>> {
        let end = self.end_of_data(from)?;
        let is_synced = u64::from(self.mark.synced) > synced
            || self.find_record(from..end, |header| u64::from(header.synced) > synced)?.is_some();
        Ok((!is_synced).then_some(end - from))
    }

    /// The offset of the first valid record that starts in `offsets` and has a wanted header.
    fn find_record(
        &mut self,
        offsets: Range<u64>,
        is_wanted: impl Fn(RecordHeader) -> bool,
    ) -> Result<Option<u64>> {
        let mut offset = offsets.start;
        while offset < offsets.end {
            match self.header_at(offset)? {
                Some(header) if is_wanted(header) && self.body_at(offset, header)?.is_some() => {
                    return Ok(Some(offset));
                }
                // Skip the body even if it is bad, so that the search stays linear.
                Some(header) => offset += header.record_bytes(),
                None => offset += 1,
            }
        }
        Ok(None)
    }

    /// Where the zeros that end the file begin, but not before `from`.
    fn end_of_data(&mut self, from: u64) -> Result<u64> {
        let mut end = self.window.file_bytes;
        while end > from {
            let start = end.saturating_sub(READ_AHEAD_BYTES).max(from);
            let chunk = self.window.slice(start, end - start)?.unwrap_or_default();
            if let Some(last) = chunk.iter().rposition(|&byte| byte != 0) {
                return Ok(start + last as u64 + 1);
            }
            end = start;
        }
        Ok(from)
    }

    fn header_at(&mut self, offset: u64) -> Result<Option<RecordHeader>> {
        let Ok(short_offset) = u32::try_from(offset) else { return Ok(None) };
        let bytes = self.window.array(offset)?;
        Ok(bytes.and_then(|bytes| RecordHeader::decode(&bytes, self.salt, short_offset)))
    }

    fn body_at(&mut self, offset: u64, header: RecordHeader) -> Result<Option<Record<'_>>> {
        let start = offset + RECORD_HEADER_BYTES as u64;
        let body = self.window.slice(start, u64::from(header.payload_bytes) + 1)?;
        Ok(match body.filter(|body| crc32fast::hash(body) == header.body_checksum) {
            Some([payload @ .., DATA]) => Some(Record::Data(payload)),
            Some([END]) => Some(Record::End),
            _ => None,
        })
    }
}

/// A file, with a buffer that holds the part of it from `start` on.
struct Window {
    file: Box<dyn File>,
    file_bytes: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn array<const N: usize>(&mut self, offset: u64) -> Result<Option<[u8; N]>> {
        Ok(self.slice(offset, N as u64)?.and_then(<[u8]>::first_chunk).copied())
    }

    /// The `length` bytes at `offset`, or `None` if the file ends before them.
    #[inline]
    fn slice(&mut self, offset: u64, length: u64) -> Result<Option<&[u8]>> {
        let end = offset + length;
        if end > self.file_bytes {
            return Ok(None);
        }
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            self.load(offset, length.max(READ_AHEAD_BYTES).min(self.file_bytes - offset))?;
        }
        Ok(self.bytes.get((offset - self.start) as usize..(end - self.start) as usize))
    }

    fn load(&mut self, offset: u64, length: u64) -> Result<()> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.bytes.try_reserve_exact(length.saturating_sub(self.bytes.len())).map_err(|_| {
            let problem = format_args!("no memory for the {length} bytes at offset {offset}");
            errors::in_file(ErrorKind::Io, self.file.path(), problem)
        })?;
        self.bytes.resize(length, 0);
        self.start = offset;
        self.file.read_at(offset, &mut self.bytes).inspect_err(|_| self.bytes.clear())
    }
}
