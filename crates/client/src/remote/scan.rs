//! Remote scans. When a stream breaks, the scan starts another after the last row or part it gave.

use std::collections::VecDeque;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use tonic::{Request, Status, Streaming};
use widerow::limits::MAX_ROW_READ_BYTES;
use widerow::{Bookmark, Error, ErrorKind, Filter, KeyRange, Query, Result, Row};
use widerow_bigtable_proto::convert::chunk_reader::Reader;
use widerow_bigtable_proto::convert::filter::counts_from_bookmark;
use widerow_bigtable_proto::convert::{bookmark, ranges};
use widerow_bigtable_proto::errors::{malformed, unsupported};
use widerow_bigtable_proto::messages::data::{CellChunk, ReadRowsRequest, ReadRowsResponse};
use widerow_filter::is_random;

use super::retry::{Attempts, Effect};
use super::table::Table;

/// Bigtable takes up to 512 KiB of keys in one request.
const MAX_REQUEST_BYTES: usize = 400 << 10;

/// The rows of a [`Query`]. It ends after its first error.
#[must_use = "a scan reports even its errors only as it is read"]
pub struct Scan {
    table: Table,
    filter: Filter,
    reverse: bool,
    /// What is still to be read, in the order of the scan.
    ranges: VecDeque<KeyRange>,
    /// The cell in the first remaining row after which the scan goes on.
    after: Option<Bookmark>,
    /// The query's own bookmark, from which [`Filter::FirstCells`] counts.
    page_start: Option<Bookmark>,
    rows_left: u64,
    part_bytes: Option<usize>,
    /// Whether the last part given continues.
    is_within_row: bool,
    stream: Option<Stream>,
    /// The failed attempts since the scan last made progress.
    attempts: Option<Attempts>,
}

/// One ReadRows call.
struct Stream {
    responses: Streaming<ReadRowsResponse>,
    /// How many of the scan's ranges did not fit in its request.
    ranges_beyond: usize,
    chunks: std::vec::IntoIter<CellChunk>,
    last_scanned: bytes::Bytes,
    reader: Reader,
}

enum Failure {
    /// The call failed, and another may succeed.
    Call(Status),
    /// The scan cannot go on.
    Final(Error),
}

impl Scan {
    pub fn new(table: Table, query: Query) -> Self {
        let Query { ranges, filter, reverse, limit, after, .. } = query;
        let mut ranges = KeyRange::union(ranges);
        if reverse {
            ranges.reverse();
        }
        let mut scan = Self {
            table,
            filter,
            reverse,
            ranges: ranges.into(),
            after: None,
            page_start: after.clone(),
            rows_left: limit.unwrap_or(u64::MAX),
            part_bytes: None,
            is_within_row: false,
            stream: None,
            attempts: None,
        };
        after.into_iter().for_each(|bookmark| scan.resume_after(bookmark));
        scan
    }

    /// See [`widerow::Scan::in_parts`]. Bigtable gives rows only whole.
    pub fn in_parts(self, max_bytes: usize) -> Self {
        Self { part_bytes: self.table.keeps_types().then_some(max_bytes), ..self }
    }

    pub async fn next(&mut self) -> Option<Result<Row>> {
        let error = loop {
            let failure = match self.try_next().await {
                Ok(row) => return row.map(Ok),
                Err(Failure::Final(error)) => break error,
                Err(Failure::Call(failure)) => failure,
            };
            self.stream = None;
            if self.is_within_row && is_random(&self.filter) {
                let message = "the scan broke within a sampled row, which cannot be drawn again";
                break Error::new(ErrorKind::Unavailable, message).with_source(failure);
            }
            let attempts =
                self.attempts.get_or_insert_with(|| self.table.connection.attempts(Effect::Read));
            if let Err(error) = attempts.after(&failure).await {
                break error;
            }
        };
        (self.stream, self.ranges, self.is_within_row) = (None, VecDeque::new(), false);
        Some(Err(error))
    }

    async fn try_next(&mut self) -> Result<Option<Row>, Failure> {
        loop {
            if let Some(row) = self.take_buffered().map_err(Failure::Final)? {
                return Ok(Some(row));
            }
            let Some(stream) = &mut self.stream else {
                if !self.ranges.is_empty() && self.rows_left > 0 {
                    self.stream = Some(self.start().await?);
                    continue;
                } else if self.is_within_row {
                    return Err(Failure::Final(rest_of_row_deleted()));
                }
                return Ok(None);
            };
            let response = self.table.connection.next(&mut stream.responses).await;
            match response.map_err(Failure::Call)? {
                Some(response) => {
                    stream.chunks = response.chunks.into_iter();
                    stream.last_scanned = response.last_scanned_row_key;
                }
                None if stream.reader.is_within_row() => {
                    return Err(Failure::Final(malformed("it ends within a row")));
                }
                None => {
                    self.ranges.drain(..self.ranges.len().saturating_sub(stream.ranges_beyond));
                    self.stream = None;
                }
            }
        }
    }

    /// Starts a call for as many of the remaining ranges as fit in a request.
    async fn start(&mut self) -> Result<Stream, Failure> {
        let is_native = self.table.keeps_types();
        if !is_native && self.page_start.is_some() && counts_from_bookmark(&self.filter) {
            let message = "Bigtable cannot count cells from a bookmark; page by a range of columns";
            return Err(Failure::Final(unsupported(message)));
        }
        let mut bytes = 0;
        let fits = |keys: &&KeyRange| {
            let had_room = bytes < MAX_REQUEST_BYTES;
            bytes += 2 * keys.start.len().max(keys.end.as_ref().map_or(0, Vec::len)) + 16;
            had_room
        };
        let count = self.ranges.iter().take_while(fits).count();
        // The bookmark's row counts towards the server's limit, but may have no cells left.
        let limit = self.rows_left.saturating_add(self.after.is_some().into());
        let request = ReadRowsRequest {
            table_name: self.table.path.to_string(),
            rows: Some(ranges::encode_set(&self.ranges.make_contiguous()[..count])),
            filter: self.table.encode_filter(self.filter.clone()).await.map_err(Failure::Final)?,
            rows_limit: limit.try_into().unwrap_or(0),
            reversed: self.reverse,
            // Bigtable sends the whole row, and the reader skips.
            after: self.page_start.as_ref().filter(|_| is_native).map(bookmark::encode),
            last_received: self.after.as_ref().filter(|_| self.is_within_row).map(bookmark::encode),
            ..ReadRowsRequest::default()
        };
        let call = self.table.connection.start(self.table.route("ReadRows"), Request::new(request));
        let (responses, ranges_beyond) =
            (call.await.map_err(Failure::Call)?, self.ranges.len() - count);
        let (chunks, last_scanned, reader) = Default::default();
        Ok(Stream { responses, ranges_beyond, chunks, last_scanned, reader })
    }

    /// The next row or part among the chunks that have arrived.
    fn take_buffered(&mut self) -> Result<Option<Row>> {
        while let Some(Stream { chunks, reader, last_scanned, .. }) = &mut self.stream {
            let Some(chunk) = chunks.next() else {
                let key = std::mem::take(last_scanned);
                if !key.is_empty() {
                    self.advance_past(&key)?;
                }
                break;
            };
            reader.push(chunk)?;
            let row = if let Some((key, row)) = reader.take_row(self.after.as_ref())? {
                self.check_continuation(row.as_ref())?;
                self.advance_past(&key)?;
                row
            } else if self.part_bytes.is_some_and(|bytes| reader.bytes() > bytes) {
                let Some(part) = reader.take_part(self.after.as_ref())? else { continue };
                self.check_continuation(Some(&part))?;
                part.bookmark().into_iter().for_each(|bookmark| self.resume_after(bookmark));
                Some(part)
            } else if reader.bytes() > 2 * MAX_ROW_READ_BYTES {
                let message = "a row is too large; scan it in parts";
                return Err(Error::new(ErrorKind::RowTooLarge, message));
            } else {
                None
            };
            if let Some(row) = row.filter(|_| self.rows_left > 0) {
                self.is_within_row = row.continues();
                self.rows_left -= u64::from(!row.continues());
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Checks that a part that continues is followed by more of its row.
    fn check_continuation(&self, next: Option<&Row>) -> Result<()> {
        let goes_on = next.map(Row::key) == self.after.as_ref().map(|after| &after.key[..]);
        if self.is_within_row && !goes_on { Err(rest_of_row_deleted()) } else { Ok(()) }
    }

    /// Removes `key`, and all that comes before it in the scan's order, from what is to be read.
    fn advance_past(&mut self, key: &[u8]) -> Result<()> {
        let is_ahead =
            |it: &KeyRange| if self.reverse { it.ends_after(key) } else { *it.start <= *key };
        if !self.ranges.front().is_some_and(is_ahead) {
            return Err(malformed("its rows are out of order"));
        }
        self.narrow(Excluded(key));
        (self.after, self.page_start) = (None, None);
        Ok(())
    }

    fn resume_after(&mut self, bookmark: Bookmark) {
        self.narrow(Included(&bookmark.key));
        self.after = Some(bookmark);
    }

    /// Cuts the remaining ranges, so that the scan goes on at `from`. That counts as progress.
    fn narrow(&mut self, from: Bound<&[u8]>) {
        let rest = if self.reverse { (Unbounded, from) } else { (from, Unbounded) };
        let rest = KeyRange::new::<&[u8]>(rest);
        self.attempts = None;
        while let Some(first) = self.ranges.front_mut() {
            *first = first.intersect(&rest);
            if !first.is_empty() {
                break;
            }
            self.ranges.pop_front();
        }
    }
}

fn rest_of_row_deleted() -> Error {
    let message = "the scan broke within a row, whose rest has since been deleted";
    Error::new(ErrorKind::Conflict, message)
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scan").field(&self.table).finish()
    }
}
