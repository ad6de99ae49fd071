//! Every scenario, its lines and their targets.

mod counters;
mod csv_file;
mod growth;
mod mixed;
mod queue;
mod shapes;
mod sustained;
mod synced;
mod transfers;
mod usual;
mod wide;

use anyhow::Result;
use widerow_benches::{Keys, Shape};

use crate::args::Args;
use crate::bench::Bench;
use crate::engines::{self, LMDB, WIDEROW, Width, bank};
use crate::line::{Line, Target};

pub struct Scenario {
    pub name: &'static str,
    pub engine_set: EngineSet,
    pub lines: &'static [Line],
    pub run: fn(&mut Bench) -> Result<()>,
}

/// The engines that a scenario is for.
#[derive(Clone, Copy)]
pub enum EngineSet {
    All,
    LogStructured,
    /// Each kind of transaction runs as an engine of its own.
    Transactional,
    /// widerow is compared with itself.
    WiderowOnly,
}

impl Scenario {
    pub fn selected_lines(&self, args: &Args) -> impl Iterator<Item = &'static Line> {
        self.lines.iter().filter(move |line| args.selects_line(self.name, line.name))
    }

    pub fn is_selected(&self, args: &Args) -> bool {
        (self.name != "csv" || args.csv.is_some()) && self.selected_lines(args).next().is_some()
    }
}

impl EngineSet {
    pub fn engines(self) -> Vec<&'static str> {
        match self {
            Self::All => engines::names().collect(),
            Self::LogStructured => {
                engines::names().filter(|name| !name.starts_with(LMDB)).collect()
            }
            Self::Transactional => bank::names().collect(),
            Self::WiderowOnly => vec![WIDEROW],
        }
    }
}

const fn line(name: &'static str, unit: &'static str, target: Target) -> Line {
    Line { name, unit, target }
}

const fn twice(name: &'static str) -> Line {
    line(name, "ops/s", Target::Above(2.0))
}

const fn scan(name: &'static str) -> Line {
    line(name, "rows/s", Target::Above(2.0))
}

const fn flat(name: &'static str) -> Line {
    line(name, "times the cost", Target::Under(2.0))
}

const fn all(
    name: &'static str,
    lines: &'static [Line],
    run: fn(&mut Bench) -> Result<()>,
) -> Scenario {
    Scenario { name, engine_set: EngineSet::All, lines, run }
}

const MAIN: &[Line] = &[
    twice("write-row"),
    line("bytes-written", "per byte stored", Target::Below(1.0)),
    line("bytes-on-disk", "MB", Target::Below(1.0)),
    twice("read-cell"),
    twice("read-row"),
    twice("read-missing"),
    scan("scan-full"),
    scan("scan-reverse"),
    scan("filter-column"),
    scan("filter-value"),
    twice("short-scans"),
    twice("ycsb-a"),
    twice("ycsb-b"),
    twice("ycsb-c"),
    twice("ycsb-d"),
    twice("ycsb-e"),
    twice("ycsb-f"),
    twice("replace-cell"),
    twice("overwritten-cell"),
    twice("overwritten-row"),
    twice("overwritten-missing"),
];
const SYNCED: &[Line] = &[
    line("1-thread", "ops/s", Target::NearDisk(0.9)),
    twice("16-threads"),
    twice("64-threads"),
    line("one-counter", "ops/s", Target::Above(5.0)),
];
const TRANSFERS: &[Line] = &[
    twice("buffered-1-thread"),
    twice("buffered-2-threads"),
    twice("synced-1-thread"),
    twice("synced-16-threads"),
];
const WIDE: &[Line] = &[twice("append"), twice("newest-100")];
const TTL: &[Line] = &[twice("write-row"), line("disk", "times the live data", Target::Under(1.5))];
const LARGE: &[Line] = &[
    line("write-row", "ops/s", Target::Above(1.0)),
    line("read-cell", "ops/s", Target::Above(1.0)),
];
const PACED: &[Line] = &[line("p99.9", "µs", Target::Below(2.0))];
const STALL: &[Line] = &[twice("overwrite-row"), line("worst", "ms", Target::Below(1.0))];
const QUEUE: &[Line] = &[twice("take"), twice("scan-beside"), flat("slowdown")];
const HOT: &[Line] = &[flat("replaced"), flat("incremented"), flat("versions-kept")];
const GROWTH: &[Line] =
    &[flat("write-row"), flat("read-cell"), flat("read-row"), flat("scan-full")];
const SHAPE: &[Line] =
    &[twice("write-row"), twice("read-cell"), twice("read-row"), scan("scan-full")];

const USUAL: Shape = Shape::USUAL;

pub const SCENARIOS: &[Scenario] = &[
    all("main", MAIN, usual::run),
    all("counters", &[twice("increment")], counters::many),
    all("synced", SYNCED, synced::run),
    Scenario {
        engine_set: EngineSet::Transactional,
        ..all("transfers", TRANSFERS, transfers::run)
    },
    all("wide-columns", WIDE, |b| wide::run(b, Width::Columns)),
    all("wide-versions", WIDE, |b| wide::run(b, Width::Versions)),
    all("ttl", TTL, sustained::time_series),
    Scenario {
        engine_set: EngineSet::LogStructured,
        ..all("small-memory", SHAPE, shapes::small_memory)
    },
    all("values-64k", LARGE, |b| shapes::large_values(b, 64 << 10)),
    all("values-1m", LARGE, |b| shapes::large_values(b, 1 << 20)),
    all("paced", PACED, sustained::paced),
    all("stall", STALL, sustained::overwrites),
    all("queue", QUEUE, queue::run),
    Scenario { engine_set: EngineSet::WiderowOnly, ..all("hot", HOT, counters::hot) },
    Scenario { engine_set: EngineSet::WiderowOnly, ..all("growth", GROWTH, growth::run) },
    all("shape-keys-8", SHAPE, |b| shapes::run(b, Shape { keys: Keys::Binary, ..USUAL })),
    all("shape-keys-200", SHAPE, |b| shapes::run(b, Shape { keys: Keys::Long, ..USUAL })),
    all("shape-prefix", SHAPE, |b| shapes::run(b, Shape { keys: Keys::SharedPrefix, ..USUAL })),
    all("shape-rising", SHAPE, |b| shapes::run(b, Shape { keys: Keys::Rising, ..USUAL })),
    all("shape-one-cell", SHAPE, |b| shapes::run(b, Shape { cells: 1, ..USUAL })),
    all("shape-200-cells", SHAPE, |b| shapes::run(b, Shape { cells: 200, ..USUAL })),
    all("shape-incompressible", SHAPE, |b| shapes::run(b, Shape { compressible: false, ..USUAL })),
    all("shape-families", SHAPE, |b| shapes::run(b, Shape { cells: 32, families: 32, ..USUAL })),
    all("shape-tables", SHAPE, |b| shapes::run(b, Shape { tables: 32, ..USUAL })),
    all("csv", SHAPE, csv_file::run),
];
