//! Building log segments that have good checksums, whatever their contents.

use std::path::PathBuf;

use widerow::vfs::sim::SimVfs;

/// The kind byte of a record with a payload.
pub const DATA: u8 = 0xDA;
/// The kind byte of the record that ends a segment.
pub const END: u8 = 0xED;

/// A segment file that is being built.
pub struct Segment {
    /// The file so far.
    pub bytes: Vec<u8>,
    salt: u64,
}

impl Segment {
    /// Starts a segment with its header, and a mark with this synced offset and file size.
    pub fn new(salt: u64, synced: u32, file_bytes: u32) -> Self {
        let mut bytes = [&b"WROW-LOG"[..], &1_u32.to_le_bytes(), &salt.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let mut segment = Self { bytes, salt };
        segment.push_words(&[synced, file_bytes], None);
        segment
    }

    /// Adds a record.
    pub fn push(&mut self, payload: &[u8], kind: u8, synced: u32) {
        let body = [payload, &[kind]].concat();
        let offset = self.bytes.len() as u32;
        self.push_words(&[payload.len() as u32, synced, crc32fast::hash(&body)], Some(offset));
        self.bytes.extend(body);
    }

    /// Adds `words`, and a checksum that also covers the salt and any `offset`.
    fn push_words(&mut self, words: &[u32], offset: Option<u32>) {
        let mut covered = self.salt.to_le_bytes().to_vec();
        covered.extend(words.iter().chain(&offset).flat_map(|word| word.to_le_bytes()));
        let checksum = crc32fast::hash(&covered);
        self.bytes.extend(words.iter().chain([&checksum]).flat_map(|word| word.to_le_bytes()));
    }
}

/// The payloads that a replay of `segments` gives.
pub fn payloads(vfs: &SimVfs, segments: &[PathBuf]) -> widerow::Result<Vec<Vec<u8>>> {
    let mut payloads = Vec::new();
    let keep = |payload: &[u8]| {
        payloads.push(payload.to_vec());
        Some(())
    };
    widerow_wal::replay(vfs, segments, keep).map(|_| payloads)
}
