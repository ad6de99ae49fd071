//! Memory maps: the only unsafe code in this crate.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;
use memmap2::Mmap;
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
