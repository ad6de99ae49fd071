//! Running a history against the engine and the oracle, and judging every answer.
//!
//! [`Runner::act`] dispatches each action to a method in one of the modules below.

mod clock;
mod copies;
mod crash;
mod damage;
mod observe;
mod read;
mod space;
mod timeline;
mod transaction;
mod write;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use widerow::vfs::Vfs;
use widerow::vfs::sim::SimVfs;
use widerow::{Database, Error, ErrorKind, Options, Remedy, Timestamp, Worker};

use crate::History;
use crate::history::{Action, Crash, Setup};
use crate::oracle::{Leap, Oracle};
use clock::ClockBound;
use read::Readers;
use timeline::Timeline;

const DIRECTORY: &str = "/db";

/// The result of a check. An error says how the engine broke its contract.
type Verdict<T = ()> = Result<T, String>;

/// Counts of what was done and checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Histories run.
    pub histories: u64,
    /// Commits that succeeded.
    pub commits: u64,
    /// Changes that the engine and the model both refused.
    pub refusals: u64,
    /// Transactions that wrote and committed.
    pub transactions: u64,
    /// Transactions that failed with a conflict.
    pub conflicts: u64,
    /// Commits that a token showed to be repeats.
    pub repeats: u64,
    /// Leaps of the clock that were recorded, ended or undone.
    pub reviews: u64,
    /// Reads compared with the model's.
    pub reads: u64,
    /// Crashes that were recovered from, and whose outcome was checked.
    pub cycles: u64,
    /// Further crashes in the middle of those recoveries.
    pub recovery_crashes: u64,
    /// Calls that failed because of a fault.
    pub failed_calls: u64,
    /// Backups that were opened and checked.
    pub backups: u64,
    /// Damaged files.
    pub damaged_files: u64,
    /// Damaged files that an error named.
    pub damage_reports: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.histories += other.histories;
        self.commits += other.commits;
        self.refusals += other.refusals;
        self.transactions += other.transactions;
        self.conflicts += other.conflicts;
        self.repeats += other.repeats;
        self.reviews += other.reviews;
        self.reads += other.reads;
        self.cycles += other.cycles;
        self.recovery_crashes += other.recovery_crashes;
        self.failed_calls += other.failed_calls;
        self.backups += other.backups;
        self.damaged_files += other.damaged_files;
        self.damage_reports += other.damage_reports;
    }
}

/// Runs a history, and returns how many file calls each action made.
pub fn run(history: &History, tally: &mut Tally) -> Verdict<Vec<u64>> {
    tally.histories += 1;
    let all_actions = AssertUnwindSafe(|| {
        let mut runner = Runner::start(&history.setup, tally)?;
        runner.follow_clock()?;
        let mut calls = Vec::new();
        for (index, action) in history.actions.iter().enumerate() {
            let before = runner.vfs.calls();
            runner.act(action).map_err(|problem| format!("action {index}: {problem}"))?;
            calls.push(runner.vfs.calls().saturating_sub(before));
        }
        runner.finish().map_err(|problem| format!("at the end: {problem}")).map(|()| calls)
    });
    catch_unwind(all_actions).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()))
    })
}

struct Runner<'a> {
    setup: &'a Setup,
    tally: &'a mut Tally,
    vfs: SimVfs,
    db: Database,
    timeline: Timeline,
    readers: Readers,
    /// The engine's trusted time, and the leap in doubt, when it was last asked.
    clock: Timestamp,
    leap: Option<Leap>,
    clock_bound: ClockBound,
    /// The highest value of the engine's clock that may have been written to the disk.
    highest_clock: Timestamp,
    /// Whether faults have been injected and not yet healed.
    is_faulty: bool,
    has_used_tokens: bool,
    backups: usize,
    scheduled_crash: Option<&'a Crash>,
}

impl<'a> Runner<'a> {
    fn start(setup: &'a Setup, tally: &'a mut Tally) -> Verdict<Self> {
        let vfs = SimVfs::new(setup.disk_seed);
        let (vfs, db, _) = crash::open_despite(setup, vfs, &setup.open_failures, tally)?;
        let clock = vfs.now();
        Ok(Self {
            setup,
            tally,
            clock_bound: ClockBound::new(&vfs),
            leap: None,
            vfs,
            db,
            timeline: Timeline::new(vec![Oracle::default()]),
            readers: Readers::default(),
            clock,
            highest_clock: clock,
            is_faulty: false,
            has_used_tokens: false,
            backups: 0,
            scheduled_crash: None,
        })
    }

    fn act(&mut self, action: &'a Action) -> Verdict {
        match action {
            Action::Commit(commit) => self.commit(commit)?,
            Action::Pipeline(commits) => self.pipeline(commits)?,
            Action::Change(change) => self.change(change)?,
            Action::Load(commit) => self.load(commit)?,
            Action::Begin => self.begin()?,
            Action::InTransaction(which, table, step) => {
                self.step_transaction(*which, table, step)?
            }
            Action::End(which) => self.end(*which)?,
            Action::Read(table, read) => self.read(table, read)?,
            Action::ReadAll => self.read_all()?,
            Action::ReadHeavily(table) => self.read_heavily(table)?,
            Action::TakeSnapshot => self.take_snapshot()?,
            Action::ReadSnapshot(which, table, read) => self.read_snapshot(*which, table, read)?,
            Action::StartScan(table, query, parts, items) => {
                self.start_scan(table, query, *parts, *items)?;
            }
            Action::ReleaseReaders => self.release_readers()?,
            Action::Step(worker, steps) => self.step(*worker, *steps)?,
            Action::Merge(table, runs, keys, steps) => {
                self.db.start_merge(table, runs.clone(), keys.clone());
                self.step(Worker::Compactor, *steps)?;
            }
            Action::RunBackgroundWork => drop(self.run_maintenance(Database::run_background_work)?),
            Action::Sync => self.sync()?,
            Action::Flush => self.flush()?,
            Action::Compact(None) => self.compact()?,
            Action::Compact(Some(name)) => {
                self.run_maintenance(|db| db.table(name).map_or(Ok(()), |table| table.compact()))?;
            }
            Action::Reopen => self.reopen(|_| Ok(()))?,
            Action::Backup { may_link } => self.back_up(*may_link)?,
            Action::ReadFromOutside => self.read_from_outside()?,
            Action::Advance(duration) => self.vfs.advance(*duration),
            Action::SetTime(time) => self.vfs.set_time(*time),
            Action::Idle => self.idle()?,
            Action::Crash(crash) => self.schedule_crash(crash),
            Action::Inject(fault) => {
                self.is_faulty = true;
                self.vfs.inject(fault.clone());
            }
            Action::FillDisk(free_bytes) => {
                self.is_faulty = true;
                self.vfs.set_capacity(Some(self.vfs.bytes_stored() + free_bytes));
            }
            Action::Heal => self.heal()?,
            Action::Damage(damage) => self.damage(damage)?,
        }
        self.follow_clock()?;
        self.recover_if_stopped()
    }

    fn finish(&mut self) -> Verdict {
        self.release_readers()?;
        self.read_all()
    }

    fn idle(&mut self) -> Verdict {
        self.read_all()?;
        let as_read = self.timeline.present().cloned().collect();
        let empty_tables = self.empty_tables();
        for _ in 0..Action::IDLE_SECONDS {
            self.vfs.advance(Duration::from_secs(1));
            self.run_maintenance(Database::run_background_work)?;
        }
        if !self.disk_may_fail() {
            self.timeline.note_durable();
            self.timeline.note_marked(self.timeline.durable());
            self.timeline.record_expiry(as_read);
        }
        if self.setup.space_deadline.as_secs() < Action::IDLE_SECONDS {
            self.check_space(&empty_tables)?;
        }
        Ok(())
    }

    fn heal(&mut self) -> Verdict {
        self.clear_faults();
        self.run_maintenance(Database::run_background_work)?;
        self.is_faulty = false;
        self.sync()
    }

    fn sync(&mut self) -> Verdict {
        if self.run_maintenance(Database::sync)? {
            self.timeline.note_durable();
            self.resolve_unknown_outcomes()?;
        }
        Ok(())
    }

    fn clear_faults(&self) {
        self.vfs.clear_faults();
        self.vfs.set_capacity(None);
    }

    fn step(&mut self, worker: Worker, steps: usize) -> Verdict {
        (0..steps).try_for_each(|_| self.run_maintenance(|db| db.step(worker)).map(drop))
    }

    fn flush(&mut self) -> Verdict {
        if self.run_maintenance(Database::flush)? {
            self.timeline.note_durable();
        }
        Ok(())
    }

    /// Makes a call that must change no answer, and returns whether it succeeded.
    fn run_maintenance<T>(
        &mut self,
        call: impl FnOnce(&Database) -> widerow::Result<T>,
    ) -> Verdict<bool> {
        call(&self.db).map(|_| true).or_else(|error| self.accept_fault(&error).map(|()| false))
    }

    fn disk_may_fail(&self) -> bool {
        self.is_faulty || self.vfs.is_stopped()
    }

    /// Accepts an error only if the disk may be failing, and the error is one that this should
    /// cause.
    fn accept_fault(&mut self, error: &Error) -> Verdict {
        if !self.disk_may_fail() || !is_from_fault(error) {
            return Err(format!("unexpected error: {error:?}"));
        }
        self.tally.failed_calls += u64::from(!self.vfs.is_stopped());
        Ok(())
    }
}

fn is_from_fault(error: &Error) -> bool {
    let names_file = error.path().is_some() || error.kind() == ErrorKind::Busy;
    matches!(error.kind().remedy(), Remedy::Retry | Remedy::Verify) && names_file
}

fn open(setup: &Setup, vfs: &SimVfs) -> widerow::Result<Database> {
    Database::open_with(DIRECTORY, options(setup, vfs))
}

fn options(setup: &Setup, vfs: &SimVfs) -> Options {
    Options::default()
        .vfs(Arc::new(vfs.clone()))
        .manual_background()
        .memory_budget_bytes(5 << 20)
        .tuning(setup.tuning)
        .durability(setup.durability)
        .memory_map(setup.memory_map)
        .max_open_files(setup.max_open_files)
        .space_deadline(setup.space_deadline)
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        // Stopping the disk saves the time of the database's closing flush.
        self.vfs.stop_after(1);
    }
}
