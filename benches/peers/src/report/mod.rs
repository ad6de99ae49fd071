//! Medians, ratios and verdicts, and three ways to show them.

mod markdown;
mod svg;
mod text;

use crate::args::Args;
use crate::engines::WIDEROW;
use crate::engines::real::{LMDB_ROWS, ROCKSDB_ROWS};
use crate::line::{BARE_DISK, Line, Target};
use crate::numbers::figure;
use crate::results::Sample;
use crate::scenarios::{SCENARIOS, Scenario};

const CUT_OFF_NOTE: &str = "* Cut off by time, and rated on what it had done.";

pub struct Report {
    entries: Vec<Entry>,
}

/// One line's results.
struct Entry {
    name: String,
    scenario: &'static Scenario,
    line: &'static Line,
    /// One for each engine, widerow first.
    medians: Vec<Sample>,
    verdict: Option<Verdict>,
}

struct Verdict {
    /// How many times better widerow is than `rival`.
    ratio: f64,
    /// The ratio that meets the target.
    needed: f64,
    rival: String,
}

impl Report {
    /// Figures taken at different sizes are never compared: each size gets an entry of its own.
    pub fn new(args: &Args, samples: &[Sample]) -> Self {
        let mut entries = Vec::new();
        for scenario in SCENARIOS {
            for line in scenario.selected_lines(args) {
                let of_line = |s: &&Sample| s.scenario == scenario.name && s.line == line.name;
                let mut samples = Vec::from_iter(samples.iter().filter(of_line));
                samples.sort_by_key(|s| (&s.size, s.engine != WIDEROW, &s.engine));
                for samples in samples.chunk_by(|a, b| a.size == b.size) {
                    let engines = samples.chunk_by(|a, b| a.engine == b.engine);
                    let medians = Vec::from_iter(engines.map(median));
                    let name = format!("{}/{}", scenario.name, line.name);
                    entries.push(Entry {
                        name,
                        scenario,
                        line,
                        verdict: judge(line.target, &medians),
                        medians,
                    });
                }
            }
        }
        Self { entries }
    }

    fn verdicts(&self) -> impl Iterator<Item = (&Entry, &Verdict)> {
        self.entries.iter().filter_map(|entry| Some((entry, entry.verdict.as_ref()?)))
    }

    fn tally(&self) -> String {
        let met = self.verdicts().filter(|(_, verdict)| verdict.is_met()).count();
        format!("{met} of {} targets met.", self.verdicts().count())
    }
}

impl Verdict {
    /// The ratio over the one that meets the target.
    fn margin(&self) -> f64 {
        self.ratio / self.needed
    }

    fn is_met(&self) -> bool {
        self.ratio >= self.needed
    }

    fn word(&self) -> &'static str {
        if self.is_met() { "met" } else { "missed" }
    }
}

/// The median figure, with the latencies of the middle round.
fn median(samples: &[&Sample]) -> Sample {
    let mut samples = samples.to_vec();
    samples.sort_by(|a, b| a.figure.total_cmp(&b.figure));
    let (low, high) = (samples[(samples.len() - 1) / 2], samples[samples.len() / 2]);
    let cut_off = low.cut_off || high.cut_off;
    Sample { figure: low.figure.midpoint(high.figure), cut_off, ..low.clone() }
}

fn judge(target: Target, medians: &[Sample]) -> Option<Verdict> {
    let (ours, others) = medians.split_first().filter(|(first, _)| first.engine == WIDEROW)?;
    let against = |rival: &Sample| {
        let (ratio, needed) = match target {
            Target::Above(needed) => (ours.figure / rival.figure, needed),
            Target::AboveLogStructured(needed) => {
                (ours.figure / rival.figure, if rival.engine == LMDB_ROWS { 1.0 } else { needed })
            }
            Target::AboveCompressing(needed) if rival.engine == ROCKSDB_ROWS => {
                (ours.figure / rival.figure, needed)
            }
            Target::Below(needed) => (rival.figure / ours.figure, needed),
            Target::NearDisk(needed) if rival.engine == BARE_DISK => {
                (ours.figure / rival.figure, needed)
            }
            Target::AboveCompressing(_) | Target::NearDisk(_) | Target::Under(_) => return None,
        };
        Some(Verdict { ratio, needed, rival: rival.engine.clone() })
    };
    match target {
        Target::Under(limit) => {
            Some(Verdict { ratio: limit / ours.figure, needed: 1.0, rival: "the limit".into() })
        }
        _ => others.iter().filter_map(against).min_by(|a, b| a.margin().total_cmp(&b.margin())),
    }
}

fn marked_figure(sample: &Sample) -> String {
    figure(sample.figure) + if sample.cut_off { "*" } else { "" }
}

fn latencies(sample: &Sample) -> Option<[String; 4]> {
    (sample.latencies_micros[3] > 0.0).then(|| sample.latencies_micros.map(figure))
}
