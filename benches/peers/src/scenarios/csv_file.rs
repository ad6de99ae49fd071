//! Real data: a row for each line of a CSV file, and a cell for each field.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use widerow_benches::{Column, Dataset, Key};

use super::shapes;
use crate::bench::Bench;

pub fn run(bench: &mut Bench) -> Result<()> {
    let path = bench.args.csv.as_deref().context("--csv names no file")?;
    let data = read(path, &bench.args.csv_key);
    shapes::briefly(bench, data.with_context(|| format!("reading {}", path.display()))?)
}

fn read(path: &Path, key_names: &[String]) -> Result<Dataset> {
    let file = File::open(path)?;
    let gzipped = path.extension().is_some_and(|extension| extension == "gz");
    let input: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut reader = csv::Reader::from_reader(input);
    let header = reader.headers()?.clone();
    let find = |name| header.iter().position(|n| n == name).context(format!("no column {name}"));
    let key_fields = key_names.iter().map(find).collect::<Result<Vec<_>>>()?;
    let mut fields = Vec::from_iter(0..header.len());
    fields.sort_by_key(|&field| &header[field]);
    ensure!(fields.is_sorted_by(|&a, &b| header[a] < header[b]), "two columns share a name");

    let mut records = Vec::new();
    for (line, record) in reader.byte_records().enumerate() {
        let (record, mut key) = (record?, Key::new());
        for &field in &key_fields {
            key.extend_from_slice(&record[field]);
            key.push(b'#');
        }
        key.extend_from_slice(format!("{line:08}").as_bytes());
        records.push((key, Vec::from_iter(fields.iter().map(|&field| record[field].to_vec()))));
    }
    // The peers' key layouts and prefix filters want keys of one length.
    let longest = records.iter().map(|(key, _)| key.len()).max().context("it has no rows")?;
    records.iter_mut().for_each(|(key, _)| key.resize(longest, b' '));
    let column = |&field: &usize| Column { family: "f".into(), qualifier: header[field].into() };
    Ok(Dataset::given(fields.iter().map(column).collect(), records))
}
