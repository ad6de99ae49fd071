//! Writing rows as the chunks of ReadRows.

use std::mem::take;

use prost::encoding::{WireType, bool, encode_key, encode_varint, int32, int64};
use widerow::{Cell, Row};

use super::value;
use crate::Dialect;

/// The size of a full batch of responses, and of the pieces into which a large value is split.
pub const BATCH_BYTES: usize = 256 << 10;
/// A response ends with the row that takes it to this size.
const RESPONSE_BYTES: usize = 64 << 10;
/// A response ends within a row at this size, which leaves room for one more piece below the 4 MiB
/// that gRPC clients accept by default.
const LARGE_RESPONSE_BYTES: usize = 3 << 20;

/// The client that reads the chunks. The protocol lets a row span responses, but clients differ in
/// how they take that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// widerow's own client, which takes a row in any number of responses.
    Widerow,
    /// Google's Go client, which fails on a response that ends within a row.
    Go,
    /// Google's Python data client. It takes a row's key from the first chunk of each response,
    /// even within a split value, where other clients refuse a key.
    PythonData,
    /// Any other client.
    Other,
}

/// Writes `ReadRowsResponse`s straight from stored rows, with no message built for a cell.
///
/// The numbers in its methods are the tags of [`CellChunk`](crate::messages::data::CellChunk).
pub struct Writer {
    client: Client,
    responses: Vec<Vec<u8>>,
    /// The unfinished response and chunk.
    response: Vec<u8>,
    chunk: Vec<u8>,
    is_within_row: bool,
}

impl Writer {
    /// A writer with nothing written.
    pub fn new(client: Client) -> Self {
        let (responses, response, chunk) = Default::default();
        Self { client, responses, response, chunk, is_within_row: false }
    }

    /// Whether the last part written leaves its row unfinished.
    pub fn is_within_row(&self) -> bool {
        self.is_within_row
    }

    /// Whether the finished responses make a batch.
    pub fn is_full(&self) -> bool {
        self.responses.iter().map(Vec::len).sum::<usize>() >= BATCH_BYTES
    }

    /// Removes the responses written so far. The writer must be full or between rows.
    pub fn take(&mut self) -> Vec<Vec<u8>> {
        if !self.response.is_empty() {
            self.responses.push(take(&mut self.response));
        }
        take(&mut self.responses)
    }

    /// Writes a row, or its next part. `admit` sees each cell's size first, and may refuse it.
    pub fn write<E>(
        &mut self,
        part: &Row,
        mut admit: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let dialect =
            if self.client == Client::Widerow { Dialect::Native } else { Dialect::Bigtable };
        let (mut cells, mut last) = (part.cells().peekable(), None::<Cell<'_>>);
        while let Some(cell) = cells.next() {
            let bytes = cell.value.to_bytes();
            admit(cell.qualifier.len() + bytes.len())?;
            if !std::mem::replace(&mut self.is_within_row, true) || self.response.is_empty() {
                put_bytes(&mut self.chunk, 1, part.key());
            }
            let last = last.replace(cell).filter(|last| last.family == cell.family);
            if last.is_none() {
                put_wrapped(&mut self.chunk, 2, cell.family.as_bytes());
            }
            if last.is_none_or(|last| last.qualifier != cell.qualifier) {
                put_wrapped(&mut self.chunk, 3, cell.qualifier);
            }
            int64::encode(4, &cell.timestamp.as_micros(), &mut self.chunk);
            cell.label.iter().for_each(|label| put_bytes(&mut self.chunk, 5, label.as_bytes()));
            match value::encode_type(cell.value, dialect) {
                0 => {}
                value_type => int32::encode(1000, &value_type, &mut self.chunk),
            }
            let mut rest = &bytes[..];
            while rest.len() > BATCH_BYTES {
                int32::encode(7, &(bytes.len() as i32), &mut self.chunk);
                self.end_chunk(&rest[..BATCH_BYTES]);
                rest = &rest[BATCH_BYTES..];
                if self.client == Client::PythonData && self.response.is_empty() {
                    put_bytes(&mut self.chunk, 1, part.key());
                }
            }
            if cells.peek().is_none() && !part.continues() {
                bool::encode(9, &true, &mut self.chunk);
                self.is_within_row = false;
            }
            self.end_chunk(rest);
        }
        Ok(())
    }

    #[inline]
    fn end_chunk(&mut self, value: &[u8]) {
        put_header(&mut self.chunk, 6, value.len());
        self.response.reserve(512);
        put_header(&mut self.response, 1, self.chunk.len() + value.len());
        self.response.append(&mut self.chunk);
        self.response.extend_from_slice(value);
        let enough_bytes = match (self.is_within_row, self.client) {
            (false, _) | (_, Client::Widerow) => RESPONSE_BYTES,
            (true, Client::Go) => usize::MAX,
            (true, _) => LARGE_RESPONSE_BYTES,
        };
        if self.response.len() >= enough_bytes {
            self.responses.push(take(&mut self.response));
        }
    }
}

#[inline]
fn put_header(out: &mut Vec<u8>, tag: u32, length: usize) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    put_header(out, tag, bytes.len());
    out.extend_from_slice(bytes);
}

/// A `BytesValue` or a `StringValue`.
#[inline]
fn put_wrapped(out: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    put_header(out, tag, 1 + prost::length_delimiter_len(bytes.len()) + bytes.len());
    put_bytes(out, 1, bytes);
}
