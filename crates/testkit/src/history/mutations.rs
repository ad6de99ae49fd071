//! Generating keys, timestamps, values and mutations. A few are invalid on purpose.

use std::time::Duration;

use widerow::{AsValue, KeyRange, Mutation, Operation, TimeRange, Timestamp, ValueBuf};

use super::generate::{DURABILITIES, Generator, YEAR};
use super::{Commit, Name};

impl Generator<'_, '_> {
    pub fn commit(&mut self) -> Commit {
        if !self.repeatable.is_empty() && self.choices.one_in(8) {
            return self.repeatable[self.choices.below(self.repeatable.len())].clone();
        }
        let most = self.choices.pick(&[1, 1, 1, 3 + self.profile.keys / 8]);
        let has_tokens = self.uses_tokens && self.choices.one_in(5);
        let token = |g: &mut Self| vec![b'a' + g.choices.below(12) as u8];
        let of_batch = (has_tokens && self.choices.one_in(2)).then(|| token(self));
        let batch = self.several(1..=most, |g| {
            let table = g.table();
            let mutation = g.mutation(table, most > 1);
            match has_tokens && of_batch.is_none() != g.choices.one_in(10) {
                true => (table, mutation.idempotency_token(token(g))),
                false => (table, mutation),
            }
        });
        let durability = self.sometimes(3, |g| g.choices.pick(&DURABILITIES));
        let commit =
            Commit { batch, token: of_batch, durability, through_table: self.choices.one_in(2) };
        self.repeatable.extend(has_tokens.then(|| commit.clone()));
        commit
    }

    pub fn mutation(&mut self, table: Name, in_batch: bool) -> Mutation {
        let key = if self.choices.one_in(250) { Vec::new() } else { self.key() };
        let mut mutation = Mutation::row(key);
        // An increment makes many other operations invalid, so most mutations have none.
        let may_increment = self.choices.one_in(if in_batch { 12 } else { 3 });
        self.push_operations(&mut mutation, table, may_increment);
        if self.choices.one_in(6) {
            mutation = mutation.when(self.condition(2)).otherwise();
            self.push_operations(&mut mutation, table, may_increment);
        } else if self.choices.one_in(30) {
            mutation = mutation.require(self.condition(2));
        }
        if self.choices.one_in(8) { mutation.dated_by_clock() } else { mutation }
    }

    fn push_operations(&mut self, mutation: &mut Mutation, table: Name, may_increment: bool) {
        let most = self.choices.pick(&[1, self.profile.operations]);
        let fewest = usize::from(!self.choices.one_in(20));
        let may_fail = most <= 3 || self.choices.one_in(8);
        for _ in 0..self.choices.within(fewest..=most) {
            self.push_operation(mutation, table, may_increment && may_fail, may_fail);
        }
    }

    fn push_operation(
        &mut self,
        mutation: &mut Mutation,
        table: Name,
        may_increment: bool,
        may_fail: bool,
    ) {
        #[derive(Clone, Copy)]
        enum Kind {
            SetAt,
            Set,
            Replace,
            DeleteVersions,
            DeleteColumn,
            DeleteFamily,
            DeleteRow,
            Increment,
            Append,
        }
        // Long lists of operations delete less often, or they would leave few cells.
        let scale = self.profile.operations.div_ceil(4);
        let kind = self.choices.weighted(&[
            (24 * scale, Kind::SetAt),
            (12 * scale, Kind::Set),
            (3, Kind::Replace),
            (if self.profile.stresses_rules { 18 } else { 7 } + scale, Kind::DeleteVersions),
            (2, Kind::DeleteColumn),
            (if self.profile.is_bulky { 12 } else { 1 }, Kind::DeleteFamily),
            (if self.profile.empties_rows { 150 } else { 1 }, Kind::DeleteRow),
            (if may_increment { 30 } else { 0 }, Kind::Increment),
            (if may_fail { 4 } else { 0 }, Kind::Append),
        ]);
        let (family, qualifier) = (self.family_name(), &*self.qualifier());
        let is_aggregate =
            self.known_family(table, family).is_some_and(|it| it.aggregate.is_some());
        let accumulates = is_aggregate != (may_fail && self.choices.one_in(60));
        let value = self.value();
        let value = value.as_value();
        let delete = |times| Operation::DeleteVersions { family, qualifier, times };
        let set = |timestamp| Operation::Set { family, qualifier, timestamp, value };
        let operation = match kind {
            Kind::DeleteVersions => delete(self.time_range()),
            Kind::DeleteColumn => delete(TimeRange::ALL),
            Kind::DeleteFamily => Operation::DeleteFamily { family },
            Kind::DeleteRow => Operation::DeleteRow,
            _ if accumulates => {
                let (timestamp, input) = (self.timestamp(may_fail), self.number());
                Operation::Accumulate { family, qualifier, timestamp, input }
            }
            Kind::SetAt => set(Some(self.timestamp(may_fail))),
            Kind::Set => set(None),
            Kind::Replace => {
                mutation.push(delete(TimeRange::ALL));
                set(None)
            }
            Kind::Increment => Operation::Increment { family, qualifier, amount: self.number() },
            Kind::Append if value.as_bytes().is_none() && !self.choices.one_in(8) => {
                Operation::Append { family, qualifier, suffix: "+".as_value() }
            }
            Kind::Append => Operation::Append { family, qualifier, suffix: value },
        };
        if let Operation::Set { timestamp, .. } = operation {
            self.written.push(timestamp.unwrap_or(self.clock));
        }
        mutation.push(operation);
    }

    pub fn key(&mut self) -> Vec<u8> {
        name(self.choices.below(self.profile.keys))
    }

    pub fn qualifier(&mut self) -> Vec<u8> {
        match self.choices.below(self.profile.qualifiers) {
            1 => Vec::new(),
            index => name(index),
        }
    }

    pub fn key_range(&mut self) -> KeyRange {
        self.range_of(Self::key)
    }

    pub fn range_of(&mut self, name: fn(&mut Self) -> Vec<u8>) -> KeyRange {
        let (a, b) = (name(self), name(self));
        let (low, high) = ((&a).min(&b), (&a).max(&b));
        match self.choices.below(8) {
            0 => KeyRange::ALL,
            1 => KeyRange::key(&a),
            2 => KeyRange::prefix(&a[..self.choices.within(0..=a.len())]),
            3 => KeyRange::new::<&Vec<u8>>(&a..),
            4 => KeyRange::new::<&Vec<u8>>(..&a),
            5 => KeyRange::new::<&Vec<u8>>(&a..&b),
            _ => KeyRange::new::<&Vec<u8>>(low..=high),
        }
    }

    /// A timestamp, usually on a coarse grid around the present, so that writes and deletes collide
    /// and cells reach their maximum age exactly.
    pub fn timestamp(&mut self, may_be_odd: bool) -> Timestamp {
        let steps = self.profile.versions_a_second;
        let back = self.choices.below(if self.profile.exposes_old_versions { 4 } else { 7 });
        let seconds = self.clock.as_millis() / 1000 + 1 - back as i64;
        let millis = seconds * 1000 + (self.choices.below(steps) * 1000 / steps) as i64;
        let usual = Timestamp::from_millis(millis);
        if !(may_be_odd && self.choices.one_in(12)) {
            return usual;
        }
        self.choices.pick(&[
            Timestamp::ZERO,
            Timestamp::from_secs(1),
            Timestamp::from_secs(400 * 86_400),
            Timestamp::from_millis(Timestamp::MAX.as_millis()),
            Timestamp::MAX,
            Timestamp::from_millis(-1),
            usual.saturating_add(YEAR + Duration::from_mins(5)),
            usual.saturating_add(Duration::from_micros(1)),
            usual.saturating_add(Duration::from_micros(3)),
        ])
    }

    pub fn time_range(&mut self) -> TimeRange {
        let recent = &self.written[self.written.len().saturating_sub(4)..];
        if !recent.is_empty() && (self.profile.exposes_old_versions || self.choices.one_in(3)) {
            let time = self.choices.pick(recent);
            let end = time.saturating_add(Duration::from_secs(1));
            return self.choices.pick(&[TimeRange::new(time..), TimeRange::new(time..end)]);
        }
        let (a, b) = (self.timestamp(true), self.timestamp(false));
        match self.choices.below(8) {
            0 => TimeRange::new(..=a),
            1 | 2 => TimeRange::new(a..),
            3 => TimeRange::new(a..b),
            4 => TimeRange::new(a.min(b)..=a.max(b)),
            5 => TimeRange::new(a..a.saturating_add(Duration::from_secs(1))),
            _ => TimeRange::new(a..=a),
        }
    }

    fn number(&mut self) -> i64 {
        match self.choices.one_in(20) {
            true => self.choices.pick(&[i64::MAX, i64::MIN]),
            false => self.choices.below(100) as i64 - 20,
        }
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        // Eight bytes can be incremented as a counter.
        let length = if self.choices.one_in(4) { 8..=8 } else { 0..=3 };
        self.several(length, |g| g.choices.pick(b"ab\n\0\xff"))
    }

    pub fn value(&mut self) -> ValueBuf {
        // Some values are longer than a small block, and most of those longer than a disk sector.
        if self.choices.one_in(if self.profile.is_bulky { 3 } else { 24 }) {
            return ValueBuf::Text("a".repeat(self.choices.within(20..=2500)));
        }
        match self.choices.below(23) {
            0..14 => ValueBuf::Int(self.number()),
            14..17 => ValueBuf::Bytes(self.bytes()),
            17..21 => ValueBuf::Text(self.choices.pick(&["a", "ab", "b", "", "é"]).into()),
            21 => ValueBuf::Float(self.number() as f64 / 2.0),
            _ => ValueBuf::Bool(self.choices.one_in(2)),
        }
    }
}

/// Names that are prefixes of each other, end in the extreme bytes, or differ only far in.
fn name(index: usize) -> Vec<u8> {
    const AWKWARD: [&[u8]; 8] =
        [b"b", b"a", b"b\0", b"\xff", b"ab", b"b\xff", b"\0", b"a-long-shared-prefix"];
    match AWKWARD.get(index) {
        Some(name) => name.to_vec(),
        None if index.is_multiple_of(2) => format!("a-long-shared-prefix-{index}").into(),
        None => format!("b{index}").into(),
    }
}
