//! Memory maps and writeback: the only unsafe code in this crate.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;
use memmap2::{Advice, Mmap, MmapOptions, MmapRaw, UncheckedAdvice};
use widerow_base::{ErrorKind, Result, errors};

const UNMAP_BYTES: usize = 2 << 20;

#[allow(unsafe_code)]
pub(crate) fn map(file: &fs::File, path: &Path) -> Result<Bytes> {
    // SAFETY: the bytes must not change while they are mapped. `File::map` refuses a writable
    // handle, only finished files are mapped, `Vfs::create` makes a new file rather than truncate
    // an old one, and the directory's lock keeps other writers out. One risk cannot be ruled out
    // from inside a process: if another program truncates the file, or the device fails, touching a
    // lost page raises SIGBUS. Users who cannot accept that switch mapping off.
    match unsafe { Mmap::map(file) } {
        Ok(mapping) => {
            // Otherwise each fault would read 128 KiB or so. Readers ask for what they will need.
            let _ = mapping.advise(Advice::Random);
            Ok(Bytes::from_owner(mapping))
        }
        Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => {
            let problem = "cannot map: the process is out of memory mappings (vm.max_map_count) \
                           or of address space (ulimit -v)";
            Err(errors::in_file(ErrorKind::TooManyFiles, path, problem))
        }
        Err(cause) => Err(errors::io("map", path, cause)),
    }
}

/// Has the disk start on a part of a mapped file, without waiting for it. It is only a hint.
#[allow(unsafe_code)]
pub fn will_need(bytes: &[u8]) {
    let misalignment = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_ptr().wrapping_sub(misalignment).cast_mut().cast();
    // SAFETY: this advice changes the contents of no memory, mapped or not.
    let _ = unsafe {
        rustix::mm::madvise(start, misalignment + bytes.len(), rustix::mm::Advice::WillNeed)
    };
}

/// A writable mapping of the start of a file. It may reach past the file's end, for it to grow
/// into.
pub(crate) struct WriteMapping(MmapRaw);

#[allow(unsafe_code)]
impl WriteMapping {
    pub fn new(file: &fs::File, max_bytes: usize) -> Option<Self> {
        overwrites_in_place(file).then_some(())?;
        MmapOptions::new().len(max_bytes).map_raw(file).ok().map(Self)
    }

    /// Copies `data` to `offset`. `None` if that does not lie within the mapping.
    #[inline]
    pub fn copy(&mut self, offset: u64, data: &[u8]) -> Option<()> {
        let start = usize::try_from(offset).ok()?;
        (start.checked_add(data.len())? <= self.0.len()).then_some(())?;
        let target = self.0.as_mut_ptr().wrapping_add(start);
        // SAFETY: the target lies within the mapping, to which no reference exists. SIGBUS remains
        // possible as in `map`.
        unsafe { target.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Some(())
    }
}

#[allow(unsafe_code)]
impl Drop for WriteMapping {
    /// Releases the pages a few at a time. Unmapping them all at once would lock the address space,
    /// and so hold up every thread's allocator, for milliseconds.
    fn drop(&mut self) {
        for offset in (0..self.0.len()).step_by(UNMAP_BYTES) {
            let len = UNMAP_BYTES.min(self.0.len() - offset);
            // SAFETY: the pages of a shared mapping keep their contents, and none is borrowed.
            let _ =
                unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, len) };
        }
    }
}

/// Whether the file system overwrites bytes in place. Where an overwrite may need new space, as on
/// Btrfs, ZFS and XFS after a reflink copy, a full disk would raise SIGBUS. Only Linux qualifies,
/// since its `fdatasync` covers mapped pages, which POSIX does not promise.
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

/// Starts writeback without waiting for it. The next sync reports any error.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn start_writeback(file: &fs::File, bytes: std::ops::Range<u64>) {
    let (descriptor, len) = (std::os::fd::AsRawFd::as_raw_fd(file), bytes.end - bytes.start);
    // SAFETY: the descriptor is open, and the call touches no memory.
    unsafe {
        libc::sync_file_range(descriptor, bytes.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}
