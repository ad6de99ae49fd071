//! Row deltas: the one encoding and the one merge.
//!
//! A delta is what a span of commits did to one row: sorted cells, and the deletes that hide
//! cells of *older* deltas. The log, the memtable, the files and the rows that reads return all
//! hold deltas as [`Record`]s. A long delta is cut into several, each readable alone.

mod builder;
mod cursor;
mod merge;
mod record;

use std::sync::Arc;

pub use builder::Builder;
pub use merge::{Deletes, Merge};
pub use record::{Body, Bounds, Entry, Header, Position, Record, split_key};

use crate::Result;
use crate::retention::Policy;

/// One source's share of a row.
#[derive(Clone)]
pub struct Delta {
    /// The first record, and usually the only one.
    pub first: Record,
    /// The way to the others.
    pub rest: Option<Arc<dyn Fragments>>,
    /// Says which barriers lie above this delta.
    pub epoch: u64,
}

impl Delta {
    /// Whether this is one record of which `policy` provably removes nothing. If the row has no
    /// other delta, that record can be lent out or copied as it is.
    #[inline]
    pub fn is_intact(&self, policy: &Policy<'_>) -> bool {
        let bounds = &self.first.header().bounds;
        self.rest.is_none()
            && self.first.families().all(|family| policy.keeps_all(self.epoch, family, bounds))
    }
}

/// The records of a long delta, numbered from 0.
pub trait Fragments: Send + Sync {
    /// The first record numbered `from` or higher that the reader needs, and its number.
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>>;

    /// A record numbered `from` or higher such that those before it hold only earlier columns.
    fn locate(&self, from: u32, family: &[u8], qualifier: &[u8]) -> Result<u32>;
}

impl Fragments for Vec<Record> {
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>> {
        Ok(self.get(from as usize).map(|record| (from, record.clone())))
    }

    fn locate(&self, from: u32, family: &[u8], qualifier: &[u8]) -> Result<u32> {
        let later = self.get(from as usize + 1..).unwrap_or_default();
        Ok(from + later.partition_point(|next| next.first_column() < (family, qualifier)) as u32)
    }
}
