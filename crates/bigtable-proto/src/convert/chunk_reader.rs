//! Reassembling rows from the chunks of ReadRows.

use std::mem::take;

use bytes::{Bytes, BytesMut};
use widerow::{Bookmark, Result, Row};

use super::bookmark::lies_after;
use super::value::decode_cell;
use crate::errors::malformed;
use crate::messages::data::CellChunk;

/// Takes chunks in order, and gives the rows, or parts of rows, that they make.
#[derive(Default)]
pub struct Reader {
    /// The current row's key. Empty between rows.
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
    /// Adds the next chunk. Call [`Self::take_row`] before adding another.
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
        self.family = chunk.family_name.get_or_insert_with(|| self.family.clone()).clone();
        self.qualifier = chunk.qualifier.get_or_insert_with(|| self.qualifier.clone()).clone();
        self.cells.push(chunk);
        Ok(())
    }

    /// Whether a row has begun and has not been taken.
    pub fn is_within_row(&self) -> bool {
        !self.key.is_empty()
    }

    /// The size of the cells that have not been taken.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// If the last chunk ended a row, its key and those of its cells that lie beyond `after`.
    pub fn take_row(&mut self, after: Option<&Bookmark>) -> Result<Option<(Bytes, Option<Row>)>> {
        if !take(&mut self.is_committed) {
            return Ok(None);
        }
        let row = self.take_cells(self.cells.len(), after, false)?;
        Ok(Some((take(&mut self.key), row)))
    }

    /// The buffered cells as a part of a row. The last cell and its copies stay behind, so that the
    /// next part is never empty. It needs a server that sends families in order.
    pub fn take_part(&mut self, after: Option<&Bookmark>) -> Result<Option<Row>> {
        let position =
            |it: &CellChunk| (it.family_name.clone(), it.qualifier.clone(), it.timestamp_micros);
        let count =
            self.cells.windows(2).rposition(|pair| position(&pair[0]) != position(&pair[1]));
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
