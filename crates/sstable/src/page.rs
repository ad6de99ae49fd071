//! The checksummed, perhaps compressed, unit of a file.
//!
//! ```text
//! page = payload  codec:u8 (0 plain, 1 zstd)  checksum:u32
//! ```
//!
//! The checksum is the CRC-32 of payload and codec, started from a seed that depends on the file's
//! number and the page's offset. So a sound page in the wrong place is damage too.

use std::cell::RefCell;
use std::iter::repeat_n;
use std::sync::Arc;

use widerow_model::machine::prefetch;
use zstd::bulk::{Compressor, Decompressor};

const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// Above any page that a writer makes: a block holds at most one value of the greatest size.
const MAX_PAYLOAD_BYTES: u64 = 128 << 20;

fn checksum(file: u64, offset: u64, bytes: &[u8]) -> [u8; 4] {
    let seed = (file as u32).wrapping_mul(0x9e37_79b1) ^ offset as u32;
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// Turns payloads into pages.
pub(crate) struct Packer {
    file: u64,
    compressor: Option<Compressor<'static>>,
    scratch: Vec<u8>,
    /// How many pages in a row have not shrunk, and how many to leave untried because of it.
    misses: u32,
    untried: u32,
}

impl Packer {
    /// With no zstd `level`, pages stay plain.
    pub fn new(file: u64, level: Option<i32>) -> Self {
        let compressor = level.and_then(|level| Compressor::new(level).ok());
        Self { file, compressor, scratch: Vec::new(), misses: 0, untried: 0 }
    }

    /// Makes a page, to be stored at `offset`, of the payload that ends `out` from `start`.
    pub fn pack(&mut self, out: &mut Vec<u8>, start: usize, offset: u64) {
        if self.compress(&out[start..]) {
            out.truncate(start);
            out.extend_from_slice(&self.scratch);
            out.push(ZSTD);
        } else {
            out.push(PLAIN);
        }
        out.extend(checksum(self.file, offset, &out[start..]));
    }

    /// Whether `scratch` now holds a form of `payload` that is enough smaller to be worth reading.
    fn compress(&mut self, payload: &[u8]) -> bool {
        let Some(compressor) = &mut self.compressor else { return false };
        if self.untried > 0 {
            self.untried -= 1;
            return false;
        }
        self.scratch.clear();
        self.scratch.reserve(zstd::zstd_safe::compress_bound(payload.len()));
        let len = compressor.compress_to_buffer(payload, &mut self.scratch);
        let shrank = len.is_ok_and(|len| len < payload.len() - payload.len() / 16);
        self.misses = if shrank { 0 } else { self.misses + 1 };
        self.untried = (self.misses / 4).min(15);
        shrank
    }
}

/// Verifies a page and gives its payload. The error says what is wrong with it.
#[inline]
pub(crate) fn unpack(file: u64, offset: u64, page: &[u8]) -> Result<Arc<[u8]>, &'static str> {
    // Its lines are wanted all at once, not one after the other as the checksum would ask.
    prefetch(page.as_ptr(), page.len().min(4 << 10));
    let (covered, stored) = page.split_last_chunk().ok_or("the page is too short")?;
    if checksum(file, offset, covered) != *stored {
        return Err("the checksum does not match");
    }
    match covered.split_last() {
        Some((&PLAIN, payload)) => Ok(payload.into()),
        Some((&ZSTD, frame)) => decompress(frame).ok_or("the page does not decompress"),
        _ => Err("the page's codec is unknown"),
    }
}

fn decompress(frame: &[u8]) -> Option<Arc<[u8]>> {
    thread_local!(static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default());
    let len = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    let mut payload =
        Arc::from_iter(repeat_n(0, (len <= MAX_PAYLOAD_BYTES).then_some(len as usize)?));
    let out: &mut [u8] = Arc::get_mut(&mut payload)?;
    let mut run = |context: &mut Decompressor<'_>| context.decompress_to_buffer(frame, out);
    // A thread that reads from a destructor may have lost its context already.
    let result = CONTEXT.try_with(|context| run(&mut context.borrow_mut()));
    result.unwrap_or_else(|_| run(&mut Decompressor::default())).ok().map(|_| payload)
}
