//! Scans.

use futures_util::stream::{self, Stream};
use widerow::{Result, Row, Step};
use widerow_bigtable::client as remote;

use crate::Place::{self, Embedded, Remote};
use crate::runtime::{block_on, drive};

/// An async scan lets other tasks run after looking at this many rows in vain.
const ROWS_PER_POLL: usize = 1024;

/// The rows of a [`Query`](crate::Query). It ends after its first error.
#[derive(Debug)]
pub struct Scan(pub(crate) Place<widerow::Scan, Box<remote::Scan>>);

/// A [`Scan`](crate::Scan) for async code.
#[derive(Debug)]
pub struct AsyncScan(pub(crate) Scan);

impl Scan {
    /// See [`widerow::Scan::in_parts`]. Bigtable gives rows only whole.
    pub fn in_parts(self, max_bytes: usize) -> Self {
        Self(match self.0 {
            Embedded(scan) => Embedded(scan.in_parts(max_bytes)),
            Remote(scan) => Remote(scan.in_parts(max_bytes).into()),
        })
    }
}

impl Iterator for Scan {
    type Item = Result<Row>;

    #[inline]
    fn next(&mut self) -> Option<Result<Row>> {
        match &mut self.0 {
            Embedded(scan) => scan.next(),
            Remote(scan) => block_on(scan.next()),
        }
    }
}

impl AsyncScan {
    /// See [`Scan::in_parts`](crate::Scan::in_parts).
    pub fn in_parts(self, max_bytes: usize) -> Self {
        Self(self.0.in_parts(max_bytes))
    }

    /// The next row, or `None` at the end.
    pub async fn next(&mut self) -> Option<Result<Row>> {
        match &mut self.0.0 {
            Remote(scan) => drive(scan.next()).await,
            Embedded(scan) => loop {
                match scan.step(ROWS_PER_POLL)? {
                    Ok(Step::Passed(_)) => tokio::task::yield_now().await,
                    Ok(Step::Row(row)) => return Some(Ok(row)),
                    Err(error) => return Some(Err(error)),
                }
            },
        }
    }

    /// The rest of the rows as a stream.
    pub fn into_stream(self) -> impl Stream<Item = Result<Row>> + Send {
        stream::unfold(self, async |mut scan| Some((scan.next().await?, scan)))
    }
}
