//! CSV records, each with the number of the line on which an editor shows it.

use std::io::{self, BufRead, BufReader, Chain, Read};

use anyhow::{Result, bail, ensure};
use csv::{ErrorKind, StringRecord};
use widerow::limits::MAX_COMMIT_BYTES;

use super::settings::Quotes;

const QUOTES_HINT: &str = "if quotes are plain text in this file, give --quotes none";

/// A CSV reader that also tracks line numbers and stray quotes.
pub struct Records<R>(csv::Reader<LineTracker<Chain<R, &'static [u8]>>>);

impl<R: Read> Records<R> {
    pub fn new(input: R, delimiter: u8, quotes: Option<Quotes>) -> Self {
        // With a final line break assured, only an open quote runs into the end of the input.
        let input = BufReader::with_capacity(64 << 10, input.chain(&b"\n"[..]));
        let has_quoting = quotes != Some(Quotes::None);
        let (line, last_byte, record) = (0, b'\n', RecordState::default());
        let tracker = LineTracker { input, delimiter, has_quoting, line, last_byte, record };
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(has_quoting).has_headers(false).flexible(true);
        Self(builder.from_reader(tracker))
    }

    /// Reads the next record that is not blank. False at the end.
    pub fn read(&mut self, fields: &mut StringRecord) -> Result<bool> {
        loop {
            self.0.get_mut().record = RecordState::default();
            match self.0.read_record(fields) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                    self.0.get_mut().record.is_not_utf8 = true;
                }
                Err(error) => bail!(error),
            }
            let record = &self.0.get_ref().record;
            ensure!(!record.reached_end, "a quote is never closed ({QUOTES_HINT})");
            if !fields.as_slice().trim().is_empty() || record.is_not_utf8 {
                return Ok(true);
            }
        }
    }

    /// Refuses the last record if it is not UTF-8. This and [`Self::check_quotes`] are separate
    /// from reading, so that a bad line can be skipped.
    pub fn check_encoding(&self) -> Result<()> {
        let is_utf8 = !self.0.get_ref().record.is_not_utf8;
        ensure!(is_utf8, "the text is not UTF-8 (save the file as CSV in UTF-8)");
        Ok(())
    }

    /// Refuses the last record if text follows a closing quote in it.
    pub fn check_quotes(&self) -> Result<()> {
        ensure!(
            !self.0.get_ref().record.has_stray_quote,
            "text follows a closing quote; quote the whole field, and double each quote within it ({QUOTES_HINT})"
        );
        Ok(())
    }

    /// Refuses a record of several lines if each, with its quotes taken for text, has `width`
    /// fields. Two stray quotes make just such a record of the lines between them.
    pub fn check_span(&self, fields: &[&str], width: usize, is_padded: bool) -> Result<()> {
        let delimiter = char::from(self.0.get_ref().delimiter);
        // A comma before a space is punctuation, as in an address.
        let may_be_prose = delimiter != '\t' && !is_padded;
        let is_whole = |line: &str| {
            let later = line.split(delimiter).skip(1);
            1 + later.filter(|field| !(may_be_prose && field.starts_with(' '))).count() == width
        };
        let text = fields.join(&delimiter.to_string());
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
        // With one column any text is a whole line.
        let is_ambiguous = width > 1 && lines.clone().count() > 1 && lines.all(is_whole);
        ensure!(
            !is_ambiguous,
            "a quoted field runs on to line {}, but each of these lines could be a row of its own \
             ({QUOTES_HINT}; if they enclose fields, --quotes csv)",
            self.last_line()
        );
        Ok(())
    }

    /// The line, counted from 1, on which the last record read starts.
    pub fn first_line(&self) -> u64 {
        let tracker = self.0.get_ref();
        tracker.record.first_line.unwrap_or(tracker.line)
    }

    /// The line on which the last record read ends.
    pub fn last_line(&self) -> u64 {
        self.0.get_ref().line
    }
}

/// Feeds the `csv` parser at most one line at a time, and so knows which line it is on.
///
/// The parser's own positions are wrong after a blank line or a CRLF. It also lets the end of a
/// file close a quote, and accepts text after a closing one, so that a stray quote would swallow
/// the lines up to the next. This reader notes both cases.
struct LineTracker<R> {
    input: BufReader<R>,
    delimiter: u8,
    has_quoting: bool,
    line: u64,
    last_byte: u8,
    record: RecordState,
}

/// What has been seen of the current record.
#[derive(Default)]
struct RecordState {
    first_line: Option<u64>,
    bytes: usize,
    reached_end: bool,
    is_not_utf8: bool,
    is_within_quotes: bool,
    /// Whether the last byte was a closing quote.
    has_just_closed: bool,
    has_stray_quote: bool,
}

impl<R> LineTracker<R> {
    /// Follows the quotes of the record's next bytes.
    fn follow_quotes(&mut self, text: &[u8]) {
        let (record, delimiter) = (&mut self.record, self.delimiter);
        let ends_field = |byte| [delimiter, b'\n', b'\r'].contains(&byte);
        let is_stray =
            |at| text.get(at).is_some_and(|&byte: &u8| byte != b'"' && !ends_field(byte));
        let mut after_closing = record.has_just_closed.then_some(0);
        record.has_stray_quote |= after_closing.is_some_and(is_stray);
        for at in memchr::memchr_iter(b'"', text) {
            if std::mem::take(&mut record.is_within_quotes) {
                after_closing = Some(at + 1);
                record.has_stray_quote |= is_stray(at + 1);
            } else {
                let before = *text[..at].last().unwrap_or(&self.last_byte);
                record.is_within_quotes = after_closing == Some(at) || ends_field(before);
            }
        }
        record.has_just_closed = after_closing == Some(text.len());
    }
}

impl<R: Read> Read for LineTracker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let available = self.input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', available).map_or(available.len(), |at| at + 1);
        let mut line = &available[..end];
        let Some(&first_byte) = line.first() else {
            self.record.reached_end = true;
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
        if self.has_quoting {
            self.follow_quotes(&buffer[..length]);
        }
        self.last_byte = *buffer[..length].last().unwrap_or(&self.last_byte);
        self.record.bytes += length;
        if self.record.bytes > MAX_COMMIT_BYTES {
            let message = "the line is too long to store, or a quote is never closed";
            return Err(io::Error::other(message));
        }
        Ok(length)
    }
}
