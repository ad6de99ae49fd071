//! Every scenario, its lines and their targets.

mod beside_large;
mod counters;
mod mixed;
mod queue;
mod real;
mod shapes;
mod sustained;
mod synced;
mod transfers;
mod usual;
mod wide;

use anyhow::Result;
use widerow_benches::{Keys, Shape};

use self::real::{DEBIAN, DICTIONARY, FITS, FIVE_TIMES, FLIGHTS, GEONAMES};
use crate::args::Args;
use crate::bench::Bench;
use crate::engines::{self, WIDEROW, Width, bank};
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
    /// Those that run the real rows.
    Real,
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
        self.selected_lines(args).next().is_some()
    }
}

impl EngineSet {
    pub fn engines(self) -> Vec<&'static str> {
        match self {
            Self::All => engines::names().collect(),
            Self::Real => engines::real::names().collect(),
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

const fn on_real_rows(
    name: &'static str,
    lines: &'static [Line],
    run: fn(&mut Bench) -> Result<()>,
) -> Scenario {
    Scenario { name, engine_set: EngineSet::Real, lines, run }
}

const fn real_lines(disk: Target, scan_rows: Target) -> [Line; 15] {
    const UNMERGED: Target = Target::AboveLogStructured(2.0);
    [
        line("load", "rows/s", Target::Above(2.0)),
        line("bytes-on-disk", "MB", disk),
        twice("read-row"),
        twice("read-cell"),
        line("loaded-row", "ops/s", UNMERGED),
        line("loaded-cell", "ops/s", UNMERGED),
        line("overwritten-row", "ops/s", UNMERGED),
        line("overwritten-cell", "ops/s", UNMERGED),
        line("scan-rows", "rows/s", scan_rows),
        line("scan-column", "rows/s", Target::Above(3.0)),
        line("scan-filter", "rows/s", Target::Above(3.0)),
        twice("short-scans"),
        line("cold-row", "ops/s", Target::Above(1.0)),
        line("cold-bytes", "kB a read", Target::Below(0.5)),
        line("cold-get-rows", "rows/s", Target::Above(3.0)),
    ]
}

const REAL: &[Line] = &real_lines(Target::Below(1.0), Target::Above(2.0));
/// The flights must take a quarter less disk than the best peer's.
const FLIGHT_LINES: &[Line] = &real_lines(Target::Below(1.0 / 0.75), Target::Above(2.0));
const FREE_TEXT: &[Line] = &real_lines(Target::Below(1.0), Target::AboveCompressing(2.0));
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
    twice("overwritten-row"),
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
const BESIDE_LARGE: &[Line] = &[flat("read"), flat("scan"), flat("rewrite"), flat("compact")];
const SHAPE: &[Line] =
    &[twice("write-row"), twice("read-cell"), twice("read-row"), scan("scan-full")];

const USUAL: Shape = Shape::USUAL;

pub const SCENARIOS: &[Scenario] = &[
    on_real_rows("real-flights-fit", FLIGHT_LINES, |b| real::run(b, &FLIGHTS, FITS)),
    on_real_rows("real-flights-5x", FLIGHT_LINES, |b| real::run(b, &FLIGHTS, FIVE_TIMES)),
    on_real_rows("real-debian-fit", REAL, |b| real::run(b, &DEBIAN, FITS)),
    on_real_rows("real-debian-5x", REAL, |b| real::run(b, &DEBIAN, FIVE_TIMES)),
    on_real_rows("real-dictionary-fit", FREE_TEXT, |b| real::run(b, &DICTIONARY, FITS)),
    on_real_rows("real-dictionary-5x", FREE_TEXT, |b| real::run(b, &DICTIONARY, FIVE_TIMES)),
    on_real_rows("held-geonames-fit", REAL, |b| real::run(b, &GEONAMES, FITS)),
    on_real_rows("held-geonames-5x", REAL, |b| real::run(b, &GEONAMES, FIVE_TIMES)),
    Scenario {
        engine_set: EngineSet::WiderowOnly,
        ..all("real-beside-large", BESIDE_LARGE, beside_large::run)
    },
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
    all("values-64k", LARGE, |b| shapes::large_values(b, 64 << 10)),
    all("values-1m", LARGE, |b| shapes::large_values(b, 1 << 20)),
    all("paced", PACED, sustained::paced),
    all("stall", STALL, sustained::overwrites),
    all("queue", QUEUE, queue::run),
    Scenario { engine_set: EngineSet::WiderowOnly, ..all("hot", HOT, counters::hot) },
    all("shape-keys-200", SHAPE, |b| shapes::run(b, Shape { keys: Keys::Long, ..USUAL })),
    all("shape-one-cell", SHAPE, |b| shapes::run(b, Shape { cells: 1, ..USUAL })),
    all("shape-200-cells", SHAPE, |b| shapes::run(b, Shape { cells: 200, ..USUAL })),
    all("shape-families", SHAPE, |b| shapes::run(b, Shape { cells: 32, families: 32, ..USUAL })),
];
