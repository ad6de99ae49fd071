//! The report as tables for the docs.

use super::{CUT_OFF_NOTE, Entry, Report, latencies, marked_figure};
use crate::engines::{WIDEROW, base_name};
use crate::line::{BARE_DISK, Line};
use crate::scenarios::EngineSet;

impl Report {
    pub fn markdown(&self) -> String {
        let is_real = |entry: &&Entry| matches!(entry.scenario.engine_set, EngineSet::Real);
        let (real, others): (Vec<_>, Vec<_>) = self.entries.iter().partition(is_real);
        let mut text = String::new();
        if !real.is_empty() {
            text += &real_table(&real);
        }
        if !others.is_empty() {
            text += &line_table(&others);
        }
        text + &format!("\\{CUT_OFF_NOTE} {}\n", self.tally())
    }
}

/// A row for each kind of line, and a column for each data set and size.
fn real_table(entries: &[&Entry]) -> String {
    fn column(entry: &Entry) -> (&str, &str) {
        (entry.scenario.name, &entry.medians[0].size)
    }
    let columns = distinct(entries.iter().map(|entry| column(entry)));
    let (names, sizes): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let mut table = heading(&[&["Line", "Unit", "Target"][..], &names].concat());
    table += &format!("| Size | | | {} |\n", sizes.join(" | "));
    for name in distinct(entries.iter().map(|entry| entry.line.name)) {
        let row = Vec::from_iter(entries.iter().filter(|entry| entry.line.name == name));
        let Line { unit, target, .. } = row[0].line;
        let target = target.to_string();
        let cells = Vec::from_iter(columns.iter().map(|&wanted| {
            let entry = row.iter().find(|entry| column(entry) == wanted);
            entry.map_or("–".into(), |entry| real_cell(entry, &target))
        }));
        table += &format!("| {name} | {unit} | {target} | {} |\n", cells.join(" | "));
    }
    table
        + "\nEach cell has the ratio, in bold if it meets the target, then widerow's figure and \
             that of the peer that decides it.\n\n"
}

fn real_cell(entry: &Entry, usual_target: &str) -> String {
    let of = |engine: &str| {
        entry.medians.iter().find(|s| s.engine == engine).map_or("–".into(), marked_figure)
    };
    let Some(verdict) = &entry.verdict else { return of(WIDEROW) };
    let (bold, rival) = (if verdict.is_met() { "**" } else { "" }, &verdict.rival);
    let target = entry.line.target.to_string();
    let note = if target == usual_target { String::new() } else { format!(" (target {target})") };
    format!("{bold}{:.2}x{bold}{note}<br>{} / {} {rival}", verdict.ratio, of(WIDEROW), of(rival))
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

fn heading(names: &[&str]) -> String {
    format!("| {} |\n|{}\n", names.join(" | "), "---|".repeat(names.len()))
}

/// A row for each line, and a column for each engine.
fn line_table(entries: &[&Entry]) -> String {
    let samples = entries.iter().flat_map(|entry| &entry.medians);
    let mut engines = Vec::from_iter(samples.map(|sample| base_name(&sample.engine)));
    engines.sort_by_key(|&engine| (engine != WIDEROW, engine == BARE_DISK, engine));
    engines.dedup();

    let last = ["Ratio", "Target", "Result", "widerow p50 / p99 / p99.9, µs"];
    let header = [&["Line", "Size", "Unit"][..], &engines, &last].concat();
    let mut table = heading(&header);
    for entry in entries {
        // Of a peer's kinds of transaction, the faster is shown.
        let of = |engine| {
            let kinds = entry.medians.iter().filter(|s| base_name(&s.engine) == engine);
            kinds.max_by(|a, b| a.figure.total_cmp(&b.figure))
        };
        let verdict = entry.verdict.as_ref();
        let mut cells =
            vec![entry.name.clone(), entry.medians[0].size.clone(), entry.line.unit.into()];
        cells.extend(engines.iter().map(|&engine| of(engine).map_or("–".into(), marked_figure)));
        cells.extend([
            verdict.map_or("–".into(), |verdict| format!("{:.2}x", verdict.ratio)),
            entry.line.target.to_string(),
            verdict.map_or("–", |verdict| verdict.word()).into(),
            of(WIDEROW).and_then(latencies).map_or("–".into(), |all| all[..3].join(" / ")),
        ]);
        table += &format!("| {} |\n", cells.join(" | "));
    }
    table.replace('*', "\\*") + "\n"
}
