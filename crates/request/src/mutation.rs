//! A mutation of one row: how users build it, and how it stores its operations.

use std::fmt;
use std::ops::{Range, RangeBounds};

use smallvec::SmallVec;
use widerow_bytes::equal;
use widerow_model::{AsValue, StoredValue, TimeRange, Timestamp, Value};

use crate::condition::Condition;
use crate::operation::Operation;

const MIXED_CONDITIONS: &str =
    "has both `require` and `when`; give the requirement a mutation of its own, in a batch";

/// An ordered list of operations on one row, applied whole or not at all.
///
/// Operations that name no timestamp share one, which the engine assigns at the commit.
#[derive(Clone, PartialEq)]
#[must_use = "a mutation does nothing until it is applied"]
pub struct Mutation(
    // Boxed because every builder method moves it, and moving `Parts` costs more than the method.
    Box<Parts>,
);

#[derive(Clone, Default, PartialEq)]
struct Parts {
    // Names and values share two buffers, so a cell costs no allocation of its own.
    bytes: Vec<u8>,
    text: String,
    key_len: usize,
    steps: SmallVec<[Step; 8]>,
    /// How many steps came before `otherwise`.
    otherwise_at: Option<usize>,
    condition: Option<Box<Condition>>,
    /// How many steps came before the condition.
    condition_at: usize,
    /// Set when a builder method is called out of order. The commit reports it.
    misuse: Option<&'static str>,
    is_required: bool,
    is_untyped: bool,
    is_dated_by_clock: bool,
    token: Option<Range<usize>>,
    later_than: Option<Box<(String, Vec<u8>)>>,
}

/// An [`Operation`] whose names and value are ranges of the mutation's buffers.
#[derive(Clone, PartialEq)]
struct Step {
    family: Range<usize>,
    qualifier: Range<usize>,
    action: Action,
}

#[derive(Clone, PartialEq)]
enum Action {
    Set(Option<Timestamp>, StoredValue<Range<usize>>),
    DeleteVersions(TimeRange),
    DeleteFamily,
    DeleteRow,
    Increment(i64),
    Append(StoredValue<Range<usize>>),
    Accumulate(Timestamp, i64),
}

impl Mutation {
    /// Starts a mutation of the row with this key.
    pub fn row(key: impl AsRef<[u8]>) -> Self {
        let key = key.as_ref();
        let (mut bytes, text) = (Vec::with_capacity(key.len() + 384), String::with_capacity(96));
        bytes.extend_from_slice(key);
        Self(Box::new(Parts { bytes, text, key_len: key.len(), ..Parts::default() }))
    }

    /// Resets this to an empty mutation of another row, keeping its allocations.
    pub fn restart(&mut self, key: &[u8]) {
        self.0.bytes.clear();
        self.0.bytes.extend_from_slice(key);
        self.0.text.clear();
        self.0.steps.clear();
        (self.0.key_len, self.0.is_required, self.0.is_untyped) = (key.len(), false, false);
        (self.0.otherwise_at, self.0.condition, self.0.token, self.0.later_than) =
            (None, None, None, None);
        (self.0.condition_at, self.0.misuse, self.0.is_dated_by_clock) = (0, None, false);
    }

    /// Writes a new version of a column, which is then its latest.
    ///
    /// If the column has a version dated in the future, the new one is dated just after it. In a
    /// family that keeps one version, it replaces that one and is dated now.
    #[inline(always)]
    pub fn set(self, family: &str, qualifier: impl AsRef<[u8]>, value: impl AsValue) -> Self {
        let (qualifier, value) = (qualifier.as_ref(), value.as_value());
        self.with(Operation::Set { family, qualifier, timestamp: None, value })
    }

    /// Writes the version of a column at `timestamp`, in place of any that is there.
    pub fn set_at(
        self,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        timestamp: Timestamp,
        value: impl AsValue,
    ) -> Self {
        let (qualifier, value) = (qualifier.as_ref(), value.as_value());
        self.with(Operation::Set { family, qualifier, timestamp: Some(timestamp), value })
    }

    /// Deletes a column and then sets it, which leaves exactly one cell. It reads nothing.
    pub fn replace(self, family: &str, qualifier: impl AsRef<[u8]>, value: impl AsValue) -> Self {
        self.delete_column(family, &qualifier).set(family, qualifier, value)
    }

    /// Deletes the versions of a column that lie in a range of timestamps.
    pub fn delete_versions(
        self,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        times: impl RangeBounds<Timestamp>,
    ) -> Self {
        let (qualifier, times) = (qualifier.as_ref(), TimeRange::new(times));
        self.with(Operation::DeleteVersions { family, qualifier, times })
    }

    /// Deletes every version of a column.
    pub fn delete_column(self, family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        self.delete_versions(family, qualifier, ..)
    }

    /// Deletes the row's cells in one family.
    pub fn delete_family(self, family: &str) -> Self {
        self.with(Operation::DeleteFamily { family })
    }

    /// Deletes all the row's cells.
    pub fn delete_row(self) -> Self {
        self.with(Operation::DeleteRow)
    }

    /// Adds `amount` to a column's latest version, or to 0, and writes the sum as the newest.
    ///
    /// The mutation fails if that version is not [an integer](Value::to_int), if the sum overflows,
    /// or if it also sets or deletes the column. [`Outcome::counter`](crate::Outcome::counter)
    /// gives the sum.
    pub fn increment(self, family: &str, qualifier: impl AsRef<[u8]>, amount: i64) -> Self {
        self.with(Operation::Increment { family, qualifier: qualifier.as_ref(), amount })
    }

    /// Adds bytes or text to the end of a column's latest version, and writes that as the newest.
    ///
    /// The result is text if both parts are. A number or a boolean on either side is an error.
    pub fn append(self, family: &str, qualifier: impl AsRef<[u8]>, suffix: impl AsValue) -> Self {
        let (qualifier, suffix) = (qualifier.as_ref(), suffix.as_value());
        self.with(Operation::Append { family, qualifier, suffix })
    }

    /// Combines `input` with the cell at `timestamp` of a sum, min or max family.
    pub fn accumulate(
        self,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        timestamp: Timestamp,
        input: i64,
    ) -> Self {
        self.with(Operation::Accumulate { family, qualifier: qualifier.as_ref(), timestamp, input })
    }

    /// Applies the operations only if `condition` holds for the row. Consecutive calls must all
    /// hold. Put the operations either all after the conditions or all before them.
    ///
    /// A mutation makes one choice. For a second, use another mutation in a batch.
    pub fn when(mut self, condition: impl Into<Condition>) -> Self {
        if self.0.condition.is_none() {
            self.0.condition_at = self.0.steps.len();
        } else if self.0.is_required {
            self.0.misuse = Some(MIXED_CONDITIONS);
        } else if self.0.condition_at < self.0.steps.len() {
            self.0.misuse = Some("has operations between two calls of `when`");
        }
        if self.0.otherwise_at.is_some() {
            self.0.misuse = Some("has a `when` after `otherwise`");
        }
        self.and_condition(condition.into())
    }

    /// Fails the whole commit with [`ConditionFailed`](widerow_model::ErrorKind::ConditionFailed)
    /// unless `condition` holds for the row as it was before this mutation. This lets one row guard
    /// a batch. It cannot be combined with [`Self::when`] or [`Self::otherwise`].
    pub fn require(mut self, condition: impl Into<Condition>) -> Self {
        if self.0.condition.is_some() && !self.0.is_required {
            self.0.misuse = Some(MIXED_CONDITIONS);
        }
        self.0.is_required = true;
        self.and_condition(condition.into())
    }

    fn and_condition(mut self, condition: Condition) -> Self {
        self.0.condition = Some(Box::new(match self.0.condition.take() {
            Some(earlier) => Condition::All(vec![*earlier, condition]),
            None => condition,
        }));
        self
    }

    /// What is wrong with the order of the builder calls, if anything. The text follows "the mutation".
    #[inline]
    pub(crate) fn misuse(&self) -> Option<&'static str> {
        let Parts { steps, otherwise_at, condition, condition_at, is_required, .. } = &*self.0;
        let then_len = otherwise_at.unwrap_or(steps.len());
        self.0.misuse.or(match (condition, otherwise_at) {
            (None, Some(_)) if then_len < steps.len() => {
                Some("has operations after `otherwise`, but no condition")
            }
            (Some(_), Some(_)) if *is_required => {
                Some("has an `otherwise`, which cannot run after `require`; use `when`")
            }
            (Some(_), _) if !is_required && (1..then_len).contains(condition_at) => {
                Some("has operations both before and after `when`, which governs them all")
            }
            _ => None,
        })
    }

    /// Makes the assigned timestamp later than that of this column's latest cell, even if that
    /// puts it ahead of the clock. Mutations that also set the column thus never share a timestamp.
    pub fn later_than(mut self, family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        if self.0.later_than.is_some() {
            self.0.misuse = Some("has a second `later_than`");
        }
        self.0.later_than = Some(Box::new((family.into(), qualifier.as_ref().into())));
        self
    }

    /// Makes increments and appends treat values as [bytes](Value::to_bytes), as Bigtable does. Any
    /// eight bytes can be incremented, anything can be appended to, sums wrap around, and the
    /// mutation may also change an incremented column in other ways.
    pub fn untyped(mut self) -> Self {
        self.0.is_untyped = true;
        self
    }

    /// Dates cells by the clock even in a column that has a later version, which then stays the
    /// latest. That is the rule of Bigtable's and Tablestore's protocols.
    pub fn dated_by_clock(mut self) -> Self {
        self.0.is_dated_by_clock = true;
        self
    }

    /// Starts the list of operations that apply when the condition does not hold.
    pub fn otherwise(mut self) -> Self {
        if self.0.otherwise_at.is_some() {
            self.0.misuse = Some("has a second `otherwise`");
        }
        self.0.otherwise_at.get_or_insert(self.0.steps.len());
        self
    }

    /// Makes the mutation safe to send again: for fifteen minutes, even across restarts, a repeat
    /// changes nothing and gets the first [`Outcome`](crate::Outcome). A different mutation of this
    /// row with the same token is refused. A mutation that fails does not use up its token.
    pub fn idempotency_token(mut self, token: impl AsRef<[u8]>) -> Self {
        self.0.token = Some(self.store_bytes(token.as_ref()));
        self
    }

    /// Adds any operation.
    #[inline(always)]
    pub fn with(mut self, operation: Operation<'_>) -> Self {
        self.push(operation);
        self
    }

    /// Adds any operation, in place.
    #[inline(always)]
    pub fn push(&mut self, operation: Operation<'_>) {
        let (family, qualifier, action) = match operation {
            Operation::Set { family, qualifier, timestamp, value } => {
                (family, qualifier, Action::Set(timestamp, self.store_value(value)))
            }
            Operation::DeleteVersions { family, qualifier, times } => {
                (family, qualifier, Action::DeleteVersions(times))
            }
            Operation::DeleteFamily { family } => (family, &[][..], Action::DeleteFamily),
            Operation::DeleteRow => ("", &[][..], Action::DeleteRow),
            Operation::Increment { family, qualifier, amount } => {
                (family, qualifier, Action::Increment(amount))
            }
            Operation::Append { family, qualifier, suffix } => {
                (family, qualifier, Action::Append(self.store_value(suffix)))
            }
            Operation::Accumulate { family, qualifier, timestamp, input } => {
                (family, qualifier, Action::Accumulate(timestamp, input))
            }
        };
        // Consecutive operations on one family share its name.
        let last = self.0.steps.last().map(|step| step.family.clone());
        let same =
            last.filter(|last| equal(&self.0.text.as_bytes()[last.clone()], family.as_bytes()));
        let (family, qualifier) =
            (same.unwrap_or_else(|| self.store_text(family)), self.store_bytes(qualifier));
        self.0.steps.push(Step { family, qualifier, action });
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.0.bytes[..self.0.key_len]
    }

    /// The condition, if there is one.
    #[inline]
    pub fn condition(&self) -> Option<&Condition> {
        self.0.condition.as_deref()
    }

    /// Whether the commit fails if the condition does not hold.
    #[inline]
    pub fn is_required(&self) -> bool {
        self.0.is_required
    }

    /// Whether it was made [untyped](Self::untyped).
    #[inline]
    pub fn is_untyped(&self) -> bool {
        self.0.is_untyped
    }

    /// Whether it is [dated by the clock](Self::dated_by_clock) alone.
    #[inline]
    pub fn is_dated_by_clock(&self) -> bool {
        self.0.is_dated_by_clock
    }

    /// The family and qualifier given to [`Self::later_than`], if any.
    #[inline]
    pub fn preceding_column(&self) -> Option<(&str, &[u8])> {
        self.0.later_than.as_deref().map(|(family, qualifier)| (&**family, &**qualifier))
    }

    /// The idempotency token, if there is one.
    #[inline]
    pub fn token(&self) -> Option<&[u8]> {
        self.0.token.clone().map(|range| &self.0.bytes[range])
    }

    /// The operations that apply if the condition's result is `matched`. Without a condition, the
    /// result counts as true.
    #[inline]
    pub fn operations(&self, matched: bool) -> impl ExactSizeIterator<Item = Operation<'_>> {
        let (then, otherwise) =
            self.0.steps.split_at(self.0.otherwise_at.unwrap_or(self.0.steps.len()));
        (if matched { then } else { otherwise }).iter().map(|step| self.operation(step))
    }

    /// The bytes of the key, names and values.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.0.bytes.len() + self.0.text.len()
    }

    #[inline(always)]
    fn operation(&self, step: &Step) -> Operation<'_> {
        let family = &self.0.text[step.family.clone()];
        let qualifier = &self.0.bytes[step.qualifier.clone()];
        match step.action {
            Action::Set(timestamp, ref value) => {
                Operation::Set { family, qualifier, timestamp, value: self.value(value) }
            }
            Action::DeleteVersions(times) => Operation::DeleteVersions { family, qualifier, times },
            Action::DeleteFamily => Operation::DeleteFamily { family },
            Action::DeleteRow => Operation::DeleteRow,
            Action::Increment(amount) => Operation::Increment { family, qualifier, amount },
            Action::Append(ref suffix) => {
                Operation::Append { family, qualifier, suffix: self.value(suffix) }
            }
            Action::Accumulate(timestamp, input) => {
                Operation::Accumulate { family, qualifier, timestamp, input }
            }
        }
    }

    #[inline]
    fn value(&self, stored: &StoredValue<Range<usize>>) -> Value<'_> {
        match *stored {
            StoredValue::Bytes(ref range) => Value::Bytes(&self.0.bytes[range.clone()]),
            StoredValue::Text(ref range) => Value::Text(&self.0.text[range.clone()]),
            StoredValue::Int(number) => Value::Int(number),
            StoredValue::Float(number) => Value::Float(number),
            StoredValue::Bool(truth) => Value::Bool(truth),
        }
    }

    #[inline]
    fn store_value(&mut self, value: Value<'_>) -> StoredValue<Range<usize>> {
        match value {
            Value::Bytes(bytes) => StoredValue::Bytes(self.store_bytes(bytes)),
            Value::Text(text) => StoredValue::Text(self.store_text(text)),
            Value::Int(number) => StoredValue::Int(number),
            Value::Float(number) => StoredValue::Float(number),
            Value::Bool(truth) => StoredValue::Bool(truth),
        }
    }

    #[inline]
    fn store_bytes(&mut self, bytes: &[u8]) -> Range<usize> {
        self.0.bytes.extend_from_slice(bytes);
        self.0.bytes.len() - bytes.len()..self.0.bytes.len()
    }

    #[inline]
    fn store_text(&mut self, text: &str) -> Range<usize> {
        self.0.text.push_str(text);
        self.0.text.len() - text.len()..self.0.text.len()
    }
}

impl fmt::Debug for Mutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutation")
            .field("key", &format_args!("\"{}\"", self.key().escape_ascii()))
            .field("token", &self.token())
            .field("condition", &self.0.condition)
            .field("is_required", &self.0.is_required)
            .field("is_untyped", &self.0.is_untyped)
            .field("is_dated_by_clock", &self.0.is_dated_by_clock)
            .field("later_than", &self.0.later_than)
            .field("then", &Vec::from_iter(self.operations(true)))
            .field("otherwise", &Vec::from_iter(self.operations(false)))
            .finish()
    }
}
