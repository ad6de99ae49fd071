//! Keeping calls in flight, and reporting their rates.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

/// Keeps one call in flight for each of `callers`. Calls are numbered from 0, and each says how many
/// rows it did. Gives the rows a second.
pub async fn rate<C>(
    seconds: f64,
    callers: impl IntoIterator<Item = C>,
    call: impl AsyncFn(&mut C, u64) -> Result<u64>,
) -> Result<f64> {
    let (start, limit) = (Instant::now(), Duration::from_secs_f64(seconds));
    let (calls, rows) = (Cell::new(0), Cell::new(0));
    let keep_calling = async |mut caller| {
        while start.elapsed() < limit {
            let done = call(&mut caller, calls.replace(calls.get() + 1)).await?;
            rows.set(rows.get() + done);
        }
        anyhow::Ok(())
    };
    try_join_all(callers.into_iter().map(&keep_calling)).await?;
    Ok(rows.get() as f64 / start.elapsed().as_secs_f64())
}

/// For each workload and round, widerow's rate and then, if there is one, its baseline's.
#[derive(Default)]
pub struct Report(Vec<(&'static str, Vec<Vec<f64>>)>);

impl Report {
    pub fn add(&mut self, workload: &'static str, rates: impl Into<Vec<f64>>) {
        match self.0.iter_mut().find(|(name, _)| *name == workload) {
            Some((_, rounds)) => rounds.push(rates.into()),
            None => self.0.push((workload, vec![rates.into()])),
        }
    }

    pub fn print(&self, baseline: &str) {
        println!("| Workload | widerow | {baseline} | Ratio |\n|---|--:|--:|--:|");
        for (workload, rounds) in &self.0 {
            let median = |figure: fn(&Vec<f64>) -> f64| {
                let mut figures = Vec::from_iter(rounds.iter().map(figure));
                figures.sort_by(f64::total_cmp);
                figures[figures.len() / 2]
            };
            print!("| {workload} | {:.0} |", median(|it| it[0]));
            match rounds[0].len() {
                1 => println!(" | |"),
                _ => println!(" {:.0} | {:.2} |", median(|it| it[1]), median(|it| it[0] / it[1])),
            }
        }
    }
}
