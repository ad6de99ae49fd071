//! Memory maps and writeback: the only unsafe code in this crate.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions, MmapRaw, UncheckedAdvice};
use widerow_base::{ErrorKind, Result, errors};
use widerow_bytes::prefetch;

const UNMAP_BYTES: usize = 2 << 20;

#[allow(unsafe_code)]
pub(crate) fn map(file: &fs::File, path: &Path) -> Result<Bytes> {
    // SAFETY: the bytes must not change while they are mapped. Only finished files are mapped,
    // `Vfs::create` makes a new file rather than truncate an old one, and the directory's lock
    // keeps other writers out. What remains cannot be ruled out from inside a process: if
    // another program truncates the file, or the device fails, touching a lost page raises SIGBUS.
    // Users who cannot accept that switch mapping off.
    match unsafe { Mmap::map(file) } {
        Ok(mapping) => Ok(Bytes::from_owner(mapping)),
        Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => {
            let problem = "cannot map: the process is out of memory mappings (vm.max_map_count) \
                           or of address space (ulimit -v)";
            Err(errors::in_file(ErrorKind::TooManyFiles, path, problem))
        }
        Err(cause) => Err(errors::io("map", path, cause)),
    }
}

/// The start of a file, which may be shorter, mapped for writing over what it holds.
pub(crate) struct Overwriter(MmapRaw);

#[allow(unsafe_code)]
impl Overwriter {
    pub fn new(file: &fs::File, max_bytes: usize) -> Option<Self> {
        overwrites_in_place(file).then_some(())?;
        MmapOptions::new().len(max_bytes).map_raw(file).ok().map(Self)
    }

    /// `None` if the bytes do not lie within the mapping.
    #[inline]
    pub fn copy(&mut self, offset: u64, data: &[u8]) -> Option<()> {
        let start = usize::try_from(offset).ok()?;
        (start.checked_add(data.len())? <= self.0.len()).then_some(())?;
        let place = self.0.as_mut_ptr().wrapping_add(start);
        // SAFETY: that lies within the mapping, to which no reference exists. SIGBUS remains
        // possible as in `map`.
        unsafe { place.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        // Another thread may have written what the next copy is likely to replace.
        prefetch(place.wrapping_add(data.len()), data.len().min(1024) + 64);
        Some(())
    }
}

#[allow(unsafe_code)]
impl Drop for Overwriter {
    /// Unmapping all the pages at once would hold up every thread's allocator for milliseconds.
    fn drop(&mut self) {
        for offset in (0..self.0.len()).step_by(UNMAP_BYTES) {
            let len = UNMAP_BYTES.min(self.0.len() - offset);
            // SAFETY: the pages of a shared mapping keep their contents, and none is borrowed.
            let _ =
                unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, len) };
        }
    }
}

/// Whether written bytes keep their space. Where an overwrite may need more, as on Btrfs, ZFS and
/// XFS after a reflink copy, a full disk would raise SIGBUS. Linux also syncs mapped pages with
/// `fdatasync`, which POSIX does not promise.
#[cfg(target_os = "linux")]
fn overwrites_in_place(file: &fs::File) -> bool {
    const EXT4: rustix::fs::FsWord = 0xef53;
    const TMPFS: rustix::fs::FsWord = 0x0102_1994;
    rustix::fs::fstatfs(file).is_ok_and(|system| matches!(system.f_type, EXT4 | TMPFS))
}

#[cfg(not(target_os = "linux"))]
fn overwrites_in_place(_: &fs::File) -> bool {
    false
}

/// It does not wait, and so leaves any error for the next sync to report.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn start_writeback(file: &fs::File, bytes: std::ops::Range<u64>) {
    let (descriptor, len) = (std::os::fd::AsRawFd::as_raw_fd(file), bytes.end - bytes.start);
    // SAFETY: the descriptor is open, and the call touches no memory.
    unsafe {
        libc::sync_file_range(descriptor, bytes.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}
