//! Generating a history: its setup, and the mix of its actions.

use std::ops::RangeInclusive;
use std::time::Duration;

use widerow::vfs::sim::{Call, Fault, START};
use widerow::{Durability, KeyRange, Query, Timestamp, Tuning, Worker};

use super::profile::Profile;
use super::{
    Action, Change, Commit, Crash, Damage, DamageKind, Hazards, History, OpenFailure, Read, Setup,
    Stop, TransactionStep,
};
use crate::Choices;
use crate::oracle::Oracle;

pub(super) const DURABILITIES: [Durability; 2] = [Durability::Synced, Durability::Buffered];

pub(super) const YEAR: Duration = Duration::from_hours(365 * 24);

pub(super) struct Generator<'a, 'b> {
    pub choices: &'a mut Choices<'b>,
    pub profile: Profile,
    /// The system clock, once the actions so far have run.
    now: Timestamp,
    /// An estimate of the engine's clock at that point.
    pub clock: Timestamp,
    /// The timestamps of the puts so far.
    pub written: Vec<Timestamp>,
    /// Actions that are to come straight after the one being made.
    queued: Vec<Action>,
    /// The tables and families that exist at that point, unless a change has failed.
    pub catalog: Oracle,
    pub uses_tokens: bool,
    /// The commits so far that have tokens, to be sent again.
    pub repeatable: Vec<Commit>,
    /// The length of the system clock's current leap, which a later action takes back.
    leap: Option<Duration>,
}

type Make = fn(&mut Generator<'_, '_>) -> Action;

impl History {
    /// Generates a history of at most about `length` actions.
    pub fn generate(choices: &mut Choices<'_>, hazards: Hazards, length: usize) -> Self {
        let profile = Profile::choose(choices);
        let uses_tokens = choices.one_in(3);
        let mut generator = Generator {
            choices,
            profile,
            now: START,
            clock: START,
            written: Vec::new(),
            queued: Vec::new(),
            catalog: Oracle::default(),
            uses_tokens,
            repeatable: Vec::new(),
            leap: None,
        };
        let setup = generator.setup(hazards);
        let mix = generator.mix(hazards);
        let mut actions = Vec::new();
        while actions.len() < length && !generator.choices.is_exhausted() {
            let action = match generator.missing_table() {
                Some(name) if !generator.choices.one_in(4) => generator.create_table(name),
                _ => generator.choices.weighted(&mix)(&mut generator),
            };
            actions.push(action);
            actions.append(&mut generator.queued);
            generator.clock = generator.clock.max(generator.now);
        }
        Self { setup, actions }
    }
}

impl Generator<'_, '_> {
    pub fn several<T>(
        &mut self,
        count: RangeInclusive<usize>,
        mut make: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.choices.within(count)).map(|_| make(self)).collect()
    }

    pub fn sometimes<T>(&mut self, one_in: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.choices.one_in(one_in).then(|| make(self))
    }

    fn setup(&mut self, hazards: Hazards) -> Setup {
        let open_failures =
            if hazards == Hazards::None { Vec::new() } else { self.open_failures() };
        let choices = &mut *self.choices;
        Setup {
            disk_seed: choices.below(1 << 16) as u64,
            durability: choices.pick(&DURABILITIES),
            memory_map: choices.one_in(2),
            max_open_files: choices.pick(&[100, 1, 3]),
            space_deadline: Duration::from_secs(choices.pick(&[86_400, 86_400, 86_400, 2])),
            tuning: Tuning {
                memtable_bytes: choices.pick(&[1 << 20, 1 << 20, 8 << 10, 3 << 10, 200]),
                block_bytes: choices.pick(&[4096, 200, 64, 16]),
                max_packed_ratio: choices.pick(&[1.0, 1e9, 1e9]),
                file_bytes: choices.pick(&[1 << 20, 1000, 200, 30]),
                merge_width: choices.pick(&[4, 2, 3, 8]),
                reserve_bytes: choices.pick(&[0, 0, 2000]),
            },
            open_failures,
        }
    }

    /// The weight of each kind of action. Each history leaves some out and favours others, since
    /// an even mix seldom builds up any one extreme.
    fn mix(&mut self, hazards: Hazards) -> Vec<(usize, Make)> {
        let reads = if hazards == Hazards::Crashes { 1 } else { 4 };
        let rule_changes = if self.profile.stresses_rules { 10 } else { 4 };
        let optional: [(usize, Make); _] = [
            (6, |g| g.pipeline()),
            (rule_changes, |g| g.alter_table()),
            (2, |g| Action::Change(Change::DeleteRows(g.table(), g.key_range()))),
            (1, |g| g.create_or_drop_table()),
            (1, |g| g.lower_clock()),
            (3, |g| g.leap_or_come_back()),
            (1, |_| Action::Change(Change::AcceptClock)),
            (5, |g| g.transaction()),
            (8 * reads, |g| Action::Read(g.table(), g.read())),
            (2 * reads, |_| Action::ReadAll),
            (2, |_| Action::TakeSnapshot),
            (reads, |g| Action::ReadSnapshot(g.choices.below(8), g.table(), g.read())),
            (2, |g| Action::StartScan(g.table(), g.query(), g.parts(), g.choices.within(1..=3))),
            (2, |_| Action::ReleaseReaders),
            (12, |g| Action::Step(g.worker(), g.choices.within(1..=4))),
            (10, |g| g.merge()),
            (1, |g| Action::ReadHeavily(g.table())),
            (2, |_| Action::RunBackgroundWork),
            (2, |_| Action::Sync),
            (16, |_| Action::Flush),
            (1, |g| Action::Compact(g.sometimes(2, Generator::table))),
            (2, |_| Action::Reopen),
            (3, |g| Action::Load(g.commit())),
            (1, |g| Action::Backup { may_link: g.choices.one_in(2) }),
            (1, |_| Action::ReadFromOutside),
            (12, |g| g.advance()),
            (2, |g| g.set_time()),
            (1, |g| g.idle()),
        ];
        let mut mix: Vec<(usize, Make)> = vec![(120, |g| Action::Commit(g.commit()))];
        for (weight, make) in optional {
            mix.push((weight * self.choices.pick(&[2, 2, 1, 6, 0]), make));
        }
        if self.profile.exposes_old_versions {
            mix.extend::<[(_, Make); _]>([
                (900, |g| Action::Commit(g.commit())),
                (300, |_| Action::Flush),
                (400, |g| g.advance()),
                (300, |g| g.merge()),
                (100, |_| Action::Step(Worker::Timer, 1)),
                (200, |g| Action::Step(Worker::Compactor, g.choices.within(1..=4))),
            ]);
            mix.iter_mut().for_each(|(weight, _)| *weight = weight.div_ceil(4));
        }
        if self.profile.empties_rows {
            mix.extend::<[(_, Make); _]>([
                (200, |g| Action::Commit(g.commit())),
                (100, |g| g.pipeline()),
                (80, |_| Action::ReadAll),
                (80, |g| Action::Read(g.table(), Read::Scan(Query::all().reverse(), None))),
            ]);
        }
        if self.profile.rereads_rows {
            mix.extend::<[(_, Make); _]>([
                (100, |g| Action::Commit(g.commit())),
                (200, |g| Action::Read(g.table(), Read::Row(g.key(), None))),
                (20, |_| Action::TakeSnapshot),
                (60, |g| {
                    Action::ReadSnapshot(g.choices.below(8), g.table(), Read::Row(g.key(), None))
                }),
            ]);
        }
        match hazards {
            Hazards::None => {}
            Hazards::Crashes => mix.extend::<[(_, Make); _]>([
                (self.choices.pick(&[40, 15]), |g| g.crash()),
                (4, |g| g.crash_with_clock_step()),
            ]),
            Hazards::Faults => mix.extend::<[(_, Make); _]>([
                (20, |g| Action::Inject(g.fault())),
                (4, |g| Action::FillDisk(g.choices.pick(&[0, 100, 4200, 9000]))),
                (30, |_| Action::Heal),
                (12, |g| g.crash()),
            ]),
            Hazards::Damage => mix.push((50, |g| g.damage())),
        }
        mix
    }

    fn pipeline(&mut self) -> Action {
        Action::Pipeline(self.several(1..=4, |g| (g.commit(), g.several(0..=1, Generator::worker))))
    }

    fn worker(&mut self) -> Worker {
        self.choices.pick(&[Worker::Flusher, Worker::Compactor, Worker::Timer, Worker::Syncer])
    }

    /// Queues a whole transaction, mixed with other commits, other transactions and background
    /// work.
    fn transaction(&mut self) -> Action {
        use TransactionStep::{Apply, Read};
        for _ in 0..self.choices.within(2..=9) {
            let (which, table) = (self.choices.pick(&[0, 0, 0, 1]), self.table());
            let step = |step| Action::InTransaction(which, table, step);
            let action = match self.choices.below(16) {
                0..5 => step(Read(self.read().into())),
                5..10 => step(Apply(self.mutation(table, false), self.choices.one_in(2))),
                10..13 => Action::Commit(self.commit()),
                13 => self.advance(),
                14 => Action::Flush,
                _ => Action::Begin,
            };
            self.queued.push(action);
        }
        // With no end, the transaction stays open until the end of a later one commits it.
        let ends = self.choices.pick(&[1, 1, 2, 0]);
        self.queued.extend((0..ends).map(|_| Action::End(0)));
        Action::Begin
    }

    fn leap_or_come_back(&mut self) -> Action {
        if let Some(lead) = self.leap.take() {
            self.now = self.now.saturating_sub(lead);
            self.clock = self.now;
        } else {
            let lead =
                self.choices.pick(&[YEAR, YEAR, Duration::from_hours(1), Duration::from_mins(7)]);
            (self.now, self.leap) = (self.now.saturating_add(lead), Some(lead));
        }
        Action::SetTime(self.now)
    }

    fn merge(&mut self) -> Action {
        self.queued.push(Action::ReadAll);
        let first = self.choices.pick(&[0, 0, 1, 1, 2, 3]);
        let runs = first..first + self.choices.pick(&[1, 2, 2, 3, 99]);
        let keys = self.sometimes(3, Self::key_range).unwrap_or(KeyRange::ALL);
        Action::Merge(self.table(), runs, keys, self.choices.pick(&[9, 9, 9, 2, 1, 0]))
    }

    fn duration(&mut self) -> Duration {
        let (millisecond, second) = (1000, 1_000_000);
        Duration::from_micros(self.choices.weighted(&[
            (24, second),
            (8, 3 * second),
            (3, millisecond),
            (2, 1),
            (2, 14 * 60 * second),
            (1, 25 * 60 * 60 * second),
        ]))
    }

    fn advance(&mut self) -> Action {
        let duration = self.duration();
        self.now = self.now.saturating_add(duration);
        Action::Advance(duration)
    }

    fn idle(&mut self) -> Action {
        self.now = self.now.saturating_add(Duration::from_secs(Action::IDLE_SECONDS));
        Action::Idle
    }

    fn lower_clock(&mut self) -> Action {
        self.clock = self.now;
        Action::Change(Change::LowerClock)
    }

    /// A crash with a step back of the clock. Only this can bring expired cells back, and only if
    /// the engine has not recorded its clock.
    fn crash_with_clock_step(&mut self) -> Action {
        let advance = self.advance();
        let pause = if self.choices.one_in(2) { Action::ReadAll } else { self.idle() };
        self.clock = self.clock.max(self.now);
        self.now = self.now.saturating_sub(Duration::from_secs(8));
        let crash = Crash { at_call: 0, stop: self.stop(), variants: 0, open_failures: Vec::new() };
        self.queued.extend([pause, Action::SetTime(self.now), Action::Crash(crash)]);
        advance
    }

    fn set_time(&mut self) -> Action {
        let step = self.duration() * self.choices.pick(&[1, 4]);
        let (earlier, later) = (self.now.saturating_sub(step), self.now.saturating_add(step));
        self.now = self.choices.pick(&[earlier, earlier, later]);
        Action::SetTime(self.now)
    }

    fn stop(&mut self) -> Stop {
        self.choices.pick(&[Stop::PowerCut, Stop::PowerCut, Stop::Kill])
    }

    fn crash(&mut self) -> Action {
        Action::Crash(Crash {
            at_call: self.choices.below(24) as u64,
            stop: self.stop(),
            variants: self.choices.below(3),
            open_failures: self.open_failures(),
        })
    }

    fn open_failures(&mut self) -> Vec<OpenFailure> {
        let most = self.choices.pick(&[0, 1, 3]);
        self.several(0..=most, |g| match g.choices.one_in(4) {
            true => OpenFailure::Fault(g.fault()),
            false => OpenFailure::Stop(g.stop(), g.choices.within(1..=40) as u64),
        })
    }

    fn fault(&mut self) -> Fault {
        use Call::*;
        let choices = &mut *self.choices;
        let any_call = [Write, Sync, SyncDir, Create, Rename, Remove, Open, Read, Map, Size, List];
        let fault = match choices.below(6) {
            0 => Fault::io(),
            1 | 2 => Fault::io().on(choices.pick(&any_call)),
            3 => Fault::lost_pages(),
            4 => Fault::no_space().on(Write).on(choices.pick(&[Create, Sync, Rename])),
            _ => Fault::no_descriptors().on(Create).on(Open).on(SyncDir).on(List),
        };
        let fault = fault.path_containing(choices.pick(&["", "", "", ".log", ".sst", "MANIFEST"]));
        match choices.pick(&[0, 0, 1, 3, 12]) {
            0 => fault,
            latest => fault.nth(choices.within(1..=latest) as u64),
        }
    }

    fn damage(&mut self) -> Action {
        use DamageKind::*;
        let choices = &mut *self.choices;
        let flip = FlipBit(choices.below(8) as u8);
        Action::Damage(Damage {
            after_close: choices.one_in(4),
            suffix: choices.weighted(&[(8, ".sst"), (6, ".log"), (2, "MANIFEST"), (1, "LOCK")]),
            file: choices.below(256),
            place: choices.below(1 << 16),
            kind: choices.weighted(&[(6, flip), (2, Truncate), (1, Delete)]),
        })
    }
}
