//! A log on a simulated disk, with the little of an engine that is needed to drive it.

use std::path::{Path, PathBuf};

use widerow_base::Result;
use widerow_vfs::Vfs;
use widerow_vfs::sim::SimVfs;
use widerow_wal::{Frame, Log, Segment, Ticket, TornTail, replay};

pub const FIRST_RECORD: u64 = 36;
pub const RECORD_OVERHEAD: u64 = 17;

pub struct Rig {
    pub vfs: SimVfs,
    pub log: Log,
    /// What a manifest would list.
    pub live: Vec<PathBuf>,
    created: u32,
}

impl Rig {
    /// A log that is writing to `/1.log`.
    pub fn new(seed: u64) -> Self {
        let mut rig = Self { vfs: SimVfs::new(seed), log: Log::new(0), live: vec![], created: 0 };
        rig.rotate().unwrap();
        rig
    }

    pub fn create_segment(&mut self) -> Result<Segment> {
        self.created += 1;
        let path = PathBuf::from(format!("/{}.log", self.created));
        let segment = Segment::create(&self.vfs, &path, true)?;
        self.vfs.sync_dir(Path::new("/"))?;
        self.live.push(path);
        Ok(segment)
    }

    pub fn rotate(&mut self) -> Result<u64> {
        let segment = self.create_segment()?;
        Ok(self.log.writer().rotate(Some(segment)))
    }

    pub fn retire_oldest(&mut self, through: u64) {
        self.live.remove(0);
        self.log.retire(through);
    }

    pub fn try_append(&self, payload: &[u8], synced: bool) -> Result<Option<Ticket>> {
        let mut frame = Frame::default();
        frame.buffer().extend_from_slice(payload);
        let mut applied = None;
        let outcome = self.log.writer().append(&mut frame, synced, |sequence, logged| {
            assert!(logged == payload && sequence > self.log.visible());
            applied = Some(sequence);
        });
        assert_eq!(applied, outcome.clone().ok().flatten().map(Ticket::sequence));
        outcome
    }

    pub fn append(&self, payload: &[u8], synced: bool) -> Ticket {
        self.try_append(payload, synced).unwrap().unwrap()
    }

    pub fn commit(&self, payload: &[u8]) {
        self.log.wait(self.append(payload, true)).unwrap();
    }

    pub fn recover(&self, vfs: &SimVfs) -> Result<(Vec<Vec<u8>>, Option<TornTail>)> {
        let mut payloads = Vec::new();
        let torn = replay(vfs, &self.live, |payload| {
            payloads.push(payload.to_vec());
            Some(())
        })?;
        Ok((payloads, torn))
    }

    /// Asserts that a power cut now would leave exactly `expected`.
    #[track_caller]
    pub fn assert_durable(&self, expected: &[&[u8]]) {
        let fork = self.vfs.fork();
        for _ in 0..20 {
            assert_eq!(self.recover(&fork.power_cut()).unwrap().0, expected);
        }
    }
}
