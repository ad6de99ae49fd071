//! Rows as the chunks of ReadRows.

use std::mem::take;

use bytes::{Bytes, BytesMut};
use prost::encoding::{WireType, bool, encode_key, encode_varint, int32, int64};
use widerow::{Bookmark, Cell, Result, Row, Timestamp};

use super::{malformed, value};
use crate::proto::data::CellChunk;
use crate::proto::{Blob, Dialect};

/// So much is written before it is sent, and a value is split into pieces of this size.
pub const BATCH_BYTES: usize = 256 << 10;
/// A response ends with the row that takes it to this size.
const RESPONSE_BYTES: usize = 64 << 10;
/// Leaves room for one more piece below the 4 MiB that gRPC clients accept by default.
const LARGE_RESPONSE_BYTES: usize = 3 << 20;

/// Who reads the chunks. The protocol lets a row span responses, but not every client does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Widerow,
    /// It fails on a response that ends within a row.
    Go,
    /// It takes a row's key from the first chunk of each response, even within a split value,
    /// where the others refuse a key.
    PythonData,
    Other,
}

/// Writes `ReadRowsResponse`s straight from stored rows, with no message built for a cell.
pub struct Writer {
    client: Client,
    responses: Vec<Vec<u8>>,
    /// The response in hand, and the chunk in hand.
    response: Vec<u8>,
    chunk: Vec<u8>,
    is_within_row: bool,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        let (responses, response, chunk) = Default::default();
        Self { client, responses, response, chunk, is_within_row: false }
    }

    pub fn is_within_row(&self) -> bool {
        self.is_within_row
    }

    /// Whether the finished responses make a batch.
    pub fn is_full(&self) -> bool {
        self.responses.iter().map(Vec::len).sum::<usize>() >= BATCH_BYTES
    }

    /// All that has been written since the last call. Unless it is full, it must be between rows.
    pub fn take(&mut self) -> Vec<Vec<u8>> {
        if !self.response.is_empty() {
            self.responses.push(take(&mut self.response));
        }
        take(&mut self.responses)
    }

    /// Writes a row, or the next part of one. `admit` sees each cell's size first, and may refuse it.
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

/// Puts chunks together again.
#[derive(Default)]
pub struct Reader {
    /// Empty between rows.
    key: Bytes,
    family: Bytes,
    qualifier: Bytes,
    /// The row's cells that have not been taken, each as one chunk with its names filled in.
    cells: Vec<CellChunk>,
    bytes: usize,
    /// The pieces so far of a split value.
    pieces: Option<BytesMut>,
    is_committed: bool,
}

impl Reader {
    pub fn push(&mut self, mut chunk: CellChunk) -> Result<()> {
        if chunk.reset_row {
            *self = Self::default();
            return Ok(());
        }
        let (is_split, piece) = (chunk.value_size > 0, take(&mut chunk.value));
        self.is_committed = chunk.commit_row;
        self.bytes += piece.len() + size_of::<CellChunk>();
        if self.pieces.is_none() {
            self.start_cell(chunk)?;
        }
        if is_split && self.is_committed {
            return Err(malformed("a row ends within a value"));
        } else if is_split || self.pieces.is_some() {
            self.pieces.get_or_insert_default().extend_from_slice(&piece);
        }
        if let Some(cell) = self.cells.last_mut().filter(|_| !is_split) {
            cell.value = self.pieces.take().map_or(piece, BytesMut::freeze);
        }
        Ok(())
    }

    fn start_cell(&mut self, mut chunk: CellChunk) -> Result<()> {
        let key = take(&mut chunk.row_key);
        if self.key.is_empty() {
            if key.is_empty() || chunk.family_name.is_none() || chunk.qualifier.is_none() {
                return Err(malformed("a row starts without its key or its column"));
            }
            self.key = key;
        } else if !key.is_empty() && key != self.key {
            return Err(malformed("a row starts within another"));
        }
        for (field, last) in [
            (&mut chunk.family_name, &mut self.family),
            (&mut chunk.qualifier, &mut self.qualifier),
        ] {
            *last = field.get_or_insert_with(|| Blob { value: last.clone() }).value.clone();
        }
        self.cells.push(chunk);
        Ok(())
    }

    pub fn is_within_row(&self) -> bool {
        !self.key.is_empty()
    }

    /// The size of the cells in hand.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The key of the row that has just ended, and its cells that lie beyond `after`.
    pub fn take_row(&mut self, after: Option<&Bookmark>) -> Result<Option<(Bytes, Option<Row>)>> {
        if !take(&mut self.is_committed) {
            return Ok(None);
        }
        let row = self.take_cells(self.cells.len(), after, false)?;
        Ok(Some((take(&mut self.key), row)))
    }

    /// The cells in hand but the last, which shows that the row continues. Copies of one cell stay
    /// together. It needs a server that sends families in order.
    pub fn take_part(&mut self, after: Option<&Bookmark>) -> Result<Option<Row>> {
        let place =
            |it: &CellChunk| (it.family_name.clone(), it.qualifier.clone(), it.timestamp_micros);
        let count = self.cells.windows(2).rposition(|pair| place(&pair[0]) != place(&pair[1]));
        count.map_or(Ok(None), |last| self.take_cells(last + 1, after, true))
    }

    fn take_cells(
        &mut self,
        count: usize,
        after: Option<&Bookmark>,
        continues: bool,
    ) -> Result<Option<Row>> {
        let mut cells = self.cells[..count].iter().map(decode_cell).collect::<Result<Vec<_>>>()?;
        // Bigtable sends families in any order.
        cells.sort_by_key(|cell| cell.family);
        if let Some(after) = after.filter(|after| after.key == self.key) {
            cells.retain(|cell| lies_after(cell, after));
        }
        let row = Row::new(&self.key, cells, continues);
        self.cells.drain(..count);
        self.bytes = 0;
        Ok(row)
    }
}

/// Whether a cell of the bookmark's row comes later than it.
pub fn lies_after(cell: &Cell<'_>, bookmark: &Bookmark) -> bool {
    (cell.family, cell.qualifier, bookmark.timestamp)
        > (&*bookmark.family, &bookmark.qualifier, cell.timestamp)
}

/// A place within a row, as the chunk of a cell without its value.
pub fn encode_bookmark(bookmark: &Bookmark) -> Box<CellChunk> {
    let name = |bytes| Some(Blob { value: Bytes::copy_from_slice(bytes) });
    Box::new(CellChunk {
        row_key: bookmark.key.clone().into(),
        family_name: name(bookmark.family.as_bytes()),
        qualifier: name(&bookmark.qualifier),
        timestamp_micros: bookmark.timestamp.as_micros(),
        ..CellChunk::default()
    })
}

pub fn decode_bookmark(chunk: &CellChunk) -> Result<Bookmark> {
    let Cell { family, qualifier, timestamp, .. } = decode_cell(chunk)?;
    let (key, family, qualifier) = (chunk.row_key.to_vec(), family.into(), qualifier.into());
    Ok(Bookmark { key, family, qualifier, timestamp })
}

fn decode_cell(chunk: &CellChunk) -> Result<Cell<'_>> {
    let [family, qualifier] = [&chunk.family_name, &chunk.qualifier]
        .map(|name| name.as_ref().map_or(&[][..], |it| &it.value));
    Ok(Cell {
        family: value::decode_name(family)?,
        qualifier,
        timestamp: Timestamp::from_micros(chunk.timestamp_micros),
        value: value::decode(&chunk.value, chunk.value_type)?,
        label: chunk.labels.first().map(String::as_str),
    })
}
