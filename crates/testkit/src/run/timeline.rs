//! The states that the database may be in now, and those that a crash may take it back to.

use widerow::Timestamp;

use crate::oracle::Oracle;

/// One way in which things may have gone.
#[derive(Clone, PartialEq)]
struct World {
    present: Oracle,
    /// As of the last change. What expired later may come back if a crash meets a clock step.
    logged: Oracle,
}

/// There is more than one world only after a change whose outcome is unknown, or after a crash
/// that may have lost a commit that reads cannot see.
#[derive(Clone)]
pub struct Timeline {
    worlds: Vec<World>,
    /// Each state that a change has replaced since the last open, oldest first.
    earlier: Vec<Oracle>,
    /// How many of `earlier` are beyond the reach of a power cut.
    durable: usize,
    /// How many of `earlier` the log itself proves to be so.
    sealed: usize,
}

/// How far back an event may take the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// To the last acknowledged change.
    Nothing,
    /// To the last synced one.
    Unsynced,
    /// To the last whose sync the log has recorded.
    Unsealed,
}

impl Timeline {
    pub fn new(states: Vec<Oracle>) -> Self {
        let mut worlds = Vec::new();
        for state in states {
            add(&mut worlds, World { present: state.clone(), logged: state });
        }
        Self { worlds, earlier: Vec::new(), durable: 0, sealed: 0 }
    }

    pub fn present(&self) -> impl ExactSizeIterator<Item = &Oracle> {
        self.worlds.iter().map(|world| &world.present)
    }

    pub fn set_clock(&mut self, clock: Timestamp) {
        self.worlds.iter_mut().for_each(|world| world.present.set_clock(clock));
    }

    /// Keeps the worlds that pass `test`. If none does, it changes nothing and returns false.
    pub fn narrow(&mut self, test: impl FnMut(&Oracle) -> bool) -> bool {
        let verdicts = Vec::from_iter(self.present().map(test));
        let any = verdicts.contains(&true);
        let mut verdicts = verdicts.into_iter();
        self.worlds.retain(|_| verdicts.next() == Some(true) || !any);
        any
    }

    /// Takes each world to its successor, or drops it if it has none. Returns whether every world
    /// that is left has changed.
    pub fn advance(&mut self, successors: Vec<Option<Oracle>>) -> bool {
        let mut all_changed = true;
        for (mut world, next) in std::mem::take(&mut self.worlds).into_iter().zip(successors) {
            let Some(next) = next else { continue };
            if next.tables == world.present.tables
                && next.batch_tokens == world.present.batch_tokens
            {
                all_changed = false;
            } else {
                self.earlier.push(std::mem::replace(&mut world.logged, next.clone()));
            }
            add(&mut self.worlds, World { present: next, ..world });
        }
        all_changed
    }

    /// Adds a world for each successor, and keeps those that there are.
    pub fn branch(&mut self, successors: Vec<Option<Oracle>>) {
        for next in successors.into_iter().flatten() {
            add(&mut self.worlds, World { present: next.clone(), logged: next });
        }
    }

    /// Notes that the present is on the disk, its clock included.
    pub fn record_clock(&mut self) {
        *self = Self::new(self.present().cloned().collect());
    }

    /// Notes that the cells that are gone from `states` stay gone after any crash.
    pub fn record_expiry(&mut self, states: Vec<Oracle>) {
        for (world, state) in self.worlds.iter_mut().zip(states) {
            world.logged.tables = state.tables;
        }
    }

    pub fn mark_durable(&mut self) {
        self.durable = self.earlier.len();
    }

    pub fn durable(&self) -> usize {
        self.durable
    }

    /// Notes that the log has recorded a past value of [`Self::durable`].
    pub fn mark_sealed(&mut self, durable: usize) {
        self.sealed = self.sealed.max(durable);
    }

    /// The states that may be left after a loss, newest first.
    pub fn survivors(&self, loss: Loss) -> impl Iterator<Item = &Oracle> {
        let oldest = match loss {
            Loss::Nothing => self.earlier.len(),
            Loss::Unsynced => self.durable,
            Loss::Unsealed => self.sealed,
        };
        self.worlds.iter().map(|world| &world.logged).chain(self.earlier[oldest..].iter().rev())
    }
}

fn add(worlds: &mut Vec<World>, world: World) {
    if !worlds.contains(&world) {
        worlds.push(world);
    }
}
