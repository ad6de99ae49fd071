//! From a mutation's operations to plain cells and deletes.
//!
//! Whatever would make the merge depend on history is decided here, under the row's lock: the
//! condition, sums, appends, and the cells that a delete of versions would otherwise bring back.

use smallvec::SmallVec;
use widerow_bytes::equal;
use widerow_model::arithmetic::{Arithmetic, ColumnName};
use widerow_model::retention::{Moment, Retention};
use widerow_model::{HashedKey, errors};
use widerow_request::check::{self, END_OF_1970};
use widerow_row::{Builder, Deletes, Deltas, Entry, Merge};
use widerow_sstable::ReadOptions;

use super::Outcomes;
use super::buffer::CommitBuffer;
use super::pending_delta::{Column, Computed, Effect, PendingDelta};
use crate::engine::TableState;
use crate::read::Reader;
use crate::{
    AsValue, CellBuf, Condition, Error, Family, Filter, Mutation, Operation, Outcome, Query,
    Result, Row, TimeRange, Timestamp, Value, ValueBuf,
};

/// Adds the deltas of one mutation to `buffer`, at the buffer's current time, and adds its outcome
/// to `outcomes`.
pub(super) fn mutation<'a>(
    buffer: &mut CommitBuffer<'a>,
    table: &'a TableState,
    key: HashedKey<'_>,
    mutation: &Mutation,
    outcomes: &mut Outcomes,
) -> Result<()> {
    let granularity = table.schema.granularity;
    let mut timestamp = granularity.floor(buffer.write_time());
    // If the leap proves false, a transaction can meet these cells before they are moved back.
    if buffer.time().leap.is_some() {
        table.note_future_cell(timestamp);
    }
    if let Some((family, qualifier)) = mutation.preceding_column()
        && let Some(cell) = buffer.reader(table, key).cell(key.bytes, family, qualifier)?
        && cell.timestamp() >= timestamp
    {
        timestamp = granularity.floor(cell.timestamp().saturating_add(granularity.step()));
        table.note_future_cell(timestamp);
    }
    let mut matched = true;
    if let Some(condition) = mutation.condition() {
        // To Bigtable, a family that the table lacks matches nothing.
        if !mutation.is_untyped() {
            check::families(mutation, |name| table.tree.rules.find(name.as_bytes()).is_some())?;
        }
        matched = test(buffer, table, key, condition)?;
        if !matched && mutation.is_required() {
            return Err(errors::condition_failed(key.bytes));
        }
    }
    let mut resolver = Resolver::new(buffer, table, key, mutation, timestamp);
    for operation in mutation.operations(matched) {
        resolver.apply(operation)?;
    }
    resolver.finish_delta()?;
    let mut outcome = Outcome::new(matched, false, timestamp, resolver.returned_cells());
    outcome.too_old = resolver.too_old;
    outcomes.push(outcome);
    Ok(())
}

/// Evaluates a condition. Fails if its result depends on a leap of the clock that is in doubt.
fn test<'a>(
    buffer: &mut CommitBuffer<'a>,
    table: &'a TableState,
    key: HashedKey<'_>,
    condition: &Condition,
) -> Result<bool> {
    let (time, reader) = (buffer.time(), buffer.reader(table, key));
    let holds = reader.test(key, condition)?;
    if time.leap.is_some()
        && (Reader { now: time.trusted, ..reader }).test(key, condition)? != holds
    {
        reader.check_nothing_hidden(time, || Query::key(key.bytes))?;
    }
    Ok(holds)
}

/// Applies one mutation's operations in order.
struct Resolver<'s, 'a, 'm> {
    buffer: &'s mut CommitBuffer<'a>,
    table: &'a TableState,
    key: HashedKey<'m>,
    mutation: &'m Mutation,
    /// The timestamp of cells that name none.
    assigned: Timestamp,
    too_old: u32,
    /// The position in the schema of the last family that was named.
    last_family: usize,
    pending: PendingDelta<'m>,
    computed: SmallVec<[Computed<'m>; 1]>,
}

impl<'s, 'a, 'm> Resolver<'s, 'a, 'm> {
    #[inline]
    fn new(
        buffer: &'s mut CommitBuffer<'a>,
        table: &'a TableState,
        key: HashedKey<'m>,
        mutation: &'m Mutation,
        assigned: Timestamp,
    ) -> Self {
        Self {
            buffer,
            table,
            key,
            mutation,
            assigned,
            too_old: 0,
            last_family: 0,
            pending: PendingDelta::default(),
            computed: SmallVec::new(),
        }
    }

    #[inline(always)]
    fn apply(&mut self, operation: Operation<'m>) -> Result<()> {
        match operation {
            Operation::Set { qualifier, timestamp, value, .. } => {
                let column = self.written_column(operation, qualifier)?;
                let timestamp = match timestamp {
                    Some(given) => self.check_timestamp(column, given).map(|()| given)?,
                    None if self.table.may_have_cell_after(self.assigned) => {
                        self.timestamp_after_latest(column)?
                    }
                    None => self.assigned,
                };
                self.pending.push(column, timestamp, Effect::Put(value));
            }
            Operation::DeleteVersions { family, qualifier, times } => {
                let column = self.column(family, qualifier)?;
                self.delete_versions(column, times.intersect(TimeRange::ALL))?;
            }
            Operation::DeleteFamily { family } => {
                let column = self.column(family, &[])?;
                if self.pending.has_columns() {
                    self.finish_delta()?;
                }
                self.pending.push(column, Timestamp::ZERO, Effect::DeleteFamily);
            }
            Operation::DeleteRow => self.pending.delete_row(),
            Operation::Increment { qualifier, amount, .. } => {
                let column = self.written_column(operation, qualifier)?;
                let arithmetic = self.arithmetic(column);
                let total = self.modify_latest(column, Value::Int(0))?;
                *total = ValueBuf::Int(arithmetic.add(total.as_value(), amount)?);
            }
            Operation::Append { qualifier, suffix, .. } => {
                let column = self.written_column(operation, qualifier)?;
                let empty =
                    if suffix.as_text().is_some() { Value::Text("") } else { Value::Bytes(&[]) };
                let arithmetic = self.arithmetic(column);
                arithmetic.append(self.modify_latest(column, empty)?, suffix)?;
            }
            Operation::Accumulate { qualifier, timestamp, input, .. } => {
                let column = self.written_column(operation, qualifier)?;
                self.accumulate(column, timestamp, input)?;
            }
            _ => return Err(errors::unknown_variant(&operation)),
        }
        Ok(())
    }

    #[inline(always)]
    fn column(&mut self, family: &str, qualifier: &'m [u8]) -> Result<Column<'m>> {
        // Operations tend to name the same family as the one before, or the next.
        let families = &self.table.schema.families;
        let is_it = |index: usize| {
            families.get(index).is_some_and(|other| equal(other.name.as_bytes(), family.as_bytes()))
        };
        if !is_it(self.last_family) {
            let next = Some(self.last_family + 1).filter(|&next| is_it(next));
            let index = next.or_else(|| self.table.tree.rules.find(family.as_bytes()));
            self.last_family = index.ok_or_else(|| errors::no_family(family))?;
        }
        Ok(Column::new(self.last_family, qualifier))
    }

    /// The column that `operation` writes a cell to.
    #[inline(always)]
    fn written_column(
        &mut self,
        operation: Operation<'_>,
        qualifier: &'m [u8],
    ) -> Result<Column<'m>> {
        let column = self.column(operation.family().unwrap_or_default(), qualifier)?;
        check::aggregation(self.family(column), operation).map(|()| column)
    }

    #[inline]
    fn family(&self, column: Column<'_>) -> &'a Family {
        column.family_in(&self.table.schema)
    }

    #[inline]
    fn arithmetic<'c>(&self, column: Column<'c>) -> Arithmetic<'c>
    where
        'a: 'c,
    {
        let name = ColumnName(&self.family(column).name, column.qualifier);
        Arithmetic { name, is_untyped: self.mutation.is_untyped() }
    }

    fn retention(&self, column: Column<'_>) -> &'a Retention {
        self.table.tree.rules.at(Some(column.family as usize))
    }

    /// Checks a timestamp that the caller gave, and counts it if its cell expires at once.
    fn check_timestamp(&mut self, column: Column<'m>, timestamp: Timestamp) -> Result<()> {
        let retention = self.retention(column);
        check::granularity(self.table.schema.granularity, timestamp)?;
        if timestamp > self.table.schema.granularity.floor(self.buffer.write_time()) {
            self.table.note_future_cell(timestamp);
        }
        if !retention.expires() {
            return Ok(());
        }
        let now = self.buffer.time().apparent();
        self.too_old += u32::from(!retention.keeps(0, timestamp, Moment::exact(now)));
        if timestamp >= END_OF_1970 {
            return Ok(());
        }
        let mut position = 0;
        if retention.counts_versions() {
            self.visit_versions(column, ReadOptions::FOREGROUND, |version| {
                position += u32::from(version.timestamp > timestamp);
                version.timestamp > timestamp
            })?;
        }
        check::age((&self.family(column).name, retention), position, timestamp, now)
    }

    /// The timestamp that makes a new cell its column's latest, even if another is dated in the future.
    #[cold]
    fn timestamp_after_latest(&mut self, column: Column<'m>) -> Result<Timestamp> {
        let is_replaced = matches!(self.pending.last_effect(column), Some(Effect::DeleteColumn));
        if is_replaced || self.mutation.is_dated_by_clock() {
            return Ok(self.assigned);
        }
        let (key, family, assigned) = (self.key, &self.family(column).name, self.assigned);
        let latest = self.reader(column)?.latest(key, family, column.qualifier)?;
        let Some(ahead) = latest.map(|cell| cell.timestamp()).filter(|time| *time > assigned)
        else {
            return Ok(assigned);
        };
        // Only one version is kept, so delete the old one rather than date the new one in the future.
        if self.retention(column).keeps_one_version() {
            self.pending.push(column, Timestamp::ZERO, Effect::DeleteColumn);
            return Ok(assigned);
        }
        let step = self.table.schema.granularity.step().as_micros() as i64;
        let next =
            ahead.as_micros().checked_add(step).map(Timestamp::from_micros).ok_or_else(|| {
                let name = ColumnName(family, column.qualifier);
                Error::invalid(format!("{name} has a version at the end of time, so `replace` it"))
            })?;
        self.table.note_future_cell(next);
        Ok(next)
    }

    fn delete_versions(&mut self, column: Column<'m>, times: TimeRange) -> Result<()> {
        let retention = self.retention(column);
        if times == TimeRange::ALL {
            self.pending.push(column, Timestamp::ZERO, Effect::DeleteColumn);
            return Ok(());
        }
        if times.is_empty() {
            return Ok(());
        }
        if self.pending.last_effect(column).is_some() {
            self.finish_delta()?;
        }
        // Versions beyond the rule's limit are still stored, below the oldest kept one. They must be
        // deleted too, or deleting newer ones would bring them back within the limit.
        if retention.counts_versions() && times.oldest > Timestamp::ZERO {
            let mut oldest_kept = Timestamp::MAX;
            self.visit_versions(column, ReadOptions::FOREGROUND, |version| {
                oldest_kept = version.timestamp;
                true
            })?;
            let pushed_out = TimeRange::new(..oldest_kept);
            if !pushed_out.is_empty() {
                self.pending.push(
                    column,
                    pushed_out.newest,
                    Effect::DeleteDownTo(pushed_out.oldest),
                );
            }
        }
        self.pending.push(column, times.newest, Effect::DeleteDownTo(times.oldest));
        Ok(())
    }

    /// The read of a read-modify-write. Starts a new version of the column with the value of its
    /// latest, or else `missing`, and returns that value for the caller to change.
    fn modify_latest(&mut self, column: Column<'m>, missing: Value<'_>) -> Result<&mut ValueBuf> {
        if let Some(Effect::PutComputed(index)) = self.pending.last_effect(column) {
            return Ok(&mut self.computed[index].value);
        }
        let (key, family) = (self.key, &self.family(column).name);
        let (time, reader) = (self.buffer.time(), self.reader(column)?);
        let latest = reader.latest(key, family, column.qualifier)?;
        let of_latest = || Filter::column(family, column.qualifier).then(Filter::latest(1));
        reader.check_nothing_hidden(time, || Query::key(key.bytes).filter(of_latest()))?;
        let timestamp =
            latest.as_ref().map_or(self.assigned, |cell| cell.timestamp().max(self.assigned));
        let value = latest.as_ref().map_or(missing, CellBuf::value);
        self.buffer.add_size(value.as_bytes().map_or(0, <[u8]>::len))?;
        Ok(self.put_computed(Computed {
            column,
            timestamp,
            value: value.into(),
            is_returned: true,
        }))
    }

    fn put_computed(&mut self, cell: Computed<'m>) -> &mut ValueBuf {
        let index = self.computed.len();
        self.pending.push(cell.column, cell.timestamp, Effect::PutComputed(index));
        self.computed.push(cell);
        &mut self.computed[index].value
    }

    fn accumulate(&mut self, column: Column<'m>, timestamp: Timestamp, input: i64) -> Result<()> {
        let Some(aggregate) = self.family(column).aggregate else { return Ok(()) };
        self.check_timestamp(column, timestamp)?;
        let mut state = None;
        let read_options =
            ReadOptions { times: TimeRange::new(timestamp..), ..ReadOptions::FOREGROUND };
        self.visit_versions(column, read_options, |version| {
            state = version
                .body
                .value()
                .and_then(Value::as_int)
                .filter(|_| version.timestamp == timestamp);
            version.timestamp > timestamp
        })?;
        let value = ValueBuf::Int(self.arithmetic(column).accumulate(aggregate, state, input)?);
        self.put_computed(Computed { column, timestamp, value, is_returned: false });
        Ok(())
    }

    /// A reader that sees what the operations so far have done to `column`.
    fn reader(&mut self, column: Column<'m>) -> Result<Reader<'_>> {
        if self.pending.deletes_row_or_family() || self.pending.last_effect(column).is_some() {
            self.finish_delta()?;
        }
        Ok(self.buffer.reader(self.table, self.key))
    }

    /// Visits the column's kept cells, newest first, until `visit` returns false. Cells that only a
    /// leap in doubt hides are included, since they may come back.
    fn visit_versions(
        &mut self,
        column: Column<'m>,
        read_options: ReadOptions,
        mut visit: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<()> {
        let (key, family) = (self.key, &self.family(column).name);
        let reader = Reader { now: self.buffer.time().trusted, ..self.reader(column)? };
        let (policy, mut deltas, mut merge) =
            (reader.policy(), Deltas::default(), Merge::default());
        reader.collect_deltas(key, read_options, &mut deltas)?;
        merge.start(&deltas, Deletes::Drop)?;
        if merge.find(&policy, family.as_bytes(), column.qualifier)? {
            while merge.next_version(&policy)? && visit(merge.entry()) {}
        }
        Ok(())
    }

    /// Adds the pending operations to the buffer as one delta.
    #[inline]
    fn finish_delta(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        Builder::with_scratch(|builder| {
            self.pending.build(&self.table.schema, &self.computed, builder);
            self.buffer.add(self.table, self.key, builder)
        })
    }

    /// The last result for each column that was incremented or appended to.
    fn returned_cells(&mut self) -> Option<Row> {
        self.computed.first()?;
        self.computed.retain(|cell| cell.is_returned);
        self.computed.first()?;
        self.computed.sort_by_key(|cell| cell.column);
        Builder::with_scratch(|builder| {
            for cell in self.computed.chunk_by(|a, b| a.column == b.column).filter_map(<[_]>::last)
            {
                let (family, qualifier) =
                    (&cell.column.family_in(&self.table.schema).name, cell.column.qualifier);
                builder.push(&Entry::new(
                    family.as_bytes(),
                    qualifier,
                    cell.timestamp,
                    cell.value.as_value().into(),
                ));
            }
            Some(builder.finish(self.key.bytes, false).into())
        })
    }
}
