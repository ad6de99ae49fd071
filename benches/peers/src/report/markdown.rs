//! The report as a table for the docs.

use super::{CUT_OFF_NOTE, Report, latencies, marked_figure};
use crate::engines::{WIDEROW, base_name};
use crate::line::BARE_DISK;

impl Report {
    pub fn markdown(&self) -> String {
        let samples = self.entries.iter().flat_map(|entry| &entry.medians);
        let mut engines = Vec::from_iter(samples.map(|sample| base_name(&sample.engine)));
        engines.sort_by_key(|&engine| (engine != WIDEROW, engine == BARE_DISK, engine));
        engines.dedup();

        let last = ["Ratio", "Target", "Result", "widerow p50 / p99 / p99.9, µs"];
        let header = [&["Line", "Size", "Unit"][..], &engines, &last].concat();
        let mut table = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
        for entry in &self.entries {
            // Of a peer's kinds of transaction, the faster is shown.
            let of = |engine| {
                let kinds = entry.medians.iter().filter(|s| base_name(&s.engine) == engine);
                kinds.max_by(|a, b| a.figure.total_cmp(&b.figure))
            };
            let verdict = entry.verdict.as_ref();
            let mut cells =
                vec![entry.name.clone(), entry.medians[0].size.clone(), entry.line.unit.into()];
            cells
                .extend(engines.iter().map(|&engine| of(engine).map_or("–".into(), marked_figure)));
            cells.extend([
                verdict.map_or("–".into(), |verdict| format!("{:.2}x", verdict.ratio)),
                entry.line.target.to_string(),
                verdict.map_or("–", |verdict| verdict.word()).into(),
                of(WIDEROW).and_then(latencies).map_or("–".into(), |all| all[..3].join(" / ")),
            ]);
            table += &format!("| {} |\n", cells.join(" | "));
        }
        format!("{table}\n{CUT_OFF_NOTE} {}\n", self.tally()).replace('*', "\\*")
    }
}
