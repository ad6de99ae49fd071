//! The report for a terminal.

use super::{CUT_OFF_NOTE, Entry, Report, latencies, marked_figure};

const BAR_COLUMNS: f64 = 24.0;

impl Report {
    /// Every figure, and then the lines from the furthest above their target to the furthest below.
    pub fn text(&self) -> String {
        let mut text = String::from_iter(self.entries.iter().map(details));
        let mut verdicts = Vec::from_iter(self.verdicts());
        verdicts.sort_by(|(_, a), (_, b)| b.margin().total_cmp(&a.margin()));
        text += "\nwiderow against the best of the rest. Half a bar is the target.\n";
        for (entry, verdict) in verdicts {
            text += &format!(
                "{:37} {} {:6.2}x {:23} {:6} {}\n",
                entry.name,
                bar(verdict.margin() / 2.0),
                verdict.ratio,
                verdict.rival,
                verdict.word(),
                entry.line.target,
            );
        }
        text + &format!("\n{CUT_OFF_NOTE}\n{}\n", self.tally())
    }
}

fn details(entry: &Entry) -> String {
    let mut text = format!("\n{} in {} ({})", entry.name, entry.line.unit, entry.medians[0].size);
    if let Some(verdict) = &entry.verdict {
        let (ratio, rival, target) = (verdict.ratio, &verdict.rival, entry.line.target);
        text += &format!(": {ratio:.2}x against {rival}, target {target}, {}", verdict.word());
    }
    let highest = entry.medians.iter().map(|sample| sample.figure).fold(0.0, f64::max);
    for sample in &entry.medians {
        let (figure, bar) = (marked_figure(sample), bar(sample.figure / highest));
        text += &format!("\n  {:23} {figure:>7} {bar}", sample.engine);
        if let Some([p50, p99, p999, max]) = latencies(sample) {
            text += &format!(" µs: p50 {p50:>5}  p99 {p99:>5}  p99.9 {p999:>5}  max {max:>5}");
        }
    }
    text + "\n"
}

fn bar(fraction: f64) -> String {
    let filled = (fraction.min(1.0) * BAR_COLUMNS).round() as usize;
    "█".repeat(filled) + &"·".repeat(BAR_COLUMNS as usize - filled)
}
