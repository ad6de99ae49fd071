//! The statistics as a flat list of named numbers, from which both JSON and metrics are made.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::{RunStats, Stats, TableStats};

/// A figure's name, its help text, and a function that gives its value, if it has one.
type Definition<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const OF_DATABASE: &[Definition<Stats>] = &[
    ("log_bytes", "Log that a recovery would replay", |it| count(it.log_bytes)),
    ("memtable_bytes", "Memory for recent writes", |it| count(it.memtable_bytes)),
    ("cache_bytes", "Memory for blocks, indexes and filters", |it| count(it.cache_bytes)),
    ("memory_budget_bytes", "Limit for memtables and cache", |it| count(it.memory_budget_bytes)),
    ("mapped_bytes", "Mapped files, outside the budget", |it| count(it.mapped_bytes)),
    ("pinned_bytes", "Replaced files that readers keep", |it| count(it.pinned_bytes)),
    ("cache_hits_total", "Blocks found in the cache", |it| count(it.cache_hits)),
    ("cache_misses_total", "Blocks read from a file", |it| count(it.cache_misses)),
    ("logged_bytes_total", "Written to the log", |it| count(it.logged_bytes)),
    ("flushed_bytes_total", "Written by flushes", |it| count(it.flushed_bytes)),
    ("compacted_bytes_total", "Written by compactions", |it| count(it.compacted_bytes)),
    ("write_amplification", "Bytes written for each byte logged", Stats::write_amplification),
    ("delayed_writes_total", "Commits that were stalled", |it| count(it.delayed_writes)),
    ("write_delay_seconds_total", "Time in stalls", |it| Some(it.write_delay.as_secs_f64())),
    ("oldest_reader_age_seconds", "Age of the oldest scan or snapshot",
        |it| it.recorded_at.is_none().then(|| it.oldest_reader_age.unwrap_or_default().as_secs_f64())),
    ("clock_doubt_seconds", "A leap of the system's clock that is not believed yet",
        |it| Some(it.clock_doubt.unwrap_or_default().as_secs_f64())),
    ("clock_lead_seconds", "How far the database's clock is ahead of the system's",
        |it| Some(it.clock_lead.as_secs_f64())),
    ("background_failing", "1 while background work fails",
        |it| it.recorded_at.is_none().then(|| it.background_error.is_some().into())),
];

const OF_TABLE: &[Definition<TableStats>] = &[
    ("table_runs", "Sorted runs", |it| count(it.runs as u64)),
    ("table_files", "Data files", |it| count(it.files as u64)),
    ("table_file_bytes", "Size of the data files", |it| count(it.file_bytes)),
    ("table_reclaimable_bytes", "Estimate of dead data", |it| count(it.reclaimable_bytes?)),
    ("table_memtable_bytes", "Memory for recent writes", |it| count(it.memtable_bytes)),
];

const OF_RUN: &[Definition<RunStats>] = &[
    ("run_files", "Data files", |it| count(it.files as u64)),
    ("run_file_bytes", "Size of the data files", |it| count(it.file_bytes)),
    ("run_data_bytes", "Size of the rows before compression", |it| count(it.data_bytes)),
];

fn count(number: u64) -> Option<f64> {
    Some(number as f64)
}

/// One number of the [`Stats`], for a metrics system.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figure<'a> {
    /// The name, in snake case and with its unit. A counter's name ends in `_total`.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// The table that it describes. `None` for a figure of the whole database.
    pub table: Option<&'a str>,
    /// The run that it describes, where 0 is the table's newest. `None` for any other figure.
    pub run: Option<usize>,
    /// The number.
    pub value: f64,
}

impl Stats {
    /// Every figure that has a value. Figures with the same name are adjacent.
    pub fn figures(&self) -> Vec<Figure<'_>> {
        let tables = self.tables.iter().map(|table| (table, Some(&*table.name), None));
        let runs = self.tables.iter().flat_map(|table| {
            (0..).zip(&table.by_run).map(|(number, run)| (run, Some(&*table.name), Some(number)))
        });
        let of_database = evaluate(OF_DATABASE, [(self, None, None)].into_iter());
        of_database.chain(evaluate(OF_TABLE, tables)).chain(evaluate(OF_RUN, runs)).collect()
    }

    /// The [figures](Self::figures) in Prometheus's text format, with the prefix `widerow_`.
    pub fn to_prometheus(&self) -> String {
        let figures = self.figures();
        let families = Vec::from_iter(figures.chunk_by(|a, b| a.name == b.name).map(metric_family));
        TextEncoder.encode_to_string(&families).expect("each family has a name and a metric")
    }
}

/// Converts one or more figures that have the same name.
fn metric_family(figures: &[Figure<'_>]) -> MetricFamily {
    let Figure { name, help, .. } = figures[0];
    let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
    let mut family = MetricFamily::default();
    family.set_name(format!("widerow_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(figures.iter().map(|figure| metric(figure, kind)).collect());
    family
}

fn metric(figure: &Figure<'_>, kind: MetricType) -> Metric {
    let table = figure.table.map(|table| label("table", table));
    let run = figure.run.map(|run| label("run", run));
    let mut metric = Metric::from_label(table.into_iter().chain(run).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(figure.value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(figure.value);
        metric.set_gauge(gauge);
    }
    metric
}

fn label(name: &str, value: impl ToString) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.to_string());
    label
}

/// Evaluates each definition for each subject. A subject comes with its table and its run.
fn evaluate<'a, T>(
    definitions: &'static [Definition<T>],
    subjects: impl Iterator<Item = (&'a T, Option<&'a str>, Option<usize>)> + Clone,
) -> impl Iterator<Item = Figure<'a>> {
    definitions.iter().flat_map(move |&(name, help, value_of)| {
        subjects.clone().filter_map(move |(subject, table, run)| {
            Some(Figure { name, help, table, run, value: value_of(subject)? })
        })
    })
}
