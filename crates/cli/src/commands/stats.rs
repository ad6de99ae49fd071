//! The `stats` command, which shows the engine's figures as bars or as JSON.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use widerow::Figure;

use crate::session::{Access, Session};
use crate::terminal::{self, count, warning};

const BAR_WIDTH: u64 = 30;

#[derive(Args)]
#[command(after_help = "\
Examples:
  widerow stats
  widerow stats --json | jq .tables.users.file_bytes")]
pub struct Stats {
    /// Print the figures as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let db = session.embedded(Access::Read)?;
        let stats = db.full_stats().unwrap_or_else(|error| {
            warning!("cannot estimate the dead data: {error}");
            db.stats()
        });
        match self.json {
            true => widerow_transfer::json::write_line(&mut session.out, &to_json(&stats))?,
            false => draw(&mut session.out, &stats)?,
        }
        Ok(())
    }
}

fn to_json(stats: &widerow::Stats) -> Value {
    let mut root = json!({ "tables": {}, "recorded_at": stats.recorded_at.map(terminal::time) });
    for table in &stats.tables {
        root["tables"][&table.name] = json!({ "by_run": vec![json!({}); table.runs] });
    }
    for Figure { name, table, run, value, .. } in stats.figures() {
        let (object, prefix) = match (table, run) {
            (Some(table), Some(run)) => (&mut root["tables"][table]["by_run"][run], "run_"),
            (Some(table), None) => (&mut root["tables"][table], "table_"),
            _ => (&mut root, ""),
        };
        object[name.trim_start_matches(prefix)] =
            if value.fract() == 0.0 { json!(value as u64) } else { json!(value) };
    }
    root
}

fn draw(out: &mut impl Write, stats: &widerow::Stats) -> io::Result<()> {
    let largest = stats.tables.iter().map(|table| table.file_bytes).max().unwrap_or(0);
    for table in &stats.tables {
        writeln!(out, "table {}", terminal::name(table.name.as_bytes()))?;
        let dead = table
            .reclaimable_bytes
            .map_or(String::new(), |it| format!(", about {} reclaimable", HumanBytes(it)));
        bar(out, "on disk", table.file_bytes, largest, &(count(table.files, "file") + &dead))?;
        for (number, run) in table.by_run.iter().enumerate() {
            let (files, data) = (count(run.files, "file"), HumanBytes(run.data_bytes));
            let remark = format!("{files}, {data} uncompressed");
            bar(out, &format!("run {number}"), run.file_bytes, largest, &remark)?;
        }
    }
    let budget = stats.memory_budget_bytes;
    writeln!(out, "memory, of a budget of {}", HumanBytes(budget))?;
    let log = format!("{} of log", HumanBytes(stats.log_bytes));
    bar(out, "memtables", stats.memtable_bytes, budget, &log)?;
    let lookups = format!("{}, {} missed", count(stats.cache_hits, "hit"), stats.cache_misses);
    bar(out, "cache", stats.cache_bytes, budget, &lookups)?;

    let when = stats.recorded_at.map_or("now".into(), terminal::time);
    writeln!(out, "the last writer, from its start until {when}")?;
    let [logged, flushed, compacted] =
        [stats.logged_bytes, stats.flushed_bytes, stats.compacted_bytes].map(HumanBytes);
    writeln!(out, "  written    {logged} logged, {flushed} flushed, {compacted} compacted")?;
    if let Some(factor) = stats.write_amplification() {
        writeln!(out, "             a write amplification of {factor:.2}")?;
    }
    let stalls = count(stats.delayed_writes, "commit");
    writeln!(out, "  stalls     {stalls}, {:.1?} in all", stats.write_delay)
}

fn bar(out: &mut impl Write, label: &str, bytes: u64, full: u64, remark: &str) -> io::Result<()> {
    let filled = bytes.saturating_mul(BAR_WIDTH).div_ceil(full.max(1)).min(BAR_WIDTH) as usize;
    let bar = "█".repeat(filled) + &"·".repeat(BAR_WIDTH as usize - filled);
    writeln!(out, "  {label:9}  {bar}  {:>11}  {remark}", HumanBytes(bytes).to_string())
}
