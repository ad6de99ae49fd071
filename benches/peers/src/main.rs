//! Starts one worker process after another, then reports what they measured.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use widerow_peers::args::Args;
use widerow_peers::bench::Bench;
use widerow_peers::engines::WIDEROW;
use widerow_peers::report::Report;
use widerow_peers::results;
use widerow_peers::scenarios::{SCENARIOS, Scenario};

fn main() -> Result<()> {
    let args = Args::parse();
    if let [scenario, engine, results] = &args.worker[..] {
        let scenario = SCENARIOS.iter().find(|s| s.name == scenario).context("no such scenario")?;
        let lines = scenario.selected_lines(&args).collect();
        let mut bench = Bench::new(&args, scenario.name, lines, engine, Path::new(results));
        return (scenario.run)(&mut bench);
    }
    let scenarios = Vec::from_iter(SCENARIOS.iter().filter(|s| s.is_selected(&args)));
    ensure!(!scenarios.is_empty(), "no line is selected; see --list");
    if args.list {
        for scenario in scenarios {
            for line in scenario.selected_lines(&args) {
                println!("{:40} {}", format!("{}/{}", scenario.name, line.name), line.target);
            }
        }
        return Ok(());
    }

    fs::create_dir_all(&args.dir)?;
    let started = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let path = args.results.clone().unwrap_or_else(|| args.dir.join(format!("{started}.csv")));
    let mut earlier = args.against.as_deref().map(results::read).transpose()?.unwrap_or_default();
    earlier.retain(|sample| sample.engine != WIDEROW);
    eprintln!("Figures go to {}", path.display());
    let failures = run_rounds(&args, &scenarios, &path)?;

    let report = Report::new(&args, &[results::read(&path)?, earlier].concat());
    print!("{}", report.text());
    if let Some(path) = &args.markdown {
        fs::write(path, report.markdown())?;
    }
    if let Some(path) = &args.svg {
        fs::write(path, report.svg())?;
    }
    ensure!(failures.is_empty(), "these failed, so lines lack them: {}", failures.join(", "));
    Ok(())
}

/// Returns the names of the workers that failed.
fn run_rounds(args: &Args, scenarios: &[&Scenario], results: &Path) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for round in 0..args.rounds {
        // Made here, so that there is a report even if no worker gets as far as a figure.
        File::options().create(true).append(true).open(results)?;
        for scenario in scenarios {
            let mut engines = scenario.engine_set.engines();
            engines.retain(|engine| args.selects_engine(engine));
            // Each round starts with another engine, so that none always has the same place.
            for engine in engines.iter().cycle().skip(round).take(engines.len()) {
                let name = format!("{} on {engine}", scenario.name);
                eprintln!("Round {} of {}: {name}", round + 1, args.rounds);
                let start = Instant::now();
                if !run_worker(args, scenario, engine, results)? {
                    failures.push(name);
                }
                eprintln!("  took {:.1} s", start.elapsed().as_secs_f64());
            }
        }
    }
    Ok(failures)
}

fn run_worker(args: &Args, scenario: &Scenario, engine: &str, results: &Path) -> Result<bool> {
    // Owned by this process, so that the files go even if the worker crashes.
    let scratch = tempfile::tempdir_in(&args.dir)?;
    let status = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .args(["--worker", scenario.name, engine])
        .arg(results)
        .env("TMPDIR", scratch.path())
        .status()?;
    scratch.close()?;
    // The file system should finish with the deletions before the next engine is timed.
    File::open(&args.dir)?.sync_all()?;
    Ok(status.success())
}
