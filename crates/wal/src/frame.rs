//! The buffer in which a record is built.

use crate::format::{DATA, RECORD_HEADER_BYTES};

/// A reusable buffer for one payload, with room around it so that it is logged without a copy.
#[derive(Clone, Debug)]
pub struct Frame {
    bytes: Vec<u8>,
    checksum: Option<u32>,
}

impl Frame {
    /// Empties the payload and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.buffer().resize(RECORD_HEADER_BYTES, 0);
    }

    /// The buffer to append the payload to. It starts with room for the header, which must stay.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.checksum = None;
        &mut self.bytes
    }

    /// The payload so far.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.bytes[RECORD_HEADER_BYTES..]
    }

    /// The size of the buffer's allocation.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Computes the checksum ahead of the append, which would do so under the log's lock. This is
    /// optional, and a call to [`Self::buffer`] discards the result.
    pub fn prepare(&mut self) {
        self.checksum = Some(self.with_record(|_, checksum| checksum));
    }

    /// Calls `body` with the whole record, its header still blank, and with its body checksum.
    pub(crate) fn with_record<T>(&mut self, body: impl FnOnce(&mut [u8], u32) -> T) -> T {
        // Doubling a huge buffer for one byte would be a waste.
        self.bytes.reserve_exact(1);
        self.bytes.push(DATA);
        let checksum = self.checksum.unwrap_or_else(|| crc32fast::hash(self.payload()));
        let result = body(&mut self.bytes, checksum);
        self.bytes.pop();
        result
    }
}

impl Default for Frame {
    fn default() -> Self {
        Self { bytes: vec![0; RECORD_HEADER_BYTES], checksum: None }
    }
}
