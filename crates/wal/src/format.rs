//! The bytes of a segment. Integers are little-endian, and checksums are CRC-32 (IEEE).
//!
//! ```text
//! 0       8         12     20         24       28     32         36
//! | magic | version | salt | checksum | synced | size | checksum | record | record | zeros
//! |<------------ header ------------->|<--------- mark --------->|
//! ```

use std::path::Path;

use widerow_base::{ErrorKind, Result, errors};

const MAGIC: [u8; 8] = *b"WROW-LOG";
const VERSION: u32 = 1;

pub(crate) const MARK_OFFSET: usize = 24;
pub(crate) const FIRST_RECORD_OFFSET: u32 = 36;
pub(crate) const RECORD_HEADER_BYTES: usize = 16;
/// A record's header and kind byte.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = RECORD_HEADER_BYTES + 1;

/// The kind byte of a record that holds a payload.
pub(crate) const DATA: u8 = 0xDA;
/// The kind byte of the empty record after which the log goes on in the next segment.
pub(crate) const END: u8 = 0xED;

/// A random number for each segment. It goes into the checksums, so that bytes from another segment
/// cannot pass for records of this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Salt(pub u64);

impl Salt {
    fn checksum(self, fields: &[u8]) -> u32 {
        let mut salted = [0; 24];
        salted[..8].copy_from_slice(&self.0.to_le_bytes());
        salted[8..8 + fields.len()].copy_from_slice(fields);
        crc32fast::hash(&salted[..8 + fields.len()])
    }
}

pub(crate) fn encode_header(salt: Salt) -> [u8; MARK_OFFSET] {
    let mut bytes = [0; MARK_OFFSET];
    bytes[..8].copy_from_slice(&MAGIC);
    put_u32(&mut bytes, 8, VERSION);
    bytes[12..20].copy_from_slice(&salt.0.to_le_bytes());
    let checksum = crc32fast::hash(&bytes[..20]);
    put_u32(&mut bytes, 20, checksum);
    bytes
}

pub(crate) fn decode_header(bytes: &[u8; MARK_OFFSET], path: &Path) -> Result<Salt> {
    if bytes[..8] != MAGIC {
        return Err(errors::corrupt(path, 0, "this is not a log segment"));
    }
    if get_u32(bytes, 20) != crc32fast::hash(&bytes[..20]) {
        return Err(errors::corrupt(path, 0, "the header fails its checksum"));
    }
    match get_u32(bytes, 8) {
        VERSION => Ok(Salt(u64::from(get_u32(bytes, 12)) | u64::from(get_u32(bytes, 16)) << 32)),
        version => {
            let problem = format!("the log has format {version}; this release reads {VERSION}");
            Err(errors::in_file(ErrorKind::UnsupportedFormat, path, problem))
        }
    }
}

/// The one field of a segment that is rewritten in place. It records how much of the segment is
/// durable, so that a reader can tell damage or truncation from a torn tail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    /// As in [`RecordHeader::synced`].
    pub synced: u32,
    /// The file's durable size. A shorter file has been truncated.
    pub file_bytes: u32,
}

impl Mark {
    pub const BYTES: usize = 12;

    pub fn encode(self, salt: Salt) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        put_u32(&mut bytes, 0, self.synced);
        put_u32(&mut bytes, 4, self.file_bytes);
        let checksum = salt.checksum(&bytes[..8]);
        put_u32(&mut bytes, 8, checksum);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES], salt: Salt) -> Option<Self> {
        let mark = Self { synced: get_u32(bytes, 0), file_bytes: get_u32(bytes, 4) };
        (mark.encode(salt) == *bytes).then_some(mark)
    }
}

/// ```text
/// 0        4        8               12             16
/// | length | synced | body checksum | header check | payload | kind |
///                                                  |<---- body --->|
/// ```
///
/// The header check covers the salt, the record's offset and the three fields before it. The kind
/// is never zero, so a record whose write stopped short over zeros is never valid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RecordHeader {
    pub payload_bytes: u32,
    /// The *synced offset*: every byte before it was durable when the record was written, and so
    /// was every earlier segment. Zero says nothing.
    pub synced: u32,
    pub body_checksum: u32,
}

impl RecordHeader {
    pub fn encode(self, salt: Salt, offset: u32) -> [u8; RECORD_HEADER_BYTES] {
        let mut checked = [0; 16];
        put_u32(&mut checked, 0, self.payload_bytes);
        put_u32(&mut checked, 4, self.synced);
        put_u32(&mut checked, 8, self.body_checksum);
        put_u32(&mut checked, 12, offset);
        let mut bytes = checked;
        put_u32(&mut bytes, 12, salt.checksum(&checked));
        bytes
    }

    pub fn decode(bytes: &[u8; RECORD_HEADER_BYTES], salt: Salt, offset: u32) -> Option<Self> {
        let header = Self {
            payload_bytes: get_u32(bytes, 0),
            synced: get_u32(bytes, 4),
            body_checksum: get_u32(bytes, 8),
        };
        // The cheap tests come first, because a search through damage tries every offset.
        let is_plausible = header.synced <= offset && *bytes != [0; RECORD_HEADER_BYTES];
        (is_plausible && header.encode(salt, offset) == *bytes).then_some(header)
    }

    pub fn record_bytes(self) -> u64 {
        u64::from(self.payload_bytes) + RECORD_OVERHEAD_BYTES as u64
    }
}

fn put_u32(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
}

fn get_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALT: Salt = Salt(0x0807_0605_0403_0201);

    fn hex(bytes: &[u8]) -> String {
        let word = |word: &[u8]| word.iter().map(|byte| format!("{byte:02x}")).collect();
        bytes.chunks(4).map(word).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn the_bytes_are_those_of_the_documented_example() {
        let body_checksum = crc32fast::hash(&[b'h', b'i', DATA]);
        let record = RecordHeader { payload_bytes: 2, synced: 36, body_checksum };
        let mark = Mark { synced: 55, file_bytes: 4096 };
        let header = encode_header(SALT);
        assert_eq!(hex(&header), "57524f57 2d4c4f47 01000000 01020304 05060708 be97c3b0");
        assert_eq!(hex(&mark.encode(SALT)), "37000000 00100000 3ed9b1ec");
        assert_eq!(hex(&record.encode(SALT, 36)), "02000000 24000000 aea8bc6b 8b4b35ae");
    }

    #[test]
    fn a_record_is_valid_only_in_its_own_place() {
        let header = RecordHeader { payload_bytes: 2, synced: 36, body_checksum: 9 };
        let bytes = header.encode(SALT, 36);
        assert_eq!(RecordHeader::decode(&bytes, SALT, 36), Some(header));
        assert_eq!(RecordHeader::decode(&bytes, SALT, 37), None);
        assert_eq!(RecordHeader::decode(&bytes, Salt(1), 36), None);
    }

    #[test]
    fn a_later_version_is_unsupported_and_not_damaged() {
        let (mut header, path) = (encode_header(SALT), Path::new("1.log"));
        put_u32(&mut header, 8, VERSION + 1);
        assert_eq!(decode_header(&header, path).unwrap_err().kind(), ErrorKind::Corrupt);
        let checksum = crc32fast::hash(&header[..20]);
        put_u32(&mut header, 20, checksum);
        assert_eq!(decode_header(&header, path).unwrap_err().kind(), ErrorKind::UnsupportedFormat);
    }
}
