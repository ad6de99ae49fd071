//! Bookmarks, which the native dialect sends as the chunk of a cell without its value.

use bytes::Bytes;
use widerow::{Bookmark, Cell, Result};

use super::value::decode_cell;
use crate::messages::data::CellChunk;

/// Whether a cell of the bookmark's row comes after the bookmark.
pub fn lies_after(cell: &Cell<'_>, bookmark: &Bookmark) -> bool {
    (cell.family, cell.qualifier, bookmark.timestamp)
        > (&*bookmark.family, &bookmark.qualifier, cell.timestamp)
}

/// The chunk that names the bookmark's cell.
pub fn encode(bookmark: &Bookmark) -> Box<CellChunk> {
    let name = |bytes| Some(Bytes::copy_from_slice(bytes));
    Box::new(CellChunk {
        row_key: bookmark.key.clone().into(),
        family_name: name(bookmark.family.as_bytes()),
        qualifier: name(&bookmark.qualifier),
        timestamp_micros: bookmark.timestamp.as_micros(),
        ..CellChunk::default()
    })
}

/// The bookmark at the cell that a chunk names.
pub fn decode(chunk: &CellChunk) -> Result<Bookmark> {
    let Cell { family, qualifier, timestamp, .. } = decode_cell(chunk)?;
    let (key, family, qualifier) = (chunk.row_key.to_vec(), family.into(), qualifier.into());
    Ok(Bookmark { key, family, qualifier, timestamp })
}
