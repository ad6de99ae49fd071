//! The outcome of a mutation within a transaction, before the commit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::{Outcome, Row};

/// What a mutation in a [`Transaction`](crate::Transaction) will have done, if that commits.
///
/// An increment or an append conflicts with other writers only if its result has been read, or if
/// this value is still alive at the commit.
#[derive(Clone, Debug)]
pub struct Provisional {
    /// Whether the condition holds. True if there is none.
    pub matched: bool,
    computed: Option<Arc<Computed>>,
}

#[derive(Debug)]
struct Computed {
    row: Row,
    is_read: AtomicBool,
}

impl Provisional {
    pub(super) fn new(matched: bool, computed: Option<Row>) -> Self {
        let computed = computed.map(|row| Arc::new(Computed { row, is_read: false.into() }));
        Self { matched, computed }
    }

    /// As [`Self::computed`], without counting as a read by the caller.
    pub(super) fn peek_computed(&self) -> Option<&Row> {
        self.computed.as_ref().map(|it| &it.row)
    }

    /// For each column that is incremented or appended to, the last cell that this produces. The
    /// commit will date it anew.
    pub fn computed(&self) -> Option<&Row> {
        self.computed.as_ref().inspect(|it| it.is_read.store(true, SeqCst)).map(|it| &it.row)
    }

    /// The new value of a column that the mutation increments.
    pub fn counter(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<i64> {
        self.computed()?.value(family, qualifier)?.as_int()
    }

    /// Whether `outcome` equals this in all that the caller has seen or can still see.
    pub(super) fn agrees_with(&self, outcome: &Outcome) -> bool {
        let seen = self.computed.as_ref();
        let seen = seen.filter(|it| Arc::strong_count(it) > 1 || it.is_read.load(SeqCst));
        self.matched == outcome.matched
            && seen.zip(outcome.computed.as_ref()).is_none_or(|(seen, row)| {
                seen.row.cells().map(|cell| cell.value).eq(row.cells().map(|cell| cell.value))
            })
    }
}
