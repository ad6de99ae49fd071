//! The `serve` command, which turns its options into a server and runs it until a signal.

use std::env;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{RangedU64ValueParser, TypedValueParser};
use clap::{ArgGroup, Args};
use tracing::level_filters::LevelFilter;
use widerow::Durability;
use widerow_bigtable::Bigtable;
use widerow_service::{Options, Server, Tls, Token};
use widerow_tablestore::{AccessKey, DEFAULT_SECRET, Tablestore};

use crate::session::{Access, Session};

/// The token comes from the environment, since other users can read a process's arguments.
const TOKEN_VARIABLE: &str = "WIDEROW_TOKEN";

#[derive(Args)]
#[command(group = ArgGroup::new("ports").required(true).multiple(true))]
#[command(after_help = "\
An ADDR is HOST:PORT, or a PORT of 127.0.0.1. Port 0 picks a free one.
With WIDEROW_TOKEN set, Bigtable's and Prometheus's clients must send it as a bearer token.
With WIDEROW_ACCESS_KEY_ID and WIDEROW_ACCESS_KEY_SECRET set, Tablestore's must sign with them.
A port with no secret refuses browsers and, on loopback, any host name but localhost and its own.

Examples:
  widerow --db data serve --bigtable 127.0.0.1:8086
  widerow --db data serve --bigtable 8086 --tablestore 8087 --metrics 9090")]
pub struct Serve {
    /// Serve Bigtable's gRPC protocol here
    #[arg(long, value_name = "ADDR", group = "ports")]
    bigtable: Option<String>,
    /// Serve Tablestore's HTTP protocol here
    #[arg(long, value_name = "ADDR", group = "ports")]
    tablestore: Option<String>,
    /// Serve Prometheus metrics here, at /metrics
    #[arg(long, value_name = "ADDR", group = "ports")]
    metrics: Option<String>,
    /// Answer writes before they are synced: they survive a killed server, but not a power cut
    #[arg(long)]
    buffered: bool,
    /// Speak TLS on every port, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve addresses beyond loopback even if unauthenticated or unencrypted
    #[arg(long)]
    insecure: bool,
    /// The threads that serve calls [default: one fewer than the cores]
    #[arg(long, value_name = "N", default_value_t = Options::default().threads, hide_default_value = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024).try_map(NonZeroUsize::try_from))]
    threads: NonZeroUsize,
    /// The most connections to each port
    #[arg(long, value_name = "N", default_value_t = Options::default().max_connections)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_connections: usize,
    /// The most memory for the database: its memtables and its cache
    #[arg(long, value_name = "MIB")]
    #[arg(default_value_t = widerow::Options::DEFAULT_MEMORY_BUDGET_BYTES >> 20)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 24))]
    memory_mib: usize,
    /// Map no files, so that a failing device gives errors and not SIGBUS
    #[arg(long)]
    no_memory_map: bool,
    /// The most memory for requests and responses in flight
    #[arg(long, value_name = "MIB", default_value_t = Options::default().budget_bytes >> 20)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(16..=1 << 20))]
    in_flight_mib: usize,
    /// How long a client may stall, in sending a request or in reading a response
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    #[arg(default_value_t = Options::default().stall_timeout.as_secs())]
    stall_seconds: u64,
    /// How long running calls get to finish after SIGTERM
    #[arg(long, value_name = "SECONDS")]
    #[arg(default_value_t = Options::default().drain_timeout.as_secs())]
    drain_seconds: u64,
    /// off, error, warn, info, or debug for a line about every call
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Serve {
    pub fn run(self, session: &mut Session) -> Result<()> {
        widerow_service::log_to_stderr(self.log_level)?;
        session.options = widerow::Options::default()
            .durability(if self.buffered { Durability::Buffered } else { Durability::Synced })
            .memory_map(!self.no_memory_map)
            .memory_budget_bytes(self.memory_mib.saturating_mul(1 << 20));
        let (options, key) = (self.options()?, access_key()?);
        let mut server = Server::new(session.embedded(Access::Create)?, options);
        let mut ports = Vec::new();
        if let Some(address) = &self.bigtable {
            ports.push(("bigtable", server.listen(address, Bigtable::new)?));
        }
        if let Some(address) = &self.tablestore {
            if key.is_none() {
                tracing::info!(
                    "no access key is set; use any key id with the secret '{DEFAULT_SECRET}'"
                );
            }
            ports.push(("tablestore", server.listen(address, |it| Tablestore::new(it, key))?));
        }
        if let Some(address) = &self.metrics {
            ports.push(("metrics", server.listen_for_metrics(address)?));
        }
        Ok(server.run_until_signal(|| {
            for (protocol, address) in ports {
                writeln!(session.out, "{protocol} listening on {address}")?;
            }
            session.out.flush()
        })?)
    }

    fn options(&self) -> Result<Options> {
        let pem_files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let token = env::var_os(TOKEN_VARIABLE).map(|secret| Token::new(&secret.to_string_lossy()));
        Ok(Options {
            tls: pem_files.map(|(chain, key)| Tls::from_pem_files(chain, key)).transpose()?,
            token: token.transpose().context(TOKEN_VARIABLE)?,
            insecure: self.insecure,
            threads: self.threads,
            max_connections: self.max_connections,
            budget_bytes: self.in_flight_mib.saturating_mul(1 << 20),
            stall_timeout: Duration::from_secs(self.stall_seconds),
            drain_timeout: Duration::from_secs(self.drain_seconds),
            ..Options::default()
        })
    }
}

fn access_key() -> Result<Option<AccessKey>> {
    match ["WIDEROW_ACCESS_KEY_ID", "WIDEROW_ACCESS_KEY_SECRET"].map(env::var) {
        [Ok(id), Ok(secret)] => Ok(Some(AccessKey::new(&id, &secret)?)),
        [Err(env::VarError::NotPresent), Err(env::VarError::NotPresent)] => Ok(None),
        _ => bail!("set both WIDEROW_ACCESS_KEY_ID and WIDEROW_ACCESS_KEY_SECRET, or neither"),
    }
}
