//! The processes that are loaded.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use widerow::Durability;
use widerow_service::{Context, Protocol};

use crate::Args;

/// It is killed when dropped.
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

    pub fn idle() -> Result<Self> {
        Self::start(Command::new(std::env::current_exe()?).arg("idle"))
    }

    /// Awaits `work` with this server stopped, so that its flushes and compactions cannot slow it.
    pub async fn paused_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let process = Pid::from_child(&self.process);
        kill_process(process, Signal::STOP)?;
        let result = work.await;
        kill_process(process, Signal::CONT)?;
        result
    }

    /// Each of them ends its first line with its address.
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

/// Takes a request's body, and answers with none.
struct Idle(Context);

impl Protocol for Idle {
    const NAME: &str = "idle";
    type Body = Full<Bytes>;

    fn authenticates(&self) -> bool {
        false
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        let _ = self.0.read_body(request.into_body(), 1 << 20).await;
        Response::default()
    }
}

pub fn serve_idly() -> Result<()> {
    let db = widerow::Database::open(std::env::var("WIDEROW_DB")?)?;
    let mut server = widerow_service::Server::new(db, Default::default());
    println!("{}", server.listen("0", Idle)?);
    Ok(server.run_until_signal(|| Ok(()))?)
}
