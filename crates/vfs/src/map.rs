//! Memory maps: the only unsafe code in this crate.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut, MmapOptions};
use widerow_model::{Error, ErrorKind, Result};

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
            Err(Error::in_file(ErrorKind::TooManyFiles, path, problem))
        }
        Err(cause) => Err(Error::io("map", path, &cause)),
    }
}

/// Maps the first `max_bytes` of a file, which may be shorter, for writing over what it holds.
#[allow(unsafe_code)]
pub(crate) fn map_for_overwrites(file: &fs::File, max_bytes: usize) -> Option<MmapMut> {
    overwrites_in_place(file).then_some(())?;
    // SAFETY: the mapping is only ever copied into, so nothing relies on what it holds, and only
    // where the file has bytes. SIGBUS remains possible as in `map`.
    unsafe { MmapOptions::new().len(max_bytes).map_mut(file) }.ok()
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
