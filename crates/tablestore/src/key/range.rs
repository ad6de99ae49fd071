//! Turns GetRange's bounds, whose columns may be `INF_MIN` or `INF_MAX`, into a range of row keys.

use std::cmp::Ordering;

use widerow::KeyRange;

use super::{KeySchema, checked_data, misplaced, put_value};
use crate::Result;
use crate::error::ensure;
use crate::wire::plainbuffer::{Cell, Datum};

/// One end of a range.
struct Bound {
    /// The encoded columns before the first infinite one. Later columns do not matter.
    prefix: Vec<u8>,
    /// Whether the bound is below or above the keys with that prefix. `Equal` for a whole key.
    side: Ordering,
}

impl KeySchema {
    /// The keys from `start`, which is included, to `end`, which is not.
    pub(crate) fn range(
        &self,
        start: &[Cell<'_>],
        end: &[Cell<'_>],
        is_backward: bool,
    ) -> Result<KeyRange> {
        let (start, end) = (self.bound(start)?, self.bound(end)?);
        let (lowest, beyond) = if is_backward {
            ensure!(start.compare(&end).is_gt(), "Begin key must more than end key in BACKWARD");
            (end.first_key_above(true), start.first_key_above(true))
        } else {
            ensure!(start.compare(&end).is_lt(), "Begin key must less than end key in FORWARD");
            (start.first_key_above(false), end.first_key_above(false))
        };
        Ok(lowest.map_or(KeyRange::NONE, |start| KeyRange { start, end: beyond }))
    }

    fn bound(&self, cells: &[Cell<'_>]) -> Result<Bound> {
        let mut bound = Bound { prefix: Vec::new(), side: Ordering::Equal };
        for (column, datum) in self.columns.iter().zip(checked_data(&self.columns, cells)?) {
            match datum {
                Datum::AutoIncrement => return Err(misplaced(column, datum)),
                _ if bound.side.is_ne() => {}
                Datum::Value(value) => put_value(&mut bound.prefix, value),
                Datum::Min => bound.side = Ordering::Less,
                Datum::Max => bound.side = Ordering::Greater,
            }
        }
        Ok(bound)
    }
}

impl Bound {
    fn compare(&self, other: &Self) -> Ordering {
        match (self.prefix.starts_with(&other.prefix), other.prefix.starts_with(&self.prefix)) {
            (true, true) => self.side.cmp(&other.side),
            (true, false) => other.side.reverse(),
            (false, true) => self.side,
            (false, false) => self.prefix.cmp(&other.prefix),
        }
    }

    /// The lowest byte string above the bound or, unless `strictly`, at it.
    fn first_key_above(self, strictly: bool) -> Option<Vec<u8>> {
        if self.side.is_gt() || self.side.is_eq() && strictly {
            KeyRange::prefix(&self.prefix).end
        } else {
            Some(self.prefix)
        }
    }
}
