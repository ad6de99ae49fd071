//! The payload of a log record: the deltas of one commit.
//!
//! ```text
//! payload = clock:i64  clock resets:varint  delta*
//! delta   = table:varint  epoch:varint  length:u32  record
//! ```
//!
//! A payload with no deltas only records the clock.

use widerow_bytes::codec::{Decoder, put_varint};
use widerow_row::{Builder, Record};
use widerow_wal::Frame;

use crate::Timestamp;
use crate::engine::state::TableId;

/// Empties `frame` and starts a payload in it.
pub(crate) fn start(frame: &mut Frame, clock_resets: u64) {
    frame.clear();
    frame.buffer().extend([0; 8]);
    put_varint(frame.buffer(), clock_resets);
}

/// Appends the delta in `builder`, and returns the length of its record, which now ends the payload.
pub(crate) fn add(
    frame: &mut Frame,
    table: TableId,
    epoch: u64,
    key: &[u8],
    builder: &mut Builder,
) -> usize {
    let out = frame.buffer();
    put_varint(out, table);
    put_varint(out, epoch);
    let length_at = out.len();
    out.extend([0; 4]);
    let length = builder.finish_into(key, false, out).bytes().len();
    out[length_at..length_at + 4].copy_from_slice(&(length as u32).to_le_bytes());
    length
}

/// Fills in the clock, and computes the checksum.
pub(crate) fn finish(frame: &mut Frame, clock: Timestamp) {
    let payload_len = frame.payload().len();
    let out = frame.buffer();
    let start = out.len() - payload_len;
    out[start..start + 8].copy_from_slice(&clock.as_micros().to_le_bytes());
    frame.prepare();
}

/// A payload as recovery reads it.
pub(crate) struct LogRecord<'a> {
    pub clock: Timestamp,
    pub clock_resets: u64,
    deltas: Decoder<'a>,
}

impl<'a> LogRecord<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut deltas = Decoder::new(bytes);
        let clock = Timestamp::from_micros(i64::from_le_bytes(deltas.array()?));
        Some(Self { clock, clock_resets: deltas.varint()?, deltas })
    }

    pub fn has_more(&self) -> bool {
        !self.deltas.rest().is_empty()
    }

    /// The next delta's table, epoch and record. `None` if it is malformed.
    pub fn next_delta(&mut self) -> Option<(TableId, u64, Record<&'a [u8]>)> {
        let (table, epoch) = (self.deltas.varint()?, self.deltas.varint()?);
        let length = u32::from_le_bytes(self.deltas.array()?);
        let record = Record::new(self.deltas.take(length as usize)?)?;
        let is_whole = !record.continues() && !record.continued();
        is_whole.then_some((table, epoch, record))
    }
}
