//! Random histories with faults, each stopped at every one of its file calls.

use std::collections::VecDeque;

use fastrand::Rng;
use widerow_base::ErrorKind;
use widerow_vfs::sim::{Call, Fault};

use crate::rig::Rig;

struct History {
    rig: Rig,
    rng: Rng,
    /// The records in live segments, with their sequence numbers.
    appended: Vec<(u64, Vec<u8>)>,
    synced_commits: Vec<u64>,
    /// The highest sequence number that the log has said is durable.
    promised: u64,
    rotations: VecDeque<u64>,
}

impl History {
    fn run(seed: u64, stop_after: u64) -> Self {
        let mut history = Self {
            rig: Rig::new(seed),
            rng: Rng::with_seed(seed),
            appended: Vec::new(),
            synced_commits: Vec::new(),
            promised: 0,
            rotations: VecDeque::new(),
        };
        history.rig.vfs.stop_after(stop_after);
        for _ in 0..50 {
            if !history.rig.vfs.is_stopped() {
                history.step();
            }
        }
        history
    }

    fn step(&mut self) {
        let Self { rig, rng, .. } = self;
        let tail = rig.log.last_ticket();
        match rng.u8(..40) {
            0..3 => self.rotations.extend(rig.rotate()),
            3..6 => self.retire(),
            6 if rig.log.sync().is_ok() => self.promised = tail.sequence(),
            7 if rig.log.sync_and_mark().is_ok() => self.promised = tail.sequence(),
            8 => rig.vfs.inject(Fault::io().on(Call::Sync).nth(rng.u64(1..4))),
            9..11 => rig.vfs.inject(Fault::no_space().on(Call::Write).nth(rng.u64(1..4))),
            11..18 => match rig.log.wait(tail) {
                Ok(()) => assert_eq!(rig.log.visible(), tail.sequence()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutcomeUnknown),
            },
            _ => self.append(),
        }
        let visible = self.rig.log.visible();
        let last_seen = self.synced_commits.iter().rfind(|&&sequence| sequence <= visible);
        self.promised = self.promised.max(last_seen.copied().unwrap_or(0));
    }

    fn append(&mut self) {
        let most_bytes = [20, 20, 600, 3_000][self.rng.usize(..4)];
        // Zeros and the kind byte are the payloads most likely to fool a reader.
        let filler = [0, 0xDA, self.rng.u8(..)][self.rng.usize(..3)];
        let (payload, synced) = (vec![filler; self.rng.usize(..most_bytes)], self.rng.bool());
        match self.rig.try_append(&payload, synced) {
            Ok(Some(ticket)) => {
                self.appended.push((ticket.sequence(), payload));
                self.synced_commits.extend(synced.then_some(ticket.sequence()));
            }
            Ok(None) if self.rotations.is_empty() => self.rotations.extend(self.rig.rotate()),
            Ok(None) => self.retire(),
            Err(error) => assert!(matches!(error.kind(), ErrorKind::NoSpace | ErrorKind::Io)),
        }
    }

    fn retire(&mut self) {
        let Some(through) = self.rotations.pop_front() else { return };
        self.rig.retire_oldest(through);
        self.appended.retain(|(sequence, _)| *sequence > through);
        assert!(self.rig.log.visible() >= through);
    }

    fn check(&self, context: &str) {
        let appended: Vec<_> = self.appended.iter().map(|record| record.1.clone()).collect();
        let recover = |vfs| self.rig.recover(&vfs).unwrap_or_else(|e| panic!("{context}: {e}")).0;
        assert!(recover(self.rig.vfs.kill()) == appended, "{context}: a kill changed the log");
        let promised = self.appended.partition_point(|record| record.0 <= self.promised);
        for _ in 0..4 {
            let left = recover(self.rig.vfs.power_cut());
            assert!(appended.starts_with(&left), "{context}: not a prefix");
            assert!(left.len() >= promised, "{context}: a durable commit is lost");
        }
    }
}

#[test]
fn a_crash_at_any_call_leaves_a_prefix_with_every_durable_commit() {
    for seed in 0..200 {
        for stop_after in 1.. {
            let history = History::run(seed, stop_after);
            let reached_the_end = !history.rig.vfs.is_stopped();
            history.check(&format!("seed {seed}, call {stop_after}"));
            if reached_the_end {
                break;
            }
        }
    }
}
