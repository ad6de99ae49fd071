//! What the shaped records of one file share: columns, dictionaries, symbol tables and shapes.
//!
//! ```text
//! codebook = count  column*  count  shape:bytes*
//! column   = family:bytes  qualifier:bytes  type:u8  symbol table:bytes  offsets:bytes  values:bytes
//! shape    = (column:u16  coding:u8)*
//! coding   = family deleted | column deleted | 3 unused bits | width:3 bits
//! ```
//!
//! `offsets` holds a `u32` for the start of each dictionary value in `values`, and one for the end.
//! A width of 0 to 4 is that of the field's code, in half-bytes; 7 says that the value is inline.
//! Dictionaries are read in place, so loading a codebook costs little more than its checksum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use widerow_bytes::codec::Decoder;
use widerow_bytes::{SharedBytes, range_within};

use super::symbols::SymbolTable;
use crate::entry::Body;

/// A shape has a bit for each field in a row's mask, whose sign bit stands for no single cell.
pub(super) const MAX_FIELDS: usize = 63;

pub(super) mod coding {
    pub const WIDTH: u8 = 7;
    pub const INLINE: u8 = 7;
    pub const COLUMN_DELETED: u8 = 64;
    pub const FAMILY_DELETED: u8 = 128;
}

/// The type of a column's values. A qualifier with values of two types is two columns here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Bytes,
    Text,
    Int,
    Float,
    Bool,
}

impl Type {
    const ALL: [Self; 5] = [Self::Bytes, Self::Text, Self::Int, Self::Float, Self::Bool];

    /// The type and the bytes of a cell's value. A number is a little-endian word, zigzagged if it
    /// is an integer, without its high zero bytes; it is put in `word`.
    #[inline]
    pub fn encode<'a>(body: Body<'a>, word: &'a mut [u8; 8]) -> Option<(Self, &'a [u8])> {
        let (this, bits) = match body {
            Body::Bytes(bytes) => return Some((Self::Bytes, bytes)),
            Body::Text(text) => return Some((Self::Text, text)),
            Body::Int(number) => (Self::Int, ((number << 1) ^ (number >> 63)) as u64),
            Body::Float(number) => (Self::Float, number.to_bits().swap_bytes()),
            Body::Bool(truth) => (Self::Bool, truth.into()),
            Body::DeleteDownTo(_) | Body::Marker => return None,
        };
        *word = bits.to_le_bytes();
        Some((this, &word[..8 - bits.leading_zeros() as usize / 8]))
    }

    #[inline(always)]
    pub fn decode(self, bytes: &[u8]) -> Body<'_> {
        let bits = || bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        // Comparisons are used because a jump table would cost as much as the rest of the cell.
        if self == Self::Text {
            Body::Text(bytes)
        } else if self == Self::Bytes {
            Body::Bytes(bytes)
        } else {
            std::hint::cold_path();
            match self {
                Self::Int => Body::Int((bits() >> 1) as i64 ^ -((bits() & 1) as i64)),
                Self::Float => Body::Float(f64::from_bits(bits().swap_bytes())),
                _ => Body::Bool(bits() != 0),
            }
        }
    }
}

/// The decoded codebook of a file.
pub struct Codebook {
    /// The encoding, in which the dictionaries lie.
    pub(super) bytes: SharedBytes,
    pub(super) columns: Box<[Column]>,
    pub(super) shapes: Box<[Shape]>,
    /// Whether any column has a symbol table.
    pub(super) has_symbols: bool,
    /// No other codebook of this process has this number.
    pub(super) id: u64,
}

pub(super) struct Column {
    pub family: Box<str>,
    pub qualifier: Box<[u8]>,
    /// Compresses the inline values in packed blocks.
    pub symbols: Option<Box<SymbolTable>>,
    of_type: Type,
    dictionary: DictionaryPlace,
}

/// Where a column's `offsets` and `values` start in the codebook.
#[derive(Clone, Copy)]
pub(super) struct DictionaryPlace {
    pub offsets: u32,
    pub values: u32,
}

pub(super) struct Shape {
    pub fields: Box<[Field]>,
    /// The size of a record's codes.
    pub code_bytes: usize,
    /// A bit for each field whose value is inline.
    pub inline: i64,
}

/// One cell of a shape. It repeats what a read needs of its column.
pub(super) struct Field {
    pub column: u16,
    pub coding: u8,
    pub of_type: Type,
    pub dictionary: DictionaryPlace,
    /// The code is `word >> shift & mask`, of the four bytes that end `end` bytes into the codes.
    pub end: u8,
    pub shift: u8,
    pub mask: u16,
}

impl Codebook {
    /// `None` if `bytes` are malformed.
    pub fn decode(bytes: SharedBytes) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut decoder = Decoder::new(&bytes);
        let columns = decoder.list(|decoder| Column::decode(decoder, &bytes))?;
        let shapes = decoder.list(|decoder| Shape::decode(decoder.bytes()?, &columns))?;
        let has_symbols = columns.iter().any(|column| column.symbols.is_some());
        let (columns, shapes, id) = (columns.into(), shapes.into(), NEXT_ID.fetch_add(1, Relaxed));
        decoder.rest().is_empty().then_some(())?;
        Some(Self { bytes, columns, shapes, has_symbols, id })
    }

    /// The memory that it takes.
    pub fn size_bytes(&self) -> usize {
        let of_column = |column: &Column| {
            let symbols = column.symbols.as_deref().map_or(0, size_of_val);
            size_of::<Column>() + column.family.len() + column.qualifier.len() + symbols
        };
        let of_shape = |shape: &Shape| size_of::<Shape>() + size_of_val(&*shape.fields);
        let columns: usize = self.columns.iter().map(of_column).sum();
        self.bytes.len() + columns + self.shapes.iter().map(of_shape).sum::<usize>()
    }
}

impl Column {
    fn decode(decoder: &mut Decoder<'_>, codebook: &[u8]) -> Option<Self> {
        let (family, qualifier) = (decoder.text()?.into(), decoder.bytes()?.into());
        let of_type = *Type::ALL.get(usize::from(decoder.byte()?))?;
        let symbols = match decoder.bytes()? {
            [] => None,
            table => Some(SymbolTable::decode(table)?),
        };
        let mut start = || Some(range_within(decoder.bytes()?, codebook).start as u32);
        let dictionary = DictionaryPlace { offsets: start()?, values: start()? };
        Some(Self { family, qualifier, symbols, of_type, dictionary })
    }
}

impl Shape {
    fn decode(bytes: &[u8], columns: &[Column]) -> Option<Self> {
        let (encoded @ [_, ..], []) = bytes.as_chunks() else { return None };
        (encoded.len() <= MAX_FIELDS).then_some(())?;
        let (mut fields, mut inline, mut nibbles) = (Vec::with_capacity(encoded.len()), 0, 0_u8);
        for &[low, high, coding] in encoded {
            let column = u16::from_le_bytes([low, high]);
            let Column { of_type, dictionary, .. } = *columns.get(usize::from(column))?;
            let width = match coding & coding::WIDTH {
                width @ 0..=4 => width,
                coding::INLINE => 0,
                _ => return None,
            };
            inline |= i64::from(coding & coding::WIDTH == coding::INLINE) << fields.len();
            nibbles += width;
            let (end, mask) = (nibbles.div_ceil(2), ((1_u32 << (4 * width)) - 1) as u16);
            let shift = (32 - 4 * (nibbles % 2 + width)) % 32;
            fields.push(Field { column, coding, of_type, dictionary, end, shift, mask });
        }
        Some(Self { fields: fields.into(), code_bytes: nibbles.div_ceil(2).into(), inline })
    }
}
