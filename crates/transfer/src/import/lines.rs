//! CSV records, each with the number of the line on which an editor shows it.

use std::io::{self, BufRead, BufReader, Chain, Read};

use anyhow::{Result, bail, ensure};
use csv::{ErrorKind, StringRecord};
use widerow::limits::MAX_COMMIT_BYTES;

pub struct Lines<R>(csv::Reader<Counter<Chain<R, &'static [u8]>>>);

impl<R: Read> Lines<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        // With a final line break assured, only an open quote runs into the end of the input.
        let input = BufReader::with_capacity(64 << 10, input.chain(&b"\n"[..]));
        let counter = Counter { input, line: 0, last_byte: b'\n', record: Record::default() };
        let mut builder = csv::ReaderBuilder::new();
        Self(builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(counter))
    }

    /// Reads the next record that is not blank. False at the end.
    pub fn read(&mut self, fields: &mut StringRecord) -> Result<bool> {
        loop {
            self.0.get_mut().record = Record::default();
            match self.0.read_record(fields) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                    bail!("the text is not UTF-8 (save the file as CSV in UTF-8)")
                }
                Err(error) => bail!(error),
            }
            ensure!(!self.0.get_ref().record.met_the_end, "a quote is never closed");
            if !fields.as_slice().trim().is_empty() {
                return Ok(true);
            }
        }
    }

    /// The line, counted from 1, on which the last record read starts.
    pub fn number(&self) -> u64 {
        let counter = self.0.get_ref();
        counter.record.first_line.unwrap_or(counter.line)
    }
}

/// Hands over at most one line at a time, and so knows where the parser is. The `csv` crate's own
/// positions are off after a blank line or a CRLF, and it lets the end of a file close a quote.
struct Counter<R> {
    input: BufReader<R>,
    line: u64,
    last_byte: u8,
    record: Record,
}

/// What has been seen of the record in hand.
#[derive(Default)]
struct Record {
    first_line: Option<u64>,
    bytes: usize,
    met_the_end: bool,
}

impl<R: Read> Read for Counter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let available = self.input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', available).map_or(available.len(), |at| at + 1);
        let mut line = &available[..end];
        let Some(&first_byte) = line.first() else {
            self.record.met_the_end = true;
            return Ok(0);
        };
        let length = line.read(buffer)?;
        self.input.consume(length);
        if is_break(&self.last_byte) && [self.last_byte, first_byte] != *b"\r\n" {
            self.line += 1;
        }
        if !is_break(&first_byte) {
            self.record.first_line.get_or_insert(self.line);
        }
        self.last_byte = *buffer[..length].last().unwrap_or(&self.last_byte);
        self.record.bytes += length;
        if self.record.bytes > MAX_COMMIT_BYTES {
            return Err(io::Error::other(
                "the line is too long to store, or a quote is never closed",
            ));
        }
        Ok(length)
    }
}
