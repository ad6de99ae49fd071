//! Using a database whose manifest was patched and its checksum recomputed.

#![no_main]

use widerow_fuzz::{database, patch};
use widerow_testkit::Choices;

const PATH: &str = "/db/MANIFEST";
const PAGE_BYTES: usize = 4 << 10;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let vfs = database::killed();
    let sound = vfs.contents(PATH).unwrap();
    // The file is two copies, a page apart, and a checksum. Opening decodes only the first copy, so
    // the padding and the second are left out, or most patches would fall on bytes never read.
    let mut bytes = sound[..sound.len() - PAGE_BYTES - size_of::<u32>()].to_vec();
    patch(&mut Choices::Bytes(input), &mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    vfs.set_contents(PATH, bytes);
    let result = database::exercise(&vfs);
    assert!(result.is_ok() || !input.is_empty(), "{result:?}");
});
