//! ReadRows.
//!
//! A read produces its responses a batch at a time, and most reads need only one. A longer read
//! gets a task, which stays one batch ahead of the client and gives up if the client stalls.

use std::future::ready;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;
use widerow::limits::MAX_ROW_READ_BYTES;
use widerow::{Bookmark, Error, ErrorKind, Filter, Query, Result, Row, Scan, Step};
use widerow_bigtable_proto::convert::chunk_writer::{BATCH_BYTES, Client, Writer};
use widerow_bigtable_proto::convert::{bookmark, filter, ranges, status};
use widerow_bigtable_proto::messages::data::read_rows_request::RequestStatsView::RequestStatsFull;
use widerow_bigtable_proto::messages::data::request_stats::StatsView;
use widerow_bigtable_proto::messages::data::{
    FeatureFlags, FullReadStatsView, ReadIterationStats, ReadRowsRequest, ReadRowsResponse,
    RequestLatencyStats, RequestStats,
};
use widerow_bigtable_proto::messages::duration;
use widerow_bigtable_proto::{Dialect, ensure};
use widerow_service::{Reservation, offload, yield_to_other_calls};

use crate::call::Call;
use crate::cost::{LIGHT_ROWS, is_heavy, reserve};
use crate::reply::Reply;

/// A batch ends after looking at this many rows, so that a scan that finds none can be cancelled.
const BATCH_ROWS: usize = 4096;
/// A long read's memory besides its batch: a part of a row, and the connection's buffers.
const STREAM_BYTES: usize = 4 * BATCH_BYTES;

type Batch = Vec<Result<Vec<u8>>>;

/// The state of one ReadRows call.
struct Read {
    scan: Scan,
    /// The last cell that the client got from an earlier stream, which broke.
    last_received: Option<Bookmark>,
    chunks: Writer,
    reservation: Reservation,
    /// The size so far of the batch, and of the current row.
    batch_bytes: usize,
    row_bytes: usize,
    max_row_bytes: usize,
    /// Whether the client accepts `last_scanned_row_key`.
    reports_progress: bool,
    /// When the call began, if it asks for statistics.
    began: Option<Instant>,
    stats: ReadIterationStats,
    is_done: bool,
}

impl Call<'_> {
    pub async fn read_rows(&self, request: ReadRowsRequest) -> Result<Reply> {
        let began = (request.request_stats_view == RequestStatsFull as i32).then(Instant::now);
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.table_refusing_views(&request.table_name, &views)?;
        ensure!(request.rows_limit >= 0, "rows_limit may not be negative");
        let mut query = Query::ranges(ranges::decode_set(request.rows)?);
        query.filter = filter::decode(request.filter)?;
        query.limit = (request.rows_limit > 0).then_some(request.rows_limit as u64);
        query.reverse = request.reversed;
        query.after = request.after.as_deref().map(bookmark::decode).transpose()?;
        let mut last_received =
            request.last_received.as_deref().map(bookmark::decode).transpose()?;
        // A limit on cells counts from the query's own bookmark, so such a read starts there again.
        // Any other can seek to where the broken stream ended.
        if !filter::counts_from_bookmark(&query.filter) {
            query.after = last_received.take().or(query.after);
        }

        // Any other filter may go through much of a wide row before it gives anything.
        if !matches!(query.filter, Filter::PassAll | Filter::Latest(_)) {
            yield_to_other_calls().await;
        }
        let is_heavy =
            is_heavy(&query.filter) || query.ranges.len() > LIGHT_ROWS || last_received.is_some();
        let first_batch = async {
            let mut read = Read {
                reports_progress: self.features().last_scanned_row_responses,
                began,
                last_received,
                ..Read::new(table.scan(query), self.client(), self.context.reservation())
            };
            (read.next_batch(LIGHT_ROWS), read)
        };
        let (batch, read) = offload(is_heavy, first_batch).await;
        let first = stream::iter(batch);
        if read.is_done {
            return Ok(Reply::stream(first).holding(read.reservation));
        }
        let (sender, mut receiver) = mpsc::channel(1);
        let task = tokio::spawn(read.produce(sender, self.context.options().stall_timeout));
        let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
        // If the task gives up, the stream must end with an error, or the rows would seem complete.
        let stalled =
            |_| Err(Error::new(ErrorKind::Unavailable, "the read stalled, and was given up"));
        let gave_up = stream::once(task).filter(|is_whole| ready(!matches!(is_whole, Ok(true))));
        Ok(Reply::stream(first.chain(rest).chain(gave_up.map(stalled))))
    }

    /// Recognizes the client from its headers.
    fn client(&self) -> Client {
        let name = self.headers.get("x-goog-api-client").and_then(|value| value.to_str().ok());
        match name.unwrap_or_default() {
            _ if self.dialect == Dialect::Native => Client::Widerow,
            name if name.contains("gl-go/") => Client::Go,
            name if name.contains("gl-python/") && name.contains("-data") => Client::PythonData,
            _ => Client::Other,
        }
    }

    fn features(&self) -> FeatureFlags {
        let flags = self.headers.get("bigtable-features").and_then(|value| {
            let encoded = value.to_str().ok()?.trim_end_matches('=');
            FeatureFlags::decode(&*BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
        });
        flags.unwrap_or_default()
    }
}

impl Read {
    fn new(scan: Scan, client: Client, reservation: Reservation) -> Self {
        Self {
            scan: scan.in_parts(BATCH_BYTES),
            last_received: None,
            chunks: Writer::new(client),
            reservation,
            batch_bytes: 0,
            row_bytes: 0,
            // Our own client takes a wide row in parts.
            max_row_bytes: if client == Client::Widerow { usize::MAX } else { MAX_ROW_READ_BYTES },
            reports_progress: false,
            began: None,
            stats: ReadIterationStats::default(),
            is_done: false,
        }
    }

    /// Sends the remaining batches. Returns false if the client stalled or went away first.
    async fn produce(mut self, sender: Sender<Result<Vec<u8>>>, stall_timeout: Duration) -> bool {
        while !self.is_done && !sender.is_closed() {
            for message in offload(true, async { self.next_batch(BATCH_ROWS) }).await {
                if !matches!(timeout(stall_timeout, sender.send(message)).await, Ok(Ok(()))) {
                    return false;
                }
            }
        }
        self.is_done
    }

    /// The next encoded responses, whose memory has been reserved.
    fn next_batch(&mut self, max_rows: usize) -> Batch {
        let last = self.fill(max_rows);
        self.is_done |= last.is_err();
        if last.is_err() && self.chunks.is_within_row() {
            // Some clients would report the broken row, and not its cause.
            return Vec::from_iter(last.err().map(Err));
        }
        let bytes = self.batch_bytes + if self.is_done { 0 } else { STREAM_BYTES };
        if let Err(refusal) = reserve(&mut self.reservation, bytes) {
            // The batch goes unsent, and the client resumes after the last row that it got.
            self.is_done = true;
            return vec![Err(refusal)];
        }
        let last = last.map(|last| last.map(|response| response.encode_to_vec())).transpose();
        self.chunks.take().into_iter().map(Ok).chain(last).collect()
    }

    /// Writes a batch's chunks, and gives any message that is to follow them.
    fn fill(&mut self, max_rows: usize) -> Result<Option<ReadRowsResponse>> {
        let end = self.scan.rows_seen() + max_rows as u64;
        self.batch_bytes = 0;
        while !self.chunks.is_full() && (self.scan.rows_seen() < end || self.chunks.is_within_row())
        {
            match self.scan.step(max_rows).transpose()? {
                Some(Step::Row(part)) => self.write(part)?,
                Some(Step::Passed(key)) => {
                    let last_scanned_row_key = key.into();
                    let progress = ReadRowsResponse { last_scanned_row_key, ..Default::default() };
                    return Ok(self.reports_progress.then_some(progress));
                }
                None => {
                    self.is_done = true;
                    return Ok(self.began.map(|began| self.statistics(began)));
                }
            }
        }
        Ok(None)
    }

    /// Writes those cells of a part that the client has not received yet.
    fn write(&mut self, mut part: Row) -> Result<()> {
        if let Some(last) = self.last_received.as_ref().filter(|last| last.key == part.key()) {
            let cells = part.cells().filter(|cell| bookmark::lies_after(cell, last));
            let Some(rest) = Row::new(part.key(), cells, part.continues()) else { return Ok(()) };
            part = rest;
        }
        self.chunks.write(&part, |bytes| {
            self.stats.cells_returned_count += 1;
            self.batch_bytes += bytes;
            self.row_bytes += bytes;
            if self.row_bytes > self.max_row_bytes {
                return Err(status::large_row(part.key(), self.max_row_bytes));
            } else if self.row_bytes > BATCH_BYTES {
                // This value is in memory twice: as it is stored, and in its chunks.
                return reserve(&mut self.reservation, self.batch_bytes + bytes);
            }
            Ok(())
        })?;
        if !part.continues() {
            self.stats.rows_returned_count += 1;
            self.row_bytes = 0;
        }
        Ok(())
    }

    fn statistics(&self, began: Instant) -> ReadRowsResponse {
        let mut stats = self.stats;
        stats.rows_seen_count = self.scan.rows_seen() as i64;
        // Filters skip cells without counting them, so this is the least that was seen.
        stats.cells_seen_count =
            stats.cells_returned_count + stats.rows_seen_count - stats.rows_returned_count;
        let latency =
            RequestLatencyStats { frontend_server_latency: Some(duration(began.elapsed())) };
        let view = FullReadStatsView {
            read_iteration_stats: Some(stats),
            request_latency_stats: Some(latency),
        };
        let request_stats =
            Some(RequestStats { stats_view: Some(StatsView::FullReadStatsView(view)) });
        ReadRowsResponse { request_stats, ..ReadRowsResponse::default() }
    }
}

#[cfg(test)]
mod tests {
    use widerow::{Database, Family, Mutation, Schema};
    use widerow_service::Server;

    use super::*;

    #[test]
    fn however_a_batch_ends_it_is_counted_or_not_sent() -> Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let context = Server::new(Database::open(&dir)?, Default::default()).context("test");
        let table = context.db().create_table("t", Schema::new([Family::new("f")]))?;
        for (group, rows, bytes) in [('a', 20, 10_000), ('b', 1, 1 << 20), ('c', 600, 1)] {
            for row in 0..rows {
                let key = format!("{group}{row}");
                table.apply(Mutation::row(key).set("f", "", vec![0; bytes]))?;
            }
        }
        // At the last row, at a large cell, and among rows that the filter passes over.
        let endings = [
            Query::all().limit(20),
            Query::all(),
            Query::all().filter(Filter::KeyRegex(b".*a.*".into())),
        ];
        for query in endings {
            let start =
                || Read::new(table.scan(query.clone()), Client::Other, context.reservation());
            let mut read = start();
            assert!(read.next_batch(LIGHT_ROWS).iter().all(Result::is_ok));
            assert!(read.reservation.bytes() >= 20 * 10_000);
            drop(read);

            let mut others = context.reservation();
            others.resize(others.max_bytes()).unwrap();
            let batch = start().next_batch(LIGHT_ROWS);
            assert!(
                matches!(&batch[..], [Err(refusal)] if refusal.kind() == ErrorKind::Unavailable)
            );
        }
        Ok(())
    }
}
