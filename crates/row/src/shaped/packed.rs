//! A packed block: a few shaped records as a file stores them.
//!
//! ```text
//! packed block = key prefix:bytes  time:i64  row*
//! row          = key suffix:bytes  flags:u8  base time - time:signed  tail:bytes
//! ```
//!
//! The tail is the rest of the shaped record, except that an inline value whose column has a symbol
//! table is its length and then its FSST codes. No row depends on another.

use std::cell::RefCell;
use std::sync::Arc;

use widerow_bytes::codec::{Decoder, put_bytes, put_signed, put_varint};
use widerow_bytes::{SharedBytes, equal, shared_prefix};

use super::codebook::{Codebook, coding};
use super::record::Tail;
use super::shaper::{MAX_RECORD_BYTES, ShapedTail};
use crate::record::{Record, flag};

/// Far above any block that a writer makes, so that a malformed one cannot exhaust the memory.
const MAX_UNPACKED_BYTES: usize = 1 << 20;

/// Collects the rows of a packed block.
#[derive(Default)]
pub struct PackedBlock {
    time: i64,
    /// The rows, each with its whole key.
    rows: Vec<u8>,
    /// Where each starts.
    starts: Vec<usize>,
}

impl PackedBlock {
    /// Whether no row has been added.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The size of the rows so far, with their whole keys.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Adds a record, whose key must be above those so far, with the tail that it was shaped to.
    pub fn push(&mut self, record: &Record<&[u8]>, tail: &ShapedTail<'_>) {
        let base = record.header().map_or(0, |(base, ..)| base.as_micros());
        if self.is_empty() {
            self.time = base;
        }
        self.starts.push(self.rows.len());
        put_bytes(&mut self.rows, record.key());
        self.rows.push(record.flags() | flag::SHAPED);
        put_signed(&mut self.rows, base.wrapping_sub(self.time));
        put_bytes(&mut self.rows, tail.bytes);
    }

    /// Appends the block to `out`, and starts a new one.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let ends = self.starts.iter().skip(1).copied().chain([self.rows.len()]);
        let rows = self.starts.iter().zip(ends).map(|(&start, end)| {
            let mut decoder = Decoder::new(&self.rows[start..end]);
            (decoder.bytes().unwrap_or_default(), decoder.rest())
        });
        let keys = rows.clone().map(|(key, _)| key);
        let prefix = keys.reduce(|a, b| &a[..shared_prefix(a, b)]).unwrap_or_default();
        put_bytes(out, prefix);
        out.extend(self.time.to_le_bytes());
        for (key, rest) in rows {
            put_bytes(out, &key[prefix.len()..]);
            out.extend_from_slice(rest);
        }
        self.rows.clear();
        self.starts.clear();
    }
}

/// Turns a packed block into its shaped records, each after its length as a varint, in a buffer that
/// has the codebook attached. With `only`, the result has just the row of that key, if there is one.
/// `None` if the block is malformed.
pub fn unpack(block: &[u8], codebook: &Arc<Codebook>, only: Option<&[u8]>) -> Option<SharedBytes> {
    thread_local!(static SCRATCH: RefCell<[Vec<u8>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) });
    let run = |[out, tail]: &mut [Vec<u8>; 2]| {
        out.clear();
        unpack_into(block, codebook, only, out, tail)?;
        Some(SharedBytes::with_attachment(out, codebook.clone()))
    };
    // A thread that reads from a destructor may have lost its buffers already.
    SCRATCH
        .try_with(|it| run(&mut it.borrow_mut()))
        .unwrap_or_else(|_| run(&mut Default::default()))
}

#[inline]
fn unpack_into(
    block: &[u8],
    codebook: &Codebook,
    only: Option<&[u8]>,
    out: &mut Vec<u8>,
    scratch: &mut Vec<u8>,
) -> Option<()> {
    let mut rows = Decoder::new(block);
    let (prefix, time) = (rows.bytes()?, i64::from_le_bytes(rows.array()?));
    let wanted = match only.map(|key| key.strip_prefix(prefix)) {
        Some(None) => return Some(()),
        suffix => suffix.flatten(),
    };
    while !rows.rest().is_empty() {
        let (suffix, flags, step, mut tail) =
            (rows.bytes()?, rows.byte()?, rows.signed()?, rows.bytes()?);
        if wanted.is_some_and(|wanted| !equal(wanted, suffix)) {
            continue;
        }
        if codebook.has_symbols {
            decompress_tail(tail, flags, codebook, scratch)?;
            tail = scratch;
        }
        let key_len = u16::try_from(prefix.len() + suffix.len()).ok()?;
        let [low, high] = key_len.to_le_bytes();
        put_varint(out, (3 + usize::from(key_len) + 8 + tail.len()) as u64);
        out.extend_from_slice(&[low, high, flags]);
        out.extend_from_slice(prefix);
        out.extend_from_slice(suffix);
        out.extend_from_slice(&time.wrapping_add(step).to_le_bytes());
        out.extend_from_slice(tail);
        if wanted.is_some() {
            break;
        }
        (out.len() <= MAX_UNPACKED_BYTES).then_some(())?;
    }
    Some(())
}

/// Puts `tail` in `out`, with its inline values decompressed.
fn decompress_tail(tail: &[u8], flags: u8, codebook: &Codebook, out: &mut Vec<u8>) -> Option<()> {
    let mut decoder = Decoder::new(tail);
    if flags & flag::SPREAD != 0 {
        (0..3).try_for_each(|_| decoder.varint().map(drop))?;
    }
    let Tail { shape, values, .. } = Tail::decode(decoder.rest(), flags, codebook)?;
    let mut inline = Decoder::new(values.get(shape.code_bytes..)?);
    out.clear();
    out.extend_from_slice(&tail[..tail.len() - inline.rest().len()]);
    for field in shape.fields.iter().filter(|field| field.coding & coding::WIDTH == coding::INLINE)
    {
        let len = inline.number().filter(|len| *len <= MAX_RECORD_BYTES)?;
        put_varint(out, len as u64);
        match &codebook.columns[usize::from(field.column)].symbols {
            Some(symbols) => symbols.decompress(&mut inline, len, out)?,
            None => out.extend_from_slice(inline.take(len)?),
        }
    }
    inline.rest().is_empty().then_some(())
}
