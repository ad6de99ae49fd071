//! A page: the unit in which a file is checksummed and compressed.
//!
//! ```text
//! page  = payload  codec:u8  checksum:u32
//! codec = 0 plain | 1 zstd frame | 2 length:varint and LZ4 block | 3 packed block
//! ```
//!
//! The checksum is the CRC-32 of payload and codec, started from a seed that depends on the file's
//! number and the page's offset. So an intact page at the wrong offset fails its check too.

use std::cell::RefCell;

use widerow_bytes::codec::{Decoder, put_varint};
use widerow_bytes::{SharedBytes, prefetch};
use widerow_row::shaped::PackedBlock;
use zstd::bulk::{Compressor, Decompressor};

const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
const LZ4: u8 = 2;
const PACKED: u8 = 3;
const ZSTD_LEVEL: i32 = 1;
/// A larger page holds one large value. Such values arrive faster than any codec runs, so LZ4 files
/// store them plain, and they are compressed when compaction rewrites them with zstd.
const MAX_LZ4_BYTES: usize = 32 << 10;
/// Above any page that a writer makes: a block holds at most one value of the greatest size.
const MAX_PAYLOAD_BYTES: u64 = 128 << 20;

fn hasher(file: u64, offset: u64) -> crc32fast::Hasher {
    crc32fast::Hasher::new_with_initial((file as u32).wrapping_mul(0x9e37_79b1) ^ offset as u32)
}

fn checksum(file: u64, offset: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = hasher(file, offset);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// How a file's pages are compressed, where that makes them smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// LZ4, for data that will soon be written again. It is about three times as fast.
    Lz4,
    /// zstd, for data that is unlikely to be rewritten soon.
    Zstd,
}

/// Turns payloads into pages.
pub(crate) struct PageEncoder {
    file: u64,
    compression: Option<Compression>,
    zstd: Option<Compressor<'static>>,
    scratch: Vec<u8>,
    /// How many pages in a row have not shrunk, and how many to store plain before the next try.
    failures: u32,
    pages_to_skip: u32,
}

impl PageEncoder {
    pub fn new(file: u64, compression: Option<Compression>) -> Self {
        let zstd = (compression == Some(Compression::Zstd))
            .then(|| Compressor::new(ZSTD_LEVEL).ok())
            .flatten();
        Self { file, compression, zstd, scratch: Vec::new(), failures: 0, pages_to_skip: 0 }
    }

    /// Appends to `out` the page of `payload`, to be stored at `offset`.
    pub fn encode(&mut self, payload: &[u8], offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        match self.compress(payload) {
            Some((codec, len)) => {
                if codec == LZ4 {
                    put_varint(out, payload.len() as u64);
                }
                out.extend_from_slice(&self.scratch[..len]);
                out.push(codec);
            }
            None => {
                out.extend_from_slice(payload);
                out.push(PLAIN);
            }
        }
        out.extend(checksum(self.file, offset, &out[start..]));
    }

    /// As [`Self::encode`], for a packed block, which is never compressed.
    pub fn encode_packed(&self, block: &mut PackedBlock, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        block.finish(out);
        out.push(PACKED);
        out.extend(checksum(self.file, offset, &out[start..]));
    }

    /// Compresses into `scratch`. Returns the codec and the length, if that saves over a sixteenth.
    fn compress(&mut self, payload: &[u8]) -> Option<(u8, usize)> {
        if self.compression? == Compression::Lz4 && payload.len() > MAX_LZ4_BYTES {
            return None;
        }
        if self.pages_to_skip > 0 {
            self.pages_to_skip -= 1;
            return None;
        }
        let room = lz4_flex::block::get_maximum_output_size(payload.len());
        self.scratch.resize(room.max(self.scratch.len()), 0);
        let compressed = match &mut self.zstd {
            Some(zstd) => {
                zstd.compress_to_buffer(payload, &mut self.scratch[..]).ok().map(|len| (ZSTD, len))
            }
            None => lz4_flex::block::compress_into(payload, &mut self.scratch)
                .ok()
                .map(|len| (LZ4, len)),
        };
        let compressed = compressed.filter(|(_, len)| *len < payload.len() - payload.len() / 16);
        self.failures = if compressed.is_some() { 0 } else { self.failures + 1 };
        self.pages_to_skip = (self.failures / 4).min(15);
        compressed
    }
}

/// Finds the page at the start of `bytes` by its checksum, for when no index says where it ends.
fn find(file: u64, offset: u64, bytes: &[u8]) -> Option<&[u8]> {
    let (mut hasher, mut covered) = (hasher(file, offset), 0);
    for up_to_codec in bytes.split_inclusive(|byte| *byte <= PACKED) {
        hasher.update(up_to_codec);
        covered += up_to_codec.len();
        if bytes[covered..].starts_with(&hasher.clone().finalize().to_le_bytes()) {
            return bytes.get(..covered + size_of::<u32>());
        }
    }
    None
}

/// The pages that follow each other from the start of `bytes`, each with its offset in the file.
pub(crate) fn find_all(
    file: u64,
    mut offset: u64,
    mut bytes: &[u8],
) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (start, page) = (offset, find(file, offset, bytes)?);
        (bytes, offset) = (&bytes[page.len()..], start + page.len() as u64);
        Some((start, page))
    })
}

/// Verifies and decompresses a page. A packed block is passed to `unpack`. The error says what is
/// wrong with the page.
#[inline]
pub(crate) fn decode(
    file: u64,
    offset: u64,
    page: &[u8],
    unpack: impl FnOnce(&[u8]) -> Option<SharedBytes>,
) -> Result<SharedBytes, &'static str> {
    // Fetches the cache lines in parallel; the checksum would wait for them one by one.
    prefetch(page.as_ptr(), page.len().min(4 << 10));
    let (covered, stored) = page.split_last_chunk().ok_or("the page is too short")?;
    if checksum(file, offset, covered) != *stored {
        return Err("the checksum does not match");
    }
    match covered.split_last() {
        _ if covered.len() > SharedBytes::MAX_BYTES => Err("the page is too long"),
        Some((&PLAIN, payload)) => Ok(payload.into()),
        Some((&ZSTD, frame)) => decompress_zstd(frame).ok_or("the page does not decompress"),
        Some((&LZ4, block)) => decompress_lz4(block).ok_or("the page does not decompress"),
        Some((&PACKED, block)) => unpack(block).ok_or("the packed block is malformed"),
        _ => Err("the page's codec is unknown"),
    }
}

fn decompress_zstd(frame: &[u8]) -> Option<SharedBytes> {
    thread_local!(static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default());
    fill(zstd::zstd_safe::get_frame_content_size(frame).ok()??, |out| {
        let mut run = |context: &mut Decompressor<'_>| context.decompress_to_buffer(frame, out);
        // A thread that reads from a destructor may have lost its context already.
        let result = CONTEXT.try_with(|context| run(&mut context.borrow_mut()));
        result.unwrap_or_else(|_| run(&mut Decompressor::default())).ok()
    })
}

fn decompress_lz4(bytes: &[u8]) -> Option<SharedBytes> {
    let mut decoder = Decoder::new(bytes);
    fill(decoder.varint()?, |out| lz4_flex::block::decompress_into(decoder.rest(), out).ok())
}

/// A buffer of `len` bytes, if `write` says that it wrote them all.
fn fill(len: u64, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<SharedBytes> {
    let len = (len <= MAX_PAYLOAD_BYTES).then_some(len as usize)?;
    SharedBytes::filled(len, |payload| write(payload) == Some(len))
}
