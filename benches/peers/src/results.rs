//! The results file: CSV with no header, one figure a line, appended as each is measured.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sample {
    pub scenario: String,
    pub line: String,
    pub engine: String,
    pub figure: f64,
    pub cut_off: bool,
    /// The median, 99th, 99.9th and worst latency. Zero for a line that times nothing.
    pub latencies_micros: [f64; 4],
    pub size: String,
}

pub fn append(path: &Path, sample: &Sample) -> Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(file);
    writer.serialize(sample)?;
    Ok(writer.flush()?)
}

pub fn read(path: &Path) -> Result<Vec<Sample>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(path);
    let samples = reader.and_then(|reader| reader.into_deserialize().collect());
    samples.with_context(|| format!("reading figures from {}", path.display()))
}
