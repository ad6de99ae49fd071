//! Judging reads, and the snapshots and scans that stay open across later changes.

use std::fmt::Debug;

use widerow::{Query, Result, Scan, Snapshot, Worker};

use super::observe::{
    agrees, ask_database, ask_oracle, ask_snapshot, contents_of, contents_of_oracle, disagreement,
    in_parts, join,
};
use super::transaction::OpenTransaction;
use super::{Runner, Verdict};
use crate::history::{Name, Read};
use crate::oracle::{Oracle, Refusal, Row};

const MAX_OPEN: usize = 3;

type Expected<T> = Vec<Result<T, Refusal>>;

/// The snapshots, scans and transactions that are open, each with what it must see.
#[derive(Default)]
pub struct Readers {
    snapshots: Vec<(Snapshot, Vec<Oracle>)>,
    scans: Vec<OpenScan>,
    /// The newest first.
    pub transactions: Vec<OpenTransaction>,
}

impl Readers {
    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.scans.is_empty() && self.transactions.is_empty()
    }
}

struct OpenScan {
    scan: Scan,
    taken: Vec<widerow::Row>,
    expected: Expected<Vec<Row>>,
}

impl Runner<'_> {
    pub(super) fn read(&mut self, table: Name, read: &Read) -> Verdict {
        let expected = self.expect(|oracle| ask_oracle(oracle, table, read));
        self.judge_read(&expected, |runner| ask_database(&runner.db, table, read))
    }

    pub(super) fn read_all(&mut self) -> Verdict {
        let expected = self.expect(|oracle| Ok(contents_of_oracle(oracle)));
        self.judge_read(&expected, |runner| contents_of(&runner.db))
    }

    pub(super) fn read_heavily(&mut self, table: Name) -> Verdict {
        self.step(Worker::Compactor, 1)?;
        if let Ok(table) = self.db.table(table) {
            // These find nothing and read no file, so they are cheap, but they count as reads.
            (0..800).for_each(|_| drop(table.scan(Query::prefix(b"\xff\xff")).next()));
        }
        self.step(Worker::Compactor, 9)?;
        self.read_all()
    }

    /// Once a sync has succeeded, a change of unknown outcome must stay as it is now found.
    pub(super) fn resolve_unknown_outcomes(&mut self) -> Verdict {
        if !self.vfs.is_stopped()
            && let Ok(found) = contents_of(&self.db)
        {
            let [recorded, leap] = self.db.leaps();
            self.timeline
                .narrow(|it| it.leap == recorded && contents_of_oracle(&it.shown(leap)) == found);
        }
        self.read_all()
    }

    pub(super) fn take_snapshot(&mut self) -> Verdict {
        let snapshot =
            self.db.snapshot().map_err(|error| format!("cannot take a snapshot: {error:?}"))?;
        self.readers.snapshots.truncate(MAX_OPEN - 1);
        self.readers.snapshots.push((snapshot, self.shown()));
        Ok(())
    }

    pub(super) fn read_snapshot(&mut self, which: usize, table: &str, read: &Read) -> Verdict {
        let Some(which) = which.checked_rem(self.readers.snapshots.len()) else { return Ok(()) };
        let states = self.readers.snapshots[which].1.iter();
        let expected = states.map(|oracle| ask_oracle(oracle, table, read)).collect();
        self.judge_read(&expected, |runner| {
            ask_snapshot(&runner.readers.snapshots[which].0.table(table)?, read)
        })
        .map_err(|problem| format!("in a snapshot: {problem}"))
    }

    pub(super) fn start_scan(
        &mut self,
        table: Name,
        query: &Query,
        parts: Option<usize>,
        items: usize,
    ) -> Verdict {
        let expected = self.expect(|oracle| oracle.table(table)?.scan(query));
        let faults_before = self.vfs.faults_hit();
        let started = self.db.table(table).and_then(|table| {
            let mut scan = in_parts(table.scan(query.clone()), parts);
            Ok((scan.by_ref().take(items).collect::<Result<_>>()?, scan))
        });
        match started {
            Ok((taken, scan)) => {
                self.readers.scans.truncate(MAX_OPEN - 1);
                self.readers.scans.push(OpenScan { scan, taken, expected });
                Ok(())
            }
            Err(error) => self.judge_answer(&expected, Err(error), faults_before),
        }
    }

    pub(super) fn release_readers(&mut self) -> Verdict {
        self.readers.transactions.clear();
        while let Some(OpenScan { scan, taken, expected }) = self.readers.scans.pop() {
            self.judge_read(&expected, |_| join(taken.into_iter().map(Ok).chain(scan)))
                .map_err(|problem| format!("in an open scan: {problem}"))?;
        }
        while let Some((_, states)) = self.readers.snapshots.first() {
            for table in Vec::from_iter(states[0].tables.keys().cloned()) {
                self.read_snapshot(0, &table, &Read::Scan(Query::all(), None))?;
            }
            self.readers.snapshots.remove(0);
        }
        Ok(())
    }

    fn expect<T>(&self, answer: impl Fn(&Oracle) -> Result<T, Refusal>) -> Expected<T> {
        self.shown().iter().map(answer).collect()
    }

    fn shown(&self) -> Vec<Oracle> {
        self.timeline.present().map(|oracle| oracle.shown(self.leap)).collect()
    }

    fn judge_read<T: PartialEq + Debug>(
        &mut self,
        expected: &Expected<T>,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Verdict {
        let faults_before = self.vfs.faults_hit();
        let answer = read(self);
        self.judge_answer(expected, answer, faults_before)
    }

    /// Judges a read's answer. Even after failed writes, a read may fail only if one of its own
    /// file calls did.
    fn judge_answer<T: PartialEq + Debug>(
        &mut self,
        expected: &Expected<T>,
        answer: Result<T>,
        faults_before: u64,
    ) -> Verdict {
        self.tally.reads += 1;
        let met_fault = self.vfs.faults_hit() > faults_before || self.vfs.is_stopped();
        match answer {
            _ if expected.iter().any(|expected| agrees(expected, &answer)) => Ok(()),
            Err(error) if met_fault => self.accept_fault(&error),
            _ => Err(disagreement(&answer, expected)),
        }
    }
}
