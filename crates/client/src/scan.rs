//! The blocking and the async handle on a scan.

use futures_util::stream::{self, Stream};
use widerow::{Result, Row, Step};

use crate::backend::Backend::{self, Embedded, Remote};
use crate::closer::Closer;
use crate::remote;
use crate::runtime::{block_on, drive};

/// An async scan lets other tasks run after its filter has passed over this many rows.
const ROWS_PER_POLL: usize = 1024;

/// The rows of a [`Query`](crate::Query). It ends after its first error.
#[derive(Debug)]
#[must_use = "a scan reports even its errors only as it is read"]
pub struct Scan(pub(crate) Backend<widerow::Scan, Box<remote::Scan>>);

/// A [`Scan`](crate::Scan) for async code.
#[derive(Debug)]
#[must_use = "a scan reports even its errors only as it is read"]
pub struct AsyncScan(pub(crate) Scan, pub(crate) Closer);

impl Scan {
    /// See [`widerow::Scan::in_parts`]. Bigtable gives rows only whole.
    pub fn in_parts(self, max_bytes: usize) -> Self {
        Self(match self.0 {
            Embedded(scan) => Embedded(scan.in_parts(max_bytes)),
            Remote(scan) => Remote(scan.in_parts(max_bytes).into()),
        })
    }

    /// The number of rows left, or the error that ends the scan, which [`Iterator::count`] would
    /// count as a row. A row in parts counts once.
    pub fn count(mut self) -> Result<u64> {
        self.try_fold(0, |rows, row| Ok(rows + u64::from(!row?.continues())))
    }

    /// Leaves out the first `rows` rows but, unlike [`Iterator::skip`], not an error among them.
    pub fn skip(self, rows: usize) -> impl Iterator<Item = Result<Row>> {
        self.enumerate()
            .filter_map(move |(index, row)| (index >= rows || row.is_err()).then_some(row))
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

    /// An error among the skipped rows is returned.
    fn nth(&mut self, skipped: usize) -> Option<Result<Row>> {
        for _ in 0..skipped {
            if let Err(error) = self.next()? {
                return Some(Err(error));
            }
        }
        self.next()
    }
}

impl AsyncScan {
    /// See [`Scan::in_parts`](crate::Scan::in_parts).
    pub fn in_parts(self, max_bytes: usize) -> Self {
        Self(self.0.in_parts(max_bytes), self.1)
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

    /// See [`Scan::count`](crate::Scan::count).
    pub async fn count(mut self) -> Result<u64> {
        let mut rows = 0;
        while let Some(row) = self.next().await {
            rows += u64::from(!row?.continues());
            tokio::task::coop::consume_budget().await;
        }
        Ok(rows)
    }

    /// The rest of the rows as a stream.
    pub fn into_stream(self) -> impl Stream<Item = Result<Row>> + Send {
        stream::unfold(self, async |mut scan| Some((scan.next().await?, scan)))
    }
}
