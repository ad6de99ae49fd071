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
    /// The failures that interrupt the creation of the database.
    pub open_failures: Vec<OpenFailure>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Commit(Commit),
    /// Starts each commit as a future and steps the workers listed with it. Then awaits them all.
    Pipeline(Vec<(Commit, Vec<Worker>)>),
    Change(Change),
    /// Bulk-loads those mutations of the commit that a loader accepts.
    Load(Commit),

    /// Starts a transaction, and keeps it open.
    Begin,
    /// Adds a step to the open transaction with this index.
    InTransaction(usize, Name, TransactionStep),
    /// Commits the open transaction with this index.
    End(usize),

    Read(Name, Read),
    ReadAll,
    /// Starts enough scans that the engine merges the table's runs to make reads cheaper.
    ReadHeavily(Name),
    TakeSnapshot,
    /// Reads the open snapshot with this index.
    ReadSnapshot(usize, Name, Read),
    /// Starts a scan, in parts of the given size if any, takes this many items, and keeps it open.
    StartScan(Name, Query, Option<usize>, usize),
    /// Finishes every open scan, reads all of every snapshot, and drops them.
    ReleaseReaders,

    Step(Worker, usize),
    /// Queues a partial compaction, and takes this many steps of it.
    Merge(Name, Range<usize>, KeyRange, usize),
    RunBackgroundWork,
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
    /// Reads everything, and then lets a few seconds pass with only background work.
    Idle,

    Crash(Crash),
    Inject(Fault),
    /// Leaves this many bytes free.
    FillDisk(u64),
    /// Removes every fault, after which nothing may fail.
    Heal,
    /// Damages a copy of the disk, and opens that.
    Damage(Damage),
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub batch: Vec<(Name, Mutation)>,
    /// The idempotency token of the whole batch.
    pub token: Option<Vec<u8>>,
    /// Overrides the database's durability.
    pub durability: Option<Durability>,
    /// Whether to commit through `Table`'s methods, where they can express the commit.
    pub through_table: bool,
}

#[derive(Clone, Debug)]
pub enum TransactionStep {
    Read(Box<Read>),
    /// A mutation, and whether the caller reads the values that it computes.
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
    /// A scan, in parts of the given size if any.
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
    /// The number of the first file call to fail, counting from now. With 0 the crash comes at
    /// once.
    pub at_call: u64,
    pub stop: Stop,
    /// How many other outcomes of a crash at this point are checked too.
    pub variants: usize,
    pub open_failures: Vec<OpenFailure>,
}

/// What interrupts one attempt to open the database.
#[derive(Clone, Debug)]
pub enum OpenFailure {
    /// A crash at the file call with this number.
    Stop(Stop, u64),
    Fault(Fault),
}

#[derive(Clone, Debug)]
pub struct Damage {
    /// Whether the database is closed first, rather than killed.
    pub after_close: bool,
    /// How the file's name ends.
    pub suffix: &'static str,
    /// Picks one of the files with that suffix, modulo their number.
    pub file: usize,
    /// Picks an offset in the file, modulo its size.
    pub place: usize,
    pub kind: DamageKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DamageKind {
    FlipBit(u8),
    Truncate,
    Delete,
}

impl Action {
    /// How long [`Action::Idle`] lasts.
    pub const IDLE_SECONDS: u64 = 3;
}
