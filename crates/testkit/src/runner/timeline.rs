//! The states that the database may be in now, and those that a crash may take it back to.

use widerow::Timestamp;

use crate::oracle::Oracle;

/// One state that the database may be in.
#[derive(Clone, PartialEq)]
struct Branch {
    present: Oracle,
    /// The state as of the last change. Cells that expired later may come back after a crash with a
    /// step back of the clock.
    logged: Oracle,
}

/// The database's possible states, present and past. There is more than one branch only after a
/// change whose outcome is unknown, or after a crash that may have lost a commit that reads cannot
/// see.
#[derive(Clone)]
pub struct Timeline {
    branches: Vec<Branch>,
    /// Each state that a change has replaced since the last open, oldest first.
    earlier: Vec<Oracle>,
    /// How many of `earlier` no power cut can bring back, because a later change was synced.
    durable: usize,
    /// How many of `earlier` were replaced by a sync that the log has recorded.
    marked: usize,
}

/// How far back an event may take the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rollback {
    /// To the last acknowledged change.
    Nothing,
    /// To the last synced change.
    Unsynced,
    /// To the last change whose sync the log has recorded.
    Unmarked,
}

impl Timeline {
    pub fn new(states: Vec<Oracle>) -> Self {
        let mut branches = Vec::new();
        for state in states {
            add(&mut branches, Branch { present: state.clone(), logged: state });
        }
        Self { branches, earlier: Vec::new(), durable: 0, marked: 0 }
    }

    pub fn present(&self) -> impl ExactSizeIterator<Item = &Oracle> {
        self.branches.iter().map(|branch| &branch.present)
    }

    pub fn set_clock(&mut self, clock: Timestamp) {
        self.branches.iter_mut().for_each(|branch| branch.present.set_clock(clock));
    }

    /// Keeps only the branches that pass `test`, unless none does.
    pub fn narrow(&mut self, test: impl Fn(&Oracle) -> bool) {
        if self.present().any(&test) {
            self.branches.retain(|branch| test(&branch.present));
        }
    }

    /// Moves each branch to its successor, or drops it if it has none. Returns whether every branch
    /// that is left has changed.
    pub fn advance(&mut self, successors: Vec<Option<Oracle>>) -> bool {
        let mut all_changed = true;
        for (mut branch, next) in std::mem::take(&mut self.branches).into_iter().zip(successors) {
            let Some(next) = next else { continue };
            let present = &branch.present;
            if next.tables == present.tables && next.batch_tokens == present.batch_tokens {
                all_changed = false;
            } else {
                self.earlier.push(std::mem::replace(&mut branch.logged, next.clone()));
            }
            add(&mut self.branches, Branch { present: next, ..branch });
        }
        all_changed
    }

    /// Adds a branch for each successor, and keeps the existing ones.
    pub fn branch(&mut self, successors: Vec<Option<Oracle>>) {
        for next in successors.into_iter().flatten() {
            add(&mut self.branches, Branch { present: next.clone(), logged: next });
        }
    }

    /// Notes that the present is on the disk, its clock included.
    pub fn record_clock(&mut self) {
        *self = Self::new(self.present().cloned().collect());
    }

    /// Notes that the cells that are gone from `states` stay gone after any crash.
    pub fn record_expiry(&mut self, states: Vec<Oracle>) {
        for (branch, state) in self.branches.iter_mut().zip(states) {
            branch.logged.tables = state.tables;
        }
    }

    pub fn note_durable(&mut self) {
        self.durable = self.earlier.len();
    }

    pub fn durable(&self) -> usize {
        self.durable
    }

    /// Notes that the log has recorded a past value of [`Self::durable`].
    pub fn note_marked(&mut self, durable: usize) {
        self.marked = self.marked.max(durable);
    }

    /// The states that may be left after a rollback, newest first.
    pub fn survivors(&self, rollback: Rollback) -> impl Iterator<Item = &Oracle> {
        let oldest = match rollback {
            Rollback::Nothing => self.earlier.len(),
            Rollback::Unsynced => self.durable,
            Rollback::Unmarked => self.marked,
        };
        self.branches.iter().map(|branch| &branch.logged).chain(self.earlier[oldest..].iter().rev())
    }
}

fn add(branches: &mut Vec<Branch>, branch: Branch) {
    if !branches.contains(&branch) {
        branches.push(branch);
    }
}
