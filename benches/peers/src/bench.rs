//! A scenario's context: one engine, the flags, and the results file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use widerow_benches::Dataset;

use crate::args::Args;
use crate::engines::{Setup, Unsupported};
use crate::line::Line;
use crate::numbers::{count, figure};
use crate::results::{self, Sample};
use crate::store::Store;
use crate::timing::Run;

pub struct Bench<'a> {
    pub args: &'a Args,
    pub engine: &'a str,
    /// The label of the figures recorded from now on.
    pub size: String,
    scenario: &'a str,
    /// The scenario's lines that the flags select.
    lines: Vec<&'a Line>,
    results: &'a Path,
}

impl<'a> Bench<'a> {
    pub fn new(
        args: &'a Args,
        scenario: &'a str,
        lines: Vec<&'a Line>,
        engine: &'a str,
        results: &'a Path,
    ) -> Self {
        Self { args, engine, size: String::new(), scenario, lines, results }
    }

    /// Makes an empty database for `data`, and labels the coming figures with its size.
    pub fn open(&mut self, data: Dataset, setup: Setup) -> Result<Store> {
        let row_bytes = count(data.row(0, 0).size_bytes() as u64);
        self.size = format!("{} rows of {row_bytes} B", count(data.rows));
        Store::open(self.engine, data, setup)
    }

    /// The time at which a slow load is cut off: `lines` times the length of a timed line.
    pub fn time_limit(&self, lines: u32) -> Duration {
        if self.args.full { Duration::MAX } else { self.args.seconds * lines }
    }

    /// Whether a selected line of this scenario has a name that starts with `prefix`.
    pub fn wants(&self, prefix: &str) -> bool {
        self.lines.iter().any(|line| line.name.starts_with(prefix))
    }

    /// Measures and records a line, if it is selected and the engine can do it.
    pub fn line(&self, line: &str, measure: impl FnOnce() -> Result<Run>) -> Result<()> {
        if !self.is_selected(line) {
            return Ok(());
        }
        match measure() {
            Err(error) if error.is::<Unsupported>() => Ok(()),
            run => self.rate(line, &run.with_context(|| format!("in {line}"))?),
        }
    }

    /// Records a run's operations a second.
    pub fn rate(&self, line: &str, run: &Run) -> Result<()> {
        self.record(self.engine, line, run.per_second(), Some(run))
    }

    /// Records a figure that has no latencies.
    pub fn figure(&self, line: &str, value: f64) -> Result<()> {
        self.record(self.engine, line, value, None)
    }

    pub fn record(&self, engine: &str, line: &str, value: f64, run: Option<&Run>) -> Result<()> {
        if !self.is_selected(line) {
            return Ok(());
        }
        eprintln!("  {line:20} {engine:23} {:>9}", figure(value));
        let latency = |fraction| run.map_or(0.0, |run| run.percentile_micros(fraction));
        let sample = Sample {
            scenario: self.scenario.into(),
            line: line.into(),
            engine: engine.into(),
            figure: value,
            cut_off: run.is_some_and(|run| run.cut_off),
            latencies_micros: [0.5, 0.99, 0.999, 1.0].map(latency),
            size: self.size.clone(),
        };
        results::append(self.results, &sample)
    }

    fn is_selected(&self, name: &str) -> bool {
        self.lines.iter().any(|line| line.name == name)
    }
}
