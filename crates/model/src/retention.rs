//! The one retention function.
//!
//! However rules are nested, a cell that is further from the newest, or older, is never kept in
//! place of one that is nearer or younger. So a rule is a staircase: for each position in a
//! column, the greatest age that a cell there may have.

use std::sync::Arc;
use std::time::Duration;

use widerow_base::micros;
use widerow_bytes::compare;

use crate::{Bounds, Family, Rule, Timestamp};

const FOREVER: i64 = i64::MAX;
const NEVER: i64 = -1;

/// A [`Rule`] in the form that reads apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The greatest age in microseconds of a column's newest cell.
    first_age: i64,
    /// Each position at which the greatest age drops, and what it drops to.
    steps: Vec<(u32, i64)>,
}

/// What a family that no longer exists keeps.
static NOTHING: Retention = Retention { first_age: NEVER, steps: Vec::new() };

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

    /// One that keeps no more than any of `retentions`.
    fn strictest<'a>(retentions: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let first_age = retentions.clone().map(|one| one.first_age).min().unwrap_or(NEVER);
        let first_step = retentions.filter_map(|one| Some(one.steps.first()?.0)).min();
        Self { first_age, steps: Vec::from_iter(first_step.map(|position| (position, NEVER))) }
    }

    /// Whether a cell with `position` newer ones in its column is kept.
    #[inline(always)]
    pub fn keeps(&self, position: u32, timestamp: Timestamp, at: Moment) -> bool {
        let within = |age, now: Timestamp| {
            age == FOREVER
                || age != NEVER && timestamp.as_micros() >= now.as_micros().saturating_sub(age)
        };
        let step = self.steps.iter().take_while(|(from, _)| *from <= position).last();
        within(self.first_age, at.now) && step.is_none_or(|&(_, age)| within(age, at.for_older))
    }

    /// The staircase, from the top: a cell is kept if, for some step, it has fewer than so many
    /// newer cells and is at most so old. `None` is no limit.
    pub fn stairs(&self) -> impl Iterator<Item = (Option<u32>, Option<Duration>)> {
        let ends = self.steps.iter().map(|step| Some(step.0)).chain([None]);
        let ages = [self.first_age].into_iter().chain(self.steps.iter().map(|step| step.1));
        let limit = |age| (age != FOREVER).then(|| Duration::from_micros(age as u64));
        ends.zip(ages).filter(|(_, age)| *age != NEVER).map(move |(end, age)| (end, limit(age)))
    }

    /// Whether a cell's fate can depend on the cells above it.
    pub fn counts_versions(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Whether no cell but a column's newest is ever kept.
    #[inline]
    pub fn keeps_one_version(&self) -> bool {
        self.steps.first() == Some(&(1, NEVER))
    }

    /// Whether a cell's fate can depend on the clock.
    pub fn expires(&self) -> bool {
        let ages = self.steps.iter().map(|&(_, age)| age).chain([self.first_age]);
        ages.into_iter().any(|age| age != FOREVER && age != NEVER)
    }

    /// Whether `bounds` prove that every cell within them is kept, if no others exist.
    #[inline(always)]
    pub fn keeps_all(&self, bounds: &Bounds, at: Moment) -> bool {
        bounds.depth == 0 || self.keeps(bounds.depth - 1, bounds.times.oldest, at)
    }

    /// Whether `bounds` prove that no cell within them is kept, whatever others exist.
    pub fn keeps_none(&self, bounds: &Bounds, at: Moment) -> bool {
        bounds.depth == 0 || !self.keeps(0, bounds.times.newest, at)
    }
}

fn version_limits(rule: &Rule, out: &mut Vec<u32>) {
    match rule {
        Rule::MaxVersions(versions) => out.push(*versions),
        Rule::Union(members) | Rule::Intersection(members) => {
            members.iter().for_each(|member| version_limits(member, out));
        }
        Rule::KeepAll | Rule::MaxAge(_) => {}
    }
}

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
    /// The clock for ages that hold only below a column's newest cell.
    for_older: Timestamp,
}

impl Moment {
    /// For a merge that sees every delete of versions made so far.
    #[inline]
    pub fn exact(now: Timestamp) -> Self {
        Self { now, for_older: now }
    }

    /// For a merge that sees only the deletes of versions made up to `settled`. A later one can
    /// have made an old cell its column's newest, so ages that depend on the position stop there.
    #[inline]
    pub fn with_unseen_deletes(now: Timestamp, settled: Timestamp) -> Self {
        Self { now, for_older: settled.min(now) }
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
        index.map_or(&NOTHING, |index| &self.families[index].1)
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

/// A past change of rules. What was written before it is first read under the rules and clock
/// of that moment, so that what they had removed stays removed.
#[derive(Clone, Debug)]
pub struct Barrier {
    /// The barrier applies to deltas of lower epochs.
    pub epoch: u64,
    /// The families that outlived the change, with their rules before it.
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

/// All that decides which cells a merge keeps.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    /// Oldest first. The merge must be given all that lies below each.
    pub barriers: &'a [Barrier],
    /// Applied last.
    pub rules: &'a Rules,
    /// When `rules` are applied.
    pub at: Moment,
}

impl Policy<'_> {
    /// Whether a lone delta of `epoch` provably loses no cell, whichever families it has. Above
    /// every barrier, there are none but today's.
    #[inline(always)]
    pub fn keeps_any_family(&self, epoch: u64, bounds: &Bounds) -> bool {
        self.barriers.last().is_none_or(|newest| newest.epoch <= epoch)
            && self.rules.strictest.keeps_all(bounds, self.at)
    }

    /// Whether today's rules keep the newest cell of a column that the table has.
    #[inline(always)]
    pub fn keeps_newest(&self, family: &[u8], timestamp: Timestamp) -> bool {
        let keeps = |retention: &Retention| retention.keeps(0, timestamp, self.at);
        keeps(&self.rules.strictest) || keeps(self.rules.of(family))
    }

    /// Whether a lone delta of `epoch` provably loses no cell of `family`.
    #[inline]
    pub fn keeps_all(&self, epoch: u64, family: &[u8], bounds: &Bounds) -> bool {
        self.rules.of(family).keeps_all(bounds, self.at)
            && self.above(epoch).all(|barrier| {
                barrier.rules.of(family).keeps_all(bounds, Moment::exact(barrier.clock))
            })
    }

    /// Whether a delta of `epoch` provably keeps no cell of `family`.
    pub fn keeps_none(&self, epoch: u64, family: &[u8], bounds: &Bounds) -> bool {
        self.rules.of(family).keeps_none(bounds, self.at)
            || self.above(epoch).any(|barrier| {
                barrier.rules.of(family).keeps_none(bounds, Moment::exact(barrier.clock))
            })
    }

    fn above(&self, epoch: u64) -> impl Iterator<Item = &Barrier> {
        self.barriers.iter().filter(move |barrier| epoch < barrier.epoch)
    }
}
