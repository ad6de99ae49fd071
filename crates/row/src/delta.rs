//! A delta with all its records, and the list of a row's deltas that a merge takes.

use std::sync::Arc;

use smallvec::SmallVec;
use widerow_model::retention::Policy;
use widerow_model::{Bounds, Result};

use crate::record::Record;
use crate::stored::StoredRecord;

/// What one memtable entry or one run holds of a row.
#[derive(Clone)]
pub struct Delta {
    /// The first record, and usually the only one.
    pub first: StoredRecord,
    /// Fetches the other records, if there are any.
    pub rest: Option<Arc<dyn Fragments>>,
    /// The epoch in which it was written. The barriers of later epochs apply to it.
    pub epoch: u64,
}

impl Delta {
    /// The delta's bounds, if it is a single record and they prove that `policy` removes none of
    /// its cells. If the row has no other delta, that record can be used without a merge.
    #[inline(always)]
    pub fn intact(&self, policy: &Policy<'_>) -> Option<Bounds> {
        let bounds = self.first.bounds();
        let is_intact = self.rest.is_none()
            && (policy.keeps_any_family(self.epoch, &bounds)
                || self.first.all_families(|family| policy.keeps_all(self.epoch, family, &bounds)));
        is_intact.then_some(bounds)
    }
}

/// The deltas of one row, newest first.
#[derive(Default)]
pub struct Deltas(SmallVec<[Delta; 4]>);

impl Deltas {
    /// Adds the next older delta, unless a newer one hides it.
    #[inline(always)]
    pub fn push(&mut self, delta: Delta) {
        if !self.row_deleted() {
            self.0.push(delta);
        }
    }

    /// Removes and returns the oldest delta.
    #[inline]
    pub fn pop(&mut self) -> Option<Delta> {
        self.0.pop()
    }

    /// Removes all deltas.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether these deltas hide all older ones.
    #[inline]
    pub fn row_deleted(&self) -> bool {
        self.last().is_some_and(|oldest| oldest.first.header().row_deleted())
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.first().map_or(&[], |delta| delta.first.key())
    }

    /// The row's one delta, if it has no other.
    #[inline]
    pub fn only(&self) -> Option<&Delta> {
        if let [only] = &self.0[..] { Some(only) } else { None }
    }
}

impl std::ops::Deref for Deltas {
    type Target = [Delta];

    #[inline]
    fn deref(&self) -> &[Delta] {
        &self.0
    }
}

/// The records of a long delta, numbered from 0.
pub trait Fragments: Send + Sync {
    /// The first record numbered `from` or higher, with its number. Records that the read does not
    /// need may be skipped.
    fn fetch(&self, from: u32) -> Result<Option<(u32, Record)>>;

    /// The number, `from` or higher, of a record from which to search for a column: the records
    /// before it hold only earlier columns.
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
