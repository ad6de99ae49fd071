//! Decodes a client's protobuf messages in bounded memory.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};

/// More than any valid request of either protocol has.
const MAX_FIELDS: usize = 1 << 19;

/// Decodes a message that a client sent. The error says what is wrong with it.
///
/// A field of two bytes can decode to a struct of hundreds, so a long message is refused if it has
/// too many fields. `path` holds the tags, outermost first, of the nested messages whose repeated
/// fields must be counted too.
pub fn decode<M: Message + Default>(bytes: Bytes, path: &[u32]) -> Result<M, String> {
    let malformed = |cause| format!("The request is malformed: {cause}.");
    if bytes.len() > 2 * MAX_FIELDS && count_fields(&bytes, path).map_err(malformed)? > MAX_FIELDS {
        return Err(format!("The request has more than {MAX_FIELDS} fields."));
    }
    M::decode(bytes).map_err(malformed)
}

fn count_fields(mut bytes: &[u8], path: &[u32]) -> Result<usize, DecodeError> {
    let mut fields = 0;
    while !bytes.is_empty() && fields <= MAX_FIELDS {
        let (tag, wire_type) = decode_key(&mut bytes)?;
        let mut field = bytes;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        fields += 1;
        if wire_type == WireType::LengthDelimited && path.first() == Some(&tag) {
            decode_varint(&mut field)?;
            fields += count_fields(&field[..field.len() - bytes.len()], &path[1..])?;
        }
    }
    Ok(fields)
}
