//! Histories: plain lists of things to do to a database.
//!
//! Any action makes sense in any state, so a failing history can be shrunk by leaving some out.

mod filters;
mod generate;
mod mutations;
mod profile;
mod schemas;

use std::ops::Range;
use std::time::Duration;

use widerow::vfs::sim::Fault;
use widerow::{
    Alteration, Durability, Filter, KeyRange, Mutation, Query, Schema, Timestamp, Tuning, Worker,
};

pub use profile::Hazards;

/// A table's name.
pub type Name = &'static str;

/// How a database is set up, and what is then done to it.
#[derive(Clone, Debug)]
pub struct History {
    pub(crate) setup: Setup,
    pub(crate) actions: Vec<Action>,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub disk_seed: u64,
    pub durability: Durability,
    pub memory_map: bool,
    pub max_open_files: usize,
    pub space_deadline: Duration,
    pub tuning: Tuning,
    /// What befalls the database while it is first made.
    pub setbacks: Vec<Setback>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Commit(Commit),
    /// Starts all the commits as futures, with each one's steps after it, and then awaits them.
    Pipeline(Vec<(Commit, Vec<Worker>)>),
    Change(Change),
    /// A bulk load of those of the batch's mutations that one can take.
    Load(Commit),

    /// Starts a transaction, and holds it.
    Begin,
    /// Adds a step to one of the transactions that are held.
    Within(usize, Name, TransactionStep),
    /// Commits one of them.
    End(usize),

    Read(Name, Read),
    ReadAll,
    /// Starts so many scans that merging the table's runs is worth it for their sake.
    ReadHeavily(Name),
    TakeSnapshot,
    /// Of one of the snapshots that are held.
    ReadSnapshot(usize, Name, Read),
    /// Starts a scan, takes this many items, and holds it.
    StartScan(Name, Query, Option<usize>, usize),
    /// Finishes every scan, reads all of every snapshot, and lets them go.
    ReleaseReaders,

    Step(Worker, usize),
    /// Queues a partial compaction, and takes this many steps of it.
    Merge(Name, Range<usize>, KeyRange, usize),
    Settle,
    Sync,
    Flush,
    Compact(Option<Name>),
    Reopen,
    Backup {
        may_link: bool,
    },
    /// Reads and checks the directory as another process would.
    ReadFromOutside,

    Advance(Duration),
    SetTime(Timestamp),
    /// Reads everything, and then leaves the workers alone for a few seconds.
    Idle,

    Crash(Crash),
    Inject(Fault),
    /// Leaves this many bytes free.
    FillDisk(u64),
    /// Lifts every fault, after which nothing may fail.
    Heal,
    /// Harms a copy of the disk, and opens that.
    Damage(Damage),
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub batch: Vec<(Name, Mutation)>,
    /// The batch's own.
    pub token: Option<Vec<u8>>,
    /// In place of the database's.
    pub durability: Option<Durability>,
    /// Whether to use a table's own methods where they will do.
    pub through_table: bool,
}

#[derive(Clone, Debug)]
pub enum TransactionStep {
    Read(Box<Read>),
    /// With whether the caller looks at what it computes.
    Apply(Mutation, bool),
}

/// A change that goes through the manifest.
#[derive(Clone, Debug)]
pub enum Change {
    CreateTable(Name, Schema),
    DropTable(Name),
    Alter(Name, Vec<Alteration>),
    DeleteRows(Name, KeyRange),
    LowerClock,
    AcceptClock,
}

#[derive(Clone, Debug)]
pub enum Read {
    Cell(Vec<u8>, &'static str, Vec<u8>),
    Row(Vec<u8>, Option<Filter>),
    Rows(Vec<Vec<u8>>),
    /// With the size of the parts, if any.
    Scan(Query, Option<usize>),
    /// One scan for each part, which goes on from the bookmark of the one before.
    Pages(Query, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Kill,
    PowerCut,
}

#[derive(Clone, Debug)]
pub struct Crash {
    /// Which file call from now is the first to fail. With 0 the crash comes at once.
    pub at_call: u64,
    pub stop: Stop,
    /// How many other outcomes of a crash at this point are checked too.
    pub variants: usize,
    pub setbacks: Vec<Setback>,
}

/// What interrupts one attempt to open the database.
#[derive(Clone, Debug)]
pub enum Setback {
    /// At this file call.
    Stop(Stop, u64),
    Fault(Fault),
}

#[derive(Clone, Debug)]
pub struct Damage {
    /// Whether the database is closed first, rather than killed.
    pub after_close: bool,
    /// How the file's name ends.
    pub suffix: &'static str,
    /// Picks among such files, and `place` among its bytes.
    pub file: usize,
    pub place: usize,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    FlipBit(u8),
    Truncate,
    Delete,
}

impl Action {
    /// How long [`Action::Idle`] lasts.
    pub const IDLE_SECONDS: u64 = 3;
}
