//! A mutation's resolved operations, collected in any order and then sorted into one delta.

use std::cmp::{Ordering, Reverse};

use foldhash::HashMap;
use smallvec::SmallVec;
use widerow_bytes::abbreviate;
use widerow_row::{Body, Builder, Entry};

use crate::{AsValue, Family, Schema, Timestamp, Value, ValueBuf};

/// A column of a family that the table has. Columns sort as a record's entries do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Column<'a> {
    /// The family's place in the schema.
    pub family: u32,
    /// The start of the qualifier, which decides most comparisons.
    abbreviation: u64,
    pub qualifier: &'a [u8],
}

impl<'a> Column<'a> {
    #[inline]
    pub fn new(family: usize, qualifier: &'a [u8]) -> Self {
        Self { family: family as u32, abbreviation: abbreviate(qualifier), qualifier }
    }

    #[inline]
    pub fn family_in(self, schema: &Schema) -> &Family {
        &schema.families[self.family as usize]
    }
}

#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    Put(Value<'a>),
    /// Puts the value at this index of the mutation's computed cells.
    PutComputed(usize),
    DeleteDownTo(Timestamp),
    DeleteColumn,
    DeleteFamily,
}

/// The result of an increment, an append or an accumulation.
pub(super) struct Computed<'a> {
    pub column: Column<'a>,
    pub timestamp: Timestamp,
    pub value: ValueBuf,
    /// Whether the mutation's outcome includes it.
    pub is_returned: bool,
}

#[derive(Clone, Copy)]
struct Item<'a> {
    column: Column<'a>,
    timestamp: Timestamp,
    effect: Effect<'a>,
    /// The position among the operations.
    order: u32,
}

/// A delta's deletes hide only older deltas. So a delete of a family or of versions may not be
/// added after a cell that it could hide: what is pending must first become a delta of its own.
#[derive(Default)]
pub(super) struct PendingDelta<'a> {
    row_deleted: bool,
    items: SmallVec<[Item<'a>; 8]>,
    /// The last of the first `indexed` items for each column. It is built only for a long list.
    last_items: Option<HashMap<Column<'a>, usize>>,
    indexed: usize,
}

impl<'a> PendingDelta<'a> {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && !self.row_deleted
    }

    pub fn delete_row(&mut self) {
        *self = Self { row_deleted: true, ..Self::default() };
    }

    #[inline]
    pub fn push(&mut self, column: Column<'a>, timestamp: Timestamp, effect: Effect<'a>) {
        self.items.push(Item { column, timestamp, effect, order: self.items.len() as u32 });
    }

    /// Whether there is anything but deletes of the row and of families, which come first.
    pub fn has_columns(&self) -> bool {
        self.items.last().is_some_and(|item| !matches!(item.effect, Effect::DeleteFamily))
    }

    /// Whether the row or any family is deleted.
    pub fn deletes_row_or_family(&self) -> bool {
        self.row_deleted
            || self.items.first().is_some_and(|item| matches!(item.effect, Effect::DeleteFamily))
    }

    /// The last thing that has been done to `column`, apart from deletes of its family or row.
    pub fn last_effect(&mut self, column: Column<'a>) -> Option<Effect<'a>> {
        if self.items.len() <= 16 {
            return self.items.iter().rfind(|item| item.column == column).map(|item| item.effect);
        }
        let last_items = self.last_items.get_or_insert_default();
        last_items.extend(self.items.iter().map(|item| item.column).zip(0..).skip(self.indexed));
        self.indexed = self.items.len();
        last_items.get(&column).map(|&index| self.items[index].effect)
    }

    /// Moves the net effect into `builder`, which is empty.
    pub fn build(&mut self, schema: &Schema, computed: &[Computed<'_>], builder: &mut Builder) {
        if self.row_deleted {
            builder.delete_row();
        }
        if !self.items.is_sorted_by(|a, b| a.column < b.column) {
            self.items.sort_unstable_by(Item::compare);
        }
        let (mut deleted_family, mut last_family) = (None, None);
        for items in self.items.chunk_by(|a, b| a.column == b.column) {
            let column @ Column { family, qualifier, .. } = items[0].column;
            let (mut deleted_at, mut puts_from) = (None, 0);
            for item in items.iter().take_while(|item| item.deletes_column_or_family()) {
                match item.effect {
                    Effect::DeleteFamily => deleted_family = Some(family),
                    _ => deleted_at = deleted_at.max(Some(item.order)),
                }
                puts_from += 1;
            }
            let flags_only = Entry {
                family_deleted: deleted_family == Some(family),
                column_deleted: deleted_at.is_some(),
                ..Entry::new(
                    column.family_in(schema).name.as_bytes(),
                    qualifier,
                    Timestamp::ZERO,
                    Body::Marker,
                )
            };
            let same_family = last_family.replace(family) == Some(family);
            let (mut last_put, mut is_started) = (None, false);
            for item in items[puts_from..].iter().filter(|item| Some(item.order) > deleted_at) {
                let body = match item.effect {
                    Effect::DeleteDownTo(oldest) => Body::DeleteDownTo(oldest),
                    _ if last_put.replace(item.timestamp) == Some(item.timestamp) => continue,
                    Effect::Put(value) => value.into(),
                    Effect::PutComputed(index) => computed[index].value.as_value().into(),
                    Effect::DeleteColumn | Effect::DeleteFamily => continue,
                };
                let entry = Entry { timestamp: item.timestamp, body, ..flags_only };
                builder.push_with_known_names(&entry, same_family || is_started, is_started);
                is_started = true;
            }
            if !is_started {
                builder.push(&flags_only);
            }
        }
        self.items.clear();
        (self.row_deleted, self.last_items, self.indexed) = (false, None, 0);
    }
}

impl Item<'_> {
    #[inline]
    fn deletes_column_or_family(&self) -> bool {
        matches!(self.effect, Effect::DeleteColumn | Effect::DeleteFamily)
    }

    /// The order of a record's entries. Of two puts at one timestamp, the later comes first.
    #[inline]
    fn compare(&self, other: &Self) -> Ordering {
        let within_column = |item: &Self| {
            let is_put = !matches!(item.effect, Effect::DeleteDownTo(_));
            (!item.deletes_column_or_family(), Reverse(item.timestamp), is_put, Reverse(item.order))
        };
        self.column.cmp(&other.column).then_with(|| within_column(self).cmp(&within_column(other)))
    }
}
