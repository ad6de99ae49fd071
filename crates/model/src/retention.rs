//! Decides which cells the retention rules keep.
//!
//! A cell's *position* is the number of newer cells in its column. However a [`Rule`] is nested, it
//! amounts to a maximum age for each position, and that age never rises with the position.
//! [`Retention`] stores this step function. [`Rules`] holds one for each family, and a [`Policy`]
//! adds the time and the earlier rules that still apply to old data.

use std::sync::Arc;
use std::time::Duration;

use widerow_base::{Timestamp, micros};
use widerow_bytes::compare;

use crate::{Bounds, Family, Rule};

/// The maximum age that keeps every cell.
const FOREVER: i64 = i64::MAX;
/// The maximum age that keeps none.
const NEVER: i64 = -1;

/// A [`Rule`] in the form that reads apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The maximum age, in microseconds, of a column's newest cell.
    first_age: i64,
    /// Each position at which the maximum age drops, and the age from there on.
    steps: Vec<(u32, i64)>,
}

/// The retention of a family that has been dropped.
static KEEP_NOTHING: Retention = Retention { first_age: NEVER, steps: Vec::new() };

impl Retention {
    /// Compiles a validated rule.
    pub fn new(rule: &Rule) -> Self {
        let mut positions = Vec::new();
        version_limits(rule, &mut positions);
        positions.sort_unstable();
        let first_age = max_age(rule, 0);
        let mut steps: Vec<_> = positions.iter().map(|&at| (at, max_age(rule, at))).collect();
        steps.retain(|&(_, age)| age < first_age);
        steps.dedup_by_key(|&mut (_, age)| age);
        Self { first_age, steps }
    }

    /// A retention that keeps a cell only if all of `retentions` do.
    fn strictest<'a>(retentions: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let first_age = retentions.clone().map(|one| one.first_age).min().unwrap_or(NEVER);
        let first_step = retentions.filter_map(|one| Some(one.steps.first()?.0)).min();
        Self { first_age, steps: Vec::from_iter(first_step.map(|position| (position, NEVER))) }
    }

    /// Whether a cell with `position` newer ones in its column is kept.
    #[inline]
    pub fn keeps(&self, position: u32, timestamp: Timestamp, at: Moment) -> bool {
        let within = |age, now: Timestamp| {
            age == FOREVER
                || age != NEVER && timestamp.as_micros() >= now.as_micros().saturating_sub(age)
        };
        let step = self.steps.iter().take_while(|(from, _)| *from <= position).last();
        within(self.first_age, at.now) && step.is_none_or(|&(_, age)| within(age, at.older_now))
    }

    /// The rule as pairs of limits, in order of position. A cell is kept if, for some pair, it has
    /// fewer newer cells than the first and is no older than the second. `None` is no limit.
    pub fn limits(&self) -> impl Iterator<Item = (Option<u32>, Option<Duration>)> {
        let ends = self.steps.iter().map(|step| Some(step.0)).chain([None]);
        let ages = [self.first_age].into_iter().chain(self.steps.iter().map(|step| step.1));
        let limit = |age| (age != FOREVER).then(|| Duration::from_micros(age as u64));
        ends.zip(ages).filter(|(_, age)| *age != NEVER).map(move |(end, age)| (end, limit(age)))
    }

    /// Whether keeping a cell can depend on the number of newer ones.
    pub fn counts_versions(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Whether no cell but a column's newest is ever kept.
    #[inline]
    pub fn keeps_one_version(&self) -> bool {
        self.steps.first() == Some(&(1, NEVER))
    }

    /// Whether keeping a cell can depend on the clock.
    pub fn expires(&self) -> bool {
        let ages = self.steps.iter().map(|&(_, age)| age).chain([self.first_age]);
        ages.into_iter().any(|age| age != FOREVER && age != NEVER)
    }

    /// Whether `bounds` prove that every cell within them is kept, if no others exist.
    #[inline]
    pub fn keeps_all(&self, bounds: &Bounds, at: Moment) -> bool {
        bounds.depth == 0 || self.keeps(bounds.depth - 1, bounds.times.oldest, at)
    }

    /// Whether `bounds` prove that no cell within them is kept, whatever others exist.
    pub fn keeps_none(&self, bounds: &Bounds, at: Moment) -> bool {
        bounds.depth == 0 || !self.keeps(0, bounds.times.newest, at)
    }
}

/// Collects the number of each `MaxVersions` in `rule`.
fn version_limits(rule: &Rule, out: &mut Vec<u32>) {
    match rule {
        Rule::MaxVersions(versions) => out.push(*versions),
        Rule::Union(members) | Rule::Intersection(members) => {
            members.iter().for_each(|member| version_limits(member, out));
        }
        Rule::KeepAll | Rule::MaxAge(_) => {}
    }
}

/// The maximum age, in microseconds, that `rule` allows at `position`.
fn max_age(rule: &Rule, position: u32) -> i64 {
    let of = |member| max_age(member, position);
    match rule {
        Rule::MaxVersions(versions) if position >= *versions => NEVER,
        Rule::MaxVersions(_) | Rule::KeepAll => FOREVER,
        Rule::MaxAge(age) => micros(*age),
        Rule::Union(members) => members.iter().map(of).min().unwrap_or(FOREVER),
        Rule::Intersection(members) => members.iter().map(of).max().unwrap_or(FOREVER),
    }
}

/// The time at which a rule is applied.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    now: Timestamp,
    /// The time for the maximum ages that apply only below a column's newest cell.
    older_now: Timestamp,
}

impl Moment {
    /// For a merge that sees every delete of versions made so far.
    #[inline]
    pub fn exact(now: Timestamp) -> Self {
        Self { now, older_now: now }
    }

    /// For a merge that sees only the deletes of versions made up to `seen_until`. A later delete
    /// may have made an old cell its column's newest, so ages that depend on the position are
    /// measured at that time instead of `now`.
    #[inline]
    pub fn with_unseen_deletes(now: Timestamp, seen_until: Timestamp) -> Self {
        Self { now, older_now: seen_until.min(now) }
    }
}

/// The retention of each family of a table, in the order of their names.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    families: Arc<[(Box<[u8]>, Retention)]>,
    /// Keeps only what every family does.
    strictest: Arc<Retention>,
    expires: bool,
}

impl Rules {
    /// Compiles the rules of `families`, which are sorted by name.
    pub fn new(families: &[Family]) -> Self {
        let compile =
            |family: &Family| (family.name.as_bytes().into(), Retention::new(&family.rule));
        let families: Arc<[(_, Retention)]> = families.iter().map(compile).collect();
        let retentions = || families.iter().map(|(_, retention)| retention);
        let strictest = Retention::strictest(retentions()).into();
        Self { expires: retentions().any(Retention::expires), strictest, families }
    }

    /// The index of the family of this name.
    #[inline]
    pub fn find(&self, family: &[u8]) -> Option<usize> {
        self.families.binary_search_by(|(name, _)| compare(name, family)).ok()
    }

    /// The retention at an index from [`Self::find`]. A missing family keeps nothing.
    #[inline]
    pub fn at(&self, index: Option<usize>) -> &Retention {
        index.map_or(&KEEP_NOTHING, |index| &self.families[index].1)
    }

    /// The retention of the family of this name.
    #[inline]
    pub fn of(&self, family: &[u8]) -> &Retention {
        self.at(self.find(family))
    }

    /// Whether any answer can depend on the clock.
    #[inline]
    pub fn expires(&self) -> bool {
        self.expires
    }

    /// Whether any family's rule counts versions.
    pub fn counts_versions(&self) -> bool {
        self.strictest.counts_versions()
    }
}

/// A past change of a table's rules. Data written before it is first read under the old rules, at
/// the time of the change, so that the cells that they had removed stay removed.
#[derive(Clone, Debug)]
pub struct Barrier {
    /// The barrier applies to deltas of lower epochs.
    pub epoch: u64,
    /// The families that survived the change, with their old rules.
    pub families: Arc<[Family]>,
    /// Those rules, compiled.
    pub rules: Rules,
    /// The clock at the change.
    pub clock: Timestamp,
}

impl Barrier {
    /// A barrier for `families`, which are sorted by name.
    pub fn new(epoch: u64, families: Vec<Family>, clock: Timestamp) -> Self {
        Self { epoch, rules: Rules::new(&families), families: families.into(), clock }
    }
}

/// Everything that decides which cells a merge keeps, apart from deletes.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    /// The barriers, oldest first. A merge that applies one must include every delta older than it.
    pub barriers: &'a [Barrier],
    /// The current rules, which are applied after the barriers.
    pub rules: &'a Rules,
    /// When `rules` are applied.
    pub at: Moment,
}

impl Policy<'_> {
    /// Whether a row's only delta, of `epoch`, provably keeps every cell, whichever families it
    /// has. A delta that is newer than all barriers can hold only current families.
    #[inline]
    pub fn keeps_any_family(&self, epoch: u64, bounds: &Bounds) -> bool {
        self.barriers.last().is_none_or(|newest| newest.epoch <= epoch)
            && self.rules.strictest.keeps_all(bounds, self.at)
    }

    /// Whether the current rules keep a column's newest cell. The table must have `family`.
    #[inline]
    pub fn keeps_newest(&self, family: &[u8], timestamp: Timestamp) -> bool {
        let keeps = |retention: &Retention| retention.keeps(0, timestamp, self.at);
        keeps(&self.rules.strictest) || keeps(self.rules.of(family))
    }

    /// Whether a row's only delta, of `epoch`, provably keeps every cell of `family`.
    #[inline]
    pub fn keeps_all(&self, epoch: u64, family: &[u8], bounds: &Bounds) -> bool {
        self.rules.of(family).keeps_all(bounds, self.at)
            && self.barriers_after(epoch).all(|barrier| {
                barrier.rules.of(family).keeps_all(bounds, Moment::exact(barrier.clock))
            })
    }

    /// Whether a delta of `epoch` provably keeps no cell of `family`.
    pub fn keeps_none(&self, epoch: u64, family: &[u8], bounds: &Bounds) -> bool {
        self.rules.of(family).keeps_none(bounds, self.at)
            || self.barriers_after(epoch).any(|barrier| {
                barrier.rules.of(family).keeps_none(bounds, Moment::exact(barrier.clock))
            })
    }

    fn barriers_after(&self, epoch: u64) -> impl Iterator<Item = &Barrier> {
        self.barriers.iter().filter(move |barrier| epoch < barrier.epoch)
    }
}
