//! PlainBuffer, the encoding of keys and rows inside the protobuf messages.
//!
//! ```text
//! buffer = 75 00 00 00  row*
//! row    = [01 key cell*] [02 attribute cell*] [08 if deleted]  09 crc
//! cell   = 03  04 length name  [05 length value]  [06 operation]  [07 timestamp]  0A crc
//! value  = type payload
//! ```
//!
//! Lengths have four bytes and numbers eight, little-endian. The checksums are CRC-8 (SMBus). A
//! cell's covers its name, value, timestamp and operation, in that order. A row's covers its cells'
//! checksums and then a byte that says whether it is deleted.

use crc::{CRC_8_SMBUS, Crc, Table};
use widerow::Value;

use crate::error::ensure;
use crate::limits::{self, MAX_COLUMNS};
use crate::{Error, Result};

const HEADER: [u8; 4] = [0x75, 0, 0, 0];

static CRC: Crc<u8, Table<16>> = Crc::<u8, Table<16>>::new(&CRC_8_SMBUS);

mod tag {
    pub const KEY: u8 = 0x01;
    pub const ATTRIBUTES: u8 = 0x02;
    pub const CELL: u8 = 0x03;
    pub const NAME: u8 = 0x04;
    pub const VALUE: u8 = 0x05;
    pub const OPERATION: u8 = 0x06;
    pub const TIMESTAMP: u8 = 0x07;
    pub const DELETED: u8 = 0x08;
    pub const ROW_CRC: u8 = 0x09;
    pub const CELL_CRC: u8 = 0x0A;
}

mod kind {
    pub const INTEGER: u8 = 0x00;
    pub const DOUBLE: u8 = 0x01;
    pub const BOOLEAN: u8 = 0x02;
    pub const STRING: u8 = 0x03;
    pub const BINARY: u8 = 0x07;
    pub const MIN: u8 = 0x09;
    pub const MAX: u8 = 0x0A;
    pub const AUTO_INCREMENT: u8 = 0x0B;
}

/// A value, or what may stand in for one in a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum<'a> {
    /// A value that can be stored.
    Value(Value<'a>),
    /// Below every value.
    Min,
    /// Above every value.
    Max,
    /// A number that the server is to choose.
    AutoIncrement,
}

/// What an update does to a column, other than put a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Deletes every version.
    DeleteAll = 1,
    /// Deletes the version at the cell's timestamp.
    DeleteOne = 3,
    /// Adds the cell's value.
    Increment = 4,
}

/// A column of a key, or a version of an attribute, or a change to one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell<'a> {
    /// The column's name.
    pub name: &'a [u8],
    /// The value. `None` in a delete.
    pub datum: Option<Datum<'a>>,
    /// What an update does. `None` in a put and in a response.
    pub operation: Option<Operation>,
    /// The version, in milliseconds since 1970.
    pub millis: Option<i64>,
}

impl<'a> Cell<'a> {
    /// A cell with a name and a value only.
    pub fn new(name: &'a (impl AsRef<[u8]> + ?Sized), value: Value<'a>) -> Self {
        Self { name: name.as_ref(), datum: Some(Datum::Value(value)), ..Self::default() }
    }

    /// The size that counts towards limits and consumed capacity.
    pub fn size_bytes(&self) -> usize {
        match self.datum {
            Some(Datum::Value(value)) => self.name.len() + limits::value_bytes(value),
            Some(Datum::AutoIncrement) => self.name.len() + 8,
            _ => self.name.len(),
        }
    }
}

impl<'a> From<widerow::Cell<'a>> for Cell<'a> {
    fn from(cell: widerow::Cell<'a>) -> Self {
        Self { millis: Some(cell.timestamp.as_millis()), ..Self::new(cell.qualifier, cell.value) }
    }
}

/// A row as it was decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<'a> {
    /// The key's columns.
    pub key: Vec<Cell<'a>>,
    /// The other cells.
    pub attributes: Vec<Cell<'a>>,
    /// Whether it has DeleteRow's delete marker.
    pub is_deleted: bool,
}

/// Decodes all the rows of a response. A response with no rows is empty, without even a header.
pub fn decode_rows(bytes: &[u8]) -> Result<Vec<Row<'_>>> {
    let (mut reader, mut rows) = (Reader(bytes), Vec::new());
    if !bytes.is_empty() {
        reader.header()?;
    }
    while !reader.0.is_empty() {
        rows.push(reader.row(usize::MAX)?);
    }
    Ok(rows)
}

/// Decodes the one row of a request.
pub fn decode_row(bytes: &[u8]) -> Result<Row<'_>> {
    let mut reader = Reader(bytes);
    reader.header()?;
    let row = reader.row(MAX_COLUMNS)?;
    reader.end().map(|()| row)
}

/// Decodes a request's row that must be a key and no more.
pub fn decode_key(bytes: &[u8]) -> Result<Vec<Cell<'_>>> {
    let Row { key, attributes, is_deleted } = decode_row(bytes)?;
    ensure!(attributes.is_empty() && !is_deleted, "Only a primary key may be given here.");
    Ok(key)
}

/// Decodes a bare `value`, as filters hold it.
pub fn decode_datum(bytes: &[u8]) -> Result<Datum<'_>> {
    let mut reader = Reader(bytes);
    let datum = reader.datum()?;
    reader.end().map(|()| datum)
}

/// The bytes that are still to be decoded.
struct Reader<'a>(&'a [u8]);

fn malformed(problem: &str) -> Error {
    Error::invalid(format!("The PlainBuffer is malformed: {problem}."))
}

fn check(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(malformed(problem)) }
}

impl<'a> Reader<'a> {
    fn header(&mut self) -> Result<()> {
        check(self.array()? == HEADER, "its header is wrong")
    }

    /// Checks that only zeros are left. The Node.js SDK sends the unused end of its buffer.
    fn end(&self) -> Result<()> {
        check(self.0.iter().all(|byte| *byte == 0), "bytes follow its end")
    }

    fn row(&mut self, max_cells: usize) -> Result<Row<'a>> {
        let (mut row, mut crc) = (Row::default(), CRC.digest());
        for (tag, cells) in [(tag::KEY, &mut row.key), (tag::ATTRIBUTES, &mut row.attributes)] {
            let has_section = self.accept(tag);
            while has_section && self.accept(tag::CELL) {
                limits::check_column_count(cells.len() + 1, max_cells)?;
                let (cell, cell_crc) = self.cell()?;
                cells.push(cell);
                crc.update(&[cell_crc]);
            }
        }
        row.is_deleted = self.accept(tag::DELETED);
        crc.update(&[row.is_deleted.into()]);
        self.expect(tag::ROW_CRC)?;
        check(self.array()? == [crc.finalize()], "a row's checksum is wrong").map(|()| row)
    }

    fn cell(&mut self) -> Result<(Cell<'a>, u8)> {
        self.expect(tag::NAME)?;
        let (mut cell, mut value) =
            (Cell { name: self.length_prefixed()?, ..Cell::default() }, &[][..]);
        if self.accept(tag::VALUE) {
            value = self.length_prefixed()?;
            let mut inner = Reader(value);
            cell.datum = Some(inner.datum()?);
            check(inner.0.is_empty(), "a value's length is wrong")?;
        }
        if self.accept(tag::OPERATION) {
            let [number] = self.array()?;
            let known = [Operation::DeleteAll, Operation::DeleteOne, Operation::Increment];
            cell.operation = known.into_iter().find(|operation| *operation as u8 == number);
            check(cell.operation.is_some(), "an operation is unknown")?;
        }
        if self.accept(tag::TIMESTAMP) {
            cell.millis = Some(i64::from_le_bytes(self.array()?));
        }
        self.expect(tag::CELL_CRC)?;
        let crc = cell_crc(&cell, value);
        check(self.array()? == [crc], "a cell's checksum is wrong").map(|()| (cell, crc))
    }

    fn datum(&mut self) -> Result<Datum<'a>> {
        Ok(Datum::Value(match self.array()? {
            [kind::INTEGER] => Value::Int(i64::from_le_bytes(self.array()?)),
            [kind::DOUBLE] => Value::Float(f64::from_le_bytes(self.array()?)),
            [kind::BOOLEAN] => match self.array()? {
                [truth @ (0 | 1)] => Value::Bool(truth == 1),
                _ => return Err(malformed("a boolean is neither 0 nor 1")),
            },
            [kind::STRING] => Value::Text(
                str::from_utf8(self.length_prefixed()?)
                    .map_err(|_| malformed("a string is not UTF-8"))?,
            ),
            [kind::BINARY] => Value::Bytes(self.length_prefixed()?),
            [kind::MIN] => return Ok(Datum::Min),
            [kind::MAX] => return Ok(Datum::Max),
            [kind::AUTO_INCREMENT] => return Ok(Datum::AutoIncrement),
            _ => return Err(malformed("a value's type is unknown or null")),
        }))
    }

    /// Consumes `tag` if it comes next, and says whether it did.
    fn accept(&mut self, tag: u8) -> bool {
        self.0.strip_prefix(&[tag]).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, tag: u8) -> Result<()> {
        check(self.accept(tag), "a tag is missing or out of place")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(|| malformed("it ends early"))?;
        self.0 = rest;
        Ok(*array)
    }

    fn length_prefixed(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        self.0.split_off(..length).ok_or_else(|| malformed("a length reaches past its end"))
    }
}

/// Adds a row to a buffer, after the header if the buffer is empty.
pub fn put_row<'k, 'a>(
    out: &mut Vec<u8>,
    key: impl IntoIterator<Item = Cell<'k>>,
    attributes: impl IntoIterator<Item = Cell<'a>>,
    is_deleted: bool,
) {
    if out.is_empty() {
        out.extend(HEADER);
    }
    let mut crc = CRC.digest();
    let mut put = |section: &mut Option<u8>, cell: Cell<'_>| {
        out.extend(section.take());
        crc.update(&[put_cell(out, &cell)]);
    };
    let mut section = Some(tag::KEY);
    key.into_iter().for_each(|cell| put(&mut section, cell));
    section = Some(tag::ATTRIBUTES);
    attributes.into_iter().for_each(|cell| put(&mut section, cell));
    crc.update(&[is_deleted.into()]);
    out.extend(is_deleted.then_some(tag::DELETED));
    out.extend([tag::ROW_CRC, crc.finalize()]);
}

/// Encodes a buffer of one row, without the delete marker.
pub fn encode_row<'k, 'a>(
    key: impl IntoIterator<Item = Cell<'k>>,
    attributes: impl IntoIterator<Item = Cell<'a>>,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    put_row(&mut out, key, attributes, false);
    out
}

/// Appends a cell, and gives its checksum.
fn put_cell(out: &mut Vec<u8>, cell: &Cell<'_>) -> u8 {
    out.push(tag::CELL);
    put_length_prefixed(out, tag::NAME, cell.name);
    let mut value_at = out.len();
    if let Some(datum) = cell.datum {
        out.extend_from_slice(&[tag::VALUE, 0, 0, 0, 0]);
        value_at = out.len();
        put_datum(out, datum);
        let length = (out.len() - value_at) as u32;
        out[value_at - 4..value_at].copy_from_slice(&length.to_le_bytes());
    }
    let crc = cell_crc(cell, &out[value_at..]);
    if let Some(operation) = cell.operation {
        put_tagged(out, tag::OPERATION, [operation as u8]);
    }
    if let Some(millis) = cell.millis {
        put_tagged(out, tag::TIMESTAMP, millis.to_le_bytes());
    }
    out.extend_from_slice(&[tag::CELL_CRC, crc]);
    crc
}

/// Adds a bare `value`.
pub fn put_datum(out: &mut Vec<u8>, datum: Datum<'_>) {
    match datum {
        Datum::Value(Value::Int(number)) => put_tagged(out, kind::INTEGER, number.to_le_bytes()),
        Datum::Value(Value::Float(number)) => put_tagged(out, kind::DOUBLE, number.to_le_bytes()),
        Datum::Value(Value::Bool(truth)) => put_tagged(out, kind::BOOLEAN, [truth.into()]),
        Datum::Value(Value::Text(text)) => put_length_prefixed(out, kind::STRING, text.as_bytes()),
        Datum::Value(Value::Bytes(bytes)) => put_length_prefixed(out, kind::BINARY, bytes),
        Datum::Min => out.push(kind::MIN),
        Datum::Max => out.push(kind::MAX),
        Datum::AutoIncrement => out.push(kind::AUTO_INCREMENT),
    }
}

fn put_tagged<const N: usize>(out: &mut Vec<u8>, tag: u8, bytes: [u8; N]) {
    out.push(tag);
    out.extend_from_slice(&bytes);
}

fn put_length_prefixed(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    put_tagged(out, tag, (bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn cell_crc(cell: &Cell<'_>, encoded_value: &[u8]) -> u8 {
    let mut crc = CRC.digest();
    crc.update(cell.name);
    crc.update(encoded_value);
    if let Some(millis) = cell.millis {
        crc.update(&millis.to_le_bytes());
    }
    if let Some(operation) = cell.operation {
        crc.update(&[operation as u8]);
    }
    crc.finalize()
}
