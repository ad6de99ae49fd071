//! Turning a file's records into shaped ones, in one pass, while its codebook grows.
//!
//! Each column starts with a dictionary. Its codes widen as that grows, which only makes later rows
//! use other shapes. If the dictionary outgrows its limit, or looks as if it will, the column's
//! later values go inline, compressed with a symbol table that is trained on the earlier ones.

use foldhash::HashMap;
use fsst::Compressor;
use widerow_bytes::codec::{put_bytes, put_list, put_varint};
use widerow_bytes::equal;

use super::codebook::{MAX_FIELDS, Type, coding};
use super::dictionary::Dictionary;
use super::symbols;
use crate::entry::Entry;
use crate::record::{Record, flag};

/// A table whose qualifiers are data reaches these limits. Its other rows then stay plain.
const MAX_COLUMNS: usize = 1 << 10;
const MAX_SHAPES: usize = 1 << 12;
/// A larger record gains little from a shape, and a lookup of any cell would unpack all of it.
pub(crate) const MAX_RECORD_BYTES: usize = 16 << 10;

/// Makes shaped records, and the codebook that they need.
pub struct Shaper {
    max_dictionary_bytes: usize,
    compresses: bool,
    /// What is left of the limit on all dictionaries and names together.
    free_bytes: usize,
    columns: Vec<Column>,
    column_numbers: HashMap<Vec<u8>, u16>,
    /// By their encoding.
    shape_numbers: HashMap<Vec<u8>, usize>,
    /// The first column of the last record.
    first_column: u16,
    /// The parts of the current record.
    shape: Vec<u8>,
    timestamps: Vec<u8>,
    codes: Vec<u8>,
    inline_values: Vec<u8>,
    tail: Vec<u8>,
}

struct Column {
    family: Vec<u8>,
    qualifier: Vec<u8>,
    of_type: Type,
    dictionary: Dictionary,
    /// Once set, the dictionary serves only the rows before.
    is_inline: bool,
    compressor: Option<Compressor>,
    /// The column that last followed this one, and so probably will again.
    next: u16,
}

/// What follows the base time in a shaped record, as a packed block stores it.
pub struct ShapedTail<'a> {
    pub(super) bytes: &'a [u8],
    /// The size of the whole record once it is unpacked.
    pub record_bytes: usize,
}

impl Shaper {
    /// A shaper that lets one dictionary grow to about `max_dictionary_bytes`, and all to four
    /// times that. With `compresses`, inline values get symbol tables.
    pub fn new(max_dictionary_bytes: usize, compresses: bool) -> Self {
        let (columns, column_numbers, shape_numbers) = Default::default();
        let (shape, timestamps, codes, inline_values, tail) = Default::default();
        Self {
            max_dictionary_bytes,
            compresses,
            free_bytes: 4 * max_dictionary_bytes,
            columns,
            column_numbers,
            shape_numbers,
            first_column: 0,
            shape,
            timestamps,
            codes,
            inline_values,
            tail,
        }
    }

    /// Forgets the records so far, but keeps what it has learnt of each column.
    pub fn restart(&mut self) {
        self.shape_numbers.clear();
        for column in self.columns.iter_mut().filter(|column| column.is_inline) {
            self.free_bytes += std::mem::take(&mut column.dictionary).size_bytes();
        }
    }

    /// `None` if the record must stay plain: it is large or a fragment, has anything but cells, or
    /// does not fit in the codebook.
    pub fn shape(&mut self, record: &Record<&[u8]>) -> Option<ShapedTail<'_>> {
        let (base, .., entries) = record.header()?;
        if record.continues() || record.continued() || record.bytes().len() > MAX_RECORD_BYTES {
            return None;
        }
        for part in
            [&mut self.shape, &mut self.timestamps, &mut self.codes, &mut self.inline_values]
        {
            part.clear();
        }
        let (mut timestamp, mut changes, mut nibbles, mut unpacked_inline_bytes) = (base, 0, 0, 0);
        let mut previous = None;
        for (position, entry) in record.entries().enumerate() {
            let mut word = [0; 8];
            let (of_type, value) = Type::encode(entry.body, &mut word)?;
            let number =
                self.column_number(&entry, of_type, previous).filter(|_| position < MAX_FIELDS)?;
            previous = Some(number);
            if std::mem::replace(&mut timestamp, entry.timestamp) != entry.timestamp {
                changes |= 1 << position;
                self.timestamps.extend(timestamp.as_micros().to_le_bytes());
            }
            let width = match self.code(number, value) {
                Some((code, width)) => {
                    put_code(&mut self.codes, &mut nibbles, code, width);
                    width
                }
                None => {
                    unpacked_inline_bytes += self.put_inline(number, value);
                    coding::INLINE
                }
            };
            let deletes = (u8::from(entry.family_deleted) * coding::FAMILY_DELETED)
                | (u8::from(entry.column_deleted) * coding::COLUMN_DELETED);
            let [low, high] = number.to_le_bytes();
            self.shape.extend([low, high, width | deletes]);
        }
        let shape_number = self.shape_number()?;
        let header = &record.bytes()[..record.bytes().len() - entries.len()];
        self.tail.clear();
        self.tail.extend_from_slice(&header[record.base_end()..]);
        put_varint(&mut self.tail, shape_number as u64);
        if record.flags() & flag::SPREAD != 0 {
            put_varint(&mut self.tail, changes);
            self.tail.extend_from_slice(&self.timestamps);
        }
        self.tail.extend_from_slice(&self.codes);
        let record_bytes = record.base_end() + self.tail.len() + unpacked_inline_bytes;
        self.tail.extend_from_slice(&self.inline_values);
        Some(ShapedTail { bytes: &self.tail, record_bytes })
    }

    /// Finds or adds the column of `entry`, which follows the column `previous` in its record.
    #[inline]
    fn column_number(
        &mut self,
        entry: &Entry<'_>,
        of_type: Type,
        previous: Option<u16>,
    ) -> Option<u16> {
        let guess = previous.map_or(self.first_column, |it| self.columns[usize::from(it)].next);
        let is_it = |column: &Column| {
            column.of_type == of_type
                && equal(&column.qualifier, entry.qualifier)
                && equal(&column.family, entry.family)
        };
        if self.columns.get(usize::from(guess)).is_some_and(is_it) {
            return Some(guess);
        }
        let number = self.look_up_column(entry, of_type)?;
        *previous.map_or(&mut self.first_column, |it| &mut self.columns[usize::from(it)].next) =
            number;
        Some(number)
    }

    fn look_up_column(&mut self, entry: &Entry<'_>, of_type: Type) -> Option<u16> {
        let name = &mut self.tail;
        name.clear();
        put_name(name, entry.family, entry.qualifier, of_type);
        if let Some(number) = self.column_numbers.get(name) {
            return Some(*number);
        }
        let number = (self.columns.len() < MAX_COLUMNS).then_some(self.columns.len() as u16)?;
        self.free_bytes = self.free_bytes.checked_sub(name.len())?;
        self.column_numbers.insert(name.clone(), number);
        let (family, qualifier) = (entry.family.into(), entry.qualifier.into());
        let (dictionary, is_inline, compressor, next) = Default::default();
        self.columns.push(Column {
            family,
            qualifier,
            of_type,
            dictionary,
            is_inline,
            compressor,
            next,
        });
        Some(number)
    }

    /// The code of `value` and its width, unless the value must go inline.
    #[inline]
    fn code(&mut self, number: u16, value: &[u8]) -> Option<(u16, u8)> {
        let column = &mut self.columns[usize::from(number)];
        if column.is_inline {
            return None;
        }
        let code = column.dictionary.find(value).or_else(|| self.add_value(number, value))?;
        Some((code, self.columns[usize::from(number)].dictionary.code_nibbles()))
    }

    /// Adds a value to a column's dictionary, or else gives the dictionary up.
    fn add_value(&mut self, number: u16, value: &[u8]) -> Option<u16> {
        let (column, limit) = (&mut self.columns[usize::from(number)], self.max_dictionary_bytes);
        let (dictionary, growth) = (&mut column.dictionary, value.len() + size_of::<u32>());
        // A small dictionary says too little of how large it will become.
        let is_small = dictionary.size_bytes() < limit / 16;
        if (is_small || dictionary.expected_size_bytes() <= limit)
            && let Some(left) = self.free_bytes.checked_sub(growth)
            && let Some(code) = dictionary.insert(value)
        {
            self.free_bytes = left;
            return Some(code);
        }
        column.is_inline = true;
        if self.compresses && matches!(column.of_type, Type::Bytes | Type::Text) {
            column.compressor = symbols::train(&dictionary.values());
        }
        None
    }

    /// Appends an inline value, and returns its size once it is unpacked.
    fn put_inline(&mut self, number: u16, value: &[u8]) -> usize {
        let start = self.inline_values.len();
        put_varint(&mut self.inline_values, value.len() as u64);
        let unpacked_bytes = self.inline_values.len() - start + value.len();
        match &self.columns[usize::from(number)].compressor {
            Some(compressor) => self.inline_values.extend(compressor.compress(value)),
            None => self.inline_values.extend_from_slice(value),
        }
        unpacked_bytes
    }

    fn shape_number(&mut self) -> Option<usize> {
        let count = self.shape_numbers.len();
        self.shape_numbers.get(&self.shape).copied().or_else(|| {
            (!self.shape.is_empty() && count < MAX_SHAPES).then_some(())?;
            self.shape_numbers.insert(self.shape.clone(), count);
            Some(count)
        })
    }

    /// Appends the codebook for the records so far.
    pub fn encode_codebook(&self, out: &mut Vec<u8>) {
        put_list(out, &self.columns, |out, column| {
            put_name(out, &column.family, &column.qualifier, column.of_type);
            put_bytes(
                out,
                &column.compressor.as_ref().map(symbols::encode_table).unwrap_or_default(),
            );
            column.dictionary.encode(out);
        });
        let mut shapes = Vec::from_iter(&self.shape_numbers);
        shapes.sort_unstable_by_key(|(_, number)| **number);
        put_list(out, shapes, |out, (shape, _)| put_bytes(out, shape));
    }
}

fn put_name(out: &mut Vec<u8>, family: &[u8], qualifier: &[u8], of_type: Type) {
    put_bytes(out, family);
    put_bytes(out, qualifier);
    out.push(of_type as u8);
}

/// Appends `width` half-bytes of `code` to `codes`, which holds `nibbles` of them.
#[inline]
fn put_code(codes: &mut Vec<u8>, nibbles: &mut usize, code: u16, width: u8) {
    let carried = if *nibbles % 2 == 1 { codes.pop().unwrap_or(0) } else { 0 };
    codes.extend((u32::from(code) << (*nibbles % 2 * 4) | u32::from(carried)).to_le_bytes());
    *nibbles += usize::from(width);
    codes.truncate(nibbles.div_ceil(2));
}
