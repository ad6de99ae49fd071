//! Starts, pauses and kills the server processes that are measured.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use widerow::Durability;

use crate::Args;

/// A server process, which is killed when this is dropped.
pub struct Server {
    pub host: String,
    process: Child,
    _directory: TempDir,
}

impl Server {
    pub fn widerow(args: &Args, protocol: &str, durability: Durability) -> Result<Self> {
        let mut command = Command::new(&args.widerow);
        command.args(["serve", protocol, "0", "--log-level", "warn"]);
        Self::start(command.args((durability == Durability::Buffered).then_some("--buffered")))
    }

    pub fn emulator(args: &Args) -> Result<Self> {
        Self::start(Command::new(&args.emulator).args(["-host", "127.0.0.1", "-port", "0"]))
    }

    /// Awaits `work` with this server stopped, so that its flushes and compactions cannot slow it.
    pub async fn paused_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let process = Pid::from_child(&self.process);
        kill_process(process, Signal::STOP)?;
        let result = work.await;
        kill_process(process, Signal::CONT)?;
        result
    }

    /// Runs the server, and takes its address from the end of its first line of output.
    fn start(command: &mut Command) -> Result<Self> {
        let (directory, mut line) = (TempDir::new()?, String::new());
        command.env_clear().env("WIDEROW_DB", directory.path()).stdout(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        BufReader::new(process.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        let host = line.split_whitespace().last().context("no address")?.into();
        Ok(Self { host, process, _directory: directory })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
